"""How a request can fail. Each error says in its fields all that a caller may want to act on."""

from typing import Any

from ..core.vocabulary import INTERNAL_ERROR

#: These HTTP statuses refuse a request for its form, such as its size.
_BAD_FORM = (405, 406, 411, 413, 414, 415, 431)
#: As for a `Retry-After` header.
_LONGEST_WAIT_SECONDS = 86_400


class RequestError(Exception):
    """What the errors of a request have in common."""

    #: The task that the request had become, by which `Client.find_task` finds it again.
    task_id: str | None = None

    def note_earlier_run(self) -> None:
        """This is the error of a later step, such as a poll, of a call that has begun to run."""
        raise NotImplementedError

    def _naming_task(self, text: str) -> str:
        return text if self.task_id is None else f"{text} (task {self.task_id!r})"


class RpcError(RequestError):
    """A JSON-RPC error. A handler raises it to send one, and a client raises the one it got."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(code, message, data)
        self.code, self.message = code, message
        self.data: Any = data

    def note_earlier_run(self) -> None:
        if isinstance(self.data, dict) and self.data.get("outcome") == "not sent":  # From a proxy.
            self.data = {**self.data, "outcome": "unknown"}

    def __str__(self) -> str:
        return self._naming_task(f"{self.message} (error {self.code})")


class RequestTimeout(RequestError, TimeoutError):
    """The peer did not answer in time. The request has been cancelled."""

    def __init__(self, reason: str = "", *, may_have_run: bool = True) -> None:
        super().__init__(reason)
        #: False if the time ran out before the request could be sent.
        self.may_have_run = may_have_run

    def note_earlier_run(self) -> None:
        self.may_have_run = True

    def __str__(self) -> str:
        return self._naming_task(super().__str__())


class ConnectionClosed(RequestError, ConnectionError):
    """The connection could not be opened, or it ended before the answer came.

    Over HTTP that may be the connection of this one request, and the client is then still open.
    """

    def __init__(self, reason: str, exit_status: int | None = None, stderr: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        #: Of the server's process, if it has ended. Minus the signal's number if one killed it.
        self.exit_status = exit_status
        #: The last few kilobytes that the server wrote there.
        self.stderr = stderr
        #: False if the server is known not to have acted on the request, so nothing of it has run.
        self.may_have_run = True
        #: Of an HTTP refusal: the status, `WWW-Authenticate`, and `Retry-After` in seconds.
        self.status: int | None = None
        self.challenge: str | None = None
        self.retry_after: float | None = None

    def note_earlier_run(self) -> None:
        self.may_have_run = True

    def __str__(self) -> str:
        text = self._naming_task(self.reason)
        if self.exit_status is not None:
            text += f" (exit status {self.exit_status})"
        if self.stderr.strip():
            text += f". The end of its stderr:\n{self.stderr.rstrip()}"
        return text


def retry_after(error: Exception | None) -> float | None:
    """The seconds that the server asked us to wait, if it did."""
    if isinstance(error, RpcError) and isinstance(error.data, dict) and "outcome" in error.data:
        seconds = error.data.get("retryAfter")  # From a proxy, which was asked to wait.
        return min(seconds, _LONGEST_WAIT_SECONDS) if isinstance(seconds, int | float) else None
    return error.retry_after if isinstance(error, ConnectionClosed) else None


def is_lasting(error: Exception) -> bool:
    """Whether the same request would fail again, however long we waited."""
    if isinstance(error, RpcError):
        return error.code != INTERNAL_ERROR
    if isinstance(error, ConnectionClosed):
        return error.status in _BAD_FORM
    return not isinstance(error, RequestTimeout)
