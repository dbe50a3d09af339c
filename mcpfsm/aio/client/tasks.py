"""Following a task that a server runs, in either wire form."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from ...core.backoff import Backoff
from ...core.methods import TASKS_CAPABILITY
from ...core.tasks.status import FINAL, TaskStatus, poll_interval_key
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    INTERNAL_ERROR,
    META_CAPABILITIES,
    MODERN_VERSIONS,
    Json,
    is_integer,
    member,
    with_meta,
)
from ...core.wire import quote
from ..capabilities import declaring, merged
from ..errors import (
    ConnectionClosed,
    RequestError,
    RequestTimeout,
    RpcError,
    is_lasting,
    retry_after,
)
from .requests import Requests

#: One request, from its method, its params and its timeout.
Send: TypeAlias = Callable[[str, Json, float | None], Awaitable[Json]]

_DEFAULT_POLL_MS, _SHORTEST_POLL_MS, _LONGEST_POLL_MS = 1000, 10, 3_600_000
_LONGEST_PAUSE_SECONDS = 10
#: Giving up on `tasks/result` withdraws the question that the user may be answering.
_RESULT_SECONDS = 600
#: How long a caller that gives up waits for the task's cancel. The client then goes on alone.
_CANCEL_SECONDS = 1


def declaring_tasks(params: Json | None, capabilities: Json) -> Json:
    """The params of a 2026-07-28 request from a client with `capabilities` and the extension."""
    declared = merged(declaring([TASKS_CAPABILITY]), capabilities)
    return with_meta(params, {META_CAPABILITIES: declared})


class RemoteTask:
    """A task on the server, as it was when last heard of. `Client.start_task` gives one.

    If the server answered the call at once, `id` is `None` and the task is completed.
    """

    def __init__(
        self, send: Send, requests: Requests, created: Json, result: Json | None = None
    ) -> None:
        self._send, self._answer, self._link = send, requests.answer_if_allowed, requests.link
        self._version = self._link.driver.agreement.version
        self._last_report, self._result = created, result
        self.id: str | None = created.get("taskId")
        self.status: TaskStatus = TaskStatus.completed
        if result is None:
            self._take_report(created)
        self._next_poll = asyncio.get_running_loop().time() + self.poll_interval
        #: The keys of the questions that have been answered, which a poll may still show.
        self._answered: set[str] = set()
        #: The failure of the latest request about the task, until another succeeds.
        self._last_failure: RequestError | None = None
        #: When the server's last `Retry-After` runs out.
        self._quiet_until = 0.0

    @property
    def status_message(self) -> str | None:
        message = self._last_report.get("statusMessage")
        return message if isinstance(message, str) else None

    @property
    def poll_interval(self) -> float:
        """How many seconds the server wants between polls."""
        wanted = self._last_report.get(poll_interval_key(self._version))
        wanted = wanted if isinstance(wanted, int | float) else _DEFAULT_POLL_MS
        return min(max(wanted, _SHORTEST_POLL_MS), _LONGEST_POLL_MS) / 1000

    async def poll(self) -> TaskStatus:
        """Ask the server now, and return the status."""
        if self._result is None:
            with self._naming_task():
                self._take_poll(await self._request("tasks/get"))
        return self.status

    async def cancel(self) -> None:
        """Ask the server to stop the task. One that has ended is left as it is."""
        if self.status in FINAL:
            return
        with self._naming_task():
            try:
                reply = await self._request("tasks/cancel")
            except RpcError:
                if self._version in MODERN_VERSIONS or await self.poll() not in FINAL:
                    raise
            else:
                if self._version not in MODERN_VERSIONS:
                    self._take_report(reply)

    async def result(self) -> Json:
        """Wait for the task to end, keeping the poll interval and answering its questions.

        Raises `RpcError` if it ends with an error or is cancelled. If you stop waiting, it runs on.
        A task outlives a worker's restart or a store's outage, so a request that fails for such a
        reason is sent again, for as long as the client is open.
        """
        if self._result is None:
            follow = (
                self._follow_by_polling
                if self._version in MODERN_VERSIONS
                else self._follow_to_result
            )
            with self._naming_task():
                self._result = await follow()
        return self._result

    async def _result_or_cancel(self, timeout: float) -> Json:
        """For a caller that never sees the task, and so could not cancel it."""
        with self._naming_task():
            try:
                async with asyncio.timeout(timeout) as waiting:
                    return await self.result()
            except BaseException as error:
                last_failure = self._last_failure
                if self.status not in FINAL and not isinstance(error, GeneratorExit):
                    cancelling = self._link.start_task(self._abandon(), cancel_on_close=True)
                    await asyncio.wait([cancelling], timeout=_CANCEL_SECONDS)
                if isinstance(error, TimeoutError) and waiting.expired():
                    raise RequestTimeout(
                        "tools/call: its task did not end in time"
                    ) from last_failure
                if isinstance(error, LocalProtocolError):  # That class means "nothing was sent".
                    raise ConnectionClosed(f"the task cannot be followed: {error}") from error
                raise

    async def _abandon(self) -> None:
        with suppress(RequestError, LocalProtocolError, TimeoutError):
            async with asyncio.timeout(self._link.config.request_timeout):
                await self._request_with_retries("tasks/cancel")

    @contextmanager
    def _naming_task(self) -> Iterator[None]:
        """Whatever became of a request about the task, the call that made the task has run."""
        try:
            yield
        except RequestError as error:
            error.task_id = self.id
            error.note_earlier_run()
            raise
        except LocalProtocolError as error:
            error.add_note(f"It was about the task {self.id!r}.")
            raise

    async def _request(self, method: str, timeout: float | None = None, **more: Json) -> Json:
        return await self._send(method, {"taskId": self.id, **more}, timeout)

    async def _request_with_retries(self, method: str, **more: Json) -> Json:
        """Send a request until it succeeds, or fails in a way that trying again would not mend."""
        backoff = self._new_backoff()
        while True:
            if (quiet := self._quiet_until - asyncio.get_running_loop().time()) > 0:
                await asyncio.sleep(quiet)
            try:
                reply = await self._request(method, None, **more)
            except RequestError as error:
                await self._pause_or_raise(error, backoff)
            else:
                self._last_failure = None
                return reply

    def _new_backoff(self) -> Backoff:
        return Backoff(self.poll_interval, max(self.poll_interval, _LONGEST_PAUSE_SECONDS))

    async def _pause_or_raise(self, error: RequestError, backoff: Backoff) -> None:
        if not self._link.is_open or is_lasting(error):
            raise error
        now = asyncio.get_running_loop().time()
        asked = retry_after(error)
        self._last_failure, self._quiet_until = error, max(self._quiet_until, now + (asked or 0))
        await asyncio.sleep(backoff.next_pause(now, asked))

    def _take_poll(self, task: Json) -> None:
        self._take_report(task)
        self._next_poll = asyncio.get_running_loop().time() + self.poll_interval

    def _take_report(self, task: Json) -> None:
        if not isinstance(self.id, str) or task.get("status") not in tuple(TaskStatus):
            raise RpcError(INTERNAL_ERROR, f"The server showed an invalid task: {quote(task)}.")
        self._last_report, self.status = task, TaskStatus(task["status"])

    def _seconds_to_poll(self) -> float:
        return self._next_poll - asyncio.get_running_loop().time()

    async def _follow_to_result(self) -> Json:
        """In 2025-11-25 the questions come as requests, while `tasks/result` is open."""
        backoff, last_error = self._new_backoff(), None
        while self.status is not TaskStatus.cancelled:
            if self.status is not TaskStatus.working:
                try:
                    result = await self._request("tasks/result", _RESULT_SECONDS)
                except RequestTimeout:
                    pass
                except RequestError as error:
                    # An internal error is the task's outcome, and not an outage, if it comes
                    # again after a poll has shown that the task failed.
                    is_repeat = isinstance(error, RpcError) and error.args == last_error
                    if is_repeat and self.status is TaskStatus.failed:
                        raise
                    last_error = error.args
                    await self._pause_or_raise(error, backoff)
                else:
                    has_failed = result.get("isError") is True
                    self.status = TaskStatus.failed if has_failed else TaskStatus.completed
                    return result
            await asyncio.sleep(self._seconds_to_poll())
            self._take_poll(await self._request_with_retries("tasks/get"))
        raise self._error()

    async def _follow_by_polling(self) -> Json:
        """Polling goes on while a question is being answered, since the server may withdraw it."""
        answering: dict[str, asyncio.Task[None]] = {}
        try:
            if self.status in FINAL and not self._last_report.keys() & {"result", "error"}:
                # The result of a creation has no outcome.
                self._take_poll(await self._request_with_retries("tasks/get"))
            while self.status not in FINAL:
                questions = member(self._last_report, "inputRequests")
                self._answered &= questions.keys()
                for key in answering.keys() - questions.keys():
                    answering.pop(key).cancel()
                for key in questions:
                    if key not in answering and key not in self._answered:
                        reply = self._reply(key, member(questions, key))
                        answering[key] = asyncio.create_task(reply)
                await self._wait_to_poll(list(answering.values()))
                self._take_poll(await self._request_with_retries("tasks/get"))
        finally:
            for each in answering.values():
                each.cancel()
        result = self._last_report.get("result")
        if self.status is TaskStatus.completed and isinstance(result, dict):
            return result
        raise self._error()

    async def _wait_to_poll(self, answering: list[asyncio.Task[None]]) -> None:
        """Raises what an answer raised."""
        if answering:
            until = asyncio.FIRST_EXCEPTION
            done, _ = await asyncio.wait(
                answering, timeout=self._seconds_to_poll(), return_when=until
            )
            await asyncio.gather(*done)
        await asyncio.sleep(self._seconds_to_poll())

    async def _reply(self, key: str, question: Json) -> None:
        answer = await self._answer(str(question.get("method")), member(question, "params"))
        await self._request_with_retries("tasks/update", inputResponses={key: answer})
        self._answered.add(key)

    def _error(self) -> RpcError:
        error = member(self._last_report, "error")
        if is_integer(error.get("code")) and isinstance(error.get("message"), str):
            return RpcError(error["code"], error["message"], error.get("data"))
        if self.status is TaskStatus.cancelled:
            return RpcError(INTERNAL_ERROR, "The task was cancelled.")
        return RpcError(INTERNAL_ERROR, f"The task is {self.status}, but has no valid outcome.")
