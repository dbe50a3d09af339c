"""The tasks that the server has given to hosts: whose each one is, and what it keeps alive.

A remote server takes all of the proxy's callers for one, so it would show each the others' tasks.
So a caller may reach only the tasks that the proxy has seen made for the same principal.
"""

import asyncio
from contextlib import ExitStack

from attrs import define

from ...core.tasks.status import FINAL, created_task, ttl_key
from ...core.vocabulary import INVALID_PARAMS, MODERN, Json
from ..errors import RpcError
from ..server.call import Call
from .owner import Owner

#: Of one principal. Past this, the one that was heard of longest ago is forgotten.
MOST_TASKS = 10_000
#: How long a task that names no `ttl` is remembered after it was last heard of.
_UNLIMITED_SECONDS = 24 * 3600
_LONGEST_TTL_MS = 2**40


@define
class _Task:
    session_id: str
    owner: Owner
    expiry: asyncio.TimerHandle


class Tasks:
    def __init__(self) -> None:
        self._by_principal: dict[str | None, dict[str, _Task]] = {}
        #: On stdio every task is the one host's, even one from before the proxy started.
        self.has_one_host = False

    def require_own(self, call: Call) -> None:
        """Another's task gets the same words as one that does not exist."""
        names_task = call.method.startswith("tasks/") and call.method != "tasks/list"
        if names_task and not (self.has_one_host or self._find(call, call.params.get("taskId"))):
            raise RpcError(INVALID_PARAMS, "There is no such task.")

    def note_result(self, owner: Owner, call: Call, result: Json) -> ExitStack | None:
        """If `result` gives a new task, return what is closed when that has ended."""
        if call.method == "tasks/list" and not self.has_one_host:
            listed = result.get("tasks")
            listed = listed if isinstance(listed, list) else []
            result["tasks"] = [each for each in listed if self._may_list(call, each)]
        elif call.method.startswith("tasks/"):
            self._note_report(call, result)
        elif (created := created_task(result, call.version)) and "taskId" in created:
            return self._add(owner, call, str(created["taskId"]), created)
        return None

    def close(self) -> None:
        for principal, tasks in list(self._by_principal.items()):
            for task_id in list(tasks):
                self._forget(principal, task_id)

    def _add(self, owner: Owner, call: Call, task_id: str, created: Json) -> ExitStack:
        self._forget(call.principal, task_id)
        tasks = self._by_principal.setdefault(call.principal, {})
        tasks[task_id] = _Task(call.session.id, owner, self._expiry(call, task_id, created))
        if len(tasks) > MOST_TASKS:
            self._forget(call.principal, next(iter(tasks)))
        running = owner.running_tasks[task_id] = ExitStack()
        if call.version != MODERN:
            running.callback(call.peer.keep_session_live())
        return running

    def _note_report(self, call: Call, result: Json) -> None:
        if task := self._find(call, task_id := call.params.get("taskId", "")):
            tasks = self._by_principal[call.principal]
            tasks[task_id] = tasks.pop(task_id)
            if call.method == "tasks/get":
                task.expiry.cancel()
                task.expiry = self._expiry(call, task_id, result)
            if call.method in ("tasks/result", "tasks/cancel") or result.get("status") in FINAL:
                task.owner.running_tasks.pop(task_id, ExitStack()).close()

    def _expiry(self, call: Call, task_id: str, report: Json) -> asyncio.TimerHandle:
        ttl = report.get(ttl_key(call.version))
        is_limited = isinstance(ttl, int | float) and ttl < _LONGEST_TTL_MS
        seconds = ttl / 1000 if ttl and is_limited else _UNLIMITED_SECONDS
        return asyncio.get_running_loop().call_later(seconds, self._forget, call.principal, task_id)

    def _find(self, call: Call, task_id: object) -> _Task | None:
        tasks = self._by_principal.get(call.principal, {})
        return tasks.get(task_id) if isinstance(task_id, str) else None

    def _may_list(self, call: Call, listed: object) -> bool:
        """Callers with no principal can be told apart only by their sessions."""
        task = self._find(call, listed.get("taskId")) if isinstance(listed, dict) else None
        return task is not None and (bool(call.principal) or task.session_id == call.session.id)

    def _forget(self, principal: str | None, task_id: str) -> None:
        tasks = self._by_principal.get(principal, {})
        if task := tasks.pop(task_id, None):
            task.expiry.cancel()
            task.owner.running_tasks.pop(task_id, ExitStack()).close()
            if not tasks:
                del self._by_principal[principal]
