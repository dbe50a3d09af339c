"""Reading, changing and waiting for tasks, in a way that is safe among any number of workers.

Every change is the same three steps: read the task, fire the machine on that copy, and write it
back only if nobody else has written meanwhile. If somebody has, the copy is thrown away and the
steps are repeated. So a cancel that races a result meets either a live task or an ended one.

Workers send each other nothing. One that waits for a task polls the store for changes, and the
worker that runs a task keeps renewing a lease on it. Whoever reads a live task whose lease has run
out fails it. `models/task_workers.pml` models all of this.
"""

import asyncio
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

from ....core.tasks.lifecycle import TaskLifecycle
from ....core.tasks.status import TaskStatus
from ....core.tasks.task import ParkedCall, Task, dump, load
from .options import TaskOptions
from .shares import Owner
from .store import Change, MemoryTaskStore, NewTask, SharedTaskStore, Stored, TaskStore

T = TypeVar("T")
#: Makes a change, and says whether it was made: it is not if another write came first.
Write: TypeAlias = Callable[[], Awaitable[bool | None]]

#: How soon a worker notices what another has done to a task that it runs or waits for.
POLL_SECONDS = 0.2
_ID_BYTES = 16
_ID = re.compile(f"[0-9a-f]{{{2 * _ID_BYTES}}}")
#: For parked calls, since a user's callbacks are for the tasks that a client can see.
_NO_CALLBACKS = TaskLifecycle()


class TooLarge(Exception):
    """A task would be larger than `max_task_bytes`."""


def new_task_id() -> str:
    return secrets.token_hex(_ID_BYTES)


def is_task_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


class StoreKeeper:
    """A store, with the leases that this worker holds there and the changes that it waits for.

    A call that cannot reach the store raises `ConnectionError`. `redis` gives the URL in which a
    transport keeps its sessions, if one does.
    """

    def __init__(
        self, options: TaskOptions, server_name: str, redis: Callable[[], str | None]
    ) -> None:
        self.options, self._server_name, self._redis = options, server_name, redis
        #: The ids of the tasks that this worker runs. A lease is renewed only while `watching`.
        self.leased: set[str] = set()
        self._watchers: dict[str, dict[asyncio.Event, None]] = {}
        self._poller: asyncio.Task[None] | None = None
        self._background: dict[asyncio.Task[object], None] = {}
        if options.redis is not None:
            self._new_store()  # This reports a bad URL at once.

    @cached_property
    def store(self) -> TaskStore:
        """Made on first use, by when a transport has said whether there is a Redis."""
        return self._new_store()

    @contextmanager
    def watching(self, task_id: str, changed: asyncio.Event) -> Iterator[None]:
        """Set `changed` whenever the task may have changed."""
        watchers = self._watchers.setdefault(task_id, {})
        watchers[changed] = None
        if self.store.is_shared and (self._poller is None or self._poller.done()):
            self._poller = asyncio.create_task(self._poll(self.store), context=Context())
        try:
            yield
        finally:
            del watchers[changed]
            if not watchers:
                del self._watchers[task_id]

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a change that no request waits for, until it is made or the keeper is closed."""
        running = asyncio.create_task(work)
        self._background[running] = None
        running.add_done_callback(self._background.pop)
        return running

    async def close(self, grace: float) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=grace)
        running = [self._poller, *self._background]
        if cancelled := [each for each in running if each is not None and each.cancel()]:
            await asyncio.wait(cancelled)
        await self.store.close()

    def _new_store(self) -> TaskStore:
        if (url := self.options.redis or self._redis()) is None:
            return MemoryTaskStore(self.options)
        from ...http.redis.tasks import RedisTaskStore

        return RedisTaskStore(url, self._server_name, self.options)

    async def _change(
        self, key: str, revise: Callable[[Stored | None], tuple[T, Write | None]]
    ) -> T:
        """`revise` gives an outcome for what is stored, and the write that it rests on, if any."""
        while True:
            stored = await self.store.load(key)
            if stored is not None and key in self.leased:  # This worker knows that it is alive.
                stored = stored._replace(is_orphan=False)
            outcome, write = revise(stored)
            if write is None or await write():
                return outcome

    async def _swap(self, change: Change) -> bool:
        if is_made := await self.store.swap(change):
            self._wake(change.task_id)
        return is_made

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
                revisions = await store.poll(task_ids, sorted(self.leased) if renews else [])
                renewed_at = now if renews else renewed_at
                before, known = known, dict(zip(task_ids, revisions, strict=True))
                for task_id, revision in known.items():
                    if before.get(task_id) != revision:
                        self._wake(task_id)


class TaskKeeper(StoreKeeper):
    @property
    def lifecycle(self) -> TaskLifecycle:
        return self.options.lifecycle or _NO_CALLBACKS

    async def create(self, task: Task, owner: Owner, params_bytes: int) -> bool:
        text, is_remembered = self._within_limit(task), not isinstance(task, ParkedCall)
        new = NewTask(task.id, text, task.ttl, owner, params_bytes, is_remembered)
        return await self.store.create(new)

    async def read(self, task_id: str) -> Task | None:
        return await self.change(task_id, lambda task: task)

    async def change(
        self, task_id: str, apply: Callable[[Task | None], T], *, keeps_lease: bool = True
    ) -> T:
        """Let `apply` change the task, again if another write came first. Return its result."""

        def revise(stored: Stored | None) -> tuple[T, Write | None]:
            if stored is None:
                return apply(None), None
            task = load(stored.text)
            ttl_before = task.ttl
            if stored.is_orphan:
                self.abandon(task, "The worker that ran the task has died.")
            outcome = apply(task)
            text = self._within_limit(task)
            if text == stored.text and keeps_lease:
                self._lifecycle_of(task)._run_due(task)
                return outcome, None
            change = Change(
                task_id,
                stored.revision,
                text,
                name=secrets.token_hex(6),
                keeps_lease=keeps_lease and not task.has_ended,
                ttl=None if task.ttl == ttl_before else seconds_left(task),
                is_evictable=_is_evictable(task),
            )
            # Shielded, so that a change that is stored has its callbacks run.
            return outcome, lambda: asyncio.shield(self._swap_or_resend_later(task, change))

        return await self._change(task_id, revise)

    async def wait_for_end(self, task_id: str, longest_outage: float) -> Task | None:
        """The task once it has ended. `None` if it expires first, or the outage lasts too long."""
        changed, read = asyncio.Event(), partial(self.read, task_id)
        with self.watching(task_id, changed):
            while (task := await despite_outage(read, longest_outage)) and not task.has_ended:
                await wait_for_change(task, changed)
        return task

    def fire(self, trigger: str, task: Task | None, argument: object) -> bool:
        """For use inside `change`. Whether the machine took an edge."""
        if task is None:
            return False
        return self._lifecycle_of(task)._fire(trigger, task, argument, time.time())

    def abandon(self, task: Task | None, reason: str) -> None:
        """For use inside `change`. A task fails. A parked call is cancelled, as if it expired."""
        self.fire("cancel" if isinstance(task, ParkedCall) else "abandon", task, reason)

    def _lifecycle_of(self, task: Task) -> TaskLifecycle:
        return _NO_CALLBACKS if isinstance(task, ParkedCall) else self.lifecycle

    def _within_limit(self, task: Task) -> str:
        text, limit = dump(task), self.options.max_task_bytes
        if limit is not None and len(text) > limit and not isinstance(task, ParkedCall):
            raise TooLarge(f"The task would take {len(text)} bytes, and may take {limit}.")
        return text

    async def _swap_or_resend_later(self, task: Task, change: Change) -> bool:
        swap = partial(self._swap_and_run_callbacks, task, change)
        try:
            return await swap()
        except ConnectionError:
            # The store may have made the change and lost only its reply. No later reader could
            # tell that the callbacks are still due, so send the change until there is a reply.
            if task._due and self._lifecycle_of(task) is not _NO_CALLBACKS:
                self.in_background(despite_outage(swap, seconds_left(task)))
            raise

    async def _swap_and_run_callbacks(self, task: Task, change: Change) -> bool:
        if is_made := await self._swap(change):
            self._lifecycle_of(task)._run_due(task)
        return is_made


def _is_evictable(task: Task) -> bool:
    is_cancelled = task.status is TaskStatus.cancelled
    return isinstance(task, ParkedCall) and (task.is_delivered or is_cancelled)


def seconds_left(task: Task) -> float:
    return task.created_at + task.ttl - time.time()


def keep_for(task: Task, seconds: float) -> None:
    """For use inside `change`: let the task expire that long from now."""
    task.ttl = time.time() + seconds - task.created_at


async def despite_outage(use_store: Callable[[], Awaitable[T]], seconds: float) -> T | None:
    """Try until the store answers. `None` if it has not done so within `seconds`."""
    give_up = time.monotonic() + seconds
    while True:
        with suppress(ConnectionError):
            return await use_store()
        if time.monotonic() >= give_up:
            return None
        await asyncio.sleep(POLL_SECONDS)


async def wait_for_change(task: Task, changed: asyncio.Event, at_most: float = math.inf) -> None:
    """Expiry sets no event, so this also ends when the task's time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(min(max(seconds_left(task), POLL_SECONDS), at_most)):
            await changed.wait()
    changed.clear()
