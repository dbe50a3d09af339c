"""One line of a trace, which is also what every log is read into."""

from typing import Any, Literal, TypeAlias, cast

from attrs import define

from ..core.vocabulary import CLIENT, SERVER, Json, Side, is_id, member
from ..core.wire import printable
from . import details
from .details import Detail
from .note import Note, NoteKind
from .steps import HINT_KEYS, Step, step_in

RecordKind: TypeAlias = Literal[
    "message", "open", "eof", "note", "refusal",
    "known", "wait", "exit", "head", "reply", "event", "hang-up", "kill", "stall", "forget",
]  # fmt: skip

#: The facts around the messages, each with the class of its `detail` if it has one. They are
#: judged only in a verifier's recording, where it is known what the other side meant to do.
DETAIL_KINDS: dict[str, type | None] = {
    "known": details.Known,
    "wait": details.Wait,
    "exit": details.Exit,
    "head": details.HttpHead,
    "reply": details.HttpReply,
    "event": details.EventId,
    "hang-up": None,  # The client has closed an HTTP exchange before its reply had ended.
    "kill": None,  # The client has ended the server's process before it closed its stdin.
    "stall": None,  # The verifier itself was held up.
    "forget": None,  # All that it has sent so far was to learn what the server speaks.
}
_LABEL_KEYS = frozenset({"session", "exchange", "partial", "modern"})
_NUMBERS = (int, float)


class TraceError(ValueError):
    """The file cannot be read as a trace or a log."""


@define
class Record:
    """A message, the start of a connection, the end of one side's output, a note, or a refusal.

    A trace has more kinds, such as exits and HTTP heads: see `DETAIL_KINDS`.
    """

    kind: RecordKind
    #: Who sent a message or ended its output. Also who was waited for, or has exited.
    sender: Side | None = None
    #: A decoded object or batch, or a `str` of text that was not JSON.
    message: Any = None
    #: Seconds from any fixed moment.
    time: float | None = None
    #: Tells apart the HTTP sessions that share a trace.
    session: str | None = None
    #: The HTTP exchange, and so the stream, that carried it.
    exchange: int | str | None = None
    #: In the user's file, from 1.
    line: int | None = None
    #: A log cut or summarised the message's params or result. With no `message`, it lost all.
    partial: bool = False
    #: Whether it belongs to 2026-07-28, if a header or a log says so.
    modern: bool | None = None
    #: Only in a host's log: the server's name there, or "" if it gives none.
    server: str | None = None
    #: Only for "note": what a log says about the connection.
    note: Note | None = None
    #: The file does not say who sent it, and either side could have.
    guessed: bool = False
    #: Only for "refusal": an HTTP request that the server turned away before its dispatcher saw
    #: it. It has `verb`, `status`, `rule`, `cause`, and the protocol's own `headers`.
    http: Json | None = None
    #: For one of the `DETAIL_KINDS`, or the `Setup` of an "open".
    detail: Detail | None = None
    #: How a verifier sent it.
    step: Step | None = None

    def to_json(self) -> Json:
        stored: Json = {} if self.time is None else {"t": round(self.time, 4)}
        if self.sender is not None:
            stored["of" if self.kind in DETAIL_KINDS else "from"] = self.sender.value
        if self.kind == "open" and self.detail is not None:
            stored |= {"open": True, "setup": details.to_json(self.detail)}
        elif self.detail is not None:
            stored[self.kind] = details.to_json(self.detail)
        elif self.note is not None:
            stored |= {"note": self.note.kind.value, "text": self.note.text}
            stored |= {} if self.note.exit_code is None else {"code": self.note.exit_code}
        elif self.http is not None:
            stored["refusal"] = self.http
        elif self.kind != "message":
            stored[self.kind] = True
        else:
            stored["raw" if isinstance(self.message, str) else "message"] = self.message
        extras = {"session": self.session, "exchange": self.exchange}
        stored |= {key: value for key, value in extras.items() if value is not None}
        flags = {"partial": self.partial, "modern": self.modern}
        stored |= {key: True for key, value in flags.items() if value}
        return stored | self.step.hints() if self.step else stored

    @classmethod
    def from_json(cls, stored: Json, line: int | None = None) -> "Record":
        """Unknown keys are ignored, so that traces of later releases still open."""
        side = stored.get("from")
        sender = CLIENT if side == "client" else SERVER if side == "server" else None
        if sender is not None and "message" in stored:
            record = cls("message", sender, stored["message"])
        else:
            record = _other_record_in(stored, sender)
        record.line = line
        if isinstance(time := stored.get("t"), _NUMBERS) and abs(time) < 1e18:
            record.time = time
        if not _LABEL_KEYS.isdisjoint(stored):
            session, exchange = stored.get("session"), stored.get("exchange")
            record.session = str(session) if is_id(session) else None
            record.exchange = exchange if is_id(exchange) else None
            record.partial = stored.get("partial") is True
            record.modern = stored.get("modern") is True or None
        if not HINT_KEYS.isdisjoint(stored) and record.kind in ("message", "eof"):
            record.step = step_in(stored)
        return record


def _other_record_in(stored: Json, sender: Side | None) -> Record:
    """Any record but a message in JSON."""
    if stored.get("open") is True:
        return Record("open", detail=_detail_in(stored, "setup", details.Setup))
    if "from" not in stored and stored.get("note") in tuple(NoteKind):
        code = stored.get("code") if type(stored.get("code")) is int else None
        return note_record(NoteKind(stored["note"]), str(stored.get("text", "")), exit_code=code)
    if "from" not in stored and (kinds := stored.keys() & DETAIL_KINDS.keys()):
        kind, side = min(kinds), stored.get("of")
        detail = _detail_in(stored, kind, DETAIL_KINDS[kind])
        subject = Side(side) if side in ("client", "server") else None
        return Record(cast(RecordKind, kind), subject, detail=detail)
    if sender is None:
        raise TraceError('a record needs "from": "client" or "server"')
    if isinstance(stored.get("refusal"), dict):
        return Record("refusal", SERVER, http=_refusal_in(stored["refusal"]))
    if stored.get("eof") is True:
        return Record("eof", sender)
    if isinstance(stored.get("raw"), str):
        return Record("message", sender, stored["raw"])
    raise TraceError('a record needs "message", "raw", "eof" or "open"')


def _detail_in(stored: Json, key: str, kind: type | None) -> Detail | None:
    if kind is None or key not in stored:
        return None
    try:
        return cast(Detail, details.from_json(kind, stored[key]))
    except (TypeError, ValueError):
        raise TraceError(f'its "{key}" has a member that is missing or of a wrong type') from None


def _refusal_in(stored: Json) -> Json:
    if not (isinstance(stored.get("rule"), str) and type(stored.get("status")) is int):
        raise TraceError('a refusal needs "rule" and "status"')
    texts = {key: printable(str(stored.get(key, ""))) for key in ("verb", "rule", "cause")}
    return {**stored, **texts, "headers": member(stored, "headers")}


def note_record(
    kind: NoteKind, text: str, *, exit_code: int | None = None, line: int | None = None
) -> Record:
    return Record("note", line=line, note=Note(kind, text, exit_code))
