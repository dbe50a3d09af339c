"""A host that had no GET stream when its server announced a change hears of it on its next."""

import asyncio
from types import SimpleNamespace

import pytest

from mcpfsm.aio import Proxy
from mcpfsm.aio.http import HttpApp
from tests.http.harness import LEGACY, TOOLS_CHANGED, UPDATED, Tools, Web, request
from tests.simulator.support import simulated


@pytest.mark.parametrize("share", [False, True])
@simulated
async def test_a_host_hears_once_of_what_its_own_server_announced(sim, share):
    async def get(session):
        stream = web.send("GET", headers=session)
        await asyncio.sleep(10)
        stream.hang_up()
        await stream
        return stream.methods

    shop, server = sim.site("shop"), Tools(versions=[LEGACY]).server
    worker = await shop.start(lambda: HttpApp(server, allowed_hosts=["shop"]))
    web = Web(SimpleNamespace(server=Proxy(shop.url, share=share)))
    async with web.app.lifespan():
        away, other = await web.open(), await web.open()
        await web.post(request("resources/subscribe", {"uri": "a:1"}), away)

        async def announce():
            server.announce(TOOLS_CHANGED)
            server.announce(UPDATED, {"uri": "a:1"})

        await asyncio.sleep(1)
        await worker.machine.run(announce())
        await asyncio.sleep(60)
        assert await get(away) == [TOOLS_CHANGED, UPDATED]
        assert await get(other) == [TOOLS_CHANGED]
        assert await get(away) == []
