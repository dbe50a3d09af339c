"""No false alarms, and one finding for one fault."""

import pytest

from mcpfsm import Observer
from tests.core.examples import (
    ACK,
    CALL,
    EOF,
    LIST,
    LISTEN,
    OFFERED,
    PROBED,
    READY,
    TAG,
    c,
    ready,
    s,
)
from tests.core.test_rules import show
from tests.wire import (
    INFO,
    INITIALIZED,
    IO,
    R1,
    R2,
    R4,
    R5,
    TASK,
    agreed,
    cancel,
    error,
    initialize,
    log,
    modern,
    modern_result,
    progress,
    request,
    result,
)


def rules(steps, **options):
    observer = Observer(**{"midway": False, **options})
    return [found.rule for step in steps for found in show(observer, step)]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([c(modern(1, "tools/list")), s(result(1, tools=[]))], id="ignored _meta"),
        pytest.param(
            [c(modern(1, "server/discover")), s(error(1, -32601)), *READY, LIST],
            id="the probe's id is free in the session",
        ),
        pytest.param(
            [c(initialize()), s(error(0, -32602)), *READY], id="a second try after a rejection"
        ),
        pytest.param(
            [c(initialize(0, "2031-01-01")), s(agreed(0, "2031-01-01")), c(INITIALIZED)],
            id="a revision newer than ours",
        ),
        pytest.param(
            [*ready(R2), c([LIST[1], request(2, "ping")]), s([result(2), result(1)])], id="batch"
        ),
        pytest.param(
            [
                *ready(server={"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}),
                c(request(1, "tools/call", task={}, _meta={"progressToken": 1})),
                *(s(result(1, task={**TASK, "ttl": None})), s(progress(1, 1))),
            ],
            id="a task reports after its response",
        ),
        pytest.param(
            [*READY, c(modern(1, "tools/call")), s(modern_result(1)), s(log("info"))],
            id="both eras at once",
        ),
        pytest.param(
            [
                *LISTEN,
                ACK,
                s(modern_result(1, _meta={**TAG, f"{IO}serverInfo": INFO})),
                s(cancel(1)),
            ],
            id="a listen ends with both a result and a cancel",
        ),
    ],
)
def test_what_is_legal_raises_no_alarm(steps):
    assert rules(steps) == []


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([LIST, s(log("info")), s(request(1, "roots/list")), s(result(1))], ["initialize-first"]),
        ([c(initialize()), c(INITIALIZED), s(agreed(0, R4, OFFERED)), LIST], ["initialized-order"]),
        ([c(initialize()), s(result(0)), c(INITIALIZED), LIST], ["initialize-result"]),
        ([c(initialize()), s(agreed("0", R4, OFFERED)), c(INITIALIZED), LIST], ["response-id"]),
        ([c(request(0, "initialize")), s(agreed()), c(INITIALIZED), LIST], ["initialize-first"]),
        ([*READY, c([LIST[1]]), s(error(None, -32600)), s(EOF)], ["no-batch"]),
        ([c(initialize()), s(agreed(1, R4, OFFERED)), c(INITIALIZED), LIST], ["response-id"]),
        ([*READY, LIST, s({"id": 1, "name": "row"}), s(result(1))], ["stdio-lines"]),
        ([*READY, s([1, 2, 3])], ["stdio-lines"]),
        ([*READY, c("junk"), s(error(None, -32700))], ["stdio-lines"]),
        ([*READY, CALL, CALL, s(result(1)), s(progress("t", 1)), s(result(1))], ["id-fresh"]),
        (
            [
                *READY,
                c(initialize(5, R1)),
                s(agreed(5, R1, {"prompts": {}})),
                c(INITIALIZED),
                c(request(6, "prompts/list")),
            ],
            ["agreement-stands"],
        ),
    ],
)
def test_one_fault_gives_one_finding(steps, expected):
    assert rules(steps) == expected


@pytest.mark.parametrize(
    ("before", "options", "exchange", "cause"),
    [
        ([], {}, None, "initialize was never sent"),
        ([], {"reconnected": True}, None, "reconnected without a new handshake"),
        ([c(initialize()), s(error(0, -32603))], {}, None, "initialize failed"),
        (READY[:2], {}, None, "notifications/initialized has not been sent"),
        ([*READY[:2], c({"jsonrpc": "2.0", "method": "initialized"})], {}, None, "not its name"),
        (READY[:2], {}, 7, "POST overtook"),
    ],
)
def test_an_early_request_is_given_its_cause(before, options, exchange, cause):
    observer = Observer(midway=False, **options)
    for step in before:
        show(observer, step)
    [found] = observer.observe(*LIST, exchange=exchange)
    assert cause in found.message


def test_a_missing_start_is_neither_a_fault_nor_a_pass():
    observer = Observer()
    steps = [s(result(9)), s(progress("u", 1)), c(cancel(8)), LIST, s(result(1))]
    assert [found for step in steps for found in show(observer, step)] == []
    assert observer.not_judged >= {"response-id", "progress-live", "negotiated-only"}
    assert (observer.state, observer.version) == (None, None)
    assert [found.rule for found in observer.observe("server", result(1))] == ["answer-once"]


@pytest.mark.parametrize(
    ("steps", "state", "version"), [(READY, "READY", R4), (PROBED, "DISCONNECTED", R5)]
)
def test_an_opening_request_marks_the_start(steps, state, version):
    observer = Observer()
    for step in steps:
        show(observer, step)
    assert (observer.state, observer.version) == (state, version)
    assert [found.rule for found in observer.observe("server", result(9))] == ["response-id"]


@pytest.mark.parametrize("params", [None, []])
def test_an_error_with_no_id_may_answer_params_that_are_no_object(params):
    observer = Observer(midway=False)
    for sender, message in ("client", initialize()), ("server", agreed()), ("client", INITIALIZED):
        observer.observe(sender, message)
    assert observer.observe("client", {**request(1, "ping"), "params": params}, line=4) == []
    [violation] = observer.observe("server", error(None, -32600), line=5)
    assert (violation.rule, violation.by, violation.line) == ("jsonrpc", "client", 4)
    assert observer.observe_eof("server") == []
