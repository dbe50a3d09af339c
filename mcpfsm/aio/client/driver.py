"""One connection of a `Client`, whatever carries it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext

from attrs import frozen

from ...core.client import ClientDispatcher
from ...core.config import ClientConfig
from ...core.events import Agreement, Failed, Notification, Ready, Request, Response
from ...core.methods import INPUT_METHODS, TASKS_CAPABILITY, declares
from ...core.violation import Violation
from ...core.vocabulary import (
    METHOD_NOT_FOUND,
    MODERN,
    MODERN_VERSIONS,
    TASKS_VERSION,
    Json,
    RequestId,
)
from ..driver import Driver, first_of, logger
from ..errors import ConnectionClosed, RequestTimeout, RpcError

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
        #: The server has forgotten the session or changed era, so only a new connection can go on.
        self.expired = False
        self.on_expiry: Callable[[], None] = lambda: None
        #: The tools that may or must be called as tasks in 2025-11-25, once they have been listed.
        self.task_support: dict[str, str] | None = None
        #: Who hears the progress or the acknowledgement of each request, by its id. For a task,
        #: which outlasts its request, that is by its progress token.
        self.watchers: dict[RequestId, Callable[[Json], object]] = {}
        self._stream_watchers: dict[RequestId | None, Callable[[Notification], object]] = {}
        #: Called when announcements arrive again, after a time in which some may have been missed.
        self.on_gap: Callable[[], None] = lambda: None
        #: Why the session has no stream for announcements, once the server has refused one.
        self.stream_refusal: ConnectionClosed | None = None
        self.on_stream_refused: Callable[[], None] = lambda: None

    @property
    def agreement(self) -> Agreement:
        if (agreement := self.dispatcher.agreement) is None:
            raise RuntimeError("The client is not open.")
        return agreement

    @property
    def is_modern(self) -> bool:
        agreement = self.dispatcher.agreement
        return agreement is not None and agreement.version in MODERN_VERSIONS

    @property
    def is_in_doubt(self) -> bool:
        """Whether the transport is finding out if the connection has expired."""
        return False

    async def may_have_expired(self) -> bool:
        """Whether the connection has expired, or the transport's check of that has failed.

        It waits for a check that is under way.
        """
        return False

    @property
    def server_has_tasks(self) -> bool:
        """Whether it can make tasks of calls, and this client has no own methods for them."""
        agreement = self.dispatcher.agreement
        if agreement is None or self.dispatcher.config.role.has_own_tasks:
            return False
        path = _TASKS_OF_CALLS.get(agreement.version)
        return path is not None and declares(agreement.server_capabilities, path)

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
            error = self.closed_error(self.closed.result())
            if isinstance(failure := self.dispatcher.opening_failure, Failed):
                _add_refusal(error, failure)
            raise error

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
        on_streamed: Callable[[Notification], object] | None = None,
    ) -> Json:
        """One request and its result.

        What has gone to the transport cannot be taken back. So while the server is not reading, a
        request waits here, where a timeout or a cancel frees it.
        """
        self.require_open()
        if not self.has_room:
            await self._wait_to_send(method, timeout)
        progress = on_progress is not None
        may_become_task = method == "tools/call" and self.server_has_tasks
        asks_for_task = may_become_task and not self.is_modern and "task" in (params or {})
        # A request for a task outlives its caller's patience, so that the task can be cancelled.
        limit = max(timeout or 0, self.dispatcher.config.request_timeout) if asks_for_task else None
        request_id = self.dispatcher.request(
            method, params, timeout=limit or timeout, progress=progress
        )
        if on_progress is not None:
            self.watchers[request_id] = on_progress
        if on_streamed is not None:
            self._stream_watchers[request_id] = on_streamed
        answer = self.expect(request_id)
        try:
            self.flush()  # At once, so that the next request knows whether there is room.
            if may_become_task:
                await self._wait_for_call(request_id, answer, asks_for_task, timeout)
            return await self.wait_for_result(request_id, answer)
        finally:
            self.watchers.pop(request_id, None)
            self._stream_watchers.pop(request_id, None)

    async def wait_for_result(
        self, request_id: RequestId, answer: "asyncio.Future[Response | Failed]"
    ) -> Json:
        try:
            return await super().wait_for_result(request_id, answer)
        except ConnectionClosed as error:
            if isinstance(failure := answer.result(), Failed):
                _add_refusal(error, failure)
            raise

    async def _wait_for_call(
        self,
        request_id: RequestId,
        answer: "asyncio.Future[Response | Failed]",
        asks_for_task: bool,
        timeout: float | None,
    ) -> None:
        """If the caller gives up while a task's id is on its way, cancel the task when it comes.

        `notifications/cancelled` does not stop a task, and 2025-11-25 forbids it for a request that
        asks for one. In 2026-07-28 the call may be a plain one, so the notification is sent.
        """
        try:
            await asyncio.wait([answer], timeout=timeout if asks_for_task else None)
            if not answer.done():
                raise RequestTimeout("tools/call: the server did not answer in time")
        except (asyncio.CancelledError, RequestTimeout):
            if asks_for_task or answer.done():
                answer.add_done_callback(self._cancel_task_in)
            else:
                self.withdraw(request_id)
            raise

    def _cancel_task_in(self, answer: "asyncio.Future[Response | Failed]") -> None:
        if isinstance(outcome := answer.result(), Response) and outcome.result:
            self.dispatcher.cancel_task_in(outcome.result)
            self.wake()

    async def _wait_to_send(self, method: str, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout or self.dispatcher.config.request_timeout):
                await self.wait_for_room()
        except TimeoutError:
            reason = f"{method}: not sent, as the server is not reading"
            raise RequestTimeout(reason, may_have_run=False) from None
        self.require_open()

    async def handle(self, request: Request) -> Json:
        # A relay's timeout is the limit that its owner has set for a whole call.
        is_timed = self.dispatcher.config.relay or request.method not in INPUT_METHODS
        with nullcontext() if is_timed else self.dispatcher._waiting_for_user():
            return await self._callbacks.answer(request.method, request.params)

    def on_ready(self, event: Ready) -> None:
        self.ready.set_result(None)

    def on_notification(self, event: Notification) -> None:
        watcher = None if event.request_id is None else self.watchers.get(event.request_id)
        if watcher is None and isinstance(token := event.params.get("progressToken"), str):
            watcher = self.watchers.get(token)
        if event.method == "notifications/tools/list_changed":
            self.task_support = None
        if watcher and event.method.endswith(("/progress", "/acknowledged")):
            self.run_callback(lambda: watcher(event.params))
        elif listener := self._stream_watchers.get(
            event.request_id, self._callbacks.on_notification
        ):
            self.run_callback(lambda: listener(event))

    def on_violation(self, event: Violation) -> None:
        super().on_violation(event)
        if listener := self._callbacks.on_violation:
            self.run_callback(lambda: listener(event))

    def run_callback(self, callback: Callable[[], object]) -> None:
        """A callback's failure must not lose the events that came with it."""
        try:
            if asyncio.iscoroutine(outcome := callback()):
                self.spawn(outcome)
        except Exception:
            logger.exception("A callback failed.")


def _add_refusal(error: ConnectionClosed, failure: Failed) -> None:
    error.may_have_run, error.status = failure.may_have_run, failure.status
    error.challenge, error.retry_after = failure.challenge, failure.retry_after
