"""Tasks over HTTP: on one worker, and on worker processes that share a real Redis."""

import asyncio
import signal
from contextlib import ExitStack

import pytest

from mcpfsm import TaskLifecycle
from tests.aio.task_server import make_server, said
from tests.aio.test_tasks import (
    both_forms,
    connected,
    error_of,
    on_a_loop,
    reaches,
    start,
    text_of,
    until,
)
from tests.http.processes import serve
from tests.http.redis_server import Redis, Relay, needs_redis
from tests.wire import R4, R5

pytestmark = needs_redis


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def redis(tmp_path, stack):
    return Redis(tmp_path, stack)


def worker(stack, *options):
    env = {"TASK_LEASE": "2"}
    return stack.enter_context(serve("tests.aio.task_server", *options, env=env))


@on_a_loop
async def test_one_worker(stack):
    url = worker(stack).url
    for version in (R4, R5):
        async with connected(url, version) as client:
            assert "'b'" in text_of(await client.request("tools/call", {"name": "must_ask"}))
    heard = []
    async with connected(url, R4, on_notification=heard.append) as client:
        while not heard:  # Until the session's GET stream is open, nothing can carry them.
            await (await start(client, "wait", seconds=0.05)).result()
    assert (heard[0].method, heard[0].params["status"]) == (
        "notifications/tasks/status",
        "completed",
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@on_a_loop
async def test_any_worker_answers_and_fails_the_tasks_of_one_that_has_gone(redis, stack, how):
    first, second = worker(stack, "--redis", redis.url), make_server(redis=redis.url)
    left = []
    for version in (R4, R5):
        async with connected(first.url, version) as here, connected(second, version) as there:
            asking = await there.find_task((await start(here, "ask")).id)
            assert "'b'" in text_of(await asking.result())
            left += [(version, (await start(here, name)).id) for name in ("hand_over", "wait")]
    if how == signal.SIGKILL:
        await asyncio.sleep(2.5)  # Longer than a lease, which has to be renewed.
    async with connected(second, R4) as r4, connected(second, R5) as r5:
        tasks = [await {R4: r4, R5: r5}[version].find_task(task_id) for version, task_id in left]
        assert [task.status for task in tasks] == ["working"] * 4
        first.process.send_signal(how)
        for handed, running in (tasks[:2], tasks[2:]):
            error = await error_of(running.result())
            assert ("died" if how == signal.SIGKILL else "stopped") in error.message
            assert await handed.poll() == "working"
            assert await second.finish_task(handed.id, said("from the queue"))
            assert text_of(await handed.result()) == "from the queue"


@both_forms
@on_a_loop
async def test_a_cancel_that_races_the_result_from_another_worker(redis, version):
    ended = []
    lifecycle = TaskLifecycle(on_final=lambda event: ended.append(event.model))
    first, second = (make_server(redis=redis.url, lifecycle=lifecycle) for _ in range(2))
    async with connected(first, version) as here, connected(second, version) as there:

        async def race(seconds):
            task = await there.find_task((await start(here, "wait", seconds=seconds)).id)
            await task.cancel()
            return task

        tasks = [await race(number / 4000) for number in range(30)]
        tasks.append(await race(None))
        await until(lambda: not first.jobs._running)
        seen = [(task.id, await task.poll()) for task in tasks]
    assert sorted(seen) == sorted((task.id, task.status) for task in ended)
    assert first.log


@on_a_loop
async def test_caps_expiry_and_the_list_are_shared(redis):
    options = {"redis": redis.url, "max_tasks": 3, "max_tasks_per_principal": 2, "ttl": 1.5}
    first, second = make_server(**options), make_server(**options)
    async with (
        connected(first, R4, principal="ann") as ann,
        connected(second, R4, principal="ann") as ann_too,
        connected(second, R4, principal="bob") as bob,
    ):
        tasks = [await start(ann, "wait"), await start(ann_too, "echo")]
        assert (await error_of(start(ann, "echo"))).data == {"rule": "task-limit"}
        await start(bob, "echo")
        assert (await error_of(start(bob, "echo"))).data == {"rule": "task-limit"}
        listed = (await ann_too.request("tasks/list"))["tasks"]
        assert {task["taskId"] for task in listed} == {task.id for task in tasks}
        remembered = ["mcpfsm:tasks:tasks-created"]
        await until(lambda: first.log == ["cancelled"] and redis.ask("KEYS", "*") == remembered)
        assert (await error_of(tasks[0].poll())).code == -32602


@on_a_loop
async def test_an_outcome_waits_for_redis_and_a_lost_reply_does_no_harm(redis):
    async with Relay(redis.port).serving() as relay:
        server = make_server(redis=relay.url, lease=0.3)
        async with connected(server, R4) as client:
            task, other = await start(client, "wait"), await start(client, "hand_over")
            await until(lambda: len(server.jobs._running) == 1)
            relay.cut()
            assert "Try again" in (await error_of(task.poll())).message
            assert "Try again" in (await error_of(start(client, "echo"))).message
            server.go.set()
            await asyncio.sleep(0.5)
            relay.port = redis.port
            await reaches(task, "completed")
            await until(lambda: not server.jobs._running)
            relay.drop_reply_with = b":1\r\n"  # The reply to the write.
            assert (await client.request("tasks/cancel", {"taskId": other.id}))["status"]
            assert relay.drop_reply_with is None


@pytest.mark.parametrize("has_read_before", [True, False])
@on_a_loop
async def test_an_outage_longer_than_the_lease_fails_no_healthy_task(redis, has_read_before):
    async with Relay(redis.port).serving() as relay:
        # The reader's longer lease only lengthens its wait, so that a slow machine does no harm.
        running = make_server(redis=relay.url, lease=0.3)
        reading = make_server(redis=redis.url, lease=2 if has_read_before else 60)
        async with connected(running, R5) as here, connected(reading, R5) as there:
            task = await start(here, "wait")
            if has_read_before:
                await there.find_task(task.id)
            relay.cut()
            await asyncio.sleep(1.1 if has_read_before else 0.4)
            found = asyncio.create_task(there.find_task(task.id))
            await asyncio.sleep(0.1)  # The reader is back first.
            relay.port = redis.port
            assert (await found).status == "working"
