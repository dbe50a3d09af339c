"""Messages as lines on a byte stream."""

from abc import abstractmethod

from ...core.wire import LineSplitter, decode
from ...monitor.steps import Pace, Step
from .base import LIMITS, Arrival, Output, Transport, pieces_of

_START_BYTES = 65536


class StreamTransport(Transport):
    """A message is held back until the next wait, in case the one after it shares its write."""

    def __init__(self) -> None:
        super().__init__()
        self._unsent = b""
        self._lines = LineSplitter(LIMITS.message_bytes)
        #: The first bytes that the peer wrote.
        self._start = b""

    def send(self, step: Step, exchange: int) -> None:
        if step.pace is not Pace.JOINED or step.message is None:
            self._flush()
        if step.message is None:
            self._end_output()
            return
        data = step.to_bytes() + b"\n"
        if step.split:
            first, data = pieces_of(data)
            self._unsent += first
            self._flush()
            self._pause()
        self._unsent += data
        if step.delays_reading:
            self._flush()
            self._delay_reading()

    def poll(self, seconds: float) -> list[Arrival]:
        self._flush()
        return super().poll(seconds)

    def diagnose(self) -> str | None:
        if any(line.lower().startswith(b"content-length:") for line in self._start.splitlines()):
            return (
                "It frames its messages with Content-Length, as the Language Server Protocol does. "
                "MCP has no headers on stdio: read and write one JSON message on each line."
            )
        if isinstance(decode(self._start.rpartition(b"\n")[2], LIMITS), dict):
            return "It wrote a message with no newline after it. End each message with one."
        return None

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data:
            self._write(data)

    def _read(self, data: bytes) -> None:
        self._start += data[: _START_BYTES - len(self._start)]
        for line in self._lines.feed(data):
            self.arrive(Output(line))

    def _pause(self) -> None:
        """Let the peer read one piece before the next is written."""

    def _delay_reading(self) -> None:
        """Let the peer's output back up for a moment."""

    @abstractmethod
    def _write(self, data: bytes) -> None: ...

    @abstractmethod
    def _end_output(self) -> None: ...
