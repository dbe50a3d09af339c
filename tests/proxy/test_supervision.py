"""Restarts, and the bounds on what waits."""

import asyncio

import pytest

from mcpfsm import Side
from mcpfsm.aio import Client, ConnectionClosed
from mcpfsm.aio.http import HttpApp
from tests import wire
from tests.http.harness import Reply, call, in_modern_form, initialize, settle, virtual
from tests.proxy.harness import (
    ERA_PAIRS,
    NEW,
    OLD,
    TOOLS_CHANGED,
    UPDATED,
    accepting,
    proxied,
    until,
)
from tests.wire import IO

each_pair = pytest.mark.parametrize(("host_era", "server_era"), ERA_PAIRS)


def hold(host, tag):
    return host.begin("tools/call", name="work", arguments={"tag": tag, "hold": True})


@each_pair
@virtual
async def test_a_restart_replays_everything_but_the_tool_call(host_era, server_era):
    async with proxied(server_era) as world:
        host, meta = await world.host(host_era), {f"{IO}logLevel": "error"}
        if host_era == OLD:
            meta = (await host.ask("logging/setLevel", level="error"))["result"]
        await host.subscribe("shop://a")
        await host.call(meta=meta)
        lost, read = hold(host, "a"), host.begin("acme/echo")
        await host.answer_to(read)
        world.alive[0].crash()
        error = (await host.answer_to(lost))["error"]
        assert error["data"] == {"outcome": "unknown"}
        assert "Segmentation fault" in error["message"]
        await until(lambda: host.heard(UPDATED) and host.heard(TOOLS_CHANGED))
        [process] = world.alive
        process.server.announce(UPDATED, {"uri": "shop://a"})
        for level in ("info", "error"):
            await host.call(meta=meta, tag=level, steps=1, level=level)
        assert (len(host.heard(UPDATED)), world.runs["a"]) == (2, 1)
        logs = [each for each in process.sent[Side.SERVER] if "message" in each.get("method", "")]
        assert [each["params"]["data"] for each in logs] == ["error"]


@each_pair
@virtual
async def test_a_read_is_repeated_once(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era)
        for crashes, outcome in [(2, "error"), (1, "result")]:
            id = host.begin("resources/read", uri="shop://slow")
            for _ in range(crashes):
                await until(lambda: world.alive and world.alive[0].received("resources/read"))
                world.alive[0].crash()
            if outcome == "result":
                world.gates["read"].set()
            assert outcome in await host.answer_to(id)


@virtual
async def test_a_dead_servers_question_is_withdrawn():
    async with proxied(OLD) as world:
        host = await world.host(OLD)
        id = host.begin("tools/call", name="work", arguments={"tag": "a", "questions": 1})
        await until(lambda: host.heard("elicitation/create"))
        world.alive[0].crash()
        await host.answer_to(id)
        await settle()
        [question], [cancel] = (
            host.heard("elicitation/create"),
            host.heard("notifications/cancelled"),
        )
        assert cancel["params"]["requestId"] == question["id"]


@pytest.mark.parametrize("tool", ["work", "render"])
@virtual
async def test_a_call_has_been_sent_even_if_its_next_round_or_poll_has_not(tool):
    async with proxied(NEW) as world:
        host = await world.host(OLD)
        id = host.begin("tools/call", name=tool, arguments={"tag": "a", "questions": 1})
        await until(lambda: host.heard("elicitation/create"))
        world.alive[0].crash()
        await settle()
        host.send(wire.result(host.heard("elicitation/create")[0]["id"], **accepting("Ada")))
        assert (await host.answer_to(id))["error"]["data"] == {"outcome": "unknown"}


@virtual
async def test_a_server_that_keeps_dying_is_reported_with_its_stderr_and_tried_less_often():
    async with proxied(OLD) as world:
        host, loop = await world.host(OLD), asyncio.get_running_loop()
        world.bad_starts, began = 1000, loop.time()
        world.alive[0].crash()
        await settle()
        error = (await host.call())["error"]
        assert "No module named 'shop'" in error["message"]
        assert error["data"] == {"outcome": "not sent"}
        assert loop.time() - began > 0.1 + 0.2 + 0.4 + 0.8
        starts = len(world.processes)
        await asyncio.sleep(600)
        assert 5 < len(world.processes) - starts <= 10
        world.bad_starts = 0
        await asyncio.sleep(5)
        assert "result" in await host.call()


@virtual
async def test_a_server_that_never_starts_fails_the_start_up():
    with pytest.raises(ConnectionClosed, match="No module named 'shop'"):
        async with proxied(OLD, lambda world: setattr(world, "bad_starts", 1000)):
            pytest.fail("It started.")


@pytest.mark.parametrize("server_era", [OLD, NEW])
@virtual
async def test_a_restart_that_loses_a_capability_ends_the_session(server_era):
    async with proxied(server_era) as world:
        host = await world.host(OLD)
        world.features["subscribe"] = False
        world.features["logging"] = False
        world.alive[0].crash()
        assert "'logging'" in await host.driver.closed


@virtual
async def test_a_restart_in_the_other_era_is_followed():
    async with proxied(OLD) as world:
        host = await world.host(OLD)
        world.versions = [NEW]
        world.alive[0].crash()
        await settle()
        assert "result" in await host.call()


@virtual
async def test_a_call_that_is_never_answered_ends():
    async with proxied(OLD, call_timeout=20) as world:
        host = await world.host(OLD)
        assert (await host.answer_to(hold(host, "a")))["error"]["data"] == {"outcome": "unknown"}
        await until(lambda: not world.running)


# Backpressure.


@each_pair
@virtual
async def test_a_host_that_does_not_read_holds_the_server_back(host_era, server_era):
    async with proxied(server_era) as world:
        host = await world.host(host_era)
        await host.call()
        host.driver.set_room(False)
        id = host.begin("tools/call", {"progressToken": 1}, name="w", arguments={"steps": 200})
        await asyncio.sleep(10)
        assert len(host.heard("notifications/progress")) < 10
        host.driver.set_room(True)
        await host.answer_to(id)
        assert len(host.heard("notifications/progress")) == 200


@virtual
async def test_a_server_that_does_not_read_holds_the_host_back_and_then_has_calls_refused():
    async with proxied(OLD) as world:
        host = await world.host(OLD)
        await host.call()
        world.alive[0].has_room = False
        waiting = host.begin("tools/call", name="work")
        await settle()
        assert not host.driver.is_reading
        await until(lambda: host.driver.is_reading)
        assert (await host.call())["error"]["data"] == {"outcome": "not sent"}
        world.alive[0].has_room = True
        assert "result" in await host.answer_to(waiting)


@virtual
async def test_a_call_that_waited_for_room_when_the_server_died_was_not_sent():
    async with proxied(OLD) as world:
        host = await world.host(OLD)
        world.alive[0].has_room = False
        waiting = host.begin("acme/echo")
        await settle()
        world.alive[0].crash()
        assert (await host.answer_to(waiting))["error"]["data"] == {"outcome": "not sent"}


# Wherever a Server goes.


@virtual
async def test_a_client_can_run_it_in_memory():
    async with proxied(OLD) as world, Client(world.proxy) as client:
        assert client.agreement.server_info["name"] == "shop"
        assert (await client.request("tools/list"))["tools"][0]["name"] == "numbers"


class Web:
    def __init__(self, app):
        self.app = app

    def send(self, verb, message=None, headers=None):
        accept = "application/json, text/event-stream"
        usual = {"host": "localhost", "accept": accept, "content-type": "application/json"}
        body = wire.lines(message) if message else b""
        return Reply(self.app, verb, [body], (usual | (headers or {})).items())

    async def open(self):
        headers = {
            "mcp-session-id": (await self.send("POST", initialize())).headers["mcp-session-id"]
        }
        await self.send("POST", wire.INITIALIZED, headers)
        return headers


@virtual
async def test_on_http_a_session_hears_its_own_server_on_its_stream():
    async with proxied(OLD) as world, (app := HttpApp(world.proxy)).lifespan():
        web = Web(app)
        sessions = [await web.open(), await web.open()]
        await settle()
        first, second = world.alive
        first.say(wire.log("error"), wire.request("q", "roots/list"))
        await asyncio.sleep(1)
        streams = [web.send("GET", None, session) for session in sessions]
        await asyncio.sleep(1)
        second.server.announce(TOOLS_CHANGED)
        await settle()
        assert [sorted(stream.methods) for stream in streams] == [
            ["notifications/message", "roots/list"],
            [TOOLS_CHANGED],
        ]
        await web.send("DELETE", None, sessions[0])
        await settle()
        assert world.alive == [second]
        world.features["logging"] = False
        second.crash()
        await streams[1]
        assert (await web.send("POST", call("work"), sessions[1])).status == 404


@virtual
async def test_on_http_hanging_up_cancels_and_a_listen_hears_changes():
    named = {"principal": lambda scope: "ann"}
    async with proxied(OLD) as world, (app := HttpApp(world.proxy, **named)).lifespan():
        web = Web(app)
        wanted = {"notifications": {"resourceSubscriptions": ["shop://a"]}}
        listen = web.send(
            "POST", *in_modern_form(wire.request(1, "subscriptions/listen", **wanted))
        )
        await asyncio.sleep(1)
        [process] = world.alive
        process.server.announce(UPDATED, {"uri": "shop://a"})
        reply = web.send("POST", *in_modern_form(call("work", tag="a", hold=True)))
        await until(lambda: world.running)
        assert listen.methods[1:] == [UPDATED]
        reply.hang_up()
        await until(lambda: not world.running)
        process.server.announce(UPDATED, {"uri": "shop://a"})
        await settle()
        assert (world.alive, listen.methods[1:]) == ([process], [UPDATED, UPDATED])
