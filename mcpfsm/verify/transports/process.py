"""A server that is a child process, on its stdin and stdout."""

import asyncio
from collections.abc import Sequence

from ...aio.process import ServerProcess
from ...monitor.details import Exit
from ..errors import Unreachable
from .base import UNREAD_SECONDS
from .stderr import exit_of
from .stream import StreamTransport

_BETWEEN_PIECES = 0.01
#: For each of the two stages of stopping a process: the end of its input, and then a signal.
_EXIT_SECONDS = 0.25
_STDERR_BYTES = 256 * 1024


def exit_with(status: int | None, stderr: str) -> Exit:
    """How a process ended, from its exit status. With none, it has only closed its output."""
    if status is None:
        return exit_of("closed its output", stderr, failed=False)
    how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
    return exit_of(how, stderr, failed=status != 0)


class ProcessTransport(StreamTransport):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        self._stderr = bytearray()
        starting = ServerProcess.start(command, self._read, self._on_end, on_stderr=self._on_stderr)
        try:
            self._process = self.loop.run_until_complete(starting)
        except OSError as error:
            raise Unreachable(f"cannot run {command[0]}: {error.strerror}") from None

    def close(self) -> None:
        self.loop.run_until_complete(self._process.stop(_EXIT_SECONDS))

    def has_processes(self) -> bool:
        return self._process.has_descendants

    def _on_stderr(self, data: bytes) -> None:
        self._stderr += data
        del self._stderr[:-_STDERR_BYTES]

    def _on_end(self) -> None:
        self._read(b"\n")
        self.arrive(exit_with(self._process.exit_status, self._stderr.decode(errors="replace")))

    def _pause(self) -> None:
        self.loop.run_until_complete(asyncio.sleep(_BETWEEN_PIECES))

    def _delay_reading(self) -> None:
        self._process.pause_reading()
        self.loop.run_until_complete(asyncio.sleep(UNREAD_SECONDS))
        self._process.resume_reading()

    def _write(self, data: bytes) -> None:
        self._process.write(data)

    def _end_output(self) -> None:
        self._process.close_stdin()
