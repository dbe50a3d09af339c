"""What the endpoint tells a trace. The host supplies the `Tracer`, which does the writing."""

from typing import Protocol

from ...core.vocabulary import Side
from ..headers import Headers
from .exchange import Exchange
from .refusal import Refusal
from .scheduler import Scheduler


class Tracer(Protocol):
    """Records one connection or, with no label, what belongs to none."""

    def open(self) -> None: ...

    def message(self, sender: Side, data: bytes, exchange: int | None, modern: bool) -> None: ...

    def eof(self, sender: Side) -> None: ...

    def head(self, exchange: Exchange) -> None: ...

    def reply(self, exchange: Exchange) -> None: ...

    def hang_up(self, exchange: Exchange) -> None: ...

    def refusal(self, exchange: Exchange, refusal: Refusal) -> None: ...


class TracedExchange(Exchange):
    """Records its head, its reply's head as soon as that is settled, and a disconnect."""

    _has_replied = False

    def __init__(
        self, tracer: Tracer, number: int, verb: str, headers: Headers, scheduler: Scheduler
    ) -> None:
        super().__init__(number, verb, headers, scheduler)
        self._tracer = tracer
        tracer.head(self)

    def _stream(self, data: bytes) -> None:
        super()._stream(data)
        self._trace_reply()

    def _end(self) -> None:
        if self.dropped:
            self._tracer.hang_up(self)
        super()._end()
        self._trace_reply()

    def _trace_reply(self) -> None:
        if self.status is not None and not self._has_replied:
            self._has_replied = True
            self._tracer.reply(self)
