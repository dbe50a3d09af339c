"""The receipts of an exchange whose requests no dispatcher saw, or whose answer HTTP replaces."""

from collections.abc import Callable

from attrs import evolve

from ...core.config import ServerConfig
from ...core.message import Message
from ...core.receipts import Outcome, Receipt
from ...core.server import ServerDispatcher
from ...core.vocabulary import VERSIONS
from ...core.wire import Limits, decode
from .budget import SMALL_BODY_BYTES
from .exchange import Exchange

#: How much of a refused body is parsed, to find out what it was.
REFUSED_BODY = Limits(message_bytes=SMALL_BODY_BYTES)


class ExchangeReceipts:
    """For exchanges that were opened while somebody watched."""

    def __init__(self, config: ServerConfig, clock: Callable[[], float]) -> None:
        self._watchers, self._clock = config._watchers, clock
        self._reader = ServerDispatcher(config)

    def fail(self, exchange: Exchange, outcome: Outcome, code: int, rule: str | None) -> None:
        """HTTP answers with an error of its own. That gives a record even with no request."""
        if not exchange.receipts:
            message = self._message_of(exchange)
            self._open(exchange, self._reader._requests_in(message) or [message])
        for receipt in exchange.receipts or ():
            receipt.overrule(outcome, code, rule)
        self.release(exchange)

    def release(self, exchange: Exchange) -> None:
        """The reply is settled. A request with no receipt was dropped, as when its client left."""
        if exchange.receipts == [] and exchange.message is not None:
            self._open(exchange, self._reader._requests_in(exchange.message))
            for receipt in exchange.receipts:
                receipt.end("cancelled")
        receipts, exchange.receipts, exchange.message = exchange.receipts, None, None
        for receipt in receipts or ():
            receipt.release()

    def _message_of(self, exchange: Exchange) -> Message:
        if exchange.message is not None:
            return exchange.message
        return self._reader.parse(decode(exchange.body, REFUSED_BODY), exchange=exchange)

    def _open(self, exchange: Exchange, messages: list[Message]) -> None:
        for message in messages:
            if message.revision is None and exchange.version in VERSIONS:
                message = evolve(message, revision=exchange.version)
            Receipt(message, exchange.principal, exchange.session, self._clock, self._watchers)
