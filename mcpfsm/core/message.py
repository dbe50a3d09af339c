"""A message as the table sees it."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Any

from attrs import define

from .vocabulary import Json, RequestId, Side

if TYPE_CHECKING:
    from .ledger import Pending
    from .rules.base import Breach, GuardedRule
    from .table import Edge
    from .wire import Flaw

_ABSENT: Json = {}  # Shared, which is safe because nothing writes to a message's body.


class Kind(Enum):
    """What a message is to the lifecycle. Kind, sender and state select one edge."""

    INITIALIZE = "initialize request"
    AGREEMENT = "initialize result"
    REJECTION = "initialize error"
    INITIALIZED = "notifications/initialized"
    REQUEST = "request"
    RESPONSE = "response"
    MODERN_REQUEST = "2026-07-28 request"
    MODERN_RESPONSE = "2026-07-28 response"
    CANCEL = "cancel"
    PROGRESS = "progress"
    LOG = "log"
    MODERN_LOG = "2026-07-28 log"
    STREAMED = "notification on a listen"
    NOTIFICATION = "other notification"
    ANONYMOUS = "response with no id"
    BATCH = "batch"
    MALFORMED = "malformed input"
    EOF = "end of output"
    STOP = "decision to stop"
    DRAINED = "end of work"

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is on the hot path.


@define(eq=False)
class Message:
    """One message, or one step of shutting down, and what the machine made of it."""

    sender: Side
    kind: Kind
    #: The revision that it is judged by. `None` is some handshake revision, not known which.
    revision: str | None
    id: RequestId | None = None
    #: For a response, the method of the request that it answers.
    method: str = ""
    #: `params` or `result`.
    body: Json = _ABSENT
    meta: Json = _ABSENT
    #: The request that it is, answers, cancels or reports on.
    request: Pending | None = None
    error: Json | None = None
    #: The id or token by which it names that request.
    reference: Any = None
    is_response: bool = False
    members: list[Any] | None = None
    flaw: Flaw | None = None
    #: A log cut or summarised its body, or it cannot be told which request it belongs to.
    opaque: bool = False
    #: The HTTP exchange that carried it.
    exchange: object = None
    line: int | None = None
    time: float | None = None

    edge: Edge | None = None
    breaches: tuple[Breach, ...] = ()
    unjudged: tuple[GuardedRule, ...] = ()
