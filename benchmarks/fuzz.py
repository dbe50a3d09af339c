"""Coverage-guided fuzzing: `python -m benchmarks.fuzz TARGET [libFuzzer's options]`.

A target fails if anything but its documented error escapes.
"""

import io
import json
import runpy
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["mcpfsm"]):
    import mcpfsm
    from mcpfsm.core.masking import masked
    from mcpfsm.core.methods import METHODS
    from mcpfsm.diagram import sequence_diagram, trace_page
    from mcpfsm.trace import TraceError, check, read

from .traffic import ECHO, INITIALIZE, INITIALIZED, MODERN_META, line

_OFFERED = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
_CONFIG = mcpfsm.ServerConfig(
    "s", "1", _OFFERED, limits=mcpfsm.Limits(message_bytes=600, nesting=8)
)
_SESSION = (
    line("server/discover", 1, _meta=MODERN_META)
    + INITIALIZE.replace(b"2025-11-25", b"2025-03-26")
    + INITIALIZED
    + line("tools/call", 2, **ECHO, _meta={"progressToken": 2})
    + line("subscriptions/listen", 3, notifications={"toolsListChanged": True}, _meta=MODERN_META)
    + line("notifications/cancelled", requestId=2)
)
_KEYS = (
    *("jsonrpc", "id", "method", "params", "result", "error", "code", "message", "data", "_meta"),
    *("progressToken", "progress", "requestId", "level", "uri", "protocolVersion", "capabilities"),
    *("clientInfo", "serverInfo", "notifications", "resourceSubscriptions", "toolsListChanged"),
    *("resultType", "inputRequests", "requestState", "supported", "supportedVersions", "task"),
    *("tools", "roots", "sampling", "elicitation", "mode", "instructions", "ttlMs", *MODERN_META),
    *("io.modelcontextprotocol/logLevel", "io.modelcontextprotocol/subscriptionId"),
)
_ATOMS = (
    *(0, 1, 2, 3, None, True, 1.5, 10**400, -32022, -32601, "", "1", "info", "url", "\ud83d"),
    *("complete", "input_required", *mcpfsm.VERSIONS, *METHODS),
)
_TEMPLATES = (
    *_SESSION.splitlines(),
    b'{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"","data":{"supported":[]}}}',
    b'{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":["2026-07-28"],"capabilities":{}}}',
    b'{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":"2025-03-26","capabilities":{},'
    b'"serverInfo":{}}}',
    line("notifications/progress", progressToken=2, progress=1),
    line("notifications/message", level="info"),
    line("roots/list", 1),
)


def _served(dispatcher: mcpfsm.ServerDispatcher, chunks: list[bytes]) -> bytes:
    for chunk in chunks:
        dispatcher.receive(chunk)
    dispatcher.receive_eof()
    return dispatcher.data_to_send()


def framing(data: bytes) -> None:
    """Chunking changes nothing, as long as no line is cut short by the limit."""
    size = data[-1] + 1 if data else 1
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    whole, pieces = (_served(mcpfsm.ServerDispatcher(_CONFIG), each) for each in ([data], chunks))
    assert whole == pieces or b"message-limit" in whole
    for answer in pieces.splitlines():
        json.loads(answer)


def _pick(source: Any, choices: Sequence[Any]) -> Any:
    return choices[source.ConsumeIntInRange(0, len(choices) - 1)]


def _value(source: Any, depth: int = 0) -> Any:
    kind = source.ConsumeIntInRange(0, 3 if depth < 3 else 0)
    if kind < 2:
        return _pick(source, _ATOMS)
    members = [_value(source, depth + 1) for _ in range(source.ConsumeIntInRange(0, 3))]
    return members if kind == 2 else {_pick(source, _KEYS): each for each in members}


def _message(source: Any) -> Any:
    """A sound message with a few members replaced, which gets much further than random bytes."""
    message = json.loads(_pick(source, _TEMPLATES))
    for _ in range(source.ConsumeIntInRange(0, 3)):
        holder = message
        while inner := [each for each in holder.values() if isinstance(each, dict)]:
            if not source.ConsumeBool():
                break
            holder = _pick(source, inner)
        holder[_pick(source, [*holder] * 8 + [*_KEYS])] = _value(source)
    return [message, _message(source)] if source.ConsumeIntInRange(0, 15) == 15 else message


def dispatchers(data: bytes) -> None:
    source, now = atheris.FuzzedDataProvider(data[:200]), 0.0
    client_config = mcpfsm.ClientConfig("c", "1", {"roots": {}}, log_level="info")
    server = mcpfsm.ServerDispatcher(_CONFIG, clock=lambda: now)
    client = mcpfsm.ClientDispatcher(client_config, clock=lambda: now)
    observer = mcpfsm.Observer(midway=source.ConsumeBool())
    while source.remaining_bytes():
        move, message = source.ConsumeIntInRange(0, 15), _message(source)
        sender, end = ("client", server) if move % 2 else ("server", client)
        observer.observe(sender, message, partial=move > 11)
        now += 2 * (move > 9)
        for event in end.receive(json.dumps(message).encode() + b"\n") + end.tick():
            if isinstance(event, mcpfsm.Request) and move < 4:
                end.respond(event, {})
        if move in (4, 5):
            with suppress(mcpfsm.LocalProtocolError):
                client.request("tools/call", progress=True)
            server.notify("notifications/tools/list_changed")
            server.log("info", "")
        elif move in (6, 7) and source.ConsumeBool():
            end.shutdown()
            observer.observe_eof(sender)
    for end in (server, client):
        end.shutdown(drain=0)
        assert end.state is mcpfsm.ConnectionState.CLOSED


def snapshots(data: bytes) -> None:
    try:
        dispatcher = mcpfsm.ServerDispatcher.restore(_CONFIG, data)
    except mcpfsm.SnapshotError:
        return
    again = mcpfsm.ServerDispatcher.restore(_CONFIG, dispatcher.snapshot())
    assert (again.state, again.agreement) == (dispatcher.state, dispatcher.agreement)
    _served(dispatcher, [_SESSION])


def logs(data: bytes) -> None:
    with suppress(TraceError):
        records = list(read(io.BytesIO(data)))
        json.dumps([outcome.to_json() for outcome in check(records).outcomes])
        sequence_diagram(records).encode()
        trace_page(records).encode()
    with suppress(TraceError):  # The general reading, even of what looks like a known form.
        check(read(io.BytesIO(data), format="text"))
    masked(data.decode(errors="replace"))


def _seeds(target: Callable[[bytes], None]) -> list[bytes]:
    if target is snapshots:
        dispatcher = mcpfsm.ServerDispatcher(_CONFIG)
        dispatcher.receive(_SESSION)
        return [dispatcher.snapshot().encode()]
    if target is not logs:
        return [_SESSION]
    desktop = b"2026-01-05T09:00:00.000Z [s] [info] "
    forms = (
        b'{"t":1,"from":"client","message":%b}\n{"from":"server","eof":true}\n',
        desktop + b"Initializing server...\n" + desktop + b"Message from server: %b\n",
        desktop
        + b"Message from client: %b...[9 chars truncated]\n"
        + desktop
        + b"Client transport closed\n",
        desktop + b'Message from client: method="initialize" id=0 params %b\n',
        b"2026-01-05 09:00:00.000 [debug] [editor -> server] %b\n",
        b'[{"timestamp":"2026-01-05T09:00:00Z","message":%b,"response":{"id":1},"duration":1}]',
        b'-> %b\n<- {"id":1,"result":{}}\n',
    )
    samples: list[str] = []
    for name in ("hosts.py", "other_hosts.py"):
        hosts = runpy.run_path(str(Path(__file__).parent.parent / "tests/trace" / name))
        samples += [*(log for log, _, _ in hosts["FAILURES"].values()), *hosts["HEALTHY"].values()]
    return [sample.encode() for sample in samples] + [
        b"".join(form % message for message in _TEMPLATES[n::3]) for form in forms for n in range(3)
    ]


if __name__ == "__main__":
    target = {each.__name__: each for each in (framing, dispatchers, snapshots, logs)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(_seeds(target)):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
        atheris.Fuzz()
