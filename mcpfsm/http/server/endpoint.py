"""An MCP endpoint for any web framework: requests go in, and events and replies come out."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count

from ...core.config import ServerConfig
from ...core.methods import LISTEN_FILTERS, RESOURCE_UPDATED
from ...core.receipts import Outcome
from ...core.subscriptions import check_announcement
from ...core.violation import LocalProtocolError
from ...core.vocabulary import INTERNAL_ERROR, Json, RequestId, is_id
from ...core.wire import Malformed, decode
from .. import rules
from ..headers import SESSION_ID, VERSION, Headers
from .access import AccessDenied, refusal_for
from .budget import SMALL_BODY_BYTES, MemoryBudget
from .change_log import Audience, Change
from .channel import Channel, Delivery, EndpointState
from .data_losses import DataUse
from .exchange import Exchange
from .live_session import LiveSession
from .origins import AllowList
from .post import Posts, session_required
from .receipts import REFUSED_BODY, ExchangeReceipts
from .refusal import Refusal, error_body
from .scheduler import Scheduler, Steps, logger
from .sessions import Sessions
from .store import StoreCall
from .tracing import TracedExchange, Tracer

#: How long a body may stall, even before its first byte. Until then it counts against the budget.
BODY_TIMEOUT_SECONDS = 60.0
_BYTES_IN_FLIGHT = 256 * 1024 * 1024
#: With neither a session nor a version of 2026-07-28, a POST can only be served as `initialize`.
_OPENING_BODY_BYTES = 1024 * 1024


class Endpoint:
    """Streamable HTTP in both eras, with no I/O.

    Pass each request to `open` and its body to `receive`, and write what its `Exchange` gives you.
    Those calls only queue work. It is done by `tick`, so call that after any other call, and
    at `deadline`, until it returns nothing.

    Nothing here is thread-safe. A threaded host holds one lock around every use of the endpoint, of
    its exchanges and deliveries, and of their dispatchers and sessions. No call ever blocks.

    `worker_name`, `tracer_for` and `reports_closed` are for `HttpApp`.
    """

    def __init__(
        self,
        config: ServerConfig,
        *,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        idle_timeout: float = 30 * 60,
        max_sessions: int = 100_000,
        max_session_bytes: int = 16 * 1024,
        max_bytes_in_flight: int | None = None,
        clock: Callable[[], float] = time.monotonic,
        worker_name: str | None = None,
        tracer_for: Callable[[str | None], Tracer] | None = None,
        reports_closed: Callable[[bool], bool] = lambda is_sessionless: True,
    ) -> None:
        if max_bytes_in_flight is None:
            max_bytes_in_flight = max(_BYTES_IN_FLIGHT, 8 * config.limits.message_bytes)
        if not (0 < idle_timeout < math.inf and min(max_sessions, max_session_bytes) > 0):
            raise ValueError("idle_timeout, max_sessions and max_session_bytes are positive.")
        if max_bytes_in_flight < SMALL_BODY_BYTES:
            raise ValueError(f"max_bytes_in_flight is not below {SMALL_BODY_BYTES}.")
        self.config = config
        self._allowed = AllowList(allowed_hosts, allowed_origins)
        self._scheduler = Scheduler(clock)
        self._budget = MemoryBudget("worker", max_bytes_in_flight)
        self._state = EndpointState(
            config, self._scheduler, self._budget, tracer_for, reports_closed
        )
        self._sessions = Sessions(self._state, idle_timeout, max_sessions, worker_name)
        if worker_name is None:
            self._state.changes.advance(0)
        self._posts = Posts(self._state, self._sessions, max_session_bytes)
        self._receipts = ExchangeReceipts(config, clock)
        self._session_versions = config.handshake_versions
        self._verbs = ("POST", "GET", "DELETE") if self._session_versions else ("POST",)
        self._opening_bytes = max(_OPENING_BODY_BYTES, 8 * max_session_bytes)
        self._numbers = count(1)
        self._new_exchange = partial(TracedExchange, tracer_for(None)) if tracer_for else Exchange
        #: Opened since the last tick. Most have their whole body by the next, and need no timer.
        self._just_opened: list[Exchange] = []

    # Requests.

    def open(
        self,
        verb: str,
        headers: Mapping[str, str] | Iterable[tuple[str, str]],
        principal: str | None = None,
    ) -> Exchange:
        """Begin an exchange. If its headers rule it out, it is `finished`, and wants no body."""
        headers = headers if type(headers) is Headers else Headers(headers)
        exchange = self._new_exchange(next(self._numbers), verb, headers, self._scheduler)
        exchange.principal = principal
        if self.config._watchers:
            exchange.receipts, exchange.opened_at = [], self._scheduler.clock()
        try:
            self._check_head(exchange)
        except Refusal as refusal:
            self._refuse(exchange, refusal)
        self._just_opened.append(exchange)
        return exchange

    def deny(self, exchange: Exchange, denial: AccessDenied) -> None:
        """Turn the caller away, in place of receiving the body. An earlier refusal stands."""
        if exchange.wants_body:
            self._refuse(exchange, refusal_for(denial))
        elif not exchange.finished:
            raise RuntimeError("This request is being served. Deny one before its body is in.")

    def receive(self, exchange: Exchange, data: bytes, more: bool = False) -> None:
        """Take the request's body, which may be empty. With `more`, `data` is only a part of it."""
        if not exchange.wants_body:
            return
        if not (exchange.principal is None or isinstance(exchange.principal, str)):
            raise TypeError(
                f"A principal is a str or None, not {type(exchange.principal).__name__}."
            )
        try:
            self._check_size(exchange, exchange.body_bytes + len(data))
        except Refusal as refusal:
            self._refuse(exchange, refusal)
            return
        exchange.add_to_body(data, self._budget)
        if more:
            self._restart_body_timer(exchange)
        else:
            exchange.complete_body()
            self._scheduler.start(self._serve(exchange), exchange.context)

    def disconnect(self, exchange: Exchange) -> None:
        """The client has gone. For an exchange that has finished, this changes nothing."""
        if exchange.wants_body:
            exchange.abandon_body()
        if not exchange.finished:
            exchange.drop()

    def announce(
        self, method: str, params: Json | None = None, *, principal: str | None = None
    ) -> None:
        """Tell the clients that asked to hear it, or only `principal`.

        A session with no stream open is told of a change when it opens one.
        """
        check_announcement(self.config, method, params)
        self.announce_to_listens(method, params, principal)
        self.announce_to_sessions(method, params, principal)

    # Time.

    def tick(self) -> list[Delivery]:
        """Do the work that is due, and return the events that it led to."""
        state = self._state
        while self._just_opened:
            if (exchange := self._just_opened.pop()).wants_body:
                self._restart_body_timer(exchange)
        if state.delivered:
            delivered, state.delivered = state.delivered, []
            for delivery in delivered:
                if not delivery.is_held:
                    delivery._finish()
        self._scheduler.run()
        state.delivered, state.deliveries = state.deliveries, []
        return [*state.delivered]

    @property
    def deadline(self) -> float | None:
        """When to call `tick` next, by the injected clock. Any call can change it."""
        if self._state.delivered or self._state.deliveries or self._just_opened:
            return self._scheduler.clock()
        return self._scheduler.deadline

    # Stopping.

    def shutdown(self) -> None:
        """Refuse new work with 503, end the streams, and give the rest `drain_timeout`."""
        self._state.is_draining = True
        reason = "the server is shutting down"
        for channel in self.channels():
            if channel in self._posts.sessionless:
                self._posts.stop(channel, reason)
            else:
                channel.shutdown(reason)

    @property
    def is_draining(self) -> bool:
        return self._state.is_draining

    @property
    def is_drained(self) -> bool:
        """Whether every request has been answered, after `shutdown`."""
        return all(not channel.dispatcher.in_flight for channel in self.channels())

    def close(self) -> None:
        """Once drained, end the sessions in memory. Each one's `Closed` comes from `tick`."""
        self._state.is_draining = True
        self._sessions.expire_all()

    @property
    def is_closed(self) -> bool:
        """Whether every session in memory has been ended, after `close`."""
        return not self._sessions.count_in_memory

    # For `HttpApp`, which adds a store that workers share.

    def channels(self) -> list[Channel]:
        sessions = dict.fromkeys([*self._sessions.live.values(), *self._sessions.closing])
        return [*self._posts.sessionless, *self._posts.catalog.channels, *sessions]

    def announce_to_listens(self, method: str, params: Json | None, principal: str | None) -> None:
        if method == "notifications/tools/list_changed":
            self._posts.catalog.forget()
        for channel, exchange in self._posts.sessionless.items():
            channel.announce(method, params, principal, exchange)

    def announce_to_sessions(self, method: str, params: Json | None, principal: str | None) -> None:
        if method in LISTEN_FILTERS:
            self._log_change(method, params, Audience(principal=principal))
        for session in self._sessions.live.values():
            if session.stream is not None:
                session.announce(method, params, principal, session.stream)

    def log_change_for(self, session_id: str, method: str, params: Json) -> None:
        """Note a change that is for one `Session.id`, in case no stream of its carries it now."""
        with suppress(LocalProtocolError, ValueError):  # The change is another server's.
            check_announcement(self.config, method, params)
            self._log_change(method, params, Audience(session_id=session_id))

    def _log_change(self, method: str, params: Json | None, audience: Audience) -> None:
        log = self._state.changes
        if not self._sessions.is_shared:
            log.advance(log.position + 1)
        uri = params["uri"] if params and method == RESOURCE_UPDATED else None
        log.add(Change(method, uri), audience)

    def count_sessions(self) -> int:
        """With a shared store, an idle session is no worker's, so only the others are counted."""
        sessions = self._sessions
        return len(sessions.live) if sessions.is_shared else sessions.count_in_memory

    def live_session(self, session_id: str) -> LiveSession | None:
        """The session with that `Session.id`, while this worker has a request or stream of it."""
        return self._sessions.live.get(session_id)

    def end_session_by_id(self, session_id: str, reason: str) -> None:
        """`session_id` is a `Session.id`. The session may be idle."""
        self._scheduler.start(self._sessions.revoke(session_id, reason))

    def end_session(self, channel: Channel, reason: str) -> None:
        if isinstance(channel, LiveSession):
            self.end_session_by_id(channel.key, reason)
        else:
            channel.end(reason)

    def store_data(
        self, channel: Channel, use: DataUse, on_done: Callable[[Refusal | None], None]
    ) -> None:
        """Store what a task has changed in `session.data`, since its request was answered."""

        def steps() -> Steps[None]:
            try:
                if isinstance(channel, LiveSession):
                    yield from channel.store_data(use)
            except Refusal as refusal:
                on_done(refusal)
            else:
                on_done(None)

        self._scheduler.start(steps())

    def store_calls(self) -> list[StoreCall]:
        """Take the calls that are to be made on the shared store, in order."""
        calls, self._sessions.calls = self._sessions.calls, []
        return calls

    def on_note(self, key: str, note: bytes) -> None:
        self._sessions.receive_note(key, note)

    def on_changed(self, key: str) -> None:
        self._sessions.on_changed(key)

    def on_expired(self, key: str, snapshot: str) -> None:
        self._sessions.end(key, snapshot, "the session expired")

    def on_position(self, position: int) -> None:
        self._state.changes.advance(position)

    def on_announcements_lost(self) -> None:
        """End every stream and listen, so that clients know that they may have missed some."""
        self._posts.catalog.forget()
        self._state.changes.note_loss()
        for channel in list(self._posts.sessionless):
            if channel.dispatcher.is_listening:
                self._posts.stop(channel, "announcements were lost")
        for session in self._sessions.live.values():
            session.end_stream_with_loss()

    # The steps of an exchange.

    def _check_head(self, exchange: Exchange) -> None:
        self._allowed.check(exchange.headers)
        if exchange.verb not in self._verbs:
            allow = ", ".join(self._verbs)
            raise Refusal(rules.VERB, f"Use {allow}.", headers=[("allow", allow)])
        declared = exchange.headers.get("content-length") or ""
        if declared.isascii() and declared.isdigit():
            self._check_size(exchange, int(declared[:20]))

    def _check_size(self, exchange: Exchange, size: int) -> None:
        limit = self.config.limits.message_bytes
        if size > limit:
            raise Refusal(rules.BODY_SIZE, f"The body is over {limit} bytes.")
        if size <= SMALL_BODY_BYTES:
            return
        is_opening = not exchange.session_id and exchange.version in (None, *self._session_versions)
        if is_opening and size > self._opening_bytes:
            cause = (
                f"The body is over {self._opening_bytes} bytes, which is the most with no "
                f"{SESSION_ID} and no {VERSION} of a revision without sessions."
            )
            raise Refusal(rules.BODY_SIZE, cause)
        self._budget.require_room(size, exchange.body_bytes)

    def _restart_body_timer(self, exchange: Exchange) -> None:
        self._scheduler.cancel(exchange.timer)
        exchange.timer = self._scheduler.call_later(
            BODY_TIMEOUT_SECONDS, lambda: self._time_out(exchange)
        )

    def _time_out(self, exchange: Exchange) -> None:
        cause = f"No more of the body came for {BODY_TIMEOUT_SECONDS:g} s."
        self._refuse(
            exchange, Refusal(rules.BODY_TIMEOUT, cause, headers=[("connection", "close")])
        )

    def _serve(self, exchange: Exchange) -> Steps[None]:
        try:
            if exchange.verb == "GET":
                yield from self._get(exchange)
            elif exchange.verb == "DELETE":
                yield from self._delete(exchange)
            elif exchange.takes_json or exchange.takes_stream:
                yield from self._posts.serve(exchange)
            else:
                raise Refusal(rules.ACCEPT_HEADER, "Accept rules out JSON and event streams.")
        except Refusal as refusal:
            self._refuse(exchange, refusal)
        except Exception:
            logger.exception("The HTTP endpoint failed.")
            error = {"code": INTERNAL_ERROR, "message": "Internal error."}
            exchange.finish(500, error_body(error, exchange.request_id))
            if exchange.receipts is not None:
                self._receipts.fail(exchange, "error", INTERNAL_ERROR, None)
        finally:
            if exchange.receipts is not None:
                self._receipts.release(exchange)
            exchange.take_body()
            exchange.release()

    def _get(self, exchange: Exchange) -> Steps[None]:
        if not exchange.takes_stream:
            raise Refusal(rules.ACCEPT_HEADER, "A GET opens an event stream.")
        self._state.require_running()
        session = yield from self._sessions.find(self._session_id(exchange), exchange.principal)
        try:
            if not exchange.dropped:
                exchange.on_drop = exchange.set_answer
                yield from self._sessions.open_stream(session, exchange)
                yield exchange.answered
        finally:
            if session.stream is exchange:
                session.end_stream()
            session.release()
        exchange.finish(200)

    def _delete(self, exchange: Exchange) -> Steps[None]:
        session = yield from self._sessions.find(self._session_id(exchange), exchange.principal)
        try:
            yield from self._sessions.delete(session, exchange)
        finally:
            session.release()
        exchange.finish(204)

    def _session_id(self, exchange: Exchange) -> str:
        session_id, version = exchange.session_id, exchange.version
        if not session_id:
            raise session_required()
        if version is not None and version not in self._session_versions:
            raise self._posts.unsupported_in_session(version)
        return session_id

    def _refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        if exchange.wants_body:
            exchange.abandon_body()
        if self._state.tracer_for:
            self._state.tracer_for(None).refusal(exchange, refusal)
        request_id = exchange.request_id
        if request_id is None and exchange.verb == "POST":
            request_id = _request_id_in(exchange.body)
        exchange.finish(refusal.status, refusal.body(request_id), refusal.headers)
        if exchange.receipts is not None:
            outcome: Outcome = "error" if refusal.rule is rules.UNSAVED else "refused"
            self._receipts.fail(exchange, outcome, refusal.error["code"], refusal.rule.id)


def _request_id_in(body: bytes) -> RequestId | None:
    value = decode(body, REFUSED_BODY)
    members = value.readable if isinstance(value, Malformed) else value
    is_request = isinstance(members, dict) and "method" in members and is_id(members.get("id"))
    return members["id"] if is_request else None
