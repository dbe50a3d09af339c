"""The soak's scenarios for one HTTP worker whose clients are large, gone, or busy when it stops."""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from . import traffic
from .traffic import ECHO, MCPFSM, MODERN_META, Process, expect, line, post, read_reply

_SERVE = [*MCPFSM, "--http"]
_MODERN = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "echo"}


def _connect(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def _status(port: int, request: bytes) -> int:
    with _connect(port) as connection:
        connection.sendall(request)
        return int(read_reply(connection).split()[1])


def _peak_mib(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def huge_header() -> str:
    with traffic.http_server(_SERVE) as (process, port):
        expect(_status(port, post(port, b"", {"X": "x" * 48_000_000})) == 431, "it was accepted")
        expect((peak := _peak_mib(process)) < 80, f"it took {peak} MiB")
    return f"48 MB got 431, at a peak of {peak} MiB"


def ten_million_values() -> str:
    refused, allowed = b"[%b[]]" % (b"[]," * 10_000_000), b'{"x":[%b0]}' % (b'{"a":0},' * 660_000)
    with traffic.http_server(_SERVE) as (process, port):
        statuses = [_status(port, post(port, refused, headers)) for headers in ({}, _MODERN)]
        expect(statuses == [413, 400], f"it got {statuses}")
        peak = _peak_mib(process)
        _status(port, post(port, allowed, _MODERN))
        expect((most := _peak_mib(process)) < 400, f"it took {most} MiB")
    return f"refused at a peak of {peak} MiB; {most} MiB for a body just within the limit"


def large_calls_abandoned() -> str:
    """80 slow calls of 8 MB, each disconnected once it has been sent."""
    peaks = []
    for count in (1, 20):
        with traffic.http_server(_SERVE) as (process, port):
            sessions = [{"Mcp-Session-Id": each} for each in traffic.open_sessions(port, count)]
            for id in range(80):
                arguments = {"seconds": 60, "padding": "." * 8_000_000}
                call = line("tools/call", id, name="sleep", arguments=arguments)
                with _connect(port) as connection:
                    connection.sendall(post(port, call, sessions[id % count]))
                    time.sleep(0.05)
            ping = post(port, line("ping", "alive"), sessions[0])
            expect(_status(port, ping) == 200, "a small request was refused")
            peaks.append(_peak_mib(process))
    expect(max(peaks) < 450, f"they took {peaks} MiB")
    return f"a peak of {peaks[0]} MiB in one session, and {peaks[1]} MiB in twenty"


def a_stop_under_load() -> str:
    """Each client calls on one connection until it is told to close it, or gets no reply."""
    call = line("tools/call", 1, **ECHO, _meta=MODERN_META)

    def keep_calling(connection: socket.socket) -> Counter[str]:
        outcomes, reply = Counter[str](), b""
        with connection:
            while traffic.header(reply, b"connection") != "close":
                connection.sendall(post(port, call, _MODERN))
                reply = read_reply(connection)  # It fails the soak if the server hangs up.
                outcomes[reply.split()[1].decode()] += 1
        return outcomes

    with TemporaryDirectory() as folder, ThreadPoolExecutor(64) as threads:
        trace = Path(folder, "trace")
        with traffic.http_server([*MCPFSM, "--trace", str(trace), "--http"]) as (process, port):
            clients = [threads.submit(keep_calling, _connect(port)) for _ in range(64)]
            time.sleep(1)
            process.terminate()
            total = sum((client.result() for client in clients), Counter[str]())
            expect(process.wait() == 0, "it did not exit cleanly")
        read = trace.read_text().count('"method": "tools/call"')
    expect(read == total["200"], f"{read} calls were read, and {total['200']} answered")
    return f"all {read:,} calls that were read were answered; {total['503']} got 503; none no reply"


SCENARIOS = (huge_header, ten_million_values, large_calls_abandoned, a_stop_under_load)
