"""Cursor's log. Older releases put all servers in one, each under a tag of four characters."""

import re
from collections.abc import Iterator

from ...core.vocabulary import SERVER
from ...monitor.note import NoteKind
from ...monitor.record import Record
from .contents import closed, host_error, stderr
from .lines import TIME, Entry, Format, Line, entries, first_with

_OWN_WORDS = (
    r"Handling \w+ action|Starting new stdio process|Client (error|closed) for command"
    r"|No server info found|Failed to reload client|Error in MCP:|Connected to \w+ server, fetching"
    r"|Successfully connected to \w+ server$|Found \d+ tools, |Error connecting to \w+ server,"
)
_PREFIX = re.compile(
    rf"(?:(?:{TIME} )?\[(?P<level>info|error|warning|debug)\](?: |$)|^(?=(?:.{{4}}: )?(?:"
    rf"{_OWN_WORDS})))(?:(?P<tag>[^:]{{4}}|(?:user|project)-[^:]{{1,80}}): )?"
)
_LAUNCH = re.compile(r"Starting new stdio process|Creating \w+ transport|Handling CreateClient")
_CONNECTED = re.compile(r"Successfully (connected to|called tool)|Connected to \w+ server|Found \d")
_STOP = re.compile(r"Handling (Reload|Delete)Client|Cleaning up")
_FAILED = re.compile(
    r"(?:Failed to (?:reload|create) client|Error connecting to SSE server after fallback"
    r"|Pending server creation failed|Connection failed): ?"
)
_ERROR = re.compile(r"Client error for command ?|Error connecting to \w+ server[^:]*: ?")
_ECHO = re.compile(r"Error in MCP:|Error (calling tool|listing)")


class _Reader:
    def __init__(self) -> None:
        self._connected: set[str] = set()
        #: Servers whose earlier process was told to stop, and has not been seen to.
        self._stopping: set[str] = set()
        self._launching: set[str] = set()

    def read(self, lines: Iterator[Line]) -> Iterator[Record]:
        tags: set[str] = set()
        for entry in entries(lines, _PREFIX.search):
            if entry.prefix is None or entry.text.startswith("listOfferings"):
                continue
            tag = entry.field("tag")
            # The releases that use short tags put the whole name on stderr alone.
            name = (tag[-4:] if tag[-4:] in tags else tag).strip()
            tags.add(tag)
            yield from entry.place(self._records(entry, name), name)

    def _records(self, entry: Entry, name: str) -> list[Record]:
        text = entry.joined
        if _LAUNCH.match(text):
            self._connected.discard(name)
            self._launching.add(name)
            return [Record("open")]
        if _CONNECTED.match(text):
            self._connected.add(name)
            self._launching.discard(name)
            return [Record.noting(NoteKind.CONNECTED, text)]
        if _STOP.match(text):
            if name in self._connected:
                self._stopping.add(name)
            return [Record.noting(NoteKind.STOPPING, text)]
        if text.startswith("Client closed for command"):
            if name in self._stopping:
                self._stopping.remove(name)
                return []
            exited = [Record.noting(NoteKind.EXITED, text)] if name in self._launching else []
            return [*exited, *closed(SERVER)]
        if text.startswith("No server info found"):
            return [Record.noting(NoteKind.NOT_CONNECTED, text)]
        for pattern, kind in ((_FAILED, NoteKind.FAILED), (_ERROR, NoteKind.ERROR)):
            if lead := pattern.match(text):
                return [host_error(text[lead.end() :], kind)]
        if _ECHO.match(text):
            is_lost = re.search(r"MCP error -3200[01]: (Connection closed|Request timed)", text)
            return [host_error(text)] if is_lost else []
        if entry.field("level") == "error":
            return [*stderr([(entry.line, entry.text), *entry.following])]
        return []


FORMAT = Format(
    "cursor",
    first_with(rf"(^|\] )(.{{4}}: |\S+: )?({_OWN_WORDS})"),
    lambda lines: _Reader().read(lines),
)
