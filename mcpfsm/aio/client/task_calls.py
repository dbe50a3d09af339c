"""Calling the tools of a server that has tasks. A client imports this only for such a server."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

from attrs import frozen

from ...core.tasks.status import TaskStatus, created_task
from ...core.vocabulary import METHOD_NOT_FOUND, MODERN, Json, member
from ..errors import RpcError
from .driver import ClientDriver
from .requests import OnProgress, Requests
from .tasks import RemoteTask, declaring_tasks

#: The tools whose task support is remembered, for a server whose list never ends.
_MOST_TOOLS = 100_000


@frozen
class TaskCalls:
    requests: Requests

    async def follow(
        self, method: str, params: Json | None, timeout: float | None, on_progress: OnProgress
    ) -> Json:
        """The final result. In 2025-11-25, a caller that asks for a task itself is given that."""
        if method != "tools/call" or (not self._driver.is_modern and "task" in (params or {})):
            return await self.send(method, params, timeout, on_progress)
        if await self._support(params, timeout) != "required":
            try:
                result = await self.send(method, params, timeout, on_progress)
            except RpcError as error:
                if error.code != METHOD_NOT_FOUND:
                    raise
                self._driver.task_support = None  # The list may have changed unannounced.
                if await self._support(params, timeout) != "required":
                    raise
            else:
                return await self._outcome(result, timeout) if self._driver.is_modern else result
        # Progress goes on after the response, so it needs a token that outlasts the request's id.
        token, params = f"task-{secrets.token_hex(8)}", {**(params or {}), "task": {}}
        watchers = self._driver.watchers
        if on_progress is not None:
            watchers[token] = on_progress
            params["_meta"] = {**member(params, "_meta"), "progressToken": token}
        try:
            return await self._outcome(await self.send(method, params, timeout), timeout)
        finally:
            watchers.pop(token, None)

    async def start(self, params: Json | None, timeout: float | None) -> RemoteTask:
        if await self._support(params, timeout) is not None:
            params = {"task": {}, **(params or {})}
        result = await self.send("tools/call", params, timeout)
        if (created := created_task(result, self._driver.agreement.version)) is None:
            return RemoteTask(self.send, self.requests, {}, result)
        return RemoteTask(self.send, self.requests, created)

    async def resume(self, task_id: str) -> RemoteTask:
        await self.requests.link.ready("tasks/get")  # A client that is opening has no revision yet.
        unknown_yet = {"taskId": task_id, "status": TaskStatus.working}
        task = RemoteTask(self.send, self.requests, unknown_yet)
        await task.poll()
        return task

    async def send(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: OnProgress = None,
    ) -> Json:
        driver = self._driver
        if driver.is_modern and (driver.server_has_tasks or method != "tools/call"):
            params = declaring_tasks(params, driver.dispatcher.config.capabilities_in(MODERN))
        return await self.requests.send(method, params, timeout, on_progress)

    @property
    def _driver(self) -> ClientDriver:
        return self.requests.link.driver

    async def _outcome(self, result: Json, timeout: float | None) -> Json:
        if (created := created_task(result, self._driver.agreement.version)) is None:
            return result
        longest = timeout or self._driver.dispatcher.config.max_request_timeout
        return await RemoteTask(self.send, self.requests, created)._result_or_cancel(longest)

    async def _support(self, params: Json | None, timeout: float | None) -> str | None:
        """In 2025-11-25, only the list of tools says which of them may or must be a task."""
        driver, name = self._driver, (params or {}).get("name")
        if driver.is_modern or not (driver.server_has_tasks and isinstance(name, str)):
            return None
        if driver.task_support is None:
            found: dict[str, str] = {}
            with suppress(RpcError):  # A server need not let every caller list its tools.
                async for page in self.requests.tool_pages(timeout):
                    found.update(_task_support_in(page) if len(found) < _MOST_TOOLS else ())
            driver.task_support = found
        return driver.task_support.get(name)


def _task_support_in(page: Json) -> Iterator[tuple[str, str]]:
    tools = page.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            support = member(tool, "execution").get("taskSupport")
            if support in ("optional", "required"):
                yield tool["name"], support
