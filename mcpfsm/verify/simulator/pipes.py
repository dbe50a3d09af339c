"""Pipes in memory, and a child process at the other end of two of them."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...aio.server.base import BaseServer
from ...aio.server.stream import StreamDriver
from ...core.vocabulary import CLIENT, SERVER, Side
from ...core.wire import Limits, decode
from ...monitor.record import Record
from .world import World

#: Far less than a real pipe and the buffers around it take, so that back-pressure costs little.
ROOM_BYTES = 16 * 1024
_TERMINATED, _KILLED = -15, -9
#: Less than this is left of a sleep only by rounding.
_INSTANT = 1e-6


class Pipe:
    """Bytes from one machine to another: late, but in order. A write never blocks or fails."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.on_room: Callable[[], object] = lambda: None
        #: Each with the time at which it arrives. An empty one is the end.
        self._chunks: deque[tuple[float, bytes]] = deque()
        self._unread_bytes = 0
        self._is_ended = self._is_abandoned = self._is_paused = False
        self._readable, self._writable = asyncio.Event(), asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._is_abandoned or self._unread_bytes <= ROOM_BYTES

    def write(self, data: bytes) -> None:
        if not self._is_ended:
            self._is_ended = not data
            self._chunks.append((self._world.now + self._world.delay(), data))
            self._unread_bytes += len(data)
            self._readable.set()

    def end(self) -> None:
        self.write(b"")

    def abandon(self) -> None:
        """The writer has learnt that nobody reads, so it waits for room no longer."""
        self._is_abandoned = True
        self._writable.set()

    def set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._readable.set()

    async def wait_for_room(self) -> None:
        while not self.has_room:
            self._writable.clear()
            await self._writable.wait()

    async def read(self) -> bytes:
        """All that has arrived, or `b""` at the end."""
        chunks, world, reader = self._chunks, self._world, self._world.current_machine()
        while True:
            if not chunks or self._is_paused:
                self._readable.clear()
                await self._readable.wait()
            elif (wait := max(chunks[0][0], reader.stalled_until) - world.now) > _INSTANT:
                await asyncio.sleep(wait)
            else:
                break
        data, had_room = b"", self.has_room
        while chunks and chunks[0][1] and chunks[0][0] - world.now <= _INSTANT:
            data += chunks.popleft()[1]
        self._unread_bytes -= len(data)
        if self.has_room and not had_room:
            self._writable.set()
            self.on_room()
        return data


class Process:
    """Stands in for `aio.process.ServerProcess`. `build` makes the server that it runs.

    If `build` or a start-up hook raises, the process exits with status 1.
    """

    has_descendants = False

    def __init__(
        self,
        world: World,
        name: str,
        build: Callable[[], BaseServer],
        on_output: Callable[[bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        self._world, self._on_output, self._on_end = world, on_output, on_end
        self.parent, self.machine = world.current_machine(), world.machine(name)
        self.pid, self.started_at = len(world.machines), world.now
        self.server: BaseServer | None = None
        self.exit_status: int | None = None
        self.stderr = ""
        self.exited = asyncio.Event()
        self._driver: StreamDriver | None = None
        self._stdin, self._stdout = Pipe(world), Pipe(world)
        #: All that it has written to stdout.
        self.written = bytearray()
        self._label = f"{self.parent.name}/{self.machine.name}"
        world.record(Record("open"), self._label)
        self.parent.on_death[self] = self.crash  # No child outlives its owner.
        self._reading = self.parent.create_task(self._read_stdout())
        self.machine.start(self._main(build))

    def crash(self, stderr: str = "Segmentation fault") -> None:
        if self.exit_status is None:
            self._world.note(f"{self.machine.name} crashes")
            self._exit(_KILLED, stderr)

    def terminate(self) -> None:
        """SIGTERM, on which a server drains."""
        if self._driver is None:
            self._exit(_TERMINATED)
        else:
            self.machine.call_soon(self._driver.shutdown, "SIGTERM")

    # What its parent uses.

    @property
    def has_room(self) -> bool:
        return self._stdin.has_room

    async def wait_for_room(self) -> None:
        await self._stdin.wait_for_room()

    def write(self, data: bytes) -> None:
        if data and self.exit_status is None:
            self._send(CLIENT, self._stdin, data)

    def close_stdin(self) -> None:
        self._stdin.end()

    def pause_reading(self) -> None:
        self._stdout.set_paused(self.exit_status is None)

    def resume_reading(self) -> None:
        self._stdout.set_paused(False)

    async def stop(self, patience: float) -> None:
        try:
            for ask_to_exit in (self.close_stdin, self.terminate):
                ask_to_exit()
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        await self.exited.wait()
        finally:
            self._exit(_KILLED)
            await asyncio.wait([self._reading])

    async def _read_stdout(self) -> None:
        while data := await self._stdout.read():
            self._on_output(data)
        self._on_end()

    # What runs inside it, as `aio/server/stdio.py` does on real pipes.

    async def _main(self, build: Callable[[], BaseServer]) -> None:
        try:
            server = self.server = build()
            server.has_one_client = True
            first = await self._stdin.read()
            if server.preview is not None:
                server.preview(decode(first.partition(b"\n")[0], Limits()))
            async with server.running():
                await self._serve(server, first)
        except Exception as error:
            if self._driver is not None:
                raise
            self._exit(1, repr(error))
        finally:
            self.machine.call_soon(self._exit, 0)

    async def _serve(self, server: BaseServer, first: bytes) -> None:
        def write(data: bytes) -> None:
            self.written += data
            self._send(SERVER, self._stdout, data)
            if not self._stdout.has_room:
                follow_room()

        def follow_room() -> None:
            self._stdin.set_paused(not (self._stdout.has_room and driver.is_reading))
            driver.set_room(self._stdout.has_room)

        async def read(data: bytes) -> None:
            while data and not driver.closed.done():
                driver.receive_bytes(data)
                data = await self._stdin.read()
            if not driver.closed.done():
                driver.receive_bytes(b"")

        driver = self._driver = StreamDriver(server, write)
        driver.on_reading_change = follow_room
        self._stdout.on_room = lambda: self.machine.call_soon(follow_room)
        reading = asyncio.create_task(read(first))
        try:
            await driver.serve()
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    def _send(self, sender: Side, pipe: Pipe, data: bytes) -> None:
        for line in data.splitlines():
            self._world.record_message(sender, line, self._label)
        pipe.write(data)

    def _exit(self, status: int, stderr: str = "") -> None:
        if self.exit_status is None:
            self.exit_status, self.stderr = status, stderr
            del self.parent.on_death[self]
            self.machine.end(is_clean=status == 0)
            self._stdin.abandon()
            self._stdout.end()
            self.resume_reading()
            self.exited.set()
