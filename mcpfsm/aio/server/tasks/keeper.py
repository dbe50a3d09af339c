"""Reading, changing and waiting for tasks, in a way that is safe among any number of workers.

Every change is the same three steps: read the task, fire the machine on that copy, and write it
back only if nobody else has written meanwhile. If somebody has, the copy is thrown away and the
steps are repeated. So a cancel that races a result meets either a live task or an ended one.

Workers send each other nothing. One that waits for a task polls the store for changes, and the
worker that runs a task keeps renewing a lease on it. Whoever reads a live task whose lease has run
out fails it. `models/task_workers.pml` models all of this.
"""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from ....core.tasks.lifecycle import TaskLifecycle
from ....core.tasks.task import Task, dump, load
from .options import TaskOptions
from .store import NoRoom, SharedTaskStore, TaskStore

T = TypeVar("T")

#: How soon a worker notices what another has done to a task that it runs or waits for.
POLL_SECONDS = 0.2
_ID_BYTES = 16
_ID = re.compile(f"[0-9a-f]{{{2 * _ID_BYTES}}}")


def new_task_id() -> str:
    return secrets.token_hex(_ID_BYTES)


def is_task_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


class TaskKeeper:
    """A call that cannot reach the store raises `ConnectionError`."""

    def __init__(self, options: TaskOptions, new_store: Callable[[], TaskStore]) -> None:
        self.options, self._new_store = options, new_store
        self.lifecycle = options.lifecycle or TaskLifecycle()
        #: The tasks that this worker runs. Each has to be watched too, for as long as it is here.
        self.leased: set[str] = set()
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._poller: asyncio.Task[None] | None = None

    @cached_property
    def store(self) -> TaskStore:
        """Made on first use, by when a transport has said whether there is a Redis."""
        return self._new_store()

    async def create(self, task: Task, owner: str | None) -> bool:
        return await self.store.create(task.id, self._within_limit(task), task.ttl, owner)

    async def read(self, task_id: str) -> Task | None:
        return await self.change(task_id, lambda task: task)

    async def change(
        self, task_id: str, apply: Callable[[Task | None], T], *, keeps_lease: bool = True
    ) -> T:
        """Store what `apply` makes of the task, and return what it returns. It may run twice."""
        while True:
            stored = await self.store.load(task_id)
            if stored is None:
                return apply(None)
            task = load(stored.text)
            if stored.is_orphan and task_id not in self.leased:
                self.fire("abandon", task, "The worker that ran the task has died.")
            outcome = apply(task)
            text = self._within_limit(task)
            if text == stored.text and keeps_lease:
                self.lifecycle._run_due(task)
                return outcome
            # Shielded, so that a change that is stored has its callbacks run.
            if await asyncio.shield(self._swap(task, stored.revision, text, keeps_lease)):
                return outcome

    def fire(self, trigger: str, task: Task | None, argument: object) -> bool:
        """For use inside `change`. Whether the machine took an edge."""
        return task is not None and self.lifecycle._fire(trigger, task, argument, time.time())

    @contextmanager
    def watching(self, task_id: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever the task may have changed. Clear it before reading."""
        changed = asyncio.Event()
        watchers = self._watchers.setdefault(task_id, set())
        watchers.add(changed)
        if self.store.is_shared and (self._poller is None or self._poller.done()):
            self._poller = asyncio.create_task(self._poll(self.store))
        try:
            yield changed
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[task_id]

    async def close(self) -> None:
        if self._poller is not None and self._poller.cancel():
            await asyncio.wait([self._poller])
        await self.store.close()

    def _within_limit(self, task: Task) -> str:
        text, limit = dump(task), self.options.max_task_bytes
        if len(text) > limit:
            raise NoRoom(f"The task would take {len(text)} bytes, and may take {limit}.")
        return text

    async def _swap(self, task: Task, revision: int, text: str, keeps_lease: bool) -> bool:
        if not await self.store.swap(task.id, revision, text, keeps_lease and not task.has_ended):
            return False
        self._wake(task.id)
        self.lifecycle._run_due(task)
        return True

    def _wake(self, task_id: str) -> None:
        for changed in self._watchers.get(task_id, ()):
            changed.set()

    async def _poll(self, store: SharedTaskStore) -> None:
        """One command serves every task that is watched, however many there are."""
        known: dict[str, int] = {}
        renewed_at = time.monotonic()
        while self._watchers:
            await asyncio.sleep(min(POLL_SECONDS, self.options.lease / 6))
            task_ids, now = list(self._watchers), time.monotonic()
            renews = now - renewed_at >= self.options.lease / 6
            with suppress(ConnectionError):
                revisions = await store.poll(task_ids, list(self.leased) if renews else [])
                renewed_at = now if renews else renewed_at
                before, known = known, dict(zip(task_ids, revisions, strict=True))
                for task_id, _ in known.items() - before.items():
                    self._wake(task_id)


def seconds_left(task: Task) -> float:
    return task.created_at + task.ttl - time.time()


async def wait_for_change(task: Task, changed: asyncio.Event) -> None:
    """Expiry sets no event, so this also ends when the task's time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(max(seconds_left(task), POLL_SECONDS)):
            await changed.wait()
    changed.clear()
