"""Cursor's log. Older releases put all servers in one, each under a tag of four characters."""

import re
from collections.abc import Iterator

from ...core.vocabulary import SERVER
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from .contents import closed, stderr
from .lines import TIME, Entry, Format, Line, entries, first_with
from .wording import said_in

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
_STOP = re.compile(r"Handling (Reload|Delete)Client|Cleaning up")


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
        if _STOP.match(text):
            if name in self._connected:
                self._stopping.add(name)
            return [note_record(NoteKind.STOPPING, text)]
        if text.startswith("Client closed for command"):
            if name in self._stopping:
                self._stopping.remove(name)
                return []
            exited = [note_record(NoteKind.EXITED, text)] if name in self._launching else []
            return [*exited, *closed(SERVER)]
        if text.startswith("No server info found"):
            return [note_record(NoteKind.NOT_CONNECTED, text)]
        if text.startswith("Error in MCP: Client closed"):  # An orderly close earns this too.
            return []
        is_error = entry.field("level") == "error"
        said = said_in(text, is_error=is_error, may_be_from_server=True)
        kinds = {record.note.kind for record in said if record.note}
        if is_error and not kinds & {NoteKind.ERROR, NoteKind.FAILED, NoteKind.SERVED}:
            return [*stderr([(entry.line, entry.text), *entry.following])]
        if NoteKind.CONNECTED in kinds:
            self._connected.add(name)
            self._launching.discard(name)
        return said


FORMAT = Format(
    "cursor",
    first_with(rf"(^|\] )(.{{4}}: |\S+: )?({_OWN_WORDS})"),
    lambda lines: _Reader().read(lines),
)
