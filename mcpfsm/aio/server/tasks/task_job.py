"""One call's middleware and handler, run as a task.

They run just as for a plain call, but in an asyncio task of their own. When the call has passed the
middleware and reaches the handler, the task is stored and the client is answered with it. So what
middleware refuses never becomes a task, and middleware still sees the handler's real result.
"""

import asyncio
import time
from contextlib import suppress

from ....core.connection import ConnectionState
from ....core.message import Ending
from ....core.tasks.requests import TASK_LIMIT, Reply, related_to
from ....core.tasks.status import STATUS_NOTIFICATION
from ....core.tasks.table import STATUS_MESSAGE_LENGTH
from ....core.tasks.task import Task, creation_result, describe
from ....core.violation import LocalProtocolError
from ....core.vocabulary import MODERN_VERSIONS, Json, member
from ....core.wire import encode
from ...driver import first_of
from ..call import Call, Handler
from .job import Job, Jobs, no_room, reply_to, result_or_raise
from .keeper import new_task_id

_TOOL_NAME_LENGTH = 128


def require_storable(result: Json) -> Json:
    """Raise now for what could not be sent to the client later."""
    if not isinstance(result, dict) or result.get("resultType", "complete") != "complete":
        raise TypeError("A task's result is a dict, and not input_required. To ask, use call.ask.")
    encode(result)
    return result


class TaskJob(Job):
    def __init__(self, jobs: Jobs, call: Call, is_required: bool) -> None:
        super().__init__(jobs, call)
        self._may_stay_plain = call._is_modern and not is_required
        self._created: asyncio.Future[Task] = asyncio.get_running_loop().create_future()
        self._is_answered = asyncio.Event()
        self._status_message: str | None = None

    async def serve(self, proceed: Handler) -> Json:
        """What to answer the call with: the task, or whatever ended the call before it had one."""
        self._call._task_job = self
        self.handler = asyncio.create_task(self._run_handler(proceed))
        try:
            await first_of(self.handler, self._created)
            if not self._created.done():
                reply: Reply = self.handler.result()
                if reply.result is None or self._call._is_modern:
                    return result_or_raise(reply)
                await self._create()  # Middleware has the result, but the client asked for a task.
            return creation_result(self._created.result())
        except asyncio.CancelledError:
            self._stop_handler()
            raise
        finally:
            self._is_answered.set()

    # What `Call` uses.

    @property
    def task_id(self) -> str | None:
        return None if self._task is None else self._task.id

    async def begin(self) -> None:
        if self._task is None:
            await self._create()
        if self._task is not None:
            await self._is_answered.wait()  # Nothing about the task may overtake its id.

    def hand_over(self) -> None:
        self.is_handed_over = True

    def progress(self, report: Json) -> None:
        """The message also becomes the task's status message: the extension has no progress."""
        pending = self._call._request._pending
        if self._task is not None and pending.ending is Ending.TASK and not self._is_stopped:
            params = related_to(self._task.id, {"progressToken": pending.token, **report})
            self._notify("notifications/progress", params)
        if "message" in report:
            self._status_message = report["message"][:STATUS_MESSAGE_LENGTH]
            self._changed.set()

    # The task's beginning and end.

    async def _create(self) -> None:
        call, options, now = self._call, self._keeper.options, time.time()
        wanted = None if call._is_modern else member(call._request.params, "task").get("ttl")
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
        if await self._jobs.create(task, call, self.handler):
            self._task = task
            self._keep_receipt()
            self._created.set_result(task)
            self._jobs.start(self, self._supervise())
        elif not self._may_stay_plain:
            refusal = no_room()
            if call._receipt is not None:
                call._receipt.end("refused", refusal.code, TASK_LIMIT.id)
            raise refusal

    async def _run_handler(self, proceed: Handler) -> Reply:
        reply = None
        try:
            result = await proceed(self._call)
            if self._task is not None and not self._call._is_modern:
                await self._call._driver.store_session_data()
            is_final = self._task is not None or not self._call._is_modern
            reply = Reply(require_storable(result) if is_final else result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self.handler.cancelling():
                raise
            reply = reply_to(error, self._call)
        finally:
            self.end(reply)
        return reply

    async def _supervise(self) -> None:
        # In 2025-11-25 the task goes on reporting to the session that began it.
        release = None if self._call._is_modern else self._call._driver.keep_session_live()
        try:
            await self._is_answered.wait()
            await self._keep_in_step()
        finally:
            if release is not None:
                release()
        await asyncio.wait([self.handler])

    def _write(self, task: Task | None) -> Task | None:
        if task and not task.has_ended and self._status_message not in (None, task.status_message):
            task.status_message, task.updated_at = self._status_message, time.time()
        return super()._write(task)

    def _read(self, task: Task) -> None:
        if (
            self._task
            and task.status is not self._task.status
            and task.version not in MODERN_VERSIONS
        ):
            with suppress(LocalProtocolError):  # The client has been told of a later status.
                self._notify(STATUS_NOTIFICATION, describe(task))
        super()._read(task)

    def _notify(self, method: str, params: Json) -> None:
        driver = self._call._driver
        if driver.dispatcher.state is not ConnectionState.CLOSED:
            driver.dispatcher.notify(method, params)
            driver.wake()
