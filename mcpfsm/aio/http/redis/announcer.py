"""This worker's announcements, on their way to the stream that the other workers read."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from ....core.methods import LISTEN_FILTERS
from ....core.vocabulary import Json
from ....core.wire import encode
from .connection import RETRY_SECONDS, RedisConnection, logger

#: A batch is one announcement a line. This one, which `store.lua` also sends, reports a loss.
LOST = b"lost"
_QUEUE_BYTES = 8 * 1024 * 1024
_BATCH_BYTES = 256 * 1024


class Announcer:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        #: Oldest first. A change is its own key, so that an equal one is merged with it.
        self._queue: OrderedDict[object, bytes] = OrderedDict()
        self._queued_bytes = 0
        self._overflowed = False
        self._sender: asyncio.Task[None] | None = None

    def add(self, method: str, params: Json | None, principal: str | None) -> None:
        line = encode([method, params, principal])
        key = line if method in LISTEN_FILTERS else object()
        if key in self._queue:
            return
        if self._queue and self._queued_bytes + len(line) > _QUEUE_BYTES:
            if not self._overflowed:
                logger.warning("Too many announcements wait for Redis. Clients' streams will end.")
            self._queue.clear()
            self._queued_bytes, self._overflowed = 0, True
        self._queue[key] = line
        self._queued_bytes += len(line)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_queue())

    async def close(self, seconds: float) -> None:
        """Send the queue and sign off, within `seconds`. Otherwise Redis later reports a loss."""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(seconds):
                if self._sender is not None:
                    await self._sender
                await self._connection.run("sign_off")
        if self._sender is not None and self._sender.cancelled():
            logger.warning("Stopped with announcements that did not reach Redis.")

    async def _send_queue(self) -> None:
        while batch := self._next_batch():
            while True:
                try:
                    await self._connection.run("announce", batch)
                    break
                except ConnectionError:
                    await asyncio.sleep(RETRY_SECONDS)

    def _next_batch(self) -> bytes:
        if self._overflowed:
            self._overflowed = False
            return LOST
        lines, size = [], 0
        while self._queue and size < _BATCH_BYTES:
            _, line = self._queue.popitem(last=False)
            lines.append(line)
            size += len(line)
        self._queued_bytes -= size
        return b"\n".join(lines)
