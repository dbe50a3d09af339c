"""Over HTTP, a 2026-07-28 call that is cancelled before its task's id comes does not run on."""

import asyncio

import pytest

from mcpfsm.aio import Client, Proxy, Server
from tests.proxy.deployed import web_app
from tests.simulator.support import simulated


@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.parametrize(("seconds_to_id", "expected"), [(0.7, ["began"]), (5, [])])
@simulated
async def test_however_late_the_id_is(sim, is_proxied, seconds_to_id, expected):
    server, story = Server("films", "1"), []

    @server.middleware
    async def delay(call, proceed):
        await asyncio.sleep(seconds_to_id if call.method == "tools/call" else 0)
        return await proceed(call)

    @server.handler("tools/call", as_task="required")
    async def render(call):
        story.append("began")
        await asyncio.sleep(20)
        story.append("ended")
        return {"content": []}

    remote, front = sim.site("films.test"), sim.site()
    await remote.start(lambda: web_app(server))
    await front.start(lambda: web_app(Proxy(remote.url)))
    async with Client(front.url if is_proxied else remote.url) as client:
        await client.request("tools/list")
        calling = asyncio.create_task(client.request("tools/call", {"name": "render"}))
        await asyncio.sleep(0.3)
        calling.cancel()
        await asyncio.sleep(60)
    assert story == expected
