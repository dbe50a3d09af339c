"""Tasks over HTTP: on one worker, and on worker processes that share a real Redis."""

import asyncio
import signal
from contextlib import ExitStack

import pytest

from mcpfsm import TaskLifecycle
from tests.aio.support import run, until
from tests.aio.task_server import make_server, said
from tests.aio.test_tasks import (
    both_forms,
    connected,
    error_of,
    start,
    text_of,
)
from tests.http.processes import serve
from tests.http.redis_server import Redis, needs_redis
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


@run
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
@run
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
@run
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
