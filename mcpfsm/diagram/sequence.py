"""Recorded traffic as a Mermaid sequence diagram."""

import re
import textwrap
from collections.abc import Iterable

from attrs import Factory, define

from ..core.connection import ConnectionState
from ..core.masking import masked
from ..core.vocabulary import CLIENT, member
from ..core.wire import printable, quote
from ..monitor.details import Exit, HttpHead, HttpReply, Wait
from ..monitor.record import VERIFIER_KINDS, Record
from ..trace.checker import likeness
from ..trace.connections import Judged, Observed, observe_all
from ..trace.diagnosis import Outcome

_BANDS = {
    ConnectionState.DISCONNECTED: "rgb(238, 238, 238)",
    ConnectionState.INITIALIZING: "rgb(255, 243, 214)",
    ConnectionState.READY: "rgb(226, 244, 228)",
    ConnectionState.SHUTDOWN: "rgb(232, 228, 246)",
    ConnectionState.CLOSED: "rgb(220, 220, 226)",
    None: "rgb(247, 247, 247)",
}
_FINDING_BAND = "rgb(255, 205, 205)"
# Anything else could be syntax to Mermaid, to HTML, to KaTeX or to a Markdown fence.
_UNSAFE = re.compile(r"[^A-Za-z0-9 /.,()_=-]")


def sequence_diagram(records: Iterable[Record], *, limit: int = 200) -> str:
    """Draw the first `limit` records, with the states as bands, the findings, and each outcome."""
    drawings: dict[Observed, _Drawing] = {}
    drawn = left_out = findings_left_out = 0
    for step in observe_all(records):
        if step.record is None:
            if step.outcome and (step.connection in drawings or drawn < limit):
                drawn += step.connection not in drawings
                drawings.setdefault(step.connection, _Drawing()).outcome = step.outcome
        elif drawn < limit:
            drawn += 1
            drawings.setdefault(step.connection, _Drawing()).add(step, step.record)
        else:
            left_out += 1
            findings_left_out += len(step.violations)
    lines = ["sequenceDiagram", "participant C as Client", "participant S as Server"]
    for number, (connection, drawing) in enumerate(drawings.items(), 1):
        name = connection.server or (connection.session and f"session {connection.session}")
        if name or len(drawings) > 1:
            title = f"Connection {number}" + (f" ({masked(name)[:60]})" if name else "")
            lines.append(f"Note over C,S: {_label(title)}")
        lines += [*drawing.lines, "end"] if drawing.lines else []
        lines += _conclusion(drawing.outcome) if drawing.outcome else []
    if left_out:
        lines.append(f"Note over C,S: {left_out} more records, with {findings_left_out} violations")
    return "\n    ".join(lines) + "\n"


@define
class _Drawing:
    lines: list[str] = Factory(list)
    state: ConnectionState | None = None
    outcome: Outcome | None = None
    #: A repeat is only coloured.
    explained: set[object] = Factory(set)

    def add(self, step: Judged, record: Record) -> None:
        """A message is drawn in the band of the state that it leads to."""
        state = step.state
        if not self.lines or state is not self.state:
            self.lines += ["end"] if self.lines else []
            self.lines += [f"rect {_BANDS[state]}", f"Note left of C: {state or 'state unknown'}"]
            self.state = state
        sender, receiver = "CS" if record.sender is CLIENT or record.kind == "head" else "SC"
        arrow, text = _describe(record)
        lines = [f"{sender}{arrow}{receiver}: {_label(masked(text))}"]
        for found in step.violations:
            if likeness(found) in self.explained:
                continue
            self.explained.add(likeness(found))
            text = f"{found.level.upper()} {found.rule}, by the {found.by}. {found.message}"
            lines.append(_note(text))
        self.lines += [f"rect {_FINDING_BAND}", *lines, "end"] if step.violations else lines


def _conclusion(outcome: Outcome) -> list[str]:
    if outcome.failure is None:
        return [_note(outcome.summary)]
    notes = f"FAILED at line {outcome.line}. {outcome.summary}", outcome.failure.fix
    return [f"rect {_FINDING_BAND}", *map(_note, notes), "end"]


def _note(text: str) -> str:
    return f"Note over C,S: {'<br>'.join(map(_label, textwrap.wrap(masked(text), 34)))}"


def _describe(record: Record) -> tuple[str, str]:
    message = record.message
    if record.kind == "note":
        return "-x", "a message that the log leaves out"
    if record.kind in VERIFIER_KINDS:
        return "--x", _describe_detail(record)
    if record.http is not None:
        return "--x", f"HTTP {quote(record.http.get('status'))}"
    if record.kind == "eof":
        return "--x", "end of output"
    if isinstance(message, list):
        return "->>", f"batch of {len(message)}"
    if not isinstance(message, dict):
        return "-x", "unreadable in the log" if message is None else f"text {quote(message)}"
    suffix = f" (id {quote(message['id'])})" if "id" in message else ""
    if "method" in message:
        name = message["method"]
        name = name[:60] if isinstance(name, str) and name else quote(name)
        return "->>" if suffix else "-)", name + suffix
    if "error" in message:
        return "-->>", f"error {quote(member(message, 'error').get('code'))}{suffix}"
    return "-->>", "result" + suffix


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


def _label(text: str) -> str:
    return _UNSAFE.sub(lambda unsafe: f"#{ord(unsafe[0])};", printable(text))
