"""Start-up, HTTP and idle sessions beside the official servers, taking turns."""

import argparse
import compileall
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import TypeVar

import mcpfsm

from .stdio import official_servers
from .traffic import MCPFSM, Process, http_rate, http_server, open_sessions

_PEERS = Path(__file__).parent / "peers"
_SESSIONS, _CONNECTIONS, _WARM_UP_SECONDS = 4000, 32, 2
T = TypeVar("T")


def start_up_ms(command: Sequence[str]) -> float:
    start = time.perf_counter()
    with Process(command) as process:
        process.handshake()
        return 1000 * (time.perf_counter() - start)


def session_bytes(command: Sequence[str]) -> float:
    with http_server(command) as (process, port):
        open_sessions(port, _SESSIONS // 8)
        before = process.resident_bytes()
        open_sessions(port, _SESSIONS)
        return (process.resident_bytes() - before) / _SESSIONS


def compare(
    title: str,
    measure: Callable[[T], float],
    servers: Mapping[str, T],
    rounds: int,
    *,
    less_is_better: bool = False,
) -> None:
    """Ratios are taken within each round, so that a change in the machine's speed cancels out."""
    samples = [[measure(server) for server in servers.values()] for _ in range(rounds)]
    print(title)
    for number, name in enumerate(servers):
        ratio = median(each[0] / each[number] for each in samples) ** (-1 if less_is_better else 1)
        remark = f"   mcpfsm does {ratio:.2f} times as well" if number else ""
        print(f"  {name:<16}{median(each[number] for each in samples):>9,.0f}{remark}", flush=True)


def compare_http(servers: Mapping[str, Sequence[str]], rounds: int, seconds: float) -> None:
    with ExitStack() as stack:
        ports = {name: stack.enter_context(http_server(each))[1] for name, each in servers.items()}
        for port in ports.values():
            http_rate(port, _CONNECTIONS, _WARM_UP_SECONDS)
        title = f"HTTP, {_CONNECTIONS} connections, calls/s"
        compare(title, lambda port: http_rate(port, _CONNECTIONS, seconds), ports, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    rounds, seconds = options.rounds, options.seconds
    compileall.compile_dir(Path(mcpfsm.__file__).parent, quiet=1)  # As pip has done for the peer.
    sdk = [sys.executable, str(_PEERS / "sdk_server.py")]
    stdio = {"mcpfsm": MCPFSM, **official_servers()}
    http = {"mcpfsm": [*MCPFSM, "--http"], "mcp 2.x": sdk}
    compare("start to initialize result, ms", start_up_ms, stdio, 2 * rounds, less_is_better=True)
    with_limit = http | {"bare ASGI echo": [sys.executable, str(_PEERS / "bare_asgi.py")]}
    compare_http(with_limit, 5 * rounds, seconds)
    compare("idle HTTP session, bytes", session_bytes, http, min(rounds, 3), less_is_better=True)


if __name__ == "__main__":
    main()
