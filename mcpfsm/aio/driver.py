"""What a server and a client share on asyncio: acting on events, flushing, and one timer."""

import asyncio
import logging
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextvars import Context
from typing import Any, Generic, TypeVar

from ..core.dispatcher import Dispatcher
from ..core.events import Cancelled, Closed, Event, Failed, Notification, Ready, Request, Response
from ..core.log_fields import described, log_fields
from ..core.session import Session
from ..core.violation import Violation
from ..core.vocabulary import INTERNAL_ERROR, Json, RequestId
from .errors import ConnectionClosed, RequestTimeout, RpcError

logger = logging.getLogger("mcpfsm")
DispatcherT = TypeVar("DispatcherT", bound=Dispatcher[Any])

#: How long a cancelled handler gets to clean up when the connection closes, in seconds.
CANCEL_GRACE = 1.0
_STARTS_EAGERLY = sys.version_info >= (3, 12)


class AlreadyAnswered(Exception):
    """Raised by `handle` for a request that was answered while its handler still ran."""


async def first_of(*futures: "asyncio.Future[Any]") -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


class Driver(Generic[DispatcherT]):
    """Turns a dispatcher's events into tasks and futures.

    `flush` takes the dispatcher's output. It runs at the end of a read, and otherwise once for each
    turn of the loop, so that answers which are ready together are written together.
    """

    def __init__(self, dispatcher: DispatcherT, flush: Callable[[], None]) -> None:
        self.dispatcher = dispatcher
        self._flush = flush
        self._loop = asyncio.get_running_loop()
        self._flush_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: float | None = None
        #: What is still running. The key of a request's handler is its `Request`.
        self.tasks: dict[object, asyncio.Task[None]] = {}
        self._answers: dict[RequestId, asyncio.Future[Response | Failed]] = {}
        #: Resolves to the reason, once the last output has been flushed.
        self.closed: asyncio.Future[str] = self._loop.create_future()

    def receive_bytes(self, data: bytes) -> None:
        """Take one read from a byte stream, or `b""` at its end."""
        was_due, self._flush_is_due = self._flush_is_due, True  # So that `wake` schedules nothing.
        try:
            self.feed(self.dispatcher.receive(data) if data else self.dispatcher.receive_eof())
        finally:
            self._flush_is_due = was_due
        if self.tasks and not _STARTS_EAGERLY:
            self.wake()  # This flush comes after the first step of the handlers just started.
        elif not was_due:
            self._flush_and_arm()

    def feed(self, events: Iterable[Event]) -> None:
        """Act on what a call to the dispatcher returned."""
        for event in events:
            if isinstance(event, Request):
                self.start_handler(event)
            elif isinstance(event, Cancelled):
                self._cancel(event.request)
            elif isinstance(event, Response | Failed):
                answer = self._answers.pop(event.id, None)
                if answer is not None and not answer.done():
                    answer.set_result(event)
            elif isinstance(event, Notification):
                self.on_notification(event)
            elif isinstance(event, Violation):
                self.on_violation(event)
            elif isinstance(event, Ready):
                self.on_ready(event)
            elif isinstance(event, Closed):
                self._flush()
                if not self.closed.done():
                    self.closed.set_result(event.reason)
        self.wake()

    def wake(self) -> None:
        """Call this after anything that may have queued output or moved the deadline."""
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush_and_arm)

    async def result_of(self, request_id: RequestId) -> Json:
        """Wait for our request. Cancelling the wait cancels the request."""
        return await self.wait_for_result(request_id, self.expect(request_id))

    def expect(self, request_id: RequestId) -> "asyncio.Future[Response | Failed]":
        answer = self._answers[request_id] = self._loop.create_future()
        self.wake()
        return answer

    def withdraw(self, request_id: RequestId) -> None:
        self._answers.pop(request_id, None)
        self.dispatcher.cancel(request_id, "no longer wanted")
        self.wake()

    async def wait_for_result(
        self, request_id: RequestId, answer: "asyncio.Future[Response | Failed]"
    ) -> Json:
        try:
            outcome = await answer
        except asyncio.CancelledError:
            self.withdraw(request_id)
            raise
        if isinstance(outcome, Response):
            if error := outcome.error:
                raise RpcError(error["code"], error["message"], error.get("data"))
            return outcome.result or {}
        if outcome.reason == "timeout":
            raise RequestTimeout(f"{outcome.method}: {outcome.detail}")
        if outcome.reason == "closed":
            raise self.closed_error(outcome.detail)
        raise RpcError(
            INTERNAL_ERROR, f"The answer to {outcome.method} is invalid. {outcome.detail}"
        )

    async def stop_handlers(self) -> None:
        """Cancel whatever still runs, and leave behind whatever ignores that."""
        tasks = list(self.tasks.values())
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if tasks:
            _, stuck = await asyncio.wait(tasks, timeout=CANCEL_GRACE)
            if stuck:
                self.log(logging.WARNING, "%d handlers ignored their cancellation.", len(stuck))

    def log(
        self, level: int, text: str, *parts: object, error: BaseException | None = None
    ) -> None:
        """Log something about this connection as a whole."""
        if logger.isEnabledFor(level):
            fields = log_fields(self.dispatcher.session)
            logger.log(level, text, *parts, exc_info=error, extra=fields, stacklevel=2)

    # For the two sides and their transports to fill in.

    def handle(self, request: Request) -> Coroutine[Any, Any, Json]:
        raise NotImplementedError

    async def wait_for_room(self, exchange: object = None) -> None:
        """Wait until the transport can take more output, for one exchange if it has several."""

    def has_room_for(self, exchange: object) -> bool:
        return True

    def set_reading(self, is_reading: bool) -> None:
        """Let the peer's output back up, or take it again, where the transport can."""

    def end_session(self, reason: str) -> None:
        self.feed(self.dispatcher.shutdown(reason, drain=0))

    def headers_of(self, exchange: object) -> Mapping[str, str]:
        """The headers that came with an exchange, by their names in lower case."""
        return {}

    def context_of(self, exchange: object) -> Context:
        """A copy of the context variables of this connection's peer, whoever is running now."""
        return Context()

    def park(self, request: Request, input_required: Json) -> None:
        raise NotImplementedError

    def keep_session_live(self) -> Callable[[], None]:
        """Keep the session live with no request in flight, until the result is called."""
        return lambda: None

    async def store_session_data(self) -> None:
        """For work that has outlasted its request. Raises `RpcError` if its change is not kept."""

    def on_notification(self, event: Notification) -> None:
        raise NotImplementedError

    def on_violation(self, event: Violation) -> None:
        parts = event.by, event.rule, event.level, event.message
        self.log(logging.INFO, "%s broke %s (%s): %s", *parts)

    def on_ready(self, event: Ready) -> None:
        self.log(logging.INFO, "Agreed on %s.", event.agreement.version)

    def closed_error(self, reason: str) -> ConnectionClosed:
        return ConnectionClosed(reason)

    # Handlers.

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a handler that answers nothing. Past the limit, it is dropped."""
        if self._overloaded():
            work.close()
            self.log(logging.WARNING, "Dropped a notification: too many handlers are running.")
        else:
            self.start_task(work)

    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run `work` until it ends or `stop_handlers` cancels it. A failure is logged."""
        task = self.tasks[work] = self._create_task(work)
        task.add_done_callback(lambda _: self._reap(work))
        return task

    def _create_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """From Python 3.12 the first step runs at once, so work that never waits costs no turn."""
        if sys.version_info >= (3, 12) and self._loop.get_task_factory() is None:
            return asyncio.Task(work, loop=self._loop, eager_start=True)
        return self._loop.create_task(work)

    def _overloaded(self) -> bool:
        # Handlers that ignore a cancel have left the ledger, but still take up memory.
        limit: int = self.dispatcher.config.limits.in_flight
        return len(self.tasks) >= 4 * limit

    def _reap(self, key: object) -> None:
        task = self.tasks.pop(key, None)
        if task and not task.cancelled() and task.exception():
            self.log(logging.ERROR, "A handler failed.", error=task.exception())

    def start_handler(self, request: Request) -> None:
        if request.finished:  # Its cancel came in the same read.
            return
        if self._overloaded():
            self.dispatcher.fail(request, INTERNAL_ERROR, "Too many handlers are still running.")
            self.wake()
        elif not (task := self._create_task(self._serve(request))).done():
            self.tasks[request] = task

    def _cancel(self, request: Request) -> None:
        if task := self.tasks.get(request):
            task.cancel()
            task.add_done_callback(lambda _: self._reap(request))  # It may never have started.

    async def _serve(self, request: Request) -> None:
        dispatcher = self.dispatcher
        try:
            try:
                dispatcher.respond(request, await self.handle(request))
            except AlreadyAnswered:
                pass
            except RpcError as error:
                dispatcher.fail(request, error.code, error.message, error.data)
            except ExceptionGroup as group:  # From a TaskGroup in the handler.
                first = first_rpc_error(group)
                dispatcher.fail(request, first.code, first.message, first.data)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A cancellation that is not the peer's must not leave the request unanswered.
            if not (request.finished and isinstance(error, asyncio.CancelledError)):
                log_failure(dispatcher.session, request, error)
            if not request.finished:
                dispatcher.fail(request, INTERNAL_ERROR, "Internal error.")
        finally:
            self.tasks.pop(request, None)
            self.wake()

    # Time.

    def _flush_and_arm(self) -> None:
        self._flush_is_due = False
        self._flush()
        due = self.dispatcher.deadline
        if due != self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due = due
            self._timer = None if due is None else self._loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = self._timer_due = None
        self.feed(self.dispatcher.tick())


def log_failure(session: Session, request: Request, error: BaseException) -> None:
    message = request._pending.message
    fields = log_fields(session, message)
    logger.error("The handler for %s failed.", described(message), exc_info=error, extra=fields)


def first_rpc_error(group: ExceptionGroup[Exception]) -> RpcError:
    """The first error of a group that holds nothing but `RpcError`s. Any other group is raised."""
    if group.split(RpcError)[1] is not None:
        raise group
    first: Exception = group
    while isinstance(first, ExceptionGroup):
        first = first.exceptions[0]
    assert isinstance(first, RpcError)
    return first
