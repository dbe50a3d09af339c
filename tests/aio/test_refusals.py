"""A refusal holds in both eras, and nobody hears of what is another caller's."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

import pytest

from mcpfsm import Lifecycle, ServerConfig, ServerDispatcher
from mcpfsm.aio import Client, ConnectionClosed, RpcError, Server
from mcpfsm.aio.http import HttpApp
from tests.aio.support import both_eras
from tests.simulator.support import needs_lupa, simulated
from tests.wire import IO, R4, R5, lines, modern, note, sent

UPDATED, COMPLETE = "notifications/resources/updated", "notifications/elicitation/complete"
VISIT = {"mode": "url", "message": "Sign in.", "url": "https://shop.example/in"}


async def nothing(_):
    return {}


async def uris_heard(server, version, subscribed, announced, **options):
    heard = []
    client = Client(server, versions=[version], on_notification=heard.append, **options)
    async with client, client.subscription(*subscribed):
        for uri in announced:
            server.announce(UPDATED, {"uri": uri})
        await asyncio.sleep(1)
    return [each.params.get("uri", each.params) for each in heard]


@both_eras
@simulated
async def test_a_guard_on_initialize_says_who_is_served(sim, version):
    lifecycle, offers, counted = Lifecycle(), [], []

    @lifecycle.guard("tools/call")
    def quota(session, message):
        counted.append(session.principal)

    @lifecycle.guard("initialize", code=4030)
    def staff_only(session, message):
        offers.append((message.method, message.params))
        return None if session.principal == "ada" else "Staff only."

    server = Server("payroll", "1", lifecycle=lifecycle)
    server.handler("tools/call")(nothing)
    options = {"name": "till", "version": "3", "capabilities": {"experimental": {"x": {}}}}
    async with Client(server, versions=[version], principal="ada", **options) as client:
        await client.request("tools/call", {"name": "pay"})
    with pytest.raises((RpcError, ConnectionClosed), match="Staff only"):
        await Client(server, versions=[version], principal="eve", **options).open()
    offer = {"protocolVersion": version, "capabilities": options["capabilities"]}
    offer["clientInfo"] = {"name": "till", "version": "3"}
    assert offers == [("initialize", offer)] * (2 if version == R4 else 3)
    assert counted == ["ada"]


@pytest.mark.parametrize("tolerant", [False, True])
def test_a_refused_caller_reaches_nothing_by_skipping_discovery(tolerant):
    lifecycle, asked = Lifecycle(), []

    @lifecycle.guard("tools/call")
    def quota(session, message):
        asked.append(message)

    @lifecycle.guard("initialize")
    def known_clients(session, message):
        return None if message.params["clientInfo"]["name"] == "till" else "Unknown."

    options = {"lifecycle": lifecycle, "tolerant": tolerant, "relay": True}
    dispatcher = ServerDispatcher(ServerConfig("s", "1", {"tools": {}}, **options))
    meta = {f"{IO}protocolVersion": R5, f"{IO}clientCapabilities": {}}
    nameless = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"_meta": meta}}
    listen = modern(2, "subscriptions/listen", notifications={})
    events = dispatcher.receive(lines(nameless, listen, note("notifications/acme")))
    assert {type(event).__name__ for event in events} == {"Violation"}
    assert [each["error"]["data"]["rule"] for each in sent(dispatcher)] == ["known-clients"] * 2
    assert asked == []


@pytest.mark.parametrize("refused_by", ["handler", "middleware", "guard"])
@both_eras
@simulated
async def test_by_default_a_caller_hears_only_of_what_it_may_read(sim, version, refused_by):
    lifecycle, readable = Lifecycle(), {"notes://all/mine", "notes://new"}
    server = Server("notes", "1", subscribe=True, logging=True, lifecycle=lifecycle)

    def refuse(who, method, params):
        if (who, method) == (refused_by, "resources/read") and params["uri"] not in readable:
            raise RpcError(-32002, "No such note.")

    @server.handler("resources/read")
    async def read(call):
        await call.log("error", f"Reading {call.params['uri']}.")
        refuse("handler", call.method, call.params)
        return {"contents": []}

    @server.middleware
    async def layer(call, proceed):
        refuse("middleware", call.method, call.params)
        return await proceed(call)

    @lifecycle.guard("resources/read")
    def own_notes(session, message):
        with suppress(RpcError):
            return refuse("guard", message.method, message.params)
        return "No such note."

    subscribed = ["notes://all", "notes://new", "notes://secret"]
    announced = ["notes://all/theirs", "notes://all/mine", "notes://all", *subscribed[1:]]
    heard = await uris_heard(server, version, subscribed, announced, log_level="debug")
    assert heard == ["notes://all/mine", "notes://new"]


@pytest.mark.parametrize("decided_by", ["handler", "guard"])
@both_eras
@simulated
async def test_a_server_that_decides_subscriptions_is_not_read_for_them(sim, version, decided_by):
    lifecycle = Lifecycle()
    server = Server("notes", "1", subscribe=True, lifecycle=lifecycle)

    @server.handler("resources/read")
    async def read(call):
        raise RpcError(-32002, "It has been deleted.")

    def anyone(session, message):
        return None

    if decided_by == "handler":
        server.handler("resources/subscribe")(nothing)
    else:
        lifecycle.guard("resources/subscribe")(anyone)
    assert await uris_heard(server, version, ["notes://a"], ["notes://a/1"]) == ["notes://a/1"]


@both_eras
@simulated
async def test_a_subscriber_is_checked_in_its_own_context_and_not_the_announcers(sim, version):
    user, lifecycle, seen = ContextVar("user", default=None), Lifecycle(), set()
    server = Server("notes", "1", subscribe=True, lifecycle=lifecycle)
    server.handler("resources/read")(nothing)
    lifecycle.finalize_event.append(lambda event: seen.add(("callback", user.get())))
    server.on_close(lambda session: seen.add(("on_close", user.get())))

    @lifecycle.guard("resources/subscribe")
    def note_user(session, message):
        seen.add(("guard", user.get()))

    @server.middleware
    async def layer(call, proceed):
        seen.add((call.headers["x-tenant"], user.get()))
        return await proceed(call)

    heard = []
    user.set("bob")
    options = {"headers": {"X-Tenant": "acme"}, "on_notification": heard.append}
    async with Client(server, versions=[version], **options) as bob, bob.subscription("notes://a"):
        user.set("admin")
        server.announce(UPDATED, {"uri": "notes://a/1"})
        await asyncio.sleep(1)
    assert seen == {(who, "bob") for who in ("callback", "on_close", "guard", "acme")}
    assert len(heard) == 1


def signing_in():
    server = Server("shop", "1")

    @server.handler("tools/call")
    async def call_tool(call):
        params = {**VISIT, **call.params["arguments"]}
        if call.params["name"] == "demand":
            raise RpcError(-32042, "Sign in first.", {"elicitations": [params]})
        if call.params["name"] == "complete":
            server.announce(COMPLETE, call.params["arguments"])
            return {}
        return await call.ask({"visit": {"method": "elicitation/create", "params": params}})

    return server


def visitor(target, version, heard):
    async def accept(params):
        return {"action": "accept", "seen": params}

    options = {"capabilities": {"elicitation": {"url": {}}}, "on_notification": heard.append}
    return Client(target, versions=[version], handlers={"elicitation/create": accept}, **options)


@both_eras
@simulated
async def test_a_url_elicitation_has_an_id_where_the_revision_needs_one(sim, version):
    async with visitor(signing_in(), version, []) as client:
        results = [
            await client.request("tools/call", {"name": "ask", "arguments": {}}) for _ in "ab"
        ]
    ids = {each["visit"]["seen"].get("elicitationId") for each in results}
    assert ids == {None} if version == R5 else len(ids - {None}) == 2


@pytest.mark.parametrize("workers", [0, 1, pytest.param(2, marks=needs_lupa)])
@pytest.mark.parametrize("how", ["ask", "demand"])
@simulated
async def test_the_end_of_an_elicitation_reaches_only_whoever_was_asked(sim, how, workers):
    redis = sim.redis.url if workers == 2 else None
    for _ in range(workers):
        await sim.site().start(lambda: HttpApp(signing_in(), redis=redis))
    target, heard, overheard = sim.site().url if workers else signing_in(), [], []
    async with visitor(target, R4, heard) as ada, visitor(target, R4, overheard) as bob:
        await asyncio.sleep(1)
        ids = [{"elicitationId": f"ada's {number}"} for number in range(8)]
        for about in ids:
            with suppress(RpcError):
                await ada.request("tools/call", {"name": how, "arguments": about})
            await bob.request("tools/call", {"name": "complete", "arguments": about})
        await asyncio.sleep(1)
    assert ([each.params for each in heard], overheard) == (ids, [])
