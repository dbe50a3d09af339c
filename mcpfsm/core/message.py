"""A message as the table sees it, and a request that waits for its answer.

The two belong together: a request in flight keeps its message, and a later message, such as the
answer or a cancel, points to the request that it names.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from attrs import define

from .vocabulary import Json, RequestId, Side
from .wire import Malformed

#: Stands for `params` or `_meta` that were left out. Nothing writes to it, so it can be shared.
ABSENT: Json = {}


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


@define  # Not frozen, since a frozen class takes several times as long to build.
class Message:
    """What came, or is about to be sent: one message, or one step of shutting down.

    It does not change once it has been judged, and guards and callbacks of users get a copy. What
    the machine made of it is in the `Verdict`.
    """

    sender: Side
    kind: Kind
    #: The revision that it is judged by. `None` is some handshake revision, not known which.
    revision: str | None
    #: Only a request has one. A response's is its `reference`, which a callback also finds here.
    id: RequestId | None = None
    #: For a response, the method of the request that it answers.
    method: str = ""
    #: `params` or `result`.
    body: Json = ABSENT
    meta: Json = ABSENT
    #: The HTTP exchange that carried it.
    exchange: object = None
    #: The request that it answers, cancels or reports on, if that is known.
    request: Pending | None = None
    #: The id or token by which it names that request.
    reference: Any = None
    is_response: bool = False
    error: Json | None = None
    #: Not all of it is known: a log cut its body, or it names an id that two requests share.
    partial: bool = False
    members: list[Any] | None = None
    malformed: Malformed | None = None
    #: Where and when a recording has it.
    line: int | None = None
    time: float | None = None

    @property
    def params(self) -> Json:
        """The params of a request or a notification, empty if it has none."""
        return self.body or {}


class Ending(Enum):
    """How a request left the ledger."""

    ANSWERED = auto()
    #: Answered outside any handshake session, so that its id may be used again.
    ANSWERED_STATELESS = auto()
    CANCELLED = auto()
    #: The response began a task, which goes on reporting under the request's progress token.
    TASK = auto()
    TASK_ENDED = auto()


@define(eq=False)
class Pending:
    """A request in the ledger."""

    message: Message
    id: RequestId
    #: It broke a rule, so all that it is owed is an error.
    refused: bool = False
    token: RequestId | None = None
    #: It shares its id or token with another, so what names it may mean the other.
    ambiguous: bool = False
    #: Its sender has stopped waiting without a valid cancel. An answer is legal, and so is none.
    answer_optional: bool = False
    progress: float | None = None
    #: The exchange that carried `progress`.
    progress_exchange: object = None
    #: For a listen, the filter that the server acknowledged.
    granted: Json | None = None
    ending: Ending | None = None
