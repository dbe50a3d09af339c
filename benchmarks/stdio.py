"""Calls a second on stdio, beside the official servers: `python -m benchmarks.stdio [PYTHON...]`.

The driver and the servers are pinned to one core. Otherwise most of a call's time goes into waking
the other core, which says nothing about the server and varies from run to run. All the servers stay
up and warm, and take short turns, so that a change in the machine's speed meets them alike.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from .traffic import ECHO, MCPFSM, Process, expect, line

_PEERS = Path(__file__).parent / "peers"
_CALL = line("tools/call", "ID", **ECHO).replace(b'"ID"', b"%d")
_TURN_SECONDS = 0.2
#: Node compiles by the number of calls made, not by time. A slow server stops at the time limit.
_WARM_UP_CALLS, _WARM_UP_SECONDS = 30_000, 10


class Caller:
    """Keeps a number of echo calls in flight on one connection."""

    def __init__(self, process: Process) -> None:
        self._process, self._last_id = process, 0
        process.handshake()

    def warm_up(self, window: int) -> None:
        enough, deadline = self._last_id + _WARM_UP_CALLS, time.monotonic() + _WARM_UP_SECONDS
        while self._last_id < enough and time.monotonic() < deadline:
            self.rate(window, _TURN_SECONDS)

    def rate(self, window: int, seconds: float) -> float:
        """Calls a second. None is left in flight, so the server is idle until its next turn."""
        answered = in_flight = 0
        partial, start = b"", time.perf_counter()
        while (is_running := time.perf_counter() - start < seconds) or in_flight:
            if is_running:
                ids = range(self._last_id + 1, self._last_id + 1 + window - in_flight)
                self._process.send(b"".join([_CALL % each for each in ids]))
                self._last_id, in_flight = self._last_id + len(ids), window
            data = self._process.output.read1()  # type: ignore[attr-defined]
            whole, newline, partial = (partial + data).rpartition(b"\n")
            count = whole.count(b"\n") + len(newline)
            expect(data and whole.count(b'"hello"') == count, "an answer was not the echo")
            answered, in_flight = answered + count, in_flight - count
        return answered / (time.perf_counter() - start)


def official_servers() -> dict[str, list[str]]:
    """The Python SDK's low-level server and, where they are installed, the TypeScript SDKs'."""
    servers = {"mcp 2.x": [sys.executable, str(_PEERS / "sdk_server.py")]}
    for major, module in (("1", "sdk/types.js"), ("2", "server")):
        probe = ["node", "-e", f'require("@modelcontextprotocol/{module}")']
        if shutil.which("node") and subprocess.run(probe, capture_output=True).returncode == 0:
            servers[f"TypeScript {major}.x"] = ["node", str(_PEERS / "sdk_server.cjs"), major]
    return servers


def _ours_on(pythons: Sequence[str]) -> dict[str, list[str]]:
    return {
        "mcpfsm, " + subprocess.check_output([python, "-V"], text=True).strip(): [
            python,
            *MCPFSM[1:],
        ]
        for python in pythons
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", help="other interpreters that have mcpfsm")
    parser.add_argument("--turns", type=int, default=25)
    options = parser.parse_args()
    ours, peers = _ours_on([sys.executable, *options.pythons]), official_servers()
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The servers inherit it.
    with ExitStack() as stack:
        commands = (ours | peers).items()
        callers = {name: Caller(stack.enter_context(Process(each))) for name, each in commands}
        for window, title in ((1, "one at a time"), (64, "64 pipelined")):
            for caller in callers.values():
                caller.warm_up(window)
            turns = [
                {name: caller.rate(window, _TURN_SECONDS) for name, caller in callers.items()}
                for _ in range(options.turns)
            ]
            print(f"stdio, {title}, calls/s")
            for name in callers:
                ratios = (
                    f"{median(turn[name] / turn[peer] for turn in turns):.2f} times {peer}"
                    for peer in (peers if name in ours else ())
                )
                rate = median(turn[name] for turn in turns)
                print(f"  {name:<24}{rate:>8,.0f}   {', '.join(ratios)}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
