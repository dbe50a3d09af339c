"""One HTTP request of a client's, with its reply."""

from enum import Enum, auto

from attrs import Factory, define, field, frozen

from ...core.backoff import Backoff
from ...core.vocabulary import Json, RequestId


class Purpose(Enum):
    #: A POST that is owed an answer. It goes on as a GET if its stream has to be resumed.
    REQUEST = auto()
    #: A POST of a notification or a response.
    ONE_WAY = auto()
    #: The session's GET stream.
    STREAM = auto()
    #: A ping or a probe that finds out whether the connection has expired.
    CHECK = auto()
    DELETE = auto()


@define
class Cursor:
    """Where an event stream stood, and how long the server wants us to wait before resuming it."""

    last_event_id: str = ""
    retry_seconds: float = 1.0

    def record_event(self, event_id: str, retry: int | None) -> None:
        if event_id and event_id.isascii() and event_id.isprintable():
            self.last_event_id = event_id.strip()
        if retry is not None:
            # Zero would let a server spin us, and an int can be too large for a float.
            self.retry_seconds = min(max(retry, 10), 86_400_000) / 1000


@define(eq=False)
class Transfer:
    """One message or stream. It takes several exchanges if it is resumed or sent again."""

    purpose: Purpose
    body: bytes = field(default=b"", repr=False)
    #: Of the message in the body. A response has none.
    method: str | None = None
    request_id: RequestId | None = None
    #: The headers of a 2026-07-28 message. The others get the session's when they are sent.
    modern_headers: dict[str, str] | None = None
    cursor: Cursor = Factory(Cursor)
    #: How many exchanges it has had.
    attempts: int = 0
    #: Tells the dispatcher which messages came on one stream, and so kept their order.
    stream_number: int | None = None
    #: A call whose result may be a task, which hanging up would not stop.
    may_become_task: bool = False
    #: For a one-way message that has been turned away.
    backoff: Backoff | None = None


@define(eq=False)
class ClientExchange:
    """An HTTP request for the host to send to the server's URL."""

    verb: str
    headers: dict[str, str] = field(repr=False, default=Factory(dict))
    body: bytes = field(repr=False, default=b"")
    #: Of the reply, once its head has come.
    status: int | None = field(default=None, init=False)
    #: Whether the reply is an event stream, and not a body to read whole.
    is_stream: bool = field(default=False, init=False)
    #: The reply's `WWW-Authenticate`, and its `Retry-After` in seconds.
    challenge: str | None = field(default=None, init=False)
    retry_after: float | None = field(default=None, init=False)
    #: The JSON-RPC error with which a one-way message was refused.
    _error: Json | None = field(default=None, init=False)


@frozen
class Abort:
    """Close this exchange's connection. Nothing more needs to be reported about it."""

    exchange: ClientExchange
