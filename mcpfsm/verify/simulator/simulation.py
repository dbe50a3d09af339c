"""A world in which the shipped code runs unchanged, since its ways out have been replaced."""

import asyncio
import gc
import logging
import os
import random
import ssl
import sys
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar
from unittest.mock import patch

import httpx2

from ...aio.driver import Driver
from ...aio.process import ServerProcess
from ...aio.server.base import BaseServer
from ...core.violation import Violation
from .loop import Stuck
from .pipes import Process
from .web import Site
from .world import World

if TYPE_CHECKING:
    from .redis import RedisServer

T = TypeVar("T")

#: What `time.time()` is at the start.
EPOCH = 1_800_000_000
_CANCEL_ROUNDS = 10


class Simulation(World):
    """`with Simulation(seed) as simulation: simulation.run(main())`

    Inside the `with`, the whole process has the simulation's clocks and randomness, a command is
    looked up in `commands`, and a URL among the sites. Garbage is not collected meanwhile, since
    finalizers would run at times that no seed decides.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        #: What makes the server of each command, by the command's first word.
        self.commands: dict[str, Callable[[], BaseServer]] = {}
        self.processes: list[Process] = []
        self.sites: dict[str, Site] = {}
        #: What each dispatcher has charged its peer with, and the name of its machine.
        self.violations: list[tuple[str, Violation]] = []
        #: Exceptions that nobody caught, and whatever mcpfsm logged with a traceback.
        self.errors: list[str] = []
        self._exits = ExitStack()

    def site(self, host: str = "localhost") -> Site:
        """The gateway at `http://HOST/mcp`."""
        return self.sites.setdefault(host, Site(self, host))

    @cached_property
    def redis(self) -> "RedisServer":
        """What `HttpApp(..., redis=simulation.redis.url)` reaches. It needs the package lupa."""
        from ...aio.http.redis import connection
        from .redis import RedisServer

        server = RedisServer(self, lambda: EPOCH + self.now)
        self._exits.enter_context(patch.object(connection, "BlockingConnectionPool", server.pool))
        return server

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the main machine. Raises `Stuck` if it cannot end."""
        return self.loop.run_until_complete(self.main.run(work))

    def note_error(self, message: str, error: BaseException | None) -> None:
        self.errors.append("".join([message, "\n", *traceback.format_exception(error)]))

    def __enter__(self) -> Self:
        entropy = random.Random(self.random.random())
        on_violation, real_urandom = Driver.on_violation, os.urandom

        def urandom(count: int) -> bytes:
            """A module is imported in one run only, and what it draws outlasts that run."""
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            is_import = any(frame.f_code.co_name == "_find_and_load" for frame in frames)
            return real_urandom(count) if is_import else entropy.randbytes(count)

        def note_violation(driver: Driver[Any], violation: Violation) -> None:
            self.violations.append((self.current_machine().name, violation))
            on_violation(driver, violation)

        for owner, name, stand_in in [
            (time, "monotonic", self.loop.time),
            (time, "time", lambda: EPOCH + self.loop.time()),
            (os, "urandom", urandom),
            (random, "_urandom", urandom),  # Behind `secrets` and `SystemRandom`.
            (ServerProcess, "start", self._start_process),
            (httpx2.AsyncHTTPTransport, "handle_async_request", self._send_request),
            (httpx2, "create_ssl_context", lambda *args, **options: _unused_ssl_context()),
            (Driver, "on_violation", note_violation),
        ]:
            self._exits.enter_context(patch.object(owner, name, stand_in))
        self._exits.callback(random.setstate, random.getstate())
        random.seed(entropy.random())
        if gc.isenabled():
            gc.disable()
            self._exits.callback(gc.enable)
        handler, logger = _Log(self), logging.getLogger("mcpfsm")
        logger.addHandler(handler)
        self._exits.callback(logger.removeHandler, handler)
        self.loop.set_exception_handler(self._on_loop_error)
        return self

    def __exit__(self, *exc_info: object) -> None:
        """What the tasks do as they are cancelled is no part of the run."""
        kept: list[list[Any]] = [self.records, self.notes, self.violations, self.errors]
        lengths = [len(each) for each in kept]
        with self._exits, suppress(Stuck):
            self._exits.callback(self.loop.close)
            self.loop.run_until_complete(self._cancel_everything())
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.set_exception_handler(lambda loop, context: None)
        for each, length in zip(kept, lengths, strict=True):
            del each[length:]

    async def _cancel_everything(self) -> None:
        for _ in range(_CANCEL_ROUNDS):
            tasks = [task for machine in self.machines for task in asyncio.all_tasks(machine)]
            if not tasks:
                return
            for task in tasks:
                task.cancel()
            for machine in self.machines:
                machine.thaw()
            await asyncio.sleep(1)

    async def _start_process(
        self,
        command: Sequence[str],
        on_output: Callable[[bytes], None],
        on_end: Callable[[], None],
        **options: object,
    ) -> Process:
        if command[0] not in self.commands:
            raise FileNotFoundError(2, "No such file or directory")
        build = self.commands[command[0]]
        self.processes.append(Process(self, command[0], build, on_output, on_end))
        return self.processes[-1]

    async def _send_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.host not in self.sites:
            raise httpx2.ConnectError("Name or service not known", request=request)
        return await self.sites[request.url.host].send(request)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self.note_error(context["message"], context.get("exception"))


class _Log(logging.Handler):
    def __init__(self, simulation: Simulation) -> None:
        super().__init__(logging.WARNING)
        self._simulation = simulation

    def emit(self, record: logging.LogRecord) -> None:
        simulation = self._simulation
        simulation.note(f"{simulation.current_machine().name} logs: {record.getMessage()}")
        if record.exc_info:
            simulation.note_error(record.getMessage(), record.exc_info[1])


@cache
def _unused_ssl_context() -> ssl.SSLContext:
    """To load the certificates would take as long as the rest of a run."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
