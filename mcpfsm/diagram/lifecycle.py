"""The connection's table as a graph."""

from collections.abc import Iterable, Iterator

from ..core.connection import ConnectionState
from ..core.lifecycle import Lifecycle
from ..core.message import Kind
from ..core.table import CLOSED, DISCONNECTED, EDGES, NO_EDGE, OPEN, READY, Edge
from ..core.vocabulary import CLIENT, MODERN, MODERN_VERSIONS, VERSIONS, Side
from .cases import Case, cases_in
from .graph import Arrow, Graph, Line, Node, Shape, Tone

GROUP = "open"
_MODERN_KINDS = (Kind.MODERN_REQUEST, Kind.MODERN_RESPONSE, Kind.MODERN_LOG, Kind.STREAMED)
_HANDSHAKE_KINDS = (
    *(Kind.INITIALIZE, Kind.AGREEMENT, Kind.REJECTION, Kind.INITIALIZED),
    *(Kind.RESPONSE, Kind.LOG),
)
_LEGEND = {
    Tone.SERVED: "served, if it is well formed",
    Tone.REFUSED: "refused or dropped, under the rule that is named",
    Tone.GUARD: "your guard, asked once the protocol's have passed",
}


def lifecycle_graph(
    lifecycle: Lifecycle,
    revision: str | None = None,
    *,
    detailed: bool = False,
    highlight: ConnectionState | None = None,
) -> Graph:
    if revision is not None and revision not in VERSIONS:
        raise ValueError(f"The revision is one of {', '.join(VERSIONS)}; got {revision!r}.")
    moves = moves_in(revision)
    reached = {DISCONNECTED, *(destination for _, destination in moves)}
    nodes = []
    for state in (state for state in ConnectionState if state in reached):
        cases = cases_in(state, revision)
        lines = [*_outcomes(state, cases)] if detailed else []
        lines += _guards(lifecycle, (each for each in cases if not _moves(each)))
        shape = Shape.FINAL if state is CLOSED else Shape.STATE
        nodes.append(Node(state, tuple(lines), shape, is_current=state is highlight))
    arrows = []
    for (source, destination), edges in moves.items():
        lines = [Line(edges[0].trigger)]
        if detailed:
            lines = [*lines, *(Line(each, Tone.MUTED) for each in _causes(edges))]
        if source != GROUP:
            cases = cases_in(ConnectionState(source), revision)
            lines += _guards(lifecycle, (each for each in cases if each.edge in edges))
        arrows.append(Arrow(source, destination, tuple(lines)))
    if not detailed:  # Ordinary traffic is drawn where each era does its work.
        operate = next(edge.trigger for edge in EDGES if edge.kind is Kind.PROGRESS)
        if revision not in MODERN_VERSIONS:
            arrows.append(Arrow(READY, READY, (Line(operate),)))
        if revision in (None, *MODERN_VERSIONS):
            label = operate if revision else f"{operate} ({MODERN})"
            arrows.append(Arrow(DISCONNECTED, DISCONNECTED, (Line(label),)))
    tones = {line.tone for parts in (nodes, arrows) for part in parts for line in part.lines}
    return Graph(
        f"The MCP lifecycle in {revision}" if revision else "The MCP lifecycle",
        tuple(nodes),
        tuple(arrows),
        GROUP,
        tuple(node.name for node in nodes if node.name in OPEN),
        tuple(Line(text, tone) for tone, text in _LEGEND.items() if tone in tones),
        is_wide=not tones - {Tone.PLAIN},
    )


def edges_in(revision: str | None) -> list[Edge]:
    if revision not in MODERN_VERSIONS:
        return [edge for edge in EDGES if revision is None or edge.kind not in _MODERN_KINDS]
    return [
        edge
        for edge in EDGES
        if edge.kind not in _HANDSHAKE_KINDS and (edge.kind, edge.sender) != (Kind.REQUEST, CLIENT)
    ]


def moves_in(revision: str | None) -> dict[tuple[str, str], list[Edge]]:
    """The rows that change the state, by source and destination. A source may be the group."""
    moves: dict[tuple[str, str], list[Edge]] = {}
    for edge in edges_in(revision):
        for source in [GROUP] if set(OPEN) <= set(edge.sources) else edge.sources:
            if edge.destination is not None:
                moves.setdefault((source, edge.destination), []).append(edge)
    return moves


def _moves(case: Case) -> bool:
    return case.edge is not None and case.edge.destination is not None


def _causes(edges: list[Edge]) -> list[str]:
    return [*dict.fromkeys(f"on {edge.kind.value}" for edge in edges)]


def _outcomes(state: ConnectionState, cases: Iterable[Case]) -> Iterator[Line]:
    if state is CLOSED:
        yield Line("everything", Tone.REFUSED, remark=NO_EDGE.id)
        return
    labels: dict[tuple[str, Side], list[str]] = {}
    for case in sorted(cases, key=lambda case: (bool(case.stopped_by), case.sender)):
        rule = case.stopped_by.id if case.stopped_by else ""
        labels.setdefault((rule, case.sender), []).append(case.label)
    for (rule, sender), each in labels.items():
        yield Line(", ".join(each), Tone.REFUSED if rule else Tone.SERVED, sender, rule)


def _guards(lifecycle: Lifecycle, cases: Iterable[Case]) -> list[Line]:
    methods: dict[str, set[str]] = {}
    for rule in (rule for case in cases for rule in case.guards(lifecycle)):
        methods.setdefault(rule.id, set()).update(rule.methods or ())
    return [Line(f"{name} on {', '.join(sorted(on))}", Tone.GUARD) for name, on in methods.items()]
