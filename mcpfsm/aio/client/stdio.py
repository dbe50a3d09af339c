"""A client's connection to a server that runs as its child process."""

import asyncio
import os
from collections.abc import Mapping, Sequence

from attrs import frozen

from ...core.config import ClientConfig
from ...system.environment import safe_environment
from ..errors import ConnectionClosed
from ..process import ServerProcess
from .driver import Callbacks, ClientDriver

#: Requests wait for room, but answers, cancels and notifications cannot. A server that lets this
#: much of them pile up is taken for dead.
OVERFLOW_BYTES = 32 * 1024 * 1024


@frozen
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    exit_timeout: float


class StdioDriver(ClientDriver):
    """The process is stopped as soon as the connection closes, whichever side closed it."""

    def __init__(self, config: ClientConfig, callbacks: Callbacks, command: Command) -> None:
        super().__init__(config, callbacks)
        self._command = command
        self._process: ServerProcess | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._overflow_bytes = 0
        self._server_left = False
        self.closed.add_done_callback(lambda _: self._stop_process())

    async def connect(self) -> None:
        argv = self._command.argv
        try:
            self._process = await ServerProcess.start(
                argv,
                self.receive_bytes,
                self._on_end,
                env={**safe_environment(), **(self._command.env or {})},
                cwd=self._command.cwd,
                on_stderr=self._callbacks.on_stderr,
                exit_timeout=self._command.exit_timeout,
            )
        except OSError as error:
            raise ConnectionClosed(f"cannot start {argv[0]}: {error.strerror}") from error

    def flush(self) -> None:
        if self._process is None or not (data := self.dispatcher.data_to_send()):
            return
        self._overflow_bytes = 0 if self._process.has_room else self._overflow_bytes + len(data)
        if self._overflow_bytes <= OVERFLOW_BYTES:
            self._process.write(data)
        else:
            self._process.close_stdin()
            self.feed(self.dispatcher.shutdown("the server stopped reading", drain=0))

    @property
    def has_room(self) -> bool:
        return self._process is None or self._process.has_room

    async def wait_for_room(self, exchange: object = None) -> None:
        if self._process is not None:
            await self._process.wait_for_room()

    def set_reading(self, is_reading: bool) -> None:
        if self._process is not None and is_reading:
            self._process.resume_reading()
        elif self._process is not None:
            self._process.pause_reading()

    async def disconnect(self) -> None:
        self._stop_process()
        if self._stopping is not None and not self._stopping.done():
            await self._stopping

    def ended_on_probe(self) -> bool:
        return self._server_left

    def closed_error(self, reason: str) -> ConnectionClosed:
        if self._process is None:
            return ConnectionClosed(reason)
        return ConnectionClosed(reason, self._process.exit_status, self._process.stderr)

    def _stop_process(self) -> None:
        if self._process is not None and self._stopping is None:
            self._stopping = self._loop.create_task(self._process.stop(self._command.exit_timeout))

    def _on_end(self) -> None:
        self._server_left |= not self.closed.done()
        self.receive_bytes(b"")
