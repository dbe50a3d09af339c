"""A client's connection to a server in the same loop, with no pipe or socket between them.

This is how users test a server, so it gives the server what HTTP does. A handshake opens a session,
whose data has to be JSON. A 2026-07-28 request has a session of its own, which keeps no data and
closes when the request is over.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from contextvars import Context, copy_context

from ...core.config import ClientConfig
from ...core.events import Request
from ...core.message import Kind, Message
from ...core.server import ServerDispatcher
from ...core.session_data import NOT_JSON, undo_what_is_not_json
from ...core.vocabulary import INTERNAL_ERROR, Json, RequestId
from ..driver import first_of
from ..errors import RpcError
from ..server.base import BaseServer
from ..server.stream import StreamDriver
from .driver import Callbacks, ClientDriver


class MemoryDriver(ClientDriver):
    """Both ends are the real ones, and exchange the bytes that they would exchange on stdio.

    Each message is delivered on the loop's next turn, so neither end runs inside the other's call.
    The server sees the context variables that were set when the client connected.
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
        from ...http import Headers  # Here, so that a server on stdio starts without it.

        self._server, self._principal, self._headers = server, principal, Headers(headers or {})
        self._cleanup = AsyncExitStack()
        self._is_connected = False
        self._session: _SessionDriver | None = None
        self._requests: dict[RequestId | None, _RequestDriver] = {}
        self._listens: dict[StreamDriver, None] = {}
        #: Each of the server's drivers, until it has ended.
        self._serving: dict[asyncio.Task[None], StreamDriver] = {}

    async def connect(self) -> None:
        await self._cleanup.enter_async_context(self._server.running())
        # Only now, since a start-up hook may have changed the server's configuration.
        self._reader = ServerDispatcher(self._server.config)
        self._callers_context: Context = copy_context()
        self._cleanup.push_async_callback(self._end_input)
        self._is_connected = True

    def flush(self) -> None:
        for message in self.dispatcher.messages_to_send() if self._is_connected else ():
            if message.data:
                self._loop.call_soon(
                    self._route, message.data, context=self._callers_context.copy()
                )

    async def disconnect(self) -> None:
        await self._cleanup.aclose()

    def _route(self, data: bytes) -> None:
        if self._session is None:
            message = self._reader.parse(data)
            if message.kind is not Kind.INITIALIZE:
                self._route_without_session(message, data)
                return
            self._session = _SessionDriver(
                self._server, self._deliver, principal=self._principal, headers=self._headers
            )
            self._start_serving(self._session).add_done_callback(lambda _: self._deliver(b""))
        self._session.receive_bytes(data + b"\n")

    def _route_without_session(self, message: Message, data: bytes) -> None:
        if message.kind is Kind.CANCEL:
            if cancelled := self._requests.get(message.body.get("requestId")):
                cancelled.receive_bytes(data + b"\n")
            return
        driver = _RequestDriver(self._server, self._deliver, self._principal, self._headers)
        self._requests[message.id] = driver
        serving = self._start_serving(driver)
        serving.add_done_callback(lambda _: self._requests.pop(message.id, None))
        driver.listens = self._listens
        if message.method == "subscriptions/listen":
            self._listens[driver] = None
            serving.add_done_callback(lambda _: self._listens.pop(driver))
        driver.feed(driver.dispatcher.receive(data + b"\n", modern=True))

    def _start_serving(self, driver: StreamDriver) -> asyncio.Task[None]:
        serving = self._loop.create_task(driver.serve())
        self._serving[serving] = driver
        serving.add_done_callback(self._serving.pop)
        return serving

    def _deliver(self, data: bytes) -> None:
        self._loop.call_soon(self.receive_bytes, data, context=self._callers_context.copy())

    async def _end_input(self) -> None:
        self._is_connected = False
        await asyncio.sleep(0)  # What was sent before arrives first.
        for driver in self._serving.values():
            self._loop.call_soon(driver.receive_bytes, b"", context=self._callers_context.copy())
        await asyncio.gather(*self._serving)


class _SessionDriver(StreamDriver):
    async def handle(self, request: Request) -> Json:
        result = await super().handle(request)
        await self.store_session_data()
        return result

    async def store_session_data(self) -> None:
        if undo_what_is_not_json(self.dispatcher.session.data, {}):
            raise RpcError(INTERNAL_ERROR, f"The request was served. {NOT_JSON}")


class _RequestDriver(StreamDriver):
    """Serves one message outside any session, as a POST does."""

    _has_reached_handler = False

    def __init__(
        self,
        server: BaseServer,
        write: Callable[[bytes], None],
        principal: str | None,
        headers: Mapping[str, str],
    ) -> None:
        super().__init__(server, write, principal=principal, headers=headers)
        self.dispatcher.session._stop_keeping_data()
        self._is_answered = asyncio.Event()

    async def serve(self) -> None:
        self.server.audiences.add(self.announce)
        try:
            await self._is_answered.wait()
        finally:
            self.server.audiences.discard(self.announce)
        if self._has_reached_handler:  # Otherwise no user's code has seen the session.
            self.shutdown("the request is over", drain=0)
            await self.finish()
        elif self.tasks:  # A notification's handler, which ends with the client at the latest.
            await first_of(self.closed, *self.tasks.values())
            await self.stop_handlers()

    def start_handler(self, request: Request) -> None:
        self._has_reached_handler = True
        super().start_handler(request)

    def _write_output(self) -> None:
        super()._write_output()
        if not self.dispatcher.in_flight:
            self._is_answered.set()
