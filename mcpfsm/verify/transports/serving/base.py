"""One run of the client's command, and the loopback port on which it reaches us."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TypeAlias

from attrs import frozen

from ....aio.process import ServerProcess
from ....http.headers import Headers
from ....monitor.details import Exit
from ...errors import Unreachable
from ..base import Output, thread_loop
from ..process import exit_with

HOST = "127.0.0.1"
#: A line of what our server logs. It comes back to us if the client shares its stderr with it.
NOISE = b"mcpfsm: a server may write whatever it likes to stderr, and as much\n"

_BETWEEN_PIECES = 0.02
_EXIT_SECONDS = 0.05
_STDERR_BYTES = 512 * 1024


@frozen
class HttpRequest:
    exchange: int
    verb: str
    headers: Headers
    body: bytes


@frozen
class InputEnded:
    """The client has closed the stdin of one of our server's processes."""

    channel: int


@frozen
class ChannelClosed:
    """The client has ended such a process, or has hung up before an HTTP reply was complete."""

    channel: int


#: On stdio, the `exchange` of an `Output` is the number of the process that read it.
Event: TypeAlias = Output | HttpRequest | InputEnded | ChannelClosed | Exit


class ClientListener(ABC):
    """Its event loop runs only inside its methods. Whoever makes one has to `close` it."""

    #: The word in the command that stands for our server.
    placeholder: str

    def __init__(self, command: Sequence[str]) -> None:
        self._loop = thread_loop()
        self._events: list[Event] = []
        self._has_events = asyncio.Event()
        self._stderr = bytearray()
        self._sockets: set[asyncio.Transport] = set()
        self._unsent: dict[asyncio.Transport, bytes] = {}
        with ExitStack() as self._cleanup:
            self._loop.run_until_complete(self._start(command))
            self._cleanup = self._cleanup.pop_all()

    def poll(self, seconds: float) -> list[Event]:
        """Send what is held back, wait at most this long for events, and take them."""
        self.flush()
        self._loop.run_until_complete(self._wait(seconds))
        events, self._events = self._events, []
        self._has_events.clear()
        return events

    def flush(self) -> None:
        """Writes are held back until this is called, so that several can be joined."""
        unsent, self._unsent = self._unsent, {}
        for transport, data in unsent.items():
            if not transport.is_closing():
                transport.write(data)

    def pause(self) -> None:
        """Let the client read what has been written before anything more is."""
        self.flush()
        self._loop.run_until_complete(asyncio.sleep(_BETWEEN_PIECES))

    def stop_listening(self) -> None:
        self._server.close()
        for transport in list(self._sockets):
            transport.abort()

    def close(self) -> None:
        with self._cleanup:
            self.stop_listening()
            self._loop.run_until_complete(self._process.stop(_EXIT_SECONDS))

    @abstractmethod
    def _address(self, port: int) -> str:
        """What takes the place of the placeholder."""

    @abstractmethod
    async def _serve(self, reader: asyncio.StreamReader, transport: asyncio.Transport) -> None:
        """Read one TCP connection to its end."""

    async def _start(self, command: Sequence[str]) -> None:
        listening = socket.create_server((HOST, 0))
        self._server = await asyncio.start_server(self._accept, sock=listening)
        self._cleanup.callback(self._server.close)
        address = self._address(listening.getsockname()[1])
        words = [word.replace(self.placeholder, address) for word in command]
        try:
            self._process = await ServerProcess.start(
                words, lambda stdout: None, self._on_end, on_stderr=self._on_stderr
            )
        except OSError as error:
            raise Unreachable(f"cannot run {command[0]}: {error.strerror}") from None
        self._process.close_stdin()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        transport = writer.transport
        assert isinstance(transport, asyncio.Transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.add(transport)
        try:
            with suppress(OSError, EOFError):
                if self._server.is_serving():
                    await self._serve(reader, transport)
        finally:
            self._sockets.discard(transport)
            transport.abort()

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_events.wait(), seconds)

    def _write(self, transport: asyncio.Transport, data: bytes) -> None:
        self._unsent[transport] = self._unsent.get(transport, b"") + data

    def _report(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()

    def _on_stderr(self, data: bytes) -> None:
        self._stderr += data
        del self._stderr[:-_STDERR_BYTES]

    def _on_end(self) -> None:
        if self._process.exit_status is None:  # It has only closed its stdout.
            self._awaiting_exit = self._loop.create_task(self._process.exited.wait())
            self._awaiting_exit.add_done_callback(lambda task: self._on_end())
            return
        stderr = self._stderr.replace(NOISE, b"").decode(errors="replace")
        self._report(exit_with(self._process.exit_status, stderr))
