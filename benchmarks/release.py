"""This checkout beside an earlier commit, taking turns: `python -m benchmarks.release COMMIT`."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path

from .compare import compare, session_bytes, start_up_ms
from .traffic import ECHO, echo_rate, expect, http_server, line, open_sessions, post, write_trace

_ROOT = Path(__file__).parents[1]
_RUN_FROM = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1));"
    "runpy.run_module('mcpfsm', run_name='__main__')"
)
_SESSIONS = 32


def command_in(folder: Path) -> list[str]:
    compileall.compile_dir(folder / "mcpfsm", quiet=1)
    return [sys.executable, "-c", _RUN_FROM, str(folder)]


def calls_in_sessions(port: int) -> Iterator[bytes]:
    body = line("tools/call", "ID", **ECHO).replace(b'"ID"', b"%d")
    for number, session in zip(count(1), cycle(open_sessions(port, _SESSIONS))):
        headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}
        yield post(port, body % number, headers)


def compare_sessions(servers: Mapping[str, Sequence[str]], rounds: int) -> None:
    with ExitStack() as stack:
        ports = {name: stack.enter_context(http_server(each))[1] for name, each in servers.items()}
        calls = {port: calls_in_sessions(port) for port in ports.values()}
        for port in ports.values():
            echo_rate(port, _SESSIONS, 2, calls[port])
        title = f"HTTP in {_SESSIONS} sessions, calls/s"
        compare(title, lambda port: echo_rate(port, _SESSIONS, 0.5, calls[port]), ports, rounds)


def processor_seconds(command: Sequence[str]) -> float:
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    expect(status == 0, "check found a fault in a clean trace")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--messages", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit, "mcpfsm"], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        commands = {"mcpfsm": command_in(_ROOT), options.commit: command_in(Path(folder))}

        def each_with(*arguments: str) -> dict[str, list[str]]:
            return {name: [*command, *arguments] for name, command in commands.items()}

        stdio, http = each_with("serve"), each_with("serve", "--http")
        compare("start to initialize result, ms", start_up_ms, stdio, 15, less_is_better=True)
        compare("idle HTTP session, bytes", session_bytes, http, 3, less_is_better=True)
        compare_sessions(http, 25)
        write_trace(trace := Path(folder, "trace.jsonl"), options.messages)
        title, checks = f"check on {options.messages:,} messages, s", each_with("check", str(trace))
        compare(title, processor_seconds, checks, 1, less_is_better=True)


if __name__ == "__main__":
    main()
