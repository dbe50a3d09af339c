"""A proxied task outlasts the session that began it and, with Redis, the proxy."""

import asyncio

import pytest

from mcpfsm.aio import Client, Proxy, RpcError, TaskOptions
from mcpfsm.cli import main, serving
from tests.proxy.deployed import NEW, OLD, Deployment, work
from tests.simulator.support import needs_lupa, simulated


@pytest.mark.parametrize("is_remote", [False, True])
@simulated
async def test_a_task_outlasts_its_session_for_its_principal(sim, is_remote):
    shop = Deployment(sim, OLD)
    if is_remote:
        await shop.with_remote_server()
    await shop.on_http(idle_timeout=10)
    async with shop.host(OLD, "ann") as ann:
        task = await ann.start_task({"name": "render", "arguments": {"seconds": 100, "ask": "a"}})
    await asyncio.sleep(50)
    async with shop.host(OLD, "bob") as bob, shop.host(OLD, "ann") as ann:
        with pytest.raises(RpcError, match="no such task"):
            await bob.find_task(task.id)
        result = await (await ann.find_task(task.id)).result()
        assert result["content"][0]["text"] == '["production", "a"]'
    await asyncio.sleep(15)
    assert shop.alive == []


@simulated
async def test_a_host_that_left_its_session_open_finds_its_task_from_another(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(OLD, "ann") as before, shop.host(OLD, "ann") as after:
        await work(before, use="staging")
        task = await before.start_task({"name": "render", "arguments": {"seconds": 9, "ask": "a"}})
        result = await (await after.find_task(task.id)).result()
        assert result["content"][0]["text"] == '["staging", "a"]'
        assert await work(after) == ("production", None)


@simulated
async def test_with_no_principal_a_task_does_not_lead_into_another_sessions_process(sim):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(OLD) as one, shop.host(OLD) as other:
        task = await one.start_task({"name": "render"})
        with pytest.raises(RpcError, match="no task"):
            await other.find_task(task.id)


@pytest.mark.parametrize("names", [("ann", "bob"), (None, None)])
@simulated
async def test_a_list_of_tasks_gives_away_no_id_as_its_cursor(sim, names):
    shop = await Deployment(sim, OLD).with_remote_server()
    await shop.on_http(headers={"x-user": "the-proxy"})
    async with shop.host(OLD, names[0]) as one, shop.host(OLD, names[1]) as other:
        ids = {(await one.start_task({"name": "render"})).id for _ in range(51)}  # Two pages.
        assert await other.request("tasks/list") == {"tasks": []}
        assert {each["taskId"] for each in (await one.request("tasks/list"))["tasks"]} == ids


@pytest.mark.parametrize("name", ["ann", None])
@simulated
async def test_a_process_is_not_kept_or_restarted_for_tasks_that_nobody_can_fetch(sim, name):
    shop = await Deployment(sim, OLD).on_http()
    async with shop.host(OLD, name) as host:
        await host.start_task({"name": "render", "arguments": {"seconds": 100}})
    await asyncio.sleep(5)
    if name:
        shop.alive[0].crash()
        await asyncio.sleep(5)
    assert (shop.alive, len(shop.started)) == ([], 2)  # With the probe's.


@needs_lupa
@pytest.mark.parametrize("era", [OLD, NEW])
@simulated
async def test_with_redis_a_task_is_still_its_principals_after_a_restart(sim, era):
    shop = await Deployment(sim, OLD, NEW).with_remote_server()
    options = {"headers": {"x-user": "the-proxy"}, "task_options": TaskOptions(redis=sim.redis.url)}
    await shop.on_http(**options)
    async with shop.host(era, "ann") as ann:
        task = await ann.start_task({"name": "render", "arguments": {"seconds": 60}})
    shop.site.workers[0].terminate()
    await shop.site.workers[0].exited.wait()
    await shop.on_http(**options)
    async with shop.host(era, "ann") as ann, shop.host(era, "bob") as bob:
        with pytest.raises(RpcError, match="no such task"):
            await bob.find_task(task.id)
        if era == OLD:
            lists = [(await each.request("tasks/list"))["tasks"] for each in (ann, bob)]
            assert [len(each) for each in lists] == [1, 0]
        assert "production" in str(await (await ann.find_task(task.id)).result())


@needs_lupa
@simulated
async def test_claims_pile_up_neither_in_redis_nor_in_an_outage(sim):
    shop = await Deployment(sim, OLD).with_remote_server()
    options = TaskOptions(redis=sim.redis.url, max_tasks_per_principal=3)
    proxy = Proxy(shop.remote.url, task_options=options)
    async with Client(proxy, versions=[OLD], principal="ann") as ann:
        await ann.start_task({"name": "render"})  # Its claim keeps the index from expiring.
        for _ in range(5):
            await ann.start_task({"name": "render", "task": {"ttl": 1000}})
            await asyncio.sleep(2)
        [index] = [key for key in sim.redis.keyspace._values if b"tasks-of" in key]
        assert len(sim.redis.execute("ZRANGE", index, 0, -1)) == 2
        sim.redis.stop()
        for _ in range(5):
            await ann.start_task({"name": "render"})
        assert len(proxy._claims._background) == 3


def test_the_commands_redis_is_for_tasks_and_not_for_sessions(monkeypatch):
    pytest.importorskip("redis")
    served = []

    def serve(command, proxy, options, **more):
        served.append((proxy.task_options.redis, options.redis))

    monkeypatch.setattr(serving, "prepare", lambda options: None)
    monkeypatch.setattr(serving, "serve", serve)
    monkeypatch.setattr("mcpfsm.cli.proxy.fork_if_init", lambda: None)
    main(["proxy", "--http", "8000", "--redis", "redis://localhost", "--", "shop"])
    assert served == [("redis://localhost", None)]
