"""A proxy holds a server that knows nothing of workflows to the order."""

import asyncio

import pytest

from mcpfsm.aio import Client, Proxy, RequestTimeout, RpcError, Server
from tests.aio.support import both_eras
from tests.simulator.support import simulated
from tests.wire import FORM, R4, R5
from tests.workflows.shop import orders


def host(sim, version, server_version, ran, as_task=None, result=None):
    def build():
        server = Server("shop", "1", versions=[server_version])

        @server.handler("tools/list")
        async def list_tools(call):
            names = ("create_order", "pay", "ship")
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

        @server.handler("tools/call", as_task=as_task)
        async def call_tool(call):
            ran.append(call.params["name"])
            await call.ask({"sure": {"method": "elicitation/create", "params": FORM}})
            await asyncio.sleep(2)
            return result or {"content": [], "structuredContent": {"order_id": 1}}

        return server

    async def accept(params):
        return {"action": "accept"}

    sim.commands["shop"] = build
    edges = [["pay", "open", "paid"], ["ship", "paid", "shipped"]]
    proxy = Proxy(["shop"], workflows=[orders(transitions=edges)])
    handlers = {"elicitation/create": accept}
    return Client(proxy, versions=[version], principal="ada", handlers=handlers)


def params(tool):
    return {"name": tool, "arguments": {"order_id": 1}}


@pytest.mark.parametrize(
    ("version", "server_version", "as_task"),
    [
        *((ours, theirs, None) for ours in (R4, R5) for theirs in (R4, R5)),
        *((ours, theirs, "required") for ours, theirs in [(R4, R4), (R5, R5), (R4, R5)]),
    ],
)
@simulated
async def test_an_order_is_paid_once(sim, version, server_version, as_task):
    ran = []
    async with host(sim, version, server_version, ran, as_task) as client:

        async def call(tool):
            return (await client.request("tools/call", params(tool))).get("isError", False)

        assert [await call(tool) for tool in ("pay", "create_order", "ship")] == [True, False, True]
        assert sorted(await asyncio.gather(call("pay"), call("pay"))) == [False, True]
        assert not await call("ship")
    assert ran == ["create_order", "pay", "ship"]


@both_eras
@simulated
async def test_a_crash_of_the_server_leaves_the_order_unsettled(sim, version):
    async with host(sim, version, version, []) as client:
        await client.request("tools/call", params("create_order"))
        paying = asyncio.create_task(client.request("tools/call", params("pay")))
        await asyncio.sleep(1.5)
        for process in sim.processes:
            process.crash()
        with pytest.raises(RpcError, match="unknown"):
            await paying
        refusal = await client.request("tools/call", params("pay"))
    assert refusal["_meta"]["mcpfsm/workflow"]["unsettled"] == "pay"


@both_eras
@simulated
async def test_asking_a_task_again_does_not_get_a_reused_handle(sim, version, caplog):
    as_text = {"content": [{"type": "text", "text": '{"order_id": 1}'}]}
    async with host(sim, version, version, [], "required", as_text) as client:
        for tool in ("create_order", "pay"):
            assert not (await client.request("tools/call", params(tool))).get("isError")
        with pytest.raises(RpcError if version == R5 else RequestTimeout):
            await client.request("tools/call", params("create_order"), timeout=20)
    assert "order_id already names an earlier order" in caplog.text
