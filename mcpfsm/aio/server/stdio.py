"""A server on stdin and stdout, each of which may be a pipe, a socket, a file or a terminal."""

import asyncio
import os
import stat
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ...core.wire import Limits, decode
from ...system import (
    FAST_LOOP_MODULES,
    PipeReader,
    ignore_stop_signals,
    new_fast_event_loop,
    on_stop_signal,
)
from ...system.streams import claim_standard_streams
from ..main_loop import run_to_end
from ..output import PipeOutput
from .base import BaseServer
from .stream import READ_BYTES, StreamDriver

if TYPE_CHECKING:  # Only --trace needs the trace package, which takes a while to import.
    from ..tracing import StreamTracer


class RunnableServer(BaseServer):
    def run(self) -> None:
        """Serve stdin and stdout until end of input, SIGTERM, SIGINT or SIGHUP, then drain."""
        run_on_stdio(self)

    async def serve_stdio(self) -> None:
        """Like `run`, inside a loop that is already running."""
        await serve_on_stdio(self)


def run_on_stdio(server: BaseServer, tracer: "StreamTracer | None" = None) -> None:
    """Serve stdin and stdout until end of input, SIGTERM, SIGINT or SIGHUP, then drain."""

    async def serve_then_ignore_signals() -> None:
        try:
            await serve_on_stdio(server, tracer)
        finally:
            # A client may follow one signal with another, which must not undo a clean exit.
            ignore_stop_signals(loop)

    loop = _new_event_loop()
    run_to_end(loop, serve_then_ignore_signals())


def _new_event_loop() -> asyncio.AbstractEventLoop:
    """uvloop makes what it reads non-blocking, which on a terminal would upset the shell."""
    mode = os.fstat(claim_standard_streams()[0]).st_mode
    is_installed = FAST_LOOP_MODULES and all(map(find_spec, FAST_LOOP_MODULES))
    if is_installed and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return new_fast_event_loop()
    return asyncio.new_event_loop()


async def serve_on_stdio(server: BaseServer, tracer: "StreamTracer | None" = None) -> None:
    """Like `run_on_stdio`, inside a loop that is already running."""
    loop = asyncio.get_running_loop()
    claim_standard_streams()  # Before a start-up hook can print.
    server.has_one_client = True
    server.configure()
    starting = asyncio.timeout(None)
    transport: _StdioTransport | None = None

    def stop(reason: str) -> None:
        if transport is not None:
            transport.driver.shutdown(reason)
        with suppress(RuntimeError):  # The start-up hooks are over already.
            starting.reschedule(loop.time())

    on_stop_signal(loop, stop)
    async with AsyncExitStack() as stack:
        source = stack.enter_context(closing(_Input()))
        try:
            async with starting:
                if server.preview is not None:
                    server.preview(await source.first_message())
                await stack.enter_async_context(server.running())
        except TimeoutError:
            if not starting.expired():
                raise
        if starting.when() is None:  # No signal has come.
            transport = _StdioTransport(server, source, tracer)
            await transport.serve()


class _Input:
    """Stdin, whose start can be looked at before there is a connection to give it to."""

    def __init__(self) -> None:
        descriptor = os.dup(claim_standard_streams()[0])
        self.reader = PipeReader(asyncio.get_running_loop(), descriptor, self._read, READ_BYTES)
        self._on_data: Callable[[bytes], None] = self._hold
        self._held: list[bytes] = []
        self._has_data = asyncio.Event()

    async def first_message(self) -> object:
        """A client writes a short message at once, so one read is enough to find it."""
        self.reader.resume()
        await self._has_data.wait()
        return decode(self._held[0].partition(b"\n")[0], Limits())

    def start(self, on_data: Callable[[bytes], None]) -> None:
        self._on_data = on_data
        self.reader.resume()
        while self._held:
            on_data(self._held.pop(0))

    def close(self) -> None:
        self.reader.close()

    def _read(self, data: bytes) -> None:
        self._on_data(data)

    def _hold(self, data: bytes) -> None:
        self.reader.pause()
        self._held.append(data)
        self._has_data.set()


class _StdioTransport:
    """Input is read only while the client keeps up with the output."""

    def __init__(self, server: BaseServer, source: _Input, tracer: "StreamTracer | None") -> None:
        self.driver = StreamDriver(server, self._write)
        self._tracer = tracer
        self._source, self._input = source, source.reader
        self._output = PipeOutput(os.dup(claim_standard_streams()[1]), self._on_output_change)
        self.driver.on_reading_change = self._on_output_change
        self.driver.closed.add_done_callback(lambda _: self._input.close())

    async def serve(self) -> None:
        try:
            # On the next turn, when `serve` has made the connection known to the server.
            asyncio.get_running_loop().call_soon(self._source.start, self._read)
            await self.driver.serve()
            await self._output.wait_until_written(self.driver.dispatcher.config.drain_timeout)
        finally:
            self._input.close()
            self._output.close()

    def _read(self, data: bytes) -> None:
        if self._tracer:
            self._tracer.read(data)
        self.driver.receive_bytes(data)

    def _write(self, data: bytes) -> None:
        if self._tracer and not self._output.is_closed:
            self._tracer.wrote(data)
        self._output.write(data)

    def _on_output_change(self) -> None:
        if self._output.is_closed:
            self.driver.shutdown("the client stopped reading", drain=0)
        elif self._output.has_room and self.driver.is_reading:
            self._input.resume()
        else:
            self._input.pause()
        self.driver.set_room(self._output.has_room)
