"""Claude Code's `--debug` text, and its log files, which are JSON lines or one JSON array."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ...monitor.record import Record
from .contents import stderr
from .lines import TIME, Entry, Format, Line, entries, first_with
from .wording import said_in

_OWN_WORDS = (
    r"Starting connection (with|attempt)|Server stderr:|Connection (failed|error|established)"
    r"|Successfully connected|\w+ connection (dropped|closed)|Sending SIG|Calling MCP tool"
)
# An object's text is found by its key, so that an array still reads when it is cut anywhere.
_KEY = r'"(?:debug|error)": ?"'
_PREFIX = re.compile(
    rf"(?:{TIME} )?(?:\[(?:DEBUG|ERROR|INFO|WARN)\] )?"
    r'(?<!to )MCP server "(?P<name>[^"]{1,200})":?(?: |$)(?!timed out|connection timed)'
    rf"|(?P<json>)(?={_KEY})|(?P<other>^\s*(?:\S+Z )?\[(?:DEBUG|ERROR|INFO|WARN)\] (?!MCP server))"
)
_TEXT = re.compile(rf'{_KEY}((?:[^"\\]|\\.)*+)')


def _read(lines: Iterator[Line]) -> Iterator[Record]:
    for entry in entries(lines, _PREFIX.search):
        if name := entry.field("name"):
            yield from entry.place(_records(entry), name)
        elif entry.prefix and not entry.field("other"):
            for escaped in _TEXT.findall(entry.joined):
                yield from entry.place(_records(Entry(entry.line, None, _unescaped(escaped))), "")


def _unescaped(text: str) -> str:
    with suppress(ValueError):
        text = json.loads(f'"{text}"', strict=False)
    return text


def _records(entry: Entry) -> list[Record]:
    if entry.text.startswith(mark := "Server stderr:"):
        return [*stderr([(entry.line, entry.text[len(mark) + 1 :]), *entry.following])]
    text = entry.joined
    if text.startswith("Starting connection"):
        return [Record("open")]
    return said_in(text, may_be_from_server=True)


FORMAT = Format(
    "claude-code",
    first_with(rf'\[(DEBUG|ERROR)\] MCP server "|(MCP server "[^"]+":? |{_KEY})({_OWN_WORDS})'),
    _read,
)
