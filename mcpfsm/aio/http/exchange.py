"""The reply to one HTTP request: plain JSON, unless something has to go ahead of the answer."""

import asyncio
from collections.abc import Callable

from ..driver import logger
from .asgi import EVENT_STREAM, JSON, HeaderList, Headers, Receive, Send, accepts, reply

KEEP_ALIVE_SECONDS = 15.0
#: With this much unsent, a handler that reports progress or logs has to wait.
_HIGH_WATER_BYTES = 256 * 1024
#: Announcements cannot wait, so a reader that is this far behind loses its stream.
_GIVE_UP_BYTES = 8 * 1024 * 1024
_STREAM_HEADERS = (
    (b"content-type", EVENT_STREAM),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Exchange:
    """A dispatcher's output goes in by `put` and `finish`, and out by `wait` and `conclude`."""

    def __init__(self, number: int, headers: Headers, receive: Receive, send: Send) -> None:
        accept = headers.get(b"accept") or b"*/*"
        self.takes_json, self.takes_stream = accepts(accept, JSON), accepts(accept, EVENT_STREAM)
        self.number = number
        #: The last message, once it is known. Empty if there is none.
        self.answer: bytes | None = None
        self._receive, self._send = receive, send
        self._unsent = bytearray()
        self._streaming = self._gone = False
        self._on_hang_up: Callable[[], None] | None = None
        self._news: asyncio.Future[None] | None = None
        self._room: asyncio.Event | None = None

    @property
    def can_stream(self) -> bool:
        return self.takes_stream and self.answer is None and not self._gone

    def put(self, data: bytes) -> None:
        """Queue a message that goes ahead of the answer."""
        if len(self._unsent) > _GIVE_UP_BYTES:
            logger.warning("Ended a stream whose client does not keep up.")
            self._hang_up()
        else:
            self._unsent += _event(data)
            self._wake()

    def finish(self, data: bytes = b"") -> None:
        if self.answer is None:
            self.answer = data
            self._wake()

    def begin_stream(self) -> None:
        """Stream from the start. Some clients and proxies hold the headers until a byte comes."""
        self._unsent += b": open\n\n"

    async def room(self) -> None:
        while len(self._unsent) > _HIGH_WATER_BYTES:
            self._room = self._room or asyncio.Event()
            await self._room.wait()

    async def wait(self, on_hang_up: Callable[[], None] | None = None) -> bytes:
        """Stream whatever comes until the answer is known, and return that, still unsent."""
        if self.answer is None:
            await asyncio.sleep(0)  # Most handlers need one turn, and then nothing needs watching.
        if self.answer is not None and not self._unsent:
            return self.answer
        self._on_hang_up = on_hang_up
        watcher = asyncio.create_task(self._watch())
        try:
            while self.answer is None or self._unsent:
                if self._unsent:
                    await self._write(self._take_unsent())
                    continue
                self._news = asyncio.get_running_loop().create_future()
                await asyncio.wait([self._news], timeout=KEEP_ALIVE_SECONDS)
                if self._streaming and not self._news.done():
                    await self._write(b": keep-alive\n\n")
        except asyncio.CancelledError:
            self._hang_up()
            raise
        finally:
            self._on_hang_up = None
            watcher.cancel()
        return self.answer

    async def conclude(self, status: int, body: bytes = b"", headers: HeaderList = ()) -> None:
        """End the reply. Once a stream has begun, the status can no longer say anything."""
        if self._streaming or (status == 200 and self.takes_stream and not self._as_json(body)):
            await self._write(_event(body) if body else b"", headers, more=False)
        else:
            await reply(self._send, status if body or status != 200 else 202, body, headers)

    def _as_json(self, body: bytes) -> bool:
        # A cancelled request has no answer, and only a stream can be empty.
        return self.takes_json and bool(body)

    async def _write(self, data: bytes, headers: HeaderList = (), more: bool = True) -> None:
        try:
            if not self._streaming:
                self._streaming, fields = True, [*_STREAM_HEADERS, *headers]
                await self._send({"type": "http.response.start", "status": 200, "headers": fields})
            await self._send({"type": "http.response.body", "body": data, "more_body": more})
        except OSError:  # How some ASGI servers say that the client has left.
            self._hang_up()

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        self._take_unsent()
        if not self._gone and self._on_hang_up is not None:
            # Later, since this can be reached from the middle of the dispatcher's output.
            asyncio.get_running_loop().call_soon(self._on_hang_up)
        self._gone = True

    def _take_unsent(self) -> bytes:
        data, self._unsent = bytes(self._unsent), bytearray()
        if self._room is not None:
            self._room.set()
            self._room = None
        return data

    def _wake(self) -> None:
        if self._news is not None and not self._news.done():
            self._news.set_result(None)


def _event(data: bytes) -> bytes:
    # The dispatcher's JSON is ASCII with no line break, so a message is one line of data.
    return b"event: message\ndata: %b\n\n" % data
