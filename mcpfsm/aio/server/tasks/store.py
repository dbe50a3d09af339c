"""Where tasks are kept. A store holds text until it expires, and knows nothing of the protocol."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from attrs import define

from .options import TaskOptions
from .shares import Owner, Shares


class Stored(NamedTuple):
    text: str
    #: It rises with each change.
    revision: int
    #: The worker that runs the task has stopped renewing its lease.
    is_orphan: bool = False


class NewTask(NamedTuple):
    id: str
    text: str
    ttl: float
    owner: Owner
    #: The size of the params, which the handler holds. It counts for as long as the lease lasts.
    params_bytes: int = 0
    #: Whether `once_held` still knows the task's id after the task has expired.
    is_remembered: bool = False
    is_leased: bool = True
    #: The id of a task that kept room for this one, and is deleted. Room is not checked again.
    replaces: str | None = None


class Change(NamedTuple):
    task_id: str
    #: The revision that was read. If the task has another by now, nothing changes.
    revision: int
    text: str
    #: A random name, by which a shared store knows a change that is resent after a lost reply.
    name: str
    keeps_lease: bool = True
    #: A new time to live, from now.
    ttl: float | None = None
    #: Nobody needs the task any more, so it may be deleted early to make room for a new one.
    is_evictable: bool = False
    #: A new lease begins, for the worker that makes this change.
    takes_lease: bool = False


class SharedTaskStore(Protocol):
    """A store that other workers change too, and they may die.

    A call that cannot reach it raises `ConnectionError`, and may be made again.
    """

    is_shared: Literal[True]

    async def create(self, new: NewTask) -> bool:
        """False if its owner's share or pool is full. A task that has that id stays as it is."""

    async def load(self, task_id: str) -> Stored | None: ...

    async def swap(self, change: Change) -> bool:
        """Whether the change is made. A task that has expired stays gone."""

    async def ids_of(self, owner: Owner) -> Collection[str]: ...

    async def once_held(self, task_id: str) -> bool:
        """Whether the task is among the last `max_tasks` that were created to be remembered."""

    async def poll(self, task_ids: Sequence[str], renewed: Sequence[str]) -> Sequence[int]:
        """Renew leases, and give for each of `task_ids` a number that changes when `load` would."""

    async def close(self) -> None: ...


@define
class _Entry:
    text: str
    owner: Owner
    params_bytes: int
    expires: float = 0
    timer: asyncio.TimerHandle | None = None
    revision: int = 1

    @property
    def size(self) -> int:
        return len(self.text) + self.params_bytes


class MemoryTaskStore:
    """Like `SharedTaskStore`, without `poll`: with no other worker, there is no lease."""

    is_shared: Literal[False] = False

    def __init__(self, options: TaskOptions) -> None:
        self._options = options
        self._entries: dict[str, _Entry] = {}
        self._shares = Shares(options)
        #: Ids, oldest first: each owner's, and the evictable ones of each owner and each pool.
        self._owned: dict[object, OrderedDict[str, None]] = {}
        self._evictable: dict[object, OrderedDict[str, None]] = {}
        self._remembered: OrderedDict[str, None] = OrderedDict()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def create(self, new: NewTask) -> bool:
        self._use_running_loop()
        owner, shares = new.owner, self._shares
        if new.replaces in self._entries:
            self._delete(new.replaces)
        if self._unexpired(new.id):
            return True
        if new.id in self._entries:
            self._delete(new.id)
        for holder, has_room in (owner, shares.owner_has_room), (owner.pool, shares.pool_has_room):
            while new.replaces is None and not has_room(owner):
                if holder not in self._evictable:
                    return False
                self._delete(next(iter(self._evictable[holder])))
        entry = self._entries[new.id] = _Entry(new.text, owner, new.params_bytes)
        self._owned.setdefault(owner, OrderedDict())[new.id] = None
        shares.add(owner, 1, entry.size)
        self._expire_in(new.ttl, new.id)
        if new.is_remembered:
            self._remembered[new.id] = None
            if len(self._remembered) > self._options.max_tasks:
                self._remembered.popitem(last=False)
        return True

    async def load(self, task_id: str) -> Stored | None:
        entry = self._unexpired(task_id)
        return None if entry is None else Stored(entry.text, entry.revision)

    async def swap(self, change: Change) -> bool:
        entry = self._unexpired(change.task_id)
        if entry is None or entry.revision != change.revision:
            return False
        size_before = entry.size
        entry.text, entry.revision = change.text, change.revision + 1
        if not change.keeps_lease:
            entry.params_bytes = 0
        self._shares.add(entry.owner, 0, entry.size - size_before)
        if change.ttl is not None:
            self._expire_in(change.ttl, change.task_id)
        for holder in (entry.owner, entry.owner.pool) if change.is_evictable else ():
            self._evictable.setdefault(holder, OrderedDict())[change.task_id] = None
        return True

    async def ids_of(self, owner: Owner) -> Collection[str]:
        return tuple(self._owned.get(owner, ()))

    async def once_held(self, task_id: str) -> bool:
        return task_id in self._remembered

    async def close(self) -> None:
        """The tasks stay, for a server that is run again."""

    def _unexpired(self, task_id: str) -> _Entry | None:
        entry = self._entries.get(task_id)
        return entry if entry and entry.expires > time.monotonic() else None

    def _use_running_loop(self) -> None:
        """A server may be run on one loop after another, and timers end with their loop."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, now = loop, time.monotonic()
            for task_id, entry in list(self._entries.items()):
                if entry.expires <= now:
                    self._delete(task_id)
                else:
                    self._expire_in(entry.expires - now, task_id)

    def _expire_in(self, seconds: float, task_id: str) -> None:
        entry = self._entries[task_id]
        if entry.timer is not None:
            entry.timer.cancel()
        entry.expires = time.monotonic() + seconds
        entry.timer = asyncio.get_running_loop().call_later(seconds, self._delete, task_id)

    def _delete(self, task_id: str) -> None:
        entry = self._entries.pop(task_id)
        owner = entry.owner
        if entry.timer is not None:
            entry.timer.cancel()
        self._shares.add(owner, -1, -entry.size)
        evictable = self._evictable
        for index, holder in (self._owned, owner), (evictable, owner), (evictable, owner.pool):
            if task_id in index.get(holder, ()):
                del index[holder][task_id]
                if not index[holder]:
                    del index[holder]


TaskStore: TypeAlias = MemoryTaskStore | SharedTaskStore
