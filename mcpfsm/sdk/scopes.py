"""The SDKs are written for anyio, whose rules for tasks are stricter than asyncio's."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import anyio

from ..aio.driver import first_of, logger

T = TypeVar("T")


async def in_cancel_scope(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` in a task of its own, and pass a cancellation on to it in anyio's way.

    `Task.cancel` would break into `CancelScope(shield=True)`, which a tool uses to finish what
    must not stop halfway, and would not wait for a tool that runs in a thread.
    """
    scope = anyio.CancelScope()
    is_over = asyncio.Event()  # As `asyncio.shield`, but one turn of the loop sooner.

    async def run() -> T:
        try:
            with scope:
                return await work()
            raise asyncio.CancelledError
        finally:
            is_over.set()

    task = asyncio.create_task(run())
    try:
        await is_over.wait()
    except asyncio.CancelledError:
        scope.cancel()
        await asyncio.gather(task, return_exceptions=True)  # A second cancel does break in.
        raise
    return task.result()


class Lifespan:
    """Holds a lifespan open in one task, since anyio's scopes end in the task that began them."""

    def __init__(self, enter: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        self._enter = enter
        self._holder: asyncio.Task[None] | None = None

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._entered: asyncio.Future[Any] = loop.create_future()
        self._stopping = asyncio.Event()
        self._holder = loop.create_task(self._hold())
        await first_of(self._entered, self._holder)
        if not self._entered.done():
            holder, self._holder = self._holder, None
            holder.result()

    async def stop(self) -> None:
        holder, self._holder = self._holder, None
        if holder is not None:
            self._stopping.set()
            if not self._entered.done():
                holder.cancel()
            await asyncio.wait([holder])

    @property
    def state(self) -> Any:
        """What the lifespan yielded."""
        if self._holder is None or self._holder.done():
            raise RuntimeError("The wrapped server's lifespan has ended.")
        return self._entered.result()

    async def _hold(self) -> None:
        try:
            async with self._enter() as state:
                self._entered.set_result(state)
                await self._stopping.wait()
        except Exception:
            if not self._entered.done():
                raise
            logger.exception("The wrapped server's lifespan failed.")
