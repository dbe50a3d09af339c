"""One server's output channel in VS Code, which has traffic only at the debug level.

The lines about the connection's state are translated. The one that names the extension host is
not, and it stands between the states "starting" and "running". So the words for those, in any
language, are learnt from their places around it.
"""

import re
from collections.abc import Iterator

from ...core.vocabulary import CLIENT, SERVER, member
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from ..notes import Reason, reason_for
from .contents import closed, logged_message, stderr, take_json
from .lines import TIME, Entry, Format, Line, entries, first_with
from .wording import host_error, said_in

_OWN_WORDS = (
    r"Connection state: |\[(editor -> server|server -> editor|Client Says|Server Says)\]"
    r"|\[server stderr\]|Starting server from \w+ extension|Failed to parse message: "
    r"|Waiting for server to respond to|Server exited before responding|Discovered \d+ tools"
)
_PREFIX = re.compile(
    rf"(?:{TIME} )?\[(?P<level>info|error|warning|debug|trace)\](?: |$)|^\s*(?={_OWN_WORDS})"
)
_MESSAGE = re.compile(r"\[(?:(editor -> server|Client Says)|server -> editor|Server Says)\]:? ?")
_STATE = re.compile(r"([^:\uff1a]{1,40}?) ?[:\uff1a] ?(.+)")
_EXIT = re.compile(r"Process exited with code (-?\d{1,10}|null)")


class _Reader:
    def __init__(self) -> None:
        self._name = ""
        self._lead, self._starting = "Connection state", "Starting"
        self._running: str | None = "Running"
        self._is_launching = False
        self._before = "", ""
        #: The editor repeats a server's log message as a line, which can imitate any other.
        self._logged: object = None

    def read(self, lines: Iterator[Line]) -> Iterator[Record]:
        for entry in entries(lines, _PREFIX.search):
            if entry.prefix is None or entry.text == self._logged:
                continue
            records = self._records(entry)
            self._before = self._before[1], entry.text[:200]
            yield from entry.place(records, self._name)

    def _records(self, entry: Entry) -> list[Record]:
        if lead := _MESSAGE.match(entry.text):
            record = logged_message(CLIENT if lead[1] else SERVER, take_json(entry, lead.end()))
            message = record.message if isinstance(record.message, dict) else {}
            self._logged, self._is_launching = member(message, "params").get("data"), False
            return [record]
        if entry.text.startswith(mark := "[server stderr]"):
            return [*stderr([(entry.line, entry.text[len(mark) + 1 :]), *entry.following])]
        text = entry.joined
        if re.match(r"Starting server from \w+ extension", text):
            return self._launch_in_any_language()
        if state := _STATE.match(text):
            if state[1] == self._lead:
                return self._state(state[2], _STATE.sub(r"\2", entry.text))
            if _EXIT.search(text) or re.match(r"\S+ spawn .* E[A-Z]+$", state[2]):
                return _failure(state[2]) if entry.field("level") in ("info", "") else []
        # A server's log messages are here too, with no mark.
        return said_in(text, is_error=entry.field("level") == "error", may_be_from_server=True)

    def _launch_in_any_language(self) -> list[Record]:
        naming, state = self._before[0], _STATE.match(self._before[1])
        if state and state[1] != self._lead:
            self._lead, self._starting, self._running = state[1], state[2], None
        if state and self._starting != "Starting":
            # The name follows the word for a server, or else is the last word in Latin letters.
            names = re.findall(r"(?i)\bserv\w+ (\S+)", naming) or re.findall(r"[!-~]+", naming)
            self._name = names[-1].strip('"') if names else self._name
        return self._launch()

    def _launch(self) -> list[Record]:
        was_launching, self._is_launching = self._is_launching, True
        return [] if was_launching and self._starting == "Starting" else [Record("open")]

    def _state(self, whole: str, first_line: str) -> list[Record]:
        previous = self._before[1]
        named = re.match(r"Starting server (?!from \w+ extension)(.+)", previous)
        if named and first_line in (self._starting, self._running) and self._is_new(first_line):
            self._name, self._is_launching = named[1], first_line == self._starting
            return [Record("open")]
        if first_line == self._starting:
            return self._launch() if self._starting == "Starting" else []
        self._is_launching = False
        is_reason = _EXIT.search(whole) or reason_for(whole) is not Reason.OTHER
        if whole.startswith("Error") or is_reason or len(first_line) > 30:
            return _failure(whole)
        if self._running is None:
            self._running = first_line
        if first_line == self._running:
            return []
        # The line before names the server if the editor asked it to stop. Stderr may name it too.
        previous = "" if previous.startswith("[") else previous
        was_asked = bool(self._name) and f" {self._name} " in f"{previous} "
        stopping = [note_record(NoteKind.STOPPING, previous)] if was_asked else []
        return [*stopping, *closed(SERVER, CLIENT)]

    def _is_new(self, state: str) -> bool:
        return state == self._starting or not self._is_launching


def _failure(state: str) -> list[Record]:
    if exited := _EXIT.search(state):
        code = None if exited[1] == "null" else int(exited[1])
        said = [note_record(NoteKind.EXITED, exited[0], exit_code=code)]
    else:
        said = host_error(state.removeprefix("Error "), NoteKind.FAILED)
    return [*said, *closed(SERVER, CLIENT)]


FORMAT = Format(
    "vscode",
    first_with(rf"(^\s*|\] )({_OWN_WORDS})|\[info\] [^:]+: \S+ (Process exited with|spawn )"),
    lambda lines: _Reader().read(lines),
)
