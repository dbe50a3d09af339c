"""What Codex shows on screen, and the lines of `codex-tui.log`.

The screen names the server, but the log names only its program. So stderr is held back until a
failure is shown that it alone can explain.
"""

import re
from collections import deque
from collections.abc import Iterator

from ...core.vocabulary import SERVER
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from ..evidence import is_error
from ..notes import Reason, reason_for
from .contents import stderr
from .lines import HEAD, TIME, Entry, Format, Line, entries, first_with
from .wording import host_error

_PREFIX = re.compile(
    r"MCP client for [`']?(?P<name>[^`'\s]{1,200})[`']?(?: |$)"
    r"|MCP server stderr \((?P<program>[^)]{1,300})\):(?: |$)"
    r"|(?P<incomplete>MCP startup incomplete)"
    rf"|^\s*(?:{TIME} +[A-Z]{{4,5}} |[⚠■•\u203a])"
    r"(?!.*MCP (?:client for \S|server stderr \(|startup inc))"
)
_LEAD = re.compile(r"(failed to start: )?(MCP startup failed: )?")
_NOT_JSON = re.compile(r"serde error (expected|trailing|invalid).* at line \d+ column \d+")
_HELD_LINES = 200


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    held: dict[str, deque[Record]] = {}
    failed: set[str] = set()
    for entry in entries(lines, _PREFIX.search):
        if (
            entry.prefix
            and entry.prefix.lastgroup in (None, "time")
            and (prefix := _PREFIX.search(entry.joined[:HEAD]))
        ):
            # The line was wrapped before the name.
            entry = Entry(entry.line, prefix, entry.joined[prefix.end() :])
        if program := entry.field("program"):
            records = stderr([(entry.line, entry.text), *entry.following])
            held.setdefault(program, deque(maxlen=_HELD_LINES)).extend(records)
        elif unparsed := _NOT_JSON.search(entry.joined[:1000]):
            record = Record("message", SERVER, unparsed[0], line=entry.line)
            held.setdefault("", deque(maxlen=_HELD_LINES)).append(record)
        elif name := entry.field("name"):
            # After a timeout comes advice, with a part of the configuration.
            reason = _LEAD.sub("", entry.joined, count=1).partition(". Add or adjust")[0]
            earlier = _take_output(held, name, reason_for(reason[:1000]))
            again = [Record("open")] if name in failed else []
            failed.add(name)
            yield from entry.place([*again, *earlier, *host_error(reason, NoteKind.FAILED)], name)
        elif entry.field("incomplete"):
            listed = re.search(r"failed: ([^)]*)", entry.joined)
            for name in re.findall(r"[^\s,]+", listed[1] if listed else ""):
                if name not in failed:
                    failed.add(name)
                    verdict = note_record(NoteKind.FAILED, "MCP startup incomplete")
                    yield from entry.place([verdict], name)
    for program, output in held.items():
        for record in output:
            record.server = program
            yield record


def _take_output(held: dict[str, deque[Record]], name: str, reason: Reason) -> list[Record]:
    if reason not in (Reason.CLOSED, Reason.TIMEOUT):
        return []
    programs = [program for program in held if name in program]
    if not programs and reason is Reason.CLOSED:
        programs = [
            program
            for program, output in held.items()
            if any(not record.note or is_error(record.note.text) for record in output)
        ] or [*held]
    return [*held.pop(programs[0])] if len(programs) == 1 else []


FORMAT = Format(
    "codex",
    first_with(r"MCP client for \S+ (failed|timed)|MCP server stderr\b|MCP startup inc"),
    _read,
)
