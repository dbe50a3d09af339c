"""One call's middleware and handler, run as a task.

They run just as for a plain call, but in an asyncio task of their own. When the call has passed the
middleware and reaches the handler, the task is stored and the client is answered with it. So what
middleware refuses never becomes a task, and middleware still sees the handler's real result.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ....core.connection import ConnectionState
from ....core.message import Ending
from ....core.tasks.requests import TASK_LIMIT, Reply, related_to
from ....core.tasks.status import STATUS_NOTIFICATION
from ....core.tasks.table import STATUS_MESSAGE_LENGTH
from ....core.tasks.task import Task, creation_result, describe
from ....core.violation import LocalProtocolError
from ....core.vocabulary import INTERNAL_ERROR, MODERN, Json, is_integer, member
from ....core.wire import encode, encode_received
from ...driver import first_of, first_rpc_error, logger
from ...errors import RpcError
from ..call import Call, Handler
from .keeper import POLL_SECONDS, TaskKeeper, new_task_id, seconds_left, wait_for_change
from .store import MEMORY_BYTES, NoRoom

T = TypeVar("T")

_STOPPED = "The worker that ran the task was stopped."
_TOOL_NAME_LENGTH = 128


def owner_of(call: Call) -> str | None:
    """Whose share a task counts against, and who may list it. 2026-07-28 has no sessions."""
    if call.principal is not None:
        return f"principal {call.principal}"
    return None if call.version == MODERN else f"session {call._driver.dispatcher.session.id}"


def error_of(error: RpcError) -> Json:
    if not (is_integer(error.code) and isinstance(error.message, str)):
        raise TypeError("An RpcError has an integer code, and a str for its message.")
    data = {} if error.data is None else {"data": error.data}
    return {"code": error.code, "message": error.message, **data}


def require_storable(outcome: Reply) -> Reply:
    """Raise now for what could not be sent to the client later."""
    body = outcome.error or outcome.result
    if not isinstance(body, dict) or body.get("resultType", "complete") != "complete":
        raise TypeError("A task's result is a dict, and not input_required. To ask, use call.ask.")
    encode(body)
    return outcome


async def store_outcome(keeper: TaskKeeper, task_id: str, outcome: Reply) -> bool:
    """End the task, and say whether this is the outcome that it now has."""
    trigger, body = ("fail", outcome.error) if outcome.error else ("finish", outcome.result)
    try:
        return await keeper.change(task_id, lambda task: keeper.fire(trigger, task, body))
    except NoRoom as error:
        logger.warning("A task failed: %s", error)
        too_large = TASK_LIMIT.error(str(error))
        await keeper.change(task_id, lambda task: keeper.fire("fail", task, too_large))
        return False


class Job:
    """`jobs` holds it from the task's creation until its handler has ended."""

    def __init__(self, keeper: TaskKeeper, jobs: set["Job"], call: Call, is_required: bool) -> None:
        self._keeper, self._jobs, self._call = keeper, jobs, call
        self._may_stay_plain = call.version == MODERN and not is_required
        self._created: asyncio.Future[Task] = asyncio.get_running_loop().create_future()
        self._is_answered = asyncio.Event()
        self._handler: asyncio.Task[Reply]
        #: Stores the outcome, and stops the handler if the task ends first.
        self.supervisor: asyncio.Task[None]
        self._bytes = 0
        self._keys: set[str] = set()
        self._status_message: str | None = None
        self._is_stopped = self._is_handed_over = False

    async def serve(self, proceed: Handler) -> Json:
        """What to answer the call with: the task, or whatever ended the call before it had one."""
        self._call._job = self
        self._handler = asyncio.create_task(self._run_handler(proceed))
        try:
            await first_of(self._handler, self._created)
            if not self._created.done():
                result, error = self._handler.result()
                if result is None or self._call.version == MODERN:
                    return result_or_raise(Reply(result, error))
                await self._create()  # Middleware has the result, but the client asked for a task.
            return creation_result(self._created.result())
        except asyncio.CancelledError:
            self._stop_handler()
            raise
        finally:
            self._is_answered.set()

    async def abandon(self) -> None:
        """The worker is stopping. If the store cannot be reached, the lease will run out."""
        self._stop_handler()
        with suppress(ConnectionError):
            await self._fire("abandon", _STOPPED)

    # What `Call` uses.

    @property
    def task_id(self) -> str | None:
        return self._created.result().id if self._created.done() else None

    async def begin(self) -> None:
        if not self._created.done():
            await self._create()
        if self._created.done():
            await self._is_answered.wait()  # Nothing about the task may overtake its id.

    def hand_over(self) -> None:
        self._is_handed_over = True

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        """The extension has no progress, so in both forms the message is the task's, too."""
        pending = self._call._request._pending
        if pending.ending is Ending.TASK and not self._is_stopped:
            params = {"progress": progress, "total": total, "message": message}
            given = {key: value for key, value in params.items() if value is not None}
            report = related_to(self._task.id, {"progressToken": pending.token, **given})
            self._notify("notifications/progress", report)
        if message is not None and message != self._status_message:
            with suppress(ConnectionError, NoRoom):
                await self._keeper.change(self._task.id, partial(_set_message, message))
                self._status_message = message
        await self._call._let_output_go()

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        keys = {name: self._new_key(name) for name in inputs}
        questions = {keys[name]: question for name, question in inputs.items()}
        encode(questions)
        with self._keeper.watching(self._task.id) as changed:
            try:
                await self._retrying(partial(self._fire, "ask", questions))
                answers = await self._wait_for_answers(list(questions), changed)
            except NoRoom as error:
                raise RpcError(**TASK_LIMIT.error(str(error))) from None
            finally:
                with suppress(ConnectionError):
                    await self._keeper.change(self._task.id, partial(self._close, list(questions)))
        return dict(zip(inputs, answers, strict=True))

    # The task's beginning and end.

    @property
    def _task(self) -> Task:
        """The task as it was created. Only the store has it as it is."""
        return self._created.result()

    async def _create(self) -> None:
        call, options, now = self._call, self._keeper.options, time.time()
        wanted = None if call.version == MODERN else member(call._request.params, "task").get("ttl")
        is_shorter = isinstance(wanted, int | float) and 1 <= wanted < options.ttl * 1000
        task = Task(
            id=new_task_id(),
            version=call.version,
            principal=call.principal,
            tool=str(call.params.get("name"))[:_TOOL_NAME_LENGTH],
            created_at=now,
            updated_at=now,
            ttl=wanted / 1000 if wanted and is_shorter else options.ttl,
            poll_interval=options.poll_interval,
        )
        try:
            # A handler keeps its params after the transport has let go, and may outlive its task.
            self._bytes = len(encode_received(call._request.params))
            in_use = sum(job._bytes for job in self._jobs)
            has_room = len(self._jobs) < options.max_tasks and in_use < MEMORY_BYTES
            is_created = has_room and await self._keeper.create(task, owner_of(call))
        except ConnectionError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error
        if is_created:
            self._created.set_result(task)
            self._jobs.add(self)
            self.supervisor = asyncio.create_task(self._supervise())
            self.supervisor.add_done_callback(lambda _: self._jobs.remove(self))
        elif not self._may_stay_plain:
            raise RpcError(**TASK_LIMIT.error("The server keeps as many tasks as it may."))

    async def _run_handler(self, proceed: Handler) -> Reply:
        try:
            try:
                result = await proceed(self._call)
                is_final = self._created.done() or self._call.version != MODERN
                return require_storable(Reply(result)) if is_final else Reply(result)
            except RpcError as error:
                return require_storable(Reply(error=error_of(error)))
            except ExceptionGroup as group:  # From a TaskGroup in the handler.
                return require_storable(Reply(error=error_of(first_rpc_error(group))))
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._handler.cancelling():
                raise
            logger.exception("The handler for %s failed.", self._call.method)
            return Reply(error={"code": INTERNAL_ERROR, "message": "Internal error."})

    async def _supervise(self) -> None:
        keeper, task_id = self._keeper, self._task.id
        # In 2025-11-25 the task goes on reporting to the session that began it.
        release = None if self._call.version == MODERN else self._call._driver.keep_session_live()
        keeper.leased.add(task_id)
        try:
            await self._is_answered.wait()
            with keeper.watching(task_id) as changed:
                self._handler.add_done_callback(lambda _: changed.set())
                await self._follow_task(changed)
        finally:
            keeper.leased.remove(task_id)
            if release is not None:
                release()
            self._stop_handler()
        await asyncio.wait([self._handler])

    async def _follow_task(self, changed: asyncio.Event) -> None:
        """Return once the task has ended, expired or been handed over."""
        status = self._task.status
        while True:
            is_done = self._handler.done()
            if is_done:
                await self._retrying(self._store_outcome)
            task = await self._retrying(partial(self._keeper.read, self._task.id))
            if task is not None and task.status is not status and task.version != MODERN:
                status = task.status
                with suppress(LocalProtocolError):  # The client has been told of a later status.
                    self._notify(STATUS_NOTIFICATION, describe(task))
            if is_done or task is None or task.has_ended:
                return
            await wait_for_change(task, changed)

    async def _store_outcome(self) -> None:
        if self._handler.cancelled() or self._is_stopped:
            await self._fire("abandon", _STOPPED)
        elif self._is_handed_over and self._handler.result().error is None:
            await self._keeper.change(self._task.id, lambda task: None, keeps_lease=False)
        else:
            await store_outcome(self._keeper, self._task.id, self._handler.result())

    def _stop_handler(self) -> None:
        """Only once, since a second cancel would cut the handler's cleaning up short."""
        if not self._is_stopped:
            self._is_stopped = self._handler.cancel()

    # Questions.

    def _new_key(self, name: str) -> str:
        key, number = name, len(self._keys)
        while key in self._keys:
            key, number = f"{name}-{number}", number + 1
        self._keys.add(key)
        return key

    async def _wait_for_answers(self, keys: list[str], changed: asyncio.Event) -> list[Json]:
        read = partial(self._keeper.read, self._task.id)
        while (task := await self._retrying(read)) and not task.has_ended:
            answers = [task.answers.get(key) or {} for key in keys]
            for answer in answers:
                if "error" in answer:
                    raise RpcError(**answer["error"])
            if all(answers):
                return [answer["result"] for answer in answers]
            await wait_for_change(task, changed)
        self._stop_handler()
        await asyncio.sleep(0)  # The cancellation arrives here, unless it has been caught before.
        raise RpcError(INTERNAL_ERROR, "The task has ended.")

    def _close(self, keys: list[str], task: Task | None) -> None:
        """Withdraw what is still open, and free the room of the answers that have been read."""
        for key in keys:
            if task and key in task.questions:
                self._keeper.fire("withdraw", task, (key, None))
            elif task and key in task.answers:
                task.answers[key] = None

    # The store and the client.

    async def _fire(self, trigger: str, argument: object) -> None:
        keeper = self._keeper
        await keeper.change(self._task.id, lambda task: keeper.fire(trigger, task, argument))

    async def _retrying(self, use_store: Callable[[], Awaitable[T]]) -> T | None:
        """Outlast an outage of the store. `None` if the task has expired meanwhile."""
        while True:
            with suppress(ConnectionError):
                return await use_store()
            if seconds_left(self._task) <= 0:
                return None
            await asyncio.sleep(POLL_SECONDS)

    def _notify(self, method: str, params: Json) -> None:
        driver = self._call._driver
        if driver.dispatcher.state is not ConnectionState.CLOSED:
            driver.dispatcher.notify(method, params)
            driver.wake()


def result_or_raise(reply: Reply) -> Json:
    if reply.error is not None:
        raise RpcError(**reply.error)
    return reply.result  # type: ignore[return-value]


def _set_message(message: str, task: Task | None) -> None:
    if task is not None and not task.has_ended:
        task.status_message, task.updated_at = message[:STATUS_MESSAGE_LENGTH], time.time()
