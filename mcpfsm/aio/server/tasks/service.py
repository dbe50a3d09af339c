"""All that a `Server` with tasks gains: a layer around its calls, and handlers for `tasks/*`."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from ....core.methods import TASKS_CAPABILITY
from ....core.tasks import requests
from ....core.tasks.requests import TASK_LIMIT, Reply, TaskSupport
from ....core.tasks.task import Task, describe
from ....core.violation import LocalProtocolError
from ....core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, TASKS_VERSION, Json, member
from ...driver import CANCEL_GRACE, logger
from ...errors import ConnectionClosed, RpcError
from ..call import Call, Handler
from .job import Job, error_of, owner_of, require_storable, result_or_raise, store_outcome
from .keeper import POLL_SECONDS, TaskKeeper, is_task_id, seconds_left, wait_for_change
from .options import TaskOptions
from .store import MemoryTaskStore, NoRoom, TaskStore

_PAGE_SIZE = 50


class TaskService:
    """`support` is that of every tool, or of each by name. `redis` gives the transport's URL."""

    capabilities = (
        ("tasks", "list"),
        ("tasks", "cancel"),
        ("tasks", "requests", "tools", "call"),
        TASKS_CAPABILITY,
    )

    def __init__(
        self,
        support: TaskSupport | Mapping[str, TaskSupport],
        options: TaskOptions | None,
        server_name: str,
        redis: Callable[[], str | None],
    ) -> None:
        for each in support.values() if isinstance(support, Mapping) else [support]:
            if each not in ("optional", "required", "forbidden"):
                raise ValueError(f'as_task is "optional" or "required" for a tool, not {each!r}.')
        self._support, self._name, self._redis = support, server_name, redis
        self._keeper = TaskKeeper(options or TaskOptions(), self._new_store)
        if options is not None and options.redis is not None:
            self._new_store()  # This reports a bad URL at once.
        self._jobs: set[Job] = set()
        self.handlers: Mapping[str, Handler] = dict.fromkeys(
            ("tasks/get", "tasks/update", "tasks/cancel", "tasks/result", "tasks/list"), self._serve
        )

    async def outermost_layer(self, call: Call, proceed: Handler) -> Json:
        if call.method == "tools/list" and call.version == TASKS_VERSION:
            return self._with_task_support(await proceed(call))
        if call.method != "tools/call":
            return await proceed(call)
        tool = call.params.get("name")
        support = self._support_of(tool)
        is_wanted = requests.wants_task(call.version, call.params, call.client_capabilities)
        if error := requests.support_error(support, call.version, is_wanted, tool):
            raise RpcError(**error)
        if support == "forbidden" or not is_wanted:
            return await proceed(call)
        return await Job(self._keeper, self._jobs, call, support == "required").serve(proceed)

    def around_handler(self, handle: Handler) -> Handler:
        async def begin_then_handle(call: Call) -> Json:
            if isinstance(call._job, Job):
                await call._job.begin()
            return await handle(call)

        return begin_then_handle

    async def finish(self, task_id: str, outcome: Json | RpcError) -> bool:
        reply = Reply(error=error_of(outcome)) if isinstance(outcome, RpcError) else Reply(outcome)
        require_storable(reply)
        return is_task_id(task_id) and await store_outcome(self._keeper, task_id, reply)

    async def stop(self, timeout: float) -> None:
        """Fail the tasks that still run. It is worth waiting only if another worker can answer."""
        if self._jobs and self._keeper.store.is_shared:
            await asyncio.wait([job.supervisor for job in self._jobs], timeout=timeout)
        await asyncio.gather(*(job.abandon() for job in self._jobs))
        if self._jobs:
            supervisors = [job.supervisor for job in self._jobs]
            if stuck := (await asyncio.wait(supervisors, timeout=CANCEL_GRACE))[1]:
                logger.warning("Left %d tasks behind that did not end when told to.", len(stuck))
                for supervisor in stuck:
                    supervisor.cancel()
                await asyncio.wait(stuck)
        await self._keeper.close()

    def _new_store(self) -> TaskStore:
        options = self._keeper.options
        if (url := options.redis or self._redis()) is None:
            return MemoryTaskStore(options)
        from ...http.redis.tasks import RedisTaskStore

        return RedisTaskStore(url, self._name, options)

    def _support_of(self, tool: object) -> TaskSupport:
        if not isinstance(self._support, Mapping):
            return self._support
        return self._support.get(tool, "forbidden") if isinstance(tool, str) else "forbidden"

    def _with_task_support(self, page: Json) -> Json:
        """A client of 2025-11-25 asks for a task only where the tool's listing allows one."""
        if not isinstance(page, dict) or not isinstance(page.get("tools"), list | tuple):
            return page
        tools = []
        for tool in page["tools"]:
            support = self._support_of(tool.get("name"))
            execution = {**member(tool, "execution"), "taskSupport": support}
            is_default = support == "forbidden" and "execution" not in tool
            tools.append(tool if is_default else {**tool, "execution": execution})
        return {**page, "tools": tools}

    # The requests about tasks.

    async def _serve(self, call: Call) -> Json:
        try:
            if call.method == "tasks/list":
                return await self._list(call)
            task_id = call.params.get("taskId")
            if not (isinstance(task_id, str) and is_task_id(task_id)):
                return result_or_raise(self._reply(call, None))
            if call.method == "tasks/result":
                return result_or_raise(await self._wait_for_outcome(call, task_id))
            return result_or_raise(
                await self._keeper.change(task_id, lambda task: self._reply(call, task))
            )
        except NoRoom as error:
            raise RpcError(**TASK_LIMIT.error(str(error))) from None
        except ConnectionError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error

    def _reply(self, call: Call, task: Task | None) -> Reply:
        if task is not None and not requests.is_visible(task, call.version, call.principal):
            task = None
        return requests.serve(self._keeper.lifecycle, task, call.method, call.params, time.time())

    async def _list(self, call: Call) -> Json:
        """In the order of the ids, so that the last one of a page is its cursor."""
        cursor, owner = call.params.get("cursor"), owner_of(call)
        if cursor is not None and not is_task_id(cursor):
            raise RpcError(INVALID_PARAMS, "The cursor is none that this server gave.")
        assert owner is not None
        ids = sorted(await self._keeper.store.ids_of(owner))
        listed: list[Json] = []
        for task_id in (each for each in ids if each > (cursor or "")):
            task = await self._keeper.read(task_id)
            if task is None or not requests.is_visible(task, call.version, call.principal):
                continue
            if len(listed) == _PAGE_SIZE:
                return {"tasks": listed, "nextCursor": listed[-1]["taskId"]}
            listed.append(describe(task))
        return {"tasks": listed}

    async def _wait_for_outcome(self, call: Call, task_id: str) -> Reply:
        """Meanwhile, put the task's questions to the client, whichever worker runs its handler."""
        asking: dict[str, asyncio.Task[None]] = {}
        try:
            with self._keeper.watching(task_id) as changed:
                while True:
                    task = await self._keeper.read(task_id)
                    if (reply := self._reply(call, task)) != Reply() or task is None:
                        return reply
                    for key in asking.keys() - task.questions.keys():
                        asking.pop(key).cancel()
                    for key in (key for key in task.questions if key not in asking):
                        asking[key] = asyncio.create_task(self._put_question(call, task, key))
                    await wait_for_change(task, changed)
        finally:
            for each in asking.values():
                each.cancel()

    async def _put_question(self, call: Call, task: Task, key: str) -> None:
        question = task.questions[key]
        marked = {**question, "params": requests.related_to(task.id, member(question, "params"))}
        timeout = max(seconds_left(task), POLL_SECONDS)  # A user has as long as the task does.
        try:
            answer = {"result": (await call._ask_by_request({key: marked}, timeout))[key]}
        except RpcError as error:
            if isinstance(error.__cause__, ConnectionClosed | LocalProtocolError):
                return  # It stays open, for a session that can answer.
            answer = {"error": error_of(error)}
        try:
            await self._store_answer(task.id, key, answer)
        except NoRoom as error:
            with suppress(NoRoom):
                await self._store_answer(task.id, key, {"error": TASK_LIMIT.error(str(error))})

    async def _store_answer(self, task_id: str, key: str, answer: Json) -> None:
        """The client will not send it again, so this outlasts an outage of the store."""
        fire = partial(self._keeper.fire, "answer", argument=(key, answer))
        while True:
            with suppress(ConnectionError):
                await self._keeper.change(task_id, fire)
                return
            await asyncio.sleep(POLL_SECONDS)
