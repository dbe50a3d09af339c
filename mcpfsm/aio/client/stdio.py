"""A client's connection to a server that runs as its child process."""

import os
from collections.abc import Mapping, Sequence

from attrs import frozen

from ...core.config import ClientConfig
from ..errors import ConnectionClosed
from ..process import ServerProcess
from .driver import Callbacks, ClientDriver


@frozen
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    exit_timeout: float


class StdioDriver(ClientDriver):
    def __init__(self, config: ClientConfig, callbacks: Callbacks, command: Command) -> None:
        super().__init__(config, callbacks)
        self._command = command
        self._process: ServerProcess | None = None
        self._server_left = False

    async def connect(self) -> None:
        argv, env, cwd = self._command.argv, self._command.env, self._command.cwd
        try:
            self._process = await ServerProcess.start(
                argv, self._on_output, self._on_end, env=env, cwd=cwd
            )
        except OSError as error:
            raise ConnectionClosed(f"cannot start {argv[0]}: {error.strerror}") from error

    def flush(self) -> None:
        if self._process is not None:
            self._process.write(self.dispatcher.data_to_send())

    async def disconnect(self) -> None:
        if self._process is not None:
            await self._process.stop(self._command.exit_timeout)

    def ended_on_probe(self) -> bool:
        return self._server_left

    def closed_error(self, reason: str) -> ConnectionClosed:
        if self._process is None:
            return ConnectionClosed(reason)
        return ConnectionClosed(reason, self._process.exit_status, self._process.stderr)

    def _on_output(self, data: bytes) -> None:
        self.feed(self.dispatcher.receive(data))

    def _on_end(self) -> None:
        self._server_left |= not self.closed.done()
        self.feed(self.dispatcher.receive_eof())
