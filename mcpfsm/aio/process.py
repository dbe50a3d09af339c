"""A server's process: starting it, hearing how it ended, and leaving nothing of it behind."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

_STDERR_TAIL_BYTES = 4096
#: Exit and the end of output come in either order. This is how long one waits for the other.
_SETTLE_SECONDS = 0.25


class ServerProcess(asyncio.SubprocessProtocol):
    """A child in a process group of its own, so that signals reach its children too."""

    def __init__(self, on_output: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._on_output, self._on_end = on_output, on_end
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.SubprocessTransport
        self._stderr = b""
        self._open = {"stdout", "stderr", "process"}
        self._ended = False
        self.exited = asyncio.Event()

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        on_output: Callable[[bytes], None],
        on_end: Callable[[], None],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Self:
        """`on_end` is called once, when no more output will come. `env` adds to our own."""
        _, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: cls(on_output, on_end),
            *command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )
        return process

    @property
    def exit_status(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def stderr(self) -> str:
        """The end of what it has written there."""
        return self._stderr.decode(errors="replace")

    def write(self, data: bytes) -> None:
        stdin = self._stdin()
        if data and not stdin.is_closing():
            stdin.write(data)

    def close_stdin(self) -> None:
        self._stdin().close()

    async def stop(self, patience: float) -> None:
        """Close stdin, wait, send SIGTERM, wait, send SIGKILL. Safe to repeat or to cancel."""
        if self._transport.is_closing():
            return
        try:
            self.close_stdin()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exited.wait(), patience)
            # Even after a clean exit: the group lasts while any grandchild does.
            give_up = self._loop.time() + patience
            self._signal(signal.SIGTERM)
            while self._signal(0) and self._loop.time() < give_up:
                await asyncio.sleep(0.01)
        finally:
            self._signal(signal.SIGKILL)
            try:
                await self.exited.wait()
            finally:
                self._transport.close()

    def _stdin(self) -> asyncio.WriteTransport:
        stdin = self._transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        return stdin

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self._transport.get_pid(), number)
        except (ProcessLookupError, PermissionError):  # macOS says the latter of zombies.
            return False
        return True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL_BYTES:]
        elif not self._ended:
            self._on_output(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd:
            self._note_end("stdout" if fd == 1 else "stderr")

    def process_exited(self) -> None:
        self.exited.set()
        self._note_end("process")

    def _note_end(self, part: str) -> None:
        self._open.discard(part)
        if not self._open:
            self._end()
        elif part != "stderr":  # A grandchild may hold the pipes open for ever.
            self._loop.call_later(_SETTLE_SECONDS, self._end)

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self._on_end()
