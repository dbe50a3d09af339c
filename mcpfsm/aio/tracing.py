"""What a server writes to its trace."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from ..core.masking import masked
from ..core.vocabulary import CLIENT, SERVER, Side
from ..core.wire import Limits, LineSplitter
from ..http.headers import EVENT_STREAM
from ..http.server.exchange import Exchange
from ..http.server.refusal import Refusal
from ..monitor.details import Exit, HttpHead, HttpReply, recorded_headers
from ..monitor.record import Record
from ..trace.recorder import Recorder, record_of, unexpected_exit
from .driver import logger

#: Anyone who can reach the port can have a head recorded, so its values are cut to this length.
_HEADER_CHARACTERS = 200


def open_recorder(path: str | os.PathLike[str]) -> Recorder:
    """A recorder whose failures are logged, since serving matters more than its record."""
    recorder = Recorder(path, lambda error: logger.error("Cannot write the trace: %s", error))
    if recorder.path != Path(path):
        logger.warning("%s is taken, so the trace goes to %s.", path, recorder.path)
    return recorder


@contextmanager
def recording_exit(recorder: Recorder) -> Iterator[None]:
    """Record how the serving in this block ends. A trace with no exit was cut off, as by a kill."""
    try:
        yield
    except Exception as error:
        name = type(error).__name__
        for record in unexpected_exit(masked(f"{name}: {error}"), None):
            recorder.write(record)
        recorder.write(Record("exit", SERVER, detail=Exit(how=f"raised {name}", failed=True)))
        raise
    recorder.write(Record("exit", SERVER, detail=Exit(how="stopped")))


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

    def head(self, exchange: Exchange) -> None:
        head = HttpHead(verb=exchange.verb[:_HEADER_CHARACTERS], headers=_kept(exchange.headers))
        self.recorder.write(Record("head", exchange=exchange.number, detail=head))

    def reply(self, exchange: Exchange) -> None:
        headers = _kept(dict(exchange.reply_headers))
        reply = HttpReply(
            status=exchange.status,
            headers=headers,
            is_stream=headers.get("content-type") == EVENT_STREAM,
            is_open=not exchange.finished,
        )
        self.recorder.write(Record("reply", exchange=exchange.number, detail=reply))

    def hang_up(self, exchange: Exchange) -> None:
        self.recorder.write(Record("hang-up", exchange=exchange.number))

    def refusal(self, exchange: Exchange, refusal: Refusal) -> None:
        stored = {
            "verb": exchange.verb[:_HEADER_CHARACTERS],
            "status": refusal.status,
            "rule": refusal.rule.id,
            "cause": refusal.cause,
            "headers": _kept(exchange.headers),
        }
        self.recorder.write(Record("refusal", SERVER, exchange=exchange.number, http=stored))

    def eof(self, sender: Side) -> None:
        self.recorder.write(Record("eof", sender, session=self.label))


def _kept(headers: Mapping[str, str]) -> dict[str, str]:
    """A server also refuses requests for their host or their length, so those are kept too."""
    kept = recorded_headers(headers)
    kept |= {name: headers[name] for name in ("host", "content-length") if name in headers}
    return {name[:_HEADER_CHARACTERS]: value[:_HEADER_CHARACTERS] for name, value in kept.items()}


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
