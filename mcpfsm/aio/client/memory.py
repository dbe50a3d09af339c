"""A client's connection to a server in the same loop, with no pipe or socket between them."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack

from ...core.config import ClientConfig
from ..server.base import BaseServer
from ..server.stream import StreamDriver
from .driver import Callbacks, ClientDriver


class MemoryDriver(ClientDriver):
    """Both ends are the real ones, and exchange the bytes that they would exchange on stdio.

    Each chunk is delivered on the loop's next turn, so neither end runs inside the other's call.
    """

    def __init__(
        self,
        config: ClientConfig,
        callbacks: Callbacks,
        server: BaseServer,
        principal: str | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        super().__init__(config, callbacks)
        self._server, self._principal, self._headers = server, principal, headers
        self._cleanup = AsyncExitStack()
        self._is_connected = False

    async def connect(self) -> None:
        await self._cleanup.enter_async_context(self._server.running())
        # Only now, since a start-up hook may have changed the server's configuration.
        from ...http import Headers  # Here, so that a server on stdio starts without it.

        self._peer = StreamDriver(
            self._server,
            self._deliver,
            principal=self._principal,
            headers=Headers(self._headers or {}),
        )
        serving = self._loop.create_task(self._peer.serve())
        serving.add_done_callback(lambda _: self._deliver(b""))
        self._cleanup.push_async_callback(self._end_input, serving)
        self._is_connected = True

    def flush(self) -> None:
        if self._is_connected and (data := self.dispatcher.data_to_send()):
            self._loop.call_soon(self._peer.receive_bytes, data)

    async def disconnect(self) -> None:
        await self._cleanup.aclose()

    def _deliver(self, data: bytes) -> None:
        self._loop.call_soon(self.receive_bytes, data)

    async def _end_input(self, serving: asyncio.Task[None]) -> None:
        self._is_connected = False
        self._loop.call_soon(self._peer.receive_bytes, b"")
        await serving
