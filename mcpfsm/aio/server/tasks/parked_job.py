"""The handler of a parked call, on the worker that took the call. `parking.py` explains it."""

import asyncio
import time
from typing import Any

from ....core.methods import LOG, PROGRESS
from ....core.tasks.requests import Reply
from ....core.tasks.task import ParkedCall, Task
from ....core.violation import LocalProtocolError
from ....core.vocabulary import META_LOG_LEVEL, Json, reaches
from ....core.wire import encode
from ...errors import RpcError
from ..call import Call
from ..questions import asking_failed, input_required, request_digest
from .job import Job, Jobs, no_room, reply_to
from .keeper import keep_for, new_task_id

#: How many bytes of notifications may wait for a retry to send them, before the handler waits.
_NOTIFICATION_BYTES = 64 * 1024


def ticket_for(parked: ParkedCall, prefix: str) -> str:
    return f"{prefix}{parked.id}.{parked.ticket_number}"


def note_wanted_notifications(parked: ParkedCall, call: Call) -> None:
    """In 2026-07-28 each request says for itself whether it wants progress and logs."""
    pending = call._request._pending
    parked.wants_progress = pending.token is not None
    parked.log_level = pending.message.meta.get(META_LOG_LEVEL)


class ParkedJob(Job):
    """A call's first question makes this job, which answers the request with that question."""

    def __init__(self, jobs: Jobs, call: Call, handler: asyncio.Task[Any], lifetime: float) -> None:
        super().__init__(jobs, call)
        self.handler, self._lifetime = handler, lifetime
        #: The request has been answered with a question, so only a retry can take the outcome.
        self.is_parked = False
        #: The notifications that are not in the store yet, and how many came before them.
        self._notifications: list[tuple[str, Json]] = []
        self._notifications_stored = self._notification_bytes = 0
        self._room = asyncio.Event()
        self._room.set()
        jobs.start(self, self._supervise())

    def finish(self, outcome: Json | BaseException) -> None:
        """The middleware and the handler have returned or raised `outcome`."""
        is_cancelled = isinstance(outcome, asyncio.CancelledError) and self.handler.cancelling()
        if is_cancelled or not self.is_parked:
            self.end(None)
        elif isinstance(outcome, BaseException):
            self.end(reply_to(outcome, self._call))
        else:
            try:
                encode({**outcome})
            except (TypeError, ValueError, RecursionError) as error:
                self.finish(error)
            else:
                self.end(Reply(outcome))

    # Progress and logs, which go out with the retry that waits.

    @property
    def wants_progress(self) -> bool:
        return isinstance(self._task, ParkedCall) and self._task.wants_progress

    @property
    def has_room(self) -> bool:
        return self._room.is_set()

    def notify(self, method: str, params: Json) -> None:
        assert isinstance(self._task, ParkedCall)
        is_over = self._outcome is not None or self._is_stopped
        if is_over or (method == PROGRESS and not self.wants_progress):
            return
        if method == LOG and not reaches(params.get("level", ""), self._task.log_level):
            return
        self._notification_bytes += len(encode(params))
        self._notifications.append((method, params))
        if self._notification_bytes > _NOTIFICATION_BYTES:
            self._room.clear()
        self._changed.set()

    async def wait_for_room(self) -> None:
        await self._room.wait()

    # The store.

    async def _supervise(self) -> None:
        await asyncio.sleep(0)  # Questions that are asked side by side share a round.
        try:
            await self._park()
        except RpcError as error:
            self._call._parked_job = None  # A later question may find room.
            self._fail_questions(error)
        if self.is_parked:
            try:
                await self._keep_in_step()
            finally:
                self._room.set()
            await asyncio.wait([self.handler])
        elif self._task is not None:
            self._is_stopped = True  # The call was stored, but its request never got the question.
            await self.abandon()

    async def _park(self) -> None:
        call, now = self._call, time.time()
        parked = ParkedCall(
            id=new_task_id(),
            version=call.version,
            principal=call.principal,
            created_at=now,
            updated_at=now,
            ttl=self._lifetime,
            poll_interval=0,
            request_digest=request_digest(call._request.method, call._params_as_sent),
        )
        note_wanted_notifications(parked, call)
        self._write(parked)
        if not parked.questions:
            raise asking_failed("the question was withdrawn")
        if not await self._jobs.create(parked, call, self.handler):
            raise no_room()
        self._task = parked
        if self._is_stopped or call._request.finished:
            raise asking_failed("the call is over")
        prefix = call._driver.dispatcher.config._ticket_prefix
        assert prefix is not None
        self._keep_receipt()
        try:
            call._driver.park(
                call._request, input_required(parked.questions, ticket_for(parked, prefix))
            )
        except LocalProtocolError as error:
            self._keep_receipt(False)
            raise asking_failed(error) from error
        self.is_parked = True

    def _longest_outage(self, task: Task) -> float:
        return self._lifetime  # A retry on another worker may have renewed it since it was read.

    def _write(self, task: Task | None) -> Task | None:
        if not isinstance(task, ParkedCall) or task.has_ended:
            return task
        questions_before = set(task.questions)
        super()._write(task)
        has_news = task.has_ended or not task.questions.keys() <= questions_before
        if has_news and not self._is_stopped:
            keep_for(task, self._lifetime)
        # Progress and logs must not fall behind a later question or outcome, so both are stored.
        if has_news or not task.notifications:
            stored = task.notifications_sent + len(task.notifications)
            task.notifications += self._notifications[stored - self._notifications_stored :]
        return task

    def _read(self, task: Task) -> None:
        assert isinstance(task, ParkedCall)
        stored = task.notifications_sent + len(task.notifications)
        if stored > self._notifications_stored:
            del self._notifications[: stored - self._notifications_stored]
            self._notifications_stored = stored
            self._notification_bytes = sum(len(encode(each)) for _, each in self._notifications)
        if self._notification_bytes <= _NOTIFICATION_BYTES:
            self._room.set()
        super()._read(task)
