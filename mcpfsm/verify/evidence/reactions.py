"""What a peer was seen to do with each kind of message in each state, for its diagram."""

from collections.abc import Iterable
from enum import StrEnum

from attrs import frozen

from ...core.connection import ConnectionState
from ...core.rules.base import GuardedRule, Reaction, Rule


class PeerReaction(StrEnum):
    SERVED = "served"
    REFUSED = "refused"
    IGNORED = "ignored"
    DIED = "died"


@frozen(order=True)
class PeerInput:
    """A kind of message in one state, and what a strict dispatcher of ours does with it."""

    state: ConnectionState
    kind: str
    in_table: PeerReaction


def input_of(
    state: ConnectionState, kind: str, broken: Iterable[Rule], *, expects_answer: bool
) -> PeerInput:
    """`broken` are the rules of the table that the message broke. The first names the input."""
    for rule in broken:
        if isinstance(rule, GuardedRule) and rule.reaction.stops:
            is_answered = expects_answer and rule.reaction is not Reaction.DROP
            in_table = PeerReaction.REFUSED if is_answered else PeerReaction.IGNORED
            return PeerInput(state, f"{kind} [{rule.id}]", in_table)
    return PeerInput(state, kind, PeerReaction.SERVED)
