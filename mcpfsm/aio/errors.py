"""How a request can fail."""


class RpcError(Exception):
    """A JSON-RPC error. A handler raises it to send one, and a client raises the one it got."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(code, message, data)
        self.code, self.message, self.data = code, message, data

    def __str__(self) -> str:
        return f"{self.message} (error {self.code})"


class RequestTimeout(TimeoutError):
    """The peer did not answer in time. The request has been cancelled."""


class ConnectionClosed(ConnectionError):
    """The connection could not be opened, or it ended before the answer came."""

    def __init__(self, reason: str, exit_status: int | None = None, stderr: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        #: Of the server's process, if it has ended. Minus the signal's number if one killed it.
        self.exit_status = exit_status
        #: The last few kilobytes that the server wrote there.
        self.stderr = stderr
        #: False if the request is known not to have reached the server, so nothing of it has run.
        self.may_have_run = True

    def __str__(self) -> str:
        text = self.reason
        if self.exit_status is not None:
            text += f" (exit status {self.exit_status})"
        if self.stderr.strip():
            text += f". The end of its stderr:\n{self.stderr.rstrip()}"
        return text


class SessionExpired(ConnectionClosed):
    """An HTTP server has forgotten the session, so it did not act on the request."""
