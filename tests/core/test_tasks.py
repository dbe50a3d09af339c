"""The task machine's callbacks, and what the dispatchers let through of a task."""

import subprocess
import sys

import pytest
from transitions import Machine, MachineError

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    LocalProtocolError,
    Method,
    Notification,
    Observer,
    Response,
    ServerConfig,
    ServerDispatcher,
    Task,
    TaskLifecycle,
)
from mcpfsm.http.mirror import mirrored
from tests.core.examples import modern_task, task
from tests.wire import (
    INITIALIZED,
    R4,
    TASKS,
    TASKS_EXTENSION,
    agreed,
    discovered,
    initialize,
    modern,
    modern_result,
    note,
    progress,
    request,
    result,
    sent,
)

OFFERED = {"tools": {}, **TASKS, **TASKS_EXTENSION}


def new_task():
    return Task(id="k", version=R4, created_at=0, updated_at=0, ttl=9, poll_interval=1)


def test_callbacks_run_afterwards_in_order_and_only_for_edges_that_were_taken(caplog):
    heard, kept = [], new_task()
    lifecycle = TaskLifecycle(on_final=lambda event: heard.append("final"))
    lifecycle.before_cancel(lambda event: 1 / 0)
    lifecycle.on_exit_working(lambda event: heard.append(f"left for {event.model.status}"))
    lifecycle.on_enter_cancelled(lambda event: heard.append(event.model.id))
    lifecycle.after_finish(lambda event: heard.append("finished"))
    assert lifecycle._fire("cancel", kept, "stop", 1)
    assert not lifecycle._fire("finish", kept, {}, 2)
    assert heard == []
    lifecycle._run_due(kept)
    assert heard == ["left for cancelled", "k", "final"]
    assert (kept.status, kept.result, kept.updated_at) == ("cancelled", None, 1)
    assert "ZeroDivisionError" in caplog.text


def test_the_machine_can_be_read_but_not_reshaped_or_moved():
    lifecycle = TaskLifecycle()
    assert isinstance(lifecycle, Machine)
    assert lifecycle.get_triggers("completed", "failed", "cancelled") == []
    (to_failed,) = lifecycle.get_transitions("finish", "working", "failed")
    assert [each.func.__name__ for each in to_failed.conditions] == ["tool_error_fails"]
    for change in (
        lambda: lifecycle.add_transition("retry", "failed", "working"),
        lambda: lifecycle.add_model(new_task()),
        lambda: lifecycle.events["cancel"].trigger(new_task()),
        to_failed.conditions.clear,
    ):
        with pytest.raises(MachineError):
            change()


def test_a_program_without_tasks_does_not_load_their_machine():
    script = "import sys, mcpfsm.aio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "mcpfsm.core.tasks.table" not in loaded


def server_with_task(**options):
    server = ServerDispatcher(ServerConfig("s", "1", OFFERED, **options))
    for message in (initialize(), INITIALIZED):
        server.receive(message)
    (call,) = server.receive(request(1, "tools/call", task={}, _meta={"progressToken": "t"}))
    server.respond(call, {"task": task()})
    sent(server)
    return server, call


def test_progress_goes_on_until_the_task_has_ended():
    server, call = server_with_task()
    server.progress(call, 1)
    server.announce("notifications/tasks/status", task("completed"))
    assert sent(server) == [
        progress("t", 1),
        note("notifications/tasks/status", **task("completed")),
    ]
    with pytest.raises(LocalProtocolError, match="progress-stops"):
        server.progress(call, 2)


def test_a_client_hears_which_request_a_tasks_progress_belongs_to():
    client = ClientDispatcher(ClientConfig("c", "1", versions=[R4]))
    client.receive(agreed(1, R4, OFFERED))
    call = client.request("tools/call", {"task": {}}, progress=True)
    client.receive(result(call, task=task()))
    report = progress(call, 1)
    assert client.receive(report) == [Notification(report["method"], report["params"], call)]


def test_a_server_cannot_change_a_final_status():
    server, _ = server_with_task()
    server.notify("notifications/tasks/status", task("cancelled"))
    (get,) = server.receive(request(2, "tasks/get", taskId="k"))
    with pytest.raises(LocalProtocolError, match="task-states"):
        server.respond(get, task("completed"))


def test_a_server_with_methods_of_its_own_is_left_to_its_own_ways():
    server, _ = server_with_task(methods=[Method("tasks/get", ("tasks",))])
    (get,) = server.receive(request(2, "tasks/get", taskId="k"))
    server.respond(get, {"status": "soon"})
    assert sent(server) == [result(2, status="soon")]


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_the_extensions_methods_need_both_sides_to_declare_it(method):
    def answers(offered, declared):
        server = ServerDispatcher(ServerConfig("s", "1", offered))
        server.receive(modern(1, method, capabilities=declared, taskId="k"))
        return [answer["error"] for answer in sent(server)]

    assert answers(TASKS_EXTENSION, TASKS_EXTENSION) == []
    assert [error["code"] for error in answers(TASKS, TASKS_EXTENSION)] == [-32601]
    (error,) = answers(TASKS_EXTENSION, TASKS)
    assert (error["code"], error["data"]["requiredCapabilities"]) == (-32021, TASKS_EXTENSION)
    assert mirrored(method, {"taskId": "k"}, {})["Mcp-Name"] == "k"


def test_a_client_takes_a_task_for_an_answer():
    client = ClientDispatcher(ClientConfig("c", "1", TASKS_EXTENSION))
    client.receive(discovered(1, OFFERED))
    call = client.request("tools/call")
    created = modern_result(call, **modern_task(resultType="task"))
    assert client.receive(created) == [Response(call, "tools/call", created["result"], None)]
    assert client.supports("tasks/update")
    assert not client.supports("tasks/result")


def test_a_connection_remembers_a_bounded_number_of_tasks():
    server, _ = server_with_task()
    for number in range(2, 1500):
        (call,) = server.receive(request(number, "tools/call", task={}, _meta={"progressToken": 1}))
        server.respond(call, {"task": task(taskId=str(number))})
    seen = server._conn.tasks
    assert (len(seen._by_id), len(seen._by_token)) == (1024, 1)


@pytest.mark.parametrize("odd", [None, 1, 1e308, True, "x", [], [[]], {}, {"a": 1}, 10**400])
def test_nothing_in_a_task_makes_an_observer_raise(odd):
    whole = modern_task("completed", result={"a": 1}, inputRequests={}, resultType="complete")
    for key in whole:
        observer = Observer(midway=False)
        for number, shown in enumerate([whole, {**whole, "status": "failed", key: odd}]):
            asked = modern(number, "tasks/get", capabilities=TASKS_EXTENSION, taskId=odd)
            observer.observe("client", asked)
            found = observer.observe("server", modern_result(number, **shown))
        assert found
