"""The peer's own machine: what it did with each kind of message in each state."""

from collections.abc import Set
from itertools import groupby

from ...core.connection import ConnectionState
from ...core.table import DISCONNECTED, EDGES
from ...diagram.graph import Graph, Line, Node, Tone
from ...diagram.machines import merged
from ..evidence.reactions import PeerInput, PeerReaction

_DIED = "DIED"
_LEGEND = (
    Line("≠ differs from the table.", Tone.ALARM),
    Line("A rule in brackets is one that the message breaks."),
)


def behaviour_graph(reactions: Set[tuple[PeerInput, PeerReaction]]) -> Graph:
    lines: dict[str, list[Line]] = {DISCONNECTED: []}
    rows = []
    order = list(ConnectionState)
    ordered = sorted(reactions, key=lambda pair: (order.index(pair[0].state), *pair))
    for given, pairs in groupby(ordered, key=lambda pair: pair[0]):
        seen = sorted((reaction for _, reaction in pairs), key=list(PeerReaction).index)
        line = Line(given.kind, remark=" or ".join(seen))
        if seen != [given.in_table]:
            line = Line(given.kind, Tone.ALARM, remark=f"{line.remark} ≠ {given.in_table}")
        lines.setdefault(given.state, []).append(line)
        if PeerReaction.DIED in seen:
            rows.append((str(given.state), _DIED, Line(given.kind, Tone.ALARM)))
        if PeerReaction.SERVED in seen:
            rows += [
                (given.state, edge.destination, Line(edge.trigger))
                for edge in EDGES
                if edge.destination
                and edge.kind.value == given.kind
                and given.state in edge.sources
            ]
    names = dict.fromkeys([*lines, *(destination for _, destination, _ in rows)])
    nodes = tuple(Node(name, tuple(lines.get(name, ()))) for name in names)
    return Graph("What the peer did", nodes, merged(dict.fromkeys(rows)), legend=_LEGEND)
