"""Faults that seeds have shown. A change of the code moves the seeds, so each is spelled out."""

import asyncio

import pytest

from mcpfsm.aio import Client, ConnectionClosed, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.http.redis import RedisStore
from tests.simulator.support import needs_lupa, simulated


def slow_server(versions):
    server = Server("slow", "1", versions=versions)

    @server.handler("tools/call", as_task="required")
    async def work(call):
        await asyncio.sleep(100)
        return {"content": []}

    return server


@simulated
async def test_a_task_whose_server_changes_era_is_not_reported_as_unsent(sim):
    site = sim.site()
    worker = await site.start(lambda: HttpApp(slow_server(["2026-07-28"])))
    async with Client(site.url) as client:
        call = asyncio.create_task(client.request("tools/call", {"name": "work"}))
        await asyncio.sleep(0.5)
        worker.crash()
        await site.start(lambda: HttpApp(slow_server(["2025-11-25"])))
        with pytest.raises(ConnectionClosed) as raised:
            await call
    assert raised.value.may_have_run
    assert raised.value.task_id


@needs_lupa
@simulated
async def test_a_store_that_has_stopped_opens_no_connection(sim):
    store = RedisStore(sim.redis.url, "test", 60, 10)
    running = asyncio.create_task(store.run(None))
    await asyncio.sleep(1)
    running.cancel()
    await asyncio.wait([running])
    with pytest.raises(ConnectionError):
        await store.load("key")
    assert not sim.redis.connections


@simulated
async def test_a_task_can_be_looked_for_while_the_client_opens_again(sim):
    site = sim.site()
    await site.start(lambda: HttpApp(slow_server(["2026-07-28"])))
    async with Client(site.url) as client:
        task = await client.start_task({"name": "work"})
        await client.close()
        _, found = await asyncio.gather(client.open(), client.find_task(task.id))
    assert found.status == "working"
