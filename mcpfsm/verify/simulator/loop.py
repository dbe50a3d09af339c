"""Virtual time, and the machines that share it.

`VirtualLoop` is asyncio's own loop, except that its clock jumps to the next timer where it would
have slept. A `Machine` stands for one process. It is an event loop too, so every task, future and
timer of the code that runs on it belongs to it, but it only hands its callbacks to the virtual
loop. A crash is then as abrupt as a real one: the machine's callbacks are no longer run, so no
`finally` clause gets to tidy up.
"""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

#: With this many turns of the loop at one instant, something spins without ever waiting.
_MOST_TURNS_AT_ONCE = 50_000
_LAST_SECOND = 1e6


class Stuck(Exception):
    """A simulation cannot end."""


class _Clock(selectors.SelectSelector):
    now = 0.0
    _turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise Stuck("Everything is waiting, and no timer is set.")
        self.now += timeout
        self._turns = 0 if timeout else self._turns + 1
        if self._turns > _MOST_TURNS_AT_ONCE:
            self._turns = 0
            raise Stuck("Something runs on and on without waiting.")
        if self.now - timeout <= _LAST_SECOND < self.now:
            raise Stuck("Something has been waited for in vain.")
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its time starts at 0. It never looks at a socket or a pipe."""

    def __init__(self) -> None:
        self._clock = _Clock()
        super().__init__(self._clock)
        # asyncio runs a timer early by this much. Windows's 16 ms would keep the clock from moving.
        self._clock_resolution = 1e-9

    def time(self) -> float:
        return self._clock.now

    def skip(self, seconds: float) -> None:
        """Let time pass with nothing run, as it does in a call that blocks."""
        self._clock.now += seconds


class Machine(asyncio.BaseEventLoop):
    def __init__(self, loop: VirtualLoop, name: str) -> None:
        self._loop, self.name = loop, name
        self.is_alive, self.has_exited_cleanly = True, False
        #: Until then it reads from no pipe and no connection.
        self.stalled_until = 0.0
        #: What its peers notice when it dies, such as the end of a pipe.
        self.on_death: dict[object, Callable[[], object]] = {}
        self.last_active = loop.time()
        #: Called each time that its code has run and given way.
        self.after_callback: Callable[[], object] | None = None
        self._is_frozen = False
        #: What it would have gone on to do. It is kept so that no finalizer runs meanwhile.
        self._undone: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        super().__init__()

    def __repr__(self) -> str:
        return f"<Machine {self.name}>"

    def __del__(self) -> None:
        """It holds nothing that has to be closed."""

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run `work` here. It sees no context variable of the caller's."""
        return self.create_task(work, context=Context())

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` here, and wait for it from any machine. If this one dies, it is cancelled."""
        task, ended = self.start(work), asyncio.Event()
        task.add_done_callback(lambda _: ended.set())
        self.on_death[task] = ended.set
        try:
            await ended.wait()
        finally:
            del self.on_death[task]
            task.cancel()
        if not task.done():
            raise asyncio.CancelledError(f"{self.name} has died.")
        return task.result()

    def end(self, is_clean: bool = False) -> None:
        if self.is_alive:
            self.is_alive, self.has_exited_cleanly, self._is_frozen = False, is_clean, True
            for notice in list(self.on_death.values()):
                notice()

    def thaw(self) -> None:
        """Once the simulation is over, let its tasks run again so that they can be cancelled."""
        self._is_frozen = False
        for callback, arguments in self._undone:
            self.call_soon(callback, *arguments)
        self._undone.clear()

    # What makes it an event loop. `BaseEventLoop` builds the rest on these.

    def time(self) -> float:
        return self._loop.time()

    def is_running(self) -> bool:
        return True

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        return self._loop.call_soon(self._call, callback, args, context=context)

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self._loop.call_at(when, self._call, callback, args, context=context)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        self._loop.call_exception_handler(context)

    def _call(self, callback: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        if self._is_frozen:
            self._undone.append((callback, arguments))
            return
        self.last_active = self._loop.time()
        asyncio._set_running_loop(self)
        try:
            callback(*arguments)
            if self.after_callback is not None:
                self.after_callback()
        finally:
            asyncio._set_running_loop(self._loop)
