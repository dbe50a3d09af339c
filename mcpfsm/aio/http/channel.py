"""A live dispatcher, whose output goes to the exchanges that asked for it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from ...core.connection import ConnectionState
from ...core.server import ServerDispatcher
from ...core.vocabulary import CLIENT, SERVER, RequestId
from ...core.wire import Defect, Malformed, encode, quote
from ..server.driver import ServerDriver
from .exchange import Exchange

if TYPE_CHECKING:
    from ..server import Server
    from ..tracing import Tracer


class Channel(ServerDriver):
    def __init__(
        self,
        server: Server,
        dispatcher: ServerDispatcher,
        principal: str | None,
        tracer: Tracer | None,
    ) -> None:
        super().__init__(server, dispatcher, self._route, _room_in)
        self.tracer = tracer
        #: A session's GET stream, which carries what belongs to no request.
        self.stream: Exchange | None = None

    @property
    def is_closed(self) -> bool:
        return self.dispatcher.state is ConnectionState.CLOSED

    def receive(
        self, value: Any, body: bytes | None, exchange: Exchange | None, modern: bool = False
    ) -> None:
        """Put a client's message to the dispatcher. `body` is how it came, for the trace."""
        if self.tracer:
            self._route()  # So that the trace has the order that the dispatcher saw.
            number = exchange.number if exchange else None
            self.tracer.message(CLIENT, encode(value) if body is None else body, number, modern)
        if isinstance(value, str):  # Valid JSON, which `receive` would take for undecoded text.
            value = Malformed(Defect.ENVELOPE, f"{quote(value)} is not an object.")
        self.feed(self.dispatcher.receive(value, exchange=exchange, modern=modern))
        self._route()

    def cancel(self, request_id: RequestId | None, exchange: Exchange) -> None:
        """In 2026-07-28, hanging up is how a client sends `notifications/cancelled`."""
        self._route()
        if exchange.answer is None:
            params = {"requestId": request_id, "reason": "the client disconnected"}
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
            self.receive(cancel, None, exchange)

    def shutdown(self, reason: str, drain: float | None = None) -> None:
        self.feed(self.dispatcher.shutdown(reason, drain=drain))
        self.end_stream()

    def end_stream(self) -> None:
        if self.stream is not None:
            self.stream.finish()
            self.stream = None

    def discard(self) -> None:
        """Break the cycle through `_route`, so that it is freed without the collector's help."""
        self._flush = _nothing

    def end_trace(self) -> None:
        if self.tracer:
            self._route()
            self.tracer.eof(CLIENT)
            self.tracer.eof(SERVER)
            self.tracer = None

    async def drained(self) -> None:
        """After `shutdown`, wait for the last answer, and then stop what still runs."""
        await asyncio.shield(self.closed)
        await self.stop_handlers()

    def _route(self) -> None:
        for data, asker, final in self.dispatcher.messages_to_send():
            exchange = asker if isinstance(asker, Exchange) else None
            if final and exchange is not None:
                exchange.finish(data)
            elif not final:
                exchange = exchange if exchange and exchange.can_stream else self.stream
                if exchange is None or not exchange.can_stream:
                    continue
                exchange.put(data)
            if self.tracer and data and exchange is not None:
                self.tracer.message(SERVER, data, exchange.number)


def _nothing() -> None:
    pass


async def _room_in(exchange: object) -> None:
    if isinstance(exchange, Exchange):
        await exchange.room()
