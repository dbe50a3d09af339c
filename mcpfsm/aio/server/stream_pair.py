"""A server on a pair of asyncio streams, or on anything that has their few methods."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from ..driver import CANCEL_GRACE
from ..output import HIGH_WATER_BYTES
from .base import BaseServer
from .stream import READ_BYTES, StreamDriver


class Reader(Protocol):
    async def read(self, size: int, /) -> bytes:
        """Messages that each end in a newline, in any chunking, and `b""` at the end."""


class Writer(Protocol):
    def write(self, data: bytes, /) -> object:
        """Is given one whole message with its newline, and then `drain` is awaited."""

    async def drain(self) -> object: ...

    def close(self) -> object: ...


async def serve_on_streams(
    server: BaseServer,
    reader: Reader,
    writer: Writer,
    *,
    principal: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Serve one client until its input ends, then drain and close `writer`.

    Handlers see `principal` and `headers`. An `OSError` of either stream ends the connection, and
    any other error of theirs is raised once the connection has ended.
    """
    from ...http import Headers  # Here, so that a server on stdio starts without it.

    try:
        if not isinstance(principal, str | None):
            raise TypeError(f"A principal is a str or None, not {type(principal).__name__}.")
        async with server.running():
            await _Streams(server, reader, writer, principal, Headers(headers or {})).serve()
    finally:
        writer.close()


class _Streams:
    """Input is read only while the client keeps up with the output."""

    def __init__(
        self,
        server: BaseServer,
        reader: Reader,
        writer: Writer,
        principal: str | None,
        headers: Mapping[str, str],
    ) -> None:
        self._reader, self._writer = reader, writer
        self._driver = StreamDriver(server, self._queue, principal=principal, headers=headers)
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._has_unsent, self._may_read = asyncio.Event(), asyncio.Event()
        self._sent = asyncio.Event()
        self._driver.on_reading_change = self._update_flow
        self._update_flow()

    async def serve(self) -> None:
        writing = asyncio.create_task(self._write())
        pumps = [asyncio.create_task(self._read()), writing]
        for pump in pumps:
            pump.add_done_callback(self._on_pump_end)
        try:
            await self._driver.serve()
            await self._wait_until_sent(writing)
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.wait(pumps, timeout=CANCEL_GRACE)
            if self._unsent and isinstance(self._writer, asyncio.StreamWriter):
                self._writer.transport.abort()  # To close it would wait for the client to read.
        for pump in pumps:
            with suppress(OSError):
                if pump.done() and not pump.cancelled():
                    pump.result()

    async def _read(self) -> None:
        while True:
            await self._may_read.wait()
            data = await self._reader.read(READ_BYTES)
            self._driver.receive_bytes(data)
            if not data:
                return
            await asyncio.sleep(0)  # A read of what is buffered already lets no handler run.

    async def _write(self) -> None:
        while True:
            await self._has_unsent.wait()
            while self._unsent:
                self._writer.write(self._unsent[0])
                await self._writer.drain()
                self._unsent_bytes -= len(self._unsent.popleft())
                self._sent.set()
                self._update_flow()
            self._has_unsent.clear()

    async def _wait_until_sent(self, writing: asyncio.Task[None]) -> None:
        """A slow reader gets everything. One that takes no message for a while is given up on."""
        patience = max(self._driver.dispatcher.config.drain_timeout, CANCEL_GRACE)
        writing.add_done_callback(lambda _: self._sent.set())
        with suppress(TimeoutError):
            while self._unsent and not writing.done():
                self._sent.clear()
                await asyncio.wait_for(self._sent.wait(), patience)

    def _queue(self, data: bytes) -> None:
        self._unsent += data.splitlines(keepends=True)
        self._unsent_bytes += len(data)
        self._has_unsent.set()
        self._update_flow()

    def _update_flow(self) -> None:
        has_room = self._unsent_bytes <= HIGH_WATER_BYTES
        if has_room and self._driver.is_reading:
            self._may_read.set()
        else:
            self._may_read.clear()
        if has_room != self._driver.has_room_for(None):
            self._driver.set_room(has_room)

    def _on_pump_end(self, pump: asyncio.Task[None]) -> None:
        if not pump.cancelled() and pump.exception() is not None:
            self._driver.shutdown("the connection was lost", drain=0)
