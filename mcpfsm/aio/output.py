"""Writing to a pipe whose reader may be slow, stopped or gone."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ..system import PipeWriter

#: With more than this unread, there is no room until three quarters of it have been read.
HIGH_WATER_BYTES = 1024 * 1024


class PipeOutput:
    """`write` never blocks or fails, so it is for the writer to hold back while there is no room.

    `on_change` is called when `has_room` changes, and when the reader has left.
    """

    def __init__(self, descriptor: int, on_change: Callable[[], None] = lambda: None) -> None:
        self._pipe = PipeWriter(asyncio.get_running_loop(), descriptor, self._on_progress)
        self._on_change = on_change
        self._progress = asyncio.Event()
        self._is_ending = False
        self.has_room = True

    @property
    def is_closed(self) -> bool:
        return self._pipe.is_closed

    def write(self, data: bytes) -> None:
        if data and not self._is_ending:
            self._pipe.write(data)
            if self.has_room and self._pipe.backlog_bytes > HIGH_WATER_BYTES:
                self.has_room = False
                self._on_change()

    async def wait_for_room(self) -> None:
        while not self.has_room:
            await self._next_progress()

    async def wait_until_written(self, timeout: float) -> None:
        """A slow reader gets everything. One that takes nothing for `timeout` is given up on."""
        with suppress(TimeoutError):
            while self._pipe.backlog_bytes:
                async with asyncio.timeout(timeout):
                    await self._next_progress()

    def end(self) -> None:
        """Close the pipe once what was written has gone out."""
        self._is_ending = True
        if not self._pipe.backlog_bytes:
            self.close()

    def close(self) -> None:
        """Close the pipe at once."""
        self._pipe.close()
        self.has_room = True
        self._progress.set()

    async def _next_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    def _on_progress(self) -> None:
        self._progress.set()
        if self._is_ending:
            self.end()
        elif self.is_closed or (
            not self.has_room and self._pipe.backlog_bytes < HIGH_WATER_BYTES // 4
        ):
            self.has_room = True
            self._on_change()
