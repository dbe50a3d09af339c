"""The task machine in Mermaid and in DOT."""

from collections.abc import Iterator
from typing import Literal

from ..core.tasks.status import FINAL, LIVE, TaskStatus
from ..core.tasks.table import TASK_EDGES

#: A source, which is `None` for both live statuses at once, and a destination.
_Arrow = tuple[TaskStatus | None, TaskStatus]


def task_diagram(format: Literal["mermaid", "dot"]) -> str:
    """Draw the table, with every trigger and guard."""
    arrows: dict[_Arrow, list[str]] = {}
    for edge in TASK_EDGES:
        guards = ", ".join(guard.__name__.replace("_", "-") for guard in edge.guards)
        for source in [None] if edge.sources == LIVE else edge.sources:
            destination = edge.destination or source
            assert destination is not None
            label = f"{edge.trigger} [{guards}]" if guards else edge.trigger
            arrows.setdefault((source, destination), []).append(label)
    return "".join(f"{line}\n" for line in (_dot if format == "dot" else _mermaid)(arrows))


def _mermaid(arrows: dict[_Arrow, list[str]]) -> Iterator[str]:
    lines = {
        (source, destination): f"{source or 'live'} --> {destination}: {'<br>'.join(labels)}"
        for (source, destination), labels in arrows.items()
    }
    yield "stateDiagram-v2"
    yield f"    [*] --> {TaskStatus.working}"
    yield "    state live {"
    yield from (f"        {status}" for status in LIVE)
    yield from (f"        {line}" for (source, _), line in lines.items() if source)
    yield "    }"
    yield from (f"    {line}" for (source, _), line in lines.items() if not source)
    yield from (f"    {status} --> [*]" for status in FINAL)


def _dot(arrows: dict[_Arrow, list[str]]) -> Iterator[str]:
    font = 'fontname="Helvetica", fontsize=11'
    yield "digraph task {"
    yield f"  graph [rankdir=LR, compound=true, nodesep=0.5, {font}]"
    yield f'  node [shape=box, style="rounded,filled", fillcolor="#eef3fb", {font}]'
    yield f"  edge [{font}]"
    yield "  start [shape=point, width=0.15, fillcolor=black]"
    yield "  subgraph cluster_live {"
    yield '    graph [label="live", labeljust=l, style="rounded,dashed", color=gray50, margin=16]'
    yield from (f"    {status}" for status in LIVE)
    yield "  }"
    yield from (f"  {status} [peripheries=2]" for status in FINAL)
    yield f"  start -> {TaskStatus.working}"
    for (source, destination), labels in arrows.items():
        label, tail = r"\n".join(labels), "" if source else ", ltail=cluster_live, minlen=2"
        yield f'  {source or LIVE[-1]} -> {destination} [label="{label}"{tail}]'
    yield "}"
