"""Real servers on loopback, each stopped when its test ends."""

import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Worker:
    """A process that says on stderr where it serves."""

    def __init__(self, process, log):
        self.process, self._log = process, log
        until(lambda: "Serving MCP at" in self.stderr or process.poll() is not None)
        found = re.search(r"Serving MCP at (http://\S+:(\d+)/mcp)", self.stderr)
        assert found, self.stderr
        self.url, self.port = found[1], int(found[2])

    @property
    def stderr(self):
        return self._log.read_text("utf-8")


@contextmanager
def running(*command, env=None, **options):
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | (env or {}), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def python_worker(*arguments, env=None):
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        open(Path(folder, "stderr"), "wb") as log,
        running(sys.executable, *map(str, arguments), env=env, stderr=log) as process,
    ):
        yield Worker(process, Path(log.name))


def serve(*arguments, port=0, env=None):
    return python_worker("-m", "mcpfsm", "serve", "--http", port, *arguments, env=env)


def mcpfsm(*arguments, **options):
    command = [sys.executable, "-m", "mcpfsm", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60, **options)


def free_port():
    """One that the system gives to no other test meanwhile, since it is below the ephemeral ones.

    So is the port 10,000 higher, which a Redis in cluster mode takes too.
    """
    while True:
        port = 12_000 + secrets.randbelow(10_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.02)
