"""The link to the server: its era, its subscriptions, its restarts and what a call costs."""

import asyncio
import gc
import sys
import weakref
from contextlib import suppress

import pytest

from mcpfsm import Method, Observer, Side
from mcpfsm.aio import Client, Proxy, RpcError, Server
from mcpfsm.aio.proxy import upstream
from tests import wire
from tests.proxy.deployed import NEW, OLD, TOOLS_CHANGED, UPDATED, Deployment, shop, web_app, work
from tests.simulator.support import simulated
from tests.wire import IO, R2

each_host = pytest.mark.parametrize("era", [OLD, NEW])


def failing_once(sim):
    build = sim.commands["shop"]

    def fail():
        sim.commands["shop"] = build
        raise RuntimeError("One bad start.")

    sim.commands["shop"] = fail


@simulated
async def test_one_owners_failed_start_leaves_the_others_as_they_were(sim):
    site = await Deployment(sim, OLD, NEW).on_http(share=True)
    async with site.host(OLD, "ann") as ann:
        await work(ann, use="staging")
        failing_once(sim)
        async with site.host(OLD, "bob") as bob:
            assert await work(bob, ask="b") == ("production", "b")
        assert await work(ann, ask="a") == ("staging", "a")


@simulated
async def test_a_server_with_both_eras_that_starts_slowly_is_given_no_handshake(sim):
    """The TypeScript server 2.6 serves no events on a connection that has had one."""

    def build():
        server, number = shop(OLD, NEW), len(site.started)
        server.on_startup(lambda: asyncio.sleep(10))
        server.on_ready(lambda session: handshakes.append(number))
        return server

    site, handshakes = Deployment(sim).on_stdio(), []
    sim.commands["shop"] = build
    async with site.host(NEW) as host:
        await work(host)
        site.alive[0].crash()
        await host.request("tools/list")
    assert (set(handshakes) <= {1}, len(site.started)) == (True, 3)


@each_host
@pytest.mark.parametrize(("before", "after"), [(OLD, NEW), (NEW, OLD), (OLD, OLD)])
@simulated
async def test_a_remote_server_that_restarts_is_followed_into_either_era(sim, era, before, after):
    site = (await Deployment(sim, before).with_remote_server()).on_stdio()
    async with site.host(era) as host, host.subscription("shop://a"):
        await work(host)
        site.worker.crash()
        await site.start_remote(after)
        await asyncio.sleep(10)
        assert await host.request("tools/list")
        assert await work(host, ask="a") == ("production", "a")
        site.heard.clear()
        site.announce(UPDATED, {"uri": "shop://a"})
        await asyncio.sleep(1)
        assert [each.params["uri"] for each in site.heard] == ["shop://a"]


@pytest.mark.parametrize("server_era", [OLD, NEW])
@simulated
async def test_listens_that_open_together_are_subscribed_once_and_throughout(sim, server_era):
    site = Deployment(sim, server_era).on_stdio()

    async def listen(uri):
        async with host.subscription(uri, lists=False):
            process = site.alive[0]
            process.machine.call_soon(process.server.announce, UPDATED, {"uri": uri})
            await asyncio.sleep(3)

    async with site.host(NEW) as host:
        await asyncio.gather(listen("a://1"), listen("a://2"))
    assert sorted(each.params["uri"] for each in site.heard) == ["a://1", "a://2"]


@each_host
@simulated
async def test_a_listen_that_met_a_503_is_made_again(sim, era):
    site, refusals = (await Deployment(sim, NEW).with_remote_server()).on_stdio(), [503, 503]
    site.remote.intercept = lambda each: (
        refusals.pop() if refusals and b"listen" in each.body else None
    )
    async with site.host(era) as host, host.subscription("shop://a"):
        await asyncio.sleep(10)
        assert {each.method for each in site.heard} >= {UPDATED}  # It may have missed a change.
        site.heard.clear()
        site.announce(TOOLS_CHANGED)
        site.announce(UPDATED, {"uri": "shop://a"})
        await asyncio.sleep(1)
    assert (refusals, sorted(each.method for each in site.heard)) == ([], [UPDATED, TOOLS_CHANGED])


@simulated
async def test_a_listen_that_is_never_acknowledged_holds_nobody_for_long(sim):
    site = (await Deployment(sim, NEW).with_remote_server()).on_stdio()
    site.remote.intercept = lambda each: each.silence() if b"listen" in each.body else None
    async with asyncio.timeout(6), site.host(OLD) as host:
        assert await host.request("tools/list")


@simulated
async def test_an_answer_does_not_excuse_a_server_that_keeps_dying(sim):
    def short_lived():
        server = shop(OLD)
        sim.loop.call_later(0.3, lambda: [each.crash() for each in site.alive])
        return server

    async def list_again(event):
        with suppress(RpcError):
            await host.request("tools/list")

    site = Deployment(sim, OLD).on_stdio()
    sim.commands["shop"] = short_lived
    async with Client(["proxy"], versions=[OLD], on_notification=list_again) as host:
        await asyncio.sleep(15)
    assert upstream.MOST_LOSSES <= len(site.started) <= upstream.MOST_LOSSES + 2


@simulated
async def test_a_server_that_has_lasted_is_forgiven_its_losses(sim):
    site = Deployment(sim, OLD).on_stdio()
    async with site.host(OLD) as host:
        for _ in range(3 * upstream.MOST_LOSSES):
            await asyncio.sleep(upstream.STEADY_SECONDS + 1)
            site.alive[0].crash()
            async with asyncio.timeout(0.5):
                assert await host.request("tools/list")


@simulated
async def test_a_host_that_only_listens_hears_of_a_server_that_has_recovered(sim):
    site = Deployment(sim, OLD).on_stdio()
    async with site.host(OLD):
        build, sim.commands["shop"] = sim.commands["shop"], lambda: 1 / 0
        site.alive[0].crash()
        await asyncio.sleep(300)
        sim.commands["shop"] = build
        await asyncio.sleep(70)
    assert [each.method for each in site.heard] == [TOOLS_CHANGED]


@simulated
async def test_a_remote_servers_retry_after_is_kept_to(sim):
    site = await Deployment(sim, OLD).with_remote_server()
    await site.on_http()
    site.remote.intercept, before = lambda each: 429, len(site.remote.exchanges)
    async with site.host(OLD) as host:
        for _ in range(10):
            with pytest.raises(RpcError, match="was not sent"):
                await work(host)
    assert len(site.remote.exchanges) - before == 1


# What a call costs.


class Load(dict):
    """A dict that a weak reference can name."""


@pytest.mark.parametrize("fault", ["error", "crash"])
@each_host
@simulated
async def test_a_call_that_fails_is_freed_without_the_collector(sim, era, fault):
    site, proxy, loads = Deployment(sim, OLD), Proxy(["shop"]), []

    @proxy.middleware
    async def watch(call, proceed):
        call.params = Load(call.params)
        loads.append(weakref.ref(call.params))
        return await proceed(call)

    assert not gc.isenabled()
    async with Client(proxy, versions=[era]) as host:
        if fault == "crash":
            sim.loop.call_later(1, lambda: site.alive[0].crash())
        with pytest.raises(RpcError):
            await work(host, seconds=2, ask="Nobody can be asked.")
        await asyncio.sleep(1)
        assert {load() is None for load in loads} == {True}


@each_host
@simulated
async def test_a_call_takes_no_more_steps_in_a_large_burst(sim, era):
    async def steps_per_call(size):
        steps = 0

        def count(frame, event, argument):
            nonlocal steps
            steps += "proxy" in frame.f_code.co_filename.rpartition("mcpfsm")[2]

        sys.setprofile(count)
        try:
            await asyncio.gather(*(work(host, seconds=1) for _ in range(size)))
        finally:
            sys.setprofile(None)
        return steps / size

    Deployment(sim, OLD)
    async with Client(Proxy(["shop"]), versions=[era], principal="ann") as host:
        await work(host)
        assert 0 < await steps_per_call(100) < 1.3 * await steps_per_call(10)


# What the proxy does not know.


def event_source(method):
    server = Server("events", "1", versions=[NEW], relay=True)

    @server.handler(Method(method, open_ended=True))
    async def stream(call):
        for number in range(3):
            params = {"number": number, "_meta": {f"{IO}subscriptionId": call.id}}
            call.peer.notify("notifications/events/event", params)
            await asyncio.sleep(100)
        return {"_meta": {f"{IO}subscriptionId": call.id}}

    @server.handler(Method("events/poll", named_by="name"))
    async def poll(call):
        return {"header": call.headers["mcp-name"]}

    return server


@pytest.mark.parametrize("method", ["events/stream", "acme/watch"])
@pytest.mark.parametrize("is_remote", [True, False])
@simulated
async def test_an_open_ended_request_passes_with_its_notifications(sim, method, is_remote):
    sim.commands["events"] = lambda: event_source(method)
    await (remote := sim.site("events.test")).start(lambda: web_app(event_source(method)))
    proxy = Proxy(remote.url if is_remote else ["events"], call_timeout=50)
    await sim.site().start(lambda: web_app(proxy))
    async with Client(sim.site().url, relay=True) as host:
        await host.request("server/discover")  # So that its ids are not the proxy's.
        await host.request("server/discover")
        events = []
        result = await host.request(method, {"name": "mail"}, on_streamed=events.append)
        assert [each.params["number"] for each in events] == [0, 1, 2]
        assert {each.request_id for each in events} == {result["_meta"][f"{IO}subscriptionId"]}
        if is_remote:
            assert (await host.request("events/poll", {"name": "mail"}))["header"] == "mail"
    assert {violation.level for _, violation in sim.violations} <= {"advice"}


@pytest.mark.parametrize("method", ["events/stream", "acme/watch"])
def test_an_observer_blames_no_notification_of_an_extensions_open_request(method):
    observer, event = Observer(midway=False), "notifications/events/event"
    found = observer.observe(Side.CLIENT, wire.modern(1, method, name="mail"))
    for id in (1, 1, 2):
        note = wire.note(event, _meta={f"{IO}subscriptionId": id})
        found += observer.observe(Side.SERVER, note)
    assert [each.rule for each in found] == ["listen-id"]


@pytest.mark.parametrize("version", [R2, OLD])
@pytest.mark.parametrize("is_on_stdio", [True, False])
@simulated
async def test_an_old_host_can_use_tools_whose_tasks_only_the_new_era_has(
    sim, version, is_on_stdio
):
    """As in the TypeScript server 2.6, whose handshake declares the extension and no `tasks`."""

    def build():
        server = shop(R2, OLD, NEW)
        object.__setattr__(
            server.config, "capabilities", server.config.capabilities | {"tasks": None}
        )

        @server.on_ready
        def fail(session):
            handshakes.append(session)

        return server

    site, handshakes = Deployment(sim), []
    sim.commands["shop"] = build
    site.on_stdio() if is_on_stdio else await site.on_http()
    async with site.host(version) as host:
        assert await work(host, "render", use="staging") == ("staging", None)
    assert len(handshakes) == 1  # The probe's.
