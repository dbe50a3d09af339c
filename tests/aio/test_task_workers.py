"""The races of `models/task_workers.pml`, between real workers on virtual time."""

import asyncio

import pytest

from mcpfsm import TaskLifecycle
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.server.tasks.shares import Owner
from mcpfsm.aio.server.tasks.store import Change, NewTask
from tests.aio.support import until
from tests.aio.task_server import make_server, said
from tests.aio.test_tasks import both_forms, connected, error_of, reaches, start, text_of
from tests.simulator.support import needs_lupa, simulated
from tests.wire import R4, R5

both_stores = pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=needs_lupa)])


def two_workers(sim, **options):
    return [make_server(redis=sim.redis.url, poll_interval=1, **options) for _ in range(2)]


@needs_lupa
@simulated
async def test_a_cancel_that_races_a_result_is_told_what_was_stored(sim):
    ended, told = [], []
    lifecycle = TaskLifecycle(on_final=lambda event: ended.append(event.model.status))
    first, second = two_workers(sim, lifecycle=lifecycle)
    async with connected(second, R4) as client:
        for _ in range(20):
            task = await start(client, "hand_over")
            await asyncio.sleep(1)
            cancel = client.request("tasks/cancel", {"taskId": task.id})
            finish = first.finish_task(task.id, said("done"))
            reply, is_finished = await asyncio.gather(cancel, finish, return_exceptions=True)
            assert isinstance(reply, dict) != is_finished
            told.append("completed" if is_finished else "cancelled")
            assert await task.poll() == told[-1]
    await first.jobs.stop(0)
    assert ended == told
    assert set(told) == {"completed", "cancelled"}


@both_stores
@simulated
async def test_a_write_is_refused_after_another_write_and_after_expiry(sim, is_shared):
    store = make_server(redis=sim.redis.url if is_shared else None).jobs.keeper.store
    assert await store.create(NewTask("id", "created", 10, Owner("named", "ann"), 0, True))
    assert await store.swap(Change("id", 1, "first", name="a1"))
    assert not await store.swap(Change("id", 1, "second", name="b2"))
    assert (await store.load("id")).text == "first"
    await asyncio.sleep(11)
    assert not await store.swap(Change("id", 2, "late", name="c3"))
    assert await store.load("id") is None
    await store.close()


@needs_lupa
@both_forms
@simulated
async def test_a_task_is_found_from_when_its_id_is_sent_until_it_expires(sim, version):
    first, second = two_workers(sim, ttl=60)
    async with connected(first, version) as here, connected(second, version) as there:
        sim.redis.is_silent = True
        starting = asyncio.create_task(start(here, "big"))
        await asyncio.sleep(0.5)
        assert not starting.done()
        sim.redis.is_silent = False
        task = await there.find_task((await starting).id)
        await asyncio.sleep(55)
        assert await task.poll() == "completed"
        await asyncio.sleep(10)
        assert (await error_of(task.poll())).code == -32602


@needs_lupa
@both_forms
@simulated
async def test_a_handler_learns_of_an_answer_and_a_cancel_that_another_worker_took(sim, version):
    first, second = two_workers(sim)
    async with (
        connected(first, version) as here,
        connected(second, version) as there,
        asyncio.timeout(10),
    ):
        asking = await there.find_task((await start(here, "ask")).id)
        assert "'b'" in text_of(await asking.result())
        await (await there.find_task((await start(here, "wait")).id)).cancel()
        await asyncio.sleep(1)
        assert first.log == ["cancelled"]


@needs_lupa
@both_forms
@simulated
async def test_a_task_fails_once_its_worker_has_died_and_not_before(sim, version):
    site, survivor = sim.site(), make_server(redis=sim.redis.url, lease=3)
    await site.start(lambda: HttpApp(make_server(redis=sim.redis.url, lease=3)))
    async with connected(site.url, version) as here, connected(survivor, version) as there:
        task = await there.find_task((await start(here, "wait")).id)
        await asyncio.sleep(10)
        assert await task.poll() == "working"
        site.workers[0].crash()
        await asyncio.sleep(4)
        assert await task.poll() == "failed"


@both_stores
@simulated
async def test_a_wait_for_the_result_ends_when_the_task_expires(sim, is_shared):
    server = make_server(redis=sim.redis.url if is_shared else None, ttl=5)
    async with connected(server, R4) as client:
        task = await start(client, "wait")
        waiting = client.request("tasks/result", {"taskId": task.id}, timeout=10)
        assert (await error_of(waiting)).code == -32602


@needs_lupa
@simulated
async def test_caps_expiry_and_the_list_are_shared(sim):
    first, second = two_workers(sim, max_tasks=3, max_tasks_per_principal=2, ttl=5)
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
        await asyncio.sleep(10)
        assert first.log == ["cancelled"]
        assert sim.redis.execute("KEYS", "*") == [b"mcpfsm:tasks:tasks-created"]
        assert (await error_of(tasks[0].poll())).code == -32602


@needs_lupa
@simulated
async def test_an_outcome_waits_for_redis_and_a_lost_reply_does_no_harm(sim):
    server, lost = make_server(redis=sim.redis.url, lease=3), []

    def lose_the_first_reply_to_a_cancel(commands):
        if lost or "cancelled" not in str(commands):
            return False
        lost.append(commands)
        return True

    async with connected(server, R4) as client:
        task, other = await start(client, "wait"), await start(client, "hand_over")
        await until(lambda: len(server.jobs._running) == 1)
        sim.redis.stop()
        assert "Try again" in (await error_of(task.poll())).message
        assert "Try again" in (await error_of(start(client, "echo"))).message
        server.go.set()
        await asyncio.sleep(5)
        sim.redis.start()
        await reaches(task, "completed")
        await until(lambda: not server.jobs._running)

        sim.redis.loses_reply = lose_the_first_reply_to_a_cancel
        assert (await client.request("tasks/cancel", {"taskId": other.id}))["status"] == "cancelled"
        assert lost


@needs_lupa
@pytest.mark.parametrize("has_read_before", [True, False])
@simulated
async def test_an_outage_longer_than_the_lease_fails_no_healthy_task(sim, has_read_before):
    running, reading = two_workers(sim, lease=3)
    async with connected(running, R5) as here, connected(reading, R5) as there:
        task = await start(here, "wait")
        if has_read_before:
            await there.find_task(task.id)
        sim.redis.stop()
        await asyncio.sleep(5)
        sim.redis.start()  # The reader is back first, since the other waits to try again.
        assert (await there.find_task(task.id)).status == "working"
