"""Any machine, in any format."""

from typing import Literal, TypeAlias

from ..core.connection import ConnectionState
from ..core.lifecycle import STOCK, Lifecycle
from ..core.workflows.workflow import Workflow
from .graph import Graph
from .lifecycle import lifecycle_graph
from .machine_page import graph_page, lifecycle_page
from .machines import MACHINES, workflow_graph
from .notations import dot, mermaid
from .svg import svg

Format: TypeAlias = Literal["mermaid", "dot", "svg", "html"]
MACHINE_NAMES = ("lifecycle", *MACHINES)


def draw(graph: Graph, format: Format) -> str:
    match format:
        case "mermaid" | "dot":
            return "".join(f"{line}\n" for line in (dot if format == "dot" else mermaid)(graph))
        case "svg":
            return svg(graph)
        case "html":
            return graph_page(graph)
    raise ValueError(f"The format is mermaid, dot, svg or html; got {format!r}.")


def state_diagram(
    format: Format = "mermaid",
    *,
    detailed: bool = False,
    revision: str | None = None,
    highlight: ConnectionState | None = None,
    lifecycle: Lifecycle | None = None,
) -> str:
    """Draw the lifecycle. `detailed` adds what each state serves and refuses.

    `highlight` takes a live state. The guards that were added to `lifecycle` are marked where they
    are asked. The page, which is "html", has every revision and rule, and opens at those given.
    """
    graph = lifecycle_graph(lifecycle or STOCK, revision, detailed=detailed, highlight=highlight)
    if format == "html":
        return lifecycle_page(lifecycle or STOCK, revision, highlight)
    return draw(graph, format)


def machine_diagram(machine: str | Lifecycle | Workflow, format: Format = "mermaid") -> str:
    """Draw a machine of your own, or one of mcpfsm's by its name, such as "task"."""
    if isinstance(machine, Workflow):
        return draw(workflow_graph(machine), format)
    if isinstance(machine, Lifecycle):
        return state_diagram(format, lifecycle=machine)
    if machine not in MACHINE_NAMES:
        raise ValueError(f"The machine is one of {', '.join(MACHINE_NAMES)}; got {machine!r}.")
    return draw(MACHINES[machine](), format) if machine in MACHINES else state_diagram(format)


def http_diagram(format: Format = "mermaid") -> str:
    """Draw a session over Streamable HTTP, with the status and the rule of every refusal."""
    return machine_diagram("http", format)
