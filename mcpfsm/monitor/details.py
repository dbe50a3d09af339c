"""What a recording can say besides the messages: waits, exits, HTTP heads, and what was known.

Each is a fact that the recorder saw, and none is a verdict. That a wait for an answer ran out is a
`Wait`. Whether the answer was owed, and so whether that is a `hang`, is for the monitor to say.
"""

from collections.abc import Mapping
from enum import StrEnum
from types import UnionType
from typing import Any, TypeAlias, get_args, get_origin

import attrs
from attrs import Factory, frozen

from ..core.masking import HIDDEN, is_secret_name
from ..core.vocabulary import MODERN_VERSIONS, Json, Side, modern_among
from ..http.headers import LAST_EVENT_ID, METHOD, NAME, PARAM_PREFIX, SESSION_ID, VERSION
from .messages import digest

#: A call that takes this long leaves time to cancel it, or to overlap it with another.
SLOW_SECONDS = 0.08
_RECORDED_HEADERS = {"accept", "content-type", "origin"} | {
    name.lower() for name in (VERSION, METHOD, NAME, LAST_EVENT_ID)
}


@frozen(kw_only=True)
class Known:
    """What other connections have shown of the peer. A request is named by its `work_of`."""

    # Of a server.
    versions: list[str] = Factory(list)
    #: The handshake revisions that it has named as its own, in any answer.
    claimed_versions: list[str] = Factory(list)
    #: The requests that a new connection serves, in each era.
    served_in_session: list[str] = Factory(list)
    served_modern: list[str] = Factory(list)
    #: How long each call takes, left alone, and how long it takes as a task.
    seconds: dict[str, float] = Factory(dict)
    task_seconds: dict[str, float] = Factory(dict)
    #: The `digest` of the content of each call that gave the same content twice.
    contents: dict[str, str] = Factory(dict)
    #: The tools that 2025-11-25 lists as "optional" or "required" tasks.
    task_support: dict[str, str] = Factory(dict)

    # Of a client.
    #: The client has been seen to do its work and exit with 0. If not, a failure shows nothing.
    succeeds: bool = False
    #: It sends `initialize` if its first request, of 2026-07-28, gets -32601.
    falls_back: bool = False
    #: A silence that is shorter than this may be the client at its usual work.
    usual_silence: float = 0.0
    #: How often it makes each request under the plain ordering.
    request_counts: dict[str, int] = Factory(dict)
    #: Whether it succeeds after some obstacles and nothing else, by their `obstacles_key`.
    gets_past: dict[str, bool] = Factory(dict)

    @property
    def speaks_modern(self) -> bool:
        return bool(modern_among(self.versions))

    @property
    def handshake_versions(self) -> list[str]:
        return sorted(version for version in self.versions if version not in MODERN_VERSIONS)

    def serves(self, work: str, *, is_modern: bool) -> bool:
        return work in (self.served_modern if is_modern else self.served_in_session)

    def duration(self, work: str) -> float:
        """How long a slow call takes. For anything else, zero."""
        seconds = self.seconds.get(work, 0.0)
        return seconds if seconds >= SLOW_SECONDS else 0.0


@frozen(kw_only=True)
class Setup:
    """Opens a verifier's recording. The side that is not `tested` breaks rules only on purpose."""

    tested: Side
    is_http: bool = False
    #: The server is on the verifier's machine.
    is_local: bool = False
    known: Known = Known()
    #: For a breach that one connection cannot prove, by rule id: whether other runs bore it out.
    reruns: dict[str, bool] = Factory(dict)


class Awaited(StrEnum):
    """What a peer may owe."""

    ANSWER = "answer"
    #: The notification that a call has caused before.
    CHANGE = "change"
    #: The notification for a list whose items have changed.
    LIST_CHANGE = "list change"
    #: The end of a stream that has carried its answer.
    STREAM_END = "stream end"
    #: A GET stream in place of one that was dropped.
    NEW_STREAM = "new stream"
    EXIT = "exit"
    #: The end of the processes that it started.
    CHILDREN = "children"
    #: Of a client that has had every answer: another request, or its exit.
    NEXT_MOVE = "next move"
    #: Of a client that has made far more requests than its work takes.
    LAST_REQUEST = "last request"
    #: Of a client that gets progress and no answer.
    TIMEOUT = "timeout"


@frozen(kw_only=True)
class Wait:
    """The recorder has stopped waiting for something."""

    awaited: Awaited
    #: Which of the recorder's own messages the wait was about, counted from 0.
    step: int | None = None
    seconds: float = 0.0
    #: It was shorter than the timeout: enough to suspect a fault, but not to report one.
    is_short: bool = False
    #: What was awaited did come, though no other record shows that.
    has_come: bool = False


@frozen(kw_only=True)
class Exit:
    """A peer is gone."""

    #: Completes "The server ..." or "The client ...".
    how: str
    #: It ended with a status other than 0, a signal or an exception.
    failed: bool = False
    #: It ended an HTTP session, as a server may at any time.
    is_expiry: bool = False
    #: The lines around the first error on its stderr, or else the last lines.
    stderr: str = ""
    #: That error's wording and the function that raised it, which hold from run to run.
    first_error: str = ""
    last_error: str = ""


@frozen(kw_only=True)
class HttpHead:
    """The head of an HTTP request. Its body, if that is a message, is the record before."""

    verb: str
    headers: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class HttpReply:
    """How an HTTP request was answered, apart from the messages that the reply carried."""

    #: `None` if the exchange broke off.
    status: int | None = None
    headers: dict[str, str] = Factory(dict)
    #: The name of the error with which it broke off.
    failure: str = ""
    has_body: bool = False
    #: The code of the JSON-RPC error in a plain JSON body.
    code: int | None = None
    is_stream: bool = False
    #: Its stream had event ids, and the server has not refused to take it up again.
    is_resumable: bool = False
    #: It was recorded when its stream began, and not when it ended.
    is_open: bool = False


@frozen(kw_only=True)
class EventId:
    """The server has put an id on an event of the exchange's stream."""

    id: str
    #: How long the client has to wait before it resumes the stream.
    retry_seconds: float | None = None


Detail: TypeAlias = Setup | Known | Wait | Exit | HttpHead | HttpReply | EventId


def recorded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The protocol's own headers, in lower case. Of a credential, only that there was one.

    A session's id gives way to its digest, with any characters that an id may not have.
    """
    kept = {}
    for name, value in ((name.lower(), value) for name, value in headers.items()):
        if name == SESSION_ID.lower():
            forbidden = sorted({character for character in value if not "!" <= character <= "~"})
            kept[name] = value and "".join([*forbidden, digest(value)])
        elif name in _RECORDED_HEADERS or name.startswith(PARAM_PREFIX.lower()):
            kept[name] = value
        elif is_secret_name(name):
            kept[name] = HIDDEN
    return kept


def to_json(detail: Any) -> Json:
    """Members that have their default are left out."""
    stored = {}
    for field in attrs.fields(type(detail)):
        value, default = getattr(detail, field.name), field.default
        if value != default and (value or not hasattr(default, "factory")):
            is_text = isinstance(value, str)
            stored[field.name] = (
                to_json(value) if attrs.has(type(value)) else str(value) if is_text else value
            )
    return stored


def from_json(kind: Any, stored: Any) -> Any:
    """`stored` as a value of the type `kind`. Raises `TypeError` or `ValueError` if it is none."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if stored is None else from_json(parts[0], stored)
    if origin is list and isinstance(stored, list):
        return [from_json(parts[0], each) for each in stored]
    if origin is dict and isinstance(stored, dict):
        return {key: from_json(parts[1], value) for key, value in stored.items()}
    if attrs.has(kind) and isinstance(stored, dict):
        given = (field for field in attrs.fields(kind) if field.name in stored)
        return kind(**{field.name: from_json(field.type, stored[field.name]) for field in given})
    if kind in (Side, Awaited):
        return kind(stored)
    if kind is float and type(stored) in (int, float) and abs(stored) < 1e18:
        return stored
    if type(stored) is not kind or kind is float:
        raise TypeError
    return stored
