"""One HTTP request, and its reply: plain JSON, unless the answer is slow or not all of it."""

from collections.abc import Callable, Sequence
from contextvars import Context, copy_context

from ...core.message import Message
from ...core.receipts import Carrier
from ...core.session import Session
from ...core.vocabulary import RequestId
from ..headers import EVENT_STREAM, JSON, Headers, accepts_json_and_stream
from .budget import MemoryBudget
from .scheduler import Scheduler, Signal, Timer, logger

KEEP_ALIVE_SECONDS = 15.0
#: With this much unsent, whoever can wait should send no more.
HIGH_WATER_BYTES = 256 * 1024
#: Announcements cannot wait, so a reader that is this far behind loses its stream.
GIVE_UP_BYTES = 8 * 1024 * 1024
_STREAM_HEADERS = (
    ("content-type", EVENT_STREAM),
    ("cache-control", "no-cache, no-transform"),
    ("x-accel-buffering", "no"),
)


class Exchange(Carrier):
    """What a host sees of one request. `Endpoint.open` makes it.

    Once `status` is set, write it with `reply_headers`. Then write `data_to_send()` whenever there
    is any, until `finished`. If `dropped`, close the connection without another byte.
    """

    #: Who is calling. It may be set until the last of the body is received.
    principal: str | None = None
    status: int | None = None
    reply_headers: Sequence[tuple[str, str]] = ()
    #: The request's body is still to be passed to `Endpoint.receive`.
    wants_body: bool = True
    #: Nothing more will be added to what `data_to_send` has.
    finished: bool = False
    #: The client has disconnected, or has fallen so far behind that it is given up.
    dropped: bool = False
    #: Called whenever there is something new to write. It must not call the endpoint.
    on_output: Callable[[], object] | None = None

    # The rest is the endpoint's own.

    #: The endpoint made this request itself, to list the tools. No client is behind it.
    is_internal: bool = False
    skips_middleware = False
    context: Context | None = None
    may_stream = True
    body = b""
    body_bytes = 0
    request_id: RequestId | None = None
    #: The request's message and session. They are kept only while there are `receipts` to fill.
    message: Message | None = None
    session: Session | None = None
    #: The last message, once it is known. Empty if there is none.
    answer: bytes | None = None
    #: Something that was meant for this stream will never be written to it.
    has_lost_output = False
    #: What a disconnect means, if anything.
    on_drop: Callable[[], None] | None = None
    #: Waits for more of the body, or for the next keep-alive.
    timer: Timer | None = None
    _unsent_bytes = 0
    _last_sent = 0.0
    _cost = 0
    _references = 1

    def __init__(self, number: int, verb: str, headers: Headers, scheduler: Scheduler) -> None:
        self.number = number
        self.verb: str = verb
        self.headers: Headers = headers
        # Every request needs these, so they are read once, by their names in lower case.
        values = headers._values
        self.session_id = values.get("mcp-session-id")
        self.version = values.get("mcp-protocol-version")
        self.takes_json, self.takes_stream = accepts_json_and_stream(values.get("accept") or "*/*")
        self.chunks: list[bytes] = []
        self.answered = Signal()
        self._scheduler = scheduler
        self._unsent: list[bytes] = []
        self._budgets: Sequence[MemoryBudget] = ()

    def data_to_send(self) -> bytes:
        """Take what there is of the reply's body."""
        data, self._unsent, self._unsent_bytes = b"".join(self._unsent), [], 0
        return data

    @property
    def has_output(self) -> bool:
        """Whether there is data to send, or an end to act on."""
        return self.finished or bool(self._unsent)

    @property
    def has_room(self) -> bool:
        """Whether the client keeps up. While it does not, hold back progress and logs."""
        return self._unsent_bytes <= HIGH_WATER_BYTES

    # The request.

    def add_to_body(self, data: bytes, budget: MemoryBudget) -> None:
        self.chunks.append(data)
        self.body_bytes += len(data)
        self.charge(self.body_bytes, (budget,))

    def abandon_body(self) -> None:
        self.chunks, self.wants_body = [], False
        self.release()

    def take_body(self) -> bytes:
        """The body, which is not kept beside its parsed form."""
        body, self.body = self.body, b""
        return body

    def complete_body(self) -> None:
        self.body, self.chunks, self.wants_body = b"".join(self.chunks), [], False
        self.context = copy_context()
        if self.timer is not None:
            self._scheduler.cancel(self.timer)

    def copy_context(self) -> Context:
        """The context variables that came with this request, for work done on its behalf."""
        return Context() if self.context is None else self.context.copy()

    def charge(self, cost: int, budgets: Sequence[MemoryBudget]) -> None:
        """From now on, count `cost` against `budgets` and against nothing else."""
        for budget in self._budgets:
            budget.spent -= self._cost
        self._cost, self._budgets = cost, budgets
        for budget in budgets:
            budget.spent += cost

    def retain(self) -> None:
        """Keep the cost counted until `release`. An exchange starts with one reference."""
        self._references += 1

    def release(self) -> None:
        self._references -= 1
        if not self._references:
            self.charge(0, ())

    # The reply.

    @property
    def can_stream(self) -> bool:
        return self.takes_stream and self.may_stream and self.answer is None and not self.dropped

    def begin_stream(self) -> None:
        """Stream from the start. Some clients and proxies hold the headers until a byte comes."""
        self._stream(b": open\n\n")

    def keep_alive_until_answered(self) -> None:
        """Begin the stream if the answer is slow, or a load balancer takes silence for idleness."""
        if self.can_stream and self.status is None:
            self._last_sent = self._scheduler.clock()
            self._keep_alive_after(self._last_sent)

    def put(self, data: bytes) -> None:
        """Queue a message that goes ahead of the answer."""
        if self._unsent_bytes > GIVE_UP_BYTES:
            logger.warning("Ended a stream whose client does not keep up.")
            self.drop()
        else:
            self._stream(_event(data))

    def set_answer(self, data: bytes = b"") -> None:
        if self.answer is None:
            self.answer = data
            self.answered.set()

    def finish(
        self, status: int, body: bytes = b"", headers: Sequence[tuple[str, str]] = ()
    ) -> None:
        """End the reply. Once a stream has begun, the status can no longer say anything."""
        if self.finished:
            return
        # A cancelled request has no answer, and only a stream can be empty.
        as_stream = status == 200 and self.takes_stream and not (body and self.takes_json)
        if self.status is not None or as_stream:
            if self.status is None:
                self.status, self.reply_headers = 200, [*_STREAM_HEADERS, *headers]
            body = _event(body) if body else b""
        else:
            self.status = 202 if status == 200 and not body else status
            self.reply_headers = fields = [*headers]
            if status != 204:
                fields.append(("content-length", str(len(body))))
            if body:
                fields.append(("content-type", JSON))
        self._unsent.append(body)
        self._end()

    def drop(self) -> None:
        on_drop, self.dropped = self.on_drop, True
        self.has_lost_output |= bool(self.data_to_send())
        self._end()
        if on_drop is not None:
            # Later, since this can be reached from the middle of the dispatcher's output.
            self._scheduler.call_later(0, on_drop)

    def _end(self) -> None:
        self.finished, self.on_drop = True, None
        if self.timer is not None:
            self._scheduler.cancel(self.timer)
        if self.on_output is not None:
            self.on_output()

    def _stream(self, data: bytes) -> None:
        if self.finished:
            return
        self._last_sent = self._scheduler.clock()
        if self.status is None:
            self.status, self.reply_headers = 200, _STREAM_HEADERS
            self._keep_alive_after(self._last_sent)
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        if self.on_output is not None:
            self.on_output()

    def _keep_alive(self) -> None:
        now = self._scheduler.clock()
        if self._unsent:
            self._last_sent = now
        elif now >= self._last_sent + KEEP_ALIVE_SECONDS:
            self._stream(b": keep-alive\n\n")
        self._keep_alive_after(self._last_sent)

    def _keep_alive_after(self, last_sent: float) -> None:
        self._scheduler.cancel(self.timer)
        self.timer = self._scheduler.call_at(last_sent + KEEP_ALIVE_SECONDS, self._keep_alive)


def _event(data: bytes) -> bytes:
    # The dispatcher's JSON has no line break, so a message is one line of data.
    return b"event: message\ndata: %b\n\n" % data
