"""Reading the user's traces and logs, and writing the files that were asked for."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ..trace import Record, TraceError, read
from .common import UsageError


def records_in(path: str, format: str | None = None) -> Iterator[Record]:
    """The records of a file, or of stdin for `-`."""
    try:
        yield from read(sys.stdin.buffer if path == "-" else path, format=format)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except TraceError as error:
        raise UsageError(f"{path}: {error}") from error


def write(path: str | Path, data: bytes) -> None:
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
