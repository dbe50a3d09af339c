"""One connection of a `Client`, whatever carries it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from attrs import frozen

from ...core.client import ClientDispatcher
from ...core.config import ClientConfig
from ...core.events import Notification, Ready, Request
from ...core.methods import TASKS_CAPABILITY, declares
from ...core.violation import Violation
from ...core.vocabulary import METHOD_NOT_FOUND, MODERN, TASKS_VERSION, Json, RequestId
from ..driver import Driver, first_of, logger
from ..errors import RequestTimeout, RpcError

InputHandler = Callable[[Json], Awaitable[Json]]
#: Takes the method of a server's request, and its params.
RequestHandler = Callable[[str, Json], Awaitable[Json]]
_TASKS_OF_CALLS = {TASKS_VERSION: ("tasks", "requests", "tools", "call"), MODERN: TASKS_CAPABILITY}


@frozen
class Callbacks:
    handlers: Mapping[str, InputHandler]
    on_notification: Callable[[Notification], object] | None
    on_violation: Callable[[Violation], object] | None
    on_request: RequestHandler | None = None
    on_stderr: Callable[[bytes], None] | None = None

    async def answer(self, method: str, params: Json) -> Json:
        if method not in self.handlers and self.on_request is not None:
            return await self.on_request(method, params)
        if method not in self.handlers:
            raise RpcError(METHOD_NOT_FOUND, f"This client has no handler for {method}.")
        result = await self.handlers[method](params)
        if not isinstance(result, dict):
            raise TypeError(f"The handler for {method} returned {result!r}, not a dict.")
        return result


class ClientDriver(Driver[ClientDispatcher]):
    """A transport fills in `connect`, `flush` and `disconnect`."""

    def __init__(self, config: ClientConfig, callbacks: Callbacks) -> None:
        clock = asyncio.get_running_loop().time
        dispatcher = ClientDispatcher(config, clock=clock, on_text=callbacks.on_stderr)
        super().__init__(dispatcher, self.flush)
        self._callbacks = callbacks
        self.ready: asyncio.Future[None] = self._loop.create_future()
        #: The server has forgotten the session, so only a new connection can go on.
        self.expired = False
        #: The server can make tasks of calls, and this client has no methods of its own for them.
        self.server_has_tasks = False
        #: The tools that may or must be called as tasks in 2025-11-25, once they have been listed.
        self.task_support: dict[str, str] | None = None
        #: Who hears the progress or the acknowledgement of each request, by its id. For a task,
        #: which outlasts its request, that is by its progress token.
        self.watchers: dict[RequestId, Callable[[Json], object]] = {}
        #: Called when announcements arrive again, after a time in which some may have been missed.
        self.on_gap: Callable[[], None] = lambda: None

    async def connect(self) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        raise NotImplementedError

    async def disconnect(self) -> None:
        raise NotImplementedError

    @property
    def has_room(self) -> bool:
        """Whether a request may be sent now. If not, `wait_for_room` says when."""
        return True

    def ended_on_probe(self) -> bool:
        """Whether a new connection that goes straight to `initialize` might fare better."""
        return False

    async def open(self) -> None:
        await self.connect()
        self.wake()
        await first_of(self.ready, self.closed)
        if not self.ready.done():
            raise self.closed_error(self.closed.result())

    async def close(self) -> None:
        self.feed(self.dispatcher.shutdown("the client was closed"))
        self.flush()
        try:
            await self.disconnect()
        finally:
            self.feed(self.dispatcher.shutdown(drain=0))
            await self.stop_handlers()

    def require_open(self) -> None:
        if self.closed.done():
            error = self.closed_error(self.closed.result())
            error.may_have_run = False
            raise error

    async def request(
        self,
        method: str,
        params: Json | None = None,
        timeout: float | None = None,
        on_progress: Callable[[Json], object] | None = None,
    ) -> Json:
        """One request and its result.

        What has gone to the transport cannot be taken back. So while the server is not reading, a
        request waits here, where a timeout or a cancel frees it.
        """
        self.require_open()
        if not self.has_room:
            await self._wait_to_send(method, timeout)
        progress = on_progress is not None
        request_id = self.dispatcher.request(method, params, timeout=timeout, progress=progress)
        if on_progress is not None:
            self.watchers[request_id] = on_progress
        answer = self.expect(request_id)
        try:
            self.flush()  # At once, so that the next request knows whether there is room.
            return await self.wait_for_result(request_id, answer)
        finally:
            self.watchers.pop(request_id, None)

    async def _wait_to_send(self, method: str, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout or self.dispatcher.config.request_timeout):
                await self.wait_for_room()
        except TimeoutError:
            raise RequestTimeout(f"{method}: not sent, as the server is not reading") from None
        self.require_open()

    async def handle(self, request: Request) -> Json:
        return await self._callbacks.answer(request.method, request.params)

    def on_ready(self, event: Ready) -> None:
        path = _TASKS_OF_CALLS.get(event.agreement.version)
        if path and not self.dispatcher.config.role.has_own_tasks:
            self.server_has_tasks = declares(event.agreement.server_capabilities, path)
        self.ready.set_result(None)

    def on_notification(self, event: Notification) -> None:
        watcher = None if event.request_id is None else self.watchers.get(event.request_id)
        if watcher is None and isinstance(token := event.params.get("progressToken"), str):
            watcher = self.watchers.get(token)
        if event.method == "notifications/tools/list_changed":
            self.task_support = None
        if watcher and event.method.endswith(("/progress", "/acknowledged")):
            self._run_callback(lambda: watcher(event.params))
        elif listener := self._callbacks.on_notification:
            self._run_callback(lambda: listener(event))

    def on_violation(self, event: Violation) -> None:
        super().on_violation(event)
        if listener := self._callbacks.on_violation:
            self._run_callback(lambda: listener(event))

    def _run_callback(self, callback: Callable[[], object]) -> None:
        """A callback's failure must not lose the events that came with it."""
        try:
            if asyncio.iscoroutine(outcome := callback()):
                self.spawn(outcome)
        except Exception:
            logger.exception("A callback failed.")
