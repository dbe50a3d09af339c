"""Recorded traffic as steps to be shown: in words, with the state and the findings of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum, auto

from attrs import Factory, define

from ..core.connection import ConnectionState
from ..core.masking import masked
from ..core.violation import Violation
from ..core.vocabulary import CLIENT, SERVER, Side, member
from ..core.wire import printable, quote
from ..monitor.details import Exit, HttpHead, HttpReply, Wait
from ..monitor.record import DETAIL_KINDS, Record
from ..trace.connections import Observed, observe_all
from ..trace.diagnosis import Outcome


class Stroke(StrEnum):
    """How a step is drawn."""

    REQUEST = auto()
    NOTIFICATION = auto()
    ANSWER = auto()
    #: Something was sent that is no message, or cannot be read.
    BROKEN = auto()
    #: Something happened that is no message: an exit, a wait, or an HTTP status.
    EVENT = auto()
    #: A line of a log, which has no sender.
    NOTE = auto()


@define
class ShownStep:
    #: Among the records that were given.
    position: int
    record: Record
    stroke: Stroke
    #: Masked, and on one line.
    label: str
    #: The state that it led to, if that is known.
    state: ConnectionState | None = None
    violations: list[Violation] = Factory(list)

    @property
    def sender(self) -> Side:
        return CLIENT if self.record.sender is CLIENT or self.record.kind == "head" else SERVER


@define
class Conversation:
    """One connection."""

    steps: list[ShownStep] = Factory(list)
    #: What a log says in words that broke no rule.
    notes: list[ShownStep] = Factory(list)
    name: str = ""
    revision: str | None = None
    outcome: Outcome | None = None


@define
class Traffic:
    conversations: list[Conversation] = Factory(list)
    left_out: int = 0
    violations_left_out: int = 0

    @property
    def omission(self) -> str:
        """What is past the limit, if anything is."""
        told = f"{self.left_out} more records, with {self.violations_left_out} violations"
        return told if self.left_out else ""


def follow(records: Iterable[Record], limit: int) -> Traffic:
    """Judge all of `records`, and keep the first `limit` steps and as many notes."""
    traffic, kept = Traffic(), 0
    conversations: dict[Observed, Conversation] = defaultdict(Conversation)
    # The checker passes on only some records, and those of different connections out of order.
    positions: dict[int, tuple[int, Record]] = {}
    notes: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)

    def watched() -> Iterator[Record]:
        noted = 0
        for position, record in enumerate(records):
            is_note = record.note is not None
            is_wanted = kept < limit and not (is_note and noted >= limit)
            if is_wanted:
                positions[id(record)] = position, record
            yield record
            if is_wanted and is_note:  # By now any connection that it does not belong to has ended.
                noted += 1
                notes[record.server, record.session].append(record)

    def step_of(record: Record, stroke: Stroke, text: str) -> ShownStep:
        position, _ = positions.pop(id(record), (record.line or 0, record))
        return ShownStep(position, record, stroke, printable(masked(text)))

    for judged in observe_all(watched()):
        connection = judged.connection
        if judged.record is not None and kept < limit:
            kept += 1
            step = step_of(judged.record, *_describe(judged.record))
            step.state, step.violations = judged.state, judged.violations
            conversations[connection].steps.append(step)
        elif judged.record is not None:
            traffic.left_out += 1
            traffic.violations_left_out += len(judged.violations)
        elif connection in conversations or (judged.outcome and kept < limit):
            kept += connection not in conversations
            conversation = conversations[connection]
            name = connection.server or (connection.session and f"session {connection.session}")
            conversation.name = printable(masked(name or "")[:60])
            conversation.revision = connection.observer.version
            conversation.outcome = judged.outcome
            conversation.notes = [
                step_of(each, Stroke.NOTE, f"{each.note.kind}: {each.note.text}")
                for each in notes.pop((connection.server, connection.session), ())
                if each.note and id(each) in positions
            ]
    traffic.conversations = list(conversations.values())
    return traffic


def _describe(record: Record) -> tuple[Stroke, str]:
    message = record.message
    if record.kind == "note":
        return Stroke.BROKEN, "a message that the log leaves out"
    if record.kind in DETAIL_KINDS:
        return Stroke.EVENT, _describe_detail(record)
    if record.http is not None:
        return Stroke.EVENT, f"HTTP {quote(record.http.get('status'))}"
    if record.kind == "eof":
        return Stroke.EVENT, "end of output"
    if isinstance(message, list):
        return Stroke.REQUEST, f"batch of {len(message)}"
    if message is None:
        return Stroke.BROKEN, "unreadable in the log"
    if not isinstance(message, dict):
        return Stroke.BROKEN, f"text {quote(message)}"
    if "method" in message:
        return Stroke.REQUEST if "id" in message else Stroke.NOTIFICATION, name_of(message)
    return Stroke.ANSWER, name_of(message)


def name_of(message: dict[str, object]) -> str:
    suffix = f" (id {quote(message['id'])})" if "id" in message else ""
    if "method" in message:
        name = message["method"]
        return (masked(name)[:60] if isinstance(name, str) and name else quote(name)) + suffix
    if "error" in message:
        return f"error {quote(member(message, 'error').get('code'))}{suffix}"
    return "result" + suffix


def _describe_detail(record: Record) -> str:
    match record.detail:
        case Wait(awaited=awaited, seconds=seconds):
            return f"no {awaited} in {seconds:.1f} s"
        case Exit(how=how):
            return how[:60]
        case HttpHead(verb=verb):
            return f"headers of a {verb[:10]}"
        case HttpReply(status=status):
            return f"HTTP {status}" if status else "HTTP broke off"
    return record.kind
