"""Encoded messages on their way out, with the answers to a batch gathered into one."""

from typing import NamedTuple, Self

from attrs import Factory, define

from .message import Pending
from .rules.base import Rule


class Outgoing(NamedTuple):
    """One message, for transports that do their own framing."""

    #: JSON with no newline. Empty when all that is left to say is that the exchange is over.
    data: bytes
    #: What was passed to `receive` with the request that this belongs to, if any.
    exchange: object
    #: Whether this is the last message of that exchange.
    final: bool


class ErrorAnswer(bytes):
    """An encoded error response, labelled so that HTTP can pick a status without parsing it."""

    code: int
    #: The rule that refused the request, or `None` if the application failed it.
    rule: Rule | None

    def __new__(cls, data: bytes, code: int, rule: Rule | None) -> Self:
        answer = super().__new__(cls, data)
        answer.code, answer.rule = code, rule
        return answer


@define(eq=False)
class _Batch:
    exchange: object
    #: Starts at one, for the batch itself, so that it cannot finish while it is being read.
    waiting: int = 1
    answers: list[bytes] = Factory(list)


@define(eq=False)
class Outbox:
    #: The fields of each `Outgoing`. A transport that only wants lines never needs one built.
    queue: list[tuple[bytes, object, bool]] = Factory(list)
    _reading: _Batch | None = None
    _batch_of: dict[Pending, _Batch] = Factory(dict)

    def take(self) -> list[tuple[bytes, object, bool]]:
        queue, self.queue = self.queue, []
        return queue

    def begin_batch(self, exchange: object) -> None:
        self._reading = _Batch(exchange)

    def end_batch(self) -> None:
        batch, self._reading = self._reading, None
        assert batch is not None
        self._count_down(batch)

    def expect(self, request: Pending) -> None:
        """Note that `request`, a member of the batch being read, is owed an answer."""
        assert self._reading is not None
        self._reading.waiting += 1
        self._batch_of[request] = self._reading

    def answer(self, request: Pending, data: bytes) -> None:
        """Queue the answer to `request`, which is empty if it was cancelled."""
        batch = self._batch_of.pop(request, None) if self._batch_of else None
        if batch is not None:
            batch.answers += [data] if data else []
            self._count_down(batch)
        elif data or request.message.exchange is not None:
            self.queue.append((data, request.message.exchange, True))

    def answer_anonymously(self, data: bytes, exchange: object) -> None:
        if self._reading is not None:
            self._reading.answers.append(data)
        else:
            self.queue.append((data, exchange, True))

    def _count_down(self, batch: _Batch) -> None:
        batch.waiting -= 1
        if batch.waiting == 0 and (batch.answers or batch.exchange is not None):
            data = b"[%b]" % b",".join(batch.answers) if batch.answers else b""
            self.queue.append((data, batch.exchange, True))
