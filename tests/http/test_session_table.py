"""A session as its client sees it, and the copies of it that a worker keeps."""

import gc
import weakref

import pytest

from mcpfsm.diagram import http_diagram
from mcpfsm.http import HTTP_RULES, HttpRule, rules
from mcpfsm.http.server.sessions import KEPT_IDLE
from tests.http.bare import Worker
from tests.http.harness import INITIALIZED, call, cancel, in_modern_form, initialize, request

NO_SESSION, INITIALIZING, READY, ENDED = "NO_SESSION", "INITIALIZING", "READY", "ENDED"
#: A state, a request, its status or the rule that refuses it, and the next state.
STEPS = (
    (NO_SESSION, "POST initialize", 200, INITIALIZING),
    (NO_SESSION, "POST 2026-07-28 request", 200, NO_SESSION),
    (NO_SESSION, "POST with headers unlike its body", rules.HEADER_MATCH, NO_SESSION),
    (NO_SESSION, "POST initialize, server full", rules.SESSION_LIMIT, NO_SESSION),
    (NO_SESSION, "POST ping, GET, DELETE", rules.SESSION_REQUIRED, NO_SESSION),
    (INITIALIZING, "POST notifications/initialized", 202, READY),
    (INITIALIZING, "DELETE", 204, ENDED),
    (INITIALIZING, "idle timeout", None, ENDED),
    (READY, "POST request", 200, READY),
    (READY, "POST notification or response", 202, READY),
    (READY, "GET", 200, READY),
    (READY, "POST subscription, session full", rules.SESSION_SIZE, READY),
    (READY, "POST in an unsupported version", rules.VERSION_HEADER, READY),
    (READY, "DELETE", 204, ENDED),
    (READY, "idle timeout", None, ENDED),
    (ENDED, "POST ping, GET, DELETE", rules.SESSION_ENDED, ENDED),
)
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


@pytest.mark.parametrize(("source", "action", "outcome", "destination"), STEPS)
def test_a_step(source, action, outcome, destination):
    worker, session = Worker(max_sessions=1), {}
    if source != NO_SESSION or "server full" in action:
        opened = worker.send("POST", initialize()).headers["mcp-session-id"]
        session = {} if source == NO_SESSION else {"mcp-session-id": opened}
    if source in (READY, ENDED):
        worker.send("POST" if source == READY else "DELETE", INITIALIZED, session)
    if outcome is None:
        worker.wait(1801)
    for verb, message, headers in REQUESTS[action]:
        reply = worker.send(verb, message, session | headers)
        if isinstance(outcome, HttpRule):
            assert (reply.status, reply.rule) == (outcome.status, outcome.id)
        else:
            assert reply.status == outcome
        session = session or {k: v for k, v in reply.headers.items() if k == "mcp-session-id"}
    assert state_of(worker, session) == destination


@pytest.mark.parametrize("format", ["mermaid", "dot"])
def test_every_refusal_is_drawn_once(format):
    drawn = http_diagram(format)
    for rule in HTTP_RULES.values():
        assert drawn.count(f"[{rule.id}]") == (rule.status is not None)


def open_session(worker):
    headers = {"mcp-session-id": worker.send("POST", initialize()).headers["mcp-session-id"]}
    worker.send("POST", INITIALIZED, headers)
    return headers


def serve_call(worker, headers, request_id=1, **data):
    """Returns the `Session` that served it."""
    reply = worker.send("POST", call("write", request_id), headers)
    delivery = worker.calls.pop()
    session = delivery.dispatcher.session
    session.data.update(data)
    worker.respond(delivery, {"content": []})
    worker.tick()
    assert reply.status == 200
    return session


def test_the_copies_of_the_sessions_last_used_are_kept_and_no_more():
    worker = Worker()
    busy, quiet = open_session(worker), open_session(worker)
    kept, dropped = serve_call(worker, busy), serve_call(worker, quiet, n=1)
    for _ in range(KEPT_IDLE - 1):
        open_session(worker)  # And abandoned.
        serve_call(worker, open_session(worker))
        assert serve_call(worker, busy) is kept
    loaded = serve_call(worker, quiet)
    assert (loaded is dropped, loaded.data) == (False, {"n": 1})


def test_the_copy_of_a_large_or_an_expired_session_is_not_kept():
    worker = Worker()
    large = weakref.ref(serve_call(worker, open_session(worker), text="x" * 40_000))
    small = weakref.ref(serve_call(worker, open_session(worker)))
    for seconds, is_kept in (0, True), (1801, False):
        worker.wait(seconds)
        worker.events.clear()
        gc.collect()
        assert (large(), small() is not None) == (None, is_kept)


def test_an_idle_copy_keeps_no_request_s_id_and_no_change_that_was_not_stored():
    worker = Worker()
    headers = open_session(worker)
    session = serve_call(worker, headers, "an id of any length", items=[1])
    assert not any(each.ended.get("an id of any length") for each in session._conn.ledgers.values())
    with pytest.raises(RuntimeError, match="would be lost"):
        session.data["items"].append(2)
    assert serve_call(worker, headers, other=True).data == {"items": [1], "other": True}
