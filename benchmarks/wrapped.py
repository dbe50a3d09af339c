"""An SDK's server wrapped, beside the same server natively. It fails if wrapped is slower."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median

from .stdio import Caller
from .traffic import (
    ECHO,
    Process,
    echo_rate,
    expect,
    http_rate,
    http_server,
    line,
    open_sessions,
    post,
)

_SERVER = [sys.executable, str(Path(__file__).parent / "peers" / "wrappable.py")]
_CONNECTIONS, _WARM_UP_SECONDS = 16, 1

#: For each kind of load, a function from seconds to calls a second.
Loads = dict[str, Callable[[float], float]]


@contextmanager
def on_stdio(command: Sequence[str]) -> Iterator[Loads]:
    with Process(command) as process:
        caller = Caller(process)
        yield {"stdio, 2025-11-25": lambda seconds: caller.rate(1, seconds)}


@contextmanager
def on_http(command: Sequence[str]) -> Iterator[Loads]:
    with http_server(command) as (_, port):
        headers = {"Mcp-Session-Id": open_sessions(port, 1)[0]}
        calls = (post(port, line("tools/call", each, **ECHO), headers) for each in count(1))
        yield {
            "HTTP, 2025-11-25": lambda seconds: echo_rate(port, _CONNECTIONS, seconds, calls),
            "HTTP, 2026-07-28": lambda seconds: http_rate(port, _CONNECTIONS, seconds),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.25)
    options = parser.parse_args()
    ratios = []
    print(f"{'calls/s':<30}{'native':>8}{'wrapped':>9}{'ratio':>7}")
    for kind in ["MCPServer", *(["FastMCP"] if find_spec("fastmcp") else [])]:
        for serving in (on_stdio, on_http):
            with (
                serving([*_SERVER, kind, "native"]) as native,
                serving([*_SERVER, kind, "wrapped"]) as wrapped,
            ):
                for load in native:
                    turns = [
                        (native[load](seconds), wrapped[load](seconds))
                        for seconds in [_WARM_UP_SECONDS, *[options.seconds] * options.rounds]
                    ][1:]
                    ratios.append(median(ours / theirs for theirs, ours in turns))
                    theirs, ours = map(median, zip(*turns, strict=True))
                    row = f"{kind:<11}{load:<19}{theirs:>8,.0f}{ours:>9,.0f}{ratios[-1]:>7.2f}"
                    print(row, flush=True)
    expect(min(ratios) >= 1, "a wrapped server was slower than it is natively")


if __name__ == "__main__":
    main()
