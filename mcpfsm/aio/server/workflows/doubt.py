"""Whether a tool that raised may have acted all the same.

It may have if it sent a request and got no answer, because of a timeout or a lost connection. Each
HTTP and database library has errors of its own for that, with no common base. So they are known by
their names, and those of their base classes.
"""

import re

from ...errors import ConnectionClosed, RequestTimeout, RpcError

#: The last two are how Python's database API reports a lost connection.
_NO_ANSWER = re.compile(
    "Timeout|Connection|Disconnect|TransportError|ProtocolError|IncompleteRead|EOFError|EndOfStream"
    "|BrokenResource|ClientPayloadError|OperationalError|InterfaceError"
)
#: As the standard library, httpx, urllib3 and aiohttp name them. SQLite has no connection to lose.
_NOTHING_SENT = re.compile(
    "ConnectionRefused|gaierror|ConnectError|ConnectTimeout|PoolTimeout|LocalProtocolError"
    r"|UnsupportedProtocol|NewConnectionError|ClientConnectorError|ConnectionTimeoutError|^sqlite3\."
)
#: The code of the official client's `MCPError` for a lost connection.
_SDK_CONNECTION_CLOSED = -32000


def may_have_acted(error: BaseException) -> bool:
    """Frameworks wrap what a tool raises, so the errors behind `error` count too."""
    errors = [error]
    for each in errors:  # The list grows as it is walked.
        if verdict := _verdict_of(each):
            return True
        group = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        behind = [each.__cause__, each.__context__, *group] if verdict is None else _before(each)
        errors += [cause for cause in behind if cause is not None and cause not in errors]
    return False


def _verdict_of(error: BaseException) -> bool | None:
    """`None` if `error` is not about a request that the tool made."""
    if isinstance(error, ConnectionClosed | RequestTimeout):
        return error.may_have_run
    if isinstance(error, RpcError) and isinstance(error.data, dict) and "outcome" in error.data:
        return bool(error.data["outcome"] == "unknown")  # As a proxy says it.
    if type(error).__name__ == "MCPError" and getattr(error, "code", 0) == _SDK_CONNECTION_CLOSED:
        return True
    if _is_named(_NOTHING_SENT, error):
        return False
    if _is_named(_NO_ANSWER, error):
        return not any(_is_named(_NOTHING_SENT, each) for each in _wrapped_by(error))
    return None


def _before(error: BaseException) -> list[BaseException | None]:
    """What was being handled when a request failed to connect, such as its first attempt's timeout.

    What `error` wraps is left out, since a failure to connect often wraps a plain `TimeoutError`.
    So is what `raise ... from None` has hidden.
    """
    own = [error, *_wrapped_by(error)]
    unhidden = (each for each in own if each.__cause__ or not each.__suppress_context__)
    return [each.__context__ for each in unhidden if each.__context__ not in own]


def _wrapped_by(error: BaseException) -> list[BaseException]:
    """The errors that `error` passes on, as requests' `ConnectionError` does a refused connection.

    An error that was merely being handled is not among them: it may be an earlier attempt's.
    """
    errors = [error]
    for each in errors:  # The list grows as it is walked.
        inner = (one for one in (each.__cause__, *each.args) if isinstance(one, BaseException))
        errors += [one for one in inner if one not in errors]
    return errors[1:]


def _is_named(names: re.Pattern[str], error: BaseException) -> bool:
    return any(names.search(f"{kind.__module__}.{kind.__name__}") for kind in type(error).__mro__)
