"""Standing between a host and a stdio server, unseen by either."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..core.vocabulary import CLIENT, SERVER, Side
from ..core.wire import Limits, LineSplitter
from .record import Record
from .recorder import record_of

_LIMITS = Limits(nesting=512)
_FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2),
)


def tap(command: Sequence[str], on_record: Callable[[Record], None]) -> int:
    """Run `command` on our stdin and stdout, and return its status as `subprocess` gives it.

    Each record is handed over before its bytes go on, so that no answer is seen before its
    question. A thread for each direction keeps the back-pressure of a plain pipe.
    """
    # The child stays in our process group, so that a host which kills the group kills it too.
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert child.stdin is not None
    assert child.stdout is not None
    for number in _FORWARDED:
        signal.signal(number, lambda received, _: child.send_signal(received))
    lock = threading.Lock()

    def record(entry: Record) -> None:
        with lock:
            on_record(entry)

    def close_our_output() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    record(Record("open"))
    exited, announce_exit = os.pipe()
    to_server = _Pump(CLIENT, 0, child.stdin.fileno(), exited, record, [child.stdin.close])
    closers = [close_our_output, child.stdout.close]
    to_host = _Pump(SERVER, child.stdout.fileno(), 1, exited, record, closers)
    to_server.start()
    to_host.start()
    status = child.wait()
    os.close(announce_exit)
    to_host.join()
    lock.acquire()  # For good: the other thread must not be left halfway through a record.
    return status


class _Pump(threading.Thread):
    def __init__(
        self,
        sender: Side,
        source: int,
        sink: int,
        exited: int,
        record: Callable[[Record], None],
        closers: Sequence[Callable[[], None]],
    ) -> None:
        super().__init__(daemon=True)
        self._sender, self._source, self._sink, self._exited = sender, source, sink, exited
        self._record, self._closers = record, closers
        self._lines = LineSplitter(_LIMITS.message_bytes)

    def run(self) -> None:
        # Signals have to reach the main thread, which is the one that forwards them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        try:
            with suppress(OSError):  # The receiver is gone, and closing tells the sender so.
                self._pump()
        finally:
            for close in self._closers:
                close()

    def _pump(self) -> None:
        # A grandchild may hold the pipe open, so after the exit read only what is there already.
        while self._source in select.select([self._source, self._exited], [], [])[0]:
            data = os.read(self._source, 65536)
            if not data:
                break
            self._note(data)
            while data:
                select.select([], [self._sink], [])  # The host may have made it non-blocking.
                with suppress(BlockingIOError):
                    data = data[os.write(self._sink, data) :]
        else:
            if self._sender is CLIENT:
                return
        self._note(b"\n")
        self._record(Record("eof", self._sender))

    def _note(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._record(record_of(self._sender, line, _LIMITS))
