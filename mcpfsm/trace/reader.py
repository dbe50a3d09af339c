"""Reading a file of any known form."""

import io
import json
import os
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, TextIO

from ..monitor.details import Setup
from ..monitor.record import Record, TraceError
from .formats import FORMATS, guess
from .formats.lines import Format, Line, blocks

_NO_TRAFFIC = (
    "no MCP traffic found, and no sign of how a connection went. To record the traffic of any "
    "host, use `mcpfsm tap`"
)
#: Room for the largest message that `tap` records, with every character escaped.
_LONGEST_LINE = 256 * 1024 * 1024


class NothingToJudge(TraceError):
    """The file is not damaged, but it is about something else."""


def read(
    source: str | os.PathLike[str] | BinaryIO, *, format: str | None = None
) -> Iterator[Record]:
    """Stream the records of a trace or a log. Raises `OSError`, or `TraceError` with the cause.

    `format` names the file's form, which is otherwise guessed.
    """
    if format is not None and format not in FORMATS:
        raise TraceError(f"there is no format {format!r}. The formats are {', '.join(FORMATS)}")
    raw: Any = open(source, "rb") if isinstance(source, str | os.PathLike) else source  # noqa: SIM115
    binary = io.BufferedReader(raw)
    with io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), "replace") as text:
        lines = _lines_of(text)
        records = FORMATS[format].read(lines) if format else _read_any_form(lines)
        says_something = yield from _noting_content(records)
    if not says_something and format:
        raise NothingToJudge(f"nothing of the format {format} was found. Is it another format?")
    if not says_something:
        raise NothingToJudge(_NO_TRAFFIC)


def _noting_content(records: Iterator[Record]) -> Generator[Record, None, bool]:
    """Pass `records` on, and return whether any said more than that something began or ended."""
    for record in records:
        yield record
        if record.kind in ("message", "note", "refusal") or isinstance(record.detail, Setup):
            yield from records
            return True
    return False


def _lines_of(text: TextIO) -> Iterator[Line]:
    for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
        if len(line) == _LONGEST_LINE:
            raise TraceError(f"line {number}: a line has at most {_LONGEST_LINE} characters")
        yield number, line


def _read_any_form(lines: Iterator[Line]) -> Iterator[Record]:
    """Read it as any text, up to the first sample that shows a known form."""
    form: Format | None = None
    start: list[Line] = []

    def unknown_lines() -> Iterator[Line]:
        nonlocal form, start
        # The sample before is kept, in case an entry began in it.
        for sample in blocks(lines, lambda line: len(line[1])):
            if form := guess(start[-10:] + sample):
                start += sample
                return
            yield from start
            start = sample
        yield from start

    yield from FORMATS["text"].read(unknown_lines())
    if form is None:
        return
    says_something = yield from _noting_content(form.read(chain(start, lines)))
    if not says_something:  # One line looked like a host's, but its reader made nothing of it.
        yield from FORMATS["text"].read(iter(start))
