"""A stdio server that the client starts itself, as often as it likes."""

import asyncio
import itertools
import secrets
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ....core.wire import LineSplitter
from ....system import write_launcher
from ..base import LIMITS, Output
from . import relay
from .base import HOST, ChannelClosed, ClientListener, InputEnded


class StdioListener(ClientListener):
    """Each process of the server's is a `relay`, and is known by its number."""

    placeholder = "{server}"

    def __init__(self, command: Sequence[str]) -> None:
        self._secret = secrets.token_bytes(16)
        self._numbers = itertools.count()
        #: The processes that are running.
        self.processes: dict[int, asyncio.Transport] = {}
        super().__init__(command)

    def tell(self, process: int, kind: bytes, data: bytes = b"") -> None:
        """Have a process do one of the things that `relay` can."""
        if (transport := self.processes.get(process)) is None:
            return
        held = self._unsent.get(transport, b"")
        is_one_frame = len(held) == relay.HEADER_BYTES + relay.length_in(held)
        if kind == relay.STDOUT and held.startswith(kind) and is_one_frame:  # Which is one write.
            data = self._unsent.pop(transport)[relay.HEADER_BYTES :] + data
        self._write(transport, relay.frame(kind, data))

    def _address(self, port: int) -> str:
        folder = Path(
            self._cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="mcpfsm-", ignore_cleanup_errors=True)
            )
        )
        (folder / "secret").write_bytes(self._secret)
        command = [sys.executable, "-I", "-S", relay.__file__, HOST, str(port)]
        return write_launcher(str(folder / "server"), [*command, str(folder / "secret")])

    async def _serve(self, reader: asyncio.StreamReader, transport: asyncio.Transport) -> None:
        hello = relay.frame(relay.HELLO, self._secret)
        if not secrets.compare_digest(await reader.readexactly(len(hello)), hello):
            return
        number, lines = next(self._numbers), LineSplitter(LIMITS.message_bytes)
        self.processes[number] = transport
        try:
            while True:
                length = relay.length_in(await reader.readexactly(relay.HEADER_BYTES))
                data = await reader.readexactly(length)
                for line in lines.feed(data or b"\n"):
                    self._report(Output(line, number))
                if not data:
                    self._report(InputEnded(number))
        finally:
            del self.processes[number]
            self._report(ChannelClosed(number))
