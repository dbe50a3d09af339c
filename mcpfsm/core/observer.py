"""A judge of both sides that takes no part: for gateways, logs and tests."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import lifecycle as lifecycles
from .connection import ConnectionState, ObservedConnection, Recording
from .lifecycle import Lifecycle
from .message import Kind, Message, Pending
from .methods import METHODS, Method
from .parse import batch_member, parse
from .role import Role
from .rules.base import GuardedRule
from .rules.framing import jsonrpc
from .session import Session
from .table import CONSEQUENCES, Edge
from .verdict import Verdict
from .violation import Violation
from .vocabulary import (
    CLIENT,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MODERN,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    Json,
    Side,
    is_id,
)
from .wire import Limits, decode, not_json, quote

_LIMITS = Limits(message_bytes=2**31, nesting=512)
_READY = ConnectionState.READY  # Python 3.11 is slow to look up a member on its enum.


class Observation(NamedTuple):
    """A message, a batch, or a member of one: as it came, as it was read, and as it was judged."""

    value: Any
    message: Message
    verdict: Verdict


class Observer:
    """Judges one connection's messages, given in the order in which they were seen.

    With `midway=False` the first message is known to be the connection's first. Otherwise that is
    assumed only of an `initialize` or a `server/discover`, and what the missing start could
    explain is left unjudged. `reconnected` says that these peers were connected before.

    What the guards of a `lifecycle` refuse is reported, and then followed as if it were served.
    """

    def __init__(
        self,
        *,
        midway: bool = True,
        reconnected: bool = False,
        methods: Iterable[Method] = (),
        lifecycle: Lifecycle | None = None,
    ) -> None:
        self._role = Role(methods={**METHODS, **{method.name: method for method in methods}})
        self._lifecycle = lifecycle or lifecycles.STOCK
        self._conn = self._connection(midway, reconnected)
        self._session = Session(self._conn)
        self._started = not midway
        self._probe_may_be_missing = False
        self._explained: set[GuardedRule] = set()
        #: Each side's latest message with `null` or `[]` as its params, while it may be refused.
        self._with_odd_params: dict[Side, Message] = {}
        #: The rules that some message could not be judged by, for want of evidence.
        self.not_judged: set[str] = set()
        #: The row of the table that the last message met.
        self.edge: Edge | None = None
        #: For the monitor: the last message with its verdict, and after a batch its members.
        self._observations: list[Observation] = []

    @property
    def state(self) -> ConnectionState | None:
        """The connection's state, or `None` while its missing start hides that."""
        conn = self._conn
        return None if conn.recording.midway and conn.state is _READY else conn.state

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
        side, self._observations = sender if type(sender) is Side else Side(sender), []
        if partial and isinstance(message, dict) and "method" not in message:
            message = self._with_id(side, message)
        if partial and message is None:
            self._miss_message(side)
            return []
        self._conn.recording.handshake_era |= modern is False
        if isinstance(message, bytes):
            message = decode(message, _LIMITS)
        elif isinstance(message, str):
            message = not_json(message)
        seen = self._read(side, message, exchange, partial, bool(modern))
        seen.line, seen.time = line, time
        found = self._judge_params(seen, message) + self._judge(seen, message)
        batch_may_be_refused = bool(found)
        # Even a forbidden batch may be served, so its members have to enter the ledger.
        for value in seen.members or ():
            inner = batch_member(self._conn, seen, value)
            self._notice_start(inner)
            inner.partial, inner.line, inner.time = inner.partial or partial, line, time
            found += self._judge(inner, value)
            sharing = None if inner.id is None else self._conn.ledgers[side].by_id.get(inner.id)
            if batch_may_be_refused and sharing:
                sharing[-1].answer_optional = True
        self._lifecycle._run_due(self._session)
        return found

    def observe_eof(self, sender: Side | str, *, line: int | None = None) -> list[Violation]:
        """Note that `sender` has closed its output. Saying so twice does no harm."""
        side, conn, self._observations = Side(sender), self._conn, []
        if side in conn.ended:
            return []
        found = self._judge(Message(side, Kind.EOF, conn.revision, line=line))
        if len(conn.ended) == len(Side):
            self._judge(Message(side, Kind.DRAINED, conn.revision))
        self._lifecycle._run_due(self._session)
        return found

    def _connection(self, midway: bool, reconnected: bool = False) -> ObservedConnection:
        state = ConnectionState.READY if midway else ConnectionState.DISCONNECTED
        conn = ObservedConnection(self._role, state, recording=Recording(midway, reconnected))
        if midway:
            conn.forget_history()
        return conn

    def _follow(self, conn: ObservedConnection) -> None:
        self._conn = self._session._conn = conn

    def _read(
        self, side: Side, value: Any, exchange: object, partial: bool, modern: bool
    ) -> Message:
        # Hidden params may hide a `_meta`, so the connection's own era stands in for it.
        modern = modern or (partial and self._conn.modern_only)
        message = parse(self._conn, side, value, exchange, modern)
        self._notice_start(message)
        message.partial |= partial
        return message

    def _notice_start(self, message: Message) -> None:
        """An opening request shows that the connection starts here, and not before the log."""
        conn = self._conn
        if conn.recording.midway and conn.state is _READY and conn.offer is None:
            is_probe = message.method == "server/discover" and message.id is not None
            if message.kind is Kind.INITIALIZE or (is_probe and not self._started):
                self._follow(self._connection(midway=False))
                if self._started:  # Requests from before the handshake may still be answered.
                    self._conn.ledgers = conn.ledgers
                    self._conn.recording.hidden_params = conn.recording.hidden_params
                    self._conn.recording.hidden_endings = conn.recording.hidden_endings
                self._probe_may_be_missing = not is_probe
        self._started |= message.malformed is None

    def _judge(self, message: Message, value: Any = None) -> list[Violation]:
        if self._answers_missing_probe(message):
            endings = self._conn.ledgers[CLIENT].ended
            complete, endings.complete = endings.complete, False
            verdict = self._lifecycle._judge(self._session, message)
            endings.complete = complete
        else:
            verdict = self._lifecycle._judge(self._session, message)
        self.edge = verdict.edge
        self._observations.append(Observation(value, message, verdict))
        for rule in verdict.not_judged:
            self.not_judged.add(rule.id)
        found = []
        for rule, violation in verdict.violations.items():
            if rule in self._explained:
                self.not_judged.add(rule.id)
            else:
                found.append(violation)
                self._explained.update(CONSEQUENCES.get(rule, ()))
        if message.is_response:
            meant_for = verdict.fault.meant_for if verdict.fault else None
            self._follow_opening(message, meant_for or message.request, bool(verdict))
        elif message.kind is Kind.INITIALIZE and not verdict.violations:
            self._explained.clear()
        if message.partial and message.id is not None:
            self._hide_params_of(message.sender)
        elif message.partial and message.kind is Kind.CANCEL and message.request is None:
            self._hide_endings_of(message.sender)
        return found

    def _judge_params(self, message: Message, value: Any) -> list[Violation]:
        """The table takes `null` and `[]` for no params, but a peer is free to refuse them.

        If it does, that is the sender's fault, and an error with no id is a fair answer.
        """
        side, odd = message.sender, self._with_odd_params
        if not message.is_response:
            is_call = isinstance(value, dict) and message.malformed is None
            if is_call and value.get("params", {}) in (None, []):
                odd[side] = message
            elif side in odd and odd[side].id is None:
                del odd[side]
            return []
        asked = odd.get(PEER[side])
        if asked is None or message.reference not in (None, asked.id):
            return []
        del odd[asked.sender]
        if message.error is None:
            return []
        if message.kind is Kind.ANONYMOUS:
            self._conn.sent_unparsable = tuple({*self._conn.sent_unparsable, asked.sender})
            by_id = self._conn.ledgers[asked.sender].by_id
            for pending in () if asked.id is None else by_id.get(asked.id, ()):
                pending.answer_optional = True
        elif message.error["code"] not in (INVALID_REQUEST, INVALID_PARAMS):
            return []
        cause = f"The params of {quote(asked.method)} are null or [], not an object."
        return [jsonrpc.violation(asked.sender, asked.revision, cause, asked.line)]

    def _hide_params_of(self, side: Side) -> None:
        recording = self._conn.recording
        recording.hidden_params = tuple(sorted({*recording.hidden_params, side}))

    def _hide_endings_of(self, side: Side) -> None:
        recording = self._conn.recording
        recording.hidden_endings = tuple(sorted({*recording.hidden_endings, side}))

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

    def _follow_opening(self, message: Message, request: Pending | None, taken: bool) -> None:
        conn = self._conn
        if message.error is not None:
            return
        if request is None:
            if conn.opening and not conn.opening.ending and "protocolVersion" in message.body:
                # Its id is wrong, but the client may well take it for the initialize result.
                conn.opening.answer_optional = True
                self._lose_track()
            return
        asked = request.message
        if asked.method == "server/discover" and message.partial and conn.offer is None:
            conn.speaks_modern = True
        elif asked.method == "initialize" and asked.revision not in MODERN_VERSIONS:
            if taken and message.kind is Kind.AGREEMENT:
                return
            # The peers have agreed on something, by a route that the table does not have.
            self._lose_track()

    def _with_id(self, side: Side, response: Json) -> Json | None:
        """A response whose id was cut off can only be placed if one request is waiting."""
        if is_id(response.get("id")):
            return response
        ledger = self._conn.ledgers[PEER[side]]
        is_known = ledger.ended.complete and PEER[side] not in self._conn.recording.hidden_endings
        if ledger.count == 1 and is_known:
            return {**response, "id": next(iter(ledger)).id}
        return None

    def _miss_message(self, side: Side) -> None:
        self._conn.ledgers[side].ended.complete = False
        self._hide_params_of(side)
        self._hide_endings_of(PEER[side])
        if self._conn.state is ConnectionState.INITIALIZING or not self.version:
            self._lose_track()

    def _lose_track(self) -> None:
        """Go on as if the recording had begun here. That is no transition of the connection's."""
        conn = self._conn
        state = conn.state if conn.ended else ConnectionState.READY
        conn.state, conn.recording.midway = state, True
        conn.offer, conn.answer, conn.revision, conn.early_request = {}, {}, None, None
