"""What a state diagram shows, worked out from the table and free of any notation."""

from attrs import frozen

from ..core.connection import ConnectionState
from ..core.lifecycle import Lifecycle
from ..core.message import Kind
from ..core.rules.base import GuardedRule
from ..core.table import EDGES, OPEN, Edge
from ..core.user_guards import UserRule
from ..core.vocabulary import CLIENT, MODERN, MODERN_VERSIONS, VERSIONS

_MODERN_KINDS = (Kind.MODERN_REQUEST, Kind.MODERN_RESPONSE, Kind.MODERN_LOG, Kind.STREAMED)
_HANDSHAKE_KINDS = (
    *(Kind.INITIALIZE, Kind.AGREEMENT, Kind.REJECTION, Kind.INITIALIZED),
    *(Kind.RESPONSE, Kind.LOG),
)


@frozen
class Row:
    """A message and its guards."""

    title: str
    guards: tuple[str, ...]


@frozen
class Arrow:
    #: `None` is the group of open states.
    source: ConnectionState | None
    destination: ConnectionState
    trigger: str
    rows: tuple[Row, ...]


@frozen
class Layout:
    #: Each state that can be reached, with the messages that leave it unchanged.
    states: dict[ConnectionState, list[Row]]
    arrows: list[Arrow]
    #: The messages that every open state treats alike, under a heading.
    shared: dict[str, list[Row]]


def lay_out(lifecycle: Lifecycle, revision: str | None, detailed: bool) -> Layout:
    if revision is not None and revision not in VERSIONS:
        raise ValueError(f"The revision is one of {', '.join(VERSIONS)}; got {revision!r}.")
    edges = [edge for edge in EDGES if _exists_in(edge, revision)]
    reached = {ConnectionState.DISCONNECTED, *(edge.destination for edge in edges)}
    layout = Layout({state: [] for state in ConnectionState if state in reached}, [], {})
    moves: dict[tuple[ConnectionState | None, ConnectionState, str], list[Row]] = {}
    for edge in edges:
        row, everywhere = _row(lifecycle, edge, revision), set(OPEN) <= set(edge.sources)
        if edge.destination is not None:
            for source in [None] if everywhere else edge.sources:
                moves.setdefault((source, edge.destination, edge.trigger), []).append(row)
        elif detailed and everywhere:
            draining = ConnectionState.SHUTDOWN in edge.sources
            heading = "In any open state" + (", and in SHUTDOWN" if draining else "")
            layout.shared.setdefault(heading, []).append(row)
        elif detailed:
            for source in reached.intersection(edge.sources):
                layout.states[source].append(row)  # type: ignore[index]
    if not detailed:
        # Ordinary traffic is drawn where each era does its work.
        # The detailed view has the exceptions.
        operate = next(edge.trigger for edge in edges if edge.kind is Kind.PROGRESS)
        if revision not in MODERN_VERSIONS:
            moves[ConnectionState.READY, ConnectionState.READY, operate] = []
        if revision in (None, *MODERN_VERSIONS):
            start = ConnectionState.DISCONNECTED
            moves[start, start, operate if revision else f"{operate} ({MODERN})"] = []
    for (source, destination, trigger), rows in moves.items():
        layout.arrows.append(Arrow(source, destination, trigger, tuple(rows) if detailed else ()))
    return layout


def _exists_in(edge: Edge, revision: str | None) -> bool:
    if revision not in MODERN_VERSIONS:
        return revision is None or edge.kind not in _MODERN_KINDS
    return edge.kind not in _HANDSHAKE_KINDS and (edge.kind, edge.sender) != (Kind.REQUEST, CLIENT)


def _row(lifecycle: Lifecycle, edge: Edge, revision: str | None) -> Row:
    rules = (rule for rule in lifecycle._rules_on(edge) if revision in (None, *rule.levels))
    return Row(f"{edge.sender or 'either'}: {edge.kind.value}", tuple(map(_name, rules)))


def _name(rule: GuardedRule) -> str:
    if isinstance(rule, UserRule):
        return f"{rule.id} on {' and '.join(sorted(rule.methods or ()))}"
    return rule.id
