"""Claude Desktop's `mcp-server-NAME.log`, and its `mcp.log`, which has every server."""

import re
from collections.abc import Iterator
from itertools import takewhile

from ...core.vocabulary import CLIENT, SERVER, Side
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from ..evidence import is_error
from .contents import closed, logged_message, stderr, take_json
from .lines import SAMPLE_LINES, TIME, Entry, Format, Line, entries, first_with
from .wording import host_error, said_in

_OWN_WORDS = (
    r"Message from (client|server):|Initializing server\.\.\.|Shutting down server\.\.\."
    r"|(Client|Server) transport closed|Server started and connected|Server disconnected\. For"
    r"|Era probe verdict: |Using MCP server command"
)
_LEVEL = r"\[(?P<level>info|error|warn|warning|debug)\]"
_NAME = r"\[(?P<name>[^\[\]]{1,200})\]"
_PREFIXES = [
    re.compile(pattern)
    for pattern in (
        rf"(?:{TIME} )?{_NAME} {_LEVEL}(?: |$)",
        rf"(?:{TIME} )?{_LEVEL} {_NAME}(?: |$)",
        r"(?=Message from (client|server): )",  # What is left of a line that lost its start.
    )
]
_HOSTS_TEXT = re.compile(rf"{_OWN_WORDS}|spawn |Unexpected token|\[$")
_MESSAGE = re.compile(r"Message from (client|server): ?")
_DETAILS = re.compile(r' \{(?: metadata:|"context"|$).*')


class _Reader:
    def __init__(self) -> None:
        #: The servers met so far, and whether each is of 2026-07-28, if the log has said.
        self._is_modern: dict[str, bool | None] = {}
        self._name: str | None = None
        #: The layout of each recent line. `tail` on both files shows every line in both layouts.
        self._recent: dict[tuple[str, str, str], re.Pattern[str]] = {}

    def read(self, lines: Iterator[Line]) -> Iterator[Record]:
        leading: list[Line] = []
        for entry in entries(lines, self._prefix):
            if entry.prefix is None and self._name is None:
                # Above the log stands a title, or stderr whose launch was cut off.
                leading = [line for line in entry.following if is_error(line[1])]
                continue
            if self._name is None and not entry.field("name"):
                continue
            self._name = name = entry.field("name") or self._name or ""
            is_copy = self._is_copy(entry)
            records = self._records(entry, name) if entry.prefix else []
            records = [] if is_copy else records
            if not any(record.kind == "open" for record in records):
                yield from entry.place(stderr(leading), name)
            leading = []
            yield from entry.place([*records, *stderr(entry.following)], name)

    def _is_copy(self, entry: Entry) -> bool:
        if entry.prefix is None:
            return False
        key = entry.field("time"), entry.field("name"), _DETAILS.sub("", entry.text[:200])[:150]
        layout = self._recent.setdefault(key, entry.prefix.re)
        if len(self._recent) > SAMPLE_LINES:
            del self._recent[next(iter(self._recent))]
        return layout is not entry.prefix.re

    def _prefix(self, text: str) -> re.Match[str] | None:
        """A server's own logger may use the same layout, but not a known name or Claude's words."""
        for pattern in _PREFIXES:
            if prefix := pattern.search(text):
                name = prefix.groupdict().get("name", "")
                if name in self._is_modern or _HOSTS_TEXT.match(text, prefix.end()):
                    self._is_modern.setdefault(name, None)
                    return prefix
        return None

    def _records(self, entry: Entry, name: str) -> list[Record]:
        """What the first line says. The lines that go on with it are taken out of `entry`."""
        if lead := _MESSAGE.match(entry.text):
            text = take_json(entry, lead.end()).removesuffix(" { metadata: undefined }")
            record = logged_message(Side(lead[1]), text)
            record.modern = self._is_modern.get(name) if record.partial else None
            entry.following = [line for line in entry.following if not _is_leftover(line[1])]
            return [record]
        details = _take_details(entry)
        text = _DETAILS.sub("", entry.text)
        if text.startswith(("Server disconnected", "Server transport closed unexpectedly")):
            # These are long enough to be wrapped, and their advice mentions errors.
            entry.following = [line for line in entry.following if is_error(line[1])]
            guess = note_record(NoteKind.EXITED, text.partition(",")[0].partition(".")[0])
            return [guess, *closed(SERVER)]
        if text.startswith("Initializing server"):
            return [Record("open")]
        if text.startswith(("Shutting down server", "Client transport", "Server transport closed")):
            on_purpose = text.startswith("Shutting") or "intentional" in text
            stopping = [note_record(NoteKind.STOPPING, text)] if on_purpose else []
            return [*stopping, *closed(SERVER if text.startswith("Server") else CLIENT)]
        if text.startswith(lead_in := "Era probe verdict: "):
            self._is_modern[name] = text.startswith("modern", len(lead_in))
        elif text.startswith("Using MCP server command"):
            entry.following = [line for line in entry.following if is_error(line[1])]
        elif entry.field("level") == "error" or text.startswith("Unexpected token"):
            wrapped = takewhile(lambda line: line[1].startswith(" "), entry.following)
            rest = details if text.endswith("[") else " ".join(line for _, line in wrapped)
            return host_error(f"{text} {rest}".removesuffix("{ metadata: undefined }"))
        else:
            return said_in(text, may_be_from_server=True)
        return []


def _is_leftover(text: str) -> bool:
    return text.strip() in "{ metadata: undefined }" or "chars truncated]" in text


def _take_details(entry: Entry) -> str:
    """An object or a list that is printed over many lines. It can hold a command's arguments."""
    depth = 1 if entry.text.endswith(("{", "[")) else 0
    taken = []
    for _, line in entry.following:
        if depth <= 0:
            break
        taken.append(text := line.strip())
        depth += text.endswith(("{", "[")) - text.startswith(("}", "]"))
    del entry.following[: len(taken)]
    return " ".join(taken)


FORMAT = Format(
    "claude-desktop",
    first_with(rf"\] \[[^\]]+\] ({_OWN_WORDS}|spawn .* E[A-Z]+|Unexpected token)"),
    lambda lines: _Reader().read(lines),
)
