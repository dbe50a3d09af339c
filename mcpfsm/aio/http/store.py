"""Where sessions are kept between requests, as snapshots."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from ...core.vocabulary import Json

#: Takes another worker's note, or `None` to say that some may have been missed.
Listener: TypeAlias = Callable[[Json | None], Awaitable[None]]


class Store(Protocol):
    """Each call is atomic and restarts the session's idle time, or raises `Unavailable`."""

    #: Whether other workers use it too.
    shared: bool

    async def create(self, key: str, snapshot: str) -> bool:
        """Add a session, unless the store is full."""

    async def load(self, key: str) -> str | None: ...

    async def swap(self, key: str, expected: str, snapshot: str) -> str | None:
        """Store `snapshot` if `expected` is still there, and return what is there afterwards."""

    async def delete(self, key: str) -> None: ...

    async def publish(self, note: Json) -> None:
        """Tell the other workers."""

    async def run(self, listener: Listener) -> None:
        """Do the store's own chores, until cancelled."""


class MemoryStore:
    """For one worker. A session never expires while it `is_busy`."""

    shared = False

    def __init__(self, idle_timeout: float, capacity: int, is_busy: Callable[[str], bool]) -> None:
        self._idle_timeout, self._capacity, self._is_busy = idle_timeout, capacity, is_busy
        #: The time at which each expires, and its snapshot. The soonest comes first.
        self._sessions: OrderedDict[str, tuple[float, str]] = OrderedDict()

    async def create(self, key: str, snapshot: str) -> bool:
        self._expire()
        if len(self._sessions) >= self._capacity:
            return False
        self._put(key, snapshot)
        return True

    async def load(self, key: str) -> str | None:
        self._expire()
        if key not in self._sessions:
            return None
        return self._put(key, self._sessions[key][1])

    async def swap(self, key: str, expected: str, snapshot: str) -> str | None:
        stored = await self.load(key)
        return self._put(key, snapshot) if stored == expected else stored

    async def delete(self, key: str) -> None:
        self._sessions.pop(key, None)

    async def publish(self, note: Json) -> None:
        """There are no other workers."""

    async def run(self, listener: Listener) -> None:
        while True:  # So that memory comes back even when no client does.
            await asyncio.sleep(min(self._idle_timeout, 60))
            self._expire()

    def _put(self, key: str, snapshot: str) -> str:
        self._sessions[key] = asyncio.get_running_loop().time() + self._idle_timeout, snapshot
        self._sessions.move_to_end(key)
        return snapshot

    def _expire(self) -> None:
        now = asyncio.get_running_loop().time()
        while self._sessions:
            key, (expires, snapshot) = next(iter(self._sessions.items()))
            if expires > now:
                return
            if self._is_busy(key):
                self._put(key, snapshot)
            else:
                del self._sessions[key]
