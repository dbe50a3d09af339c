"""Reading a file of any known form."""

import io
import json
import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from ..monitor.record import Record, TraceError
from .formats import FORMATS, guess
from .formats.lines import SAMPLE_LINES, Format, Line

_NO_TRAFFIC = (
    "no MCP traffic found, and no sign of how a connection went. The forms that can be read are "
    f"{', '.join(FORMATS)}. To record the traffic of any host, use `mcpfsm tap`"
)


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
    says_something = False
    with io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), "replace") as text:
        lines: Iterator[Line] = enumerate(text, 1)
        form, lines = (FORMATS[format], lines) if format else _guessed(lines)
        for record in form.read(lines):
            says_something |= record.kind not in ("open", "eof")
            yield record
    if not says_something and format:
        raise NothingToJudge(f"nothing of the format {format} was found. Is it another format?")
    if not says_something:
        raise NothingToJudge(_NO_TRAFFIC)


def _guessed(lines: Iterator[Line]) -> tuple[Format, Iterator[Line]]:
    """Look at one sample after another, keeping the last in case an entry began in it."""
    earlier: list[Line] = []
    while sample := list(islice(lines, SAMPLE_LINES)):
        if form := guess(earlier[-10:] + sample):
            return form, chain(earlier, sample, lines)
        earlier = sample
    raise NothingToJudge(_NO_TRAFFIC)
