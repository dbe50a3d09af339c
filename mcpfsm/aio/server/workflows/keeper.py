"""The instances of one workflow. They have a task store of their own, and so their own limits."""

import asyncio
import hashlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from attrs import evolve

from ....core.workflows.instance import StoredInstance
from ....core.workflows.turn import TURN, TurnInput, TurnState
from ....core.workflows.workflow import Workflow
from ..tasks.keeper import StoreKeeper, Write, despite_outage
from ..tasks.options import TaskOptions
from ..tasks.shares import Owner
from ..tasks.store import Change, NewTask, Stored

T = TypeVar("T")

#: An instance does not expire under a call, unless the call takes longer than this.
LONGEST_TURN_SECONDS = 24 * 3600.0
#: The shortest time to live that a store takes.
_SHORTEST_TTL = 0.001


def key_of(principal: str | None, handle: str | None) -> str:
    """The principal is part of the key, so another's handle is like one that never existed."""
    return hashlib.sha256(ascii([principal, handle]).encode()).hexdigest()[:32]


class InstanceKeeper(StoreKeeper):
    def __init__(
        self,
        workflow: Workflow,
        options: TaskOptions,
        server_name: str,
        redis: Callable[[], str | None],
    ) -> None:
        options = evolve(
            options,
            max_tasks=workflow.max_instances,
            max_tasks_per_principal=workflow.max_instances_per_principal,
        )
        super().__init__(options, f"{server_name}:workflow:{workflow.name}", redis)
        self.workflow = workflow
        self._queues: dict[str, asyncio.Lock] = {}
        self._queued: Counter[str] = Counter()

    async def create(
        self, key: str, instance: StoredInstance, owner: Owner, *, replaces: str | None = None
    ) -> bool:
        """False if there is no room. An instance that has that key already stays as it is."""
        ttl = max(instance.expires_at - time.time(), _SHORTEST_TTL)
        new = NewTask(key, instance.dump(), ttl, owner, is_leased=False, replaces=replaces)
        return await self.store.create(new)

    async def change(
        self, key: str, apply: Callable[[StoredInstance], T], *, resend_for: float = 0
    ) -> T | None:
        """Let `apply` change the instance, again if another write came first. `None` if absent.

        A write whose reply is lost is sent again for `resend_for` seconds. The store knows it by
        its name, and so can say that it was made even when others have written since.
        """

        def revise(stored: Stored | None) -> tuple[T | None, Write | None]:
            if stored is None:
                return None, None
            instance = StoredInstance.load(stored.text)
            if stored.is_orphan:
                instance.turn = TURN.step(instance.turn, TurnInput.interrupted)[1]
            outcome = apply(instance)
            if (text := instance.dump()) == stored.text:
                return outcome, None
            # Only the call that takes a turn ever writes an instance whose turn is taken.
            is_taken, ttl = instance.turn is TurnState.taken, instance.expires_at - time.time()
            change = Change(
                key,
                stored.revision,
                text,
                name=secrets.token_hex(6),
                keeps_lease=is_taken,
                takes_lease=is_taken,
                ttl=max(ttl, _SHORTEST_TTL) + is_taken * LONGEST_TURN_SECONDS,
                is_evictable=not is_taken and (ttl <= 0 or self._is_finished(instance)),
            )
            swap = partial(self._swap, change)
            return outcome, partial(despite_outage, swap, resend_for) if resend_for else swap

        return await self._change(key, revise)

    @asynccontextmanager
    async def first_in_line(self, key: str) -> AsyncIterator[None]:
        """This worker's calls queue here, so that only one of them at a time asks the store."""
        self._queued[key] += 1
        try:
            async with self._queues.setdefault(key, asyncio.Lock()):
                yield
        finally:
            self._queued[key] -= 1
            if not self._queued[key]:
                del self._queued[key], self._queues[key]

    def _is_finished(self, instance: StoredInstance) -> bool:
        """Whether no tool can follow. With `per` that never counts: eviction resets a quota."""
        workflow = self.workflow
        is_known = instance.state in workflow.states
        return workflow.per is None and is_known and not workflow._tools_in(instance.state)
