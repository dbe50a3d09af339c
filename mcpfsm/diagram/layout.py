"""What a state diagram shows, worked out from the table and free of any notation."""

from attrs import frozen

from ..core.connection import ConnectionState
from ..core.message import Kind
from ..core.table import EDGES, OPEN, Edge
from ..core.vocabulary import CLIENT, MODERN, VERSIONS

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


def lay_out(revision: str | None, detailed: bool) -> Layout:
    if revision is not None and revision not in VERSIONS:
        raise ValueError(f"The revision is one of {', '.join(VERSIONS)}; got {revision!r}.")
    edges = [edge for edge in EDGES if _exists_in(edge, revision)]
    reached = {ConnectionState.DISCONNECTED, *(edge.destination for edge in edges)}
    layout = Layout({state: [] for state in ConnectionState if state in reached}, [], {})
    moves: dict[tuple[ConnectionState | None, ConnectionState, str], list[Row]] = {}
    for edge in edges:
        row, everywhere = _row(edge, revision), set(OPEN) <= set(edge.sources)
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
        # Ordinary traffic is drawn where it is at home. The detailed view has the exceptions.
        home = max((state for state in layout.states if state in OPEN), key=OPEN.index)
        moves[home, home, next(e.trigger for e in edges if e.kind is Kind.PROGRESS)] = []
    for (source, destination, trigger), rows in moves.items():
        layout.arrows.append(Arrow(source, destination, trigger, tuple(rows) if detailed else ()))
    return layout


def _exists_in(edge: Edge, revision: str | None) -> bool:
    if revision != MODERN:
        return revision is None or edge.kind not in _MODERN_KINDS
    return edge.kind not in _HANDSHAKE_KINDS and (edge.kind, edge.sender) != (Kind.REQUEST, CLIENT)


def _row(edge: Edge, revision: str | None) -> Row:
    guards = (rule.id for rule in edge.rules if revision is None or revision in rule.levels)
    return Row(f"{edge.sender or 'either'}: {edge.kind.value}", tuple(guards))
