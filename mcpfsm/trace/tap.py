"""Standing between a host and a stdio server, unseen by either."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..core.violation import Violation
from ..core.vocabulary import CLIENT, SERVER, Side
from ..core.wire import Limits, LineSplitter
from ..monitor import Monitor
from ..monitor.details import Exit
from ..monitor.note import NoteKind
from ..monitor.record import Record, note_record
from ..system import forward_signals, start_thread, wait_for_input, write_all
from ..system.child import Child
from ..system.streams import claim_standard_streams
from .checker import likeness
from .recorder import record_of, unexpected_exit

_LIMITS = Limits(nesting=512)
_READ_BYTES = 64 * 1024
_STDERR_TAIL_BYTES = 4096


def tap(command: Sequence[str], on_record: Callable[[Record], None]) -> int:
    """Run `command` on our standard streams, and return its status as `subprocess` gives it.

    Each record is handed over before its bytes go on, so that no answer is seen before its
    question. A thread for each stream keeps the back-pressure of a plain pipe. Raises `OSError`
    if the command cannot be started.
    """
    on_record(Record("open"))
    try:
        child = Child(command, detached=False)
    except OSError as error:
        on_record(note_record(NoteKind.FAILED, f"cannot start {command[0]}: {error.strerror}"))
        raise
    return _Tap(child, on_record).run()


class LiveJudge:
    """Judges records as they pass, in bounded memory however long the connection lasts.

    A monitor remembers every id. So after `span` records a new one takes over, as if it had
    joined the connection midway. `check` still judges the whole file.
    """

    def __init__(self, span: int = 200_000, most_reported: int = 1000) -> None:
        self._span, self._most_reported = span, most_reported
        self._monitor, self._records = Monitor(midway=False), 0
        self._reported: set[object] = set()

    def new_violations(self, record: Record) -> list[Violation]:
        """Those of `record` that do not repeat an earlier one."""
        if self._records == self._span:
            self._monitor, self._records = Monitor(midway=True), 0
        self._records += 1
        new = []
        for violation in self._monitor.feed(record):
            key = likeness(violation)
            if key not in self._reported and len(self._reported) < self._most_reported:
                self._reported.add(key)
                new.append(violation)
        return new


class _Tap:
    def __init__(self, child: Child, on_record: Callable[[Record], None]) -> None:
        self._child, self._on_record = child, on_record
        self._lock = threading.RLock()  # A signal's handler may interrupt the main thread's record.
        self._lines = {side: LineSplitter(_LIMITS.message_bytes) for side in (CLIENT, SERVER)}
        self._stderr_tail = b""
        self._input_has_ended = self._was_signalled = False
        #: Becomes readable when the child has exited.
        self._exited, self._announce_exit = os.pipe()

    def run(self) -> int:
        child = self._child
        forward_signals(child.group, self._record_signal)
        from_host, to_host = claim_standard_streams()
        start_thread(lambda: self._relay(CLIENT, from_host, child.stdin))
        outputs = [
            start_thread(lambda: self._relay(SERVER, child.stdout, to_host)),
            start_thread(self._relay_stderr),
        ]
        status = child.wait()
        was_expected = self._was_signalled or (self._input_has_ended and status == 0)
        os.close(self._announce_exit)
        child.group.kill()
        for thread in outputs:
            thread.join()
        self._lock.acquire()  # For good: the input's thread must not be left halfway in a record.
        if not was_expected:
            for record in unexpected_exit(self._stderr_tail.decode(errors="replace"), status):
                self._record(record)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
        self._record(Record("exit", SERVER, detail=Exit(how=how, failed=status != 0)))
        return status

    def _relay(self, sender: Side, source: int, sink: int) -> None:
        """Pass one direction on. When either end closes, close the other, as a pipe would."""
        try:
            with suppress(OSError):  # The receiver has closed its end.
                while data := self._read(source, sink):
                    self._record_lines(sender, data)
                    write_all(sink, data)
                if sender is SERVER or data is not None:
                    if sender is CLIENT:
                        self._input_has_ended = True
                    self._record_lines(sender, b"\n")
                    self._record(Record("eof", sender))
        finally:
            os.close(source)
            os.close(sink)

    def _relay_stderr(self) -> None:
        while data := self._read(self._child.stderr, None):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            with suppress(OSError):  # Not even a closed stderr may take the connection down.
                write_all(2, data)

    def _read(self, source: int, sink: int | None) -> bytes | None:
        """The next chunk, which is empty at the end, or `None` once the child has exited.

        A grandchild may hold a pipe open, so after the exit we read only what is there already.
        """
        return os.read(source, _READ_BYTES) if wait_for_input(source, sink, self._exited) else None

    def _record_lines(self, sender: Side, data: bytes) -> None:
        for line in self._lines[sender].feed(data):
            self._record(record_of(sender, line, _LIMITS))

    def _record_signal(self, name: str) -> None:
        self._was_signalled = True
        self._record(note_record(NoteKind.STOPPING, name))

    def _record(self, record: Record) -> None:
        with self._lock:
            self._on_record(record)
