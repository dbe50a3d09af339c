"""An HTTP/1.1 endpoint that writes each reply as it is told to, piece by piece."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus

import h11
from attrs import Factory, define

from ....http.headers import EVENT_STREAM, Headers
from ....monitor.details import HttpReply, recorded_headers
from ..base import LIMITS
from .base import HOST, ChannelClosed, ClientListener, HttpRequest

_PATH = "/mcp"


@define
class _Socket:
    parser: h11.Connection
    transport: asyncio.Transport
    sent: HttpReply = Factory(HttpReply)


class HttpListener(ClientListener):
    """Whatever is sent on an exchange that has ended is dropped."""

    placeholder = "{url}"

    def __init__(self, command: Sequence[str], on_end: Callable[[int, HttpReply], None]) -> None:
        """`on_end` is told of each reply that we end or break off."""
        self._on_reply_end = on_end
        self._numbers = itertools.count()
        self._replies: dict[int, _Socket] = {}
        super().__init__(command)

    def is_open(self, exchange: int) -> bool:
        return exchange in self._replies

    def has_begun(self, exchange: int) -> bool:
        reply = self._replies.get(exchange)
        return reply is None or reply.parser.our_state is not h11.SEND_RESPONSE

    def begin(self, exchange: int, status: int, headers: Mapping[str, str]) -> None:
        if reply := self._replies.get(exchange):
            recorded = recorded_headers(headers)
            is_stream = EVENT_STREAM in recorded.get("content-type", "")
            reply.sent = HttpReply(status=int(status), headers=recorded, is_stream=is_stream)
        reason = HTTPStatus(status).phrase
        self._send(
            exchange, h11.Response(status_code=status, headers=[*headers.items()], reason=reason)
        )

    def write(self, exchange: int, data: bytes) -> None:
        self._send(exchange, h11.Data(data))

    def end(self, exchange: int) -> None:
        self._send(exchange, h11.EndOfMessage())
        if (reply := self._replies.pop(exchange, None)) is None:
            return
        self._on_reply_end(exchange, reply.sent)
        if reply.parser.our_state is reply.parser.their_state is h11.DONE:
            reply.parser.start_next_cycle()
        else:
            self.flush()
            reply.transport.close()

    def reply_empty(self, exchange: int, status: int) -> None:
        self.begin(exchange, status, {"Content-Length": "0"})
        self.end(exchange)

    def break_off(self, exchange: int) -> None:
        self.pause()
        if reply := self._replies.pop(exchange, None):
            self._on_reply_end(exchange, HttpReply(failure="ConnectionAborted"))
            reply.transport.abort()

    def _send(self, exchange: int, event: h11.Event) -> None:
        if reply := self._replies.get(exchange):
            self._write(reply.transport, reply.parser.send(event) or b"")

    def _address(self, port: int) -> str:
        return f"http://{HOST}:{port}{_PATH}"

    async def _serve(self, reader: asyncio.StreamReader, transport: asyncio.Transport) -> None:
        reply, exchange = _Socket(h11.Connection(h11.SERVER), transport), -1
        try:
            with suppress(h11.RemoteProtocolError):
                while request := await _read_request(reader, reply):
                    head, body = request
                    exchange = next(self._numbers)
                    self._replies[exchange] = reply
                    if head.target.decode().partition("?")[0].removesuffix("/") != _PATH:
                        self.reply_empty(exchange, HTTPStatus.NOT_FOUND)
                        self.flush()
                        continue
                    fields = ((name.decode(), v.decode("latin-1")) for name, v in head.headers)
                    self._report(HttpRequest(exchange, head.method.decode(), Headers(fields), body))
        finally:
            if self._replies.pop(exchange, None):
                self._report(ChannelClosed(exchange))


async def _read_request(
    reader: asyncio.StreamReader, reply: _Socket
) -> tuple[h11.Request, bytes] | None:
    """The next request, or `None` if the client hangs up, pipelines or sends too much."""
    parser, head, body = reply.parser, None, bytearray()
    while len(body) <= LIMITS.message_bytes:
        event = parser.next_event()
        if event is h11.NEED_DATA:
            if parser.they_are_waiting_for_100_continue:
                go_on = h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[])
                reply.transport.write(parser.send(go_on))
            parser.receive_data(await reader.read(65536))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            return (head, bytes(body)) if head and isinstance(event, h11.EndOfMessage) else None
    return None
