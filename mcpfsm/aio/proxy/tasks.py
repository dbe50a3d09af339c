"""The tasks that the server has given to hosts: whose each one is, and what it keeps alive.

A remote server takes all of the proxy's callers for one, so it would show each the others' tasks.
So a caller may reach only the tasks that the proxy has seen made for the same principal.
"""

import asyncio
from contextlib import ExitStack

from attrs import Factory, define

from ...core.tasks.status import FINAL, created_task, ttl_key
from ...core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, MODERN, Json
from ..errors import RpcError
from ..server.call import Call
from ..server.tasks.claims import TaskClaims
from .owner import ProcessOwner
from .owners import Owners

#: For each principal. Past this, the task that was heard of longest ago is forgotten.
MOST_TASKS = 10_000
#: How long a task that names no `ttl` is remembered after it was last heard of.
_UNLIMITED_SECONDS = 24 * 3600
_LONGEST_TTL_MS = 2**40
_MOST_PAGES = 1000


@define
class _Task:
    session_id: str
    owner: ProcessOwner
    expiry: asyncio.TimerHandle
    #: False if two of the principal's processes gave this id, so it does not say which is meant.
    is_unique: bool


@define
class Tasks:
    _owners: Owners
    #: On stdio every task is the one host's, even one from before the proxy started.
    _has_one_host: bool
    _claims: TaskClaims
    _by_principal: dict[str | None, dict[str, _Task]] = Factory(dict)

    async def serve(self, call: Call) -> Json:
        """Pass on a `tasks/*` request. Another's task gets the same words as an unknown one."""
        if call.method == "tasks/list" and not self._has_one_host:
            return await self._list(call)
        task = self._find(call, task_id := call.params.get("taskId"))
        if not (task or self._has_one_host or await self._claims.has(call, task_id)):
            raise RpcError(INVALID_PARAMS, "There is no such task.")
        owner = self._owners.of_call(call, task.session_id if task and task.is_unique else None)
        return await owner.forward(call, lambda result: self._note_report(call, result))

    def note_result(self, owner: ProcessOwner, call: Call, result: Json) -> ExitStack | None:
        """If `result` gives a new task, return what is closed when that task has ended."""
        if not (created := created_task(result, call.version)) or "taskId" not in created:
            return None
        task_id, seconds = str(created["taskId"]), _seconds_to_keep(call, created)
        is_unique = not self._forget(call.principal, task_id)
        tasks = self._by_principal.setdefault(call.principal, {})
        expiry = self._expiry(call, task_id, seconds)
        tasks[task_id] = _Task(call.session.id, owner, expiry, is_unique)
        if len(tasks) > MOST_TASKS:
            self._forget(call.principal, next(iter(tasks)))
        self._claims.add(call, task_id, seconds)
        running = owner.running_tasks[task_id] = ExitStack()
        if call.version != MODERN:
            running.callback(call.peer.keep_session_live())
        return running

    def close(self) -> None:
        for principal, tasks in list(self._by_principal.items()):
            for task_id in list(tasks):
                self._forget(principal, task_id)

    def _note_report(self, call: Call, result: Json) -> None:
        if task := self._find(call, task_id := call.params.get("taskId", "")):
            tasks = self._by_principal[call.principal]
            tasks[task_id] = tasks.pop(task_id)
            if call.method == "tasks/get":
                task.expiry.cancel()
                task.expiry = self._expiry(call, task_id, _seconds_to_keep(call, result))
            if call.method in ("tasks/result", "tasks/cancel") or result.get("status") in FINAL:
                task.owner.running_tasks.pop(task_id, ExitStack()).close()

    def _expiry(self, call: Call, task_id: str, seconds: float) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(seconds, self._forget, call.principal, task_id)

    def _find(self, call: Call, task_id: object) -> _Task | None:
        tasks = self._by_principal.get(call.principal, {})
        return tasks.get(task_id) if isinstance(task_id, str) else None

    async def _list(self, call: Call) -> Json:
        """All of the server's pages as one, since a cursor may be the id of another's task."""
        owner, visible = self._owners.of_call(call), list[Json]()
        for _ in range(_MOST_PAGES):
            page = await owner.forward(call, lambda page: None)
            listed = page["tasks"] if isinstance(page.get("tasks"), list) else []
            visible += [each for each in listed if await self._may_list(call, each)]
            if page.get("nextCursor") is None:
                return page | {"tasks": visible}
            call.params = call.params | {"cursor": page["nextCursor"]}
        raise RpcError(INTERNAL_ERROR, f"The server lists more than {_MOST_PAGES} pages of tasks.")

    async def _may_list(self, call: Call, listed: object) -> bool:
        task_id = listed.get("taskId") if isinstance(listed, dict) else None
        if task := self._find(call, task_id):  # With no principal, only a session tells whose.
            return bool(call.principal) or task.session_id == call.session.id
        return bool(call.principal) and await self._claims.has(call, task_id)

    def _forget(self, principal: str | None, task_id: str) -> bool:
        """Whether the task was known."""
        tasks = self._by_principal.get(principal, {})
        if task := tasks.pop(task_id, None):
            task.expiry.cancel()
            task.owner.running_tasks.pop(task_id, ExitStack()).close()
            if not tasks:
                del self._by_principal[principal]
        return task is not None


def _seconds_to_keep(call: Call, report: Json) -> float:
    ttl = report.get(ttl_key(call.version))
    is_limited = isinstance(ttl, int | float) and 0 < ttl < _LONGEST_TTL_MS
    return ttl / 1000 if ttl and is_limited else _UNLIMITED_SECONDS
