"""Work that has to wait, with no event loop.

Serving a request takes steps with waits between them: load the session, wait for the answer, save
the session, reply. Written as callbacks, that order would be hard to see. So each such piece of
work is a generator, which yields a `Signal` wherever it has to wait:

    def serve(exchange):
        yield from session.refresh()
        session.receive(message, exchange)
        yield exchange.answered
        yield from session.save()

Nothing runs by itself. `Scheduler.run` resumes whatever can go on, and returns when all is waiting.
"""

import heapq
import logging
from collections import deque
from collections.abc import Callable, Generator
from contextvars import Context
from itertools import count
from typing import TypeAlias, TypeVar

logger = logging.getLogger("mcpfsm")
T = TypeVar("T")


class Signal:
    """Something that happens once."""

    __slots__ = ("is_set", "listeners")

    def __init__(self) -> None:
        self.is_set = False
        self.listeners: list[Callable[[], None]] = []

    def set(self) -> None:
        self.is_set = True
        listeners, self.listeners = self.listeners, []
        for listener in listeners:
            listener()


#: A generator that waits for signals, and returns a `T`.
Steps: TypeAlias = Generator[Signal, None, T]


class Timer:
    __slots__ = ("action", "due")

    def __init__(self, due: float, action: Callable[[], None]) -> None:
        self.due = due
        #: `None` once it has run or been cancelled.
        self.action: Callable[[], None] | None = action


class Scheduler:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._ready: deque[tuple[Steps[None], Context]] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._cancelled = 0
        self._order = count()

    @property
    def deadline(self) -> float | None:
        if self._ready:
            return self.clock()
        return self._timers[0][0] if self._timers else None

    def start(self, steps: Steps[None], context: Context | None = None) -> None:
        """`context` keeps one request's context variables from the guards that another's meets."""
        self._ready.append((steps, Context() if context is None else context))

    def call_at(self, due: float, action: Callable[[], None]) -> Timer:
        timer = Timer(due, action)
        heapq.heappush(self._timers, (due, next(self._order), timer))
        return timer

    def call_later(self, seconds: float, action: Callable[[], None]) -> Timer:
        return self.call_at(self.clock() + seconds, action)

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer.action is None:
            return
        timer.action = None
        self._cancelled += 1
        if self._cancelled > len(self._timers) // 2:
            self._timers = [entry for entry in self._timers if entry[2].action]
            heapq.heapify(self._timers)
            self._cancelled = 0

    def wait(self, seconds: float, signal: Signal | None = None) -> Steps[None]:
        """Wait for `seconds`, or for `signal` if that is sooner."""
        signal = signal or Signal()
        if signal.is_set:
            return
        either = Signal()
        timer = self.call_later(seconds, either.set)
        signal.listeners.append(either.set)
        yield either
        self.cancel(timer)
        if not signal.is_set:
            signal.listeners.remove(either.set)

    def run(self) -> None:
        if self._timers:
            now = self.clock()
            while self._timers and self._timers[0][0] <= now:
                timer = heapq.heappop(self._timers)[2]
                action, timer.action = timer.action, None
                if action is None:
                    self._cancelled -= 1
                else:
                    Context().run(action)
        while self._ready:
            self._resume(self._ready.popleft())

    def _resume(self, work: tuple[Steps[None], Context]) -> None:
        steps, context = work
        try:
            signal = context.run(next, steps, None)
        except Exception:  # It must not surface in whichever request happened to call `run`.
            logger.exception("The HTTP endpoint failed.")
            return
        if signal is not None and signal.is_set:
            self._ready.appendleft(work)
        elif signal is not None:
            signal.listeners.append(lambda: self._ready.append(work))
