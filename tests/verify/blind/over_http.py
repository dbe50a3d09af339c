"""The Streamable HTTP transport: sessions up to 2025-11-25, stateless in 2026-07-28."""

import asyncio
import base64
import re

import dispatch
import messages
from exchange import Exchange
from faults import planted
from messages import LEGACY, MODERN, RpcError
from peers import Peer
from streams import Session, Stream

MAX_SESSIONS = 2000
LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
NAME_MEMBERS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
MODERN_STATUSES = {messages.METHOD_NOT_FOUND: 404, messages.MISSING_CAPABILITY: 400}

sessions = {}
streams_by_request_id = {}  # Only a fault uses this table.


class Refusal(Exception):
    def __init__(self, status, reason):
        self.status = status
        self.reason = reason


def check_origin(exchange):
    if not re.fullmatch(LOOPBACK, exchange.headers.get("host", "").lower()):
        raise Refusal(403, "Host not allowed")
    if planted("origin-checked-on-post-only") and exchange.method != "POST":
        return
    origin = exchange.headers.get("origin")
    if origin is not None and not re.fullmatch(f"https?://{LOOPBACK}", origin):
        raise Refusal(403, "Origin not allowed")


def check_legacy_version(exchange):
    if exchange.headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY:
        raise Refusal(400, "Unsupported MCP-Protocol-Version")


def session_of(exchange):
    check_legacy_version(exchange)
    session_id = exchange.headers.get("mcp-session-id")
    if session_id is None:
        raise Refusal(400, "Mcp-Session-Id is required")
    if session_id not in sessions:
        raise Refusal(400 if planted("ended-session-gives-400") else 404, "Unknown session")
    sessions[session_id] = sessions.pop(session_id)  # The least recently used comes first.
    return sessions[session_id]


def decoded_name(value):
    if value is None or not (value.isascii() and value.isprintable()):
        return None
    if encoded := re.fullmatch(r"=\?base64\?(.*)\?=", value):
        try:
            return base64.b64decode(encoded[1], validate=True).decode()
        except ValueError:
            return None
    return value


def check_modern_headers(headers, request):
    def must_match(name, in_header, in_body):
        if in_header is None or in_header != in_body:
            raise RpcError(messages.HEADER_MISMATCH, f"{name} is absent or differs from the body")

    meta = messages.meta_of(request)
    version = meta.get(messages.VERSION)
    if isinstance(version, str):
        must_match("MCP-Protocol-Version", headers.get("mcp-protocol-version"), version)
    dispatch.check_modern_meta(meta)
    must_match("Mcp-Method", headers.get("mcp-method"), request["method"])
    name = messages.params_of(request).get(NAME_MEMBERS.get(request["method"]))
    unchecked = planted("mcp-name-not-compared") and "mcp-name" in headers
    if isinstance(name, str) and not unchecked:
        must_match("Mcp-Name", decoded_name(headers.get("mcp-name")), name)


def lone_response(stream):
    """The response, if it is ready and nothing came before it."""
    sent = [event.message for event in stream.events if event.message]
    return sent[0] if stream.finished and len(sent) == 1 else None


async def post_modern(exchange, request):
    try:
        check_modern_headers(exchange.headers, request)
    except RpcError as error:
        unsupported = error.error["code"] == messages.UNSUPPORTED_VERSION
        if unsupported and planted("version-refusal-is-plain-text"):
            exchange.reply(400, b"Unsupported protocol version", "text/plain")
        else:
            exchange.reply(400, messages.encode(error.response(request["id"])))
        return
    stream, peer = Stream(), Peer(send_unrelated=None)
    try:
        dispatch.start(peer, request, True, stream.add)
        await asyncio.sleep(0)  # A handler that does not wait has now answered.
        if response := lone_response(stream):
            status = MODERN_STATUSES.get(response.get("error", {}).get("code"), 200)
            exchange.reply(status, messages.encode(response))
        else:
            await stream.serve(exchange, list(stream.events))
    finally:
        peer.close()  # In this era a disconnection cancels.


async def open_session(exchange, request):
    check_legacy_version(exchange)
    session, responses = Session(), []
    await dispatch.start(session.peer, request, False, responses.append).task
    if session.peer.version:
        if len(sessions) >= MAX_SESSIONS:
            sessions.pop(next(iter(sessions))).close()
        sessions[session.id] = session
        exchange.reply_headers["Mcp-Session-Id"] = session.id
    else:
        session.close()
    exchange.reply(200, messages.encode(responses[0]))


async def post_legacy(exchange, request):
    session = session_of(exchange)
    stream = session.open_stream()

    def deliver(message):
        target = stream
        if planted("responses-cross-sessions") and "method" not in message:
            target = streams_by_request_id.pop(message["id"], None)
        if target:
            target.add(message)

    call = dispatch.start(session.peer, request, False, deliver)
    if planted("responses-cross-sessions"):
        streams_by_request_id[call.id] = stream
    call.task.add_done_callback(lambda task: task.cancelled() and stream.finish())
    await asyncio.sleep(0)  # A handler that does not wait has now answered.
    if response := lone_response(stream):
        session.streams.remove(stream)
        exchange.reply(200, messages.encode(response))
        return
    await stream.serve(exchange, list(stream.events))
    if planted("disconnect-cancels") and not stream.finished:
        call.cancel()


async def post(exchange):
    if not (exchange.accepts("application/json") and exchange.accepts("text/event-stream")):
        raise Refusal(406, "Accept must list application/json and text/event-stream")
    media_type = exchange.headers.get("content-type", "").split(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Refusal(415, "Content-Type must be application/json")
    message = messages.decode(exchange.body)
    has_session = "mcp-session-id" in exchange.headers
    modern_header = exchange.headers.get("mcp-protocol-version") == MODERN
    modern = modern_header or messages.has_modern_meta(message)
    if messages.is_request(message):
        if modern:
            await post_modern(exchange, message)
        elif message["method"] == "initialize" and not has_session:
            await open_session(exchange, message)
        else:
            await post_legacy(exchange, message)
    elif modern:
        if "method" not in message:
            raise Refusal(400, f"A {MODERN} client sends no responses")
        exchange.reply(202)
    else:
        dispatch.accept(session_of(exchange).peer, message)
        if planted("posted-response-gets-200") and "method" not in message:
            exchange.reply(200, b'{"ok": true}')
        else:
            exchange.reply(202)


async def get(exchange):
    session = session_of(exchange)
    if not exchange.accepts("text/event-stream"):
        raise Refusal(406, "Accept must list text/event-stream")
    if "last-event-id" in exchange.headers:
        resumed = session.resume(exchange.headers["last-event-id"])
        if resumed is None:
            raise Refusal(400, "Unknown Last-Event-ID")
        stream, backlog = resumed
    else:
        dropped = any(not stream.exchange for stream in session.standalone_streams())
        if planted("get-reconnect-conflicts") and dropped:
            raise Refusal(409, "The session already has a stream")
        stream = session.open_stream(standalone=True)
        backlog = list(stream.events)
    await stream.serve(exchange, backlog)


async def route(exchange):
    check_origin(exchange)
    if exchange.target.split("?")[0] != "/mcp":
        raise Refusal(404, "The endpoint is /mcp")
    modern = exchange.headers.get("mcp-protocol-version") == MODERN
    if exchange.method == "POST":
        await post(exchange)
    elif exchange.method == "GET" and not modern:
        await get(exchange)
    elif exchange.method == "DELETE" and not modern:
        sessions.pop(session_of(exchange).id).close()
        exchange.reply(200)
    else:
        exchange.reply_headers["Allow"] = "POST" if modern else "GET, POST, DELETE"
        raise Refusal(405, "Method not allowed")


async def serve_connection(reader, writer):
    try:
        while True:
            exchange = Exchange(reader, writer)
            try:
                await exchange.read()
            except (ValueError, asyncio.LimitOverrunError):
                exchange.keep_alive = False
                exchange.write_head(400, {"Content-Length": 0})
                return
            try:
                await route(exchange)
            except Refusal as refusal:
                exchange.reply(refusal.status, refusal.reason.encode(), "text/plain")
            except RpcError as error:
                exchange.reply(400, messages.encode(error.response()))
            if not exchange.keep_alive:
                return
            await writer.drain()
    except (OSError, asyncio.IncompleteReadError):
        pass  # The client has gone.
    finally:
        writer.close()


async def serve(port):
    async with await asyncio.start_server(serve_connection, "127.0.0.1", port) as server:
        await server.serve_forever()
