"""Whose share a task counts against, and whether that share has room for another.

Room is checked when a task is created, before its tool runs, and never for its outcome: work that
has been done is not thrown away. So a caller's results can take it past its share. The excess is
not counted against the pool, or it would shut other callers out.

Callers with no principal cost nothing to make up, so they have a pool of their own.
`redis/tasks.lua` keeps the same accounts.
"""

from collections import Counter
from typing import Literal, NamedTuple

from .options import TaskOptions


class Owner(NamedTuple):
    pool: Literal["named", "anonymous"]
    #: `None` for all the 2026-07-28 callers with no principal. Only their pool bounds them.
    name: str | None


class Shares:
    """How many tasks and bytes each owner and each pool has."""

    def __init__(self, options: TaskOptions) -> None:
        self._options = options
        self._tasks: Counter[Owner | str] = Counter()
        self._bytes: Counter[Owner | str] = Counter()

    def owner_has_room(self, owner: Owner) -> bool:
        return owner.name is None or (
            self._tasks[owner] < self._options.max_tasks_per_principal
            and self._bytes[owner] < self._options.max_bytes_per_principal
        )

    def pool_has_room(self, owner: Owner) -> bool:
        return (
            self._tasks[owner.pool] < self._options.max_tasks
            and self._bytes[owner.pool] < self._options.max_bytes
        )

    def add(self, owner: Owner, tasks: int, size: int) -> None:
        """Negative numbers give room back."""
        self._bytes[owner.pool] -= self._bytes_within_share(owner)
        self._bytes[owner] += size
        self._bytes[owner.pool] += self._bytes_within_share(owner)
        self._tasks[owner] += tasks
        self._tasks[owner.pool] += tasks
        if not self._tasks[owner]:
            del self._tasks[owner], self._bytes[owner]

    def _bytes_within_share(self, owner: Owner) -> int:
        size = self._bytes[owner]
        return size if owner.name is None else min(size, self._options.max_bytes_per_principal)
