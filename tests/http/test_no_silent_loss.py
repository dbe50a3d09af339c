"""What a user has answered, a task has written or a server has announced is not lost unnoticed."""

import asyncio
import copy

import pytest

from mcpfsm.aio import Client, RpcError, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.http.redis import RedisStore
from mcpfsm.core.session_data import unkept
from tests.simulator.support import needs_lupa, simulated

pytestmark = needs_lupa

LEGACY, MODERN = "2025-11-25", "2026-07-28"
in_both_eras = pytest.mark.parametrize("version", [LEGACY, MODERN])


class Shop:
    """Two workers and a Redis. The client talks to the worker that `use` last named."""

    def __init__(self, sim):
        self.sim, self.site, self.servers = sim, sim.site(), []
        self.heard, self.sessions, self.reads, self.read_errors = [], [], 0, []

    async def open(self):
        for _ in range(2):
            await self.site.start(lambda: HttpApp(self._build(), redis=self.sim.redis.url))
        self.use(0)
        return self

    def _build(self):
        server = Server("shop", "1", subscribe=True)
        self.servers.append(server)

        @server.handler("resources/read")
        async def read(call):
            self.reads += 1
            if self.read_errors:
                raise self.read_errors.pop()
            return {"contents": []}

        @server.handler("tools/list")
        async def list_tools(call):
            return {"tools": [{"name": name, "inputSchema": {}} for name in ("add", "spoil")]}

        @server.handler("tools/call", as_task={"add": "required", "spoil": "required"})
        async def call_tool(call):
            name = call.params["name"]
            if name == "ask":
                return {"content": [], **await call.ask({"where": {"method": "roots/list"}})}
            self.sessions.append(call.session)
            await asyncio.sleep(call.params.get("seconds", 0))
            if name == "add":
                call.session.data.setdefault("items", []).append(call.params["item"])
                server.announce("notifications/resources/updated", {"uri": "notes://items"})
            elif name == "spoil":
                call.session.data["socket"] = object()
            return {"content": [], "items": call.session.data.get("items")}

        return server

    def use(self, worker):
        self.site.pinned[self.sim.main] = self.site.workers[worker]

    def client(self, version=LEGACY, **options):
        return Client(self.site.url, versions=[version], on_notification=self._hear, **options)

    def _hear(self, notification):
        if "uri" in notification.params:
            self.heard.append(notification.params["uri"])

    async def announce(self, worker, uri):
        async def on_worker():
            self.servers[worker].announce("notifications/resources/updated", {"uri": uri})

        await self.site.workers[worker].machine.run(on_worker())

    def stop_redis_for(self, seconds):
        self.sim.redis.stop()
        asyncio.get_running_loop().call_later(seconds, self.sim.redis.start)


def tool(client, name, **params):
    return client.request("tools/call", {"name": name, **params})


@in_both_eras
@simulated
async def test_a_user_has_ten_minutes_to_answer(sim, version):
    async def think(params):
        await asyncio.sleep(590)
        return {"roots": []}

    server = Shop(sim)._build()
    async with Client(server, versions=[version], handlers={"roots/list": think}) as client:
        assert (await tool(client, "ask"))["where"] == {"roots": []}


@in_both_eras
@simulated
async def test_an_answer_outlasts_an_outage_that_is_longer_than_a_lease(sim, version):
    shop = await Shop(sim).open()

    async def answer(params):
        shop.stop_redis_for(20)
        shop.use(1)
        return {"roots": []}

    async with shop.client(version, handlers={"roots/list": answer}) as client:
        assert (await tool(client, "ask"))["where"] == {"roots": []}


# What a task writes to `session.data`.


@simulated
async def test_of_two_tasks_that_change_one_key_only_the_one_that_is_kept_completes(sim):
    shop = await Shop(sim).open()
    async with shop.client() as client:
        tasks = {}
        for worker in (0, 1):
            shop.use(worker)
            tasks[worker] = await client.start_task({"name": "add", "item": worker, "seconds": 2})
        shop.stop_redis_for(5)  # So neither worker hears of the other's change before its own.
        await asyncio.sleep(10)
        completed = [item for item, task in tasks.items() if await task.poll() == "completed"]
        assert (await tool(client, "read"))["items"] == completed
        assert len(completed) == 1


@pytest.mark.parametrize("is_in_memory", [False, True])
@simulated
async def test_a_task_that_writes_what_is_not_json_fails(sim, is_in_memory):
    shop = await Shop(sim).open()
    client = Client(shop._build(), versions=[LEGACY]) if is_in_memory else shop.client()
    async with client:
        with pytest.raises(RpcError, match="not JSON"):
            await tool(client, "spoil", seconds=1)


@simulated
async def test_a_task_that_ends_while_its_worker_drains_stores_and_announces_its_change(sim):
    shop = await Shop(sim).open()
    shop.use(1)
    async with shop.client() as client, client.subscription("notes://items"):
        shop.use(0)
        task = await client.start_task({"name": "add", "item": "tea", "seconds": 2})
        shop.site.workers[0].terminate()
        shop.use(1)
        await task.result()
        assert (await tool(client, "read"))["items"] == ["tea"]
    assert shop.heard == ["notes://items"]


# A write that comes too late.


@simulated
async def test_a_nested_value_of_an_idle_session_cannot_be_changed(sim):
    shop = await Shop(sim).open()
    async with shop.client() as client:
        await client.request("ping")  # The GET stream keeps the session busy on the first worker.
        shop.use(1)
        await tool(client, "add", item={"tea": 1})
        await asyncio.sleep(1)
        items = shop.sessions[0].data["items"]
        for change in (lambda: items.append("jam"), lambda: items[0].update(tea=2), items.clear):
            with pytest.raises(RuntimeError, match="would be lost"):
                change()
        assert (await tool(client, "add", item="jam"))["items"] == [{"tea": 1}, "jam"]


def test_a_copy_of_closed_data_is_plain_at_every_depth():
    data = copy.deepcopy(unkept({"a": [{"b": []}]}))
    assert [type(each) for each in (data, data["a"], data["a"][0])] == [dict, list, dict]
    assert data == {"a": [{"b": []}]}


# Updates of resources.


@pytest.mark.parametrize("announcer", [0, 1])
@simulated
async def test_an_update_does_not_overtake_a_subscription_on_another_worker(
    sim, announcer, monkeypatch
):
    shop, load = await Shop(sim).open(), RedisStore.load

    async def load_slowly(store, key):
        await asyncio.sleep(0.5)
        return await load(store, key)

    async with shop.client() as client:
        await client.request("ping")  # By now the first worker has the GET stream.
        shop.use(1)
        monkeypatch.setattr(RedisStore, "load", load_slowly)
        async with client.subscription("notes://a"):
            await shop.announce(announcer, "notes://a")
            await asyncio.sleep(5)
    assert shop.heard == ["notes://a"]


@in_both_eras
@pytest.mark.parametrize("error", [ConnectionError(), RpcError(-32603, "The database is down.")])
@simulated
async def test_an_update_outlasts_a_fault_of_the_read_that_checks_it(sim, version, error):
    shop = await Shop(sim).open()
    async with shop.client(version) as client, client.subscription("notes://a"):
        shop.read_errors = [error] * 2
        await shop.announce(0, "notes://a")
        await asyncio.sleep(5)
    assert shop.heard == ["notes://a"]


@pytest.mark.parametrize("error", [PermissionError(), KeyError(), RpcError(-32002, "No.")])
@simulated
async def test_a_read_that_is_refused_is_not_tried_again(sim, error):
    shop = await Shop(sim).open()
    async with shop.client() as client, client.subscription("notes://a"):
        shop.read_errors = [error]
        await shop.announce(0, "notes://a")
        await asyncio.sleep(5)
    assert (shop.heard, shop.reads) == ([], 1)
    sim.errors.clear()  # The handler's exception is logged.


@in_both_eras
@pytest.mark.parametrize("stop", ["terminate", "crash"])
@simulated
async def test_a_subscriber_learns_of_an_update_whose_worker_stopped_in_an_outage(
    sim, version, stop
):
    shop = await Shop(sim).open()
    async with shop.client(version) as client, client.subscription("notes://a"):
        shop.stop_redis_for(20)
        await shop.announce(1, "notes://a")
        getattr(shop.site.workers[1], stop)()
        await asyncio.sleep(100)
    assert set(shop.heard) == {"notes://a"}


@in_both_eras
@simulated
async def test_neither_a_long_outage_nor_a_clean_stop_is_taken_for_a_loss(sim, version):
    shop = await Shop(sim).open()
    async with shop.client(version) as client, client.subscription("notes://a"):
        shop.stop_redis_for(70)
        await asyncio.sleep(80)
        await shop.announce(1, "notes://b")
        shop.site.workers[1].terminate()
        await asyncio.sleep(100)
    assert shop.heard == []


@simulated
async def test_the_client_reports_a_change_that_was_announced_while_it_had_no_stream(sim):
    shop = await Shop(sim).open()
    async with shop.client() as client, client.subscription("notes://a"):
        for stream in shop.site.open_exchanges:
            stream.cut()
        await asyncio.sleep(0.5)
        await shop.announce(0, "notes://a")
        await asyncio.sleep(5)
    assert shop.heard == ["notes://a"] * 2  # The client reports the gap, and the server the change.
