"""What a transport is: one connection, with a blocking interface that Hypothesis can drive."""

import asyncio
import math
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping
from typing import TypeAlias

from attrs import frozen

from ...core.wire import Limits
from ...monitor.details import Exit
from ...monitor.record import Record
from ...monitor.steps import Step

LIMITS = Limits(nesting=512)
#: How long a step that `delays_reading` leaves the peer's output unread.
UNREAD_SECONDS = 0.2

_LOOPS: MutableMapping[threading.Thread, asyncio.AbstractEventLoop] = weakref.WeakKeyDictionary()


@frozen
class Output:
    """The bytes of one message from the peer."""

    data: bytes
    exchange: int | str | None = None


#: Only HTTP gives a `Record`: the head of a request, its reply, or our hanging up on it.
Arrival: TypeAlias = Output | Exit | Record


def thread_loop() -> asyncio.AbstractEventLoop:
    """One loop for all of a thread's connections, as a `Server` may hold objects bound to it."""
    thread = threading.current_thread()
    if thread not in _LOOPS:
        _LOOPS[thread] = asyncio.new_event_loop()
        weakref.finalize(thread, _LOOPS[thread].close)
    return _LOOPS[thread]


class Transport(ABC):
    """Its event loop runs only inside its methods, so nothing happens between two calls."""

    is_http = False
    #: The peer is on this machine.
    is_local = False
    #: The peer answers inside `send`, so there is never anything to wait for.
    is_instant = False

    def __init__(self) -> None:
        self.loop = thread_loop()
        #: How much longer the run may take. A transport that has to block looks at this.
        self.seconds_left: Callable[[], float] = lambda: math.inf
        self._arrivals: list[Arrival] = []
        #: Every client of the server, this one included. An arrival for one ends a `poll` of any.
        self._clients: list[Transport] = [self]
        self._woken: asyncio.Future[None] | None = None

    @abstractmethod
    def send(self, step: Step, exchange: int) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Leave nothing behind: no process, no session."""

    def poll(self, seconds: float) -> list[Arrival]:
        """Wait until something has arrived, but no longer than this, and take it."""
        if not (self.is_instant or any(each._arrivals for each in self._clients)):
            self._woken = self.loop.create_future()
            timer = self.loop.call_later(seconds, self.wake)
            self.loop.run_until_complete(self._woken)
            timer.cancel()
        return self.take_arrivals()

    def take_arrivals(self) -> list[Arrival]:
        arrivals, self._arrivals = self._arrivals, []
        return arrivals

    def another(self) -> "Transport | None":
        """One more client of the same server, if the transport allows several."""
        return None

    def diagnose(self) -> str | None:
        """Why the peer's answers cannot be read, if it speaks some other transport."""
        return None

    def has_processes(self) -> bool | None:
        """Whether any process of the peer's still runs, or `None` if that cannot be seen."""
        return None

    def arrive(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        for each in self._clients:
            each.wake()

    def wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


def pieces_of(data: bytes) -> tuple[bytes, bytes]:
    """`data` cut in two: inside a character, if there is one of several bytes."""
    cut = next((i + 1 for i, byte in enumerate(data) if byte > 0x7F), len(data) // 2)
    return data[:cut], data[cut:]
