"""A judge of both sides that takes no part: for gateways, logs and tests."""

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve

from .classify import classify
from .config import Stance
from .connection import Connection, ConnectionState
from .events import violation_of
from .machine import judge
from .message import Kind, Message
from .methods import Method
from .table import Edge
from .violation import Violation
from .vocabulary import CLIENT, MODERN, PEER, SERVER, Json, Side, is_id
from .wire import Limits, decode, not_json

_ORDER = ("client-waits", "send-initialized", "server-waits", "initialized-order")
#: What follows from a fault, and would only tell the same story again.
_CONSEQUENCES: Mapping[str, tuple[str, ...]] = {
    "initialize-first": _ORDER,
    "response-id": ("unanswered",),
    "initialized-order": ("send-initialized", "server-waits"),
}
_LIMITS = Limits(message_bytes=2**31, nesting=512)


class Observer:
    """Judges one connection's messages, given in the order in which they were seen.

    With `midway=False` the first message is known to be the connection's first. Otherwise that is
    assumed only of an `initialize` or a `server/discover`, and what the missing start could
    explain is left unjudged. `reconnected` says that these peers were connected before.
    """

    def __init__(
        self, *, midway: bool = True, reconnected: bool = False, methods: Iterable[Method] = ()
    ) -> None:
        self._stance = Stance(tolerant=True, methods=methods)
        self._conn = self._connection(midway, reconnected)
        self._started = not midway
        self._probe_may_be_missing = False
        self._explained: set[str] = set()
        #: The rules that some message could not be judged by, for want of evidence.
        self.not_judged: set[str] = set()
        #: The row of the table that the last message met.
        self.edge: Edge | None = None

    @property
    def state(self) -> ConnectionState | None:
        """The connection's state, or `None` while its missing start hides that."""
        conn = self._conn
        return None if conn.midway and conn.state is ConnectionState.READY else conn.state

    @property
    def version(self) -> str | None:
        """The revision in force, as far as it is known."""
        return self._conn.revision or (MODERN if self._conn.speaks_modern else None)

    def observe(
        self,
        sender: Side | str,
        message: Any,
        *,
        time: float | None = None,
        line: int | None = None,
        exchange: object = None,
        partial: bool = False,
        modern: bool | None = None,
    ) -> list[Violation]:
        """Judge one message: decoded, or as bytes, or a `str` of text that was not JSON.

        `line` is passed through to the violations. `partial` says that `params` or `result` is
        incomplete or, with a `message` of `None`, that a message was lost. `modern` is the era,
        where something outside the message tells it.
        """
        side = Side(sender)
        if partial and isinstance(message, dict) and "method" not in message:
            message = self._with_id(side, message)
        if partial and message is None:
            self._miss_message(side)
            return []
        self._conn.told_handshake |= modern is False
        if isinstance(message, bytes):
            message = decode(message, _LIMITS)
        elif isinstance(message, str):
            message = not_json(message)
        found: list[Violation] = []
        values, may_be_refused = [message], False
        for index, value in enumerate(values):
            if index and isinstance(value, list):
                value = None  # A batch inside a batch is an invalid request like any other.
            seen = self._read(side, value, exchange, partial, bool(modern))
            seen.time, seen.line = time, line
            found += self._judge(seen)
            # Even a forbidden batch may be served, so its members have to enter the ledger.
            values += seen.members or ()
            may_be_refused |= bool(seen.members and seen.breaches)
            if may_be_refused and seen.id is not None and seen.request is not None:
                seen.request.excused = True
        return found

    def observe_eof(self, sender: Side | str, *, line: int | None = None) -> list[Violation]:
        """Note that `sender` has closed its output. Saying so twice does no harm."""
        side, conn = Side(sender), self._conn
        if side in conn.ended:
            return []
        found = self._judge(Message(side, Kind.EOF, conn.revision, line=line))
        if len(conn.ended) == len(Side):
            self._judge(Message(side, Kind.DRAINED, conn.revision))
        return found

    def _connection(self, midway: bool, reconnected: bool = False) -> Connection:
        state = ConnectionState.READY if midway else ConnectionState.DISCONNECTED
        return Connection(self._stance, state, midway, reconnected)

    def _read(
        self, side: Side, value: Any, exchange: object, partial: bool, modern: bool
    ) -> Message:
        conn = self._conn
        modern = modern or (partial and conn.modern_only)
        message = classify(conn, side, value, exchange, None, modern)
        message.opaque |= partial
        if conn.midway and conn.state is ConnectionState.READY and conn.offer is None:
            is_probe = message.method == "server/discover" and message.id is not None
            if message.kind is Kind.INITIALIZE or (is_probe and not self._started):
                self._start_afresh(carry_over=self._started)
                self._probe_may_be_missing = not is_probe
        self._started |= message.flaw is None
        return message

    def _start_afresh(self, *, carry_over: bool) -> None:
        earlier, self._conn = self._conn, self._connection(midway=False)
        if carry_over:  # Requests from before the handshake may still be answered.
            self._conn.ledgers = earlier.ledgers

    def _judge(self, message: Message) -> list[Violation]:
        if self._answers_missing_probe(message):
            memory = self._conn.ledgers[CLIENT].ended
            complete, memory.complete = memory.complete, False
            taken = judge(self._conn, message)
            memory.complete = complete
        else:
            taken = judge(self._conn, message)
        self.edge = message.edge
        for rule in message.unjudged:
            self.not_judged.add(rule.id)
        found = []
        for breach in message.breaches:
            if breach.rule.id in self._explained:
                self.not_judged.add(breach.rule.id)
            else:
                found.append(violation_of(breach, message))
                self._explained.update(_CONSEQUENCES.get(breach.rule.id, ()))
        if message.is_response:
            self._follow_opening(message, taken)
        elif taken and message.kind is Kind.INITIALIZE and not message.breaches:
            self._explained.clear()
        return found

    def _answers_missing_probe(self, message: Message) -> bool:
        """A recording that starts at `initialize` may have missed the probe just before it."""
        if not (self._probe_may_be_missing and message.kind is Kind.RESPONSE):
            return False
        if message.request is not None or message.sender is not SERVER:
            return False
        if "supportedVersions" in message.body or (message.error and self._conn.answer is None):
            self._probe_may_be_missing = False
            return True
        return False

    def _follow_opening(self, message: Message, taken: bool) -> None:
        conn, request = self._conn, message.request
        if message.error is not None:
            return
        if request is None:
            if conn.opening and not conn.opening.ending and "protocolVersion" in message.body:
                # Its id is wrong, but the client may well take it for the initialize result.
                conn.opening.excused = True
                self._lose_track()
            return
        asked = request.message
        if asked.method == "server/discover" and message.opaque and conn.offer is None:
            conn.speaks_modern = True
        elif asked.method == "initialize" and asked.revision != MODERN:
            if taken and message.kind is Kind.AGREEMENT:
                return
            # The peers have agreed on something, by a route that the table does not have.
            self._lose_track()

    def _with_id(self, side: Side, response: Json) -> Json | None:
        """A response whose id was cut off can only be placed if one request is waiting."""
        if is_id(response.get("id")):
            return response
        ledger = self._conn.ledgers[PEER[side]]
        if ledger.count == 1 and ledger.ended.complete and not ledger.blurred:
            return {**response, "id": next(iter(ledger)).id}
        return None

    def _miss_message(self, side: Side) -> None:
        own, theirs = self._conn.ledgers[side], self._conn.ledgers[PEER[side]]
        own.ended.complete = False
        own.hidden = theirs.blurred = True
        if self._conn.state is ConnectionState.INITIALIZING or not self.version:
            self._lose_track()

    def _lose_track(self) -> None:
        conn = self._conn
        state = conn.state if conn.ended else ConnectionState.READY
        self._conn = evolve(
            conn, state=state, midway=True, offer={}, answer={}, revision=None, hasty=None
        )
