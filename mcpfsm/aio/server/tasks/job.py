"""A handler whose call is kept in the store, as a task or as a parked call.

The handler never writes to the store. It says what it wants: these questions open, this outcome.
One loop then makes the stored task agree with that, and gives the handler what others have stored:
an answer, or a cancel. Each pass starts from what is stored, so a pass that loses a race or meets
an outage is simply made again.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ....core.log_fields import log_fields
from ....core.receipts import Receipt
from ....core.tasks.requests import TASK_LIMIT, Reply
from ....core.tasks.status import TaskStatus
from ....core.tasks.task import ParkedCall, Task
from ....core.vocabulary import INTERNAL_ERROR, Json, is_integer
from ....core.wire import encode, encode_received
from ...driver import CANCEL_GRACE, first_rpc_error, log_failure, logger
from ...errors import RpcError
from ..call import Call
from ..questions import asking_failed, new_key
from .keeper import TaskKeeper, TooLarge, despite_outage, seconds_left, wait_for_change
from .shares import Owner, Shares

_STOPPED = "The worker that ran the task was stopped."


class Jobs:
    """The jobs of one worker. A handler that ignores its cancel outlives its stored task, so the
    worker counts its jobs against the same shares as the store counts its tasks."""

    def __init__(self, keeper: TaskKeeper) -> None:
        self.keeper = keeper
        self._shares = Shares(keeper.options)
        self._running: dict[Job, asyncio.Task[None]] = {}
        self._is_drained = False

    def start(self, job: "Job", work: Coroutine[Any, Any, None]) -> None:
        running = self._running[job] = asyncio.create_task(work)
        running.add_done_callback(lambda _: self._running.pop(job))

    def count(self) -> tuple[int, int]:
        """How many of the jobs are parked calls, and how many are tasks."""
        stored = [job._task for job in list(self._running) if job._task is not None]
        parked = sum(isinstance(each, ParkedCall) for each in stored)
        return parked, len(stored) - parked

    async def create(self, task: Task, call: Call, handler: asyncio.Task[Any]) -> bool:
        """Store the task of `call`, whose `handler` is running. False if there is no room."""
        owner, size = owner_of(call), len(encode_received(call._request.params))
        if not (self._shares.owner_has_room(owner) and self._shares.pool_has_room(owner)):
            return False
        try:
            is_created = await self.keeper.create(task, owner, size)
        except ConnectionError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error
        if is_created:
            self._shares.add(owner, 1, size)
            handler.add_done_callback(lambda _: self._shares.add(owner, -1, -size))
        return is_created

    async def drain(self, timeout: float) -> None:
        """Wait for the jobs if the store outlasts this worker. Only the first call waits."""
        was_drained, self._is_drained = self._is_drained, True
        if self._running and self.keeper.store.is_shared and not was_drained:
            await asyncio.wait(self._running.values(), timeout=timeout)

    async def stop(self, timeout: float) -> None:
        """End the jobs that still run after the drain."""
        await self.drain(timeout)
        self._is_drained = False
        await asyncio.gather(*(job.abandon() for job in self._running))
        if self._running:
            await asyncio.wait(self._running.values(), timeout=CANCEL_GRACE)
        if stuck := [each for each in self._running.values() if each.cancel()]:
            logger.warning("Left %d tasks behind that did not end when told to.", len(stuck))
            await asyncio.wait(stuck)
        await self.keeper.close(CANCEL_GRACE)


class Job:
    """What `TaskJob` and `ParkedJob` share."""

    #: The asyncio task in which the middleware and the handler run.
    handler: asyncio.Task[Any]

    def __init__(self, jobs: Jobs, call: Call) -> None:
        self._jobs, self._keeper, self._call = jobs, jobs.keeper, call
        #: As last read. `None` until it has been created.
        self._task: Task | None = None
        self._changed = asyncio.Event()
        self._used_keys: set[str] = set()
        # What the handler wants.
        self._questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._outcome: Reply | None = None
        self._is_stopped = self.is_handed_over = False

    async def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        if self._outcome is not None or self._is_stopped:
            raise asking_failed("the call is over")
        encode(inputs)
        loop = asyncio.get_running_loop()
        keys = {name: new_key(name, self._used_keys) for name in inputs}
        asked = {keys[name]: (inputs[name], loop.create_future()) for name in inputs}
        self._questions |= asked
        self._changed.set()
        try:
            answers = await asyncio.gather(*(answer for _, answer in asked.values()))
        finally:
            for key in asked:
                del self._questions[key]
            self._changed.set()
        return dict(zip(inputs, answers, strict=True))

    def end(self, outcome: Reply | None) -> None:
        """The handler has ended. It has no outcome if it was cancelled."""
        self._outcome = outcome
        self._is_stopped |= outcome is None
        self._changed.set()

    async def abandon(self) -> None:
        """The worker is stopping. If the store cannot be reached, the lease will run out."""
        self._stop_handler()
        if self._task is not None:
            with suppress(ConnectionError):
                await self._store_once(self._task.id)

    async def _keep_in_step(self) -> None:
        """Store and read the task until it ends, expires or is handed over."""
        assert self._task is not None
        keeper, task_id = self._keeper, self._task.id
        keeper.leased.add(task_id)
        try:
            with keeper.watching(task_id, self._changed):
                while True:
                    has_outcome = self._outcome is not None
                    store = partial(self._store_once, task_id)
                    task = await despite_outage(store, self._longest_outage(self._task))
                    if task is None:
                        break
                    self._read(task)
                    if has_outcome or task.has_ended:
                        break
                    await wait_for_change(task, self._changed)
        finally:
            keeper.leased.remove(task_id)
            if receipt := self._call._receipt:
                self._report(receipt, self._task)
            self._stop_handler()
            for _, answer in self._questions.values():
                answer.cancel()

    def _keep_receipt(self, is_kept: bool = True) -> None:
        if receipt := self._call._receipt:
            receipt.is_kept = is_kept

    def _report(self, receipt: Receipt, task: Task) -> None:
        """Report the stored outcome, or the handler's own if that could not be stored."""
        if task.has_ended and not self._is_stopped:
            _report_stored(receipt, task)
        elif self._outcome is None:
            receipt.end("cancelled")
        elif self.is_handed_over and not self._outcome.error:
            self._keeper.in_background(_report_at_end(self._keeper, receipt, task.id))
        else:
            receipt.conclude(self._outcome.result, self._outcome.error)

    def _longest_outage(self, task: Task) -> float:
        return seconds_left(task)

    async def _store_once(self, task_id: str) -> Task | None:
        keeps_lease = not (self.is_handed_over and self._outcome is not None)
        try:
            return await self._keeper.change(task_id, self._write, keeps_lease=keeps_lease)
        except TooLarge as error:
            self._fail_for_size(TASK_LIMIT.error(str(error)))
            return await self._store_once(task_id)

    def _write(self, task: Task | None) -> Task | None:
        """Make `task` what the handler wants it to be."""
        keeper = self._keeper
        if task is None or task.has_ended:
            return task
        if self._is_stopped:
            keeper.abandon(task, _STOPPED)
            return task
        wanted = {
            key: asked for key, (asked, answer) in self._questions.items() if not answer.done()
        }
        for key in [key for key in task.questions if key not in wanted]:
            keeper.fire("withdraw", task, (key, None))
        for key in task.answers.keys() - wanted.keys():
            task.answers[key] = None  # The handler has read it, so it need take no room.
        stored = task.questions.keys() | task.answers.keys()
        if new := {key: question for key, question in wanted.items() if key not in stored}:
            keeper.fire("ask", task, new)
        if self._outcome is not None and (self._outcome.error or not self.is_handed_over):
            fire_outcome(keeper, task, self._outcome)
        return task

    def _read(self, task: Task) -> None:
        """Give the handler the answers that have come."""
        self._task = task
        for key, (_, waiting) in self._questions.items():
            answer = None if waiting.done() else task.answers.get(key)
            if answer is not None and "error" in answer:
                waiting.set_exception(RpcError(**answer["error"]))
            elif answer is not None:
                waiting.set_result(answer["result"])

    def _fail_for_size(self, error: Json) -> None:
        """The task would be too large. Fail its open questions if it has any, or else the task."""
        if not self._fail_questions(RpcError(**error)):
            fields = log_fields(self._call.session, self._call._request._pending.message)
            logger.warning("A task failed: %s", error["message"], extra=fields)
            self._outcome = Reply(error=error)

    def _fail_questions(self, error: RpcError) -> bool:
        waiting = [answer for _, answer in self._questions.values() if not answer.done()]
        for answer in waiting:
            answer.set_exception(error)
        return bool(waiting)

    def _stop_handler(self) -> None:
        """Only once, since a second cancel would cut the handler's cleaning up short."""
        if not self._is_stopped and self._outcome is None:
            self._is_stopped = self.handler.cancel()
            self._changed.set()


def _report_stored(receipt: Receipt, task: Task | None) -> None:
    if task is None or task.status is TaskStatus.cancelled:
        receipt.end("cancelled")
    else:
        receipt.conclude(task.result, task.error)


async def _report_at_end(keeper: TaskKeeper, receipt: Receipt, task_id: str) -> None:
    """Any worker may end a task that was handed over, so the worker with the receipt watches."""
    try:
        _report_stored(receipt, await keeper.wait_for_end(task_id, keeper.options.ttl))
    finally:
        # This worker is stopping. A shared task lives on, and all that is known is the hand-over.
        receipt.end("result" if keeper.store.is_shared else "cancelled")


def owner_of(call: Call) -> Owner:
    """Whose share a task counts against, and who may list it. 2026-07-28 has no sessions."""
    if call.principal is not None:
        return Owner("named", f"principal {call.principal}")
    return Owner("anonymous", None if call._is_modern else f"session {call.session.id}")


def no_room() -> RpcError:
    cause = "The server keeps as many tasks and unanswered questions as it may."
    return RpcError(**TASK_LIMIT.error(cause))


def fire_outcome(keeper: TaskKeeper, task: Task | None, outcome: Reply) -> bool:
    trigger, body = ("fail", outcome.error) if outcome.error else ("finish", outcome.result)
    return keeper.fire(trigger, task, body)


def error_of(error: RpcError) -> Json:
    if not (is_integer(error.code) and isinstance(error.message, str)):
        raise TypeError("An RpcError has an integer code, and a str for its message.")
    data = {} if error.data is None else {"data": error.data}
    body = {"code": error.code, "message": error.message, **data}
    encode(body)
    return body


def reply_to(failure: BaseException, call: Call) -> Reply:
    """What a client is told of the exception that ended a handler."""
    try:
        if isinstance(failure, ExceptionGroup):  # From a TaskGroup in the handler.
            failure = first_rpc_error(failure)
        if isinstance(failure, RpcError):
            return Reply(error=error_of(failure))
    except Exception as error:
        failure = error
    log_failure(call.session, call._request, failure)
    return Reply(error={"code": INTERNAL_ERROR, "message": "Internal error."})


def result_or_raise(reply: Reply) -> Json:
    if reply.error is not None:
        raise RpcError(**reply.error)
    assert reply.result is not None
    return reply.result
