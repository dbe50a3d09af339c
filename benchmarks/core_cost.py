"""What the core costs with no I/O, and that the cost does not grow with the load."""

import io
import json
import logging
import random
import time
from collections.abc import Callable
from statistics import median

from mcpfsm import Request, ServerConfig, ServerDispatcher

from .traffic import ECHO, INITIALIZE, INITIALIZED, MODERN_META, line

# Many short rounds, so that a change in the machine's speed meets every case alike.
_CALLS, _ROUNDS = 1000, 140
_CONFIG = ServerConfig("benchmark", "1", {"tools": {}})
_RESULT = {"content": [{"type": "text", "text": "hello"}]}
_Run = Callable[[list[bytes]], None]


def bare_json(calls: list[bytes]) -> None:
    for call in calls:
        json.dumps({"jsonrpc": "2.0", "id": json.loads(call)["id"], "result": _RESULT}).encode()


def dispatching(sessions: int = 1, in_flight: int = 1, level: int = logging.WARNING) -> _Run:
    dispatchers = [ServerDispatcher(_CONFIG) for _ in range(sessions)]
    waiting = b"".join(line("tools/call", f"waiting {n}", **ECHO) for n in range(in_flight - 1))
    for dispatcher in dispatchers:
        dispatcher.receive(INITIALIZE + INITIALIZED + waiting)
        dispatcher.data_to_send()
    chosen = iter(random.Random(0).choices(dispatchers, k=_CALLS * _ROUNDS))

    def run(calls: list[bytes]) -> None:
        logging.getLogger().setLevel(level)
        for call, dispatcher in zip(calls, chosen, strict=False):
            [request] = dispatcher.receive(call)
            assert isinstance(request, Request)
            dispatcher.respond(request, _RESULT)
            dispatcher.data_to_send()

    return run


def main() -> None:
    logging.basicConfig(stream=io.StringIO())
    cases: dict[str, _Run] = {
        "bare JSON round trip": bare_json,
        "dispatcher": dispatching(),
        "1,000 in flight": dispatching(in_flight=1000),
        "10 sessions": dispatching(sessions=10),
        "100,000 sessions": dispatching(sessions=100_000),
        "host logs at INFO": dispatching(level=logging.INFO),
        "2026-07-28": dispatching(),
    }
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for round in range(_ROUNDS):
        ids = range(round * _CALLS + 1, (round + 1) * _CALLS + 1)
        for name, run in cases.items():
            params = {**ECHO, "_meta": MODERN_META} if name == "2026-07-28" else ECHO
            calls = [line("tools/call", id, **params) for id in ids]
            start = time.perf_counter()
            run(calls)
            samples[name].append(1e6 * (time.perf_counter() - start) / _CALLS)
    print("a request and its answer, microseconds")
    bare = median(samples["bare JSON round trip"])
    for name, costs in samples.items():
        print(f"  {name:<22}{median(costs):>6.1f}   {median(costs) / bare:.1f} times bare JSON")


if __name__ == "__main__":
    main()
