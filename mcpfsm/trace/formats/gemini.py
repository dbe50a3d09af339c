"""What Gemini CLI prints, in the terminal or in the box of its debug console."""

import re
from collections.abc import Iterator

from ...monitor.note import NoteKind
from ...monitor.record import Record
from .contents import host_error, stderr
from .lines import Format, Line, entries, first_with

_FAILURE = r"Error during discovery|failed to start or connect|Error connecting to MCP"
_ICON = r"[✕✖✗⚠\u2139]"
# A name can be wrapped onto the next line, so it is no part of the prefix.
_PREFIX = re.compile(
    rf"(?={_FAILURE}|\[MCP STDERR)|^\s*(?:{_ICON}|\[DEBUG\])(?!.*(?:{_FAILURE}|\[MCP ST))"
)
_STDERR = re.compile(r"\[MCP STDERR \(([^)]{1,200})\)\]: {0,2}")
_VERDICT = re.compile(
    rf"(?:{_FAILURE})[\w ]{{0,30}} '([^']{{1,200}})':? ?"
    # The configuration can hold secrets. If it was cut short, so was the reason.
    r"(?:\{(?:.*\};|.*) ?)?(?:Connection failed for '[^']*': )?"
)


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    failed: set[str] = set()
    for entry in entries(lines, _PREFIX.search):
        if lead := _STDERR.match(entry.text):
            again = [Record("open")] if lead[1] in failed else []
            failed.discard(lead[1])
            output = stderr([(entry.line, entry.text[lead.end() :]), *entry.following])
            yield from entry.place([*again, *output], lead[1])
        elif lead := _VERDICT.match(text := entry.joined):
            failed.add(lead[1])
            yield from entry.place([host_error(text[lead.end() :], NoteKind.FAILED)], lead[1])


FORMAT = Format("gemini", first_with(rf"{_FAILURE}|\[MCP STDERR \("), _read)
