"""One connection's part of a trace."""

import os
from pathlib import Path

from attrs import frozen

from ..core.vocabulary import CLIENT, SERVER, Json, Side
from ..core.wire import Limits, LineSplitter
from ..monitor.record import Record
from ..trace.recorder import Recorder, record_of
from .driver import logger


def open_recorder(path: str | os.PathLike[str]) -> Recorder:
    """A recorder whose failures are logged, since serving matters more than its record."""
    recorder = Recorder(path, lambda error: logger.error("Cannot write the trace: %s", error))
    if recorder.path != Path(path):
        logger.warning("%s is taken, so the trace goes to %s.", path, recorder.path)
    return recorder


@frozen
class Tracer:
    recorder: Recorder
    limits: Limits
    #: Tells this connection from others in the file. It is never a real session id.
    label: str | None = None

    def open(self) -> None:
        self.recorder.write(Record("open", session=self.label))

    def message(
        self, sender: Side, data: bytes, exchange: int | None = None, modern: bool = False
    ) -> None:
        record = record_of(sender, data, self.limits)
        record.session, record.exchange, record.modern = self.label, exchange, modern
        self.recorder.write(record)

    def refusal(self, refusal: Json, exchange: int) -> None:
        self.recorder.write(Record("refusal", SERVER, exchange=exchange, http=refusal))

    def eof(self, sender: Side) -> None:
        self.recorder.write(Record("eof", sender, session=self.label))


class StreamTracer:
    """Records what a server reads from a byte stream, and what it writes in reply."""

    def __init__(self, recorder: Recorder, limits: Limits) -> None:
        self._tracer = Tracer(recorder, limits)
        self._lines = LineSplitter(limits.message_bytes)
        self._tracer.open()

    def read(self, data: bytes) -> None:
        """Any chunk, or nothing at the end of input."""
        for line in self._lines.feed(data or b"\n"):
            self._tracer.message(CLIENT, line)
        if not data:
            self._tracer.eof(CLIENT)

    def wrote(self, lines: bytes) -> None:
        for line in lines.splitlines():
            self._tracer.message(SERVER, line)

    def close(self) -> None:
        self._tracer.eof(SERVER)
