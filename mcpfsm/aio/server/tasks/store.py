"""Where tasks are kept. A store holds text until it expires, and knows nothing of the protocol."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from attrs import define

from .options import SMALL_TASK_BYTES, TaskOptions

#: The most that the tasks in one worker's memory may take, and as much again for their params.
MEMORY_BYTES = 256 * 1024 * 1024


class Stored(NamedTuple):
    text: str
    #: It rises with each change.
    revision: int
    #: The worker that runs the task has stopped renewing its lease.
    is_orphan: bool = False


class NoRoom(Exception):
    """A task would be larger than it may be."""


class SharedTaskStore(Protocol):
    """A store that other workers change too, and they may die.

    A call that cannot reach it raises `ConnectionError`, and may be made again.
    """

    is_shared: Literal[True]

    async def create(self, task_id: str, text: str, ttl: float, owner: str | None) -> bool:
        """Store a task under a lease. False if the store, or `owner`'s share of it, is full."""

    async def load(self, task_id: str) -> Stored | None: ...

    async def swap(self, task_id: str, revision: int, text: str, keeps_lease: bool) -> bool:
        """Replace the task if it is still at `revision`. One that has expired stays gone."""

    async def ids_of(self, owner: str) -> Collection[str]: ...

    async def poll(self, task_ids: Sequence[str], renewed: Sequence[str]) -> Sequence[int]:
        """Renew leases, and give for each of `task_ids` a number that changes when `load` would."""

    async def close(self) -> None: ...


@define
class _Entry:
    text: str
    owner: str | None
    expires: float
    revision: int = 1


class MemoryTaskStore:
    """The same calls but for `poll`, since there is no other worker, and so no lease."""

    is_shared: Literal[False] = False

    def __init__(self, options: TaskOptions) -> None:
        self._options = options
        self._entries: dict[str, _Entry] = {}
        self._by_owner: dict[str | None, set[str]] = {}
        self._bytes = 0
        self._loop: asyncio.AbstractEventLoop | None = None

    async def create(self, task_id: str, text: str, ttl: float, owner: str | None) -> bool:
        self._use_running_loop()
        owned = 0 if owner is None else len(self._by_owner.get(owner, ()))
        if len(self._entries) >= self._options.max_tasks or self._bytes >= MEMORY_BYTES:
            return False
        if owned >= self._options.max_tasks_per_principal:
            return False
        self._entries[task_id] = _Entry(text, owner, time.monotonic() + ttl)
        self._by_owner.setdefault(owner, set()).add(task_id)
        self._bytes += len(text)
        asyncio.get_running_loop().call_later(ttl, self._delete, task_id)
        return True

    async def load(self, task_id: str) -> Stored | None:
        entry = self._entries.get(task_id)
        if entry is None or entry.expires <= time.monotonic():
            return None
        return Stored(entry.text, entry.revision)

    async def swap(self, task_id: str, revision: int, text: str, keeps_lease: bool) -> bool:
        entry = self._entries.get(task_id)
        if entry is None or entry.revision != revision:
            return False
        growth = len(text) - len(entry.text)
        if growth > 0 and len(text) > SMALL_TASK_BYTES and self._bytes + growth > MEMORY_BYTES:
            raise NoRoom("The server has no memory left for tasks.")
        entry.text, entry.revision = text, revision + 1
        self._bytes += growth
        return True

    async def ids_of(self, owner: str) -> Collection[str]:
        return tuple(self._by_owner.get(owner, ()))

    async def close(self) -> None:
        """The tasks stay, for a server that is run again."""

    def _use_running_loop(self) -> None:
        """A server may be run on one loop after another, and timers end with their loop."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, now = loop, time.monotonic()
            for task_id, entry in list(self._entries.items()):
                if entry.expires <= now:
                    self._delete(task_id)
                else:
                    loop.call_later(entry.expires - now, self._delete, task_id)

    def _delete(self, task_id: str) -> None:
        if entry := self._entries.pop(task_id, None):
            self._bytes -= len(entry.text)
            self._by_owner[entry.owner].remove(task_id)
            if not self._by_owner[entry.owner]:
                del self._by_owner[entry.owner]


TaskStore: TypeAlias = MemoryTaskStore | SharedTaskStore
