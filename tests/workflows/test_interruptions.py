"""A tool that may have acted is not run again until the application has settled that."""

import asyncio

import pytest

from mcpfsm.aio import ConnectionClosed, RequestTimeout, RpcError
from mcpfsm.aio.server.workflows.keeper import InstanceKeeper
from tests.aio.support import both_eras
from tests.simulator.support import needs_lupa, simulated
from tests.workflows.shop import Shop, orders, quota, stores

UNSETTLED = "A call of pay on this order was interrupted, and may have acted."


async def interrupt(caller, tool, order=None):
    with pytest.raises(RequestTimeout):
        await caller(tool, order, item="lost", seconds=30, timeout=3)


@stores
@both_eras
@simulated
async def test_after_a_cancel_no_tool_runs(sim, version, workers):
    shop = await Shop(sim).open(workers)
    async with shop.caller(version=version) as ada:
        order = await ada.new_order("tea")
        await interrupt(ada, "pay", order)
        for tool in ("pay", "add_item", "ship"):
            assert UNSETTLED in await ada(tool, order)
        assert ada.last["_meta"]["mcpfsm/workflow"]["unsettled"] == "pay"
    assert shop.ran == ["create_order", "add_item", "pay"]


@both_eras
@simulated
async def test_a_question_that_is_never_answered_is_an_interruption(sim, version):
    shop = await Shop(sim).open()

    async def never(params):
        await asyncio.Future()

    async with shop.caller(version=version, handlers={"elicitation/create": never}) as ada:
        order = await ada.new_order("tea")
        paying = asyncio.create_task(ada("pay", order, ask=True, timeout=1000))
        await asyncio.sleep(700)
        assert UNSETTLED in await ada("pay", order)
        paying.cancel()
        await asyncio.gather(paying, return_exceptions=True)


@pytest.mark.parametrize("has_acted", [True, False])
@stores
@simulated
async def test_the_application_settles_it_once(sim, workers, has_acted):
    verdicts, asked, entered = [None, has_acted], [], []

    async def settle(order, tool):
        asked.append((order.principal, order.state, dict(order.data), tool))
        order.data["receipt"] = 1
        await asyncio.sleep(20)  # Longer than a lease.
        return verdicts.pop(0)

    workflow = orders(settle=settle)
    workflow.on_enter_paid(lambda event: entered.append(event.args[0].params["name"]))
    shop = await Shop(sim, workflow).open(workers)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        await interrupt(ada, "pay", order)
        assert UNSETTLED in await ada("pay", order)
        await asyncio.gather(*(ada("pay", order) for _ in range(4)))
        shipped = await ada("ship", order)
    assert asked == [("ada", "open", {"items": ["tea"]}, "pay")] * 2
    assert (shop.ran.count("pay"), entered) == (1 if has_acted else 2, ["pay"])
    assert (shipped["items"], "receipt" in shipped) == (["tea"], has_acted)


@simulated
async def test_a_cancel_during_settling_leaves_it_unsettled(sim):
    async def settle(order, tool):
        await asyncio.sleep(10)

    shop = await Shop(sim, orders(settle=settle)).open()
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        await interrupt(ada, "pay", order)
        await interrupt(ada, "add_item", order)
        assert UNSETTLED in await ada("pay", order)


@simulated
async def test_a_verdict_that_cannot_be_stored_does_not_say_that_the_next_tool_ran(sim, caplog):
    def settle(order, tool):
        order.data["receipt"] = {1j}
        return True

    shop = await Shop(sim, orders(settle=settle)).open()
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        await interrupt(ada, "pay", order)
        assert UNSETTLED in await ada("ship", order)
    assert "pay has run, but the order could not be stored" in caplog.text


@needs_lupa
@simulated
async def test_a_cancel_while_another_worker_has_the_turn_leaves_no_trace(sim):
    shop = await Shop(sim, orders(settle=lambda order, tool: False)).open(2)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        paying = asyncio.create_task(ada("pay", order, seconds=30))
        await asyncio.sleep(1)
        del shop.site.workers[shop.busy_worker]  # The other worker gets every request.
        for _ in range(2):
            await interrupt(ada, "pay", order)
        await paying
    assert shop.ran.count("pay") == 1


@simulated
async def test_a_quota_can_count_an_interrupted_call(sim):
    shop = await Shop(sim, quota(2, settle=lambda instance, tool: True)).open()
    async with shop.caller() as ada:
        await interrupt(ada, "work")
        assert (await ada("work"))["used"] == 1
        assert "not allowed" in await ada("work")


@needs_lupa
@simulated
async def test_when_its_worker_dies_no_tool_runs(sim):
    shop = await Shop(sim).open(2)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        paying = asyncio.create_task(ada("pay", order, seconds=30))
        await asyncio.sleep(1)
        shop.crash_busy_worker()
        with pytest.raises(ConnectionClosed):
            await paying
        assert UNSETTLED in await ada("pay", order)
    assert shop.ran.count("pay") == 1


@pytest.mark.parametrize("has_acted", [None, False])
@needs_lupa
@simulated
async def test_a_worker_that_was_taken_for_dead_stores_its_outcome_unless_settled(sim, has_acted):
    settle = None if has_acted is None else lambda order, tool: has_acted
    shop = await Shop(sim, orders(settle=settle)).open(2)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        late = asyncio.create_task(ada("pay", order, item="late", seconds=40, timeout=200))
        await asyncio.sleep(1)
        stalled = shop.servers[shop.busy_worker].workflow_service.keepers["order"]
        stalled._poller.cancel()  # It no longer renews its lease.
        del shop.site.workers[shop.busy_worker]  # Nor does it get requests.
        adding = asyncio.create_task(ada("add_item", order, item="jam", seconds=30))
        if settle is None:
            assert UNSETTLED in await adding
            await late
            assert (await ada("ship", order))["items"] == ["tea", "late"]
        else:
            with pytest.raises(RpcError, match="pay has run, but the order could not be stored"):
                await late
            await adding
            assert (await ada("pay", order))["items"] == ["tea", "jam"]


@needs_lupa
@simulated
async def test_in_an_outage_no_tool_starts_and_no_answer_precedes_its_storing(sim):
    shop = await Shop(sim).open(2)
    async with shop.caller() as ada:
        order, other = await ada.new_order("tea"), await ada.new_order("jam")
        paying = asyncio.create_task(ada("pay", order, seconds=2))
        await asyncio.sleep(1)
        sim.redis.stop()
        with pytest.raises(RpcError, match="Nothing was done"):
            await ada("pay", other)
        await asyncio.sleep(30)
        assert not paying.done()
        sim.redis.start()
        await paying
        assert (await ada("ship", order))["state"] == "paid"
        assert (await ada("pay", other))["state"] == "open"


@pytest.mark.parametrize("lost", ["taking", "ending"])
@needs_lupa
@simulated
async def test_a_lost_reply_of_the_store_loses_nothing(sim, lost):
    shop = await Shop(sim).open(2)
    losses = []

    def lose_one_reply(keeper: InstanceKeeper):
        swap = keeper.store.swap

        async def swap_and_lose(change):
            is_made = await swap(change)
            if is_made and not losses and change.takes_lease == (lost == "taking"):
                losses.append(change)
                await asyncio.sleep(2)
                raise ConnectionError("Lost.")
            return is_made

        keeper.store.swap = swap_and_lose

    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        for server in shop.servers:
            lose_one_reply(server.workflow_service.keepers["order"])
        calls = (ada("add_item", order, item=number, seconds=0.3) for number in range(6))
        results = await asyncio.gather(*calls, return_exceptions=True)
        added = [number for number, result in enumerate(results) if isinstance(result, dict)]
        assert (len(losses), len(added)) == (1, 5 if lost == "taking" else 6)
        assert sorted((await ada("pay", order))["items"][1:]) == added


@simulated
async def test_data_that_is_not_json_leaves_it_unsettled(sim):
    shop = await Shop(sim).open()
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        with pytest.raises(RpcError, match="pay has run, but"):
            await ada("pay", order, end="not JSON")
        assert UNSETTLED in await ada("pay", order)


@pytest.mark.parametrize(
    ("end", "shown"), [("result", "is paid"), ("error", "open"), ("cancel", UNSETTLED)]
)
@stores
@simulated
async def test_the_turn_of_a_task_that_is_handed_over_lasts_until_it_ends(sim, workers, end, shown):
    shop = await Shop(sim, as_task={"pay": "required"}).open(workers)
    async with shop.caller() as ada:
        order = await ada.new_order("tea")
        params = {"name": "pay", "arguments": {"order_id": order, "end": "hand over"}}
        task = await ada.client.start_task(params)
        await asyncio.sleep(30)
        adding = asyncio.create_task(ada("add_item", order))
        await asyncio.sleep(5)
        assert not adding.done()
        if end == "cancel":
            await task.cancel()
        else:
            outcome = {"content": []} if end == "result" else RpcError(4000, "No.")
            await shop.site.workers[0].machine.run(shop.servers[0].finish_task(task.id, outcome))
        assert shown in str(await adding)
