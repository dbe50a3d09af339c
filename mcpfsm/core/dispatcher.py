"""What the server's and the client's dispatchers share, which is nearly everything.

Bytes go in through `receive` and come out of `data_to_send`. In between, every message in either
direction is put to the machine. A peer's mistake never raises: it is an event, and any error that
it earns is already queued. A caller's mistake raises and changes nothing.

The machine only notes which of the embedder's callbacks are due. Each public method runs them when
its own work is done, so that a callback always finds the dispatcher in order, and may call it.
"""

import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Generic, Literal, TypeVar

from . import lifecycle, parse
from .config import Config
from .connection import Connection, ConnectionState
from .deadlines import Deadlines
from .events import Agreement, Cancelled, Closed, Event, Failed, Notification, Request, Response
from .message import Ending, Kind, Message, Pending
from .methods import LIST_KEYS
from .outbox import ErrorAnswer, Outbox, Outgoing
from .receipts import Outcome, Receipt
from .rules.base import Reaction, Rule
from .rules.handshake import shutting_down
from .session import Session
from .verdict import Verdict
from .violation import LocalProtocolError
from .vocabulary import (
    CLIENT,
    INTERNAL_ERROR,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    Json,
    RequestId,
    Side,
    member,
    with_meta,
)
from .wire import LineSplitter, Malformed, decode, encode

ConfigT = TypeVar("ConfigT", bound=Config)
_BYTES = (bytes, bytearray, memoryview)
_SHUTDOWN, _CLOSED, _CANCELLED = ConnectionState.SHUTDOWN, ConnectionState.CLOSED, Ending.CANCELLED


class Dispatcher(Generic[ConfigT]):
    """One end of one connection. It is not safe to share between threads without a lock."""

    #: The requests that `_answer_here` takes, and the caller never sees.
    _answered_here = frozenset({"ping"})

    def __init__(
        self,
        config: ConfigT,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
    ) -> None:
        """`clock` gives the time in seconds, and `ids` the ids of our own requests."""
        self.config = config
        self._side, self._peer = config.side, PEER[config.side]
        self._clock = clock
        self._ids = ids or count(1)
        self._lifecycle = config.lifecycle or lifecycle.STOCK
        self._trigger_of = self._lifecycle._trigger_of
        self._conn = Connection(config.role)
        self._session = Session(self._conn)
        self._lines = LineSplitter(config.limits.message_bytes)
        self._outbox = Outbox()
        self._events: list[Event] = []
        self._deadlines = Deadlines()
        #: The peer's requests that the caller has been given, and has yet to answer.
        self._served: dict[Pending, Request] = {}
        #: Of the peer's requests in flight, while anybody watches.
        self._receipts: dict[Pending, Receipt] = {}
        self._drain_until = 0.0
        self._close_reason = ""

    @property
    def session(self) -> Session:
        return self._session

    @property
    def state(self) -> ConnectionState:
        return self._conn.state

    @property
    def agreement(self) -> Agreement | None:
        """What the handshake settled, once `initialize` has been answered."""
        return self._session.agreement

    @property
    def in_flight(self) -> int:
        """How many requests, in both directions, are still waiting for an answer."""
        return sum(ledger.count for ledger in self._conn.ledgers.values())

    # Input, output and time.

    def receive(
        self,
        data: bytes | Json | list[Any] | Message | Malformed,
        *,
        exchange: object = None,
        modern: bool = False,
    ) -> list[Event]:
        """Take bytes in any chunking, or one decoded message, and return what happened.

        A transport with exchanges, such as HTTP, names the one that carried the message. Bytes
        are then one whole body, and messages of different exchanges may have changed places on
        the way. `modern` says that its headers put a request in 2026-07-28.
        """
        if exchange is None and isinstance(data, _BYTES):
            conn, limits = self._conn, self.config.limits
            for line in self._lines.feed(data if type(data) is bytes else bytes(data)):
                message = parse.parse(conn, self._peer, decode(line, limits), None, modern)
                if message.malformed is not None:
                    message = self._reread(line, message)
                self._receive(message)
                if self._session._due:
                    self._run_callbacks()
        elif isinstance(data, str):
            raise TypeError("receive() takes bytes or a decoded message, not str.")
        elif isinstance(data, Message):
            self._receive(data)
        else:
            self._receive(self.parse(data, exchange=exchange, modern=modern))
        return self._take_events()

    def parse(self, body: Any, *, exchange: object = None, modern: bool = False) -> Message:
        """Read one whole message, for a transport that has to look at it before `receive` does."""
        value = decode(bytes(body), self.config.limits) if isinstance(body, _BYTES) else body
        return parse.parse(self._conn, self._peer, value, exchange, modern)

    def receive_eof(self) -> list[Event]:
        """The peer's output has ended. What we owe it may still be sent, for a while."""
        for line in self._lines.feed(b"\n"):
            message = self.parse(line)
            if message.malformed is not None:
                message = self._reread(line, message)
            self._receive(message)
        if self._conn.state is not _CLOSED:
            reason = f"the {self._peer} closed its output"
            waiting = list(self._conn.ledgers[self._side])
            # A server that has stopped writing has no use for our answers.
            self._begin_shutdown(self._peer, Kind.EOF, reason, None if self._peer is CLIENT else 0)
            for pending in waiting:
                self._give_up(pending, "closed", reason)
        return self.tick()

    def shutdown(self, reason: str = "shut down", *, drain: float | None = None) -> list[Event]:
        """Take no new work, and close once drained. For a dropped link, pass `drain=0`."""
        if self._conn.state is not _CLOSED:
            self._begin_shutdown(self._side, Kind.STOP, reason, drain)
        return self.tick()

    @property
    def deadline(self) -> float | None:
        """When to call `tick` next, by the injected clock. Any call can change it."""
        if self._events:
            return self._clock()
        due = self._deadlines.next()
        if self._conn.state is not _SHUTDOWN:
            return due
        closes = self._drain_until if self.in_flight else self._clock()
        return closes if due is None else min(due, closes)

    def tick(self) -> list[Event]:
        """Act on the deadlines that have passed. Calling it early does no harm."""
        self._session._forbid_in_guard()
        self._run_callbacks()
        now = self._clock()
        while pending := self._deadlines.pop_expired(now):
            if pending.ending is None:  # The caller may have sent its own cancel, with `notify`.
                self._time_out(pending)
        if self._conn.state is _SHUTDOWN and now >= self._drain_until:
            self._abandon_work()
        return self._take_events()

    def data_to_send(self) -> bytes:
        """Take the queued output, one message a line."""
        queue, self._outbox.queue = self._outbox.queue, []
        lines = []
        for data, _, _ in queue:
            if data:
                lines.append(data)
        return b"\n".join(lines) + b"\n" if lines else b""

    def messages_to_send(self) -> list[Outgoing]:
        """Take the queued output, message by message, each with its exchange."""
        return [*map(Outgoing._make, self._outbox.take())]

    # What the caller can send.

    def respond(self, request: Request, result: Json) -> None:
        """Answer `request`. If it was cancelled meanwhile, nothing happens."""
        if (
            request.version not in MODERN_VERSIONS
            and isinstance(result, dict)
            and "inputRequests" in result
        ):
            raise ValueError(f"Only {MODERN} has input_required. Ask with a request instead.")
        self._answer_for_caller(request, "result", result)

    def fail(self, request: Request, code: int, message: str, data: object = None) -> None:
        """Answer `request` with an error. If it was cancelled meanwhile, nothing happens."""
        error = {"code": code, "message": message}
        self._answer_for_caller(
            request, "error", error if data is None else {**error, "data": data}
        )

    def progress(
        self,
        request: Request,
        progress: float,
        total: float | None = None,
        message: str | None = None,
    ) -> None:
        """Report progress on `request`, if it asked for that and is still wanted."""
        pending = self._ours(request)
        if pending.token is not None and pending.ending is not _CANCELLED:
            params = {"progress": progress, "total": total, "message": message}
            given = {key: value for key, value in params.items() if value is not None}
            self._notify(
                "notifications/progress", {"progressToken": pending.token, **given}, pending
            )
            self._run_callbacks()

    def cancel(self, request_id: RequestId, reason: str | None = None) -> None:
        """Withdraw one of our requests. If it has ended meanwhile, nothing happens."""
        ledger = self._conn.ledgers[self._side]
        params = {"requestId": request_id, **({"reason": reason} if reason else {})}
        if sharing := ledger.by_id.get(request_id):
            pending = sharing[0]
            self._notify("notifications/cancelled", params, pending)
            self._deadlines.stop(pending)
            self._run_callbacks()
        elif ledger.ended.complete and not ledger.ended.get(request_id) and self.state != _CLOSED:
            self._notify("notifications/cancelled", params)  # No request had this id, so it raises.

    # Sending.

    def _ours(self, request: Request) -> Pending:
        pending = request._pending
        if pending not in self._served and pending.ending is None:
            raise ValueError("The request belongs to another connection.")
        return pending

    def _answer_for_caller(self, request: Request, outcome: str, body: Json) -> None:
        pending = request._pending
        if pending in self._served:
            self._answer(pending, outcome, body)
        else:
            self._answer_other(request, outcome, body)
        if self._session._due:
            self._run_callbacks()

    def _answer_other(self, request: Request, outcome: str, body: Json) -> None:
        """For a request that is not in flight here. The machine says whether that is a mistake."""
        self._answer(self._ours(request), outcome, body)

    def _send(self, message: Message, payload: Json) -> bytes:
        """Put our own message to the machine, and return its bytes."""
        data = encode(payload)  # First, since it can raise.
        verdict = self._trigger_of[message.kind].trigger(self._session, message)
        if verdict.stopped_by is not None:
            assert verdict.fault is not None
            raise LocalProtocolError(verdict.violations[verdict.stopped_by], verdict.fault.data)
        return data

    def _notify(self, method: str, params: Json | None, about: Pending | None = None) -> None:
        payload: Json = {"jsonrpc": "2.0", "method": method}
        if params is not None:
            payload["params"] = params
        exchange = _exchange_of(about)
        message = parse.notification(self._conn, self._side, payload, exchange, about=about)
        self._outbox.queue.append((self._send(message, payload), exchange, False))

    def _request(
        self,
        method: str,
        params: Json | None,
        timeout: float | None = None,
        progress: bool = False,
        about: Pending | None = None,
    ) -> Pending:
        if timeout is not None and not timeout > 0:
            raise ValueError(f"A timeout is a positive number of seconds, not {timeout}.")
        request_id = next(self._ids)
        payload: Json = {"jsonrpc": "2.0", "id": request_id, "method": method}
        if progress:
            params = with_meta(params, {"progressToken": request_id})
        if params is not None:
            payload["params"] = params
        message = parse.request(self._conn, self._side, payload, _exchange_of(about))
        self._outbox.queue.append((self._send(message, payload), message.exchange, False))
        pending = self._conn.ledgers[self._side].by_id[request_id][-1]
        timeout = timeout or self.config.request_timeout
        self._deadlines.start(pending, self._clock(), timeout, self.config.max_request_timeout)
        return pending

    def _answer(self, pending: Pending, outcome: str, body: Json, rule: Rule | None = None) -> None:
        if pending.ending is _CANCELLED:
            return
        asked = pending.message
        if asked.revision in MODERN_VERSIONS and isinstance(body, dict):
            body = self._in_modern_form(pending, outcome, body)
        payload = {"jsonrpc": "2.0", "id": pending.id, outcome: body}
        message = parse.response(self._conn, self._side, payload, asked.exchange, pending)
        data = self._send(message, payload)
        self._served.pop(pending, None)
        if outcome == "error":
            data = ErrorAnswer(data, body["code"], rule)
        self._outbox.answer(pending, data)
        if self._receipts and (receipt := self._receipts.pop(pending, None)):
            if outcome == "result":
                receipt.note_result(body)
            elif rule is None:
                receipt.conclude(None, body)
            else:
                receipt.end("refused", body["code"], rule.id)

    def _in_modern_form(self, pending: Pending, outcome: str, body: Json) -> Json:
        return body

    # Receiving.

    def _receive(self, message: Message, in_batch: bool = False) -> None:
        conn = self._conn
        verdict = self._trigger_of[message.kind].trigger(self._session, message)
        if verdict.violations:
            self._report(verdict)
        if conn.state is _CLOSED:
            return
        if message.id is not None:
            # Even a refused request has entered the ledger.
            pending = conn.ledgers[message.sender].by_id[message.id][-1]
            if self.config._watchers:
                self._receipts[pending] = self._new_receipt(message)
            if in_batch:
                self._outbox.expect(pending)
            if verdict.stopped_by is not None:
                self._refuse(pending, verdict)
            elif message.id in conn.cancelled_early:
                conn.cancelled_early = tuple(i for i in conn.cancelled_early if i != message.id)
                self._drop(pending)
            elif message.method in self._answered_here:
                self._answer_here(pending)
            else:
                self._hand_over(pending, verdict)
        elif message.is_response:
            self._on_response(message, verdict)
        elif not verdict:
            self._refuse_anonymously(message, verdict)
        elif message.members is not None:
            self._outbox.begin_batch(message.exchange)
            for value in message.members:
                self._receive(parse.batch_member(conn, message, value), in_batch=True)
            self._outbox.end_batch()
        else:
            self._on_notification(message)

    def _reread(self, line: bytes, message: Message) -> Message:
        """A last look at the whole of a malformed line. Returns what the machine is to judge."""
        return message

    def _report(self, verdict: Verdict) -> None:
        for rule, violation in verdict.violations.items():
            if rule not in verdict.excused:
                self._events.append(violation)

    def _answer_here(self, pending: Pending) -> None:
        self._answer(pending, "result", {})

    def _hand_over(self, pending: Pending, verdict: Verdict) -> None:
        request = self._served[pending] = self._as_event(pending)
        if verdict.violations and verdict.reaction is Reaction.SERVE_WITHOUT_TASK:
            request.params = {key: value for key, value in request.params.items() if key != "task"}
        self._events.append(request)

    def _as_event(self, pending: Pending) -> Request:
        message = pending.message
        version = message.revision
        if version in MODERN_VERSIONS:
            capabilities = message.meta[META_CAPABILITIES]
            info = member(message.meta, META_CLIENT_INFO)
        else:
            opening = self._conn.offer if self._peer is CLIENT else self._conn.answer
            assert opening is not None
            assert version is not None
            capabilities = opening["capabilities"]
            info = opening["clientInfo" if self._peer is CLIENT else "serverInfo"]
        return Request(
            pending.id, message.method, message.body or {}, version, capabilities, info,
            message.exchange, pending,
        )  # fmt: skip

    def _refuse(self, pending: Pending, verdict: Verdict) -> None:
        items = LIST_KEYS.get(pending.message.method)
        if verdict.reaction is Reaction.DROP:
            self._end_receipt(pending, "refused", None, verdict.stopped_by)
            self._drop(pending)
        elif verdict.reaction is Reaction.EMPTY_LIST and items and self._side is SERVER:
            self._answer(pending, "result", {items: []})
        else:
            self._answer(pending, "error", verdict.error(), verdict.stopped_by)

    def _drop(self, pending: Pending) -> None:
        self._conn.ledgers[self._peer].settle(pending, _CANCELLED)
        self._outbox.answer(pending, b"")

    def _refuse_anonymously(self, message: Message, verdict: Verdict) -> None:
        # Text on a server's stdout is nearly always a stray print, and answering it helps nobody.
        if self._side is SERVER and parse.earns_anonymous_error(message):
            error = verdict.error()
            payload = {"jsonrpc": "2.0", "error": error}
            data = self._send(parse.response(self._conn, SERVER, payload), payload)
            answer = ErrorAnswer(data, error["code"], verdict.stopped_by)
            self._outbox.answer_anonymously(answer, message.exchange)
            if self.config._watchers and verdict.stopped_by is not None:
                for each in self._requests_in(message) or [message]:
                    self._new_receipt(each).end("refused", error["code"], verdict.stopped_by.id)

    def _on_response(self, message: Message, verdict: Verdict) -> None:
        pending = message.request
        if verdict.fault is not None:
            if pending := verdict.fault.meant_for or pending:
                self._give_up(pending, "invalid", verdict.fault.cause)
        elif pending is not None:
            self._deadlines.stop(pending)
            result = message.body if message.error is None else None
            self._conclude(Response(pending.id, pending.message.method, result, message.error))

    def _on_notification(self, message: Message) -> None:
        pending = message.request
        if message.kind is Kind.CANCEL:
            if pending is not None:
                reason = message.body.get("reason")
                self._withdraw(pending, reason if isinstance(reason, str) else None)
                self._outbox.answer(pending, b"")
                self._end_receipt(pending, "cancelled")
            return
        if message.kind is Kind.PROGRESS and pending is not None:
            self._deadlines.extend(pending, self._clock())
        # Which request a log belongs to is only a guess.
        named = pending.id if pending and message.reference is not None else None
        self._events.append(Notification(message.method, message.params, named))

    def _withdraw(self, pending: Pending, reason: str | None) -> None:
        if request := self._served.pop(pending, None):
            self._events.append(Cancelled(request, reason))

    def _run_callbacks(self) -> None:
        self._lifecycle._run_due(self._session)

    def _take_events(self) -> list[Event]:
        """The connection closes here alone, so that the caller who sees CLOSED has `Closed` too."""
        session = self._session
        if session._running is not None:
            return []  # A callback has called us. The events are for the call that ran it.
        if session._due:
            self._run_callbacks()
        if self._conn.state is _SHUTDOWN and not self.in_flight:
            self._lifecycle._judge(session, Message(self._side, Kind.DRAINED, self._conn.revision))
            self._events.append(Closed(self._close_reason))
            self._run_callbacks()
        events, self._events = self._events, []
        return events

    # Receipts.

    def _new_receipt(self, message: Message) -> Receipt:
        session = self._session
        return Receipt(message, session.principal, session, self._clock, self.config._watchers)

    def _end_receipt(
        self, pending: Pending, outcome: Outcome, code: int | None = None, rule: Rule | None = None
    ) -> None:
        if receipt := self._receipts.pop(pending, None):
            receipt.end(outcome, code, rule.id if rule else None)

    def _requests_in(self, message: Message) -> list[Message]:
        """`message` if it is a request, or those of a batch that is not too long to be served."""
        members = message.members or []
        if len(members) > self.config.limits.in_flight:
            return []
        parts = [message, *(parse.batch_member(self._conn, message, each) for each in members)]
        return [each for each in parts if each.id is not None]

    # The end of our requests, and of the connection.

    def _conclude(self, outcome: Response | Failed) -> None:
        self._events.append(outcome)

    def _time_out(self, pending: Pending) -> None:
        self._notify(
            "notifications/cancelled", {"requestId": pending.id, "reason": "timeout"}, pending
        )
        self._give_up(pending, "timeout", f"the {self._peer} did not answer in time")

    def _give_up(
        self, pending: Pending, reason: Literal["timeout", "closed", "invalid"], detail: str
    ) -> None:
        self._forget(pending)
        self._conclude(Failed(pending.id, pending.message.method, reason, detail))

    def _forget(self, pending: Pending) -> None:
        """Stop waiting for our request. An answer that still comes is dropped quietly."""
        self._deadlines.stop(pending)
        if pending.ending is None:
            self._conn.ledgers[self._side].settle(pending, _CANCELLED)

    def _begin_shutdown(self, sender: Side, kind: Kind, reason: str, drain: float | None) -> None:
        had_begun = self._conn.state is _SHUTDOWN
        self._report(
            self._lifecycle._judge(self._session, Message(sender, kind, self._conn.revision))
        )
        until = self._clock() + (self.config.drain_timeout if drain is None else drain)
        if had_begun:
            self._drain_until = min(until, self._drain_until)
        else:
            self._drain_until, self._close_reason = until, reason
        self._end_open_ended_requests()

    def _end_open_ended_requests(self) -> None:
        """End what would otherwise keep the connection from ever draining, such as a listen."""

    def _abandon_work(self) -> None:
        for pending in self._conn.ledgers[self._side]:
            self._give_up(pending, "closed", self._close_reason)
        cause = f"The {self._side} shut down before it had finished."
        for pending in self._conn.ledgers[self._peer]:
            self._withdraw(pending, self._close_reason)
            self._end_receipt(pending, "cancelled", INTERNAL_ERROR, shutting_down)
            error = {"code": INTERNAL_ERROR, "message": cause, "data": {"rule": shutting_down.id}}
            self._answer(pending, "error", error, shutting_down)
            pending.ending = _CANCELLED  # So that the handler's own late answer is quiet.


def _exchange_of(request: Pending | None) -> object:
    """The exchange that carried `request`, while that is still open."""
    return request.message.exchange if request and not request.ending else None
