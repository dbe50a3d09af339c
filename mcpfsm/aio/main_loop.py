"""Running a server as a process's main job, so that no handler can keep the process alive."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_THREADS = 32


class _DaemonThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits for the stock pool's threads before it exits."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._started = 0

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()
        self._jobs.put((outcome, partial(fn, *args, **kwargs)))
        if self._started < _THREADS:
            self._started += 1
            threading.Thread(target=self._work, daemon=True).start()
        return outcome

    def _work(self) -> None:
        while True:
            outcome, job = self._jobs.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except BaseException as error:
                    outcome.set_exception(error)


def run_to_end(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run` would wait for ever for a handler that ignores its cancellation."""
    loop.set_default_executor(_DaemonThreads())
    try:
        loop.run_until_complete(main)
    finally:
        loop.close()
