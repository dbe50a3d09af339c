"""The verifier and a server on one virtual clock, so that a run is the same on any machine.

Every wait of the verifier's has a length, and many are short. On the real clock, a test would pass
or fail by which of them the machine happened to outlast.
"""

import asyncio
import contextlib
import math
import selectors
import socket
import traceback
from types import SimpleNamespace
from unittest.mock import patch

from mcpfsm.verify.transports.base import UNREAD_SECONDS
from mcpfsm.verify.transports.process import exit_with
from mcpfsm.verify.transports.stream import StreamTransport
from tests.verify import faulty_server

URL = "http://127.0.0.1:1/mcp"
#: Each turn of the loop takes this long, or a wait for what rounding has left would never end.
_TURN_SECONDS = 1e-6
_PIPE_BYTES = 65536


class _Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        events = super().select(0)
        assert events or timeout is not None, "Everything is waiting, and no timer is set."
        self.now += _TURN_SECONDS + (0 if events else timeout)
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer once no socket is ready.

    A connection to any address is a socket pair to `on_connect`, and is refused while that is
    `None`. What is written to a pair can be read at once, so the clock never passes it by.
    """

    on_connect = None

    def __init__(self):
        self.clock, self._accepted = _Clock(), []
        super().__init__(self.clock)

    def time(self):
        return self.clock.now

    def serve(self, on_connect):
        """`on_connect` is as for `asyncio.start_server`."""
        self.on_connect = on_connect
        return URL

    async def create_connection(self, protocol_factory, *address, **options):
        if self.on_connect is None:
            raise ConnectionRefusedError
        ours, theirs = socket.socketpair()
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self.on_connect)
        self._accepted.append(self._make_socket_transport(theirs, protocol))
        return await super().create_connection(protocol_factory, sock=ours)

    def end(self):
        for transport in self._accepted:
            if not transport.is_closing():
                transport.abort()
        self.run_until_complete(asyncio.sleep(60))  # For handlers to end by themselves.
        for task in asyncio.all_tasks(self):
            task.cancel()
        self.run_until_complete(self.shutdown_asyncgens())
        self.close()


class FaultyServerTransport(StreamTransport):
    """In place of a process of faulty_server.py, which has to be what `command` runs."""

    def __init__(self, command):
        super().__init__()
        self._has_exited, self._timer, self._room = False, None, math.inf
        faults = command[command.index(faulty_server.__file__) + 1 :]
        self._server = faulty_server.Server(faults, self._print, self.loop.time)

    def send(self, step, exchange):
        self._room = _PIPE_BYTES if step.delays_reading else math.inf
        super().send(step, exchange)

    def _print(self, line):
        self._room -= len(line) + 1
        if self._room < 0:  # The write blocks until the verifier reads on.
            self.loop.clock.now, self._room = self.loop.clock.now + UNREAD_SECONDS, math.inf
        self._read(f"{line}\n".encode())

    def close(self):
        self._has_exited = True

    def _write(self, data):
        for start in range(0, len(data), faulty_server.READ_BYTES):
            chunk = data[start : start + faulty_server.READ_BYTES]
            self._run(self._server.on_read, chunk)

    def _end_output(self):
        self._run(self._server.on_read, b"")

    def _run(self, action, *arguments):
        server = self._server
        if self._timer:
            self._timer.cancel()
        if self._has_exited:
            return
        try:
            action(*arguments)
        except (Exception, SystemExit):
            self._exit(1, traceback.format_exc())
            return
        if server.is_done():
            server.stop()
            if "outlives-eof" not in server.faults:
                self._exit(0, "")
        elif server.due() < faulty_server.NEVER:
            self._timer = self.loop.call_at(server.due(), self._run, server.tick)

    def _exit(self, status, stderr):
        self._has_exited = True
        self.arrive(exit_with(status, stderr))


@contextlib.contextmanager
def on_virtual_time():
    """Gives the loop on which `verify` then runs its connections, with one job."""
    loop = VirtualLoop()
    with (
        patch("mcpfsm.verify.budget.time", SimpleNamespace(monotonic=loop.time)),
        patch("mcpfsm.verify.transports.base.thread_loop", lambda: loop),
        patch("mcpfsm.verify.api.ProcessTransport", FaultyServerTransport),
    ):
        try:
            yield loop
        finally:
            loop.end()
