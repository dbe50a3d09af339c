"""A real Redis on loopback, and an address that can be pointed at another one."""

import asyncio
import re
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest
import redis

from tests.http.processes import ROOT, free_port, running, until

needs_redis = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")

DOCUMENTED_USER = re.search(r"ACL SETUSER (.*?)```", (ROOT / "docs/redis.md").read_text(), re.S)[1]


def url_of(port):
    return f"redis://mcpfsm:PASSWORD@127.0.0.1:{port}/1"


class Redis:
    """It keeps its data in `folder`, and `stack` stops it. `url` has only the documented rights."""

    def __init__(self, folder, stack, *options):
        self._folder, self._stack, self._options = folder, stack, options
        self.port = free_port()
        self.url = url_of(self.port)
        self.start()

    def start(self, persistent=True):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self._folder]
        options += ["--save", "", "--appendonly", "yes" if persistent else "no"]
        options += ["--user", *DOCUMENTED_USER.split(), *self._options]
        command = running("redis-server", *options, stdout=subprocess.DEVNULL)
        self.process = self._stack.enter_context(command)
        until(self._answers)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def ask(self, *command, db=1):
        with redis.Redis(
            "127.0.0.1", self.port, db=db, decode_responses=True, retry=None
        ) as client:
            return client.execute_command(*command)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.ask("PING", db=0)


class Relay:
    """Stands for a DNS name: new connections go to `port`, and open ones stay where they are."""

    def __init__(self, port):
        self.port = port
        #: The next reply that holds these bytes is dropped, with its connection.
        self.drop_reply_with = None
        self._writers = set()

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            self.url = url_of(server.sockets[0].getsockname()[1])
            try:
                yield self
            finally:
                self.cut()

    def cut(self):
        """Close every connection, and refuse new ones until `port` is set again."""
        self.port = None
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        if self.port is None:
            writer.close()
            return
        replies, commands = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers |= {writer, commands}
        await asyncio.gather(self._copy(reader, commands), self._copy(replies, writer, True))

    async def _copy(self, reader, writer, are_replies=False):
        with suppress(ConnectionError):
            while self.port and (data := await reader.read(1 << 20)):
                if are_replies and self.drop_reply_with and self.drop_reply_with in data:
                    self.drop_reply_with = None
                    break
                writer.write(data)
        writer.close()
