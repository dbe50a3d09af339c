"""Every edge of the task model's graph, played on the task machine and on its replies."""

import pytest
from attrs import evolve

from mcpfsm import TaskLifecycle, TaskStatus
from mcpfsm.core.methods import METHODS
from mcpfsm.core.tasks import requests
from mcpfsm.core.tasks.table import TASK_EDGES
from mcpfsm.core.tasks.task import Task, dump, load
from models import task_graph
from models.task_graph import TaskEdge, TaskState
from tests.wire import R4, R5

GRAPHS = task_graph.load()
#: The model's events that end a task, each with a trigger and an argument that tell it apart.
ENDINGS = {
    "return_result": ("finish", {"content": []}),
    "return_tool_error": ("finish", {"isError": True}),
    "raise_error": ("fail", {"code": 1, "message": "no"}),
    "abandon": ("abandon", "died"),
}
ERRORS = {-32602: "invalid_params"}


class Kept:
    """One task, stored between events as a server stores it."""

    def __init__(self, lifecycle, version):
        self.lifecycle, self.version = lifecycle, version
        times = {"created_at": 0, "updated_at": 0, "ttl": 9, "poll_interval": 1}
        self.text = dump(Task(id="k", version=version, principal="requester", **times))

    def apply(self, event):
        task = self.text and load(self.text)
        if event.kind == "expire":  # The store does this, by deleting it.
            verdict, reply, task = "accepted" if task else "ignored", "", None
        elif event.sender in ("handler", "receiver"):
            verdict, reply = self.fire(task, event), ""
        else:
            is_visible = task and requests.is_visible(task, self.version, event.sender)
            verdict, reply = self.request(task if is_visible else None, event)
        self.text = task and dump(task)
        return TaskEdge(verdict, reply, state_of(task))

    def fire(self, task, event):
        trigger, argument = {
            **ENDINGS,
            "ask": ("ask", {event.name: {"method": "roots/list"}}),
            "withdraw": ("withdraw", (event.name, None)),
            "answer": ("answer", (event.name, {"result": {}})),
        }[event.kind]
        if task and self.lifecycle._fire(trigger, task, argument, 0):
            return "accepted"
        return "refused" if event.kind == "ask" else "ignored"

    def request(self, task, event):
        if event.kind == "answer" and self.version == R4:  # It is a response, and no request.
            return self.fire(task, event), ""
        method = "tasks/update" if event.kind == "answer" else f"tasks/{event.kind}"
        if self.version not in METHODS[method].versions:
            return "refused", "method_not_found"
        before = task and dump(task)
        params = {"taskId": "k", "inputResponses": {event.name: {}}}
        result, error = requests.serve(self.lifecycle, task, method, params, 0)
        if error and error["code"] in ERRORS:
            return "refused", ERRORS[error["code"]]
        if result == {}:
            return "ignored" if dump(task) == before else "accepted", "empty_result"
        if result and "taskId" in result:
            assert result["status"] == task.status
            return "accepted", "task"
        return "accepted", "outcome" if result or error else "deferred"


def state_of(task):
    if task is None:
        return TaskState("gone")
    questions = [
        "open" if key in task.questions else "closed" if key in task.answers else "" for key in "ab"
    ]
    outcome = task.result or task.error or {}
    ended_by = [
        kind for kind, (_, given) in ENDINGS.items() if given in (outcome, outcome.get("message"))
    ]
    if task.status == "cancelled" and not outcome:
        ended_by = ["cancel"]
    return TaskState(task.status, *questions, *ended_by)


def disagreements(lifecycle, version):
    graph = GRAPHS[version]
    for state, path in graph.paths().items():
        kept = Kept(lifecycle, version)
        for event in path:
            kept.apply(event)
        text = kept.text
        for event, expected in graph.edges[state].items():
            kept.text = text
            if (found := kept.apply(event)) != expected:
                yield state, event, expected, found


@pytest.mark.parametrize("version", [R4, R5])
def test_the_code_takes_every_edge_as_the_model_does(version):
    assert sum(map(len, GRAPHS[version].edges.values())) == 285
    assert list(disagreements(TaskLifecycle(), version)) == []


def changes(edge):
    yield "drop the edge", ()
    yield "do nothing", (evolve(edge, effect=lambda task, argument: None),)
    for guard in edge.guards:
        others = tuple(each for each in edge.guards if each is not guard)
        yield f"drop {guard.__name__}", (evolve(edge, guards=others),)
    for status in TaskStatus:
        if status is not (edge.destination or edge.sources[0]):
            yield f"go to {status}", (evolve(edge, destination=status),)


def test_a_mistake_in_any_row_is_noticed():
    survivors = []
    for index, edge in enumerate(TASK_EDGES):
        for change, rows in changes(edge):

            class Changed(TaskLifecycle):
                _edges = (*TASK_EDGES[:index], *rows, *TASK_EDGES[index + 1 :])

            try:
                is_noticed = any(any(disagreements(Changed(), version)) for version in GRAPHS)
            except KeyError:  # The trigger is gone, or closes a question that is not open.
                is_noticed = True
            survivors += [] if is_noticed else [(index, edge.trigger, change)]
    assert survivors == []
