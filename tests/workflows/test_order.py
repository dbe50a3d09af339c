"""A call is a transition: what is allowed, what is stored, and whose instance it is."""

import asyncio
from contextlib import suppress

import pytest

from mcpfsm.aio import Client, RpcError, Server
from tests.aio.support import both_eras
from tests.simulator.support import needs_lupa, simulated
from tests.wire import R4, R5
from tests.workflows.shop import Shop, orders, quota, stores

UNKNOWN = "No order has this order_id, or it has expired. Call create_order for a new one."


@stores
@both_eras
@simulated
async def test_a_call_out_of_order_never_reaches_the_handler(sim, version, workers):
    shop = await Shop(sim).open(workers)
    async with shop.caller(version=version) as ada:
        order = await ada.new_order()
        assert await ada("ship", order) == (
            "ship is not allowed now: this order is open. Allowed next: add_item, pay."
        )
        details = {"name": "order", "state": "open", "allowed": ["add_item", "pay"]}
        assert ada.last["_meta"]["mcpfsm/workflow"] == details
        assert await ada("pay", order) == (
            "pay is not allowed now: this order is open, and pay needs has_items. "
            "Allowed next: add_item."
        )
        await ada("add_item", order, item="tea")
        assert await ada("pay", order) == {"order_id": order, "state": "open", "items": ["tea"]}
        assert "is paid. Allowed next: ship." in await ada("pay", order)
        assert (await ada("ship", order))["state"] == "paid"
        assert "is shipped. No other tool is allowed." in await ada("ship", order)
        assert await ada("help", order) == {}
    assert shop.ran == ["create_order", "add_item", "pay", "ship", "help"]


@stores
@simulated
async def test_another_callers_handle_is_like_one_that_never_existed(sim, workers):
    shop = await Shop(sim).open(workers)
    async with shop.caller("ada") as ada, shop.caller("bob") as bob, shop.caller(None) as nobody:
        order = await ada.new_order("tea")
        refusals = [await each("pay", handle) for each in (bob, nobody) for handle in (order, "x")]
        assert refusals == [UNKNOWN] * 4
        for handle in (None, [order], True, 1.5):
            assert await ada("pay", handle) == "pay needs the order_id from create_order."
    assert "pay" not in shop.ran


@stores
@simulated
async def test_a_tool_may_return_a_handle_of_its_own(sim, workers):
    shop = await Shop(sim, orders(max_instances_per_principal=2)).open(workers)
    async with shop.caller("ada") as ada, shop.caller("bob") as bob:
        await ada.new_order("tea", own_id=7)
        await bob.new_order("jam", own_id=7)
        assert (await ada("pay", "7"))["items"] == ["tea"]
        assert (await bob("pay", 7))["items"] == ["jam"]


@stores
@simulated
async def test_a_reused_handle_neither_inherits_a_state_nor_undoes_it(sim, workers, caplog):
    shop = await Shop(sim, orders(max_instances_per_principal=2)).open(workers)
    async with shop.caller() as ada:
        await ada.new_order(own_id=7)
        await ada.new_order("tea", own_id=7)  # There is nothing to inherit yet.
        await ada("pay", 7)
        with pytest.raises(RpcError, match="the order could not be stored"):
            await ada.new_order(own_id=7)
        assert "is paid" in await ada("pay", 7)
        assert await ada.new_order(own_id=8) == 8
    assert "order_id already names an earlier order" in caplog.text


@pytest.mark.parametrize("end", ["tool error", "error"])
@stores
@simulated
async def test_a_tool_that_fails_changes_nothing(sim, workers, end):
    shop = await Shop(sim, orders(max_instances_per_principal=1)).open(workers)
    async with shop.caller() as ada:
        with suppress(RpcError):
            await ada("create_order", end=end)
        await asyncio.sleep(1)
        order = await ada.new_order("tea")
        with suppress(RpcError):
            await ada("pay", order, item="jam", end=end)
        assert await ada("pay", order) == {"order_id": order, "state": "open", "items": ["tea"]}


@pytest.mark.parametrize("how", ["plainly", "asking", "asking anew", "as a task"])
@stores
@both_eras
@simulated
async def test_calls_on_one_instance_take_turns(sim, version, workers, how):
    options = {"as_task": "required"} if how == "as a task" else {}
    shop = Shop(sim, rerun=how == "asking anew", state_key="k" * 32, **options)
    await shop.open(workers)
    async with shop.caller(version=version) as ada:

        async def call(tool, order=None, **arguments):
            arguments |= {"order_id": order, "seconds": 1, "ask": "asking" in how}
            params = {"name": tool, "arguments": arguments}
            if how == "as a task":
                return await (await ada.client.start_task(params)).result()
            return await ada.client.request("tools/call", params)

        order = (await call("create_order"))["structuredContent"]["order_id"]
        await asyncio.gather(*(call("add_item", order, item=number) for number in range(6)))
        results = await asyncio.gather(*(call("pay", order) for _ in range(4)))
    [paid] = [each["structuredContent"] for each in results if not each.get("isError")]
    assert sorted(paid["items"]) == list(range(6))
    assert shop.ran.count("pay") == 1


@stores
@simulated
async def test_a_quota_of_six_admits_six_for_each_caller(sim, workers):
    shop = await Shop(sim, quota(6)).open(workers)

    async def use(user, version):
        async with shop.caller(user, version) as caller:
            results = await asyncio.gather(*(caller("work", seconds=0.5) for _ in range(6)))
        return sum(isinstance(each, dict) for each in results)

    old, new, bobs, nobodys = await asyncio.gather(
        use("ada", R4), use("ada", R5), use("bob", R5), use(None, R4)
    )
    assert (old + new, bobs, nobodys) == (6, 6, 0)
    assert len(shop.ran) == 12


@both_eras
@simulated
async def test_on_stdio_the_one_client_needs_no_principal(sim, version):
    shop = Shop(sim, quota(1))
    server = shop.server()
    server.has_one_client, sim.commands["shop"] = True, lambda: server
    async with Client(["shop"], versions=[version]) as client:
        params = {"name": "work", "arguments": {}}
        results = [await client.request("tools/call", params) for _ in "ab"]
    assert [each.get("isError") for each in results] == [None, True]


@stores
@simulated
async def test_a_tool_in_two_workflows_moves_both_or_neither(sim, workers):
    shop = await Shop(sim, quota(2), orders()).open(workers)
    async with shop.caller() as ada:
        order, other = await ada.new_order(), await ada.new_order("jam")
        for _ in range(3):
            assert "needs has_items" in await ada("pay", order)
        await ada("add_item", order, item="tea")
        assert (await ada("pay", order))["order_id"] == order
        assert (await ada("work"))["used"] == 1
        assert "needs has_calls_left" in await ada("pay", other)
        assert (await ada("add_item", other))["state"] == "open"


@simulated
async def test_a_slow_call_holds_up_only_its_own_instance_and_not_for_ever(sim):
    shop = await Shop(sim).open()
    async with shop.caller() as ada:
        order, other = await ada.new_order("tea"), await ada.new_order("jam")
        slow = asyncio.create_task(ada("pay", order, seconds=100, timeout=200))
        await asyncio.sleep(1)
        assert (await ada("pay", other, timeout=1))["items"] == ["jam"]
        assert "still going on. Nothing was done." in await ada("add_item", order)
        with pytest.raises(TimeoutError):
            await ada("add_item", order, timeout=2)  # A cancel while waiting harms nothing.
        await slow
        assert (await ada("ship", order))["state"] == "paid"


@stores
@simulated
async def test_instances_are_bounded_for_each_caller_and_finished_ones_make_room(sim, workers):
    shop = await Shop(sim, orders(max_instances_per_principal=2, max_data_bytes=99)).open(workers)
    async with shop.caller("ada") as ada, shop.caller("bob") as bob:
        first, second = await ada.new_order("tea"), await ada.new_order("x" * 100)
        assert "no room for another order" in await ada("create_order")
        assert shop.ran.count("create_order") == 2
        assert "more than 99 bytes" in await ada("add_item", second)
        await bob.new_order()
        await ada("pay", first)
        await ada("ship", first)
        await ada.new_order()
        assert await ada("ship", first) == UNKNOWN


@stores
@simulated
async def test_an_instance_expires_after_its_last_success_and_not_under_a_call(sim, workers):
    shop = await Shop(sim, orders(ttl=20)).open(workers)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        await asyncio.sleep(15)
        await ada("pay", order, seconds=40)
        await asyncio.sleep(15)
        await ada("ship", order, end="tool error")
        assert "is paid" in await ada("pay", order)
        await asyncio.sleep(10)
        assert await ada("ship", order) == UNKNOWN


@needs_lupa
@simulated
async def test_an_instance_outlasts_a_deployment_that_lacks_its_state(sim):
    shop = await Shop(sim).open(2)

    async def deploy(workflow):
        for worker in list(shop.site.serving):
            worker.terminate()
        shop.workflows = [workflow]
        await asyncio.sleep(10)
        await shop.open(2)

    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        await ada("pay", order)
        await deploy(orders(states=["open", "shipped"], transitions=[["ship", "open", "shipped"]]))
        assert "paid, a state that the server no longer has" in await ada("ship", order)
        await deploy(orders())
        assert await ada("ship", order) == {"order_id": order, "state": "paid", "items": ["tea"]}


def test_an_opening_tool_that_returns_no_handle_fails_and_the_log_says_why(caplog):
    server = Server("shop", "1", workflows=[orders()])

    @server.handler("tools/call")
    async def call_tool(call):
        return {"content": []}

    @server.handler("tools/list")
    async def list_tools(call):
        names = ["create_order", "add_item", "pay_now", "ship"]
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

    async def main():
        async with Client(server) as client:
            assert len((await client.request("tools/list"))["tools"]) == 4
            await client.request("tools/call", {"name": "create_order"})

    with pytest.raises(RpcError, match="create_order has run, but the order could not be stored"):
        asyncio.run(main())
    assert "no structuredContent.order_id" in caplog.text
    assert "names tools that are not listed: ['pay']" in caplog.text
