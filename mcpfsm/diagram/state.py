"""The state diagram in Mermaid and in DOT."""

import html
import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal

from ..core.connection import ConnectionState
from ..core.lifecycle import STOCK, Lifecycle
from ..core.table import OPEN
from .layout import Arrow, Layout, Row, lay_out

_HIGHLIGHT, _FILL, _GUARD_COLOUR = "#ffd54f", "#eef3fb", "#555555"


def state_diagram(
    format: Literal["mermaid", "dot"] = "mermaid",
    *,
    detailed: bool = False,
    revision: str | None = None,
    highlight: ConnectionState | None = None,
    lifecycle: Lifecycle | None = None,
) -> str:
    """Draw the table. `detailed` adds every message and guard; `highlight` takes a live state.

    The guards that were added to `lifecycle` are drawn after the protocol's, with their methods.
    """
    writers = {"mermaid": _mermaid, "dot": _dot}
    if format not in writers:
        raise ValueError(f"The format is mermaid or dot; got {format!r}.")
    layout = lay_out(lifecycle or STOCK, revision, detailed)
    return "".join(f"{line}\n" for line in writers[format](layout, highlight))


def _guard_lines(row: Row, width: int) -> list[str]:
    guards = f"[{', '.join(row.guards)}]" if row.guards else ""
    lines = textwrap.wrap(guards, width, break_on_hyphens=False)
    return [html.escape(line, quote=False) for line in lines]  # A user's method can be any text.


def _mermaid(layout: Layout, highlight: ConnectionState | None) -> Iterator[str]:
    yield "stateDiagram-v2"
    yield "    direction " + ("TB" if layout.shared else "LR")
    yield f"    [*] --> {ConnectionState.DISCONNECTED}"
    yield "    state open {"
    yield "        direction " + ("TB" if layout.shared else "LR")
    yield from (f"        {state}" for state in layout.states if state in OPEN)
    yield from (f"        {_mermaid_arrow(a)}" for a in layout.arrows if a.destination in OPEN)
    yield "    }"
    yield from (f"    {_mermaid_arrow(a)}" for a in layout.arrows if a.destination not in OPEN)
    yield f"    {ConnectionState.CLOSED} --> [*]"
    boxes = {str(state): (str(state), rows) for state, rows in layout.states.items()}
    boxes |= {f"shared{index}": box for index, box in enumerate(layout.shared.items())}
    for name, (heading, rows) in boxes.items():
        if rows:
            yield f"    {name}: {heading}"
            yield f"    {name}: {_mermaid_rows(rows)}"
    if highlight in layout.states:
        yield f"    classDef current fill:{_HIGHLIGHT},color:#000"
        yield f"    class {highlight} current"


def _mermaid_arrow(arrow: Arrow) -> str:
    label = f"{arrow.trigger}<br>{_mermaid_rows(arrow.rows)}" if arrow.rows else arrow.trigger
    return f"{arrow.source or 'open'} --> {arrow.destination}: {label}"


def _mermaid_rows(rows: Iterable[Row]) -> str:
    # A colon would end the label.
    lines = (line for row in rows for line in (f"<b>{row.title}</b>", *_guard_lines(row, 44)))
    return "<br>".join(lines).replace(":", "#58;")


def _dot(layout: Layout, highlight: ConnectionState | None) -> Iterator[str]:
    def node(state: ConnectionState) -> str:
        fill = _HIGHLIGHT if state is highlight else _FILL
        border = ", peripheries=2" if state is ConnectionState.CLOSED else ""
        return (
            f'{state} [label={_dot_label(state, layout.states[state])}, fillcolor="{fill}"{border}]'
        )

    font = 'fontname="Helvetica", fontsize=11'
    open_states = [state for state in layout.states if state in OPEN]
    yield "digraph lifecycle {"
    yield f"  graph [rankdir={'TB' if layout.shared else 'LR'}, compound=true, nodesep=0.6, {font}]"
    yield f'  node [shape=box, style="rounded,filled", margin="0.2,0.1", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15]"
    yield "  subgraph cluster_open {"
    yield '    graph [label="open", labeljust=l, style="rounded,dashed", color=gray50, margin=16]'
    yield from (f"    {node(state)}" for state in open_states)
    yield "  }"
    yield from (f"  {node(state)}" for state in layout.states if state not in OPEN)
    yield f"  start -> {ConnectionState.DISCONNECTED}"
    for arrow in layout.arrows:
        label = (
            _dot_label(f" {arrow.trigger} ", arrow.rows) if arrow.rows else f'" {arrow.trigger} "'
        )
        tail = "" if arrow.source else ", ltail=cluster_open, minlen=2"
        yield f"  {arrow.source or open_states[-1]} -> {arrow.destination} [label={label}{tail}]"
    for index, (heading, rows) in enumerate(layout.shared.items()):
        yield f'  shared{index} [label={_dot_label(heading, rows)}, shape=note, style=""]'
    if layout.shared:
        notes = " -> ".join(f"shared{index}" for index in range(len(layout.shared)))
        yield f"  start -> {notes} [style=invis, weight=0]"
    yield "}"


def _dot_label(heading: str, rows: Iterable[Row]) -> str:
    cells = [f"<tr><td><b>{heading}</b></td></tr>"]
    for row in rows:
        lines = [f"  {row.title}  "]  # The spaces keep a label off its arrow.
        lines += (
            f'<font color="{_GUARD_COLOUR}">      {line}  </font>' for line in _guard_lines(row, 56)
        )
        cells += (f'<tr><td align="left">{line}</td></tr>' for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="2">{"".join(cells)}</table>>'
