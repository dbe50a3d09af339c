"""Any text at all: the general reading, for a log whose form no other reader knows.

It takes the JSON-RPC messages wherever they stand, and asks `wording.py` what each of the other
statements says. What is left to decide here is which statements are about MCP, and about which
server, since a host's log is mostly about other things. A statement is about MCP if it says so, or
if it has the tag of one that does, or if it closely follows one and has no tag. One that names no
server is about the server that was named last.

The text is read a block at a time, and nothing is kept from one block to the next but a bounded
number of names and lines.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, pairwise

from attrs import Factory, define, evolve

from ...monitor.note import LONGEST_LINE, Certainty, NoteKind, shortened
from ...monitor.record import Record, note_record
from ..evidence import SERVING, is_error, may_matter
from ..notes import Reason, reason_for
from .contents import stderr
from .jsonrpc import Found, Traffic, messages_among
from .lines import HEAD, Format, Line, blocks
from .statements import Statement, server_of, statements
from .wording import ENDPOINT_PATH, has_protocol_words, host_error, said_in, verb_and_status_in

_NAMES_MCP = re.compile(
    r"mcp|model ?context ?protocol|context[ _]server|json-?rpc|\bMPC -|\bstdio\b|\bSSE\b|streamable"
    rf"|\b(?:tools|resources|prompts|notifications)/\w|{ENDPOINT_PATH}|POSTing|-32[0-7]\d\d\b"
    r"|\b(?:fetch|list|get) tools|request of type|initialization was complete|^event: ?endpoint"
    r"|calling .initialize\b",
    re.I | re.M,
)
_STDERR_MARK = re.compile(
    r"(?i)(?<![\w.])stderr(?: \([^)]{1,300}\)|\)| tail| output| from \S{1,200})?(?:\]:?|:| =)"
)
_LAUNCH = re.compile(r"(?i)\b(?:starting|restarting|launching|(?:re)?connecting|initializing)\b")
_INITIALIZING_FRAME = re.compile(r"(?i)(?:session|client)\.initialize(?:Async)?\(")
#: A bridge between the host and the server puts its own client's errors on stderr.
_BRIDGES_ERROR = re.compile(r"MCP error -3200[01]\b")
#: Some hosts put the server's stderr on the same line as their own words for a closed connection.
_SERVERS_ERROR = re.compile(
    r"\b(?:Key|Value|Import|ModuleNotFound|FileNotFound|Syntax|Name|Attribute|Reference)Error: "
    r"|(?:program|command) not found|No module named|Cannot find (?:module|package)"
    r"|npm (?:error|ERR!)|not recognized as|No such file or directory"
)
#: A message after these words is quoted in a complaint, and is not part of the traffic.
_COMPLAINT = re.compile(r"(?i)(?:error|fail|status|unknown|unexpected|invalid)(?!\]).{0,200}$")
_QUIET_LEVELS = ("trace", "debug", "info")
_ERROR_LEVELS = ("erro", "error", "fatal", "critical")
#: Text that never names MCP is read only if it is this short, as a paste of one error is.
_LONGEST_PASTE_LINES = 60
#: How many entries after one that names MCP are taken to go on about it.
_NEAR_ENTRIES = 5
_MOST_NAMES = 1000
_MOST_HELD = 30


@define
class _Server:
    """What has been read of one server."""

    name: str
    #: Whether any statement has said something of its connection.
    is_known: bool = False
    has_worked: bool = False
    has_ended: bool = False
    #: The last HTTP request that worked was the DELETE of a session.
    is_session_deleted: bool = False
    #: Its stderr is in the text, so an error with no mark may be its own.
    has_stderr: bool = False
    traffic: Traffic = Factory(Traffic)
    #: Lines that mean nothing alone, but may explain a failure that follows.
    held: deque[Record] = Factory(lambda: deque(maxlen=_MOST_HELD))


class _Reader:
    def __init__(self) -> None:
        self._has_traffic = False
        #: Messages that name no server all belong to one, and so does what is said around them.
        self._has_nameless_traffic = False
        self._servers: dict[str, _Server] = {}
        self._server: _Server | None = None
        self._tags: set[str] = set()
        self._entries_since_mcp = 0
        self._is_about_mcp, self._is_servers_log = True, False
        self._certainty = Certainty.LIKELY

    def read(self, lines: Iterator[Line]) -> Iterator[Record]:
        was_named, is_first = False, True
        for block, following in pairwise(chain(blocks(messages_among(lines), _size), [[]])):
            is_named = any(isinstance(i, Found) or _NAMES_MCP.search(i[1]) for i in block)
            is_paste = is_first and not following and len(block) <= _LONGEST_PASTE_LINES
            if is_named or was_named or is_paste:
                self._certainty = Certainty.LIKELY if is_named or was_named else Certainty.POSSIBLE
                yield from self._read_block(block)
            was_named, is_first = is_named, False

    def _read_block(self, block: list[Found | Line]) -> Iterator[Record]:
        items = list(statements(self._without_quoted_messages(block)))
        owners: dict[int, _Server] = {}
        messages: dict[str, list[Found]] = {}
        for item in items:
            if isinstance(item, Found):
                owner = owners[item.line] = self._named(server_of(item) or "")
                messages.setdefault(owner.name, []).append(item)
            else:
                self._survey(item)
        for name, sample in messages.items():
            self._servers[name].traffic.learn_marks(sample)
        self._has_traffic |= bool(messages)
        self._has_nameless_traffic |= "" in messages
        if self._server is None or self._has_nameless_traffic:
            self._server = self._named("")
        for item in items:
            if isinstance(item, Found):
                self._server = server = owners[item.line]
                for record in server.traffic.records(item):
                    record.server = server.name
                    yield record
            elif self._concerns_mcp(item):
                yield from self._read_statement(item)

    def _without_quoted_messages(self, block: list[Found | Line]) -> Iterator[Found | Line]:
        """An error response is no traffic unless its request is there too."""
        has_requests = self._has_traffic or any(
            isinstance(item, Found) and "error" not in item.first and not _is_quoted(item)
            for item in block
        )
        for item in block:
            if isinstance(item, Found) and (_is_quoted(item) or not has_requests):
                yield item.line, item.lead + item.text
            else:
                yield item

    def _survey(self, statement: Statement) -> None:
        """Learn what also holds for the statements before this one."""
        text = statement.text[:LONGEST_LINE]
        self._is_servers_log |= bool(SERVING.search(text))
        if len(self._tags) < _MOST_NAMES and _NAMES_MCP.search(text):
            self._tags.add(statement.tag)
        if self._server is None and statement.server:
            self._server = self._named(statement.server)

    def _named(self, name: str) -> _Server:
        name = name if name in self._servers or len(self._servers) < _MOST_NAMES else ""
        return self._servers.setdefault(name, _Server(name))

    def _is_plainly_mcp(self, statement: Statement) -> bool:
        tag = statement.tag
        return bool(_NAMES_MCP.search(statement.text[:LONGEST_LINE]) or (tag and tag in self._tags))

    def _concerns_mcp(self, statement: Statement) -> bool:
        tag = statement.tag
        if self._is_plainly_mcp(statement):
            self._entries_since_mcp, self._is_about_mcp = 0, True
        elif statement.is_timed or (tag and statement.level):
            self._entries_since_mcp += 1
            is_near = self._entries_since_mcp <= _NEAR_ENTRIES and not tag
            is_short = self._certainty is Certainty.POSSIBLE
            self._is_about_mcp = is_near or is_short or statement.server in self._servers
        return self._is_about_mcp

    def _read_statement(self, statement: Statement) -> Iterator[Record]:
        if statement.server and not self._has_nameless_traffic:
            if self._server and not self._server.name and not self._server.is_known:
                self._named(statement.server).held += self._server.held
            self._server = self._named(statement.server)
        server = self._server
        assert server is not None
        decisive, supporting = self._records(statement, server)
        for record in (*decisive, *supporting):
            record.server, record.line = server.name, statement.line
            record.note = record.note and evolve(record.note, certainty=self._certainty)
        server.held += supporting
        server.is_known |= bool(decisive) or server.traffic.has_begun
        if server.is_known:
            earlier = len(server.held) - len(supporting)
            yield from (server.held.popleft() for _ in range(earlier))
            yield from (*decisive, *server.held)
            server.held.clear()

    def _records(self, statement: Statement, server: _Server) -> tuple[list[Record], list[Record]]:
        """The records that show how the connection went, and those that only explain others."""
        text, output = statement.text, []
        if statement.is_frame:
            if _INITIALIZING_FRAME.search(text[:LONGEST_LINE]) and not server.has_worked:
                return [], [note_record(NoteKind.WAITING, "")]
            return [], [*stderr([(statement.line, text)])]
        if mark := _STDERR_MARK.search(text[:LONGEST_LINE]):
            text, written = text[: mark.start()], text[mark.end() :].strip()
            if written.startswith('"'):  # Many lines, as one string.
                written = written.replace("\\n", "\n")
            output, server.has_stderr = [*stderr([(statement.line, written)])], True
            relayed = said_in(written)
            if _BRIDGES_ERROR.search(written[:LONGEST_LINE]) and not server.has_worked:
                output = relayed
            else:
                output += [r for r in relayed if _kind(r) is NoteKind.SERVED]
                output += [r for r in relayed if _reason(r) is Reason.NOT_RUNNABLE]
        said = self._follow(self._said(statement, text, server), text, server)
        if Reason.CLOSED in map(_reason, said) and _SERVERS_ERROR.search(shortened(text)):
            output += stderr([(statement.line, text)])
        if self._certainty is Certainty.POSSIBLE:
            is_enough = any(_stands_alone(record, statement) for record in said)
            lines = output or ([] if said else [*stderr([(statement.line, text)])])
            return (said, lines) if is_enough else ([], [*said, *lines])
        if said or output:
            return [*output, *said], []
        if statement.level in _QUIET_LEVELS and not SERVING.search(text[:HEAD]):
            return [], []
        lines = [*stderr([(statement.line, text)])]
        if is_error(text) and not (text.endswith(":") or statement.level.startswith("warn")):
            return lines, []
        is_host_error = statement.level in _ERROR_LEVELS and _NAMES_MCP.search(text[:LONGEST_LINE])
        if is_host_error and re.search(
            r"(?i)fail|error|cannot|unable|could not", text[:LONGEST_LINE]
        ):
            return (lines if self._may_be_from_server(server) else host_error(text)), []
        return [], lines if server.has_stderr or may_matter(text) else []

    def _may_be_from_server(self, server: _Server) -> bool:
        has_answered = server.traffic.has_answer
        return self._is_servers_log or server.has_worked or server.has_stderr or has_answered

    def _said(self, statement: Statement, text: str, server: _Server) -> list[Record]:
        match verb_and_status_in(text):
            case verb, status if status < 300:
                server.is_session_deleted = verb == "DELETE"
            case "GET", 404 if server.is_session_deleted:
                return []  # The client's stream tried once more, as its session ended.
        said = said_in(
            text,
            is_error=statement.level in _ERROR_LEVELS,
            may_be_from_server=self._may_be_from_server(server) or statement.level in _QUIET_LEVELS,
        )
        # Messages show better than words do how far it got. A server that is dying says it stops.
        unwanted = set[NoteKind]() if server.has_worked else {NoteKind.STOPPING}
        if (
            server.has_worked
            and statement.is_timed
            and not (
                statement.server or self._is_plainly_mcp(statement) or has_protocol_words(text)
            )
        ):
            unwanted.add(NoteKind.FAILED)  # Some other part of the host has failed.
        if server.traffic.has_begun:
            unwanted |= {NoteKind.CONNECTED, NoteKind.SERVED}
        return [record for record in said if _kind(record) not in unwanted]

    def _follow(self, said: list[Record], text: str, server: _Server) -> list[Record]:
        """`said`, after the start of another connection if the statement shows one."""
        kinds = {_kind(record) for record in said}
        is_launch = bool(_LAUNCH.search(text[:HEAD]) and re.search("(?i)server", text[:HEAD]))
        starts_again = server.has_ended and (is_launch or NoteKind.FAILED in kinds)
        if starts_again:
            server.has_worked = server.has_ended = False
        server.has_worked |= bool(kinds & {NoteKind.CONNECTED, NoteKind.SERVED})
        server.has_ended |= NoteKind.STOPPING in kinds
        return [Record("open"), *said] if starts_again else said


def _size(item: Found | Line) -> int:
    return len(item.text if isinstance(item, Found) else item[1])


def _is_quoted(found: Found) -> bool:
    is_refusal = "error" in found.first or re.search("(?i)unknown|unexpected", found.lead[-HEAD:])
    return bool(is_refusal and _COMPLAINT.search(found.lead[-HEAD:]))


def _kind(record: Record) -> NoteKind | None:
    return record.note.kind if record.note else None


def _reason(record: Record) -> Reason | None:
    is_trouble = record.note and record.note.kind in (NoteKind.ERROR, NoteKind.FAILED)
    return reason_for(record.note.text) if record.note and is_trouble else None


def _stands_alone(record: Record, statement: Statement) -> bool:
    """Whether it is worth reporting from a text that never names MCP."""
    if _kind(record) is NoteKind.FAILED or _reason(record) in (
        Reason.NOT_RUNNABLE,
        Reason.NOT_JSON,
    ):
        return True
    return _kind(record) is NoteKind.ERROR and not statement.is_timed


FORMAT = Format("text", lambda sample: None, lambda lines: _Reader().read(lines))
