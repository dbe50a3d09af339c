"""What the endpoint turns away, with no framework around it."""

import asyncio
import json
import subprocess
import sys

import pytest

from mcpfsm import Limits, Request, ServerConfig, Violation
from mcpfsm.http.server import post
from tests.http import harness
from tests.http.bare import CAPABILITIES, Reply, Worker
from tests.http.harness import (
    INITIALIZED,
    LEGACY,
    MODERN,
    call,
    cancel,
    in_modern_form,
    initialize,
    request,
    virtual,
)

VERSION, MIB = "mcp-protocol-version", 1024 * 1024
CHANGED = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}


def serving(*versions, **limits):
    versions = versions or (LEGACY, MODERN)
    return Worker(config=ServerConfig("t", "1", CAPABILITIES, versions=versions, **limits))


def open_session(worker):
    session = {"mcp-session-id": worker.send("POST", initialize()).headers["mcp-session-id"]}
    assert worker.send("POST", INITIALIZED, session).status == 202
    return session


def test_it_needs_no_loop_and_no_extra():
    code = "import sys; from mcpfsm.http import Endpoint; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "socket", "uvicorn", "httpx2"} & set(loaded)


@pytest.mark.parametrize(
    ("verb", "message", "headers", "status", "rule", "fix"),
    [
        ("POST", b"", {"Host": "example.com"}, 403, "http-host", "--allow-host"),
        ("POST", b"", {"Origin": "http://example.com"}, 403, "http-origin", "--allow-origin"),
        ("POST", b"{", {}, 400, "stdio-lines", "the body of the POST"),
        ("PUT", b"", {}, 405, "http-verb", "with POST"),
        ("POST", b"", {"Accept": "text/html"}, 406, "http-accept-header", "Send Accept"),
        ("GET", b"", {"Accept": "application/json"}, 406, "http-accept-header", "Send Accept"),
        ("POST", b"", {"Content-Length": "9" * 5000}, 413, "http-body-size", "Send less"),
        ("POST", INITIALIZED, {}, 400, "http-session-required", "Send the one"),
        ("GET", b"", {"Mcp-Session-Id": "x"}, 404, "http-session-ended", "Send initialize"),
        ("POST", CHANGED, {VERSION: "nonsense"}, 400, "http-version-header", "Send a version"),
        ("POST", CHANGED, {VERSION: "2099-01-01"}, 400, "http-version-header", "Send a version"),
        ("POST", [in_modern_form(call("x"))[0]], {}, 400, "http-single-request", "its own"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_its_rule_and_a_fix(verb, message, headers, status, rule, fix):
    worker = Worker()
    reply = worker.send(verb, message, headers)
    events = [event for event, _ in worker.events if not isinstance(event, Violation)]
    assert (reply.status, reply.rule, events) == (status, rule, [])
    assert fix in reply.messages[0]["error"]["message"]


@pytest.mark.parametrize(
    ("header", "status"),
    [
        *((each, 200) for each in ("2025-06-18", LEGACY, MODERN, "2031-01-01")),
        *((each, 400) for each in ("1999-01-01", "nonsense", "9999", "")),
    ],
)
def test_initialize_negotiates_unless_its_header_can_be_no_revision(header, status):
    reply = serving("2025-06-18").send("POST", initialize("2031-01-01"), {VERSION: header})
    assert (reply.status, "mcp-session-id" in reply.headers) == (status, status == 200)
    assert status == 400 or reply.messages[0]["result"]["protocolVersion"] == "2025-06-18"


@pytest.mark.parametrize(("headers", "code"), [({}, -32020), ({VERSION: LEGACY}, -32022)])
def test_a_server_with_no_sessions_says_what_an_old_request_lacks(headers, code):
    reply = serving(MODERN).send("POST", request("tools/list"), headers)
    assert (reply.status, reply.messages[0]["error"]["code"]) == (400, code)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 413),
        ({VERSION: LEGACY}, 413),
        ({"mcp-session-id": "x"}, 404),
        ({"accept": "x/y", VERSION: MODERN}, 406),
    ],
)
def test_a_large_body_that_its_headers_rule_out_is_never_parsed(headers, status, monkeypatch):
    monkeypatch.delattr(post.Posts, "_parse")
    assert Worker().send("POST", call("x", text="." * 2 * MIB), headers).status == status


def test_a_refusal_carries_the_id_of_a_body_that_was_not_parsed():
    for size in (1, MIB):
        reply = Worker().send("POST", call("x", id=7, text="." * size), {"mcp-session-id": "x"})
        assert (reply.status, reply.messages[0]["id"]) == (404, 7)


def test_a_body_of_too_many_values_is_refused():
    worker = serving(limits=Limits(values=1000))
    session = open_session(worker)
    assert worker.send("POST", call("x", text="[]," * 5000), session).status is None
    refused = worker.send("POST", call("x", id=2, items=[[]] * 1000), session)
    assert (refused.status, refused.rule, refused.messages[0]["id"]) == (400, "message-limit", 2)


def test_the_bytes_in_flight_are_bounded_for_a_session_and_for_a_worker():
    worker = Worker(max_bytes_in_flight=8 * MIB)
    sessions = [open_session(worker) for _ in range(5)]

    def abandon_call(session, id):
        reply = worker.send("POST", call("slow", id, text="." * MIB), session)
        refusal = reply.status and (reply.status, reply.rule, reply.headers["retry-after"])
        worker.endpoint.disconnect(reply.exchange)
        return refusal

    busy = (503, "http-busy", "1")
    assert [abandon_call(sessions[0], id) for id in range(3)] == [None, None, busy]
    assert [abandon_call(each, id) for each in sessions[1:4] for id in range(2)] == [None] * 6
    assert abandon_call(sessions[4], 0) == busy
    assert worker.send("POST", request("ping"), sessions[4]).status == 200
    assert worker.send("POST", cancel(0), sessions[0]).status == 202
    assert abandon_call(sessions[4], 0) is None
    assert not any(delivery.exchange.body for delivery in worker.calls)


def test_small_calls_are_bounded_too_but_can_still_be_cancelled():
    worker = Worker(max_bytes_in_flight=MIB)
    session = open_session(worker)
    statuses = [worker.send("POST", call("slow", id), session).status for id in range(100)]
    assert (statuses[0], statuses[-1]) == (None, 503)
    assert worker.send("POST", cancel(0), session).status == 202
    assert worker.send("POST", call("slow", 100), session).status is None


def test_a_body_that_stalls_gives_its_room_back():
    worker = Worker(max_bytes_in_flight=MIB)
    message, headers = in_modern_form(request("tools/list", {"padding": "." * MIB}))
    stalled = worker.endpoint.open("POST", {"host": "localhost", **headers})
    worker.endpoint.receive(stalled, json.dumps(message).encode()[:-1], more=True)
    worker.wait(59)
    assert worker.send("POST", message, headers).status == 503
    worker.wait(2)
    assert (stalled.wants_body, Reply(stalled).rule) == (False, "http-body-timeout")
    assert worker.send("POST", message, headers).status == 200


def test_a_host_that_sleeps_until_the_deadline_misses_nothing():
    worker = Worker(idle_timeout=100)
    session = open_session(worker)
    reply = worker.send("POST", call("ask"), session)
    (delivery,) = worker.calls
    delivery.dispatcher.request("roots/list", related=delivery.event)
    delivery.flush()
    worker.wait(61)
    assert [each["method"] for each in reply.messages] == ["roots/list", "notifications/cancelled"]
    worker.respond(delivery, {"content": []})
    worker.wait(101)
    told = [type(event).__name__ for event, _ in worker.events if not isinstance(event, Request)]
    assert (told, worker.endpoint.deadline) == (["Ready", "Failed", "Closed"], None)


def test_a_question_that_outlasts_its_call_still_gets_its_answer():
    worker = Worker()
    session = open_session(worker)
    worker.send("POST", call("ask"), session)
    (delivery,) = worker.calls
    asked = delivery.dispatcher.request("roots/list", related=delivery.event)
    worker.respond(delivery, {"content": []})
    worker.wait(30)
    worker.send("POST", {"jsonrpc": "2.0", "id": asked, "result": {"roots": []}}, session)
    worker.wait(0)
    assert (worker.events[-1][0].result, worker.endpoint.channels()) == ({"roots": []}, [])


@pytest.mark.parametrize("chunks", [[], [b"{", b""]], ids=["no byte", "some"])
@virtual
async def test_a_body_that_stalls_gets_408_through_asgi(chunks):
    async with harness.serving() as web:
        reply = harness.Reply(web.app, "POST", chunks, [("host", "localhost")])
        reply.ends_body = False
        await asyncio.sleep(59)
        assert reply.status is None
        await asyncio.sleep(2)
        assert (reply.status, reply.complete, reply.task.cancelling()) == (408, True, 0)
        await reply
