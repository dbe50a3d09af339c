"""A real server and a real client, in both wire forms. Neither may find fault with the other."""

import asyncio
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from mcpfsm import LocalProtocolError, TaskLifecycle
from mcpfsm.aio import Client, RequestTimeout, RpcError, Server
from tests.aio.support import until
from tests.aio.task_server import ROOTS, make_server, said
from tests.simulator.support import simulated
from tests.wire import IO, R3, R4, R5, TASKS_EXTENSION, needs_shared, schema

both_forms = pytest.mark.parametrize("version", [R4, R5])
NO_ROOTS = {"roots": []}


async def no_roots(params):
    return NO_ROOTS


@asynccontextmanager
async def connected(server, version, answer=no_roots, **options):
    violations = []
    options |= {"handlers": {"roots/list": answer}, "on_violation": violations.append}
    async with Client(server, versions=[version], **options) as client:
        yield client
    assert violations == []


async def start(client, name, **arguments):
    return await client.start_task({"name": name, "arguments": arguments})


async def reaches(task, status):
    while await task.poll() != status:
        await asyncio.sleep(0.005)


async def error_of(work):
    with pytest.raises(RpcError) as raised:
        await work
    return raised.value


def text_of(result):
    return result["content"][0]["text"]


@both_forms
@simulated
async def test_one_handler_serves_a_task_and_a_plain_call(version):
    async with connected(make_server(), version) as client:
        task = await start(client, "echo")
        assert (task.status, len(task.id)) == ("working", 32)
        assert text_of(await task.result()) == "as a task"
        assert await task.poll() == "completed"
        plain = await client.request("tools/call", {"name": "echo"}, follow=False)
        assert text_of(plain) == "plainly"
        never = await start(client, "plain")
        assert (never.id, never.status) == (None, "completed")
        assert text_of(await never.result()) == "plainly"


@pytest.mark.parametrize(("version", "code"), [(R3, -32601), (R4, -32601), (R5, -32021)])
@simulated
async def test_a_required_task_is_not_served_plainly(version, code):
    async with connected(make_server(), version) as client:
        error = await error_of(client.request("tools/call", {"name": "big"}, follow=False))
    assert error.code == code
    assert error.data.get("requiredCapabilities") == (TASKS_EXTENSION if version == R5 else None)


@simulated
async def test_2025_lists_each_tools_support_and_keeps_to_it():
    async with connected(make_server(), R4) as client:
        listed = {
            t["name"]: t.get("execution") for t in (await client.request("tools/list"))["tools"]
        }
        error = await error_of(client.request("tools/call", {"name": "plain", "task": {}}))
    assert listed["echo"] == {"taskSupport": "optional"}
    assert listed["big"] == {"taskSupport": "required"}
    assert (listed["plain"], error.code) == (None, -32601)


@both_forms
@simulated
async def test_each_way_to_end(sim, version, caplog):
    async with connected(make_server(max_task_bytes=5000), version) as client:
        for name, code in [("refuse", 7), ("crash", -32603), ("unsendable", -32603)]:
            task = await start(client, name)
            error = await error_of(task.result())
            assert (error.code, await task.poll()) == (code, "failed")
            assert error.data == ({"why": "because"} if name == "refuse" else None)
            assert "secret" not in f"{error} {task.status_message}"
        task = await start(client, "tool_error")
        assert (await task.result())["isError"]
        assert task.status == ("failed" if version == R4 else "completed")
        task = await start(client, "big", size=5000)
        assert (await error_of(task.result())).data == {"rule": "task-limit"}
    assert "a secret" in caplog.text
    sim.errors.clear()


@both_forms
@simulated
async def test_questions_are_asked_once_each(version):
    asked = []

    async def slowly(params):
        asked.append(params)
        number = len(asked)
        await asyncio.sleep(0.05)  # Several polls show the question meanwhile.
        return {"roots": [], "n": number}

    async with connected(make_server(), version, slowly) as client:
        task = await start(client, "ask_twice")
        await reaches(task, "input_required")
        assert text_of(await task.result()) == str([{"a": {"roots": [], "n": n}} for n in (1, 2)])
        both = await (await start(client, "ask")).result()
    assert len(asked) == 4
    assert "'b': {'roots'" in text_of(both)
    if version == R4:
        assert asked[0]["_meta"] == {f"{IO}related-task": {"taskId": task.id}}


@both_forms
@simulated
async def test_a_withdrawn_question_stops_its_answer(version):
    server, log = make_server(), []

    async def never(params):
        server.go.set()
        try:
            await asyncio.Event().wait()
        finally:
            log.append("stopped")

    async with connected(server, version, never) as client:
        task = await start(client, "ask_briefly")
        following = asyncio.create_task(task.result())
        await until(lambda: log)
        await reaches(task, "working")
        await task.cancel()
        assert "cancelled" in (await error_of(following)).message


@both_forms
@simulated
async def test_an_answer_that_fails_ends_the_task(version):
    ended = []
    lifecycle = TaskLifecycle(on_final=lambda event: ended.append(event.model.status))

    async def refuse(params):
        raise RpcError(5, "I will not say.")

    async with connected(make_server(lifecycle=lifecycle), version, refuse) as client:
        error = await error_of(client.request("tools/call", {"name": "must_ask"}))
    assert "I will not say." in error.message
    assert ended == ["failed" if version == R4 else "cancelled"]


@both_forms
@simulated
async def test_a_cancel_stops_the_handler_and_stands(version):
    server = make_server()
    async with connected(server, version) as client:
        task = await start(client, "wait")
        twin = await client.find_task(task.id)
        await task.cancel()
        await until(lambda: server.log == ["cancelled"])
        await twin.cancel()
        assert await task.poll() == await twin.poll() == "cancelled"
        assert not await server.finish_task(task.id, said("late"))
        assert "cancelled" in (await error_of(task.result())).message


@both_forms
@pytest.mark.parametrize("how", ["timeout", "cancel"])
@simulated
async def test_a_caller_that_gives_up_cancels_the_task(version, how):
    ended = []
    server = make_server(lifecycle=TaskLifecycle(on_final=lambda event: ended.append(event.model)))
    methods = []

    @server.middleware
    async def note_method(call, proceed):
        methods.append(call.method)
        return await proceed(call)

    async with connected(server, version) as client:
        timeout = 0.5 if how == "timeout" else None
        call = asyncio.create_task(
            client.request("tools/call", {"name": "report"}, timeout=timeout)
        )
        if how == "cancel":
            await until(lambda: "tasks/get" in methods)
            call.cancel()
        with pytest.raises(RequestTimeout if how == "timeout" else asyncio.CancelledError):
            await call
        assert [(task.tool, task.status) for task in ended] == [("report", "cancelled")]


@both_forms
@simulated
async def test_progress_after_the_creation(version):
    server, reports, notes = make_server(), [], []
    async with connected(server, version, on_notification=notes.append) as client:
        task = await start(client, "report")
        while await task.poll() and task.status_message != "step 2":
            await asyncio.sleep(0.005)
        server.go.set()
        await client.request("tools/call", {"name": "report"}, on_progress=reports.append)
    assert [each["progress"] for each in reports] == ([1, 2] if version == R4 else [])
    statuses = [note.params["status"] for note in notes]
    assert statuses == (["completed"] * 2 if version == R4 else [])


@both_forms
@simulated
async def test_the_client_keeps_the_poll_interval(version):
    server, times = make_server(poll_interval=0.1), []

    @server.middleware
    async def note_polls(call, proceed):
        if call.method in ("tools/call", "tasks/get"):
            times.append(time.monotonic())
        if len(times) == 4:
            server.go.set()
        return await proceed(call)

    async with connected(server, version) as client:
        await client.request("tools/call", {"name": "report"})
    assert len(times) >= 4
    assert min(later - earlier for earlier, later in pairwise(times)) > 0.08


@both_forms
@simulated
async def test_a_task_outlives_its_connection_and_belongs_to_its_principal(version):
    server = make_server()
    async with server.running():
        async with connected(server, version, principal="ann") as client:
            task_id = (await start(client, "ask")).id
        other_form = R4 if version == R5 else R5
        for form, stranger in [(version, "bob"), (version, None), (other_form, "ann")]:
            async with connected(server, form, principal=stranger) as client:
                for asked in (task_id, "0" * 32, "", None, [1]):
                    for method in ("tasks/get", "tasks/cancel"):
                        error = await error_of(client.request(method, {"taskId": asked}))
                        assert (error.code, error.data) == (-32602, {"rule": "task-id"})
                if form == R4 and stranger:
                    assert await client.request("tasks/list") == {"tasks": []}
        async with connected(server, version, principal="ann") as client:
            result = await (await client.find_task(task_id)).result()
    assert text_of(result) == str({"a": NO_ROOTS, "b": NO_ROOTS})


@simulated
async def test_the_list_comes_in_pages_and_is_only_for_callers_with_a_name():
    server = make_server()
    async with (
        connected(server, R4, principal="ann") as client,
        connected(server, R4, principal="bob") as other,
        connected(server, R4) as nobody,
    ):
        assert (nobody.supports("tasks/list"), nobody.supports("tasks/cancel")) == (False, True)
        await start(other, "echo")
        mine = [(await start(client, "echo")).id for _ in range(60)]
        first = await client.request("tasks/list")
        second = await client.request("tasks/list", {"cursor": first["nextCursor"]})
        assert (await error_of(client.request("tasks/list", {"cursor": "x"}))).code == -32602
    assert "nextCursor" not in second
    assert sorted(task["taskId"] for task in first["tasks"] + second["tasks"]) == sorted(mine)


@both_forms
@simulated
async def test_tasks_are_capped_and_expire(version):
    server = make_server(max_tasks=3, max_tasks_per_principal=2, ttl=1)
    async with (
        connected(server, version, principal="ann") as ann,
        connected(server, version, principal="bob") as bob,
    ):
        tasks = [await start(client, "wait") for client in (ann, ann)]
        assert (await error_of(start(ann, "big"))).data == {"rule": "task-limit"}
        await start(bob, "big")
        assert (await error_of(start(bob, "big"))).data == {"rule": "task-limit"}
        if version == R5:
            assert text_of(await (await start(bob, "echo")).result()) == "plainly"
        else:
            waiting = ann.request("tasks/result", {"taskId": tasks[1].id})
            assert (await error_of(waiting)).code == -32602
        assert (await error_of(tasks[0].result())).code == -32602
        await until(lambda: server.log == ["cancelled"] * 2 and not server.jobs._running)
        assert (await start(ann, "big")).id


@pytest.mark.parametrize(
    ("wanted", "given"), [(5000, 5000), (10**400, 60_000), (-1, 60_000), ("long", 60_000)]
)
@simulated
async def test_a_client_may_ask_for_less_time_but_not_for_more(wanted, given):
    async with connected(make_server(ttl=60), R4) as client:
        created = await client.request("tools/call", {"name": "echo", "task": {"ttl": wanted}})
    assert created["task"]["ttl"] == given


@both_forms
@simulated
async def test_a_server_that_stops_fails_its_tasks_but_not_those_handed_over(version):
    server = make_server()
    server.on_shutdown(lambda: server.log.append("down"))
    async with connected(server, version) as client:
        running, handed = await start(client, "wait"), await start(client, "hand_over")
        await until(lambda: len(server.jobs._running) == 1)
    assert server.log == ["cancelled", "down"]
    async with connected(server, version) as client:
        running, handed = await client.find_task(running.id), await client.find_task(handed.id)
        assert (running.status, handed.status) == ("failed", "working")
        assert "stopped" in running.status_message
        assert await server.finish_task(handed.id, said("from the queue"))
        assert not await server.finish_task(handed.id, RpcError(1, "again"))
        assert text_of(await handed.result()) == "from the queue"


@both_forms
@simulated
async def test_middleware_surrounds_the_whole_task_and_can_prevent_one(version):
    server = make_server()

    @server.middleware
    async def watch(call, proceed):
        if call.method != "tools/call":
            return await proceed(call)
        wish = call.params["arguments"].get("wish")
        if wish == "refuse":
            raise RpcError(3, "Not you.")
        if wish == "ask":
            await call.ask({"first": ROOTS})
        result = said("cached") if wish == "cache" else await proceed(call)
        return said(text_of(result).upper())

    async with connected(server, version) as client:
        assert (await error_of(start(client, "echo", wish="refuse"))).code == 3
        assert text_of(await (await start(client, "echo", wish="ask")).result()) == "AS A TASK"
        cached = await start(client, "echo", wish="cache")
        assert (cached.id is None, text_of(await cached.result())) == (version == R5, "CACHED")


@needs_shared
@simulated
async def test_2025_messages_fit_the_official_schema():
    notes = []
    async with connected(make_server(), R4, on_notification=notes.append, principal="a") as client:
        created = await client.request("tools/call", {"name": "wait", "task": {}})
        schema(R4, "CreateTaskResult").validate(created)
        about = {"taskId": created["task"]["taskId"]}
        for method, name in [("get", "GetTask"), ("list", "ListTasks"), ("cancel", "CancelTask")]:
            schema(R4, f"{name}Result").validate(await client.request(f"tasks/{method}", about))
        schema(R4, "ListToolsResult").validate(await client.request("tools/list"))
        await until(lambda: notes)
    schema(R4, "TaskStatusNotificationParams").validate(notes[0].params)


@simulated
async def test_a_server_with_task_handlers_of_its_own():
    server, notes = Server("own", "1"), []

    @server.handler("tools/call")
    async def call_tool(call):
        return {"task": {"taskId": "mine"}} if "task" in call.params else said("plainly")

    @server.handler("tasks/get")
    async def get(call):
        server.announce("notifications/tasks/status", {"taskId": "mine", "status": "completed"})
        return {"taskId": "mine", "status": "working"}

    async with Client(server, versions=[R4], on_notification=notes.append) as client:
        assert await client.request("tools/call", {"name": "x"}) == said("plainly")
        assert await client.request("tools/call", {"task": {}}) == {"task": {"taskId": "mine"}}
        assert (await client.request("tasks/get", {"taskId": "mine"}))["status"] == "working"
    assert [note.params["status"] for note in notes] == ["completed"]
    async with Client(server) as client:
        with pytest.raises(LocalProtocolError):
            await client.request("tasks/get", {"taskId": "mine"})
        assert (await client.start_task({"name": "x"})).id is None


def test_mistakes_in_asking_for_tasks_are_named():
    with pytest.raises(ValueError, match="Only tools/call"):
        Server("s", "1").handler("prompts/get", as_task="optional")
    with pytest.raises(ValueError, match="not True"):
        Server("s", "1").handler("tools/call", as_task=True)(no_roots)
    with pytest.raises(ValueError, match="redis://"):
        make_server(redis="localhost:6379")
    server = make_server()
    server.handler("tasks/get")(no_roots)
    with pytest.raises(ValueError, match="mcpfsm answers tasks/get"):
        _ = server.config


@both_forms
@pytest.mark.parametrize("error", [RpcError(-1, 404), RpcError("code", "No.")])
@simulated
async def test_an_error_that_could_not_be_sent_fails_the_task(sim, version, error):
    server = make_server()

    @server.middleware
    async def spoil(call, proceed):
        result = await proceed(call)
        if call.task_id:
            raise error
        return result

    async with connected(server, version) as client:
        task = await start(client, "echo")
        assert (await error_of(task.result())).message == "Internal error."
        with pytest.raises(TypeError, match="integer code"):
            await server.finish_task(task.id, error)
    assert "integer code" in sim.errors.pop()


@pytest.mark.parametrize(("version", "method"), [(R4, "tasks/result"), (R5, "tasks/update")])
@simulated
async def test_a_task_is_followed_through_a_short_outage(version, method):
    server, outages = make_server(), [RpcError(-32603, "The store is down.")] * 4

    @server.middleware
    async def fail_at_first(call, proceed):
        if call.method == method and outages:
            raise outages.pop()
        return await proceed(call)

    async with connected(server, version) as client:
        assert "'a'" in text_of(await (await start(client, "ask_twice")).result())


@both_forms
@simulated
async def test_a_question_waits_for_a_user_past_the_request_timeout(version):
    async def slowly(params):
        await asyncio.sleep(0.1)
        return NO_ROOTS

    server = make_server()
    server.configure(request_timeout=0.01, max_request_timeout=0.01)
    async with connected(server, version, slowly) as client:
        assert "'b'" in text_of(await client.request("tools/call", {"name": "must_ask"}))
