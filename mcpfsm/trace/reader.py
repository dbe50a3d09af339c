"""Reading a file of any known form. The first line that is recognised decides which it is."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO

from .arrays import read_array
from .host_logs import DesktopLog, VsCodeLog
from .record import Record, TraceError

_Lines = Iterator[tuple[int, str]]
_ARRAY_START = re.compile(r'\s*\[\s*\{\s*"\w+"\s*:')
_NO_TRAFFIC = (
    "no MCP traffic found. This reads mcpfsm traces, Claude Desktop's and VS Code's logs "
    "(VS Code's at the debug level) and Inspector's export. To record traffic from any other "
    "host, such as Cursor, use `mcpfsm tap`"
)


def read(source: str | os.PathLike[str] | BinaryIO) -> Iterator[Record]:
    """Stream the records of a trace or a log. Raises `OSError`, or `TraceError` with the cause."""
    binary = open(source, "rb") if isinstance(source, str | os.PathLike) else source  # noqa: SIM115
    has_traffic = False
    with io.TextIOWrapper(binary, "utf-8-sig", "replace") as text:
        for record in _read_lines(enumerate(text, 1)):
            has_traffic |= record.kind == "message"
            yield record
    if not has_traffic:
        raise TraceError(_NO_TRAFFIC)


def _read_lines(lines: _Lines) -> Iterable[Record]:
    # What comes before the first known line may be a title, or a line whose start was cut off.
    hint = ""
    logs = DesktopLog(), VsCodeLog()
    while numbered := next(lines, None):
        number, line = numbered
        if line.lstrip().startswith("{"):
            try:
                _trace_record(line, number)
            except TraceError as error:
                hint = hint or f"line {number}: {error}"
            else:
                return _read_trace(chain([numbered], lines))
        elif line.lstrip().startswith("["):
            ahead = [numbered, *islice(lines, 6 if line.strip() == "[" else 0)]
            if _ARRAY_START.match("".join(text for _, text in ahead)):
                return read_array("".join(text for _, text in chain(ahead, lines)), number)
            lines = chain(ahead[1:], lines) if ahead[1:] else lines
        for log in logs:
            if records := log.read(line.rstrip(), number):
                return chain(records, _read_log(log, lines))
        if "\0" in line:
            hint = hint or "it is not UTF-8 text; if it is UTF-16, save it as UTF-8"
    raise TraceError(f"{_NO_TRAFFIC} ({hint})" if hint else _NO_TRAFFIC)


def _read_log(log: DesktopLog | VsCodeLog, lines: _Lines) -> Iterator[Record]:
    for number, line in lines:
        yield from log.read(line.rstrip(), number) or ()  # The rest is the server's stderr.


def _read_trace(lines: _Lines) -> Iterator[Record]:
    """Skipping a damaged record would invent faults. Only the last may be cut, by a kill."""
    damage = None
    for number, line in lines:
        if line.isspace():
            continue
        try:
            record = _trace_record(line.removeprefix("\ufeff"), number)
        except TraceError as error:
            damage = damage or TraceError(f"line {number}: {error}")
            if isinstance(error, _NotJson):
                continue
        if damage:
            raise damage
        yield record


class _NotJson(TraceError):
    pass


def _trace_record(line: str, number: int) -> Record:
    try:
        stored = json.loads(line)
    except (ValueError, RecursionError):
        raise _NotJson("a record is one line of JSON") from None
    if not isinstance(stored, dict):
        raise TraceError("a record is a JSON object")
    return Record.from_json(stored, number)
