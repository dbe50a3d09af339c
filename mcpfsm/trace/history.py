"""What happened to one connection, as far as it bears on how the connection ended.

A `History` is told each record in turn, and keeps only what is still unexplained: an error is
forgotten once the connection is seen to work after it. `diagnosis.py` draws the conclusion.
"""

import re
from collections import deque
from typing import Any

from attrs import Factory, define, frozen

from ..core.connection import ConnectionState
from ..core.violation import Level, Violation
from ..core.vocabulary import (
    CLIENT,
    SERVER,
    Json,
    Side,
    is_id,
    member,
)
from ..core.wire import quote
from ..monitor.messages import CANCELLED, DISCOVER, INITIALIZED, LISTEN
from ..monitor.note import Certainty, Note, NoteKind
from ..monitor.record import Record
from .evidence import Evidence, Stderr, quotable
from .notes import Reason, reason_for, status_in
from .rules import MESSAGE_REJECTED

#: Where a log hides the reason for a cancel, one that comes this late is Claude Desktop's timeout.
_TIMEOUT_SECONDS = 59
#: An error that names the step at which it came shows how far the connection got.
_IN_HANDSHAKE = re.compile(
    r"""["'`]initialize\b|for initialize\b|initialize (request|response)|initialized notif"""
    r"|notifications/initialized|handshak"
)
_AFTER_HANDSHAKE = re.compile(r"(?i)tools/(list|call)|(list|fetch|get)\w{0,4} (the )?tools")
#: A client is meant to go on from these: by another URL, a sign-in, or the older transport.
_PASSING_STATUSES = (301, 302, 307, 308, 401, 405)
_MOST_ERRORS = 4
_READY = ConnectionState.READY  # Python 3.11 is slow to look up a member on its enum.


@define
class Asked:
    """A request, and where the log has it."""

    method: str
    id: Any
    line: int | None
    time: float | None
    #: The first rule that it broke.
    violation: Violation | None = None

    def __str__(self) -> str:
        return (
            self.method if self.method == "initialize" else f"{self.method} (id {quote(self.id)})"
        )


@frozen
class Trouble:
    """Something that went wrong, and the request that it went wrong with, if that is known."""

    reason: Reason
    evidence: Evidence
    request: Asked | None = None
    seconds: float | None = None
    #: For an error response: it had a null id, so the request was not even taken in.
    has_null_id: bool = False


@define
class History:
    first_line: int | None = None
    first_time: float | None = None
    last_time: float | None = None
    is_launch_seen: bool = False
    #: No later connection to this server is in the file.
    is_last: bool = True
    #: Whether the file says anything of it but that it began or ended.
    has_content: bool = False
    spoke: set[Side] = Factory(set)

    #: The furthest state that it is known to have reached.
    reached: ConnectionState | None = None
    has_opened: bool = False
    version: str | None = None
    opening: Asked | None = None
    offered: Any = None
    #: The line of the initialize result, and the version in it.
    agreed: Evidence | None = None
    #: The client sent something after its opening request.
    has_sent_more: bool = False
    is_confirmed: bool = False
    #: The client's requests that have no answer yet, by id.
    pending: dict[Any, Asked] = Factory(dict)
    #: The client's last call, if that was a request and has no answer yet.
    last_asked: Asked | None = None
    last_exchange: int | str | None = None
    only_probed: bool = False

    #: The first of each reason, since the connection was last seen to work.
    troubles: dict[Reason, Trouble] = Factory(dict)
    #: The latest errors since then, whatever their reason.
    errors: deque[Evidence] = Factory(lambda: deque(maxlen=_MOST_ERRORS))
    #: The server was seen to speak HTTP+SSE.
    endpoint_event: Evidence | None = None
    #: The certainty of its least certain note.
    certainty: Certainty = Certainty.CERTAIN
    #: The last timeout that the connection outlived.
    survived: Trouble | None = None
    notes: dict[NoteKind, Evidence] = Factory(dict)
    stderr: Stderr = Factory(Stderr)
    #: The first `must` that was broken.
    violation: Violation | None = None
    #: The first one since it was last seen to work, which may be why it failed.
    recent_violation: Violation | None = None

    ended_by: Side | None = None
    end_line: int | None = None
    #: The host ended it on purpose, before anything else did.
    was_stopped: bool = False
    exit_code: int | None = None

    @property
    def unanswered(self) -> Asked | None:
        """The client's oldest request that should have an answer."""
        requests = self.pending.values()
        return next((r for r in requests if r.method not in (DISCOVER, LISTEN)), None)

    def follow(self, record: Record) -> list[Violation]:
        """Take in a start, an end or a note."""
        self._stamp(record)
        if record.kind == "open":
            self.is_launch_seen, self.reached = True, ConnectionState.DISCONNECTED
        elif record.note is not None:
            return self._follow_note(record.note, record.line)
        elif record.sender is not None:
            self._end(record.sender, record.line)
        return []

    def follow_message(
        self,
        record: Record,
        state: ConnectionState | None,
        version: str | None,
        violations: list[Violation],
    ) -> None:
        """Take in a message that has been judged, and the state and revision that it led to."""
        sender = record.sender
        assert sender is not None
        self._stamp(record)
        self.has_content, self.version = True, version or self.version
        if sender is self.ended_by and isinstance(record.message, dict):
            self._forget_end()  # It is still talking, so the end was an earlier process's.
        for message in record.message if isinstance(record.message, list) else [record.message]:
            if not isinstance(message, dict):
                continue
            self.spoke.add(sender)
            if "method" in message:
                if sender is CLIENT:
                    self._follow_call(message, record, violations)
            elif is_id(message.get("id")):
                if sender is SERVER:
                    self._follow_response(message, record.line)
            elif "error" in message and self._may_be_refusal(sender, violations):
                self._follow_refusal(sender, message, record.line)
        if record.message is None and sender is SERVER:  # It may have been any response.
            self.pending.clear()
        if state is _READY:
            self.reached, self.has_opened = _READY, True

    def is_reply(self, record: Record) -> bool:
        """Whether it came in the HTTP response to the client's last request."""
        is_paired = record.exchange is not None and record.exchange == self.last_exchange
        return is_paired and record.sender is SERVER and self.last_asked is not None

    def _may_be_refusal(self, sender: Side, violations: list[Violation]) -> bool:
        """Whether an error with no id can be about a request, and not about a notification."""
        is_after_request = self.last_asked is not None and sender is SERVER
        return is_after_request or not any(each.by is sender for each in violations)

    def _follow_refusal(self, sender: Side, message: Json, line: int | None) -> None:
        """An error with no id is the answer to a request that was not taken in."""
        self.last_asked = None
        if sender is SERVER and (self.pending or not self.has_opened):
            asked = self.pending.popitem()[1] if len(self.pending) == 1 else None
            evidence = Evidence(line, _error_in(message))
            self._add(Trouble(Reason.ERROR_ANSWER, evidence, asked, has_null_id=True))

    def remember(self, violations: list[Violation]) -> None:
        for violation in violations:
            if violation.level is Level.MUST:
                self.violation = self.violation or violation
                self.recent_violation = self.recent_violation or violation

    def _stamp(self, record: Record) -> None:
        self.first_line = self.first_line or record.line
        if record.time is not None and self.ended_by is None:
            self.last_time = record.time
            self.first_time = record.time if self.first_time is None else self.first_time

    def _follow_call(self, message: Json, record: Record, violations: list[Violation]) -> None:
        """A request or a notification of the client's."""
        method, asked = str(message["method"])[:80], None
        if is_id(request_id := message.get("id")):
            violation = violations[0] if violations else None
            asked = Asked(method, request_id, record.line, record.time, violation)
            self.pending[request_id] = asked
        self.last_asked, self.last_exchange = asked, record.exchange
        self.only_probed = method == DISCOVER and (self.only_probed or not self.has_sent_more)
        if method == "initialize" and asked:
            self.opening, self.offered = asked, member(message, "params").get("protocolVersion")
            self.reached = self.reached if self.has_opened else ConnectionState.INITIALIZING
        elif method == CANCELLED:
            self._follow_cancel(member(message, "params"), record)
        elif method != DISCOVER:
            self.has_sent_more = True
            self.is_confirmed |= method == INITIALIZED

    def _follow_cancel(self, params: Json, record: Record) -> None:
        target, pending = params.get("requestId"), self.pending
        if target is None and record.partial and self.unanswered:
            target = self.unanswered.id
        asked = pending.pop(target, None) if is_id(target) else None
        waited = None
        if asked and asked.time is not None and record.time is not None:
            waited = record.time - asked.time
        said = str(params.get("reason", ""))[:300]
        is_late = record.partial and not said and (waited or 0) >= _TIMEOUT_SECONDS
        if is_late or reason_for(said) is Reason.TIMEOUT:
            evidence = Evidence(record.line, f"notifications/cancelled {said}")
            self._add(Trouble(Reason.TIMEOUT, evidence, asked, waited))

    def _follow_response(self, message: Json, line: int | None) -> None:
        """A response of the server's."""
        asked = self.pending.pop(message["id"], None)
        self.last_asked = None if asked is self.last_asked else self.last_asked
        if "error" not in message:
            self._follow_result(asked, message, line)
        elif asked and asked.method == "ping":
            return
        elif self.has_opened:
            self._works()
        elif asked and (asked is self.opening or asked.violation):
            self._add(Trouble(Reason.ERROR_ANSWER, Evidence(line, _error_in(message)), asked))

    def _follow_result(self, asked: Asked | None, response: Json, line: int | None) -> None:
        if asked is None and self.opening and not self.has_opened and not self.agreed:
            # Its id is wrong, or it comes after a cancel. The observer says which.
            self.pending.pop(self.opening.id, None)
        elif asked and asked.method == "initialize":
            version = member(response, "result").get("protocolVersion")
            self.agreed = Evidence(line, version[:80] if isinstance(version, str) else "")
            self.troubles.clear()
        elif self.has_opened or not (asked and asked.method == "ping"):
            self.has_opened = True
            self._works()

    def _follow_note(self, note: Note, line: int | None) -> list[Violation]:
        kind, evidence = note.kind, Evidence(line, note.text)
        self.has_content |= kind is not NoteKind.STOPPING
        self.certainty = max(self.certainty, note.certainty, key=list(Certainty).index)
        if kind is NoteKind.STDERR:
            self.stderr.add(evidence)
        elif kind is NoteKind.CONNECTED:
            self.reached, self.has_opened = ConnectionState.READY, True
            self._forget_end()
            self._works()
        elif kind is NoteKind.SERVED:
            self.has_opened = True
            if NoteKind.FAILED not in self.notes:  # HTTP's 200 can carry the next refusal.
                self._works()
        elif kind is NoteKind.ENDPOINT:
            self.endpoint_event = evidence
        elif kind is NoteKind.STOPPING:
            self.was_stopped |= self.ended_by is None and NoteKind.FAILED not in self.notes
            self._end(CLIENT, line)
        elif not self.was_stopped:  # What follows an orderly stop is no failure.
            self.notes.setdefault(kind, evidence)
            if kind is NoteKind.EXITED:
                self.exit_code = note.exit_code if self.exit_code is None else self.exit_code
                self._end(SERVER, line)
            elif kind is NoteKind.WAITING and not self.has_opened:
                self.reached = ConnectionState.INITIALIZING
            elif kind in (NoteKind.ERROR, NoteKind.FAILED):
                return self._follow_error(evidence)
        return []

    def _follow_error(self, evidence: Evidence) -> list[Violation]:
        reason = reason_for(evidence.text)
        if not self.has_opened:
            self._follow_step(evidence.text, reason)
        if all(evidence.text != earlier.text for earlier in self.errors):
            self.errors.append(evidence)
        if reason is Reason.NOT_JSON:  # The text itself is a message, and has been judged.
            return []
        earlier = self.troubles.get(reason)
        if earlier and _is_passing(earlier.evidence) and not _is_passing(evidence):
            del self.troubles[reason]
        if reason is Reason.REJECTED_MESSAGE:
            cause = f"The host rejected a message: {quotable(evidence.text)}"
            return [MESSAGE_REJECTED.violation(SERVER, self.version, cause, evidence.line)]
        self._add(Trouble(reason, evidence, self.unanswered))
        return []

    def _follow_step(self, text: str, reason: Reason) -> None:
        was_answered = reason in (Reason.ERROR_ANSWER, Reason.REJECTED_MESSAGE)
        if _IN_HANDSHAKE.search(text):
            if reason not in (Reason.NOT_RUNNABLE, Reason.UNREACHABLE):
                self.reached = ConnectionState.INITIALIZING
        elif was_answered and NoteKind.FAILED in self.notes and _AFTER_HANDSHAKE.search(text):
            self.reached, self.has_opened = ConnectionState.READY, True

    def _add(self, trouble: Trouble) -> None:
        self.troubles.setdefault(trouble.reason, trouble)

    def _works(self) -> None:
        if self.troubles:
            self.survived = self.troubles.get(Reason.TIMEOUT, self.survived)
            self.troubles.clear()
        self.recent_violation = None
        if self.stderr.has_lines:
            self.stderr = Stderr()
        self.errors.clear()
        self.notes.clear()

    def _end(self, side: Side, line: int | None) -> None:
        if self.ended_by is None:
            self.ended_by, self.end_line = side, line

    def _forget_end(self) -> None:
        self.ended_by = self.end_line = self.exit_code = None
        self.was_stopped = False
        self.notes.pop(NoteKind.EXITED, None)


def _is_passing(error: Evidence) -> bool:
    return status_in(error.text) in _PASSING_STATUSES


def _error_in(response: Json) -> str:
    code, text = (member(response, "error").get(key) for key in ("code", "message"))
    return f"error {quote(code)}" + (f": {text[:1000]}" if text and isinstance(text, str) else "")
