"""The soak's scenarios for Redis workers and for the HTTP client."""

import asyncio
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain

from mcpfsm.aio import Client, RequestTimeout

from . import traffic
from .traffic import ECHO, MCPFSM, expect, line


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))


@contextmanager
def _redis() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--dir", folder, "--loglevel", "warning"]
        with traffic.http_server([*command, "--port"]) as (_, port):
            yield f"redis://127.0.0.1:{port}"


def four_thousand_connections_on_redis() -> str:
    """Each has a session of its own, and all of them call at the same moment."""
    _allow_many_connections()
    statuses = Counter[bytes]()
    with ExitStack() as stack:
        command = [*MCPFSM, "--redis", stack.enter_context(_redis()), "--http"]
        _, port = stack.enter_context(traffic.http_server(command))
        call = line("tools/call", 1, **ECHO)
        with ThreadPoolExecutor(40) as threads:
            sessions = [*chain(*threads.map(traffic.open_sessions, [port] * 40, [100] * 40))]
        address = ("127.0.0.1", port)
        connections = [stack.enter_context(socket.create_connection(address, 60)) for _ in sessions]
        for _ in range(5):
            for connection, session in zip(connections, sessions, strict=True):
                connection.sendall(traffic.post(port, call, {"Mcp-Session-Id": session}))
            statuses.update(traffic.read_reply(each).split()[1] for each in connections)
    expect(statuses.keys() == {b"200"}, f"the statuses were {statuses}")
    return f"{statuses.total()} calls, none refused"


def a_thousand_calls_at_once_over_http() -> str:
    """The client's own processor time, which does not depend on how fast the server is."""
    _allow_many_connections()

    async def cost(url: str, calls: int) -> float:
        async with Client(url) as client:
            start = time.process_time()
            await asyncio.gather(*(client.request("tools/call", ECHO) for _ in range(calls)))
            return time.process_time() - start

    with traffic.http_server([*MCPFSM, "--http"]) as (_, port):
        url = f"http://127.0.0.1:{port}/mcp"
        few = sum(asyncio.run(cost(url, 100)) for _ in range(5)) / 5
        ratio = asyncio.run(cost(url, 1000)) / few
    expect(ratio < 15, f"1,000 calls cost {ratio:.0f} times as much as 100")
    return f"{ratio:.0f} times the processor time of 100"


def http_server_that_stops_reading() -> str:
    def resident_bytes() -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))

    async def growth(server: traffic.Process, url: str) -> int:
        async with Client(url, versions=["2025-11-25"]) as client:
            server.send_signal(signal.SIGSTOP)
            before = resident_bytes()
            for n in range(300):
                call = {"name": "echo", "arguments": {"text": str(n) + "x" * 1_000_000}}
                with suppress(RequestTimeout):
                    await client.request("tools/call", call, timeout=0.01)
            return resident_bytes() - before

    with traffic.http_server([*MCPFSM, "--http"]) as (server, port):
        grown = asyncio.run(growth(server, f"http://127.0.0.1:{port}/mcp")) // 2**20
    expect(grown < 50, f"300 calls of 1 MB left {grown} MiB in the client")
    return f"300 calls of 1 MB left {grown} MiB in the client"


SCENARIOS = (
    four_thousand_connections_on_redis,
    a_thousand_calls_at_once_over_http,
    http_server_that_stops_reading,
)
