"""The other machines as graphs, each from the rows that its code runs on."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from attrs import evolve

from ..core.opening import OPENING
from ..core.renewal import CLIENT
from ..core.rows import Table
from ..core.subscription import SUBSCRIPTION
from ..core.tasks.status import FINAL, LIVE, TaskStatus
from ..core.tasks.table import TASK_EDGES
from ..core.upstream import UPSTREAM
from ..core.workflows.turn import TURN
from ..core.workflows.workflow import Workflow
from ..http.rules import HTTP_RULES
from ..http.server.session_table import SESSION
from .graph import Arrow, Graph, Line, Node, Shape, Tone

_ANY = "any"
#: A workflow with more states than this runs downwards, as it would not fit across a page.
_MOST_STATES_ACROSS = 4


def merged(rows: Iterable[tuple[str, str, Line]]) -> tuple[Arrow, ...]:
    """One arrow from each source to each destination, with the lines of all its rows."""
    lines: dict[tuple[str, str], list[Line]] = {}
    for source, destination, line in rows:
        lines.setdefault((source, destination), []).append(line)
    return tuple(Arrow(*ends, tuple(each)) for ends, each in lines.items())


def table_graph(table: Table[Any, Any, Any]) -> Graph:
    """Each row is an arrow labelled "input / effect", but for those that change nothing.

    An input that does the same in every state is drawn once, from a state called "any".
    """
    states = {state for state, _ in table.rows}
    rows = []
    for (state, given), (effect, destination) in table.rows.items():
        if effect is not None or destination is not state:
            alike = (table.rows.get((each, given)) == (effect, destination) for each in states)
            label = Line(f"{given} / {effect}" if effect else given)
            rows.append((_ANY if all(alike) else state, destination, label))
    arrows = merged(dict.fromkeys(rows))
    names = dict.fromkeys([table.first, *(end for row in rows for end in row[:2])])
    shapes = dict.fromkeys(names, Shape.FINAL)
    shapes |= {a.source: Shape.STATE for a in arrows if a.source != a.destination}
    nodes = (Node(name, shape=Shape.ANY if name == _ANY else shapes[name]) for name in names)
    return Graph(f"The {table.name} machine", tuple(nodes), arrows)


def _http_graph() -> Graph:
    rules = sorted((rule.status, rule.id) for rule in HTTP_RULES.values() if rule.status)
    lines = tuple(Line(str(status), Tone.REFUSED, remark=rule) for status, rule in rules)
    graph = table_graph(SESSION)
    return evolve(graph, nodes=(*graph.nodes, Node("Refusals", lines, Shape.NOTE)))


def _task_graph() -> Graph:
    rows = []
    for edge in TASK_EDGES:
        guards = ", ".join(guard.__name__.replace("_", "-") for guard in edge.guards)
        line = Line(f"{edge.trigger} [{guards}]" if guards else edge.trigger)
        for source in ["live"] if edge.sources == LIVE else edge.sources:
            rows.append((source, edge.destination or source, line))
    nodes = (Node(each, shape=Shape.FINAL if each in FINAL else Shape.STATE) for each in TaskStatus)
    return Graph("The task machine", tuple(nodes), merged(rows), "live", LIVE)


def workflow_graph(workflow: Workflow) -> Graph:
    """Each arrow names its tools, and under each tool the user's conditions."""
    workflow._check()
    rows = []
    for tool, event in workflow.events.items():
        for edge in (edge for edges in event.transitions.values() for edge in edges):
            ends = str(edge.source), str(edge.dest or edge.source)
            rows.append((*ends, Line(tool)))
            for condition in edge.conditions:
                name = getattr(condition.func, "__name__", condition.func)
                name = name if isinstance(name, str) else type(name).__name__
                word = "if" if condition.target else "unless"
                rows.append((*ends, Line(f"{word} {name}", Tone.GUARD)))
    names = dict.fromkeys([str(workflow.initial), *map(str, workflow.states)])
    sources = {source for source, _, _ in rows}
    nodes = (Node(name, shape=Shape.STATE if name in sources else Shape.FINAL) for name in names)
    opening = f"{workflow.opened_by} opens one" if workflow.opened_by else "one for each principal"
    return Graph(
        f"The {workflow.name} workflow",
        tuple(nodes),
        merged(rows),
        legend=(Line(f"{workflow.name}: {opening}"),),
        is_wide=len(names) <= _MOST_STATES_ACROSS,
    )


TABLES: dict[str, Table[Any, Any, Any]] = {
    "client": CLIENT,
    "client-opening": OPENING,
    "subscription": SUBSCRIPTION,
    "upstream": UPSTREAM,
    "turn": TURN,
}
MACHINES: dict[str, Callable[[], Graph]] = {
    "http": _http_graph,
    "task": _task_graph,
    **{name: partial(table_graph, table) for name, table in TABLES.items()},
}
