"""Start-up, HTTP and idle sessions beside the official servers, taking turns."""

import argparse
import compileall
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import mcpfsm

from .stdio import official_servers
from .traffic import MCPFSM, Process, http_rate, http_server, open_sessions

_PEERS = Path(__file__).parent / "peers"
_SESSIONS = 4000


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
    measure: Callable[[Sequence[str]], float],
    servers: dict[str, list[str]],
    rounds: int,
    *,
    less_is_better: bool = False,
) -> None:
    samples = [[measure(command) for command in servers.values()] for _ in range(rounds)]
    ours, *peers = (median(column) for column in zip(*samples, strict=True))
    print(f"{title}\n  {'mcpfsm':<16}{ours:>9,.0f}")
    for name, theirs in zip(list(servers)[1:], peers, strict=True):
        ratio = theirs / ours if less_is_better else ours / theirs
        print(f"  {name:<16}{theirs:>9,.0f}   mcpfsm does {ratio:.2f} times as well", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    rounds, seconds = options.rounds, options.seconds
    compileall.compile_dir(Path(mcpfsm.__file__).parent, quiet=1)  # As pip has done for the peer.
    sdk = [sys.executable, str(_PEERS / "sdk_server.py")]
    stdio = {"mcpfsm": MCPFSM, **official_servers()}
    http = {"mcpfsm": [*MCPFSM, "--http"], "mcp 2.x": sdk}
    compare("start to initialize result, ms", start_up_ms, stdio, 2 * rounds, less_is_better=True)
    with_limit = http | {"bare ASGI echo": [sys.executable, str(_PEERS / "bare_asgi.py")]}
    compare(
        "HTTP, 32 connections, calls/s", lambda c: http_rate(c, 32, seconds), with_limit, rounds
    )
    compare("idle HTTP session, bytes", session_bytes, http, min(rounds, 3), less_is_better=True)


if __name__ == "__main__":
    main()
