"""The corners of the guards of tasks, in the form of `test_guards.py`."""

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Failed,
    LocalProtocolError,
    Method,
    Response,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from tests.core import test_guards
from tests.core.examples import (
    ACK,
    ASKING_FOR_TASK,
    CALL,
    COLLECTED,
    COMPLETED,
    EXTENDED,
    FOR_FORM,
    FOR_ROOTS,
    FOR_TASK,
    MAY_GET_TASK,
    NEW_TASK,
    POLLED_RESULT,
    POLLING,
    PROBED,
    WITH_TASKS,
    WORKING,
    about_task,
    c,
    modern_get,
    modern_task,
    outcome,
    polled,
    s,
    status_note,
    task,
)
from tests.core.test_guards import QUIET, UNJUDGED, cut
from tests.wire import (
    IO,
    R4,
    R5,
    TASKS,
    TASKS_EXTENSION,
    agreed,
    discovered,
    modern,
    modern_result,
    progress,
    request,
    result,
)

LATER = "2026-01-01T12:00:01Z"
FAILED = {"error": {"code": 1}}
CANCEL = about_task(2, "tasks/cancel")
ASKED = [*POLLING, polled(2, "input_required", **FOR_ROOTS), modern_get(3)]
UNDECLARED_LISTEN = c(modern(1, "subscriptions/listen", **FOR_TASK))


def without_capabilities(method, **params):
    return c(request(1, method, _meta={f"{IO}protocolVersion": R5}, **params))


# fmt: off
CASES = [
    ("task-created", QUIET, [*WITH_TASKS, CALL, s(result(1, task="a word of the tool's"))]),
    ("task-created", UNJUDGED, [*ASKING_FOR_TASK, cut(s(result(1, task={})))]),
    ("task-created", QUIET, [*MAY_GET_TASK, polled(1, "completed", resultType="task")]),
    ("task-created", QUIET, [*EXTENDED, without_capabilities("tools/call"), NEW_TASK]),
    ("task-created", QUIET, [*ASKING_FOR_TASK, s(result(1, task=task(ttl=0.5)))]),
    ("task-created", "must: ttlMs", [*MAY_GET_TASK, polled(1, resultType="task", ttlMs=0.5)]),
    ("result-type", "must: Only tools/call", [*EXTENDED, modern_get(1), NEW_TASK]),
    ("task-states", QUIET, [*COMPLETED, status_note("done")]),
    ("task-states", "must: it was completed", [*COMPLETED, status_note("failed")]),
    ("task-states", "must", [*POLLED_RESULT, polled(3, "failed", createdAt=None, **FAILED)]),
    ("task-states", "must", [*POLLED_RESULT, polled(3, "failed", lastUpdatedAt=None, **FAILED)]),
    ("task-states", "must", [*POLLED_RESULT, polled(3, "cancelled", lastUpdatedAt=LATER)]),
    ("task-outcome", "must",
     [*COLLECTED, status_note("completed"), about_task(3, "tasks/result"), outcome(3, "b")]),
    ("task-cancel", QUIET, [*WITH_TASKS, CANCEL, s(result(2, **task("cancelled")))]),
    ("task-cancel", QUIET,
     [*WORKING, CANCEL, status_note("cancelled"), s(result(2, **task("cancelled")))]),
    ("task-cancel", QUIET, [*WORKING, CANCEL, s(result(2))]),
    ("task-meta", UNJUDGED, [*WORKING, cut(c(request(2, "tasks/result"))), outcome(2, "a")]),
    ("task-extension", UNJUDGED, [*EXTENDED, cut(modern_get(1, {}))]),
    ("task-extension", UNJUDGED,
     [*EXTENDED, without_capabilities("tasks/get", taskId="k"), polled(1)]),
    ("task-extension", "must", [*EXTENDED, UNDECLARED_LISTEN, ACK, s(modern_result(1))]),
    ("task-extension", QUIET, [UNDECLARED_LISTEN]),
    ("task-extension", QUIET, [*PROBED, UNDECLARED_LISTEN]),
    ("task-extension", QUIET, [*EXTENDED, c(modern(1, "subscriptions/listen", notifications={}))]),
    ("task-keys", QUIET, [*POLLING, polled(2, "input_required", **FOR_FORM)]),
    ("task-keys", QUIET, [*ASKED, polled(3, "input_required", inputRequests={"q": 1})]),
    ("progress-stops", QUIET, [*WORKING, s(progress("t", 1))]),
    ("progress-stops", UNJUDGED, [*ASKING_FOR_TASK, s(result(1, task={})), s(progress("t", 1))]),
]
# fmt: on


@pytest.mark.parametrize(("rule", "expected", "steps"), CASES, ids=[case[0] for case in CASES])
def test_observed(rule, expected, steps):
    test_guards.test_observed(rule, expected, steps)


OWN = [Method("tasks/get", ("tools",))]
OFFERED = {"tools": {}, **TASKS, **TASKS_EXTENSION}


def test_only_a_server_with_methods_of_its_own_may_send_a_sloppy_task():
    def answer(methods):
        server = ServerDispatcher(ServerConfig("s", "1", OFFERED, methods=methods))
        (call,) = server.receive(MAY_GET_TASK[-1][1])
        server.respond(call, {"resultType": "task"})
        return server.receive(modern(2, "tasks/get", taskId="k"))

    assert [request.method for request in answer(OWN)] == ["tasks/get"]
    with pytest.raises(LocalProtocolError, match="task-created"):
        answer([])


@pytest.mark.parametrize(
    ("version", "created", "event"),
    [
        (R4, {"task": task(taskId=None)}, Response),
        (R5, modern_task(resultType="task", createdAt=None), Response),
        (R5, modern_task(resultType="task", taskId=None), Failed),
    ],
)
def test_a_client_reports_a_sloppy_task_and_takes_it_if_it_can(version, created, event):
    config = ClientConfig("c", "1", TASKS_EXTENSION, versions=[version], methods=OWN)
    client = ClientDispatcher(config)
    client.receive(agreed(1, R4, OFFERED) if version == R4 else discovered(1, OFFERED))
    call = client.request("tools/call", {"task": {}})
    assert [*map(type, client.receive(modern_result(call, **created)))] == [Violation, event]
