"""Tasks at their limits and in outages, in memory and on a real Redis. No finished work is lost."""

import asyncio
from contextlib import ExitStack

import pytest

from mcpfsm import TaskLifecycle
from mcpfsm.aio import Client, RpcError, Server
from tests.aio.support import HERE, run
from tests.aio.task_server import make_server, said
from tests.aio.test_tasks import both_forms, connected, error_of, start, text_of
from tests.http.redis_server import Redis, needs_redis
from tests.simulator.support import needs_lupa, simulated
from tests.wire import IO, MCPFSM, R4, R5

LIMIT = {"rule": "task-limit"}


@pytest.fixture
def redis(tmp_path):
    with ExitStack() as stack:
        yield Redis(tmp_path, stack)


@pytest.fixture(params=["memory", pytest.param("redis", marks=needs_redis)])
def url(request):
    return request.getfixturevalue("redis").url if request.param == "redis" else None


@run
async def test_a_large_result_is_kept(url):
    async with connected(make_server(redis=url), R5) as client:
        assert (
            len(text_of(await (await start(client, "big", size=5_000_000)).result())) == 5_000_000
        )


@run
async def test_one_callers_bytes_stop_only_that_callers_next_task(url):
    server = make_server(redis=url, max_bytes=50_000, max_bytes_per_principal=20_000)
    async with (
        connected(server, R5, principal="ann") as ann,
        connected(server, R5, principal="bob") as bob,
        connected(server, R5) as nobody,
    ):
        running = await start(ann, "wait")
        for greedy in (bob, nobody):
            assert len(text_of(await (await start(greedy, "big", size=99_000)).result())) == 99_000
            assert (await error_of(start(greedy, "big"))).data == LIMIT
        server.go.set()
        assert text_of(await running.result()) == "as a task"
        assert await (await start(ann, "big")).result()


@run
async def test_params_count_until_the_handler_has_ended(url):
    server = make_server(redis=url, max_bytes_per_principal=20_000)
    async with connected(server, R4) as client:
        holding = await start(client, "wait", padding="x" * 20_000)
        assert (await error_of(start(client, "echo"))).data == LIMIT
        server.go.set()
        await holding.result()
        assert await start(client, "echo")


@run
async def test_anonymous_sessions_cannot_shut_out_a_named_caller(url):
    server = make_server(redis=url, max_tasks=2, max_tasks_per_principal=1)
    async with connected(server, R4, principal="ann") as ann:
        for _ in range(2):
            async with connected(server, R4) as nobody:
                await start(nobody, "echo")
        async with connected(server, R4) as nobody:
            assert (await error_of(start(nobody, "echo"))).data == LIMIT
        assert await start(ann, "echo")


async def outcome_of(request):
    try:
        return await request
    except RpcError as error:
        return error


@run
async def test_room_comes_back_when_tasks_expire(url):
    server = make_server(redis=url, ttl=1, max_bytes=20_000, max_bytes_per_principal=20_000)
    async with connected(server, R4) as client:
        for _ in range(2):
            while isinstance(task := await outcome_of(start(client, "big", size=30_000)), RpcError):
                assert task.data == LIMIT  # The store's clock may be a moment behind the server's.
            while not isinstance(await outcome_of(task.poll()), RpcError):
                await asyncio.sleep(0.05)
        assert not await server.finish_task(task.id, said("late"))


@run
async def test_finish_task_says_when_it_looks_in_the_wrong_store(url):
    async with connected(make_server(), R5) as client:
        task = await start(client, "hand_over")
    elsewhere = make_server(redis=url)
    async with elsewhere.running():
        with pytest.raises(LookupError, match=r"TaskOptions\(redis=URL\)"):
            await elsewhere.finish_task(task.id, said("lost"))


@needs_redis
@run
async def test_a_full_redis_refuses_new_tasks_and_takes_the_results_of_old_ones(redis):
    server = make_server(redis=redis.url)
    async with connected(server, R4) as client:
        running = await start(client, "wait")
        redis.ask("CONFIG", "SET", "maxmemory", "1")
        assert (await error_of(start(client, "big"))).data == LIMIT
        server.go.set()
        assert text_of(await running.result()) == "as a task"


@needs_redis
@run
async def test_one_caller_cannot_fill_a_small_redis(redis):
    redis.ask("CONFIG", "SET", "maxmemory", "20mb")
    server = make_server(redis=redis.url)
    async with (
        connected(server, R4, principal="ann") as ann,
        connected(server, R4, principal="bob") as bob,
    ):
        for _ in range(2):
            await (await start(bob, "big", size=1_000_000)).result()
        assert (await error_of(start(bob, "big"))).data == LIMIT
        assert await (await start(ann, "big", size=1_000_000)).result()


@needs_redis
@run
async def test_a_demoted_primary_does_not_deny_a_task(redis):
    async with connected(make_server(redis=redis.url), R5) as client:
        redis.ask("REPLICAOF", "127.0.0.1", redis.port)  # Of itself, so it never has a primary.
        error = await error_of(client.request("tasks/get", {"taskId": "0" * 32}))
    assert (error.code, "Try again" in error.message) == (-32603, True)


@needs_lupa
@simulated
async def test_a_cancel_whose_reply_was_lost_runs_its_callback_once(sim):
    cancelled, lifecycle = [], TaskLifecycle()
    lifecycle.on_enter_cancelled(lambda event: cancelled.append(event.model.id))
    async with connected(make_server(redis=sim.redis.url, lifecycle=lifecycle), R5) as client:
        task = await start(client, "hand_over")
        await asyncio.sleep(1)
        sim.redis.loses_reply = lambda commands: "cancelled" in str(commands)
        assert (
            "Try again"
            in (await error_of(client.request("tasks/cancel", {"taskId": task.id}))).message
        )
        assert cancelled == []
        sim.redis.loses_reply = lambda commands: False
        await task.cancel()
        await asyncio.sleep(30)
    assert cancelled == [task.id]


@both_forms
@run
async def test_a_tasks_logs_name_it_and_its_error_has_its_revisions_code(version):
    server, notes = Server("s", "1", logging=True), []

    @server.handler("tools/list")
    async def list_tools(call):
        return {"tools": [{"name": "any", "inputSchema": {"type": "object"}}]}

    @server.handler("tools/call", as_task="required")
    async def fail(call):
        await call.log("error", "No such film.")
        raise RpcError(-32002, "No such film.")

    async with connected(server, version, on_notification=notes.append) as client:
        task = await client.start_task({"name": "any"})
        assert (await error_of(task.result())).code == (-32002 if version == R4 else -32602)
    logs = [note.params["_meta"] for note in notes if note.method == "notifications/message"]
    assert logs == ([{f"{IO}related-task": {"taskId": task.id}}] if version == R4 else [])


@run
async def test_the_one_client_of_a_server_on_stdio_may_list_its_tasks():
    async with Client([*MCPFSM, "serve", str(HERE / "task_server.py")], versions=[R4]) as client:
        task = await start(client, "echo")
        assert [each["taskId"] for each in (await client.request("tasks/list"))["tasks"]] == [
            task.id
        ]
