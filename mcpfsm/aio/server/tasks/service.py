"""All that a `Server` with tasks gains: a layer around its calls, and handlers for `tasks/*`."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ....core.methods import TASKS_CAPABILITY
from ....core.tasks import requests
from ....core.tasks.requests import TASK_LIMIT, Reply, TaskSupport
from ....core.tasks.task import ParkedCall, Task, describe
from ....core.violation import LocalProtocolError
from ....core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, TASKS_VERSION, Json, member
from ....core.wire import quote
from ...driver import logger
from ...errors import ConnectionClosed, RpcError
from ..call import Call, Handler
from .job import Jobs, error_of, fire_outcome, owner_of, result_or_raise
from .keeper import (
    POLL_SECONDS,
    TooLarge,
    despite_outage,
    is_task_id,
    seconds_left,
    wait_for_change,
)
from .task_job import TaskJob, require_storable

_PAGE_SIZE = 50


class TaskService:
    """`support` is that of every tool, or of each by name."""

    capabilities = (
        ("tasks", "list"),
        ("tasks", "cancel"),
        ("tasks", "requests", "tools", "call"),
        TASKS_CAPABILITY,
    )

    def __init__(self, support: TaskSupport | Mapping[str, TaskSupport], jobs: Jobs) -> None:
        for each in support.values() if isinstance(support, Mapping) else [support]:
            if each not in ("optional", "required", "forbidden"):
                raise ValueError(f'as_task is "optional" or "required" for a tool, not {each!r}.')
        self._support, self._jobs, self._keeper = support, jobs, jobs.keeper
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
        return await TaskJob(self._jobs, call, support == "required").serve(proceed)

    def around_handler(self, handle: Handler) -> Handler:
        async def begin_then_handle(call: Call) -> Json:
            if call._task_job is not None:
                await call._task_job.begin()
            return await handle(call)

        return begin_then_handle

    async def finish(self, task_id: str, outcome: Json | RpcError) -> bool:
        """End a task from outside its handler, and say whether `outcome` is now its outcome."""
        if isinstance(outcome, RpcError):
            reply = Reply(error=error_of(outcome))
        else:
            reply = Reply(require_storable(outcome))
        keeper = self._keeper

        def end(task: Task | None) -> bool | None:
            is_task = task is not None and not isinstance(task, ParkedCall)
            return fire_outcome(keeper, task, reply) if is_task else None

        try:
            is_taken = await keeper.change(task_id, end) if is_task_id(task_id) else None
        except TooLarge as error:
            logger.warning("A task failed: %s", error)
            reply = Reply(error=TASK_LIMIT.error(str(error)))
            await keeper.change(task_id, end)
            return False
        if is_taken is None and not (is_task_id(task_id) and await keeper.store.once_held(task_id)):
            where = "this server's Redis" if keeper.store.is_shared else "this process's memory"
            raise LookupError(
                f"There is no task {quote(task_id)} in {where}. Give every process the same server "
                "name and task_options=TaskOptions(redis=URL)."
            )
        return bool(is_taken)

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
        except TooLarge as error:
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
        changed = asyncio.Event()
        try:
            with self._keeper.watching(task_id, changed):
                while True:
                    task = await self._keeper.read(task_id)
                    if (reply := self._reply(call, task)) != Reply() or task is None:
                        return reply
                    for key in [key for key in asking if key not in task.questions]:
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
            await self._store_answer(task, key, answer)
        except TooLarge as error:
            with suppress(TooLarge):
                await self._store_answer(task, key, {"error": TASK_LIMIT.error(str(error))})

    async def _store_answer(self, task: Task, key: str, answer: Json) -> None:
        """The client will not send it again, so this outlasts an outage of the store."""
        fire = partial(self._keeper.fire, "answer", argument=(key, answer))
        await despite_outage(partial(self._keeper.change, task.id, fire), seconds_left(task))
