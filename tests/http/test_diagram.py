"""Every step of the HTTP diagram is what a real endpoint does."""

import pytest

from mcpfsm.diagram import http_diagram
from mcpfsm.diagram.http import ENDED, INITIALIZING, NO_SESSION, READY, STEPS
from mcpfsm.http import HTTP_RULES, HttpRule
from tests.http.bare import Worker
from tests.http.harness import INITIALIZED, cancel, in_modern_form, initialize, request

PING = request("ping")
MODERN_LIST, MODERN_HEADERS = in_modern_form(request("tools/list"))
REQUESTS = {
    "POST initialize": [("POST", initialize(), {})],
    "POST initialize, server full": [("POST", initialize(), {})],
    "POST 2026-07-28 request": [("POST", MODERN_LIST, MODERN_HEADERS)],
    "POST with headers unlike its body": [("POST", MODERN_LIST, {})],
    "POST ping, GET, DELETE": [("POST", PING, {}), ("GET", b"", {}), ("DELETE", b"", {})],
    "POST notifications/initialized": [("POST", INITIALIZED, {})],
    "POST request": [("POST", request("tools/list"), {})],
    "POST notification or response": [
        ("POST", cancel(1), {}),
        ("POST", {"jsonrpc": "2.0", "id": "x", "result": {}}, {}),
    ],
    "POST subscription, session full": [
        ("POST", request("resources/subscribe", {"uri": "a:" + "x" * 20_000}), {})
    ],
    "POST in an unsupported version": [("POST", PING, {"mcp-protocol-version": "1"})],
    "GET": [("GET", b"", {})],
    "DELETE": [("DELETE", b"", {})],
    "idle timeout": [],
}


def state_of(worker, session):
    if not session:
        return NO_SESSION
    reply = worker.send("POST", request("tools/list"), session)
    return {404: ENDED, 200: READY, None: INITIALIZING}[reply.status]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: f"{step.source} {step.request}")
def test_a_step(step):
    worker, session = Worker(max_sessions=1), {}
    if step.source != NO_SESSION or "server full" in step.request:
        opened = worker.send("POST", initialize()).headers["mcp-session-id"]
        session = {} if step.source == NO_SESSION else {"mcp-session-id": opened}
    if step.source in (READY, ENDED):
        worker.send("POST" if step.source == READY else "DELETE", INITIALIZED, session)
    if step.outcome is None:
        worker.wait(1801)
    for verb, message, headers in REQUESTS[step.request]:
        reply = worker.send(verb, message, session | headers)
        if isinstance(step.outcome, HttpRule):
            assert (reply.status, reply.rule) == (step.outcome.status, step.outcome.id)
        else:
            assert reply.status == step.outcome
        session = session or {k: v for k, v in reply.headers.items() if k == "mcp-session-id"}
    assert state_of(worker, session) == step.destination


@pytest.mark.parametrize("format", ["mermaid", "dot"])
def test_every_refusal_is_drawn_once(format):
    drawn = http_diagram(format)
    for rule in HTTP_RULES.values():
        assert drawn.count(f"[{rule.id}]") == (rule.status is not None)
