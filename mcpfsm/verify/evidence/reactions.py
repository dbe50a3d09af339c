"""What a peer was seen to do with each kind of message in each state, for its diagram."""

from collections.abc import Iterable
from enum import StrEnum

from attrs import frozen

from ...core.connection import ConnectionState
from ...core.rules import base


class Reaction(StrEnum):
    SERVED = "served"
    REFUSED = "refused"
    IGNORED = "ignored"
    DIED = "died"


@frozen(order=True)
class Input:
    """A kind of message in one state, and what a strict dispatcher of ours does with it."""

    state: ConnectionState
    kind: str
    in_table: Reaction


def input_of(
    state: ConnectionState, kind: str, broken: Iterable[base.Rule], *, expects_answer: bool
) -> Input:
    """`broken` are the rules of the table that the message broke. The first names the input."""
    for rule in broken:
        if isinstance(rule, base.GuardedRule) and rule.reaction.stops:
            is_answered = expects_answer and rule.reaction is not base.Reaction.DROP
            in_table = Reaction.REFUSED if is_answered else Reaction.IGNORED
            return Input(state, f"{kind} [{rule.id}]", in_table)
    return Input(state, kind, Reaction.SERVED)
