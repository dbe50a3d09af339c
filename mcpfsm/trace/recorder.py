"""Writing a trace while the traffic flows."""

import fcntl
import itertools
import json
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.vocabulary import Side
from ..core.wire import Flaw, Limits, decode
from .record import Record

_RAW_CHARACTERS = 4096


def record_of(sender: Side, data: bytes, limits: Limits) -> Record:
    """The record of one message's bytes. Of one past `limits`, only the outline is kept."""
    value: Any = decode(data, limits)
    if isinstance(value, Flaw) and value.rule == "message-limit" and value.readable:
        return Record("message", sender, {"jsonrpc": "2.0", **value.readable}, partial=True)
    if not isinstance(value, dict | list):
        value = data[:_RAW_CHARACTERS].decode(errors="replace").rstrip("\r")
    return Record("message", sender, value)


class Recorder:
    """Writes each record at once, so that a kill loses nothing already seen.

    Traffic can hold secrets, so the file is for its owner only. If `path` holds an earlier
    recording, the next free of `NAME.2.EXT`, `NAME.3.EXT`, ... is used. A failure to write goes to
    `on_error`, once, and never to the caller: the connection matters more than its record.
    """

    def __init__(self, path: str | os.PathLike[str], on_error: Callable[[OSError], None]) -> None:
        self.path = Path(path)
        self._on_error = on_error
        self._start = time.monotonic()
        self._lines = 0
        self._descriptor: int | None = None
        try:
            self.path, self._descriptor = _claim(self.path)
        except OSError as error:
            on_error(error)

    def write(self, record: Record) -> None:
        """Stamp `record` with its time and line, and append it."""
        self._lines += 1
        record.time, record.line = time.monotonic() - self._start, self._lines
        if self._descriptor is None:
            return
        # Not the wire's encoder: a peer's 1e999 is JSON, yet has been read as infinity.
        data = json.dumps(record.to_json()).encode() + b"\n"
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.close()
            self._on_error(error)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _claim(wanted: Path) -> tuple[Path, int]:
    for number in itertools.count(1):
        path = wanted.with_stem(f"{wanted.stem}.{number}") if number > 1 else wanted
        # Without O_NONBLOCK, a FIFO that nobody reads would stall the connection.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return path, descriptor
        try:
            # The lock keeps two recorders that start together out of one empty file.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_size == 0:
                os.fchmod(descriptor, 0o600)
                return path, descriptor
        except BlockingIOError:
            pass
        os.close(descriptor)
    raise AssertionError("unreachable")
