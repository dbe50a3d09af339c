"""Where sessions are kept between requests, as snapshots.

A store has these operations, and each is atomic:

    create(key, snapshot)          add a session, unless the store is full
    load(key)                      its snapshot, or None. This worker now has it in use
    release(key)                   this worker has no more work for it
    swap(key, expected, snapshot)  write if `expected` is still there; return what is there after
    delete(key)                    remove it, and return its snapshot to one caller only
    send(key, note, to)            store a note for the other workers that use it, or for one

A session expires once no worker has had it in use for the idle timeout. The store in memory is
called directly. One that workers share takes I/O, so the endpoint hands its host a `StoreCall`.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from attrs import Factory, define

from .scheduler import Signal

Operation: TypeAlias = Literal["create", "load", "release", "swap", "delete", "send"]


@define(eq=False)
class StoreCall:
    """An operation on a shared store. End it with `succeed` or `fail`, and then tick."""

    operation: Operation
    arguments: tuple[Any, ...]
    result: Any = None
    failure: str | None = None
    done: Signal = Factory(Signal)

    def succeed(self, result: object) -> None:
        self.result = result
        self.done.set()

    def fail(self, cause: str) -> None:
        """The client gets 503, and `cause`."""
        self.failure = cause
        self.done.set()


class MemoryStore:
    """For one worker, which therefore has nobody to send notes to."""

    def __init__(self, idle_timeout: float, capacity: int, clock: Callable[[], float]) -> None:
        self._idle_timeout, self._capacity, self._clock = idle_timeout, capacity, clock
        self._in_use: dict[str, str] = {}
        #: The time at which each expires, and its snapshot. The soonest comes first.
        self._idle: OrderedDict[str, tuple[float, str]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._in_use) + len(self._idle)

    @property
    def next_expiry(self) -> float | None:
        return next(iter(self._idle.values()))[0] if self._idle else None

    def create(self, key: str, snapshot: str) -> bool:
        if len(self) >= self._capacity:
            return False
        self._idle[key] = self._clock() + self._idle_timeout, snapshot
        return True

    def load(self, key: str) -> str | None:
        if key in self._idle and self._idle[key][0] > self._clock():
            self._in_use[key] = self._idle.pop(key)[1]
        return self._in_use.get(key)

    def release(self, key: str) -> None:
        if key in self._in_use:
            self._idle[key] = self._clock() + self._idle_timeout, self._in_use.pop(key)

    def swap(self, key: str, expected: str, snapshot: str) -> str | None:
        if self.load(key) == expected:
            self._in_use[key] = snapshot
        return self._in_use.get(key)

    def delete(self, key: str) -> str | None:
        self.load(key)
        return self._in_use.pop(key, None)

    def take_expired(self) -> tuple[str, str] | None:
        """Remove a session that has expired, and return its key and snapshot."""
        due = self.next_expiry
        if due is None or due > self._clock():
            return None
        key, (_, snapshot) = self._idle.popitem(last=False)
        return key, snapshot

    def expire_all(self) -> None:
        snapshots = {key: snapshot for key, (_, snapshot) in self._idle.items()} | self._in_use
        now, self._in_use = self._clock(), {}
        self._idle = OrderedDict((key, (now, snapshot)) for key, snapshot in snapshots.items())
