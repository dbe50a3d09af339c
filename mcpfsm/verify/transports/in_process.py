"""Servers in this process: an `mcpfsm.aio.Server`, or a function around a dispatcher."""

import asyncio
import traceback
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import TypeAlias

from ...aio.server.base import BaseServer
from ...aio.server.stream import StreamDriver
from ...monitor.details import Exit
from .stderr import exit_of
from .stream import StreamTransport

#: Takes input and gives output. Empty input is its end, and an exception is a crash.
Feed: TypeAlias = Callable[[bytes], bytes]


class ServerTransport(StreamTransport):
    """A server on this thread's loop. Its hooks run around each connection."""

    def __init__(
        self, server: BaseServer, principal: str | None, headers: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._principal, self._headers = principal, headers
        self._exit = AsyncExitStack()
        self.loop.run_until_complete(self._open(server))

    async def _open(self, server: BaseServer) -> None:
        await self._exit.enter_async_context(server.running())
        self._driver = StreamDriver(
            server, self._read, principal=self._principal, headers=self._headers
        )
        self._serving = asyncio.create_task(self._driver.serve())
        self._serving.add_done_callback(lambda _: self.arrive(Exit(how="closed")))
        await asyncio.sleep(0)

    def close(self) -> None:
        self.loop.run_until_complete(self._close())

    async def _close(self) -> None:
        async with self._exit:
            self._driver.shutdown("the verifier has finished", drain=0)
            await self._serving

    def _write(self, data: bytes) -> None:
        # Handlers can start inside this call, and they need a loop that is running.
        self.loop.call_soon(self._driver.receive_bytes, data)

    def _end_output(self) -> None:
        self._write(b"")


class FunctionTransport(StreamTransport):
    is_instant = True

    def __init__(self, connect: Callable[[], Feed]) -> None:
        super().__init__()
        self._feed: Feed | None = connect()
        if not callable(self._feed):
            raise TypeError("A function target returns a function from bytes to bytes.")

    def close(self) -> None:
        self._end_output()

    def _write(self, data: bytes) -> None:
        if self._feed is None:
            return
        try:
            self._read(self._feed(data))
        except Exception as error:
            self._feed = None
            how = f"raised {type(error).__name__}"
            self.arrive(exit_of(how, traceback.format_exc(), failed=True))

    def _end_output(self) -> None:
        self._write(b"")
        if self._feed is not None:
            self._feed = None
            self.arrive(Exit(how="closed"))
