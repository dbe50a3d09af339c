"""The peer's own machine: what it did with each kind of message in each state.

Every word here is the verifier's own, so nothing that a peer said has to be escaped.
"""

from collections.abc import Iterator, Set
from itertools import groupby
from typing import NamedTuple

from ...core.connection import ConnectionState
from ...core.table import EDGES
from ..evidence.reactions import PeerInput, PeerReaction

_DIED = "DIED"
_MARK, _MARK_COLOUR, _FILL = "≠", "#c62828", "#eef3fb"
_LEGEND = f"{_MARK} differs from the table. A rule in brackets is one that the message breaks."


class _Row(NamedTuple):
    kind: str
    seen: list[PeerReaction]
    in_table: PeerReaction

    @property
    def differs(self) -> bool:
        return self.seen != [self.in_table]

    @property
    def outcome(self) -> str:
        seen = " or ".join(self.seen)
        return f"{seen} {_MARK} {self.in_table}" if self.differs else seen


class _Layout(NamedTuple):
    rows: dict[ConnectionState, list[_Row]]
    #: Source, destination and label.
    arrows: list[tuple[str, str, str]]


def behaviour_diagram(reactions: Set[tuple[PeerInput, PeerReaction]], format: str) -> str:
    writers = {"mermaid": _mermaid, "dot": _dot}
    if format not in writers:
        raise ValueError(f"The format is mermaid or dot; got {format!r}.")
    return "".join(f"{line}\n" for line in writers[format](_lay_out(reactions)))


def _lay_out(reactions: Set[tuple[PeerInput, PeerReaction]]) -> _Layout:
    rows: dict[ConnectionState, list[_Row]] = {}
    arrows = []
    order = list(ConnectionState)
    ordered = sorted(reactions, key=lambda pair: (order.index(pair[0].state), *pair))
    for given, pairs in groupby(ordered, key=lambda pair: pair[0]):
        seen = sorted((reaction for _, reaction in pairs), key=list(PeerReaction).index)
        rows.setdefault(given.state, []).append(_Row(given.kind, seen, given.in_table))
        if PeerReaction.DIED in seen:
            arrows.append((str(given.state), _DIED, given.kind))
        if PeerReaction.SERVED in seen:
            arrows += [
                (str(given.state), str(edge.destination), edge.trigger)
                for edge in EDGES
                if edge.destination
                and edge.kind.value == given.kind
                and given.state in edge.sources
            ]
    return _Layout(rows, list(dict.fromkeys(arrows)))


def _mermaid(layout: _Layout) -> Iterator[str]:
    yield "stateDiagram-v2"
    yield f"    [*] --> {ConnectionState.DISCONNECTED}"
    for state, rows in layout.rows.items():
        lines = ((f"{row.kind} → {row.outcome}", row.differs) for row in rows)
        yield f"    {state}: {state}"
        yield f"    {state}: " + "<br>".join(f"<b>{t}</b>" if mark else t for t, mark in lines)
    yield from (f"    {source} --> {target}: {label}" for source, target, label in layout.arrows)
    yield f"    note left of {ConnectionState.DISCONNECTED}: {_LEGEND}"


def _dot(layout: _Layout) -> Iterator[str]:
    font = 'fontname="Helvetica", fontsize=11'
    yield "digraph behaviour {"
    yield f'  graph [label="{_LEGEND}", nodesep=0.6, {font}]'
    yield f'  node [shape=box, style="rounded,filled", fillcolor="{_FILL}", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15]"
    yield f"  start -> {ConnectionState.DISCONNECTED}"
    for state, rows in layout.rows.items():
        cells = "".join(map(_dot_row, rows))
        title = f'<tr><td colspan="2"><b>{state}</b></td></tr>'
        yield f'  {state} [label=<<table border="0" cellspacing="0">{title}{cells}</table>>]'
    for source, target, label in layout.arrows:
        colour = f', color="{_MARK_COLOUR}", fontcolor="{_MARK_COLOUR}"' * (target == _DIED)
        yield f'  {source} -> {target} [label=" {label} "{colour}]'
    yield "}"


def _dot_row(row: _Row) -> str:
    colour = _MARK_COLOUR if row.differs else "black"
    cells = (
        f'<td align="left"><font color="{colour}">{text}   </font></td>'
        for text in (row.kind, row.outcome)
    )
    return f"<tr>{''.join(cells)}</tr>"
