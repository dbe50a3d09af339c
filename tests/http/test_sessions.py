"""The handshake era."""

import asyncio
import gc
import tracemalloc

import pytest

from mcpfsm import Limits
from tests.http.harness import (
    INITIALIZED,
    MODERN,
    TOOLS_CHANGED,
    UPDATED,
    Reply,
    Tools,
    call,
    cancel,
    initialize,
    request,
    serving,
    settle,
    virtual,
    with_progress,
)

PING = request("ping")


@virtual
async def test_a_session_from_initialize_to_delete():
    async with serving() as web:
        session = await web.open()
        assert len(session["mcp-session-id"]) >= 32
        reply = await web.post(call("echo", id="1", text="hi"), session)
        assert (reply.status, reply.headers["content-type"]) == (200, "application/json")
        assert reply.messages[0]["id"] == "1"
        assert reply.result["structuredContent"] == {"text": "hi"}
        assert (await web.send("DELETE", headers=session)).status == 204
        for verb in ("POST", "GET", "DELETE"):
            assert (await web.send(verb, PING, session)).status == 404


@pytest.mark.parametrize(
    ("verb", "message"),
    [
        ("POST", request("tools/list")),
        ("POST", PING),
        ("POST", INITIALIZED),
        ("POST", [PING]),
        ("GET", b""),
        ("DELETE", b""),
    ],
)
@virtual
async def test_no_session_is_400_and_an_unknown_one_404(verb, message):
    async with serving() as web:
        assert (await web.send(verb, message)).status == 400
        assert (await web.send(verb, message, {"mcp-session-id": "\xff?"})).status == 404


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{", -32700),
        (b"\xff", -32700),
        (b'"text"', -32600),
        (b"null", -32600),
        (b"[]", -32600),
        (b'{"id": 1}', -32600),
        (b'{"method": "notifications/x"}', -32600),
        (b"[" * 100_000, -32600),
    ],
    ids=lambda value: repr(value)[:20],
)
@virtual
async def test_a_bad_body_is_400_and_spares_the_session(body, code):
    async with serving() as web:
        session = await web.open()
        for headers in (session, {}, {"mcp-protocol-version": MODERN}):
            reply = await web.post(body, headers)
            assert (reply.status, reply.error["code"]) == (400, code)
        assert (await web.post(PING, session)).result == {}


@pytest.mark.parametrize(
    ("version", "status"), [("2025-11-25", 200), ("2025-03-26", 200), ("1", 400), (MODERN, 400)]
)
@virtual
async def test_the_version_header(version, status):
    async with serving() as web:
        headers = await web.open() | {"mcp-protocol-version": version}
        assert (await web.post(request("tools/list"), headers)).status == status


@pytest.mark.parametrize(
    ("accept", "media_type", "count"),
    [
        ("*/*", "text/event-stream", 3),
        ("application/json", "application/json", 1),
        ("text/event-stream;q=0, */*", "application/json", 1),
        ("text/*", "text/event-stream", 3),
    ],
)
@virtual
async def test_progress_is_streamed_to_whoever_accepts_that(accept, media_type, count):
    async with serving() as web:
        session = await web.open()
        reply = await web.post(with_progress(call("echo", steps=2)), session | {"accept": accept})
        assert (reply.headers["content-type"], len(reply.messages)) == (media_type, count)
        assert reply.result
        assert (await web.post(PING, session | {"accept": "text/html"})).status == 406


@virtual
async def test_a_request_that_overtakes_initialized_waits_for_it():
    async with serving() as web:
        session = await web.open(confirm=False)
        early, ping = (
            web.post(request("tools/list"), session),
            web.post(request("ping", id=2), session),
        )
        await asyncio.sleep(0.9)
        assert (early.status, ping.status) == (None, 200)
        await web.post(INITIALIZED, session)
        await settle()
        assert early.result["tools"]


@pytest.mark.parametrize("tolerant", [False, True])
@virtual
async def test_without_initialized_the_usual_rule_applies(tolerant):
    async with serving(Tools(tolerant=tolerant)) as web:
        early = web.post(request("tools/list"), await web.open(confirm=False))
        await asyncio.sleep(1.01)
        assert early.result if tolerant else early.error["data"]["rule"] == "send-initialized"


@virtual
async def test_two_posts_with_one_id_each_get_their_own_answer():
    async with serving() as web:
        session = await web.open()
        replies = {tag: web.post(call("hold", id=1, tag=tag), session) for tag in "ab"}
        await settle()
        for tag in "ba":
            web.tools.gates[tag].set()
            assert (await replies[tag]).result["structuredContent"] == {"tag": tag}


@virtual
async def test_a_disconnect_does_not_cancel_but_a_notification_does():
    async with serving() as web:
        session = await web.open()
        left, waiting = (web.post(call("hold", id=n, tag=n), session) for n in (1, 2))
        await settle()
        left.hang_up()
        assert (await web.post(cancel(2), session)).status == 202
        assert ((await waiting).status, waiting.messages) == (200, [])
        assert (web.tools.running, web.tools.cancelled) == ({1}, {2})


@virtual
async def test_the_server_asks_on_the_stream_of_the_call():
    async with serving() as web:
        session = await web.open()
        reply = web.post(call("ask"), session)
        await settle()
        answer = {"jsonrpc": "2.0", "id": reply.messages[0]["id"], "result": {"roots": []}}
        assert (await web.post(answer, session)).status == 202
        assert (await reply).result["structuredContent"] == {"where": {"roots": []}}


@virtual
async def test_changes_go_on_the_newest_get_stream_only():
    async with serving() as web:
        session = await web.open()
        await web.post(request("resources/subscribe", {"uri": "a:1"}), session)
        old = web.send("GET", headers=session)
        await settle()
        new = web.send("GET", headers=session)
        await old
        web.tools.server.announce(TOOLS_CHANGED)
        for uri in ("a:1", "a:2"):
            web.tools.server.announce(UPDATED, {"uri": uri})
        await web.send("DELETE", headers=session)
        assert (old.methods, (await new).methods) == ([], [TOOLS_CHANGED, UPDATED])


@virtual
async def test_the_log_level_outlasts_the_dispatcher():
    async with serving() as web:
        session = await web.open()
        assert (await web.post(call("log"), session)).methods == ["notifications/message"]
        await web.post(request("logging/setLevel", {"level": "error"}), session)
        assert (await web.post(call("log"), session)).methods == []


@pytest.mark.parametrize(
    ("version", "statuses"), [("2025-03-26", (200, 202)), ("2025-06-18", (400, 400))]
)
@virtual
async def test_batches(version, statuses):
    async with serving() as web:
        session = await web.open(version)
        asked = await web.post([call("echo"), request("ping", id=2)], session)
        told = await web.post([cancel(7)], session)
        assert (asked.status, told.status) == statuses
        assert asked.status == 400 or {answer["id"] for answer in asked.messages[0]} == {1, 2}


@virtual
async def test_only_an_idle_session_expires():
    async with serving() as web:
        idle, busy, listening = await web.open(), await web.open(), await web.open()
        held = web.post(call("hold", tag=1), busy)
        web.send("GET", headers=listening)
        await asyncio.sleep(1801)
        assert (await web.post(PING, idle)).status == 404
        await asyncio.sleep(1700)
        web.tools.gates[1].set()
        await held
        await asyncio.sleep(1700)
        for session in (busy, listening):
            assert (await web.post(PING, session)).status == 200


@virtual
async def test_the_cap_counts_only_sessions_that_opened_and_last():
    async with serving(Tools(required_capabilities={"roots": {}}), max_sessions=1) as web:
        lacking = request("initialize", initialize()["params"] | {"capabilities": {}})
        for failing in (request("initialize"), lacking):
            reply = await web.post(failing)
            assert reply.error
            assert "mcp-session-id" not in reply.headers
        await web.open()
        full = await web.post(initialize())
        assert (full.status, "mcp-session-id" in full.headers) == (503, False)
        assert int(full.headers["retry-after"]) > 0
        await asyncio.sleep(1801)
        await web.open()


@virtual
async def test_a_client_can_store_only_so_much():
    async with serving(max_session_bytes=1000) as web:
        assert (await web.post(initialize(title="x" * 1000))).status == 413
        unstorable = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"x":1e999}}'
        assert (await web.post(unstorable)).status == 400
        session = await web.open()
        asked = [request("resources/subscribe", {"uri": str(n) * 400}, n) for n in range(4)]
        replies = await asyncio.gather(*(web.post(each, session) for each in asked[:3]))
        assert [reply.status for reply in replies] == [200, 200, 413]
        assert (await web.post(asked[3], session)).status == 413


@pytest.mark.parametrize(("declared", "unread"), [([("content-length", "6000")], 10), ([], 8)])
@virtual
async def test_an_oversized_body_is_not_read_whole(declared, unread):
    async with serving(Tools(limits=Limits(message_bytes=1000))) as web:
        reply = await Reply(web.app, "POST", [b" " * 600] * 10, [("host", "localhost"), *declared])
        assert (reply.status, len(reply.chunks)) == (413, unread)


@virtual
async def test_a_session_belongs_to_its_principal():
    async with serving() as web:
        session = await web.open(headers={"user": "ada"})
        for user in ("bob", ""):
            for verb in ("POST", "GET", "DELETE"):
                assert (await web.send(verb, PING, session | {"user": user})).status == 404
        reply = await web.post(call("whoami"), session)
        assert reply.result["structuredContent"] == {"principal": "ada"}


@virtual
async def test_an_idle_session_takes_under_a_kilobyte():
    async with serving() as web:
        await web.open()
        tracemalloc.start()
        for _ in range(300):
            await web.open()
        await settle()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held / 300 < 1024


@virtual
async def test_a_draining_call_still_gets_the_answer_that_it_waits_for():
    async with serving() as web:
        session = await web.open()
        reply = web.post(call("ask"), session)
        await settle()
        draining = asyncio.create_task(web.app.drain())
        await settle()
        await web.post({"jsonrpc": "2.0", "id": reply.messages[0]["id"], "result": {}}, session)
        await draining
        assert (await reply).result
