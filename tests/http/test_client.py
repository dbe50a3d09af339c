"""The client, against our server and against scripted ones, on loopback."""

import asyncio
import inspect
import json
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

from mcpfsm import Limits
from mcpfsm.aio import Client, ConnectionClosed, RequestTimeout, RpcError
from mcpfsm.aio.http import HttpApp
from tests.http.harness import LEGACY, MODERN, TOOLS_CHANGED, UPDATED, Tools, real

BOTH_ERAS = pytest.mark.parametrize("version", [LEGACY, MODERN])


@asynccontextmanager
async def hosting(app, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            app, log_config=None, ws="none", timeout_graceful_shutdown=1, **options
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await serving


class Restartable:
    """Our server, which notes each request and can lose its memory."""

    def __init__(self, **options):
        self.tools, self.seen = Tools(**options), []
        self.app = HttpApp(self.tools.server)

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.seen.append((scope["method"], dict(scope["headers"])))
            await self.app(scope, receive, send)

    async def restart(self):
        old, self.app = self.app, HttpApp(self.tools.server)
        await old.drain()


def scripted(reply):
    """A handshake-era server. `reply(request, message)` may answer in its place."""

    async def endpoint(request):
        message = await request.json() if request.method == "POST" else {}
        response = reply(request, message)
        if response := await response if inspect.isawaitable(response) else response:
            return response
        if message.get("method") == "initialize":
            result = {"protocolVersion": LEGACY, "capabilities": {"tools": {}}, "serverInfo": {}}
            return JSONResponse(answer(message, result), headers={"mcp-session-id": "s"})
        if "id" in message:
            return JSONResponse(answer(message, {}))
        return Response(status_code=202 if message else 405)

    return Starlette(routes=[Route("/mcp", endpoint, methods=["GET", "POST", "DELETE"])])


def answer(message, result):
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def events(text):
    return Response(text, media_type="text/event-stream")


async def use(client, name, on_progress=None, timeout=None, **arguments):
    params = {"name": name, "arguments": arguments}
    result = await client.request("tools/call", params, on_progress=on_progress, timeout=timeout)
    return result["structuredContent"]


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


async def no_roots(params):
    return {"roots": []}


@BOTH_ERAS
@real
async def test_calls_progress_questions_and_cancels(version):
    host, steps, mistakes = Restartable(versions=[version]), [], []
    options = {"handlers": {"roots/list": no_roots}, "on_violation": mistakes.append}
    async with hosting(host) as url, Client(url, headers={"X-Key": "k"}, **options) as client:
        assert client.agreement.version == version
        assert await use(client, "é\n", steps.append, steps=2) == {"steps": 2}
        assert await use(client, "ask") == {"where": {"roots": []}}
        held = asyncio.create_task(use(client, "hold", tag=1))
        await eventually(lambda: host.tools.running)
        held.cancel()
        await eventually(lambda: host.tools.cancelled == {1})
        with pytest.raises(RpcError, match="no such resource"):
            await client.request("resources/read", {"uri": "b:c"})
    assert (len(steps), mistakes) == (2, [])
    assert all(headers[b"x-key"] == b"k" for _, headers in host.seen)
    assert host.seen[-1][0] == ("DELETE" if version == LEGACY else "POST")


@real
async def test_a_header_mismatch_is_put_right_by_listing_the_tools():
    host = Restartable()
    async with hosting(host) as url, Client(url) as client:
        assert await use(client, "routed", region=" eu") == {"region": " eu"}
        assert host.seen[-1][1][b"mcp-param-region"] == b"=?base64?IGV1?="
        host.tools.region["type"] = "number"
        assert (await client.request("tools/list", {"cursor": "2"}))["tools"] == []


@real
async def test_calls_that_meet_404_share_one_new_session():
    host = Restartable()
    async with hosting(host) as url, Client(url, versions=[LEGACY]) as client:
        await host.restart()
        results = await asyncio.gather(*(use(client, "echo", n=n) for n in range(5)))
        assert results == [{"n": n} for n in range(5)]
    assert sum(b"mcp-session-id" not in headers for _, headers in host.seen) == 2


@BOTH_ERAS
@pytest.mark.parametrize("gap", ["restart", "lost announcements"])
@real
async def test_a_subscription_outlasts_a_gap_and_reports_what_may_have_changed(version, gap):
    host, heard = Restartable(), []

    def hear(event):
        heard.append(event)
        if len(heard) == 1:  # The report says to read again, so no later change may be missed.
            host.tools.server.announce(UPDATED, {"uri": "a:1/below"})

    async with (
        hosting(host) as url,
        Client(url, versions=[version], on_notification=hear) as client,
        client.subscription("a:1"),
    ):
        if gap == "restart":
            await host.restart()
        else:
            host.app._runner.on_announcements_lost()
        await eventually(lambda: len(heard) > 2)
    assert [(event.method, event.params.get("uri")) for event in heard[:3]] == [
        (TOOLS_CHANGED, None),
        (UPDATED, "a:1"),
        (UPDATED, "a:1/below"),
    ]


@pytest.mark.parametrize(
    "refusal",
    [
        Response(status_code=400),
        Response("<html>", status_code=404),
        Response(status_code=405),
        JSONResponse(
            {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No."}}, 400
        ),
        events(""),
    ],
)
@real
async def test_the_probe_falls_back(refusal):
    app = scripted(lambda _, message: message.get("method") == "server/discover" and refusal)
    async with hosting(app) as url, Client(url, probe_timeout=600) as client:
        assert client.agreement.version == LEGACY


@real
async def test_a_closed_stream_is_resumed_from_its_last_event():
    asked = {}

    def reply(request, message):
        if message.get("method") == "tools/list":
            asked.update(message)
            return events("id: 1\nretry: 20\ndata:\n\n")
        resumed = {
            "1": "id: 2\n\n",
            "2": f"data: {json.dumps(asked and answer(asked, {'n': 3}))}\n\n",
        }
        text = resumed.get(request.headers.get("last-event-id"))
        return text and events(text)

    async with hosting(scripted(reply)) as url, Client(url, versions=[LEGACY]) as client:
        assert await client.request("tools/list") == {"n": 3}


@pytest.mark.parametrize(
    ("response", "text"),
    [
        (Response(status_code=503), "HTTP 503"),
        (JSONResponse({"error": {"code": 1, "message": "\x1b[2J"}}, 401), r"HTTP 401: \\x1b\[2J"),
        (Response(status_code=404), "no longer knows the session"),
        (Response(status_code=202), "before it had answered"),
        (Response('"text"'), "before it had answered"),
        (events("data: {\n\n"), "before it had answered"),
        (Response(status_code=307, headers={"location": "http://127.0.0.1:0/"}), "HTTP 307"),
    ],
)
@real
async def test_a_failed_exchange_fails_its_request_alone(response, text):
    app = scripted(lambda _, message: message.get("method") == "tools/list" and response)
    async with hosting(app) as url, Client(url, versions=[LEGACY]) as client:
        with pytest.raises(ConnectionClosed, match=text):
            await client.request("tools/list")
        assert await client.request("ping") == {}


@pytest.mark.parametrize(
    ("layout", "charset"),
    [
        ("\ufeffdata: {}\n\n", "utf-8"),
        ("data: {}\n\n", "iso-8859-1"),
        ("data: {}\n\n", "utf-16"),
        (": hello\r\n\r\nevent: message\r\ndata: {}\r\n\r\n", "utf-8"),
        ("id: 1\ndata:\n\ndata: {}\n", "utf-8"),
        ("data: {}", "utf-8"),
    ],
)
@real
async def test_an_event_stream_is_read_as_servers_really_send_it(layout, charset):
    def reply(_, message):
        if message.get("method") == "tools/list":
            text = layout.format(json.dumps(answer(message, {"text": "é✓"}), ensure_ascii=False))
            chunks = [bytes([byte]) for byte in text.encode()]
            headers = {"content-type": f"text/event-stream; charset={charset}"}
            return StreamingResponse(chunks, headers=headers)
        return None

    async with hosting(scripted(reply)) as url, Client(url, versions=[LEGACY]) as client:
        assert await client.request("tools/list") == {"text": "é✓"}


@real
async def test_an_event_past_the_limit_fails_its_request_and_is_not_asked_for_again():
    stream = events(f"id: 1\ndata:\n\ndata: {'x' * 600_000}\n\n")
    app = scripted(lambda _, message: message.get("method") == "tools/list" and stream)
    options = {"versions": [LEGACY], "limits": Limits(message_bytes=500_000)}
    async with hosting(app) as url, Client(url, **options) as client:
        with pytest.raises(ConnectionClosed, match="500000 byte limit"):
            await client.request("tools/list")


@pytest.mark.parametrize(("status", "calls_that_fail"), [(410, 0), (400, 1)])
@real
async def test_other_statuses_for_a_dead_session_lead_to_a_new_one(status, calls_that_fail):
    sessions, calls = [], []

    def reply(request, message):
        if message.get("method") == "initialize":
            sessions.append("new")
        elif message.get("method") == "tools/list":
            calls.append(message)
        return sessions[-1] == "dead" and Response(status_code=status)

    async with hosting(scripted(reply)) as url, Client(url, versions=[LEGACY]) as client:
        await client.request("ping")
        sessions[-1] = "dead"
        for _ in range(calls_that_fail):
            with pytest.raises(ConnectionClosed, match="HTTP 400"):
                await client.request("tools/list")
        assert await client.request("tools/list") == {}
    assert (sessions, len(calls)) == (["dead", "new"], 2)


@pytest.mark.slow
@real
async def test_a_flood_of_pings_is_answered_on_a_few_connections():
    ports, answered = set(), set()

    def reply(request, message):
        if "result" in message:
            ports.add(request.client.port)
            answered.add(message["id"])
        elif message.get("method") == "tools/list":
            pings = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in range(300)]
            messages = [*pings, answer(message, {})]
            return events("".join(f"data: {json.dumps(each)}\n\n" for each in messages))
        return None

    async with hosting(scripted(reply)) as url, Client(url, versions=[LEGACY]) as client:
        assert await client.request("tools/list") == {}
        await eventually(lambda: len(answered) == 300)
    assert len(ports) < 100


@real
async def test_calls_at_once_all_run_at_once_and_share_their_cookies():
    cookies, everybody = [], asyncio.Barrier(30)

    async def reply(request, message):
        if message.get("method") == "notifications/initialized":
            return Response(status_code=202, headers={"set-cookie": "worker=7"})
        if message.get("method") == "tools/list":
            cookies.append(request.cookies)
            await everybody.wait()
        return None

    async with hosting(scripted(reply)) as url, Client(url, versions=[LEGACY]) as client:
        await asyncio.gather(*(client.request("tools/list") for _ in range(30)))
    assert cookies == [{"worker": "7"}] * 30


@BOTH_ERAS
@real
async def test_a_timeout_leaves_the_client_usable_and_nothing_running(version):
    host = Restartable()
    async with hosting(host) as url, Client(url, versions=[version]) as client:
        with pytest.raises(RequestTimeout):
            await use(client, "hold", timeout=0.3, tag=1)
        await eventually(lambda: not host.tools.running)
        assert await use(client, "echo") == {}


@pytest.mark.parametrize("route", [Route, Mount])
@real
async def test_it_mounts_in_starlette_with_its_hooks(route):
    tools, hooks = Tools(), []
    tools.server.on_startup(lambda: hooks.append("up"))
    tools.server.on_shutdown(lambda: hooks.append("down"))
    app = HttpApp(tools.server)
    host = Starlette(routes=[route("/mcp", app)], lifespan=app.lifespan)
    async with hosting(host) as url, Client(url) as client:
        assert await use(client, "echo") == {}
    assert hooks == ["up", "down"]


@real
async def test_it_runs_its_hooks_as_an_application_of_its_own():
    tools, hooks = Tools(), []
    tools.server.on_shutdown(lambda: hooks.append("down"))
    async with hosting(HttpApp(tools.server)) as url, Client(url) as client:
        assert await use(client, "echo") == {}
    assert hooks == ["down"]


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("ftp://localhost", {}),
        ("http://", {}),
        ("http://localhost:x", {}),
        ("http://localhost", {"a b": "c"}),
        ("http://localhost", {"a": "secret\r\nb: c"}),
    ],
)
def test_what_cannot_be_sent_is_refused_at_once(url, headers):
    with pytest.raises(ValueError, match=r"URL|header") as caught:
        Client(url, headers=headers)
    assert "secret" not in str(caught.value)
