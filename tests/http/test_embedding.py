"""Sessions, hooks and callbacks over HTTP, on one worker and on two."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

import pytest

from mcpfsm import Lifecycle
from mcpfsm.aio import Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.trace import check, read
from tests.http.harness import (
    INITIALIZED,
    TOOLS_CHANGED,
    Web,
    call,
    initialize,
    request,
    settle,
    virtual,
)
from tests.http.in_memory_redis import redis_in_memory

IDLE = 100
LISTEN = request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
ADA = {"user": "ada"}
TENANT = ContextVar("tenant", default=None)
one_or_two = pytest.mark.parametrize("count", [1, 2])


class Shop:
    def __init__(self, log):
        lifecycle = Lifecycle()
        lifecycle.on_enter_READY(lambda event: log.append("READY"))
        lifecycle.on_enter_CLOSED(lambda event: log.append("CLOSED"))
        self.server = server = Server("shop", "1", lifecycle=lifecycle, list_changed=["tools"])
        self.seen = []

        @lifecycle.guard("tools/call", "tools/list")
        def counting(session, message):
            self.seen.append(("guard", message.method, TENANT.get()))

        @server.middleware
        async def watching(call, proceed):
            self.seen.append(("middleware", call.method, TENANT.get()))
            return await proceed(call)

        @server.on_ready
        async def welcome(session):
            await asyncio.sleep(0.5)
            session.data["welcomed"] = True
            log.append("on_ready")

        @server.on_close
        async def farewell(session):
            await asyncio.sleep(0.5)
            log.append(("on_close", session.principal, session.data))

        @server.handler("tools/call")
        async def write(call):
            arguments, session = call.params["arguments"], call.session
            await asyncio.sleep(arguments.pop("after", 0))
            session.data.update(arguments)
            seen = {"data": dict(session.data), "id": session.id, "user": call.headers.get("User")}
            return {"content": [], "structuredContent": seen}


class Site:
    """`first` and `second` are the same worker, unless there are two."""

    def __init__(self, count, redis):
        self.log, self.redis, url = [], redis, redis and redis.url
        self.workers = [Web(Shop(self.log), idle_timeout=IDLE, redis=url) for _ in range(count)]
        self.first, self.second = self.workers[0], self.workers[-1]


@asynccontextmanager
async def site_of(count):
    async with AsyncExitStack() as stack:
        clock = asyncio.get_running_loop().time
        site = Site(count, stack.enter_context(redis_in_memory(clock)) if count == 2 else None)
        for web in site.workers:
            await stack.enter_async_context(web.app.lifespan())
        await settle()
        yield site


async def seen_by(reply):
    return (await reply).result["structuredContent"]


@one_or_two
@virtual
async def test_data_travels_and_concurrent_writers_keep_their_own_keys(count):
    async with site_of(count) as site:
        session = await site.first.open(headers=ADA)
        early, late = await asyncio.gather(
            seen_by(site.first.post(call("write", after=1, a=1, both="early"), session)),
            seen_by(site.second.post(call("write", 2, after=2, b=(2,), both="late"), session)),
        )
        seen = await seen_by(site.first.post(call("read"), session))
        assert seen["data"] == {"welcomed": True, "a": 1, "b": [2], "both": "late"}
        assert (seen["user"], early["id"]) == ("ada", late["id"])
        assert session["mcp-session-id"] not in seen["id"]


@one_or_two
@pytest.mark.parametrize("end", ["DELETE", "expiry", "stop"])
@virtual
async def test_hooks_and_callbacks_run_once_for_a_real_transition(count, end):
    async with site_of(count) as site:
        session = await site.first.open(confirm=False, headers=ADA)
        early = site.second.post(call("read"), session)
        await asyncio.gather(*(web.post(INITIALIZED, session) for web in site.workers * 2))
        assert (await seen_by(early))["data"] == {"welcomed": True}
        stream = site.first.send("GET", headers=session)
        await site.second.post(call("write", a=1), session)
        assert site.log == ["READY", "on_ready"]
        if end == "DELETE":
            replies = [web.send("DELETE", headers=session) for web in site.workers * 2]
            assert [(await reply).status for reply in replies].count(204) == 1
        elif end == "expiry":
            stream.hang_up()
            await asyncio.sleep(IDLE + 1)
            await site.second.post(call("read"), session)
            await asyncio.sleep(6)  # A worker looks in Redis for expired sessions every 5 s.
        assert len(site.log) == (2 if end == "stop" else 4)
    closing = ["CLOSED", ("on_close", "ada", {"welcomed": True, "a": 1})]
    assert site.log[2:] == ([] if (end, count) == ("stop", 2) else closing)


@virtual
async def test_a_request_with_no_session_has_one_of_its_own_that_closes():
    async with site_of(1) as site:
        await site.first.modern(request("server/discover"))
        seen = [await seen_by(site.first.modern(call("read"), ADA)) for _ in range(2)]
        assert seen[0]["id"] != seen[1]["id"]
        site.first.modern(call("read", after=1))
        await settle()
    closed = [each[1] for each in site.log if each != "CLOSED"]
    assert (closed, site.log.count("CLOSED")) == (["ada", "ada", None], 3)
    assert {method for _, method, _ in site.first.tools.seen} == {"tools/call"}


@one_or_two
@virtual
async def test_guards_and_handlers_see_their_own_request_s_context(count):
    async with site_of(count) as site:
        session, replies = await site.first.open(), []
        for number in range(3):
            TENANT.set(number)
            replies.append(site.first.post(call("read", number), session))
        await asyncio.gather(*replies)
        for who in ("guard", "middleware"):
            assert [tenant for by, _, tenant in site.first.tools.seen if by == who] == [0, 1, 2]


@one_or_two
@virtual
async def test_an_announcement_for_one_principal_reaches_no_other(count):
    async with site_of(count) as site:
        web, streams = site.second, {}
        for user in ("ada", "bob", ""):
            session = await web.open(headers={"user": user})
            streams[user] = web.send("GET", headers=session), web.modern(LISTEN, {"user": user})
        await settle()
        site.first.tools.server.announce(TOOLS_CHANGED, principal="ada")
        await settle()
        heard = {
            user: [TOOLS_CHANGED in each.methods for each in both] for user, both in streams.items()
        }
        assert heard == {"ada": [True, True], "bob": [False, False], "": [False, False]}


@virtual
async def test_lost_announcements_end_the_streams_and_spare_the_calls():
    async with site_of(2) as site:
        web = site.first
        stream, listen = web.send("GET", headers=await web.open()), web.modern(LISTEN)
        slow = web.modern(call("write", after=60))
        await settle()
        web.app._runner.on_announcements_lost()
        await settle()
        assert (stream.complete, listen.complete, slow.complete) == (True, True, False)
        assert (await slow).result


@virtual
async def test_a_result_is_withheld_while_its_change_cannot_be_stored():
    async with site_of(2) as site:
        session = await site.first.open()
        reply = site.first.post(call("write", after=1, a=1), session)
        await asyncio.sleep(0.5)
        site.redis.stop()
        await reply
        assert (reply.status, reply.error["data"]["rule"]) == (500, "http-unsaved")
        site.redis.start()
        await asyncio.sleep(2)
        assert (await seen_by(site.second.post(call("read"), session)))["data"]["a"] == 1


@virtual
async def test_the_principal_may_be_async():
    async def principal(scope):
        await asyncio.sleep(1)
        return "ada"

    web = Web(Shop(log := []))
    web.app = HttpApp(web.tools.server, principal=principal)
    async with web.app.lifespan():
        await web.open()
    assert log[-1][1] == "ada"


@virtual
async def test_a_trace_has_the_refusals_and_none_of_their_secrets(tmp_path):
    web = Web(Shop([]), trace=tmp_path / "trace")
    secrets = {"authorization": "Bearer secret", "cookie": "secret", "mcp-session-id": "secret"}
    async with web.app.lifespan():
        await web.post(request("ping"), secrets)
        await web.modern(call("read"), {"mcp-name": "other"})
        await web.post(initialize(), {"origin": "http://example.com"})
    text = (tmp_path / "trace").read_text()
    refusals = [json.loads(line)["refusal"] for line in text.splitlines() if '"refusal"' in line]
    assert "secret" not in text
    assert [each["status"] for each in refusals] == [404, 400, 403]
    assert refusals[1]["headers"]["mcp-name"] == "other"
    findings = check(read(tmp_path / "trace")).findings
    assert {(f.violation.rule, f.violation.level, f.violation.by) for f in findings} == {
        ("http-session-ended", "advice", "client"),
        ("http-header-match", "must", "client"),
        ("http-origin", "advice", "client"),
    }


@virtual
async def test_a_session_that_ends_during_on_ready_leaves_no_request_waiting():
    log = []
    web = Web(Shop(log))
    async with web.app.lifespan():
        session = await web.open(confirm=False)
        confirming = web.post(INITIALIZED, session)
        await settle()
        assert (await web.send("DELETE", headers=session)).status == 204
        assert log == ["READY", "CLOSED", "on_ready", ("on_close", None, {"welcomed": True})]
        assert (await confirming).status == 202
        assert web.app._runner.endpoint.channels() == []
