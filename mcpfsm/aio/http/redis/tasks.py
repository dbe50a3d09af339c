"""The task store of workers that share a Redis. `tasks.lua` says what is kept."""

import asyncio
import hashlib
import math
import time
from collections.abc import Collection, Sequence
from typing import Any, Literal

from ...server.tasks.options import TaskOptions
from ...server.tasks.shares import Owner
from ...server.tasks.store import Change, NewTask, Stored
from .connection import RETRY_SECONDS, Argument, Health, RedisConnection

#: A worker has this part of a lease to renew it once Redis is back, and at least a second.
_GRACE_SHARE, _SHORTEST_GRACE_SECONDS = 1 / 5, 1.0


class RedisTaskStore:
    """Redis's own clock decides when a lease or a task runs out, so workers' clocks may differ.

    A lease also runs out while Redis is down, through no fault of its worker. So `load` believes
    one that has run out only when Redis has been answering for long enough to have taken a renewal.
    Until then it waits, and reads again. An outage that outlasts a lease shows here as a long
    silence between two replies. So does a worker's having been idle, which costs it one such wait.
    """

    is_shared: Literal[True] = True

    def __init__(self, url: str, name: str, options: TaskOptions) -> None:
        prefix = f"mcpfsm:{name}:"
        arguments = (
            *(f"{prefix}tasks-created", prefix, _milliseconds(options.lease)),
            *(options.max_tasks, options.max_tasks_per_principal),
            *(options.max_bytes, options.max_bytes_per_principal),
        )
        self._redis = RedisConnection(
            url, arguments, Health("tasks get errors"), script="tasks.lua"
        )
        self._grace = max(options.lease * _GRACE_SHARE, _SHORTEST_GRACE_SECONDS)
        self._long_silence = max(options.lease / 2, 2 * RETRY_SECONDS)
        self._last_reply = self._answering_since = -math.inf

    async def create(self, new: NewTask) -> bool:
        task = new.id, new.text, _milliseconds(new.ttl)
        accounts = new.owner.pool, _key_of(new.owner), new.params_bytes
        terms = int(new.is_remembered), int(new.is_leased), new.replaces or ""
        return bool(await self._run("create", *task, *accounts, *terms))

    async def load(self, task_id: str) -> Stored | None:
        while found := await self._run("load", task_id):
            text, revision, has_lapsed = found
            if not has_lapsed or self._last_reply - self._answering_since >= self._grace:
                return Stored(text.decode(), revision, bool(has_lapsed))
            await asyncio.sleep(RETRY_SECONDS)
        return None

    async def swap(self, change: Change) -> bool:
        task = change.task_id, change.revision, change.text, change.name, int(change.keeps_lease)
        ttl = "" if change.ttl is None else _milliseconds(change.ttl)
        return bool(
            await self._run("swap", *task, ttl, int(change.is_evictable), int(change.takes_lease))
        )

    async def ids_of(self, owner: Owner) -> Collection[str]:
        return [each.decode() for each in await self._run("ids_of", _key_of(owner))]

    async def once_held(self, task_id: str) -> bool:
        return bool(await self._run("once_held", task_id))

    async def poll(self, task_ids: Sequence[str], renewed: Sequence[str]) -> Sequence[int]:
        return list(await self._run("poll", " ".join(task_ids), " ".join(renewed)))

    async def close(self) -> None:
        await self._redis.close()

    async def _run(self, action: str, *arguments: Argument) -> Any:
        reply = await self._redis.run(action, *arguments)
        now = time.monotonic()
        if now - self._last_reply > self._long_silence:
            self._answering_since = now
        self._last_reply = now
        return reply


def _key_of(owner: Owner) -> str:
    return "" if owner.name is None else hashlib.sha256(ascii(owner.name).encode()).hexdigest()[:32]


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
