"""What a dispatcher tells its caller, and the errors that it raises."""

from typing import Literal, TypeAlias

from attrs import define, field, frozen

from .message import Pending
from .violation import Violation
from .vocabulary import Json, RequestId


@frozen
class Agreement:
    """What the two sides settled on, by a handshake or by `server/discover`."""

    version: str
    client_capabilities: Json
    client_info: Json
    server_capabilities: Json
    server_info: Json
    instructions: str | None = None


@frozen
class Ready:
    """The connection is open for ordinary traffic."""

    agreement: Agreement


@define(eq=False)
class Request:
    """The peer asks for something. Answer it once, with `respond` or `fail`.

    It carries the version and the peer's capabilities that apply to it, in either era.
    """

    id: RequestId
    method: str
    params: Json
    version: str
    peer_capabilities: Json
    peer_info: Json
    exchange: object
    _pending: Pending = field(repr=False)

    @property
    def finished(self) -> bool:
        """Whether it has been answered or cancelled."""
        return self._pending.ending is not None


@frozen
class Notification:
    """The peer tells us something. `request_id` is our request, for progress and listens."""

    method: str
    params: Json
    request_id: RequestId | None = None


@frozen
class Response:
    """The peer answered our request, with either a result or an error."""

    id: RequestId
    method: str
    result: Json | None
    error: Json | None


@frozen
class Cancelled:
    """Stop working on `request`: the peer withdrew it, or the connection is closing."""

    request: Request
    reason: str | None = None


@frozen
class Failed:
    """Our request will get no answer."""

    id: RequestId
    method: str
    reason: Literal["timeout", "closed", "invalid"]
    detail: str
    #: False if the peer is known not to have acted on the request.
    may_have_run: bool = field(default=True, kw_only=True)
    #: Of an HTTP refusal: the status, `WWW-Authenticate`, and `Retry-After` in seconds.
    status: int | None = field(default=None, kw_only=True)
    challenge: str | None = field(default=None, kw_only=True)
    retry_after: float | None = field(default=None, kw_only=True)


@frozen
class Closed:
    """The last event of a connection."""

    reason: str


Event: TypeAlias = (
    Ready | Request | Notification | Response | Cancelled | Failed | Violation | Closed
)
