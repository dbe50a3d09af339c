"""A server's process on a loop: talking to it, hearing how it ended, and leaving none of it."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from ..system import PipeReader, start_thread
from ..system.child import Child
from .output import PipeOutput

_STDERR_TAIL_BYTES = 4096
#: Exit and the end of output come in either order. This is how long one waits for the other.
_SETTLE_SECONDS = 0.25
_POLL_SECONDS = 0.01


class ServerProcess:
    """A child process and its descendants. Whoever starts one has to `stop` it."""

    def __init__(
        self,
        child: Child,
        on_output: Callable[[bytes], None],
        on_end: Callable[[], None],
        on_stderr: Callable[[bytes], None] | None,
    ) -> None:
        self._child = child
        self._on_output, self._on_end, self._on_stderr = on_output, on_end, on_stderr
        self._loop = asyncio.get_running_loop()
        self._stdin = PipeOutput(child.stdin)
        self._stdout = PipeReader(self._loop, child.stdout, self._read_stdout)
        self._stderr = PipeReader(self._loop, child.stderr, self._read_stderr)
        self._stderr_tail = b""
        self._unfinished = {"stdout", "stderr", "process"}
        self._ended = asyncio.Event()
        self.exited = asyncio.Event()
        self._stdout.resume()
        self._stderr.resume()
        start_thread(self._wait_for_exit)

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        on_output: Callable[[bytes], None],
        on_end: Callable[[], None],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        on_stderr: Callable[[bytes], None] | None = None,
        exit_timeout: float = 2,
    ) -> Self:
        """Start `command`, or raise `OSError`. The other keywords are those of `Child`.

        `on_end` is called once, when no more output will come.
        """
        child = Child(command, env=env, cwd=cwd, exit_timeout=exit_timeout)
        return cls(child, on_output, on_end, on_stderr)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_status(self) -> int | None:
        return self._child.exit_status

    @property
    def has_descendants(self) -> bool:
        """Whether it has exited, and left a process behind that `stop` has yet to end."""
        return self.exit_status is not None and self._child.group.is_alive()

    @property
    def stderr(self) -> str:
        """The end of what it has written there."""
        return self._stderr_tail.decode(errors="replace")

    @property
    def has_room(self) -> bool:
        """Whether it keeps up with what is written to it. If not, write as little as you can."""
        return self._stdin.has_room

    async def wait_for_room(self) -> None:
        await self._stdin.wait_for_room()

    def write(self, data: bytes) -> None:
        self._stdin.write(data)

    def close_stdin(self) -> None:
        self._stdin.end()

    def pause_reading(self) -> None:
        """Let its output back up. Once it has exited, the little that is left is read anyway."""
        if not self.exited.is_set():
            self._stdout.pause()

    def resume_reading(self) -> None:
        self._stdout.resume()

    async def stop(self, patience: float) -> None:
        """Close stdin, wait, ask it to exit, wait, and kill it. Safe to repeat or to cancel."""
        group = self._child.group
        try:
            self.close_stdin()
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self.exited.wait()
            # Even after a clean exit: the group lasts while any descendant does.
            give_up = self._loop.time() + patience
            group.terminate()
            while group.is_alive() and self._loop.time() < give_up:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            group.kill()
            try:
                await self.exited.wait()
                await self._ended.wait()
            finally:
                for pipe in (self._stdin, self._stdout, self._stderr):
                    pipe.close()

    def _wait_for_exit(self) -> None:
        self._child.wait()
        with suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._on_exit)
        self._child.group.reap_orphans()

    def _on_exit(self) -> None:
        self.exited.set()
        self.resume_reading()
        self._note_finished("process")

    def _read_stdout(self, data: bytes) -> None:
        if not data:
            self._note_finished("stdout")
        elif not self._ended.is_set():
            self._on_output(data)

    def _read_stderr(self, data: bytes) -> None:
        if not data:
            self._note_finished("stderr")
            return
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
        if self._on_stderr is not None:
            self._on_stderr(data)

    def _note_finished(self, part: str) -> None:
        self._unfinished.discard(part)
        if not self._unfinished:
            self._end()
        elif part != "stderr":  # A descendant may hold the pipes open for ever.
            self._loop.call_later(_SETTLE_SECONDS, self._end)

    def _end(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            self._stdin.close()
            self._on_end()
