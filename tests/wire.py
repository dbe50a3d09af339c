"""Messages as they stand on the wire, spelled out with no help from the package."""

import json
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(),
    reason="the official schemas and the sample logs are not beside the checkout",
)
MCPFSM = [sys.executable, "-m", "mcpfsm"]

R1, R2, R3, R4, R5 = "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
IO = "io.modelcontextprotocol/"
INFO = {"name": "peer", "version": "1"}
FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
SAMPLE = {"messages": [], "maxTokens": 1}
NOON = "2026-01-01T12:00:00Z"
TASK = {"taskId": "k", "status": "working", "createdAt": NOON, "lastUpdatedAt": NOON}
#: The capabilities that declare tasks, in 2025-11-25 and in 2026-07-28.
TASKS = {"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}}
TASKS_EXTENSION = {"extensions": {f"{IO}tasks": {}}}


def note(method, **params):
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def request(id, method, /, **params):
    return {**note(method, **params), "id": id}


def modern(id, method, /, *, version=R5, capabilities=None, meta=None, **params):
    required = {f"{IO}protocolVersion": version, f"{IO}clientCapabilities": capabilities or {}}
    return request(
        id, method, _meta={**required, f"{IO}clientInfo": INFO, **(meta or {})}, **params
    )


def result(id, /, **body):
    return {"jsonrpc": "2.0", "id": id, "result": body}


def modern_result(id, /, **body):
    return result(id, **{"resultType": "complete", "_meta": {f"{IO}serverInfo": INFO}, **body})


def error(id, code, **more):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no", **more}}


def initialize(id=0, version=R4, capabilities=None):
    offer = {"protocolVersion": version, "capabilities": capabilities or {}, "clientInfo": INFO}
    return request(id, "initialize", **offer)


def agreed(id=0, version=R4, capabilities=None):
    return result(id, protocolVersion=version, capabilities=capabilities or {}, serverInfo=INFO)


def discovered(id, capabilities=None):
    hints = {"ttlMs": 0, "cacheScope": "private"}
    return modern_result(id, supportedVersions=[R5], capabilities=capabilities or {}, **hints)


def cancel(id):
    return note("notifications/cancelled", requestId=id)


def progress(token, value):
    return note("notifications/progress", progressToken=token, progress=value)


def log(level):
    return note("notifications/message", level=level, data="x")


INITIALIZED = note("notifications/initialized")


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def parsed(data):
    return [json.loads(line) for line in data.splitlines()]


def sent(dispatcher):
    return parsed(dispatcher.data_to_send())


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@cache
def schema(version, name):
    import jsonschema

    document = json.loads((SHARED / "schema" / f"{version}.json").read_text())
    definitions = "$defs" if "$defs" in document else "definitions"
    root = {**document, "$ref": f"#/{definitions}/{name}"}
    return jsonschema.validators.validator_for(document)(root)
