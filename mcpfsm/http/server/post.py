"""What a POST does, in each era."""

import re
from contextlib import suppress
from typing import Any

from attrs import evolve

from ...core.config import ServerConfig
from ...core.connection import ConnectionState
from ...core.message import Kind, Message
from ...core.outbox import ErrorAnswer
from ...core.parse import is_modern
from ...core.replica import ABOUT_A_REQUEST, Replica
from ...core.rules.framing import jsonrpc, stdio_lines
from ...core.server import ServerDispatcher
from ...core.vocabulary import (
    MODERN,
    MODERN_VERSIONS,
    UNSUPPORTED_VERSION,
    Json,
    member,
    never_published,
)
from ...core.wire import encode_received, quote
from .. import mirror, rules
from ..headers import SESSION_ID, VERSION
from ..statuses import status_of
from .budget import cost_of
from .catalog import Catalog
from .channel import Channel, EndpointState
from .data_losses import DataUse
from .exchange import Exchange
from .live_session import Claim, LiveSession
from .refusal import Refusal, error_body
from .scheduler import Steps
from .sessions import Sessions

# Before Python 3.12, looking up a member of an enum costs as much as a call.
_MODERN_REQUEST, _BATCH = Kind.MODERN_REQUEST, Kind.BATCH
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
#: Text that is not JSON breaks the same rule on either transport, but the fix differs.
_NOT_JSON = evolve(stdio_lines, fix="Send one whole JSON-RPC message as the body of the POST.")
#: The messages whose whole effect is a change to the session, so that a repeat does no harm.
_CHANGE_THE_SESSION = (
    "notifications/initialized",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
)
_TOOLS_REMEMBERED = 1024


class Posts:
    """`serve` finishes its exchange, or raises a `Refusal` for the caller to send."""

    def __init__(self, state: EndpointState, sessions: Sessions, session_bytes: int) -> None:
        self._state, self._config = state, state.config
        self._sessions, self._session_bytes = sessions, session_bytes
        self._session_versions = state.config.handshake_versions
        self._anonymous_config = state.config
        if state.config._anonymous_needs_session and self._session_versions:
            self._anonymous_config = evolve(state.config, versions=self._session_versions)
        self.catalog = Catalog(state)
        # A message with no session means the same to every new dispatcher, so this one reads them
        # all, and a request that its headers rule out costs none of its own.
        self._reader = ServerDispatcher(state.config)
        #: The channels that serve one exchange each, with no session, and their exchanges.
        self.sessionless: dict[Channel, Exchange] = {}
        #: The channels whose reply is complete while the host still works on their message.
        self._outlasting_reply: set[Channel] = set()
        #: The hashes of the names of the tools that have run here under a claim.
        self._tools_seen: set[int] = set()

    def serve(self, exchange: Exchange) -> Steps[None]:
        session_id = exchange.session_id if self._session_versions else None
        version = exchange.version
        if not session_id or not (version is None or version in self._session_versions):
            message = self._parse(exchange, self._reader, version, bool(session_id))
            if message.kind is _MODERN_REQUEST:
                yield from self._serve_modern(exchange, message)
            elif session_id:
                raise self.unsupported_in_session(version)
            elif message.kind is Kind.INITIALIZE:
                yield from self._initialize(exchange, message, version)
            else:
                self._check_sessionless(message, version)
                yield from self._serve_sessionless(exchange, message, version in MODERN_VERSIONS)
            return
        # The session comes first, so that no body is parsed for one that does not exist.
        session = yield from self._sessions.find(session_id, exchange.principal)
        try:
            message = self._parse(exchange, session.dispatcher, version, True)
            if message.kind is _MODERN_REQUEST:
                yield from self._serve_modern(exchange, message)
            else:
                yield from self._serve_in(session, exchange, message)
        finally:
            session.release()

    def unsupported_in_session(self, version: str | None) -> Refusal:
        cause = f"{VERSION} is {quote(version)}. Sessions use {', '.join(self._session_versions)}."
        return Refusal(rules.VERSION_HEADER, cause)

    def _parse(
        self, exchange: Exchange, reader: ServerDispatcher, version: str | None, has_session: bool
    ) -> Message:
        modern = is_modern(None, {}, version, has_session)  # As far as the headers tell.
        message = reader.parse(exchange.body, exchange=exchange, modern=modern)
        exchange.request_id = message.id
        if exchange.receipts is not None:
            exchange.message = message
            exchange.session = None if reader is self._reader else reader.session
        if message.members and len(message.members) <= self._config.limits.in_flight:
            # Inside a batch, it would escape its headers, and a disconnect would not end it.
            kinds = (reader.parse(each).kind for each in message.members if isinstance(each, dict))
            if _MODERN_REQUEST in kinds:
                raise Refusal(rules.SINGLE_REQUEST, f"The batch holds a {MODERN} request.")
        return message

    # With no session: 2026-07-28, and whatever a new dispatcher refuses.

    def _serve_modern(self, exchange: Exchange, message: Message) -> Steps[None]:
        self._charge_budgets(exchange)
        exchange.keep_alive_until_answered()
        # A server without that revision must not use its error codes, or clients do not fall back.
        if MODERN in self._config_for(exchange).versions:
            method, params, role = message.method, message.body, self._config.role
            if method in role.open_ended and not exchange.takes_stream:
                raise Refusal(rules.ACCEPT_HEADER, "A listen is an event stream.")
            _check_headers(exchange, mirror.mirrored(method, params, {}, role))
            if method == "tools/call" and isinstance(name := params.get("name"), str):
                annotations = yield from self.catalog.annotations_for(exchange, name)
                if annotations:
                    _check_headers(exchange, mirror.mirrored(method, params, annotations))
        if not exchange.dropped:
            yield from self._serve_sessionless(exchange, message, True)

    def _config_for(self, exchange: Exchange) -> ServerConfig:
        return self._config if exchange.principal else self._anonymous_config

    def _check_sessionless(self, message: Message, version: str | None) -> None:
        """Refuse what is of neither era, unless the dispatcher has an error of its own for it."""
        if message.kind in (Kind.MALFORMED, Kind.BATCH):
            return
        if version is None and not self._session_versions and message.id is not None:
            raise Refusal(rules.HEADER_MATCH, f"Header mismatch: {VERSION} is missing.")
        if version is not None and version not in self._config.versions:
            raise self._unsupported(version)
        needs_session = message.kind is not Kind.REQUEST or message.method == "ping"
        if self._session_versions and version not in MODERN_VERSIONS and needs_session:
            raise session_required()

    def _unsupported(self, version: str) -> Refusal:
        versions = self._config.versions
        cause = f"{VERSION} is {quote(version)}. This server supports {', '.join(versions)}."
        if MODERN not in versions:
            return Refusal(rules.VERSION_HEADER, cause)
        data = {"supported": [MODERN], "requested": version[:80]}
        return Refusal(rules.VERSION_HEADER, cause, code=UNSUPPORTED_VERSION, data=data)

    def _serve_sessionless(self, exchange: Exchange, message: Message, modern: bool) -> Steps[None]:
        state = self._state
        if message.kind is not _MODERN_REQUEST:
            self._charge_budgets(exchange)
        state.require_running()
        if len(self._outlasting_reply) >= self._config.limits.in_flight:
            raise Refusal(rules.BUSY, "Too many handlers are still running.")
        dispatcher = Replica(
            self._config_for(exchange), clock=state.scheduler.clock, principal=exchange.principal
        )
        dispatcher.session._stop_keeping_data()
        tracer = state.tracer_for and state.tracer_for(f"exchange-{exchange.number}")
        if tracer:
            tracer.open()
        channel = Channel(state, dispatcher, tracer or None, self._end_sessionless)
        channel.retain()
        self.sessionless[channel] = exchange
        try:
            channel.receive(message, exchange.take_body(), exchange, modern)
            if message.kind is _MODERN_REQUEST:
                exchange.on_drop = lambda: channel.cancel(exchange)
                yield exchange.answered
            _finish(exchange, message)
        finally:
            channel.end_trace()
            self._outlasting_reply.add(channel)
            channel.release()

    def stop(self, channel: Channel, reason: str) -> None:
        """Let a sessionless request drain. Its `Session` is in no store, and ends with it."""
        if channel.has_delivered_request:
            channel.end(reason, self.sessionless[channel], drain=None)
        else:
            channel.shutdown(reason)

    def _end_sessionless(self, channel: Channel) -> None:
        """A session that a handler has seen is closed, so that what it took can be released."""
        is_unclosed = channel.has_delivered_request and not channel.is_ended_here
        if is_unclosed and self._state.is_closing_observed(is_sessionless=True):
            channel.retain()
            channel.end("the request is over", self.sessionless[channel])
            channel.release()
        else:
            del self.sessionless[channel]
            self._outlasting_reply.discard(channel)
            channel.discard()

    # In a session.

    def _initialize(self, exchange: Exchange, message: Message, version: str | None) -> Steps[None]:
        # The header is meant for later requests, and the body negotiates. So any revision that
        # exists or may come to exist passes, and a newer client gets our counter-offer.
        if version is not None and (not _DATE.fullmatch(version) or never_published(version)):
            raise self._unsupported(version)
        self._state.require_running()
        self._charge_budgets(exchange)
        self._require_session_room(_stored_size(message.body))
        session_id, session = self._sessions.begin(exchange.principal)
        session.losses.begin_request()
        headers = []
        try:
            exchange.may_stream = False  # The headers have to wait for the session's id.
            session.receive(message, exchange.take_body(), exchange)
            if session.dispatcher.state is ConnectionState.INITIALIZING:
                yield from self._sessions.add_to_store(session)
                headers.append((SESSION_ID.lower(), session_id))
        finally:
            if not headers:
                session.end_trace()
                if session.dispatcher.state is not ConnectionState.DISCONNECTED:
                    session.end("the session could not be stored", exchange)
            session.release()
        exchange.finish(_status(exchange.answer), exchange.answer or b"", headers)

    def _serve_in(self, session: LiveSession, exchange: Exchange, message: Message) -> Steps[None]:
        parts, claim = _parts_of(message), None
        # An answer, a cancel or progress is taken even when busy, since it lets work finish.
        starts_work = message.kind not in ABOUT_A_REQUEST
        if starts_work:
            self._state.require_running()
            self._charge_budgets(exchange, session)
            if message.id is not None or any(map(_is_request, message.members or ())):
                exchange.keep_alive_until_answered()
            yield from session.wait_for_initialized(message)
            if self._sessions.is_shared and self._needs_claim(session, parts):
                claim = yield from session.claim()
        growth = sum(_stored_size(p.get("uri")) for m, p in parts if m == "resources/subscribe")
        session.reserved_bytes += growth
        try:
            if starts_work:  # Either may have changed during the waits above.
                session.require_known()
                self._state.require_running()
            if growth:
                self._require_session_room(
                    session.dispatcher.client_bytes() + session.reserved_bytes
                )
            use = session.losses.begin_request()
            if not (yield from self._sessions.forward(session, message, exchange.body)):
                yield from self._deliver(session, exchange, message, use, claim)
            # Before the answer, since the client's next request may reach another worker.
            if any(method in _CHANGE_THE_SESSION for method, _ in parts):
                yield from session.save()
            elif session.dispatcher.has_unsaved_elicitations:
                with suppress(Refusal):  # The request was served, and the session goes on trying.
                    yield from session.save()
            if exchange.answer != b"":  # A cancelled request has no answer to hold back.
                yield from session.store_data(use)
        except Exception:
            if claim is not None:
                claim.give_back()
            raise
        finally:
            session.reserved_bytes -= growth
        if claim is not None and len(self._tools_seen) < _TOOLS_REMEMBERED:
            self._tools_seen.update(_tools_in(parts))
        if message.kind in (Kind.REQUEST, Kind.INITIALIZE):
            exchange.finish(200, exchange.answer or b"")
        else:
            _finish(exchange, message)

    def _needs_claim(self, session: LiveSession, parts: list[tuple[Any, Json]]) -> bool:
        """A claim costs two more calls to the store, so it is taken only where data may change."""
        if session.dispatcher.state is ConnectionState.INITIALIZING:
            return any(method == "notifications/initialized" for method, _ in parts)
        uses_data = self._state.uses_session_data or session.dispatcher.session._data
        if uses_data:
            return any(method != "ping" for method, _ in parts)
        # A tool that has not run here may be the first to use `session.data`.
        has_room = len(self._tools_seen) < _TOOLS_REMEMBERED
        return has_room and not self._tools_seen.issuperset(_tools_in(parts))

    def _deliver(
        self,
        session: LiveSession,
        exchange: Exchange,
        message: Message,
        use: DataUse,
        claim: Claim | None,
    ) -> Steps[None]:
        was_handled = session.transition_handled
        yield from session.receive_request(message, exchange, use)
        if session.transition_handled is not was_handled and session.transition_handled:
            yield session.transition_handled
            if claim is not None:
                claim.give_back()
        elif claim is not None:
            claim.give_back_soon(exchange.answered)
        expects_answer = message.id is not None or message.kind is _BATCH
        if expects_answer and message.malformed is None and not session.is_closed:
            yield exchange.answered

    def _charge_budgets(self, exchange: Exchange, session: LiveSession | None = None) -> None:
        """Count a request that starts work against the budgets, if they have room for it."""
        budget, size = self._state.budget, exchange.body_bytes
        budget.require_room(size, own_share=size)
        if session is None:
            exchange.charge(cost_of(exchange.body), (budget,))
        else:
            session.budget.require_room(size)
            exchange.charge(cost_of(exchange.body), (budget, session.budget))

    def _require_session_room(self, size: int) -> None:
        if size > self._session_bytes:
            cause = f"A session keeps {self._session_bytes} bytes of its client's data at most."
            raise Refusal(rules.SESSION_SIZE, cause)


def session_required() -> Refusal:
    return Refusal(rules.SESSION_REQUIRED, f"There is no {SESSION_ID} header.")


def _check_headers(exchange: Exchange, values: Json) -> None:
    if cause := mirror.mismatch(values, exchange.headers):
        raise Refusal(rules.HEADER_MATCH, f"Header mismatch: {cause}")


def _finish(exchange: Exchange, message: Message) -> None:
    """Reply to anything but a plain request in a session."""
    answer = exchange.answer or b""
    if message.malformed is not None:
        if isinstance(answer, ErrorAnswer) and answer.rule is stdio_lines:
            answer = error_body(_NOT_JSON.error(message.malformed.cause), message.id)
        # Where JSON-RPC forbids an answer, HTTP can still say what was wrong.
        exchange.finish(400, answer or error_body(jsonrpc.error(message.malformed.cause)))
    elif not answer:
        exchange.finish(202 if message.id is None else 200)
    elif message.kind is _BATCH:
        exchange.finish(200 if answer.startswith(b"[") else 400, answer)
    else:
        exchange.finish(_status(answer), answer)


def _status(answer: bytes | None) -> int:
    return status_of(answer.code, answer.rule) if isinstance(answer, ErrorAnswer) else 200


def _parts_of(message: Message) -> list[tuple[Any, Json]]:
    """The method and params of the message, or of each one in a batch."""
    if message.members is None:
        return [] if message.is_response else [(message.method, message.params)]
    members = (each for each in message.members if isinstance(each, dict))
    return [(each.get("method"), member(each, "params")) for each in members]


def _tools_in(parts: list[tuple[Any, Json]]) -> list[int]:
    """The hash of each name, since a client can make a name as long as it likes."""
    names = (params.get("name") for method, params in parts if method == "tools/call")
    return [hash(name) for name in names if isinstance(name, str)]


def _is_request(part: object) -> bool:
    return isinstance(part, dict) and "method" in part and "id" in part


def _stored_size(value: object) -> int:
    return len(encode_received(value))
