"""Faults that seeds have shown. A change of the code moves the seeds, so each is spelled out."""

import asyncio
import re

import pytest

from mcpfsm.aio import Client, ConnectionClosed, Proxy, RpcError, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.http.redis import RedisStore
from mcpfsm.verify.simulator.web import RETRY_AFTER_SECONDS
from tests.simulator.support import needs_lupa, simulated


def slow_server(versions):
    server = Server("slow", "1", versions=versions)

    @server.handler("tools/list")
    async def list_tools(call):
        return {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}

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


@simulated
async def test_a_request_that_waited_for_a_failed_opening_is_not_given_the_next_half_open(sim):
    site = sim.site()
    await site.start(lambda: HttpApp(slow_server(["2026-07-28"])))
    async with Client(site.url) as client:
        await client.close()
        site.is_reachable = False

        async def open_twice():
            with pytest.raises(ConnectionClosed):
                await client.open()
            site.is_reachable = True
            await client.open()

        _, failure = await asyncio.gather(
            open_twice(), client.find_task("a"), return_exceptions=True
        )
    assert (type(failure), failure.may_have_run) == (ConnectionClosed, False)


@simulated
async def test_a_listen_outlasts_a_change_of_era_whose_first_check_fails(sim):
    def build(versions):
        server = Server("shop", "1", versions=versions, list_changed=["tools"])
        server.handler("tools/list")(no_tools)
        return HttpApp(server)

    async def no_tools(call):
        return {"tools": []}

    site, heard, refusals = sim.site(), [], [503]
    first = await site.start(lambda: build(["2026-07-28"]))
    async with Client(site.url, on_notification=heard.append) as client, client.subscription():
        site.intercept = lambda exchange: (
            refusals.pop() if refusals and exchange.subject == "server/discover" else None
        )
        await site.start(lambda: build(["2025-11-25"]))
        first.crash()
        await asyncio.sleep(100)
        assert (refusals, client.agreement.version) == ([], "2025-11-25")
    assert [each.method for each in heard] == ["notifications/tools/list_changed"]


async def behind_a_proxy(sim, build):
    """The shop's site, and the URL of a proxy in front of it."""
    shop, gateway = sim.site("shop"), sim.site()
    await shop.start(lambda: HttpApp(build(), allowed_hosts=["shop"]))
    await gateway.start(lambda: HttpApp(Proxy(shop.url), principal=lambda scope: "ada"))
    return shop, gateway


@simulated
async def test_a_proxy_and_its_host_keep_to_the_server_s_retry_after(sim):
    shop, gateway = await behind_a_proxy(sim, lambda: slow_server(["2026-07-28"]))
    async with Client(gateway.url) as client:
        task = await client.start_task({"name": "work"})
        shop.intercept = lambda exchange: 429
        following = asyncio.create_task(task.result())
        await asyncio.sleep(4)
        following.cancel()
    first, second = [each.sent_at for each in shop.exchanges if each.subject == "tasks/get"]
    assert second - first >= RETRY_AFTER_SECONDS


@simulated
async def test_a_listen_hears_of_the_time_in_which_the_proxy_s_first_start_failed(sim):
    def build():
        server = Server("shop", "1", list_changed=["tools"])

        @server.handler("tools/list")
        async def list_tools(call):
            return {"tools": []}

        return server

    (shop, gateway), heard = await behind_a_proxy(sim, build), []
    shop.intercept = lambda exchange: 503
    client = Client(gateway.url, name="another", on_notification=heard.append)
    async with client, client.subscription():
        await asyncio.sleep(1)
        shop.intercept = lambda exchange: None
        await asyncio.sleep(100)
    assert [each.method for each in heard] == ["notifications/tools/list_changed"]


@simulated
async def test_a_proxy_shows_no_host_a_task_in_the_other_era_s_form(sim):
    sim.commands["shop"] = lambda: slow_server(["2025-11-25"])
    sim.commands["proxy"] = lambda: Proxy(["shop"])
    async with Client(["proxy"], versions=["2026-07-28"]) as client:
        call = asyncio.create_task(client.request("tools/call", {"name": "work"}))
        await asyncio.sleep(5)
        task_id = re.search(rb'"taskId": ?"(\w+)"', sim.processes[-1].written)[1].decode()
        with pytest.raises(RpcError, match="no such task"):
            await client.find_task(task_id)
        call.cancel()


@simulated
async def test_a_draining_proxy_does_not_deny_a_capability_that_it_declared(sim):
    codes = []

    def build():
        server = Server("shop", "1", versions=["2025-11-25"])

        @server.handler("tools/call")
        async def ask_late(call):
            await asyncio.sleep(2)
            try:
                await call.peer.request("sampling/createMessage", {"maxTokens": 1, "messages": []})
            except RpcError as error:
                codes.append(error.code)
            return {"content": []}

        return server

    _, gateway = await behind_a_proxy(sim, build)
    handlers = {"sampling/createMessage": None}
    async with Client(gateway.url, versions=["2025-11-25"], handlers=handlers) as client:
        asyncio.get_running_loop().call_later(1, gateway.workers[0].terminate)
        await client.request("tools/call", {"name": "work"})
    assert codes == [-32603]


@simulated
async def test_a_proxy_that_has_stopped_starts_no_process_for_a_late_request(sim):
    sim.commands["shop"] = lambda: slow_server(["2025-11-25"])
    worker = await sim.site().start(lambda: HttpApp(Proxy(["shop"]), principal=lambda _: "ada"))
    async with Client(sim.site().url) as client:
        worker.terminate()
        await asyncio.sleep(0.5)
        with pytest.raises(ConnectionClosed):
            await client.request("tools/call", {"name": "work"})
    await asyncio.sleep(10)
    assert {process.exit_status for process in sim.processes} == {0}
