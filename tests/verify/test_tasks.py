"""`verify` starts, polls and cancels tasks: on our own server, and on one with planted faults."""

import math
import secrets

import pytest

from mcpfsm import Method, Request, ServerConfig, ServerDispatcher
from mcpfsm.verify import replay, verify
from tests.aio.task_server import make_server
from tests.verify.targets import above_advice, client_messages
from tests.wire import IO, R4, R5, TASK, TASKS, TASKS_EXTENSION

pytestmark = pytest.mark.usefixtures("virtual_time", "no_load")

OF_TASKS = {"created", "fields", "states", "outcome", "cancel", "meta", "keys", "extension", "id"}


def search(target, calls, orderings=0):
    return verify(target, calls=calls, budget=math.inf, orderings=orderings, seed=1)


@pytest.mark.slow
def test_our_own_server_passes_every_rule_of_tasks():
    server = make_server()
    server.configure(versions=[R4, R5])
    report = search(server, {"echo": {}, "must_ask": {}}, orderings=4)
    assert above_advice(report) == []
    assert {f"task-{name}" for name in (*OF_TASKS, "support")} <= set(report.judged)


def test_a_server_with_no_tasks_has_not_passed_their_rules():
    report = search(faulty(R4, None), {})
    assert "task" in report.not_judged["task-states"]


def faulty(version, fault):
    """A server of one tool, `work`. Its own `Method`s let it send what the rules forbid."""
    own = [Method(f"tasks/{verb}") for verb in ("get", "result", "cancel", "list")]
    offered = {"tools": {}, **TASKS, **TASKS_EXTENSION}
    config = ServerConfig("faulty", "1", offered, versions=[version], methods=own)

    def connect():
        dispatcher, tasks = ServerDispatcher(config), {}

        def feed(data):
            for event in dispatcher.receive(data) if data else dispatcher.receive_eof():
                if isinstance(event, Request):
                    answer = serve(event, tasks, fault)
                    if isinstance(answer, int):
                        dispatcher.fail(event, answer, "No.")
                    else:
                        dispatcher.respond(event, answer)
            return dispatcher.data_to_send()

        return feed

    return connect


def serve(request, tasks, fault):
    method, params, is_modern = request.method, request.params, request.version == R5
    is_declared = "extensions" in request.peer_capabilities
    if method == "tools/list":
        tool = {"name": "work", "inputSchema": {"type": "object"}}
        return {"tools": [{**tool, "execution": {"taskSupport": "required"}}]}
    if method == "tasks/list":
        return {"tasks": []}
    if is_modern and not is_declared:
        return -32600 if fault == "wrong code without the extension" else -32021
    if method == "tools/call":
        if not is_modern and "task" not in params:
            return {"content": []} if fault == "serves a required task plainly" else -32601
        if fault == "ignores params.task":
            return {"content": []}
        task_id = secrets.token_hex(4)
        if fault != "forgets its tasks":
            tasks[task_id] = {"polls": 0, "status": "working"}
        shown = {**TASK, "taskId": task_id, "ttlMs" if is_modern else "ttl": None}
        return {"resultType": "task", **shown} if is_modern else {"task": shown}
    task = tasks.get(params["taskId"])
    if task is None:
        return -32603 if fault == "wrong code for an unknown id" else -32602
    task["polls"] += method == "tasks/get"
    may_complete = task["status"] == "working" or fault == "completes a cancelled task"
    if may_complete and (task["polls"] >= 3 or method == "tasks/result"):
        task["status"] = "completed"
    result = {"content": [], "n": request.id if fault == "works again each time" else 0}
    if method == "tasks/result":
        return {**result, "_meta": {f"{IO}related-task": {"taskId": params["taskId"]}}}
    if method == "tasks/cancel" and task["status"] == "working":
        task["status"] = "cancelled"
    elif method == "tasks/cancel" and not is_modern:
        return -32603 if fault == "wrong code for a late cancel" else -32602
    if is_modern and method == "tasks/cancel":
        return {}
    shown = {**TASK, "taskId": params["taskId"], "status": task["status"]}
    if not is_modern:
        return {**shown, "ttl": None}
    return {
        **shown,
        "ttlMs": None,
        **({"result": result} if shown["status"] == "completed" else {}),
    }


@pytest.mark.parametrize(
    ("version", "fault", "rule"),
    [
        (R4, "completes a cancelled task", "task-states"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (R4, None, None),
                (R5, None, None),
                (R5, "completes a cancelled task", "task-states"),
                (R4, "works again each time", "task-outcome"),
                (R5, "works again each time", "task-outcome"),
                (R4, "wrong code for an unknown id", "task-id"),
                (R4, "wrong code for a late cancel", "task-cancel"),
                (R4, "serves a required task plainly", "task-support"),
                (R4, "ignores params.task", "task-created"),
                (R5, "forgets its tasks", "task-created"),
                (R5, "wrong code without the extension", "task-extension"),
            ]
        ),
    ],
)
def test_a_planted_fault_is_found_and_replays_with_new_ids(version, fault, rule, tmp_path):
    findings = above_advice(search(faulty(version, fault), {"work": {}}))
    assert {finding.rule for finding in findings} == ({rule} if rule else set())
    for finding in findings[:1]:
        assert client_messages(finding) <= 8
        again = replay(faulty(version, fault), finding.save(tmp_path))
        assert rule in {each.rule for each in above_advice(again)}
