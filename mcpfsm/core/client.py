"""The client's end of a connection."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from attrs import evolve

from . import opening, parse
from .config import ClientConfig
from .connection import ConnectionState
from .dispatcher import Dispatcher
from .events import Agreement, Event, Failed, Ready, Request, Response
from .message import Kind, Message, Pending
from .methods import LISTEN_FILTERS, MAY_NEED_INPUT
from .opening import OPENING, Effect
from .rules.base import UNKNOWN
from .rules.capabilities import method_known, negotiated_only
from .rules.requests import cancel_stop
from .tasks.status import created_task
from .verdict import Verdict
from .violation import LocalProtocolError
from .vocabulary import (
    CLIENT,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_RELATED_TASK,
    META_SERVER_INFO,
    META_VERSION,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    TASKS_EXTENSION,
    Json,
    RequestId,
    is_integer,
    member,
    with_meta,
)
from .wire import Defect, salvage_bytes

_CLOSING = (ConnectionState.SHUTDOWN, ConnectionState.CLOSED)
_OPENING_METHODS = ("server/discover", "initialize")
#: A JSON integer can be too large for a float.
_LONGEST_TTL_MS = 2**53


class ClientDispatcher(Dispatcher[ClientConfig]):
    """Opens the connection by itself: its first message is queued as soon as it exists.

    It probes with `server/discover` and falls back to `initialize`, by the table in `opening.py`.
    Opening ends in `Ready`, or in `Closed` with the reason.
    """

    def __init__(
        self,
        config: ClientConfig,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
        on_text: Callable[[bytes], object] | None = None,
    ) -> None:
        """`on_text` is given each line that the server printed in place of a message."""
        super().__init__(config, clock=clock, ids=ids)
        self._on_text = on_text
        self._agreement: Agreement | None = None
        self._discovery_expires: float | None = None
        self._opening = OPENING.first
        #: The outcome for which the opening was given up, if it was.
        self.opening_failure: Response | Failed | None = None
        #: The requests that the dispatcher made by itself, of which the caller hears nothing.
        self._own_ids: set[RequestId] = set()
        self._last_probe_id: RequestId | None = None
        #: How many questions and sign-ins each request may be waiting for.
        self._awaiting_user: Counter[Pending] = Counter()
        self._step(opening.BEGIN if config.probes_first else opening.BEGIN_WITH_HANDSHAKE)
        self._run_callbacks()

    @property
    def agreement(self) -> Agreement | None:
        """What was settled in either era, once the connection is `Ready`."""
        return self._agreement

    @property
    def discovery_is_stale(self) -> bool:
        """Whether its `ttlMs` has run out. The result of another `server/discover` replaces it."""
        return self._discovery_expires is not None and self._clock() >= self._discovery_expires

    def supports(self, method: str) -> bool:
        """Whether the server's version and capabilities make it safe to send `method`."""
        return self.why_not(method) is None

    def why_not(self, method: str) -> str | None:
        """Why `method` would be refused, or `None` if it is safe."""
        if self._agreement is None:
            return "The connection is not open yet."
        if self._conn.state in _CLOSING:
            return f"The connection is no longer open: {self._close_reason}."
        if method == "initialize" and self._agreement.version not in MODERN_VERSIONS:
            return "The connection is already initialized."
        payload: Json = {"jsonrpc": "2.0", "method": method, "params": self._in_era(None)}
        if not method.startswith("notifications/"):
            payload["id"] = 0
        message = parse.parse(self._conn, CLIENT, payload)
        message = evolve(message, revision=self._agreement.version)
        for rule in (method_known, negotiated_only):
            fault = rule.guard(self._conn, message)
            if fault is not None and fault is not UNKNOWN:
                return fault.cause
        return None

    def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        progress: bool = False,
    ) -> RequestId:
        """Send a request in the era that was agreed. It ends in a `Response` or in `Failed`."""
        if method == "initialize":
            raise ValueError("The dispatcher sends initialize by itself.")
        request_id = self._request(method, self._in_era(params), timeout, progress).id
        self._run_callbacks()
        return request_id

    def notify(self, method: str, params: Json | None = None) -> None:
        self._notify(method, params)
        self._run_callbacks()

    def respond(self, request: Request, result: Json) -> None:
        """Answer `request`, naming its task if it has one. If it was cancelled, nothing happens."""
        task = member(member(request.params, "_meta"), META_RELATED_TASK)
        if task and isinstance(result, dict):
            result = with_meta(result, {META_RELATED_TASK: task})
        super().respond(request, result)

    def tick(self) -> list[Event]:
        """Act on the deadlines that have passed. Calling it early does no harm."""
        if self._awaiting_user and (self._deadlines.next() or 0) <= self._clock():
            for pending in self._awaiting_user:
                self._deadlines.extend(pending, self._clock())
        return super().tick()

    @contextmanager
    def _waiting_for_user(self, request_id: RequestId | None = None) -> Iterator[None]:
        """The time that a user takes is not the server's silence, so it counts as progress.

        A handshake-era question does not name its call. So with no id, this goes for each call
        that is in flight.
        """
        ledger = self._conn.ledgers[CLIENT]
        if request_id is None:
            requests = [each for each in ledger if each.message.method in MAY_NEED_INPUT]
        else:
            requests = ledger.by_id.get(request_id, [])[:1]
        self._awaiting_user.update(requests)
        try:
            yield
        finally:
            for pending in requests:
                self._deadlines.extend(pending, self._clock())
                self._awaiting_user[pending] -= 1
                if not self._awaiting_user[pending]:
                    del self._awaiting_user[pending]

    def cancel_task_in(self, result: Json) -> None:
        """If `result` gives a task, cancel that, since nobody waits for it any more."""
        version = self._agreement.version if self._agreement else None
        task_id = (created_task(result, version) or {}).get("taskId")
        if isinstance(task_id, str):
            params: Json = {"taskId": task_id}
            if version in MODERN_VERSIONS:
                params["_meta"] = {META_CAPABILITIES: {"extensions": {TASKS_EXTENSION: {}}}}
            with suppress(LocalProtocolError):  # The server takes no cancels, or we are closing.
                self._own_ids.add(self._request("tasks/cancel", self._in_era(params)).id)

    def refusal(self, method: str, params: Json) -> Json | None:
        """The error, if your guards refuse this question from an `input_required` result."""
        question = Message(SERVER, Kind.REQUEST, MODERN, method=method, body=params)
        verdict = self._lifecycle._ask_user_guards(self._session, question)
        return None if verdict else verdict.error()

    def lose(self, request_id: RequestId, reason: str, **known: Any) -> list[Event]:
        """The exchange that was to carry an answer is over. If the answer came, nothing happens.

        `known` are further fields of the `Failed`, such as `status`.
        """
        for pending in self._conn.ledgers[CLIENT].by_id.get(request_id, [])[:1]:
            self._forget(pending)
            self._conclude(Failed(pending.id, pending.message.method, "closed", reason, **known))
        return self._take_events()

    def _reread(self, line: bytes, message: Message) -> Message:
        """An answer that is not JSON, say for a NaN in it, fails its request at once."""
        malformed = message.malformed
        if malformed is None or malformed.defect not in (Defect.TEXT, Defect.ENCODING):
            return message
        readable = salvage_bytes(line)
        if readable.keys() & {"result", "error"} and "method" not in readable:
            answer = self.parse(evolve(malformed, readable=readable))
            if answer.request is not None:
                return answer
        if self._on_text is not None:
            self._on_text(line + b"\n")
        return message

    def _in_era(self, params: Json | None) -> Json | None:
        if self._agreement is None or self._agreement.version not in MODERN_VERSIONS:
            return params
        meta = self.modern_meta()
        if self.config.log_level:
            meta[META_LOG_LEVEL] = self.config.log_level
        return with_meta(params, meta)

    def modern_meta(self) -> Json:
        """What each 2026-07-28 request says of the client."""
        return {
            META_VERSION: MODERN,
            META_CAPABILITIES: self.config.capabilities_in(MODERN),
            META_CLIENT_INFO: self.config.info,
        }

    # Opening.

    def _step(self, given: opening.Input, outcome: Response | Failed | None = None) -> None:
        effect, self._opening = OPENING.step(self._opening, given)
        match effect:
            case Effect.PROBE:
                self._send_probe()
            case Effect.INITIALIZE:
                self._send_initialize()
            case Effect.OPEN_MODERN:
                assert isinstance(outcome, Response)
                self._open(self._take_discovery(outcome.result or {}))
            case Effect.CONFIRM:
                self._notify("notifications/initialized", None)
            case Effect.CONFIRM_AND_OPEN:
                self._notify("notifications/initialized", None)
                assert self._session.agreement is not None
                self._open(self._session.agreement)
            case Effect.LEAVE:
                assert outcome is not None
                self.opening_failure = outcome
                self._begin_shutdown(CLIENT, Kind.STOP, opening.reason_to_leave(outcome), 0)
                self._abandon_work()

    def _send_probe(self) -> None:
        may_fall_back = self.config.handshake_versions and self._opening is not opening.LAST_PROBE
        timeout = self.config.probe_timeout if may_fall_back else None
        probe = self._request("server/discover", {"_meta": self.modern_meta()}, timeout)
        self._last_probe_id = probe.id
        self._own_ids.add(probe.id)

    def _send_initialize(self) -> None:
        offered, versions = self.config.first_offer, self.config.handshake_versions
        version = offered if offered is not None and offered in versions else versions[-1]
        offer = {
            "protocolVersion": version,
            "capabilities": self.config.capabilities_in(version),
            "clientInfo": self.config.info,
        }
        self._own_ids.add(self._request("initialize", offer).id)

    def _take_discovery(self, result: Json) -> Agreement:
        ours = self.config.capabilities_in(MODERN), self.config.info
        theirs = member(result, "capabilities"), member(member(result, "_meta"), META_SERVER_INFO)
        agreement = Agreement(MODERN, *ours, *theirs, result.get("instructions"))
        self._session._discovered = self._agreement = agreement
        ttl = result.get("ttlMs")
        fresh_ms = min(max(ttl, 0), _LONGEST_TTL_MS) if is_integer(ttl) else 0
        self._discovery_expires = self._clock() + fresh_ms / 1000
        return agreement

    def _open(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self._events.append(Ready(agreement))
        if self.config.log_level and self.supports("logging/setLevel"):
            params = {"level": self.config.log_level}
            self._own_ids.add(self._request("logging/setLevel", params).id)

    def _conclude(self, outcome: Response | Failed) -> None:
        if outcome.id in self._own_ids:
            self._own_ids.remove(outcome.id)
            self._advance_opening(outcome)
            return
        if outcome.method == "server/discover" and self._discovery_expires is not None:
            result = outcome.result if isinstance(outcome, Response) else None
            if result and "supportedVersions" in result:
                self._take_discovery(result)
        super()._conclude(outcome)

    def _advance_opening(self, outcome: Response | Failed) -> None:
        if outcome.method not in _OPENING_METHODS or self._conn.state in _CLOSING:
            return
        given = opening.input_for(outcome, self.config)
        # A probe that another has replaced can still open the connection, but not fail it.
        is_replaced = outcome.method == "server/discover" and outcome.id != self._last_probe_id
        if given is opening.DISCOVERED or not is_replaced:
            self._step(given, outcome)

    def _time_out(self, pending: Pending) -> None:
        """Neither opening request is cancelled: one may not be, and the other may yet help."""
        method = pending.message.method
        if pending.id in self._own_ids and method in _OPENING_METHODS:
            detail = "the server did not answer in time"
            self._advance_opening(Failed(pending.id, method, "timeout", detail))
        else:
            super()._time_out(pending)

    # Open.

    def _on_response(self, message: Message, verdict: Verdict) -> None:
        """A cancel may cross the result that gives a task's id, and it does not stop the task."""
        super()._on_response(message, verdict)
        if cancel_stop in verdict.violations and message.error is None:
            self.cancel_task_in(message.body)

    def _on_notification(self, message: Message) -> None:
        listen = message.request if message.kind is Kind.STREAMED else None
        if listen and message.method == "notifications/cancelled":
            self._forget(listen)
            self._conclude(Response(listen.id, listen.message.method, {}, None))
            return
        # A change may come before the listen's acknowledgement, so it does not stop the timeout.
        if listen and message.method not in LISTEN_FILTERS:
            self._deadlines.stop(listen)
        super()._on_notification(message)

    def _end_open_ended_requests(self) -> None:
        ledger = self._conn.ledgers[CLIENT]
        for pending in ledger:
            if pending.id in self._own_ids or pending in ledger.listens:
                self._give_up(pending, "closed", self._close_reason)
