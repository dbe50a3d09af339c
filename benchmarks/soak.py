"""Long runs and hostile peers against the real process. Exits 1 at the first thing that gives."""

import asyncio
import itertools
import json
import os
import random
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from mcpfsm.aio import Client, RequestTimeout

from . import soak_http_server, soak_network, traffic
from .traffic import INITIALIZE, INITIALIZED, MCPFSM, Process, expect, line, write_trace

_MEMORY_CAP, _TIME_CAP = 3 * 2**30, 900
_MIB = 2**20
_PING = line("ping", "alive")
_STUBBORN = [*MCPFSM, str(Path(__file__).parent / "peers/stubborn_server.py")]


def sleep_call(id: int, seconds: float) -> bytes:
    return line("tools/call", id, name="sleep", arguments={"seconds": seconds})


def expect_plateau(sizes: list[int]) -> str:
    """`sizes` are taken at even steps through a run, of which the first quarter may grow."""
    settled, most = sizes[len(sizes) // 4], max(sizes[len(sizes) // 4 :])
    expect(most < 1.1 * settled, f"memory kept growing: {[size // _MIB for size in sizes]} MiB")
    return f"{settled / _MIB:.0f} MiB after a quarter, at most {most / _MIB:.0f} MiB later"


def million_requests() -> str:
    """One in ten is cancelled. Raw lines are read, as a client would hide a stray answer."""
    chance, sizes = random.Random(0), []
    with Process(MCPFSM) as process:
        process.handshake()
        for first in range(1, 1_000_001, 250):
            owed, calls = {}, list[bytes]()
            for id in range(first, first + 250):
                if chance.random() < 0.1:
                    calls.insert(0, sleep_call(id, 600))
                    calls.append(line("notifications/cancelled", requestId=id))
                else:
                    owed[id] = f"text {id}"
                    calls.append(line("tools/call", id, name="echo", arguments={"text": owed[id]}))
            process.send(b"".join(calls))
            while owed:
                answer = json.loads(process.output.readline())
                wanted = owed.pop(answer["id"], None)
                expect(answer["result"]["content"][0]["text"] == wanted, f"misdelivered: {answer}")
            if first % 50_000 == 1:
                sizes.append(process.resident_bytes())
        process.input.close()
        expect(process.output.read() == b"", "an answer came twice, or after its cancel")
    return expect_plateau(sizes)


def timeouts_racing_answers() -> str:
    """A million more from our client, with timeouts so short that cancels cross answers."""
    outcomes, chance, sizes = Counter[str](), random.Random(0), []

    async def caller(client: Client, name: int) -> None:
        for n in range(1_000_000 // 64):
            call = {"name": "echo", "arguments": {"text": f"{name} {n}"}}
            try:
                result = await client.request(
                    "tools/call", call, timeout=chance.uniform(1e-4, 0.03)
                )
            except RequestTimeout:
                outcomes["timed out"] += 1
            else:
                expect(result["content"][0]["text"] == f"{name} {n}", "misdelivered")
                outcomes["answered"] += 1
            if name == 0 and n % 750 == 0:
                sizes.append(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    async def run() -> None:
        async with Client(MCPFSM, on_violation=lambda _: outcomes.update(["accused"])) as client:
            await asyncio.gather(*(caller(client, name) for name in range(64)))

    asyncio.run(run())
    expect(outcomes.keys() == {"answered", "timed out"}, f"outcomes were {outcomes}")
    return f"{dict(outcomes)}; client: {expect_plateau(sizes)}"


def abandoned_sessions() -> str:
    with traffic.http_server([*MCPFSM, "--idle-timeout", "2", "--http"]) as (process, port):
        sizes, first = [], traffic.open_sessions(port, 1)[0]
        for _ in range(20):
            traffic.open_sessions(port, 5000)
            sizes.append(process.resident_bytes())
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(traffic.post(port, _PING, {"Mcp-Session-Id": first}))
            expect(traffic.read_reply(connection).startswith(b"HTTP/1.1 404"), "nothing expired")
    return expect_plateau(sizes)


def peer_that_never_reads() -> str:
    with Process(MCPFSM) as process:
        process.handshake()
        before, stdin = process.resident_bytes(), process.input.fileno()
        for id in itertools.count(1):
            if not select.select([], [stdin], [], 2)[1]:
                break
            os.write(stdin, line("tools/call", id, name="echo", arguments={"text": "x" * 3000}))
            expect(id < 10_000, "the server went on reading")
        growth = process.resident_bytes() - before
        process.terminate()
        expect(process.wait(30) == 0, "SIGTERM did not end it cleanly")
    return f"stopped reading after {id} requests, {growth / _MIB:.1f} MiB larger"


def scaling(send: Callable[[Process, int], None], size: int) -> str:
    """Time `send` at a quarter of `size` and at all of it. Linear is 4; quadratic would be 16."""

    def timed(amount: int) -> float:
        with Process(MCPFSM) as process:
            process.handshake()
            start = time.perf_counter()
            send(process, amount)
            process.send(_PING)
            expect(b'"alive"' in process.output.readline(), "the next message was not served")
            return time.perf_counter() - start

    small, large = (min(timed(amount) for _ in range(3)) for amount in (size // 4, size))
    expect(large < 9 * small, f"4 times the size took {large / small:.1f} times as long")
    return f"{large:.2f} s; 4 times the size takes {large / small:.1f} times as long"


def echo(process: Process, size: int, piece: int) -> None:
    call = line("tools/call", 1, name="echo", arguments={"text": "x" * size})
    for start in range(0, len(call), piece):
        process.send(call[start : start + piece])
    expect(process.output.readline().count(b"x") >= size, "the echo was not whole")


def a_byte_at_a_time() -> str:
    return scaling(lambda process, size: echo(process, size, 1), 400_000)


def thirty_mebibytes() -> str:
    return scaling(lambda process, size: echo(process, size, _MIB), 30 * _MIB)


def endless_line() -> str:
    def send(process: Process, mebibytes: int) -> None:
        for _ in range(mebibytes):
            process.send(b"x" * _MIB)
        expect(b"message-limit" in process.output.readline(), "not refused before its end")
        expect(process.resident_bytes() < 150 * _MIB, "the line was kept")
        process.send(b"\n")

    return scaling(send, 1024)


def flood() -> str:
    with Process(MCPFSM) as process:
        process.handshake()
        calls = b"".join(sleep_call(id, 600) for id in range(1, 100_001))
        threading.Thread(target=process.send, args=(calls,)).start()
        for id in range(1025, 100_001):
            refusal = json.loads(process.output.readline())
            expect(refusal["id"] == id and "error" in refusal, f"unexpected: {refusal}")
        process.send(line("notifications/cancelled", requestId=1) + _PING)
        expect(b'"result"' in process.output.readline(), "no room came free")
        return f"98,976 refused, at {process.resident_bytes() / _MIB:.0f} MiB"


def handlers_that_ignore_cancellation() -> str:
    with Process(_STUBBORN) as process:
        process.handshake()
        for id in range(1, 20_001):
            process.send(line("tools/call", id, _meta={"progressToken": id}))
            process.output.readline()  # Its progress or, once too many linger, its refusal.
            process.send(line("notifications/cancelled", requestId=id))
        size = process.resident_bytes()
        expect(size < 100 * _MIB, "the handlers piled up")
        process.input.close()
        expect(process.wait(30) == 0, "end of input did not end it cleanly")
    return f"20,000 calls, at {size / _MIB:.0f} MiB; exited 0"


def a_kill_in_each_state() -> str:
    working = INITIALIZE + INITIALIZED + sleep_call(1, 0.5)
    states = {
        "DISCONNECTED": b"",
        "INITIALIZING": INITIALIZE,
        "READY": working,
        "SHUTDOWN": working,
    }
    signals = (signal.SIGTERM, signal.SIGINT, signal.SIGKILL)
    for (state, opening), number in itertools.product(states.items(), signals):
        with Process(MCPFSM) as process:
            process.send(opening + _PING)
            while b'"alive"' not in process.output.readline():
                expect(process.poll() is None, "it died early")
            if state == "SHUTDOWN":
                process.input.close()
                time.sleep(0.1)
            process.send_signal(number)
            rest, graceful = process.output.read(), number != signal.SIGKILL
            case = f"{number.name} in {state}"
            expect(process.wait(30) == (0 if graceful else -number), f"wrong status after {case}")
            expect((b"Slept" in rest) == (graceful and opening is working), f"no drain on {case}")
    return f"{len(states) * len(signals)} cases"


def checking_a_million_messages() -> str:
    costs = []
    for messages in (250_000, 1_000_000):
        with tempfile.NamedTemporaryFile() as trace:
            write_trace(Path(trace.name), messages)
            command = [sys.executable, "-m", "mcpfsm", "check", trace.name]
            checker = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(checker.pid, 0)
        expect(status == 0, "check found a fault in a clean trace")
        costs.append((usage.ru_utime, 1024 * usage.ru_maxrss))
    (short, small), (long, large) = costs
    per_id = (large - small) / 375_000
    expect(long < 8 * short and per_id < 200, f"check does not scale: {costs}")
    return f"{long:.0f} s, {long / short:.1f} times a quarter's; {per_id:.0f} bytes for each id"


SCENARIOS = (
    checking_a_million_messages,
    million_requests,
    timeouts_racing_answers,
    abandoned_sessions,
    peer_that_never_reads,
    a_byte_at_a_time,
    thirty_mebibytes,
    endless_line,
    flood,
    handlers_that_ignore_cancellation,
    a_kill_in_each_state,
    *soak_http_server.SCENARIOS,
    *soak_network.SCENARIOS,
)

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))  # Children inherit it.
    signal.signal(signal.SIGALRM, lambda *_: expect(False, f"not done in {_TIME_CAP} s"))
    signal.alarm(_TIME_CAP)
    for scenario in SCENARIOS:
        if not sys.argv[1:] or scenario.__name__ in sys.argv[1:]:
            print(f"{scenario.__name__.replace('_', ' ')}: {scenario()}", flush=True)
