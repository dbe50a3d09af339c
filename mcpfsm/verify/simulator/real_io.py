"""What becomes of a user's code that reaches out of the simulation.

Virtual time jumps whenever no callback is ready. Work that goes on elsewhere meanwhile, in a thread
or at the far end of a socket, would seem to take for ever, and no seed could repeat it. A call that
blocks is no trouble, since time stands still until it returns. So `asyncio.to_thread` takes turns
with the loop, and whatever else would wait in real time is refused, with the reason.
"""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any, NoReturn, Self
from unittest.mock import patch

import httpx2

from .loop import Machine
from .simulation import Simulation

#: How long a function in a thread may block, in real time.
BLOCKING_SECONDS = 10.0
#: The virtual time that it takes for a thread to start, so that other work can come between.
_THREAD_START_SECONDS = 0.001
_REFUSED_METHODS = {
    "uses a socket through asyncio": (
        *("getaddrinfo", "create_connection", "create_unix_connection", "create_server"),
        *("create_unix_server", "create_datagram_endpoint", "sock_connect", "sock_accept"),
        *("sock_recv", "sock_recv_into", "sock_sendall", "add_reader", "add_writer"),
    ),
    "starts a process through asyncio": ("subprocess_exec", "subprocess_shell"),
    "uses a pipe through asyncio": ("connect_read_pipe", "connect_write_pipe"),
}
#: What `anyio.to_thread.run_sync` calls. FastMCP imports that by name, so a patch would miss it.
_ANYIO_RUN_IN_THREAD = "anyio._backends._asyncio.AsyncIOBackend.run_sync_in_worker_thread"
_real_sleep = time.sleep


class RealIO(RuntimeError):
    """Its text says what the server did."""


class SealedSimulation(Simulation):
    """One in which code that nobody has written for it can run."""

    def __init__(self, seed: int) -> None:
        #: The first, which is kept here since the server may catch it.
        self.refusal: RealIO | None = None
        self.turns: list[_TurnTaker] = []
        self.thread = threading.current_thread()
        super().__init__(seed)

    def machine(self, kind: str) -> Machine:
        self.machines.append(_SealedMachine(self, self.name(kind)))
        return self.machines[-1]

    def refuse(self, what: str) -> NoReturn:
        refusal = RealIO(what)
        self.refusal = self.refusal or refusal
        raise refusal

    def owns_current_thread(self) -> bool:
        return threading.current_thread() in (self.thread, *self.turns)

    def __enter__(self) -> Self:
        start = threading.Thread.start

        def start_unless_ours(thread: threading.Thread) -> None:
            if self.owns_current_thread():
                self.refuse("starts a thread of its own")
            start(thread)

        super().__enter__()
        self._exits.enter_context(patch.object(threading.Thread, "start", start_unless_ours))
        self._exits.enter_context(patch.object(time, "sleep", self._sleep))
        self._exits.enter_context(patch.object(logging.getLogger("mcpfsm"), "propagate", False))
        if "anyio.to_thread" in sys.modules:  # The SDKs run a plain def there.
            self._exits.enter_context(patch(_ANYIO_RUN_IN_THREAD, staticmethod(_run_sync)))
        self._exits.callback(self._end_threads)
        return self

    def _sleep(self, seconds: float) -> None:
        thread = threading.current_thread()
        if isinstance(thread, _TurnTaker):
            thread.sleep(seconds)
        elif thread is self.thread:
            self.loop.skip(seconds)
        else:
            _real_sleep(seconds)

    def _end_threads(self) -> None:
        for thread in self.turns:
            thread.unwind()
        for thread in self.turns:
            thread.join(BLOCKING_SECONDS)

    async def _start_process(self, command: Sequence[str], *args: Any, **options: Any) -> NoReturn:
        self.refuse(f"starts the process {command[0]!r}")

    async def _send_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.host not in self.sites:
            self.refuse(f"sends an HTTP request to {request.url.host}")
        return await super()._send_request(request)


async def _run_sync(
    function: Callable[..., object], args: Sequence[object], **options: object
) -> object:
    """As in anyio, a cancel waits for the function, unless it may be abandoned."""
    running = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(running)
    finally:
        if not (running.done() or options.get("abandon_on_cancel")):
            await asyncio.wait([running])


class _SealedMachine(Machine):
    def __init__(self, simulation: SealedSimulation, name: str) -> None:
        self._simulation = simulation
        super().__init__(simulation.loop, name)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is not None:
            self._refuse("uses an executor of its own")
        thread = _TurnTaker(self._simulation, self, partial(func, *args))
        self.call_later(_THREAD_START_SECONDS, thread.take_turn)
        return thread.outcome

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if not self._simulation.owns_current_thread():
            self._refuse("is called back by a thread of its own")
        return self.call_soon(callback, *args, context=context)

    def _refuse(self, what: str, /, *args: object, **options: object) -> NoReturn:
        self._simulation.refuse(what)


for _what, _names in _REFUSED_METHODS.items():
    for _name in _names:
        setattr(_SealedMachine, _name, partialmethod(_SealedMachine._refuse, _what))


class _RunIsOver(BaseException):
    """Unwinds a function that is still asleep in its thread."""


class _TurnTaker(threading.Thread):
    """A thread that runs only while the loop waits for it, up to its end or a `time.sleep`."""

    _really_start = threading.Thread.start

    def __init__(
        self, simulation: SealedSimulation, machine: Machine, function: Callable[[], object]
    ) -> None:
        super().__init__(daemon=True)
        self._simulation, self._machine, self._function = simulation, machine, function
        self.outcome = machine.create_future()
        self._may_run, self._has_paused = threading.Semaphore(0), threading.Semaphore(0)
        #: What the loop is to do once the thread has paused.
        self._next: Callable[[], object] = lambda: None
        self._is_over = False

    def take_turn(self) -> None:
        if self.ident is not None:
            self._may_run.release()
        elif self.outcome.cancelled():
            return
        else:
            self._simulation.turns.append(self)
            self._really_start()
        if not self._has_paused.acquire(timeout=BLOCKING_SECONDS):
            self._simulation.refuse(
                f"blocks a thread for over {BLOCKING_SECONDS:g} s, as it does if the thread waits "
                "for the loop, or for a lock that a sleeping thread holds"
            )
        self._next()

    def run(self) -> None:
        try:
            self._next = partial(self._settle, self.outcome.set_result, self._function())
        except BaseException as error:
            self._next = partial(self._settle, self.outcome.set_exception, error)
        self._has_paused.release()

    def sleep(self, seconds: float) -> None:
        if not self._is_over:
            self._next = partial(self._machine.call_later, seconds, self.take_turn)
            self._has_paused.release()
            self._may_run.acquire()
        if self._is_over:
            raise _RunIsOver

    def unwind(self) -> None:
        self._is_over = True
        self._may_run.release()

    def _settle(self, settle: Callable[[Any], None], value: object) -> None:
        self._simulation.turns.remove(self)
        if not self.outcome.cancelled():
            settle(value)
