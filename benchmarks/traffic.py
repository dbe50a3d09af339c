"""The lightest clients that can load a server, so that the server is what gets measured."""

import json
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

MCPFSM = [sys.executable, "-m", "mcpfsm", "serve"]
_INFO = {"name": "benchmark", "version": "1"}
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _INFO,
}


def line(method: str, id: int | str | None = None, **params: Any) -> bytes:
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    return json.dumps(message if id is None else {**message, "id": id}).encode() + b"\n"


INITIALIZE = line("initialize", 0, protocolVersion="2025-11-25", capabilities={}, clientInfo=_INFO)
INITIALIZED = line("notifications/initialized")
ECHO = {"name": "echo", "arguments": {"text": "hello"}}


def write_trace(path: Path, messages: int) -> None:
    """Echo calls and their results, with no handshake before them."""
    call = b'{"from":"client","message":%b}\n' % line("tools/call", "ID", **ECHO).strip()
    result = b'{"jsonrpc":"2.0","id":"ID","result":{"content":[{"type":"text","text":"hello"}]}}'
    pair = call + b'{"from":"server","message":%b}\n' % result
    with path.open("wb") as trace:
        trace.writelines(pair.replace(b'"ID"', b"%d" % id) for id in range(messages // 2))


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {complaint}")


class Process(subprocess.Popen[bytes]):
    """A server on pipes, which is killed on leaving its `with`."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self.stdin is not None
        assert self.stdout is not None
        self.input, self.output = self.stdin, self.stdout

    def __exit__(self, *exc_info: Any) -> None:
        self.kill()
        with suppress(BrokenPipeError):
            super().__exit__(*exc_info)

    def send(self, data: bytes) -> None:
        self.input.write(data)
        self.input.flush()

    def handshake(self) -> None:
        self.send(INITIALIZE)
        expect(b"protocolVersion" in self.output.readline(), "initialize was not answered")
        self.send(INITIALIZED)

    def resident_bytes(self) -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)]))


@contextmanager
def http_server(command: Sequence[str]) -> Iterator[tuple[Process, int]]:
    """Run `command` with a free port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Process([*command, str(port)]) as process:
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield process, port


def post(port: int, body: bytes, headers: dict[str, str]) -> bytes:
    fields = {
        "Host": f"127.0.0.1:{port}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "Content-Length": len(body),
        **headers,
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body


def read_reply(connection: socket.socket) -> bytes:
    """A whole reply, which has a length or else comes in chunks."""
    reply = b""
    while True:
        data = connection.recv(65536)
        expect(data, "the server hung up")
        reply += data
        head, blank_line, body = reply.partition(b"\r\n\r\n")
        head = head.lower()
        if b"chunked" in head:
            if body.endswith(b"0\r\n\r\n"):
                return reply
        elif blank_line and len(body) >= int(header(head, b"content-length") or 0):
            return reply


def header(reply: bytes, name: bytes) -> str:
    return reply.partition(b"\r\n" + name + b": ")[2].partition(b"\r\n")[0].decode()


def open_sessions(port: int, count: int) -> list[str]:
    """Complete `count` handshakes, and leave the sessions idle."""
    sessions = []
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        for _ in range(count):
            connection.sendall(post(port, INITIALIZE, {}))
            sessions.append(header(read_reply(connection), b"mcp-session-id"))
            connection.sendall(post(port, INITIALIZED, {"Mcp-Session-Id": sessions[-1]}))
            expect(read_reply(connection).startswith(b"HTTP/1.1 202"), "no session was opened")
    return sessions


def http_rate(port: int, connections: int, seconds: float) -> float:
    """2026-07-28 echo calls a second, with one in flight on each connection."""
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "echo"}
    call = post(port, line("tools/call", 1, **ECHO, _meta=MODERN_META), headers)
    return echo_rate(port, connections, seconds, repeat(call))


def echo_rate(port: int, connections: int, seconds: float, calls: Iterator[bytes]) -> float:
    """None is left in flight, so the server is idle until its next turn."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, connection)
            connection.sendall(next(calls))
        answered, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            for key, _events in selector.select(1):
                expect(b'"hello"' in read_reply(key.data), "an answer was not the echo")
                key.data.sendall(next(calls))
                answered += 1
        for key in selector.get_map().values():
            read_reply(key.data)
    return answered / elapsed
