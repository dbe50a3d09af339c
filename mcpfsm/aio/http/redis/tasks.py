"""The task store of workers that share a Redis. `tasks.lua` says what is kept."""

import hashlib
import math
from collections.abc import Collection, Sequence

from ...server.tasks.options import TaskOptions
from ...server.tasks.store import Stored
from .connection import Connection, Health


class RedisTaskStore:
    """Redis's own clock decides when a lease or a task runs out, so workers' clocks may differ."""

    is_shared = True

    def __init__(self, url: str, name: str, options: TaskOptions) -> None:
        prefix = f"mcpfsm:{name}:"
        arguments = (f"{prefix}tasks", prefix, math.ceil(options.lease * 1000))
        self._limits = options.max_tasks, options.max_tasks_per_principal
        self._redis = Connection(url, arguments, Health("tasks get errors"), script="tasks.lua")

    async def create(self, task_id: str, text: str, ttl: float, owner: str | None) -> bool:
        ttl_ms, owned = math.ceil(ttl * 1000), "" if owner is None else _key_of(owner)
        return bool(await self._redis.run("create", task_id, text, ttl_ms, owned, *self._limits))

    async def load(self, task_id: str) -> Stored | None:
        found = await self._redis.run("load", task_id)
        return Stored(found[0].decode(), found[1], bool(found[2])) if found else None

    async def swap(self, task_id: str, revision: int, text: str, keeps_lease: bool) -> bool:
        return bool(await self._redis.run("swap", task_id, revision, text, int(keeps_lease)))

    async def ids_of(self, owner: str) -> Collection[str]:
        return [each.decode() for each in await self._redis.run("ids_of", _key_of(owner))]

    async def poll(self, task_ids: Sequence[str], renewed: Sequence[str]) -> Sequence[int]:
        return list(await self._redis.run("poll", " ".join(task_ids), " ".join(renewed)))

    async def close(self) -> None:
        await self._redis.close()


def _key_of(owner: str) -> str:
    return hashlib.sha256(ascii(owner).encode()).hexdigest()[:32]
