"""Who is to blame, on transcripts whose times are given and not measured."""

import json

import pytest

from mcpfsm.verify.links import Ended, Output
from mcpfsm.verify.profile import Profile, work_of
from mcpfsm.verify.referee import Referee
from mcpfsm.verify.steps import Step

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "c", "version": "1"},
}
SLEEP = {"name": "sleep", "arguments": {}}


def ask(id, method, **params):
    return "client", {"id": id, "method": method, "params": params}


def tell(method, sender="client", **params):
    return sender, {"method": f"notifications/{method}", "params": params}


def result(id, **body):
    return "server", {"id": id, "result": body}


def error(id, code, **data):
    return "server", {"id": id, "error": {"code": code, "message": "", "data": data}}


AGREED = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
OPENING = [
    ask(0, "initialize", **AGREED, clientInfo={}),
    result(0, **AGREED, serverInfo={}),
    tell("initialized"),
]
RUNNING = [*OPENING, ask(1, "tools/call", **SLEEP), ask(2, "ping"), result(2)]
CANCELLED = [*RUNNING, tell("cancelled", requestId=1)]
CRASH = "server", None


def referee_after(*events, is_http=False):
    """A number among the events moves the clock. The sleep takes 1."""
    profile, now = Profile(5, capabilities={"2026-07-28": {}}), 0.0
    sleep, listing = ask(1, "tools/call", **SLEEP)[1], ask(1, "tools/list")[1]
    profile.durations[work_of(sleep)] = 1.0
    profile.served = {(work_of(m), modern) for m in (sleep, listing) for modern in (False, True)}
    referee = Referee(profile, is_http=is_http)
    for event in events:
        match event:
            case float():
                now = event
            case "client", message:
                referee.note_step(Step({"jsonrpc": "2.0", **message}), now)
            case "server", None:
                referee.note_end(Ended("exited with status 1", failed=True), now)
            case "server", message:
                referee.note_output(Output(json.dumps({"jsonrpc": "2.0", **message}).encode()), now)
    return referee


def judge(*events, is_http=False):
    return {
        f"{s.violation.level} {s.violation.rule}{' if cancellable' if s.control else ''}"
        for s in referee_after(*events, is_http=is_http).suspicions.values()
    }


CASES = {
    "a crash": ([*OPENING, CRASH], {"must crash"}),
    "a crash at an early request": ([ask(1, "tools/list"), CRASH], {"advice crash"}),
    "a crash at an unknown cancel": (
        [*OPENING, tell("cancelled", requestId=9), CRASH],
        {"advice crash"},
    ),
    "an answer that crosses its cancel": ([*CANCELLED, 1.0, result(1, content=[])], set()),
    "an error that the cancel provokes": ([*CANCELLED, 0.1, error(1, 0)], {"should cancel-stop"}),
    "an error that may have come anyway": (
        [*OPENING, ask(1, "tools/call", **SLEEP), tell("cancelled", requestId=1), error(1, 0)],
        set(),
    ),
    "a cancel that was read, and ignored": (
        [*CANCELLED, ask(3, "ping"), result(3), 1.0, result(1, content=[])],
        {"should cancel-stop if cancellable", "advice cancel-stop"},
    ),
    "a cancel that was read too late": (
        [*CANCELLED, ask(3, "ping"), 0.9, result(3), 1.0, result(1, content=[])],
        {"advice cancel-stop"},
    ),
    "a refused ping": ([*OPENING, ask(1, "ping"), error(1, -32601)], {"must ping-reply"}),
    "another request's result": (
        [*OPENING, ask(1, "tools/list"), result(1, content=[])],
        {"must result-matches"},
    ),
    "answers under an id that the client used twice": (
        [*RUNNING, ask(1, "ping"), result(1), result(1, content=[])],
        set(),
    ),
    "a list that is refused later": (
        [ask(1, "tools/list", _meta=META), error(1, -32600)],
        {"must stateless"},
    ),
    "a list that is refused in the other era": (
        [*OPENING, ask(1, "tools/list", _meta=META), error(1, -32600)],
        {"advice stateless"},
    ),
    "a 2026-07-28 request served in the era of the handshake": (
        [
            ask(7, "server/discover", _meta=META),
            error(7, -32022, supported=["2026-07-28"]),
            *OPENING,
            ask(1, "tools/list", _meta=META),
            result(1, tools=[]),
        ],
        set(),
    ),
    "an id whose type changed into an earlier one": (
        [*OPENING, ask("0", "ping"), result(0)],
        {"must response-id"},
    ),
    "a rate limit": ([ask(1, "tools/list", _meta=META), error(1, 429)], set()),
    "the wrong error for a missing _meta field": (
        [ask(1, "tools/list", _meta=dict([*META.items()][:1])), error(1, -32600)],
        {"must request-meta"},
    ),
    "the wrong error for an unknown version": (
        [ask(1, "tools/list", _meta={**META, next(iter(META)): "1999-01-01"}), error(1, -32600)],
        {"must version-reject"},
    ),
    "service before initialize": (
        [ask(1, "tools/list"), result(1, tools=[])],
        {"advice early-service"},
    ),
}


@pytest.mark.parametrize(("events", "verdict"), CASES.values(), ids=CASES)
def test_verdict(events, verdict):
    assert judge(*events) == verdict


def test_over_http_a_cancelled_post_may_be_answered():
    assert judge(*CANCELLED, 0.1, error(1, 0), is_http=True) == {"advice cancel-stop"}


@pytest.mark.parametrize(("echoed", "owed"), [("7", ["1"]), ("seven", [])])
def test_an_answer_counts_for_a_lookalike_id_only_if_the_server_may_change_types(echoed, owed):
    calls = [ask(1, "tools/call", **SLEEP), ask("1", "tools/call", **SLEEP)]
    events = [*OPENING, ask(echoed, "ping"), result(echoed), *calls, tell("cancelled", requestId=1)]
    dealings = referee_after(*events, result(1, content=[])).dealings
    assert [asked.id for asked in dealings.awaited] == owed
