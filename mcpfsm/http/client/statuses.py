"""What a reply's status means to a client."""

from ...core.vocabulary import Json, member
from ...core.wire import printable
from ..headers import EVENT_STREAM, SESSION_ID
from .exchange import ClientExchange, Transfer

#: With a session id, these say that the session is gone and that nothing was done. The
#: specification has 404 only, but real servers also send 410.
SESSION_GONE = (404, 410)
#: Other servers send this for a session that is gone. It can equally be about the request.
SESSION_IN_DOUBT = 400
#: With these, a JSON-RPC error in the body is the request's answer.
CARRIES_ANSWER = (400, 404)
#: The server is busy or out of reach, which says nothing about its era.
TRY_LATER = (408, 429, 502, 503, 504)


def is_success(status: int | None) -> bool:
    return status is not None and 200 <= status < 300


def is_stream(status: int, content_type: str | None) -> bool:
    media_type = (content_type or "").partition(";")[0]
    return is_success(status) and media_type.strip().lower() == EVENT_STREAM


def may_stream_later(status: int | None) -> bool:
    """Whether a GET that got `status`, or no reply, is worth repeating.

    409 comes from a server that has not yet noticed the end of the previous stream.
    """
    return status is None or status >= 500 or status in (409, *TRY_LATER)


def says_session_is_gone(exchange: ClientExchange) -> bool:
    return exchange.status in SESSION_GONE and SESSION_ID in exchange.headers


def can_resume(exchange: ClientExchange, request: Transfer) -> bool:
    """Whether a GET may yet bring the answer that `exchange` did not."""
    if request.modern_headers or not request.cursor.last_event_id:
        return False
    return exchange.is_stream or may_stream_later(exchange.status)


def error_in(value: object) -> Json | None:
    """The well-formed JSON-RPC error in a decoded body."""
    error = member(value, "error") if isinstance(value, dict) else {}
    is_valid = type(error.get("code")) is int and isinstance(error.get("message"), str)
    return error if is_valid else None


def text_of(error: Json) -> str:
    return printable(error["message"][:200])
