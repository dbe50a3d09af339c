"""What the server's and the client's dispatchers share, which is nearly everything.

Bytes go in through `receive` and come out of `data_to_send`. In between, every message in either
direction is put to the machine. A peer's mistake never raises: it is an event, and any error that
it earns is already queued. A caller's mistake raises and changes nothing.
"""

import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Generic, Literal, TypeVar

from .classify import classify, earns_anonymous_error
from .config import Config
from .connection import Connection, ConnectionState
from .deadlines import Deadlines
from .events import (
    Agreement,
    Cancelled,
    Closed,
    Event,
    Failed,
    Notification,
    Request,
    Response,
    violation_of,
)
from .ledger import Ending, Pending
from .machine import judge
from .message import Kind, Message
from .outbox import Outbox, Outgoing
from .rules.base import Breach
from .violation import LocalProtocolError
from .vocabulary import (
    CLIENT,
    INTERNAL_ERROR,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    MODERN,
    PEER,
    SERVER,
    Json,
    RequestId,
    Side,
    member,
)
from .wire import LineSplitter, decode, encode

ConfigT = TypeVar("ConfigT", bound=Config)
_BYTES = (bytes, bytearray, memoryview)
_SHUTDOWN, _CLOSED = ConnectionState.SHUTDOWN, ConnectionState.CLOSED


class Dispatcher(Generic[ConfigT]):
    """One end of one connection. It is not safe to share between threads without a lock."""

    def __init__(
        self,
        config: ConfigT,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
    ) -> None:
        """`clock` gives the time in seconds, and `ids` the ids of our own requests."""
        assert config.side is not None
        self.config = config
        self._side: Side = config.side
        self._peer = PEER[config.side]
        self._clock = clock
        self._ids = ids or count(1)
        self._conn = Connection(config)
        self._lines = LineSplitter(config.limits.message_bytes)
        self._outbox = Outbox()
        self._events: list[Event] = []
        self._deadlines = Deadlines()
        self._served: dict[Pending, Request] = {}
        self._drain_until = 0.0
        self._close_reason = ""

    @property
    def state(self) -> ConnectionState:
        return self._conn.state

    @property
    def agreement(self) -> Agreement | None:
        """What the handshake settled, once `initialize` has been answered."""
        offer, answer = self._conn.offer, self._conn.answer
        if offer is None or answer is None:
            return None
        return Agreement(
            answer["protocolVersion"],
            offer["capabilities"],
            offer["clientInfo"],
            answer["capabilities"],
            answer["serverInfo"],
            answer.get("instructions"),
        )

    @property
    def in_flight(self) -> int:
        """How many requests, in both directions, are still waiting for an answer."""
        return sum(ledger.count for ledger in self._conn.ledgers.values())

    # Input, output and time.

    def receive(
        self, data: bytes | Json | list[Any], *, exchange: object = None, modern: bool = False
    ) -> list[Event]:
        """Take bytes in any chunking, or one decoded message, and return what happened.

        A transport with exchanges, such as HTTP, names the one that carried the message, and
        says with `modern` that its headers put a request in 2026-07-28.
        """
        if isinstance(data, _BYTES):
            limits = self.config.limits
            for line in self._lines.feed(bytes(data)):
                self._receive(decode(line, limits), exchange, modern)
        elif isinstance(data, str):
            raise TypeError("receive() takes bytes or a decoded message, not str.")
        else:
            self._receive(data, exchange, modern)
        return self._take_events()

    def receive_eof(self) -> list[Event]:
        """The peer's output has ended. What we owe it may still be sent, for a while."""
        for line in self._lines.feed(b"\n"):
            self._receive(decode(line, self.config.limits), None, False)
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
        if self._conn.state is _SHUTDOWN:
            return self._drain_until if due is None else min(due, self._drain_until)
        return due

    def tick(self) -> list[Event]:
        """Act on the deadlines that have passed. Calling it early does no harm."""
        now = self._clock()
        while pending := self._deadlines.pop_expired(now):
            if pending.ending is None:  # The caller may have sent its own cancel, with `notify`.
                self._time_out(pending)
        if self._conn.state is _SHUTDOWN and now >= self._drain_until:
            self._abandon_work()
        return self._take_events()

    def data_to_send(self) -> bytes:
        """Take the queued output, one message a line."""
        lines = [outgoing[0] for outgoing in self.messages_to_send() if outgoing[0]]
        return b"\n".join(lines) + b"\n" if lines else b""

    def messages_to_send(self) -> list[Outgoing]:
        """Take the queued output, message by message, each with its exchange."""
        queue, self._outbox.queue = self._outbox.queue, []
        return queue

    # What the caller can send.

    def respond(self, request: Request, result: Json) -> None:
        """Answer `request`. If it was cancelled meanwhile, nothing happens."""
        if request.version != MODERN and isinstance(result, dict) and "inputRequests" in result:
            raise ValueError(f"Only {MODERN} has input_required. Ask with a request instead.")
        self._answer(self._ours(request), "result", result)

    def fail(self, request: Request, code: int, message: str, data: object = None) -> None:
        """Answer `request` with an error. If it was cancelled meanwhile, nothing happens."""
        error = {"code": code, "message": message}
        self._answer(
            self._ours(request), "error", error if data is None else {**error, "data": data}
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
        if pending.token is not None and pending.ending is not Ending.CANCELLED:
            params = {"progress": progress, "total": total, "message": message}
            given = {key: value for key, value in params.items() if value is not None}
            self._notify(
                "notifications/progress", {"progressToken": pending.token, **given}, pending
            )

    def cancel(self, request_id: RequestId, reason: str | None = None) -> None:
        """Withdraw one of our requests. If it has ended meanwhile, nothing happens."""
        ledger = self._conn.ledgers[self._side]
        params = {"requestId": request_id, **({"reason": reason} if reason else {})}
        if sharing := ledger.by_id.get(request_id):
            pending = sharing[0]
            self._notify("notifications/cancelled", params, pending)
            self._deadlines.stop(pending)
            self._close_if_drained()
        elif ledger.ended.complete and not ledger.ended.get(request_id) and self.state != _CLOSED:
            self._notify("notifications/cancelled", params)  # No request had this id, so it raises.

    # Sending.

    def _ours(self, request: Request) -> Pending:
        pending = request._pending
        if pending not in self._served and pending.ending is None:
            raise ValueError("The request belongs to another connection.")
        return pending

    def _send(self, payload: Json, about: Pending | None) -> tuple[Message, bytes]:
        data = encode(payload)  # First, since it can raise.
        exchange = about.message.exchange if about and not about.ending else None
        message = classify(self._conn, self._side, payload, exchange, about)
        if not judge(self._conn, message):
            breach = message.breaches[-1]
            raise LocalProtocolError(violation_of(breach, message), breach.fault.data)
        return message, data

    def _notify(self, method: str, params: Json | None, about: Pending | None = None) -> None:
        payload: Json = {"jsonrpc": "2.0", "method": method}
        if params is not None:
            payload["params"] = params
        message, data = self._send(payload, about)
        self._outbox.queue.append(Outgoing(data, message.exchange, False))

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
        message, data = self._send(payload, about)
        self._outbox.queue.append(Outgoing(data, message.exchange, False))
        assert message.request is not None
        timeout = timeout or self.config.request_timeout
        longest = self.config.max_request_timeout
        self._deadlines.start(message.request, self._clock(), timeout, longest)
        return message.request

    def _answer(self, pending: Pending, outcome: str, body: Json) -> None:
        if pending.ending is Ending.CANCELLED:
            return
        if pending.message.revision == MODERN and isinstance(body, dict):
            body = self._in_modern_form(pending, outcome, body)
        _, data = self._send({"jsonrpc": "2.0", "id": pending.id, outcome: body}, pending)
        self._served.pop(pending, None)
        self._outbox.answer(pending, data)
        if self._conn.state is _SHUTDOWN:
            self._close_if_drained()

    def _in_modern_form(self, pending: Pending, outcome: str, body: Json) -> Json:
        return body

    # Receiving.

    def _receive(self, value: Any, exchange: object, modern: bool, nested: bool = False) -> None:
        if nested and isinstance(value, list):
            value = None  # A batch inside a batch is an invalid request like any other.
        message = classify(self._conn, self._peer, value, exchange, None, modern)
        taken = judge(self._conn, message)
        if message.breaches:
            self._report(message)
        if self._conn.state is _CLOSED:
            return
        if message.is_response:
            self._on_response(message, taken)
        elif message.id is not None:
            assert message.request is not None
            self._outbox.expect(message.request)
            if taken:
                self._on_request(message, message.request)
            else:
                self._refuse(message.request, message.breaches[-1])
        elif not taken:
            self._refuse_anonymously(message)
        elif message.members is not None:
            self._outbox.begin_batch(exchange)
            for inner in message.members:
                self._receive(inner, exchange, modern, nested=True)
            self._outbox.end_batch()
        else:
            self._on_notification(message)

    def _report(self, message: Message) -> None:
        for breach in message.breaches:
            if not breach.rule.crosses:
                self._events.append(violation_of(breach, message))

    def _on_request(self, message: Message, pending: Pending) -> None:
        if message.method == "ping":
            self._answer(pending, "result", {})
            return
        params = message.body or {}
        if message.breaches and any(b.rule.id == "task-gate" for b in message.breaches):
            params = {key: value for key, value in params.items() if key != "task"}
        if message.revision == MODERN:
            capabilities = message.meta[META_CAPABILITIES]
            info = member(message.meta, META_CLIENT_INFO)
        else:
            opening = self._conn.offer if self._peer is CLIENT else self._conn.answer
            assert opening is not None
            capabilities = opening["capabilities"]
            info = opening["clientInfo" if self._peer is CLIENT else "serverInfo"]
        assert message.revision is not None
        request = Request(
            pending.id, message.method, params, message.revision, capabilities, info,
            message.exchange, pending,
        )  # fmt: skip
        self._served[pending] = request
        self._events.append(request)

    def _refuse(self, pending: Pending, breach: Breach) -> None:
        self._answer(pending, "error", _error_for(breach))

    def _refuse_anonymously(self, message: Message) -> None:
        # Text on a server's stdout is nearly always a stray print, and answering it helps nobody.
        if self._side is SERVER and earns_anonymous_error(message):
            _, data = self._send(
                {"jsonrpc": "2.0", "error": _error_for(message.breaches[-1])}, None
            )
            self._outbox.answer_anonymously(data, message.exchange)

    def _on_response(self, message: Message, taken: bool) -> None:
        pending = message.request
        if pending is None:
            return
        if taken:
            self._deadlines.stop(pending)
            result = message.body if message.error is None else None
            self._conclude(Response(pending.id, pending.message.method, result, message.error))
        else:
            self._give_up(pending, "invalid", message.breaches[-1].fault.cause)

    def _on_notification(self, message: Message) -> None:
        pending = message.request
        if message.kind is Kind.CANCEL:
            if pending is not None:
                reason = message.body.get("reason")
                self._withdraw(pending, reason if isinstance(reason, str) else None)
                self._outbox.answer(pending, b"")
            return
        if message.kind is Kind.PROGRESS and pending is not None:
            self._deadlines.extend(pending, self._clock())
        # Which request a log belongs to is only a guess.
        named = pending.id if pending and message.reference is not None else None
        self._events.append(Notification(message.method, message.body or {}, named))

    def _withdraw(self, pending: Pending, reason: str | None) -> None:
        if request := self._served.pop(pending, None):
            self._events.append(Cancelled(request, reason))

    def _take_events(self) -> list[Event]:
        if self._conn.state is _SHUTDOWN:
            self._close_if_drained()
        events, self._events = self._events, []
        return events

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
            self._conn.ledgers[self._side].settle(pending, Ending.CANCELLED)

    def _begin_shutdown(self, sender: Side, kind: Kind, reason: str, drain: float | None) -> None:
        until = self._clock() + (self.config.drain_timeout if drain is None else drain)
        if self._conn.state is _SHUTDOWN:
            self._drain_until = min(until, self._drain_until)
        else:
            self._drain_until, self._close_reason = until, reason
        message = Message(sender, kind, self._conn.revision)
        judge(self._conn, message)
        self._report(message)
        self._wind_down()

    def _wind_down(self) -> None:
        """End what would otherwise last for ever."""

    def _abandon_work(self) -> None:
        for pending in self._conn.ledgers[self._side]:
            self._give_up(pending, "closed", self._close_reason)
        cause = f"The {self._side} shut down before it had finished."
        for pending in self._conn.ledgers[self._peer]:
            self._withdraw(pending, self._close_reason)
            error = {"code": INTERNAL_ERROR, "message": cause, "data": {"rule": "shutting-down"}}
            self._answer(pending, "error", error)
            pending.ending = Ending.CANCELLED  # So that the handler's own late answer is quiet.

    def _close_if_drained(self) -> None:
        if self._conn.state is _SHUTDOWN and not self.in_flight:
            judge(self._conn, Message(self._side, Kind.DRAINED, self._conn.revision))
            self._events.append(Closed(self._close_reason))


def with_meta(params: Json | None, meta: Json) -> Json:
    """A copy of `params` with `meta` added to its `_meta`. What was there already wins."""
    if not params:
        return {"_meta": meta}
    return {**params, "_meta": {**meta, **member(params, "_meta")}}


def _error_for(breach: Breach) -> Json:
    rule, fault = breach.rule, breach.fault
    return {
        "code": fault.code or rule.code,
        "message": f"{fault.cause} {rule.fix}",
        "data": {"rule": rule.id, **(fault.data or {})},
    }
