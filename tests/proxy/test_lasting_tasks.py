"""A proxied task outlasts the session that began it and, with Redis, the proxy."""

import asyncio

import pytest

from mcpfsm.aio import RpcError, TaskOptions
from mcpfsm.cli import main, serving
from tests.proxy.deployed import NEW, OLD, Deployment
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
