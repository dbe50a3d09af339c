"""What a reply's status means to a client."""

from contextlib import suppress

from ...core.opening import TRY_LATER
from ...core.vocabulary import HEADER_MISMATCH, MISSING_CAPABILITY, Json, member
from ...core.wire import printable
from ..headers import EVENT_STREAM, SESSION_ID, Headers
from ..rules import HTTP_RULES
from .exchange import ClientExchange, Transfer

#: With a session id, these say that the session is gone and that nothing was done. The
#: specification has 404 only, but real servers also send 410.
SESSION_GONE = (404, 410)
#: Other servers send this for a session that is gone. It can equally be about the request.
SESSION_IN_DOUBT = 400
#: With these, a JSON-RPC error in the body is the request's answer.
CARRIES_ANSWER = (400, 404)
#: A server sends this to a GET if it offers no stream.
NO_STREAM = 405
#: Credentials can be mended, by the caller or by its `auth`, while the client waits.
_UNAUTHORIZED = (401, 403, 407)
#: These turn a request away for its credentials, its form or its rate, before anything has read it.
#: A gateway also sends 408, 502, 503 and 504 for a request that it has passed on.
_TURNED_AWAY = (*_UNAUTHORIZED, 405, 406, 411, 413, 414, 415, 421, 429, 431)
_UNAVAILABLE = 503
_LONGEST_RETRY_AFTER_SECONDS = 86_400.0


def is_success(status: int | None) -> bool:
    return status is not None and 200 <= status < 300


def is_stream(status: int, content_type: str | None) -> bool:
    media_type = (content_type or "").partition(";")[0]
    return is_success(status) and media_type.strip().lower() == EVENT_STREAM


def may_stream_later(status: int | None) -> bool:
    """Whether a GET that got `status`, or no reply, is worth repeating.

    409 comes from a server that has not yet noticed the end of the previous stream.
    """
    return status is None or status >= 500 or status in (409, *TRY_LATER, *_UNAUTHORIZED)


def may_have_run(status: int | None, error: Json | None) -> bool:
    """Whether the server may have acted on a POST that got `status`, with `error` in the body."""
    if status == _UNAVAILABLE:  # Our own server names the rule by which it refused.
        rule = HTTP_RULES.get(str(member(error or {}, "data").get("rule")))
        return rule is None or rule.status != _UNAVAILABLE
    return status not in _TURNED_AWAY


def doubts_the_era(status: int | None, error: Json | None) -> bool:
    """Whether a server that has left 2026-07-28 might answer one of its requests in this way."""
    is_modern = error is not None and error["code"] in (HEADER_MISMATCH, MISSING_CAPABILITY)
    return status == SESSION_IN_DOUBT and not is_modern


def retry_after(headers: Headers) -> float | None:
    """In seconds. A date is measured from the reply's own `Date`, since clocks disagree."""
    value = (headers.get("retry-after") or "").strip()
    if value.isascii() and value.isdigit():
        return min(float(value), _LONGEST_RETRY_AFTER_SECONDS)
    from email.utils import parsedate_to_datetime  # It loads `socket`, so not on import.

    with suppress(TypeError, ValueError, OverflowError):
        wait = parsedate_to_datetime(value) - parsedate_to_datetime(headers.get("date") or "")
        return min(max(wait.total_seconds(), 0), _LONGEST_RETRY_AFTER_SECONDS)
    return None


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
