"""One stdio server on HTTP, behind `mcpfsm proxy` and three other proxies, taking turns.

It prints the table of docs/proxy.md. Each proxy gets one 2025-11-25 session, and echo calls with
one in flight on each connection. Memory is the proxy's own process, without its server.
"""

import argparse
import shlex
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median

from .traffic import (
    ECHO,
    INITIALIZE,
    INITIALIZED,
    Process,
    echo_rate,
    expect,
    header,
    line,
    post,
    read_reply,
)

_PEERS = Path(__file__).absolute().parent / "peers"
_SERVER = [sys.executable, str(_PEERS / "echo_server.py")]
_CONNECTIONS, _WARM_UP_SECONDS = 4, 4
#: Ids and so bodies are all of one length, which lets one request serve as a template.
_FIRST_ID = 100_000_000


def commands(folder: Path, port: int) -> dict[str, list[str]]:
    npm, at = folder / "node_modules" / ".bin", str(port)
    gateway = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    loopback = ["--host", "127.0.0.1", "--port", at]
    return {
        "`mcpfsm proxy`": [sys.executable, "-m", "mcpfsm", "proxy", "--http", at, "--", *_SERVER],
        "npm `mcp-proxy`": [str(npm / "mcp-proxy"), *loopback, "--", *_SERVER],
        "`supergateway`": [
            *("node", "--require", str(_PEERS / "loopback.cjs"), str(npm / "supergateway")),
            *("--stdio", shlex.join(_SERVER), *gateway, "--port", at),
        ],
        "PyPI `mcp-proxy`": [
            *(str(folder / "python/bin/mcp-proxy"), *loopback, "--log-level", "ERROR"),
            *("--", *_SERVER),
        ],
    }


class Subject:
    """A proxy that is running, with its session."""

    def __init__(self, process: Process, port: int) -> None:
        self.process, self._port, self._ids = process, port, count(_FIRST_ID)
        with self._connect() as connection:
            connection.sendall(post(port, INITIALIZE, {}))
            reply = read_reply(connection).replace(b"Mcp-Session-Id", b"mcp-session-id")
            headers = {
                "Mcp-Session-Id": header(reply, b"mcp-session-id"),
                "MCP-Protocol-Version": "2025-11-25",
            }
            connection.sendall(post(port, INITIALIZED, headers))
            expect(read_reply(connection).startswith(b"HTTP/1.1 202"), "no session was opened")
        call = post(port, line("tools/call", _FIRST_ID, **ECHO), headers)
        self._template = call.replace(b'"id": %d' % _FIRST_ID, b'"id": %d')

    def rate(self, seconds: float) -> float:
        calls = (self._template % each for each in self._ids)
        return echo_rate(self._port, _CONNECTIONS, seconds, calls)

    def _connect(self) -> socket.socket:
        for _ in range(600):
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", self._port), timeout=30)
            time.sleep(0.05)
        raise SystemExit("FAILED: a proxy did not start")


@contextmanager
def running(folder: Path, name: str) -> Iterator[Subject]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Process(commands(folder, port)[name]) as process:
        yield Subject(process, port)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make bench-proxy` installs the others")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args(arguments)
    with ExitStack() as stack:
        names = commands(options.folder, 0)
        subjects = {name: stack.enter_context(running(options.folder, name)) for name in names}
        for subject in subjects.values():
            subject.rate(_WARM_UP_SECONDS)  # For Node's compiler to warm up.
        rounds = [
            [subject.rate(options.seconds) for subject in subjects.values()]
            for _ in range(options.rounds)
        ]
        rates = [median(column) for column in zip(*rounds, strict=True)]
        print("| Proxy | Calls a second | `mcpfsm proxy` does | Memory, MiB |\n|---|---|---|---|")
        for number, (name, subject) in enumerate(subjects.items()):
            times = median(each[0] / each[number] for each in rounds)
            ratio = f"{times:.2f} times that" if number else ""
            mebibytes = subject.process.resident_bytes() / 2**20
            print(f"| {name} | {rates[number]:,.0f} | {ratio} | {mebibytes:.0f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
