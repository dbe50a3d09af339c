"""What we change in uvicorn's HTTP/1.1 protocol.

uvicorn has no public way to do any of these, so its version has an upper bound, and
`tests/http/test_runner.py` tries each of them on a real connection.

- A limit on a request's headers. httptools has none.
- An `Upgrade` offer is ignored. Java's `HttpClient` and `curl --http2` make one by default, and
  httptools then skips the body.
- A connection whose client has stopped reading can be closed.
- A request starts with none of the context variables of the one before it on its connection, which
  behind a load balancer is another caller's. asyncio would pass them on once reading had paused.
- A small reply takes one system call. uvicorn makes two, which are a third of a small call's cost.
"""

import asyncio
from contextvars import copy_context
from http import HTTPStatus
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...http import rules
from ...http.headers import JSON
from ...http.server.refusal import Refusal
from .asgi import ABORT

HEAD_BYTES = 64 * 1024
_CONTINUE = b"HTTP/1.1 100"
#: A longer body is not worth copying to join it to its head.
_JOINED_BYTES = 16 * 1024
#: How long a closing connection may go without its client reading any of what is left.
_STALLED_SECONDS = 30
#: Closing while the client still sends would reset the connection, and lose it the refusal.
_LINGER_SECONDS = 2


class JoiningTransport:
    """Keeps a reply's head until the next write, which our application always makes at once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self._loop = asyncio.get_running_loop()
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if not head and data.startswith(b"HTTP/") and not data.startswith(_CONTINUE):
            self._head = data
        elif len(data) <= _JOINED_BYTES:
            self._send(head + data)
        else:
            self._send(head)
            self._send(data)

    def flush(self) -> None:
        """Send a head that no body follows."""
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
        self._abort_if_stalled(None)

    def _send(self, data: bytes) -> None:
        if data and not self.is_closing():
            self._transport.write(data)

    def _abort_if_stalled(self, unsent_before: int | None) -> None:
        unsent = self._transport.get_write_buffer_size()
        if unsent and unsent == unsent_before:
            self._transport.abort()
        elif unsent:
            self._loop.call_later(_STALLED_SECONDS, self._abort_if_stalled, unsent)


class Protocol(HttpToolsProtocol):
    #: How much has come since the last read that got anywhere: the end of a head, or some body.
    _head_bytes = 0
    _has_advanced = False
    _is_refused = False
    #: The head that offered an upgrade, without the offer, to be parsed again.
    _plain_head = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining, self._context = JoiningTransport(transport), copy_context()
        super().connection_made(cast(asyncio.Transport, self._joining))
        self.app_state = {**self.app_state, ABORT: transport.abort}

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._unset_keepalive_if_required()
        self._has_advanced = False
        self._head_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            if not self._is_refused:
                self.send_400_response("Invalid HTTP request received.")
        if self._has_advanced:
            self._head_bytes = 0
        elif self._head_bytes > HEAD_BYTES:
            self._refuse_head()

    def _parse(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            head, self._plain_head = self._plain_head, b""
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
            return head + data[upgrade.args[0] :] if head else b""
        return b""

    def on_headers_complete(self) -> None:
        self._has_advanced = True
        if self._head_bytes > HEAD_BYTES and len(self._head()) > HEAD_BYTES:
            self._refuse_head()
            raise ValueError("This stops the parser.")
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            self._plain_head = self._head(without=b"upgrade")
        else:
            self._context.copy().run(super().on_headers_complete)

    def on_body(self, body: bytes) -> None:
        self._has_advanced = True
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()
        self._context.copy().run(super().on_response_complete)  # It starts a pipelined request.

    def _head(self, without: bytes = b"") -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % field for field in self.headers if field[0] != without]
        return b"\r\n".join([*lines, b"", b""])

    def _refuse_head(self) -> None:
        if self._is_refused:
            return
        self._is_refused = True
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.abort()  # Another reply is under way, so there is no place for this one.
            return
        refusal = Refusal(rules.HEADER_SIZE, f"The headers are over {HEAD_BYTES} bytes.")
        body = refusal.body()
        head = (
            f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}\r\n"
            f"content-type: {JSON}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode())
        self.transport.write(body)
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)
