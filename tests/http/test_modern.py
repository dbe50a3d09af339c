"""2026-07-28, and what the two eras share."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfsm.aio.http import HttpApp
from mcpfsm.http import Headers, mirror
from tests.http.harness import (
    META,
    TOOLS_CHANGED,
    Reply,
    Tools,
    call,
    in_modern_form,
    initialize,
    request,
    serving,
    settle,
    virtual,
    with_progress,
)

LISTEN = request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
VERSION = "io.modelcontextprotocol/protocolVersion"
FUTURE = request("tools/list", {"_meta": {VERSION: "2099-01-01"}})
NO_ROOTS = {"name": "ask", "_meta": {"io.modelcontextprotocol/clientCapabilities": {}}}


@virtual
async def test_a_request_needs_no_session_and_gets_none():
    async with serving() as web:
        reply = await web.modern(call("echo", error={"code": -32601}), {"mcp-session-id": "any"})
        assert (reply.status, reply.result["resultType"]) == (200, "complete")
        assert "mcp-session-id" not in reply.headers


@pytest.mark.parametrize(
    ("message", "headers", "status", "code"),
    [
        (call("echo"), {"mcp-protocol-version": None}, 400, -32020),
        (call("echo"), {"mcp-protocol-version": "2025-11-25"}, 400, -32020),
        (call("echo"), {"mcp-method": None}, 400, -32020),
        (call("echo"), {"mcp-method": "TOOLS/CALL"}, 400, -32020),
        (call("echo"), {"mcp-name": None}, 400, -32020),
        (call("echo"), {"mcp-name": "=?base64?ZWNobw?="}, 400, -32020),
        (call("é"), {"mcp-name": "é"}, 400, -32020),
        (call("routed", region="eu"), {}, 400, -32020),
        (call("routed", region="eu"), {"mcp-param-region": "us"}, 400, -32020),
        (call("routed"), {"mcp-param-region": "us"}, 400, -32020),
        (FUTURE, {}, 400, -32020),
        (FUTURE, {"mcp-protocol-version": "2099-01-01"}, 400, -32022),
        (request("tools/list", {"_meta": {VERSION: None}}), {}, 400, -32602),
        (request("tools/call", NO_ROOTS), {}, 400, -32021),
        (request("ping"), {}, 404, -32601),
        (request("initialize"), {}, 404, -32601),
        (request("prompts/list"), {}, 404, -32601),
        (request("resources/read", {"uri": "b:c"}), {"mcp-name": "b:c"}, 200, -32602),
        (LISTEN, {"accept": "application/json"}, 406, -32600),
    ],
)
@virtual
async def test_refusals(message, headers, status, code):
    async with serving() as web:
        reply = await web.modern(message, headers)
        assert (reply.status, reply.error["code"], reply.messages[0]["id"]) == (status, code, 1)


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("eu", " eu\t"),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        ("", ""),
        (42, "42.0"),
        (True, "true"),
        (None, None),
        ("=?BASE64?ZXU=?=", "=?BASE64?ZXU=?="),
    ],
)
@virtual
async def test_headers_that_agree(value, header):
    async with serving() as web:
        assert (await web.modern(call("routed", region=value), {"mcp-param-region": header})).result


@given(st.text(st.characters(exclude_categories=())) | st.integers() | st.booleans())
def test_any_value_travels_as_text_and_is_recognised(value):
    (sent,) = mirror.headers_for({"Mcp-Param-X": value}).values()
    assert all(" " <= char <= "~" for char in sent)
    assert sent == sent.strip()
    assert mirror.mismatch({"Mcp-Param-X": value}, Headers({"mcp-param-x": sent})) is None


@virtual
async def test_a_repeated_header_is_a_mismatch():
    async with serving() as web:
        message, headers = in_modern_form(call("echo"))
        fields = [("host", "localhost"), ("mcp-name", "other"), *headers.items()]
        reply = await Reply(web.app, "POST", [json.dumps(message).encode()], fields)
        assert reply.error["code"] == -32020


@virtual
async def test_an_announced_change_of_schema_applies_at_once():
    async with serving() as web:
        assert (await web.modern(call("routed", region="eu"))).status == 400
        del web.tools.region["x-mcp-header"]
        web.tools.server.announce(TOOLS_CHANGED)
        assert (await web.modern(call("routed", region="eu"))).status == 200


@pytest.mark.parametrize("steps", [0, 1])
@virtual
async def test_a_disconnect_cancels_that_request_alone(steps):
    async with serving() as web:
        first, _ = (web.modern(with_progress(call("hold", tag=tag, steps=steps))) for tag in "ab")
        await settle()
        first.hang_up()
        await settle()
        assert (web.tools.running, web.tools.cancelled) == ({"b"}, {"a"})


@virtual
async def test_a_listen_is_acknowledged_and_kept_alive():
    async with serving() as web:
        reply = web.modern(LISTEN)
        await asyncio.sleep(31)
        web.tools.server.announce(TOOLS_CHANGED)
        await settle()
        assert reply.methods == ["notifications/subscriptions/acknowledged", TOOLS_CHANGED]
        assert reply.body.count(b"\n: keep-alive\n") == 2
        assert reply.headers["x-accel-buffering"] == "no"


@virtual
async def test_a_handler_waits_for_a_slow_reader():
    async with serving() as web:
        reply = web.modern(with_progress(call("echo", tag=1, steps=50, padding=100_000)))
        reply.reading.clear()
        await asyncio.sleep(60)
        assert web.tools.running == {1}
        reply.reading.set()
        assert len((await reply).messages) == 51


@virtual
async def test_a_listener_that_stops_reading_loses_its_stream():
    async with serving() as web:
        reply = web.modern(LISTEN)
        await settle()
        reply.reading.clear()
        for _ in range(30):
            web.tools.server.announce(TOOLS_CHANGED, {"padding": "." * 1_000_000})
            await settle()
        reply.reading.set()
        assert len((await reply).body) < 10_000_000


@virtual
async def test_a_server_of_one_era():
    async with serving(Tools(versions=[META[VERSION]])) as web:
        assert [(await web.send(verb)).status for verb in ("GET", "DELETE")] == [405, 405]
        refused = await web.post(initialize(), {"mcp-session-id": "any"})
        assert (refused.status, refused.error["code"]) == (400, -32022)
    async with serving(Tools(versions=["2025-11-25"])) as web:
        probe = await web.modern(request("server/discover"))
        assert (probe.status, probe.error["code"]) == (400, -32601)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:8000", "origin": "http://localhost:6274"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "MCP.example.com:8443", "origin": "https://app.example.com"}, 200),
        ({"host": "other.example.com"}, 403),
        ({"host": "localhost.example.com"}, 403),
        ({"host": ""}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://app.example.com"}, 403),
        ({"origin": "https://app.example.com:444"}, 403),
        ({"origin": "http://localhost:1@example.com"}, 403),
    ],
)
@virtual
async def test_host_and_origin(headers, status):
    allowed = {"allowed_hosts": ["mcp.example.com"], "allowed_origins": ["https://app.example.com"]}
    async with serving(**allowed) as web:
        assert (await web.modern(call("echo"), headers)).status == status
        assert (await web.post(initialize(), headers)).status == status


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_hosts": ["https://a.example"]},
        {"allowed_origins": ["a.example"]},
        {"idle_timeout": 0},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"is not|positive"):
        HttpApp(Tools().server, **options)


@virtual
async def test_draining_ends_streams_finishes_work_and_refuses_more():
    async with serving() as web:
        session = await web.open()
        stream, listen = web.send("GET", headers=session), web.modern(LISTEN)
        quick, slow = web.post(call("hold", tag=1), session), web.modern(call("hold", tag=2))
        await settle()
        draining = asyncio.create_task(web.app.drain())
        await settle()
        assert (stream.complete, listen.result["resultType"]) == (True, "complete")
        for late in (
            web.modern(call("echo")),
            web.post(call("echo"), session),
            web.post(initialize()),
        ):
            assert (await late).status == 503
        web.tools.gates[1].set()
        await draining
        assert (await quick).result
        assert ((await slow).error["code"], web.tools.cancelled) == (-32603, {2})


@virtual
async def test_a_request_cannot_hide_in_the_batch_of_a_session():
    async with serving() as web:
        hidden, _ = in_modern_form(LISTEN)
        assert (await web.post([hidden], await web.open("2025-03-26"))).status == 400
