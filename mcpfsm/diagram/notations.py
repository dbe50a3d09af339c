"""A graph as Mermaid and as DOT, which other programs lay out."""

import html
import re
from collections.abc import Iterable, Iterator

from ..core.wire import printable
from .graph import COLOURS, CURRENT_FILL, FILL, Arrow, Graph, Line, Node, Shape, Tone

# Anything else could be syntax to Mermaid, to HTML, to KaTeX or to a Markdown fence. So could the
# word "direction" before a space, and two brackets that open.
_UNSAFE = re.compile(r"[^A-Za-z0-9 /.,()_=\[\]✓✕◆≠→-]|(?<=(?i:direction)) |\[(?=\[)")
_MERMAID_NAME = re.compile(
    r"(?!(?i:state|note|end|class|style|default|direction|scale|hide|click|href|as)$)"
    r"(?!(?i:classDef|stateDiagram|accTitle|accDescr)|state\d)[A-Za-z]\w*",
    re.ASCII,
)


def mermaid_text(text: str) -> str:
    return _UNSAFE.sub(lambda unsafe: f"#{ord(unsafe[0])};", printable(text))


def mermaid(graph: Graph) -> Iterator[str]:
    ids = {graph.group: graph.group} | {
        node.name: node.name if _MERMAID_NAME.fullmatch(node.name) else f"state{number}"
        for number, node in enumerate(graph.nodes)
    }

    def arrow_line(arrow: Arrow) -> str:
        return f"{ids[arrow.source]} --> {ids[arrow.destination]}: {_mermaid_label(arrow.lines)}"

    direction = "direction " + ("LR" if graph.is_wide else "TB")
    inner = [arrow for arrow in graph.arrows if arrow.destination in graph.members]
    yield "stateDiagram-v2"
    yield f"    {direction}"
    yield f"    [*] --> {ids[graph.nodes[0].name]}"
    if graph.members:
        yield f"    state {graph.group} {{"
        yield from (f"        {line}" for line in (direction, *graph.members))
        yield from (f"        {arrow_line(arrow)}" for arrow in inner)
        yield "    }"
    yield from (f"    {arrow_line(arrow)}" for arrow in graph.arrows if arrow not in inner)
    for node in graph.nodes:
        name = ids[node.name]
        if node.shape is Shape.FINAL:
            yield f"    {name} --> [*]"
        if node.lines or name != node.name:
            yield f"    {name}: {mermaid_text(node.name)}"
        if node.lines:
            yield f"    {name}: {_mermaid_label(node.lines)}"
        if node.is_current:
            yield f"    classDef current fill:{CURRENT_FILL},color:#000"
            yield f"    class {name} current"
    if graph.legend:
        yield f"    note right of {ids[graph.nodes[-1].name]}: {_mermaid_label(graph.legend)}"


def _mermaid_label(lines: Iterable[Line]) -> str:
    return "<br>".join(
        f"<b>{text}</b>" if line.tone in (Tone.GUARD, Tone.ALARM) else text
        for line in lines
        for text in map(mermaid_text, line.in_full)
    )


def dot(graph: Graph) -> Iterator[str]:
    ids = {node.name: f"n{number}" for number, node in enumerate(graph.nodes)}
    font = 'fontname="Helvetica", fontsize=11'
    legend = f", label={_dot_label(graph.legend)}" if graph.legend else ""
    yield "digraph {"
    yield f"  graph [rankdir={'LR' if graph.is_wide else 'TB'}, compound=true, {font}{legend}]"
    yield f'  node [shape=box, style="rounded,filled", fillcolor="{FILL}", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15, fillcolor=black]"
    yield from (f"  {ids[node.name]} [{_dot_node(node)}]" for node in graph.nodes)
    if graph.members:
        yield "  subgraph cluster {"
        yield f'    graph [label="{graph.group}", labeljust=l, style="rounded,dashed", margin=16]'
        yield "    " + " ".join(ids[name] for name in graph.members)
        yield "  }"
    yield "  start -> n0"
    for arrow in graph.arrows:
        source, tail = arrow.source, ""
        if source not in ids:
            source, tail = graph.members[-1], ", ltail=cluster, minlen=2"
        yield f"  {ids[source]} -> {ids[arrow.destination]} [label={_dot_label(arrow.lines)}{tail}]"
    yield "}"


def _dot_node(node: Node) -> str:
    shape = {
        Shape.FINAL: ", peripheries=2",
        Shape.ANY: ', style="rounded,dashed"',
        Shape.NOTE: ', shape=note, style=""',
    }
    fill = f', fillcolor="{CURRENT_FILL}"' if node.is_current else ""
    return f"label={_dot_label(node.lines, node.name)}{shape.get(node.shape, '')}{fill}"


def _dot_label(lines: Iterable[Line], heading: str = "") -> str:
    def escaped(text: str) -> str:  # Graphviz reads a backslash even in HTML.
        return html.escape(text, quote=False).replace("\\", "\\\\")

    cells = [f"<td><b>{escaped(heading)}</b></td>"] if heading else []
    cells += (
        f'<td align="left"><font color="{COLOURS[line.tone]}"> {escaped(text)} </font></td>'
        for line in lines
        for text in line.in_full
    )
    rows = "".join(f"<tr>{cell}</tr>" for cell in cells)
    return f'<<table border="0" cellspacing="0">{rows}</table>>' if rows else '""'
