"""Any small machine's table, in Mermaid and in DOT."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from ..core.rows import Table

_ANY_STATE = "any"
#: The labels of the arrow from each source to each destination.
_Arrows: TypeAlias = dict[tuple[str, str], list[str]]


def rows_diagram(table: Table[Any, Any, Any], format: Literal["mermaid", "dot"]) -> str:
    """Each row is an arrow labelled "input / effect", but for those that change nothing.

    An input that does the same in every state is drawn once, from a state called "any".
    """
    states = {state for state, _ in table.rows}
    arrows: _Arrows = {}
    for (state, given), (effect, destination) in table.rows.items():
        if effect is None and destination is state:
            continue
        is_universal = all(
            table.rows.get((each, given)) == (effect, destination) for each in states
        )
        labels = arrows.setdefault((_ANY_STATE if is_universal else state, destination), [])
        if (label := f"{given} / {effect}" if effect else given) not in labels:
            labels.append(label)
    return "".join(f"{line}\n" for line in (_dot if format == "dot" else _mermaid)(table, arrows))


def _mermaid(table: Table[Any, Any, Any], arrows: _Arrows) -> Iterator[str]:
    yield "stateDiagram-v2"
    yield f"    [*] --> {table.first}"
    for (source, destination), labels in arrows.items():
        yield f"    {source} --> {destination}: {'<br>'.join(labels)}"


def _dot(table: Table[Any, Any, Any], arrows: _Arrows) -> Iterator[str]:
    font = 'fontname="Helvetica", fontsize=11'
    yield f'digraph "{table.name}" {{'
    yield f"  graph [nodesep=0.5, {font}]"
    yield f'  node [shape=box, style="rounded,filled", fillcolor="#eef3fb", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15, fillcolor=black]"
    if any(source == _ANY_STATE for source, _ in arrows):
        yield f'  {_ANY_STATE} [label="any state", style="rounded,dashed"]'
    yield f"  start -> {table.first}"
    for (source, destination), labels in arrows.items():
        label = r"\n".join(f" {each} " for each in labels)
        yield f'  {source} -> {destination} [label="{label}"]'
    yield "}"
