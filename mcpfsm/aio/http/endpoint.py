"""What POST, GET and DELETE do, in each era."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.connection import Connection, ConnectionState
from ...core.message import Kind, Message
from ...core.parse import parse
from ...core.replica import ABOUT_A_REQUEST, may_change_snapshot, members_of
from ...core.server import ServerDispatcher
from ...core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN,
    UNSUPPORTED_VERSION,
    Json,
    member,
)
from ...core.wire import decode, encode, quote
from . import mirror
from .asgi import Headers, Refusal, Unavailable
from .catalog import Catalog
from .channel import Channel
from .exchange import Exchange
from .live_session import LiveSession
from .sessions import Sessions, require_known

if TYPE_CHECKING:
    from ..server import Server
    from ..tracing import Tracer

_SESSION, _VERSION = b"mcp-session-id", b"mcp-protocol-version"
_NO_SESSION = (
    "There is no Mcp-Session-Id header. Send the one that came with the initialize result."
)
_BAD_REQUEST_CODES = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION)
_BAD_REQUEST_RULES = ("request-meta", "initialize-first", "version-reject")


class Endpoint:
    """Each method ends its exchange, or raises a `Refusal` for the caller to send."""

    def __init__(
        self,
        server: Server,
        sessions: Sessions,
        session_bytes: int,
        tracer_for: Callable[[str], Tracer | None],
    ) -> None:
        self._server, self._sessions, self._tracer_for = server, sessions, tracer_for
        self._session_bytes = session_bytes
        self._catalog = Catalog(server)
        # What a message is can be told before it is known whose it is.
        self._nobody = Connection(server.config.role)
        self.has_sessions = bool(server.config.handshake_versions)
        self.draining = False
        #: The channels that serve one exchange each, with no session.
        self._lone: set[Channel] = set()
        self._lingering: set[asyncio.Task[None]] = set()

    def channels(self) -> list[Channel]:
        return [*self._lone, *self._sessions.live.values()]

    def announce(self, method: str, params: Json | None, principal: str | None) -> None:
        """Tell the clients that have a stream open to this worker."""
        if method == "notifications/tools/list_changed":
            self._catalog.forget()
        for channel in self._lone:
            channel.announce(method, params, principal)
        for session in self._sessions.live.values():
            if session.stream is not None:
                session.announce(method, params, principal)

    async def post(
        self, exchange: Exchange, headers: Headers, body: bytes, principal: str | None
    ) -> None:
        config = self._server.config
        value = decode(body, config.limits)
        session_id = headers.get(_SESSION) if self.has_sessions else None
        version = headers.get(_VERSION, b"").decode("latin-1")
        modern = version == MODERN or not (session_id or version in ("", *HANDSHAKE_VERSIONS))
        message = parse(self._nobody, CLIENT, value, None, modern)
        try:
            if not (exchange.takes_json or exchange.takes_stream):
                raise Refusal(406, "Accept application/json and text/event-stream.")
            if message.members and len(message.members) <= config.limits.in_flight:
                self._check_batch(message.members)
            if message.kind is Kind.MODERN_REQUEST:
                await self._check_modern(exchange, headers, message, principal)
                await self._serve_alone(exchange, message, value, body, principal, modern)
            elif session_id:
                session = await self._find(headers, principal)
                try:
                    await self._serve_in(session, exchange, message, value, body)
                finally:
                    self._sessions.release(session)
            elif message.kind is Kind.INITIALIZE:
                await self._initialize(exchange, message, value, body, principal)
            elif self.has_sessions and _would_pass(message) and not modern:
                raise Refusal(400, _NO_SESSION)
            else:
                await self._serve_alone(exchange, message, value, body, principal, modern)
        except Refusal as refusal:
            refusal.request_id = message.id
            raise

    async def get(self, exchange: Exchange, headers: Headers, principal: str | None) -> None:
        if not exchange.takes_stream:
            raise Refusal(406, "GET opens a stream, so accept text/event-stream.")
        self._require_running()
        session = await self._find(headers, principal)
        try:
            await session.open_stream(exchange)
            if self.draining:
                session.end_stream()
            await exchange.wait(exchange.finish)
        finally:
            if session.stream is exchange:
                session.end_stream()
            self._sessions.release(session)
        await exchange.conclude(200)

    async def delete(self, exchange: Exchange, headers: Headers, principal: str | None) -> None:
        session = await self._find(headers, principal)
        try:
            await session.delete()
        finally:
            self._sessions.release(session)
        await exchange.conclude(204)

    # With no session: 2026-07-28, and whatever a new dispatcher refuses.

    def _check_batch(self, members: list[Any]) -> None:
        """Inside a batch, a request would escape its headers, and a disconnect would not end it."""
        if any(parse(self._nobody, CLIENT, m).kind is Kind.MODERN_REQUEST for m in members):
            raise Refusal(400, f"A {MODERN} request needs a POST of its own.")

    async def _check_modern(
        self, exchange: Exchange, headers: Headers, message: Message, principal: str | None
    ) -> None:
        if MODERN not in self._server.config.versions:
            return  # Its error codes would keep a client from falling back.
        method, params = message.method, message.body
        annotations: mirror.Annotations = {}
        if method == "tools/call":
            annotations = await self._catalog.annotations(params.get("name"), principal)
        elif method == "subscriptions/listen" and not exchange.takes_stream:
            raise Refusal(406, "A listen is a stream, so accept text/event-stream.")
        mirror.check(mirror.mirrored(method, params, annotations), headers)

    async def _serve_alone(
        self,
        exchange: Exchange,
        message: Message,
        value: Any,
        body: bytes,
        principal: str | None,
        modern: bool,
    ) -> None:
        config = self._server.config
        self._require_running()
        if len(self._lingering) >= config.limits.in_flight:
            raise Unavailable("Too many handlers are still running. Try again.")
        dispatcher = ServerDispatcher(
            config, clock=asyncio.get_running_loop().time, principal=principal
        )
        tracer = self._tracer_for(f"exchange-{exchange.number}")
        if tracer:
            tracer.open()
        channel = Channel(self._server, dispatcher, principal, tracer)
        self._lone.add(channel)
        try:
            channel.receive(value, body, exchange, modern)
            if message.kind is Kind.MODERN_REQUEST:
                await exchange.wait(lambda: channel.cancel(message.id, exchange))
        except asyncio.CancelledError:
            channel.cancel(message.id, exchange)
            raise
        finally:
            self._dismiss(channel)
        await exchange.conclude(_status(message, exchange.answer), exchange.answer or b"")

    def _dismiss(self, channel: Channel) -> None:
        channel.end_trace()
        channel.discard()
        if not channel.has_handlers_running:
            self._lone.remove(channel)
            return
        # A notification's handler, or one that is slow to take its cancellation.
        task = asyncio.create_task(channel.handlers_done())
        self._lingering.add(task)
        task.add_done_callback(self._lingering.discard)
        task.add_done_callback(lambda _: self._lone.remove(channel))

    # In a session.

    async def _initialize(
        self, exchange: Exchange, message: Message, value: Any, body: bytes, principal: str | None
    ) -> None:
        self._require_running()
        self._require_room(_stored_size(message.body))
        session_id, session = self._sessions.begin(principal)
        headers = []
        try:
            session.receive(value, body, exchange)
            if session.dispatcher.state is ConnectionState.INITIALIZING:
                await self._sessions.admit(session)
                headers.append((_SESSION, session_id))
        finally:
            if not headers:
                session.end_trace()
            self._sessions.release(session)
        await exchange.conclude(_status(message, exchange.answer), exchange.answer or b"", headers)

    async def _find(self, headers: Headers, principal: str | None) -> LiveSession:
        session_id, sent = headers.get(_SESSION), headers.get(_VERSION)
        if not session_id:
            raise Refusal(400, _NO_SESSION)
        versions = self._server.config.handshake_versions
        if sent is not None and (version := sent.decode("latin-1")) not in versions:
            text = f"{mirror.VERSION} is {quote(version)}. Sessions use {', '.join(versions)}."
            raise Refusal(400, text)
        return await self._sessions.find(session_id, principal)

    async def _serve_in(
        self, session: LiveSession, exchange: Exchange, message: Message, value: Any, body: bytes
    ) -> None:
        await session.await_confirmation(value)
        require_known(session)
        if message.kind not in ABOUT_A_REQUEST:  # A call that is draining may need its answer.
            self._require_running()
        growth = _subscription_size(value)
        if growth:
            self._require_room(session.dispatcher.client_bytes() + session.reserved_bytes + growth)
        session.reserved_bytes += growth
        try:
            await session.deliver(value, body, exchange)
            if message.malformed is None and (message.id is not None or message.kind is Kind.BATCH):
                await exchange.wait()
            # Before the answer, since the client's next request may reach another worker.
            # Any other answer stands, even if the store has failed meanwhile.
            if may_change_snapshot(value):
                await session.save()
        finally:
            session.reserved_bytes -= growth
        answer = exchange.answer or b""
        is_plain_request = message.kind in (Kind.REQUEST, Kind.INITIALIZE)
        await exchange.conclude(200 if is_plain_request else _status(message, answer), answer)

    def _require_room(self, size: int) -> None:
        if size > self._session_bytes:
            text = f"A session keeps {self._session_bytes} bytes of its client's data at most."
            raise Refusal(413, text)

    def _require_running(self) -> None:
        if self.draining:
            raise Unavailable("This worker is shutting down. Try again.")


def _would_pass(message: Message) -> bool:
    """Whether a dispatcher with no handshake would let `message` by, with no error to show."""
    if message.kind is Kind.REQUEST:
        return message.method == "ping"
    return message.kind not in (Kind.MALFORMED, Kind.BATCH)


def _status(message: Message, answer: bytes | None) -> int:
    if message.malformed is not None:
        if not answer:  # JSON-RPC forbids a reply, but HTTP can still say what was wrong.
            raise Refusal(400, message.malformed.cause)
        return 400
    if not answer:
        return 202 if message.id is None else 200
    if message.kind is Kind.BATCH:
        return 200 if answer.startswith(b"[") else 400
    # The search spares nearly every result from being parsed again.
    error = member(json.loads(answer), "error") if b',"error":{' in answer else None
    if not error:
        return 200
    if (
        error["code"] in _BAD_REQUEST_CODES
        or member(error, "data").get("rule") in _BAD_REQUEST_RULES
    ):
        return 400
    return 404 if error["code"] == METHOD_NOT_FOUND else 200


def _stored_size(value: object) -> int:
    try:
        return len(encode(value))
    except ValueError:
        raise Refusal(400, "The message has a number that is too large to be stored.") from None


def _subscription_size(value: Any) -> int:
    return sum(
        _stored_size(member(each, "params").get("uri"))
        for each in members_of(value)
        if isinstance(each, dict) and each.get("method") == "resources/subscribe"
    )
