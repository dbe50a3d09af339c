"""Following a task that a server runs, in either wire form."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from ...core.methods import TASKS_CAPABILITY
from ...core.tasks.status import FINAL, TaskStatus, poll_interval_key
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    INTERNAL_ERROR,
    META_CAPABILITIES,
    MODERN,
    Json,
    is_integer,
    member,
    with_meta,
)
from ...core.wire import quote
from ..capabilities import declaring, merged
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from .driver import RequestHandler

#: One request, from its method, its params and its timeout.
Send: TypeAlias = Callable[[str, Json, float | None], Awaitable[Json]]

_DEFAULT_POLL_MS, _SHORTEST_POLL_MS, _LONGEST_POLL_MS = 1000, 10, 3_600_000
#: A task outlives a worker's restart or a store's outage, so one failure does not end the wait.
_ATTEMPTS = 4
#: Giving up on `tasks/result` withdraws the question that the user may be answering.
_RESULT_SECONDS = 600
_CANCEL_SECONDS = 1


def declaring_tasks(params: Json | None, capabilities: Json) -> Json:
    """The params of a 2026-07-28 request from a client with `capabilities` and the extension."""
    declared = merged(declaring([TASKS_CAPABILITY]), capabilities)
    return with_meta(params, {META_CAPABILITIES: declared})


def _is_permanent(error: Exception) -> bool:
    """Whether sending the same request again would only get the same error."""
    return isinstance(error, RpcError) and error.code != INTERNAL_ERROR


class RemoteTask:
    """A task on the server, as it was when last heard of. `Client.start_task` gives one.

    If the server answered the call at once, `id` is `None` and the task is completed.
    """

    def __init__(
        self,
        send: Send,
        answer: RequestHandler,
        version: str,
        created: Json,
        result: Json | None = None,
    ) -> None:
        self._send, self._answer, self._version = send, answer, version
        self._last_report, self._result = created, result
        self.id: str | None = created.get("taskId")
        self.status: TaskStatus = TaskStatus.completed
        if result is None:
            self._take_report(created)
        self._next_poll = asyncio.get_running_loop().time() + self.poll_interval
        #: The keys of the questions that have been answered, which a poll may still show.
        self._answered: set[str] = set()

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
            self._take_report(await self._request("tasks/get"))
            self._next_poll = asyncio.get_running_loop().time() + self.poll_interval
        return self.status

    async def cancel(self) -> None:
        """Ask the server to stop the task. One that has ended is left as it is."""
        if self.status in FINAL:
            return
        try:
            reply = await self._request("tasks/cancel")
        except RpcError:
            if self._version == MODERN or await self.poll() not in FINAL:
                raise
        else:
            if self._version != MODERN:
                self._take_report(reply)

    async def result(self) -> Json:
        """Wait for the task to end, keeping the poll interval and answering its questions.

        Raises `RpcError` if it ends with an error or is cancelled. If you stop waiting, it runs on.
        """
        if self._result is None:
            follow = self._follow_by_polling if self._version == MODERN else self._follow_to_result
            self._result = await follow()
        return self._result

    async def _result_or_cancel(self, timeout: float) -> Json:
        """For a caller that never sees the task, and so could not cancel it."""
        try:
            async with asyncio.timeout(timeout) as waiting:
                return await self.result()
        except BaseException as error:
            if self.status not in FINAL and not isinstance(error, GeneratorExit):
                with suppress(RpcError, RequestTimeout, ConnectionClosed, LocalProtocolError):
                    await self._request("tasks/cancel", _CANCEL_SECONDS)
            if isinstance(error, TimeoutError) and waiting.expired():
                raise RequestTimeout("tools/call: its task did not end in time") from None
            if isinstance(error, ConnectionClosed):
                error.may_have_run = True  # Only a poll may have gone unsent.
            raise

    async def _request(self, method: str, timeout: float | None = None, **more: Json) -> Json:
        return await self._send(method, {"taskId": self.id, **more}, timeout)

    def _take_report(self, task: Json) -> None:
        if not isinstance(self.id, str) or task.get("status") not in tuple(TaskStatus):
            raise RpcError(INTERNAL_ERROR, f"The server showed an invalid task: {quote(task)}.")
        self._last_report, self.status = task, TaskStatus(task["status"])

    def _seconds_to_poll(self) -> float:
        return self._next_poll - asyncio.get_running_loop().time()

    async def _retrying(self, send: Callable[[], Awaitable[object]]) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await send()
                return
            except (RpcError, RequestTimeout, ConnectionClosed) as error:
                if _is_permanent(error) or not attempts_left:
                    raise
            await asyncio.sleep(self.poll_interval)

    async def _follow_to_result(self) -> Json:
        """In 2025-11-25 the questions come as requests, while `tasks/result` is open."""
        failures = 0
        while self.status is not TaskStatus.cancelled:
            if self.status is not TaskStatus.working:
                try:
                    result = await self._request("tasks/result", _RESULT_SECONDS)
                except RequestTimeout:
                    pass
                except (RpcError, ConnectionClosed) as error:
                    # An error is the outcome only of a task that has failed, which a poll shows.
                    is_outcome = isinstance(error, RpcError) and self.status is TaskStatus.failed
                    failures += 1
                    if is_outcome or _is_permanent(error) or failures == _ATTEMPTS:
                        raise
                else:
                    has_failed = result.get("isError") is True
                    self.status = TaskStatus.failed if has_failed else TaskStatus.completed
                    return result
            await asyncio.sleep(self._seconds_to_poll())
            await self._retrying(self.poll)
        raise self._error()

    async def _follow_by_polling(self) -> Json:
        """Polling goes on while a question is being answered, since the server may withdraw it."""
        answering: dict[str, asyncio.Task[None]] = {}
        try:
            if self.status in FINAL and not self._last_report.keys() & {"result", "error"}:
                await self._retrying(self.poll)  # The result of a creation has no outcome.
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
                await self._retrying(self.poll)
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
        await self._retrying(partial(self._request, "tasks/update", inputResponses={key: answer}))
        self._answered.add(key)

    def _error(self) -> RpcError:
        error = member(self._last_report, "error")
        if is_integer(error.get("code")) and isinstance(error.get("message"), str):
            return RpcError(error["code"], error["message"], error.get("data"))
        if self.status is TaskStatus.cancelled:
            return RpcError(INTERNAL_ERROR, "The task was cancelled.")
        return RpcError(INTERNAL_ERROR, f"The task is {self.status}, but has no valid outcome.")
