"""Standing between a host and a stdio server, unseen by either."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..core.vocabulary import CLIENT, SERVER, Side
from ..core.wire import Limits, LineSplitter
from ..system import forward_signals, start_thread, wait_for_input, write_all
from ..system.child import Child
from ..system.streams import claim_standard_streams
from .record import Record
from .recorder import record_of

_LIMITS = Limits(nesting=512)
_READ_BYTES = 64 * 1024


def tap(command: Sequence[str], on_record: Callable[[Record], None]) -> int:
    """Run `command` on our stdin and stdout, and return its status as `subprocess` gives it.

    Each record is handed over before its bytes go on, so that no answer is seen before its
    question. A thread for each direction keeps the back-pressure of a plain pipe.
    """
    child = Child(command, transparent=True)
    forward_signals(child.group)
    from_host, to_host = claim_standard_streams()
    lock = threading.Lock()

    def record(entry: Record) -> None:
        with lock:
            on_record(entry)

    record(Record("open"))
    exited, announce_exit = os.pipe()
    start_thread(lambda: _relay(CLIENT, from_host, child.stdin, exited, record))
    answers = start_thread(lambda: _relay(SERVER, child.stdout, to_host, exited, record))
    status = child.wait()
    os.close(announce_exit)
    child.group.kill()
    answers.join()
    lock.acquire()  # For good: the other thread must not be left halfway through a record.
    return status


def _relay(
    sender: Side, source: int, sink: int, exited: int, record: Callable[[Record], None]
) -> None:
    """Pass one direction on. When either end closes, close the other, as a plain pipe would."""
    lines = LineSplitter(_LIMITS.message_bytes)

    def record_lines(data: bytes) -> None:
        for line in lines.feed(data):
            record(record_of(sender, line, _LIMITS))

    try:
        with suppress(OSError):  # The receiver has closed its end.
            # A grandchild may hold the pipe open, so after the exit read only what is there.
            while (is_readable := wait_for_input(source, sink, exited)) and (
                data := os.read(source, _READ_BYTES)
            ):
                record_lines(data)
                write_all(sink, data)
            if is_readable or sender is SERVER:
                record_lines(b"\n")
                record(Record("eof", sender))
    finally:
        os.close(source)
        os.close(sink)
