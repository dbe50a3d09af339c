"""Writing a trace while the traffic flows."""

import atexit
import errno
import itertools
import json
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.vocabulary import Side
from ..core.wire import Defect, Limits, Malformed, decode
from ..monitor.note import NoteKind
from ..monitor.record import Record, note_record
from ..system import open_to_append, reserve_file, start_thread, write_all

_RAW_CHARACTERS = 4096
#: How far the reader of a FIFO may fall behind before the recording stops.
BACKLOG_BYTES = 64 * 1024 * 1024
#: At the end, how long that reader may take nothing before the rest is dropped.
_FLUSH_SECONDS = 2.0
_CHUNK_BYTES = 64 * 1024


def record_of(sender: Side, data: bytes, limits: Limits) -> Record:
    """The record of one message's bytes. Of one past `limits`, only the outline is kept."""
    value: Any = decode(data, limits)
    if isinstance(value, Malformed) and value.defect is Defect.SIZE and value.readable:
        return Record("message", sender, {"jsonrpc": "2.0", **value.readable}, partial=True)
    if not isinstance(value, dict | list):
        value = data[:_RAW_CHARACTERS].decode(errors="replace").rstrip("\r")
    return Record("message", sender, value)


def unexpected_exit(stderr: str, status: int | None) -> list[Record]:
    """The notes from which `check` says why a server failed."""
    lines = [note_record(NoteKind.STDERR, line) for line in stderr.splitlines()]
    return [*lines, note_record(NoteKind.EXITED, "", exit_code=status)]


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
        self._file: _File | None = None
        try:
            self.path, self._file = _claim(self.path)
        except OSError as error:
            on_error(error)
        if isinstance(self._file, _Pipe):
            atexit.register(self.close)

    def write(self, record: Record) -> None:
        """Stamp `record` with its time and line, and append it."""
        self._lines += 1
        record.time, record.line = time.monotonic() - self._start, self._lines
        if self._file is None:
            return
        # Not the wire's encoder: a peer's 1e999 is JSON, yet has been read as infinity.
        data = json.dumps(record.to_json()).encode() + b"\n"
        try:
            self._file.write(data)
        except OSError as error:
            self._file.close()
            self._file = None
            self._on_error(error)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            try:
                file.flush()
            except OSError as error:
                self._on_error(error)
            finally:
                file.close()


class _File:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: bytes) -> None:
        write_all(self._descriptor, data)

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        os.close(self._descriptor)


class _Pipe(_File):
    """A FIFO or a device. A thread writes to it, so that a slow reader holds up no traffic."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._changed = threading.Condition()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._error: OSError | None = None
        self._is_closed = False
        start_thread(self._write_backlog)

    def write(self, data: bytes) -> None:
        with self._changed:
            if self._error is not None:
                raise self._error
            if self._backlog_bytes > BACKLOG_BYTES:
                raise OSError(errno.ENOBUFS, "Its reader does not keep up")
            starts = range(0, len(data), _CHUNK_BYTES)
            self._backlog.extend(data[start : start + _CHUNK_BYTES] for start in starts)
            self._backlog_bytes += len(data)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            while self._backlog_bytes and self._error is None:
                if not self._changed.wait(_FLUSH_SECONDS):
                    raise OSError(errno.ETIMEDOUT, "Its reader has stopped")
            if self._error is not None:
                raise self._error

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._backlog.clear()
            self._changed.notify_all()

    def _write_backlog(self) -> None:
        written = 0
        try:
            while chunk := self._next_chunk(written):
                super().write(chunk)
                written = len(chunk)
        except OSError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        finally:
            super().close()

    def _next_chunk(self, written: int) -> bytes:
        """Note that `written` bytes have gone out, and wait for more. Empty once closed."""
        with self._changed:
            self._backlog_bytes -= written
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._backlog or self._is_closed)
            return b"" if self._is_closed else self._backlog.popleft()


def _claim(wanted: Path) -> tuple[Path, _File]:
    for number in itertools.count(1):
        path = wanted.with_stem(f"{wanted.stem}.{number}") if number > 1 else wanted
        descriptor = open_to_append(path)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return path, _Pipe(descriptor)
        if reserve_file(descriptor):  # Two recorders that start together get a file each.
            return path, _File(descriptor)
        os.close(descriptor)
    raise AssertionError("unreachable")
