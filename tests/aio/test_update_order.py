"""A caller hears of its own change before the result, though each update waits for a check."""

import asyncio

import pytest

from mcpfsm.aio import Client, Server
from tests.aio.support import both_eras
from tests.simulator.support import simulated


def notes(seconds_to_read):
    server = Server("notes", "1", subscribe=True)

    @server.handler("resources/read")
    async def read(call):
        await asyncio.sleep(seconds_to_read)
        return {"contents": []}

    @server.handler("tools/call")
    async def tool(call):
        if call.params["name"] == "write":
            server.announce("notifications/resources/updated", {"uri": "notes://1"})
        return {"content": []}

    return server


async def seconds_to_call(client, name):
    clock = asyncio.get_running_loop().time
    start = clock()
    await client.request("tools/call", {"name": name})
    return pytest.approx(clock() - start, abs=0.01)


@both_eras
@pytest.mark.parametrize("seconds_to_read", [0, 0.5])
@simulated
async def test_an_update_comes_before_the_result_of_its_call(sim, version, seconds_to_read):
    heard = []
    client = Client(notes(seconds_to_read), versions=[version], on_notification=heard.append)
    async with client, client.subscription("notes://1"):
        assert await seconds_to_call(client, "write") == seconds_to_read
        assert [each.params["uri"] for each in heard] == ["notes://1"]


@both_eras
@simulated
async def test_a_slow_check_holds_only_its_own_call_and_only_for_a_second(sim, version):
    heard, server = [], notes(seconds_to_read=30)
    client = Client(server, versions=[version], on_notification=heard.append)
    async with client, client.subscription("notes://1"), Client(server) as other:
        assert await seconds_to_call(other, "write") == 0
        assert await seconds_to_call(client, "write") == 1
        assert await seconds_to_call(client, "look") == 0
        await asyncio.sleep(30)
    assert len(heard) == 2
