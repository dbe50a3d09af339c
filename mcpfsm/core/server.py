"""The server's end of a connection."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Self

from attrs import evolve

from . import elicitations, parse, snapshot
from .config import ServerConfig
from .connection import Connection, ConnectionState
from .dispatcher import Dispatcher
from .events import Cancelled, Ready, Request
from .message import Ending, Kind, Message, Pending
from .methods import (
    ACKNOWLEDGED,
    CACHEABLE,
    LISTEN_FILTERS,
    LOG,
    METHODS,
    RESOURCE_UPDATED,
    declares,
    listened_uris,
)
from .subscriptions import (
    Check,
    OpeningListen,
    Subscriber,
    as_subscribe,
    check_announcement,
    grantable,
    subscribers,
)
from .violation import LocalProtocolError
from .vocabulary import (
    CLIENT,
    LOG_LEVELS,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    Json,
    RequestId,
    member,
    modern_error,
    reaches,
    with_meta,
)

_RESOURCES = LISTEN_FILTERS[RESOURCE_UPDATED]
_BEFORE_READY = (ConnectionState.DISCONNECTED, ConnectionState.INITIALIZING)
_CLOSING = (ConnectionState.SHUTDOWN, ConnectionState.CLOSED)
#: How many notifications wait for the handshake. Past this, the oldest is dropped.
_HELD_NOTIFICATIONS = 64
#: How many updates may wait for their check, for each check that may run.
_WAITING_UPDATES_PER_CHECK = 64


class ServerDispatcher(Dispatcher[ServerConfig]):
    """Answers what the lifecycle itself can, and hands every other legal request to its caller.

    It answers `initialize`, `ping`, `server/discover`, `logging/setLevel` and
    `subscriptions/listen`. Each resource that a listen names comes to the caller as a request for
    `resources/subscribe`, and is granted only if that is answered with a result.
    """

    _answered_here = frozenset(
        {"initialize", "ping", "server/discover", "logging/setLevel", "subscriptions/listen"}
    )

    def __init__(
        self,
        config: ServerConfig,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
        principal: str | None = None,
        session_id: str | None = None,
    ) -> None:
        """`principal` and `session_id` are for `session`. The id is random if none is given."""
        super().__init__(config, clock=clock, ids=ids)
        self._conn.discovery = config.discovery
        self._session._principal, self._session._id = principal, session_id
        self._held: list[tuple[str, Json | None]] = []
        self._last_id: RequestId | None = None
        self._checks: dict[Request, Check] = {}
        self._waiting_updates: OrderedDict[tuple[Pending | None, str], Json] = OrderedDict()
        self._opening_listens: dict[Pending, OpeningListen] = {}

    def snapshot(self) -> str:
        """The session, as versioned JSON. Requests in flight are not part of it."""
        session = self._session
        return snapshot.dump(self._conn, session.data, self._last_id, session.id, session.principal)

    @classmethod
    def restore(
        cls,
        config: ServerConfig,
        text: str | bytes,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
    ) -> Self:
        """Take up a session where `snapshot` left it, or raise `SnapshotError`."""
        dispatcher = cls(config, clock=clock)
        stored, session = snapshot.load(text, dispatcher._conn), dispatcher._session
        dispatcher._take_up(stored.conn, stored.data)
        session._id, session._principal = stored.session_id, stored.principal
        dispatcher._ids = ids or count(stored.last_id + 1)
        dispatcher._last_id = stored.last_id or None
        return dispatcher

    def _take_up(self, conn: Connection, data: Json) -> None:
        """The session has made no transition, so the machine does not fire."""
        self._conn = self._session._conn = conn
        self._session._data = data

    # What the caller can send.

    def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        progress: bool = False,
        related: Request | None = None,
    ) -> RequestId:
        """Ask a handshake-era client for something. It ends in a `Response` or in `Failed`."""
        if related is not None and related.version in MODERN_VERSIONS:
            raise ValueError(f"In {MODERN}, ask for input with an input_required result.")
        about = self._ours(related) if related else None
        params = elicitations.with_id(self._conn, method, params)
        request_id = self._last_id = self._request(method, params, timeout, progress, about).id
        elicitations.note_asked(self._conn, params)
        self._run_callbacks()
        return request_id

    def fail(self, request: Request, code: int, message: str, data: object = None) -> None:
        """Answer `request` with an error. If it was cancelled meanwhile, nothing happens."""
        if (
            not (request.finished or self._is_check(request))
            and request.version not in MODERN_VERSIONS
        ):
            elicitations.note_demanded(self._conn, {"code": code, "data": data})
        super().fail(request, code, message, data)

    def notify(self, method: str, params: Json | None = None) -> None:
        """Send a notification. A change goes to whoever asked to hear of it, in either era."""
        if method in LISTEN_FILTERS:
            check_announcement(self.config, method, params)
            self._announce_change(method, params)
        else:
            self._notify(method, params)
        self._run_callbacks()

    def announce(self, method: str, params: Json | None = None) -> None:
        """Like `notify`, for what goes to every client: one that may not hear it is left out."""
        if method in LISTEN_FILTERS or self.wants(method, params):
            self.notify(method, params)

    def wants(self, method: str, params: Json | None = None) -> bool:
        """Whether this client asked to hear of that change, or may be sent that notification."""
        if method in LISTEN_FILTERS:
            return any(subscribers(self._conn, method, (params or {}).get("uri")))
        if method == elicitations.COMPLETE and not elicitations.was_asked(self._conn, params):
            return False
        payload = {"method": method, "params": params}
        message = parse.notification(self._conn, SERVER, payload)
        return self._lifecycle._would_allow(self._session, message)

    def log(
        self, level: str, data: object, *, logger: str | None = None, related: Request | None = None
    ) -> None:
        """Send a log message, if the client wants this level.

        A 2026-07-28 client asks request by request, so it only gets logs that are `related`.
        """
        self._log(self._log_params(level, data, logger), related)
        self._run_callbacks()

    def relay(
        self, method: str, params: Json | None = None, *, related: Request | None = None
    ) -> None:
        """Pass on another server's notification whole, if this client may and wants to hear it.

        That server's mistake is not the caller's, so what the protocol forbids is dropped quietly.
        """
        with suppress(LocalProtocolError, ValueError):
            if method in LISTEN_FILTERS or method == elicitations.COMPLETE:
                self.announce(method, params)
            elif method == LOG:
                self._log({"level": None, **(params or {})}, related)
            elif related is None or related._pending.ending is not Ending.CANCELLED:
                self._notify(method, params, self._ours(related) if related else None)
        self._run_callbacks()

    def _log_params(self, level: str, data: object, logger: str | None) -> Json:
        """Raises for a log that no client could be sent."""
        params = {"level": level, "data": data, **({"logger": logger} if logger else {})}
        check_announcement(self.config, LOG, params)
        if level not in LOG_LEVELS:
            raise ValueError(f"{level!r} is no log level. Use one of {', '.join(LOG_LEVELS)}.")
        return params

    def _log(self, params: Json, related: Request | None) -> None:
        if related in self._checks:
            return  # A log about a resource that is then refused would give that resource away.
        if related is None or related.version not in MODERN_VERSIONS:
            self._notify_session(LOG, params, self._ours(related) if related else None)
        elif not related.finished and reaches(
            params["level"], related._pending.message.meta.get(META_LOG_LEVEL)
        ):
            self._notify(LOG, params, related._pending)

    def _notify_session(
        self, method: str, params: Json | None, about: Pending | None = None
    ) -> None:
        conn = self._conn
        if about is None and conn.state in _BEFORE_READY and not conn.early_request:
            if (method, params) not in self._held:
                self._held = [*self._held[1 - _HELD_NOTIFICATIONS :], (method, params)]
            return
        if conn.answer is None or conn.state is ConnectionState.CLOSED:
            return
        # A restored session keeps the capabilities that it was told of.
        if not declares(conn.answer["capabilities"], METHODS[method].capability):
            return
        if method == LOG and params and not reaches(params["level"], conn.log_level or "debug"):
            return
        self._notify(method, params, about)

    def _in_modern_form(self, pending: Pending, outcome: str, body: Json) -> Json:
        """Add what 2026-07-28 asks for, so that one handler serves both eras."""
        if outcome == "error":
            return modern_error(body)
        result = {"resultType": "complete", **body}
        result["_meta"] = {META_SERVER_INFO: self.config.info, **member(body, "_meta")}
        if pending.message.method in CACHEABLE and result["resultType"] == "complete":
            result.setdefault("ttlMs", self.config.cache_ttl_ms)
            result.setdefault("cacheScope", self.config.cache_scope)
        return result

    # What the lifecycle answers itself.

    def _answer_here(self, pending: Pending) -> None:
        method = pending.message.method
        if method == "initialize":
            answer = self._conn.answer or self._negotiate(pending.message.body)
            self._answer(pending, "result", answer)
        elif method == "server/discover":
            self._answer(pending, "result", self.config.discovery)
        elif method == "subscriptions/listen":
            self._open_listen(pending)
        elif method == "logging/setLevel" and self.config.relay:
            self._show_caller(pending)
        else:
            super()._answer_here(pending)

    def _show_caller(self, pending: Pending) -> None:
        request = self._served[pending] = self._as_event(pending)
        self._events.append(request)

    def _negotiate(self, offer: Json) -> Json:
        supported = self.config.handshake_versions
        version = (
            offer["protocolVersion"] if offer["protocolVersion"] in supported else supported[-1]
        )
        declared = self.config.declaration(version)
        tasks = member(declared["capabilities"], "tasks")
        if tasks and self.config._lists_tasks_by_principal and self._session.principal is None:
            unlisted = {key: value for key, value in tasks.items() if key != "list"}
            declared["capabilities"] = {**declared["capabilities"], "tasks": unlisted}
        return {"protocolVersion": version, **declared, "serverInfo": self.config.info}

    def _on_notification(self, message: Message) -> None:
        if message.kind is not Kind.INITIALIZED:
            super()._on_notification(message)
        elif self._conn.state is ConnectionState.READY:
            assert self.agreement is not None
            self._events.append(Ready(self.agreement))
            held, self._held = self._held, []
            for method, params in held:
                self._notify_session(method, params)

    # Subscriptions. `subscriptions.py` explains the checks.

    def _open_listen(self, listen: Pending) -> None:
        params, config = listen.message.body, self.config
        uris = listened_uris(params) if _RESOURCES in grantable(config, params) else []
        opening = self._opening_listens[listen] = OpeningListen({})
        for uri in dict.fromkeys(uris):
            message = as_subscribe(self._conn, uri, listen, opens=True)
            if self._lifecycle._ask_user_guards(self._session, message):
                opening.uris[uri] = None
                if config.handshake_versions or config.check_subresources:
                    opening.unchecked.add(uri)
                    self._start_check(message, Check(uri, listen, None))
        if not opening.unchecked:
            self._acknowledge(listen)

    def _acknowledge(self, listen: Pending) -> None:
        opening = self._opening_listens.pop(listen)
        granted = grantable(self.config, listen.message.body)
        if _RESOURCES in granted:
            granted[_RESOURCES] = [uri for uri in opening.uris if uri not in opening.unchecked]
        params = {"_meta": {META_SUBSCRIPTION: listen.id}, "notifications": granted}
        self._notify(ACKNOWLEDGED, params, listen)
        if self.config.relay and self.state not in _CLOSING:
            self._show_caller(listen)
            self._served[listen].params = {**listen.message.body, "notifications": granted}

    def _announce_change(self, method: str, params: Json | None) -> None:
        uri = (params or {}).get("uri")
        for subscriber in subscribers(self._conn, method, uri):
            is_granted = subscriber.uri == uri and not self.config._check_every_update
            if subscriber.uri is None or is_granted:
                self._send_change(method, params, subscriber.listen)
            else:
                self._check_update(params or {}, subscriber)

    def _check_update(self, update: Json, subscriber: Subscriber) -> None:
        listen, subscribed = subscriber
        message = as_subscribe(self._conn, update["uri"], listen, opens=False)
        if not self._lifecycle._ask_user_guards(self._session, message):
            return
        if not self.config.check_subresources:
            self._send_change(RESOURCE_UPDATED, update, listen)
        elif self.state not in _CLOSING:
            waiting, limit = self._waiting_updates, self.config.limits.subscriptions
            if len(waiting) >= limit * _WAITING_UPDATES_PER_CHECK:
                update = {"uri": subscribed}  # The client then reads all of that parent again.
            waiting[listen, update["uri"]] = update
            self._start_waiting_checks()

    def _start_waiting_checks(self) -> None:
        while self._waiting_updates and len(self._checks) < self.config.limits.subscriptions:
            (listen, uri), update = self._waiting_updates.popitem(last=False)
            message = as_subscribe(self._conn, uri, listen, opens=False)
            self._start_check(message, Check(uri, listen, update))

    def _send_change(self, method: str, params: Json | None, listen: Pending | None) -> None:
        if listen is None:
            self._notify_session(method, params)
        else:
            self._notify(method, with_meta(params, {META_SUBSCRIPTION: listen.id}), listen)

    def _start_check(self, message: Message, check: Check) -> None:
        assert message.id is not None
        request = self._as_event(Pending(message, message.id))
        self._checks[request] = check
        self._events.append(request)

    def _is_check(self, request: Request) -> bool:
        """Whether `request` is ours about a subscription, and none that the client made."""
        return request in self._checks

    def _is_check_of_update(self, request: Request) -> bool:
        return request in self._checks and self._checks[request].update is not None

    def _checks_of_updates(self) -> list[Request]:
        return [request for request, check in self._checks.items() if check.update is not None]

    def _guards_allow_read(self, check: Request) -> bool:
        """Whether the guards would let the client read the resource that `check` is about."""
        read = evolve(check._pending.message, method="resources/read")
        return bool(self._lifecycle._ask_user_guards(self._session, read))

    def _ours(self, request: Request) -> Pending:
        return request._pending if request in self._checks else super()._ours(request)

    def _answer_other(self, request: Request, outcome: str, body: Json) -> None:
        if request not in self._checks:
            super()._answer_other(request, outcome, body)
            return
        self._session._forbid_in_guard()
        check = self._checks.pop(request)
        request._pending.ending = Ending.CANCELLED  # So that a second answer has nothing to send.
        allowed = outcome == "result" and isinstance(body, dict)
        allowed = allowed and body.get("resultType", "complete") == "complete"
        if check.update is None:
            assert check.listen is not None
            opening = self._opening_listens[check.listen]
            opening.unchecked.remove(check.uri)
            if not allowed:
                del opening.uris[check.uri]
            if not opening.unchecked:
                self._acknowledge(check.listen)
        elif allowed:
            # The client may have unsubscribed meanwhile.
            for subscriber in subscribers(self._conn, RESOURCE_UPDATED, check.uri):
                if subscriber.listen is check.listen:
                    self._send_change(RESOURCE_UPDATED, check.update, check.listen)
        self._start_waiting_checks()

    def _cancel_checks(self, listen: Pending | None, reason: str | None) -> None:
        for request in [each for each, check in self._checks.items() if check.listen is listen]:
            del self._checks[request]
            request._pending.ending = Ending.CANCELLED
            self._events.append(Cancelled(request, reason))
        for key in [key for key in self._waiting_updates if key[0] is listen]:
            del self._waiting_updates[key]
        self._start_waiting_checks()

    def _withdraw(self, pending: Pending, reason: str | None) -> None:
        super()._withdraw(pending, reason)
        if pending.message.method == "subscriptions/listen":
            self._cancel_checks(pending, reason)
            self._opening_listens.pop(pending, None)

    def _end_open_ended_requests(self) -> None:
        self._waiting_updates.clear()
        self._cancel_checks(None, self._close_reason)
        for listen in list(self._conn.ledgers[CLIENT].listens):
            self._cancel_checks(listen, self._close_reason)
            if listen in self._opening_listens:
                self._acknowledge(listen)
            self._withdraw(listen, self._close_reason)
            self._answer(listen, "result", {"_meta": {META_SUBSCRIPTION: listen.id}})
