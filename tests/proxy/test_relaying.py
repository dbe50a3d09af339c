"""What the server sends reaches the host in its order, and in its words."""

import asyncio

import pytest

from mcpfsm.aio import Client, Proxy, RpcError, Server
from tests.proxy.deployed import NEW, OLD, UPDATED, Deployment, work
from tests.simulator.support import simulated

pytestmark = [
    pytest.mark.parametrize("host_era", [OLD, NEW]),
    pytest.mark.parametrize("server_era", [OLD, NEW]),
]


def notes():
    server = Server("notes", "1", subscribe=True)

    @server.handler("resources/read")
    async def read(call):
        await asyncio.sleep(0.1)
        return {"contents": []}

    @server.handler("tools/call")
    async def write(call):
        server.announce(UPDATED, {"uri": "notes://ann/1"})
        return {"content": []}

    return server


@pytest.mark.parametrize("uri", ["notes://ann/1", "notes://ann"])
@simulated
async def test_an_update_comes_before_the_result(sim, host_era, server_era, uri):
    """The proxy checks an update itself if it is about a resource inside the subscribed one."""

    def proxy():
        built = Proxy(["notes"], server_versions=[server_era])

        @built.middleware
        async def check_slowly(call, proceed):
            if call.method == "resources/subscribe":
                await asyncio.sleep(0.3)
            return await proceed(call)

        return built

    sim.commands |= {"notes": notes, "proxy": proxy}
    heard = []
    async with Client(["proxy"], versions=[host_era], on_notification=heard.append) as host:
        for number in range(1, 4):
            async with host.subscription(uri):
                await asyncio.sleep(1)
                await host.request("tools/call", {"name": "write"})
                assert len(heard) == number


@simulated
async def test_a_hosts_error_comes_back_with_one_code(sim, host_era, server_era):
    async def refuse(params):
        raise RpcError(-32603, "Not now.")

    shop = Deployment(sim, server_era).on_stdio()
    async with shop.host(host_era, handlers={"elicitation/create": refuse}) as host:
        with pytest.raises(RpcError, match="Not now") as failed:
            await work(host, ask="Sure?")
    assert str(failed.value).count("(error") == 1
