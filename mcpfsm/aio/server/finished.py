"""Running a server's `on_finished` hooks."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import TypeAlias

from ...core.receipts import Finished, Receipt
from ..driver import logger

FinishedHook: TypeAlias = Callable[[Finished], object]

#: How many calls of async hooks may be unfinished. Past that, a record is logged in their place.
MOST_UNFINISHED = 10_000


class FinishedHooks:
    """A hook runs on the loop's next turn, so never inside a dispatcher, and delays no request."""

    def __init__(self) -> None:
        self.hooks: list[FinishedHook] = []
        self._unfinished: dict[asyncio.Task[None], Finished] = {}

    def watch(self, receipt: Receipt) -> None:
        # Another caller's request may be what ends this one, and its context must not be seen.
        receipt.on_finish.append(partial(self._run_soon, copy_context()))

    async def drain(self, timeout: float) -> None:
        await asyncio.sleep(0)
        if self._unfinished:
            await asyncio.wait(self._unfinished, timeout=timeout)
        for task, finished in self._unfinished.items():
            if task.cancel():
                logger.error("Stopped before an on_finished hook was done with %r.", finished)

    def _run_soon(self, context: Context, finished: Finished | None) -> None:
        if finished is not None:
            asyncio.get_running_loop().call_soon(self._run, finished, context=context)

    def _run(self, finished: Finished) -> None:
        for hook in self.hooks:
            try:
                if inspect.isawaitable(work := hook(finished)):
                    self._start(work, finished)
            except Exception:
                _log_failure(finished)

    def _start(self, work: Awaitable[object], finished: Finished) -> None:
        if len(self._unfinished) >= MOST_UNFINISHED:
            asyncio.ensure_future(work).cancel()
            logger.error("An on_finished hook is too far behind to be given %r.", finished)
            return
        task = asyncio.create_task(_await(work, finished))
        self._unfinished[task] = finished
        task.add_done_callback(self._unfinished.pop)


async def _await(work: Awaitable[object], finished: Finished) -> None:
    try:
        await work
    except Exception:
        _log_failure(finished)


def _log_failure(finished: Finished) -> None:
    logger.exception("An on_finished hook failed on %r.", finished)
