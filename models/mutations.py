"""Every small mistake that could be made in the table, one at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from attrs import evolve

from mcpfsm import ConnectionState, Lifecycle, Side
from mcpfsm.core import effects
from mcpfsm.core.connection import Connection
from mcpfsm.core.message import Kind, Message
from mcpfsm.core.rules.base import UNKNOWN, Fault, GuardedRule
from mcpfsm.core.table import Edge


class Firing(NamedTuple):
    """One message that was put to the unchanged table."""

    kind: Kind
    sender: Side
    state: ConnectionState
    #: The rules whose guards had something to say.
    rules: frozenset[str]
    #: No guard stopped it, so its row had its effect and reached its destination.
    is_taken: bool


class Mutant(NamedTuple):
    name: str
    edges: tuple[Edge, ...]
    #: False for a firing that this change cannot affect, so that runs with no other are skipped.
    affects: Callable[[Firing], bool]


def machine_for(edges: Sequence[Edge]) -> Lifecycle:
    class Changed(Lifecycle):
        _edges = edges

    return Changed()


def mutants(table: Sequence[Edge]) -> Iterator[Mutant]:
    for edge in table:
        others = tuple(other for other in table if other is not edge)
        row = f"{edge.sender or 'either'} {edge.kind.name} from {'|'.join(edge.sources)}"
        yield Mutant(f"{row}: drop the edge", others, _meets(edge))
        for change, changed, affects in _changes(edge, table):
            # First, so that a source that it has gained is not hidden by the row that had it.
            yield Mutant(f"{row}: {change}", (changed, *others), affects)


def _changes(
    edge: Edge, table: Sequence[Edge]
) -> Iterator[tuple[str, Edge, Callable[[Firing], bool]]]:
    for rule in edge.rules:
        without = tuple(other for other in edge.rules if other is not rule)
        yield f"drop {rule.id}", evolve(edge, rules=without), _meets(edge, rule)
        negated = tuple(_negated(rule) if other is rule else other for other in edge.rules)
        yield f"negate {rule.id}", evolve(edge, rules=negated), _meets(edge)

    for state in ConnectionState:
        toggled = tuple(s for s in ConnectionState if (s in edge.sources) != (s is state))
        if toggled:
            change = f"{'drop' if state in edge.sources else 'add'} the source {state}"
            yield change, evolve(edge, sources=toggled), _meets(evolve(edge, sources=(state,)))

    for destination in (None, *ConnectionState):
        if any((destination or s) is not (edge.destination or s) for s in edge.sources):
            change = f"go to {destination}" if destination else "stay"
            yield change, evolve(edge, destination=destination), _takes(edge)

    # The likely slip is the effect of another row for the same kind of message, or none.
    neighbours = [other.effect for other in table if _family(other) == _family(edge)]
    for effect in dict.fromkeys([effects.nothing, *neighbours]):
        if effect is not edge.effect:
            yield f"do {effect.__name__}", evolve(edge, effect=effect), _takes(edge)


def _family(edge: Edge) -> str:
    return edge.kind.name.removeprefix("MODERN_")


def _meets(edge: Edge, rule: GuardedRule | None = None) -> Callable[[Firing], bool]:
    return lambda firing: (
        firing.kind is edge.kind
        and edge.sender in (None, firing.sender)
        and firing.state in edge.sources
        and (rule is None or rule.id in firing.rules)
    )


def _takes(edge: Edge) -> Callable[[Firing], bool]:
    meets = _meets(edge)
    return lambda firing: firing.is_taken and meets(firing)


def _negated(rule: GuardedRule) -> GuardedRule:
    def guard(conn: Connection, message: Message) -> Fault | None:
        answer = rule.guard(conn, message)
        if answer is UNKNOWN:
            return answer
        return None if answer else Fault("The guard was negated.")

    return evolve(rule, guard=guard)
