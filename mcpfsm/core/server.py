"""The server's end of a connection."""

import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Self

from . import snapshot
from .classify import ACKNOWLEDGED
from .config import ServerConfig
from .connection import ConnectionState
from .dispatcher import Dispatcher, with_meta
from .events import Ready, Request, violation_of
from .ledger import Pending
from .message import Kind, Message
from .methods import (
    CACHEABLE,
    LIST_KEYS,
    LISTEN_FILTERS,
    METHODS,
    RESOURCE_UPDATED,
    covers,
    declares,
)
from .rules.base import Breach
from .rules.capabilities import declare_capability, undeclared
from .violation import Level, LocalProtocolError
from .vocabulary import (
    CLIENT,
    INVALID_PARAMS,
    LOG_LEVELS,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    MODERN,
    RESOURCE_NOT_FOUND,
    SERVER,
    Json,
    RequestId,
    member,
    reaches,
)
from .wire import encode

_LOG = "notifications/message"
#: How many notifications wait for the handshake. Past this, the oldest is dropped.
_HELD_NOTIFICATIONS = 64


class ServerDispatcher(Dispatcher[ServerConfig]):
    """Answers what the lifecycle itself can, and hands every other legal request to its caller.

    It answers `initialize`, `ping`, `server/discover`, `logging/setLevel` and
    `subscriptions/listen`.
    """

    def __init__(
        self,
        config: ServerConfig,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
    ) -> None:
        super().__init__(config, clock=clock, ids=ids)
        self._conn.discovery = config.discovery
        self._held: list[tuple[str, Json | None]] = []
        self._last_id: RequestId | None = None

    def snapshot(self) -> str:
        """The negotiated state, as versioned JSON. Requests in flight are not part of it."""
        return snapshot.dump(self._conn, self._last_id)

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
        dispatcher._conn, last_id = snapshot.load(text, dispatcher._conn)
        dispatcher._ids, dispatcher._last_id = ids or count(last_id + 1), last_id or None
        return dispatcher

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
        if related is not None and related.version == MODERN:
            raise ValueError(f"In {MODERN}, ask for input with an input_required result.")
        about = self._ours(related) if related else None
        self._last_id = self._request(method, params, timeout, progress, about).id
        return self._last_id

    def notify(self, method: str, params: Json | None = None) -> None:
        """Send a notification. A change goes to whoever asked to hear of it, in either era."""
        if method not in LISTEN_FILTERS:
            self._notify(method, params)
            return
        self._require_own(method)
        conn, uri = self._conn, (params or {}).get("uri")
        if method == RESOURCE_UPDATED and not isinstance(uri, str):
            raise ValueError(f"{method} needs a uri.")
        encode(params)  # Whatever cannot be sent has to raise before any copy is.
        for listen in conn.ledgers[CLIENT].listens:
            wanted = (listen.granted or {}).get(LISTEN_FILTERS[method])
            if covers(wanted, uri) if method == RESOURCE_UPDATED else wanted:
                self._notify(method, with_meta(params, {META_SUBSCRIPTION: listen.id}), listen)
        # With no handshake yet, the client has listed nothing that could be out of date.
        if conn.answer and (method != RESOURCE_UPDATED or covers(conn.subscriptions, uri)):
            self._notify_session(method, params)

    def log(
        self, level: str, data: object, *, logger: str | None = None, related: Request | None = None
    ) -> None:
        """Send a log message, if the client wants this level.

        A 2026-07-28 client asks request by request, so it only gets logs that are `related`.
        """
        self._require_own(_LOG)
        if level not in LOG_LEVELS:
            raise ValueError(f"{level!r} is no log level. Use one of {', '.join(LOG_LEVELS)}.")
        params = {"level": level, "data": data, **({"logger": logger} if logger else {})}
        if related is None or related.version != MODERN:
            encode(params)
            self._notify_session(_LOG, params, self._ours(related) if related else None)
        elif not related.finished and reaches(
            level, related._pending.message.meta.get(META_LOG_LEVEL)
        ):
            self._notify(_LOG, params, related._pending)

    def _require_own(self, method: str) -> None:
        """Fail on an undeclared notification at once, and not only when somebody listens."""
        path = METHODS[method].capability
        if not declares(self.config.capabilities, path):
            breach = Breach(
                declare_capability, undeclared(method, SERVER, path), Level.MUST, SERVER
            )
            message = Message(SERVER, Kind.NOTIFICATION, self._conn.revision)
            raise LocalProtocolError(violation_of(breach, message))

    def _notify_session(
        self, method: str, params: Json | None, about: Pending | None = None
    ) -> None:
        conn = self._conn
        if about is None and conn.state.name in ("DISCONNECTED", "INITIALIZING") and not conn.hasty:
            if (method, params) not in self._held:
                self._held = [*self._held[1 - _HELD_NOTIFICATIONS :], (method, params)]
            return
        if conn.answer is None or conn.state is ConnectionState.CLOSED:
            return
        # A restored session keeps the capabilities that it was told of.
        if not declares(conn.answer["capabilities"], METHODS[method].capability):
            return
        if method == _LOG and params and not reaches(params["level"], conn.log_level or "debug"):
            return
        self._notify(method, params, about)

    def _on_request(self, message: Message, pending: Pending) -> None:
        method = message.method
        if method == "initialize":
            self._answer(pending, "result", self._conn.answer or self._negotiate(message.body))
        elif method == "server/discover":
            self._answer(pending, "result", self.config.discovery)
        elif method == "logging/setLevel":
            self._answer(pending, "result", {})
        elif method == "subscriptions/listen":
            granted = self._grant(member(message.body, "notifications"))
            params = {"_meta": {META_SUBSCRIPTION: pending.id}, "notifications": granted}
            self._notify(ACKNOWLEDGED, params, pending)
        else:
            super()._on_request(message, pending)

    def _negotiate(self, offer: Json) -> Json:
        supported = self.config.handshake_versions
        version = (
            offer["protocolVersion"] if offer["protocolVersion"] in supported else supported[-1]
        )
        declared = self.config.declaration(version)
        return {"protocolVersion": version, **declared, "serverInfo": self.config.info}

    def _grant(self, asked: Json) -> Json:
        granted: Json = {}
        for method, key in LISTEN_FILTERS.items():
            wanted = asked.get(key)
            if not declares(self.config.capabilities, METHODS[method].capability):
                continue
            if method != RESOURCE_UPDATED and wanted is True:
                granted[key] = True
            elif method == RESOURCE_UPDATED and isinstance(wanted, list):
                granted[key] = [uri for uri in wanted if isinstance(uri, str)]
        return granted

    def _refuse(self, pending: Pending, breach: Breach) -> None:
        key = LIST_KEYS.get(pending.message.method)
        if key and self.config.tolerant and breach.rule.id == "negotiated-only":
            self._answer(pending, "result", {key: []})
        else:
            super()._refuse(pending, breach)

    def _on_notification(self, message: Message) -> None:
        if message.kind is not Kind.INITIALIZED:
            super()._on_notification(message)
        elif self._conn.state is ConnectionState.READY:
            assert self.agreement is not None
            self._events.append(Ready(self.agreement))
            held, self._held = self._held, []
            for method, params in held:
                self._notify_session(method, params)

    def _in_modern_form(self, pending: Pending, outcome: str, body: Json) -> Json:
        """Add what 2026-07-28 asks for, so that one handler serves both eras."""
        if outcome == "error":
            return {**body, "code": INVALID_PARAMS} if body["code"] == RESOURCE_NOT_FOUND else body
        result = {"resultType": "complete", **body}
        result["_meta"] = {META_SERVER_INFO: self.config.info, **member(body, "_meta")}
        if pending.message.method in CACHEABLE and result["resultType"] == "complete":
            result.setdefault("ttlMs", self.config.cache_ttl_ms)
            result.setdefault("cacheScope", self.config.cache_scope)
        return result

    def _wind_down(self) -> None:
        for listen in list(self._conn.ledgers[CLIENT].listens):
            self._answer(listen, "result", {"_meta": {META_SUBSCRIPTION: listen.id}})
