"""A server on stdin and stdout, each of which may be a pipe, a socket, a file or a terminal."""

from __future__ import annotations

import asyncio
import os
import signal
import stat
import sys
from contextlib import AsyncExitStack, suppress
from functools import cache
from typing import TYPE_CHECKING

from ...core.connection import ConnectionState
from ...core.server import ServerDispatcher
from ..main_loop import run_to_end
from .base import BaseServer
from .driver import ServerDriver

if TYPE_CHECKING:
    from ..tracing import StreamTracer

# Small enough that one read of a piped file cannot hold more requests than may be in flight.
_READ_BYTES = 32 * 1024
#: With this much output waiting, input is no longer read and handlers wait to report.
_HIGH_WATER_BYTES = 1024 * 1024
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@cache
def claim_streams() -> tuple[int, int]:
    """Take stdin and stdout for the protocol alone, and return their new descriptors.

    From now on a `print`, even a C library's or a child process's, goes to stderr.
    """
    streams = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()  # After the switch, so that an earlier print still buffered is saved too.
    sys.stdout = sys.stderr
    return streams


def run_on_stdio(server: BaseServer, tracer: StreamTracer | None = None) -> None:
    async def serve_then_ignore_signals() -> None:
        try:
            await serve_on_stdio(server, tracer)
        finally:
            # A client may follow one signal with another, which must not undo a clean exit.
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
            for number in _SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    loop = asyncio.new_event_loop()
    run_to_end(loop, serve_then_ignore_signals())


async def serve_on_stdio(server: BaseServer, tracer: StreamTracer | None = None) -> None:
    loop = asyncio.get_running_loop()
    link = _Link(server, *claim_streams(), tracer)
    starting = asyncio.timeout(None)

    def stop(reason: str) -> None:
        link.stop(reason)
        with suppress(RuntimeError):  # The start-up hooks are over already.
            starting.reschedule(loop.time())

    for number in _SIGNALS:
        loop.add_signal_handler(number, stop, number.name)
    async with AsyncExitStack() as stack:
        try:
            async with starting:
                await stack.enter_async_context(server.running())
        except TimeoutError:
            if starting.expired():
                return
            raise
        server.audiences.add(link.announce)
        stack.callback(server.audiences.discard, link.announce)
        await link.serve()


class _Link:
    def __init__(
        self, server: BaseServer, source: int, sink: int, tracer: StreamTracer | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._source, self._sink, self._tracer = source, sink, tracer
        self._dispatcher = ServerDispatcher(server.config, clock=self._loop.time)
        self._driver = ServerDriver(server, self._dispatcher, self._flush, self._wait_for_room)
        self._unsent = bytearray()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._wrote = asyncio.Event()
        self._reading = self._at_eof = self._sink_is_gone = False
        self._next_read: asyncio.Handle | None = None
        self._held_changes: dict[str, tuple[str, dict[str, object] | None]] = {}

    async def serve(self) -> None:
        # Files never block for long, and a terminal's flags are shared with the user's shell.
        mode = os.fstat(self._sink).st_mode
        was_blocking = os.get_blocking(self._sink)
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            os.set_blocking(self._sink, False)
        try:
            self._set_reading(True)
            await asyncio.shield(self._driver.closed)
            self._set_reading(False)
            await self._finish_writing()
        finally:
            self._set_reading(False)
            self._loop.remove_writer(self._sink)
            os.set_blocking(self._sink, was_blocking)
            self._driver.feed(self._dispatcher.shutdown(drain=0))
            await self._driver.stop_handlers()

    def stop(self, reason: str) -> None:
        self._driver.feed(self._dispatcher.shutdown(reason))

    def announce(self, method: str, params: dict[str, object] | None) -> None:
        """While the reader lags, repeats of one change collapse, so that they cannot pile up."""
        if self._has_room.is_set():
            self._driver.announce(method, params)
        else:
            self._held_changes[f"{method} {params}"] = method, params

    def _set_reading(self, wanted: bool) -> None:
        wanted = wanted and not self._at_eof and not self._driver.closed.done()
        if wanted == self._reading:
            return
        self._reading = wanted
        if not wanted:
            self._loop.remove_reader(self._source)
            if self._next_read is not None:
                self._next_read.cancel()
            return
        try:
            self._loop.add_reader(self._source, self._read)
        except PermissionError:  # A file cannot be polled, and is always ready.
            self._next_read = self._loop.call_soon(self._read_file)

    def _read_file(self) -> None:
        self._read()
        if self._reading:
            self._next_read = self._loop.call_soon(self._read_file)

    def _read(self) -> None:
        try:
            data = os.read(self._source, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:  # A terminal that hung up, or a socket that was reset.
            data = b""
        if self._tracer:
            self._tracer.read(data)
        if data:
            self._driver.feed(self._dispatcher.receive(data))
            return
        self._at_eof = True
        self._set_reading(False)
        self._driver.feed(self._dispatcher.receive_eof())

    def _flush(self) -> None:
        data = self._dispatcher.data_to_send()
        if not data or self._sink_is_gone:
            return
        if self._tracer:
            self._tracer.wrote(data)
        if not self._unsent:
            data = data[self._write(data) :]
            if not data:
                return
            self._loop.add_writer(self._sink, self._write_unsent)
        self._unsent += data
        if len(self._unsent) > _HIGH_WATER_BYTES:
            self._has_room.clear()
            self._set_reading(False)

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._sink, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._sink_is_gone = True
            if self._dispatcher.state is not ConnectionState.CLOSED:
                self._driver.feed(self._dispatcher.shutdown("the client stopped reading", drain=0))
            return len(data)

    def _write_unsent(self) -> None:
        del self._unsent[: self._write(self._unsent)]
        self._wrote.set()
        if not self._unsent:
            self._loop.remove_writer(self._sink)
        if len(self._unsent) < _HIGH_WATER_BYTES // 4 and not self._has_room.is_set():
            self._has_room.set()
            self._set_reading(True)
            held, self._held_changes = self._held_changes, {}
            for change in held.values():
                self._driver.announce(*change)

    async def _wait_for_room(self, exchange: object) -> None:
        await self._has_room.wait()

    async def _finish_writing(self) -> None:
        """A slow reader gets every answer. Only one that has stopped is given up on."""
        with suppress(TimeoutError):
            while self._unsent:
                self._wrote.clear()
                await asyncio.wait_for(self._wrote.wait(), self._dispatcher.config.drain_timeout)
