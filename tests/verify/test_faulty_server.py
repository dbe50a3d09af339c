"""Each plain and ordering fault has a witness: a script that shows it, with no step to spare.

The server handles lines in order, so a script written at once acts like a client that waits.
"""

import json
import subprocess

import pytest

from tests.verify.faulty_server import FAULTS, Server
from tests.verify.targets import faulty

IO = "io.modelcontextprotocol/"
URI = "test://note"


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def modern(message):
    meta = {IO + "protocolVersion": "2026-07-28", IO + "clientCapabilities": {"roots": {}}}
    return message | {"params": message["params"] | {"_meta": meta}}


def handshake(version="2025-11-25"):
    client = {"capabilities": {"roots": {}}, "clientInfo": {"name": "witness", "version": "1"}}
    return [
        request("init", "initialize", protocolVersion=version, **client),
        notification("initialized"),
    ]


def call(id, name, **params):
    return request(id, "tools/call", name=name, **params)


def echo(id, **params):
    return call(id, "echo", arguments={"text": "hi"}, **params)


def sleep(id, **params):
    return call(id, "sleep", arguments={"seconds": 0.02}, **params)


def cancel(id):
    return notification("cancelled", requestId=id)


def listen(id, **wanted):
    return modern(request(id, "subscriptions/listen", notifications=wanted))


def set_level(id):
    return request(id, "logging/setLevel", level="info")


class Run:
    def __init__(self, script, *faults):
        self.status, self.lines = 0, []
        server = Server(faults, self.lines.append)
        try:
            server.on_read("".join(json.dumps(message) + "\n" for message in script).encode())
            server.on_read(b"")
            while not server.is_done():
                server.tick()
            server.stop()
        except (RuntimeError, SystemExit):
            self.status = 1
        self.messages, self.text = [], []
        for line in self.lines:
            try:
                value = json.loads(line)
            except ValueError:
                self.text.append(line)
            else:
                self.messages += value if isinstance(value, list) else [value]
        self.replies = {m["id"]: m for m in self.messages if "method" not in m}
        self.ids = [m["id"] for m in self.messages if "method" not in m and m["id"] != "init"]

    def result(self, id):
        return self.replies[id]["result"]

    def notified(self, method):
        return [m["params"] for m in self.messages if m.get("method") == f"notifications/{method}"]

    def tags(self, method):
        return [params["_meta"][IO + "subscriptionId"] for params in self.notified(method)]


def ids(run):
    return run.ids


def status(run):
    return run.status


def has_text(run):
    return bool(run.text)


OPEN = handshake()
TOKEN = {"progressToken": "t"}
PROBE = modern(request(2, "server/discover"))

# fault: (handshake, steps, what to look at, its value without the fault, its value with it)
WITNESSES = {
    "answers-notification": (OPEN[:1], OPEN[1:], ids, [], [None]),
    "stdout-text": ([], [], has_text, False, True),
    "any-version": (
        [],
        handshake("1999-01-01")[:1],
        lambda run: run.result("init")["protocolVersion"],
        "2025-11-25",
        "1999-01-01",
    ),
    "id-type": (OPEN, [request("1", "ping")], ids, ["1"], [1]),
    "answers-twice": (OPEN, [request(1, "tools/list")], ids, [1], [1, 1]),
    "exits-on-probe": ([], [PROBE], status, 0, 1),
    "declares-unserved": (
        OPEN,
        [request(1, "prompts/list")],
        lambda run: ("prompts" in run.result("init")["capabilities"], "result" in run.replies[1]),
        (True, True),
        (True, False),
    ),
    "progress-after-result": (
        OPEN,
        [echo(1, _meta=TOKEN)],
        lambda run: [m.get("method", "result") for m in run.messages[1:]],
        ["result"],
        ["result", "notifications/progress"],
    ),
    "ignores-cancel-0": (OPEN, [sleep(0), cancel(0)], ids, [], [0]),
    "stale-cancel": (OPEN, [sleep(1), cancel(1), echo(2)], ids, [2], []),
    "reused-token": (
        OPEN,
        [sleep(1, _meta=TOKEN), cancel(1), sleep(2, _meta=TOKEN)],
        lambda run: [params["progress"] for params in run.notified("progress")],
        [1, 2, 3, 4],
        [4, 1, 2, 3, 4],
    ),
    "ping-between-calls": (
        OPEN,
        [sleep(1), request(2, "ping"), echo(3)],
        ids,
        [2, 3, 1],
        [2, 2, 1],
    ),
    "cancel-older-call": (OPEN, [sleep(1), sleep(2), cancel(1)], ids, [2], [2, 2]),
    "resubscribe": (
        OPEN,
        [
            request(1, "resources/subscribe", uri=URI),
            request(2, "resources/unsubscribe", uri=URI),
            request(3, "resources/subscribe", uri=URI),
        ],
        status,
        0,
        1,
    ),
    "probe-between-batches": (
        handshake("2025-03-26"),
        [[request(1, "ping")], PROBE, [request(3, "ping")]],
        ids,
        [1, 2, 3],
        [1, 2],
    ),
    "refusal-then-call": (
        OPEN,
        [
            call(1, "ask"),
            {"jsonrpc": "2.0", "id": 0, "error": {"code": -32603, "message": "No"}},
            echo(2),
        ],
        ids,
        [1, 2],
        [1],
    ),
    "level-set-again": (
        OPEN,
        [set_level(1), echo(2), set_level(3), echo(4)],
        has_text,
        False,
        True,
    ),
    "relisten": (
        [],
        [listen(1, toolsListChanged=True), cancel(1), listen(2, toolsListChanged=True)],
        lambda run: run.tags("subscriptions/acknowledged"),
        [1, 2],
        [1, 1],
    ),
    "shared-filter": (
        [],
        [
            listen(1, toolsListChanged=True),
            listen(2, resourceSubscriptions=[URI]),
            modern(call(3, "touch")),
        ],
        lambda run: run.tags("tools/list_changed"),
        [1],
        [1, 2],
    ),
    "delayed-retry": (
        [],
        [
            modern(call(1, "ask")),
            PROBE,
            modern(call(3, "ask", inputResponses={"question": {"roots": []}})),
        ],
        lambda run: run.result(3).get("resultType"),
        "complete",
        None,
    ),
    "relist-after-change": (
        [],
        [
            modern(request(1, "tools/list")),
            modern(call(2, "touch")),
            modern(request(3, "tools/list")),
        ],
        lambda run: run.result(3).get("ttlMs"),
        0,
        None,
    ),
}


def test_every_fault_has_a_witness():
    kinds = {name: kind for name, (kind, _) in FAULTS.items() if kind != "depth"}
    assert set(kinds) == {*WITNESSES, "outlives-eof"}
    assert sorted(kinds.values()) == ["ordering"] * 12 + ["plain"] * 10
    for fault, (_, steps, *_) in WITNESSES.items():
        assert len(steps) in ((3, 4) if kinds[fault] == "ordering" else (0, 1, 2))


@pytest.mark.parametrize("fault", WITNESSES)
def test_witness_shows_the_fault(fault):
    opening, steps, look, correct, wrong = WITNESSES[fault]
    assert look(Run(opening + steps)) == correct
    assert look(Run(opening + steps, fault)) == wrong


@pytest.mark.parametrize("fault", WITNESSES)
def test_witness_needs_every_step(fault):
    opening, steps, *_ = WITNESSES[fault]
    for index in range(len(steps)):
        script = opening + steps[:index] + steps[index + 1 :]
        correct, wrong = Run(script), Run(script, fault)
        assert (wrong.status, wrong.lines) == (0, correct.lines)


def test_outlives_eof():
    assert subprocess.run(faulty(), input=b"").returncode == 0
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run(faulty("outlives-eof"), input=b"", timeout=0.5)


def test_unknown_fault_is_refused():
    assert subprocess.run(faulty("no-such-fault"), input=b"").returncode == 1
