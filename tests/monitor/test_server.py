"""What a server is to blame for, in recordings whose times are given and not measured."""

import pytest

from mcpfsm.core.vocabulary import CLIENT, SERVER
from mcpfsm.monitor import Monitor
from mcpfsm.monitor.details import Awaited, Exit, Known, Setup
from mcpfsm.monitor.messages import work_of
from mcpfsm.monitor.record import Record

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


def tools(*names):
    return [{"name": name, "inputSchema": {"type": "object"}} for name in names]


IDENTITY = {"name": "n", "version": "1"}
AGREED = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
OPENING = [
    ask(0, "initialize", **AGREED, clientInfo=IDENTITY),
    result(0, **AGREED, serverInfo=IDENTITY),
    tell("initialized"),
]
RUNNING = [*OPENING, ask(1, "tools/call", **SLEEP), ask(2, "ping"), result(2)]
CANCELLED = [*RUNNING, tell("cancelled", requestId=1)]
CRASH, EXIT = ("server", None), ("server", 0)
TAG = {"io.modelcontextprotocol/subscriptionId": 1}
UNLISTENED = [
    ask(1, "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=META),
    tell("subscriptions/acknowledged", "server", notifications={}, _meta=TAG),
    tell("cancelled", requestId=1),
    ask(2, "acme/anything", _meta=META),
    error(2, -32601),
]
UPDATE = tell("tools/list_changed", "server", _meta=TAG)
LISTED = [*OPENING, ask(1, "tools/list"), result(1, tools=tools("t1"), nextCursor="a")]


SERVED = [work_of("tools/call", SLEEP), work_of("tools/list", {})]
KNOWN = Known(
    versions=["2026-07-28"],
    claimed_versions=["2025-06-18", "2025-11-25"],
    seconds={SERVED[0]: 1.0},
    served_in_session=SERVED,
    served_modern=SERVED,
)


def judge_after(*events, is_http=False):
    """The monitor and its breaches. A number among the events sets the clock. `SLEEP` takes 1."""
    monitor, breaches, now = Monitor(), [], 0.0
    monitor.feed(Record("open", detail=Setup(tested=SERVER, is_http=is_http, known=KNOWN)))
    for event in events:
        match event:
            case float():
                now = event
                continue
            case "server", None | 0 as status:
                exit = Exit(how="exited", failed=status is None)
                record = Record("exit", SERVER, detail=exit)
            case sender, message:
                message = {"jsonrpc": "2.0", **message} if isinstance(message, dict) else message
                record = Record("message", CLIENT if sender == "client" else SERVER, message)
        record.time = now
        breaches += monitor.examine(record)[0]
    return monitor, breaches


def verdicts(*events, is_http=False):
    return {
        f"{b.violation.level} {b.rule.id}{' if cancellable' if b.complaint.relation else ''}"
        for b in judge_after(*events, is_http=is_http)[1]
    }


CASES = {
    "a crash": ([*OPENING, CRASH], {"must crash"}),
    "a crash at an early request": ([ask(1, "tools/list"), CRASH], {"advice crash"}),
    "a crash at an early ping": ([ask(1, "ping"), CRASH], {"must crash"}),
    "an orderly exit at an early ping": ([ask(1, "ping"), EXIT], {"must crash"}),
    "an early ping that is refused": ([ask(1, "ping"), error(1, -32600), *OPENING], set()),
    "a crash at an unknown cancel": (
        [*OPENING, tell("cancelled", requestId=9), CRASH],
        {"advice crash"},
    ),
    "an exit after a refused version": ([OPENING[0], error(0, -32602), CRASH], set()),
    "an exit after a counter-offer": (
        [
            ask(0, "initialize", **AGREED | {"protocolVersion": "1999"}, clientInfo=IDENTITY),
            *OPENING[1:],
            CRASH,
        ],
        set(),
    ),
    "an orderly exit": ([*OPENING, ask(1, "ping"), EXIT], {"advice crash"}),
    "an orderly exit in place of an answer": (
        [*OPENING, ask(1, "ping"), result(1), ask(2, "tools/list"), EXIT],
        {"must crash"},
    ),
    "a version that it supports, not echoed": (
        [
            ask(0, "initialize", **AGREED | {"protocolVersion": "2025-06-18"}, clientInfo=IDENTITY),
            OPENING[1],
        ],
        {"must version-answer"},
    ),
    "a counter-offer": (
        [
            ask(0, "initialize", **AGREED | {"protocolVersion": "2024-11-05"}, clientInfo=IDENTITY),
            OPENING[1],
        ],
        set(),
    ),
    "a ping result with a member": (
        [*OPENING, ask(1, "ping"), result(1, a=1)],
        {"must ping-reply"},
    ),
    "a ping result with _meta": ([*OPENING, ask(1, "ping"), result(1, _meta={})], set()),
    "a malformed answer to a notification": (
        [*OPENING, ("server", {"id": None, "result": None})],
        {"must notification-one-way"},
    ),
    "a crash at params that are an array": (
        [*OPENING, ("client", {"id": 1, "method": "ping", "params": []}), CRASH],
        {"advice crash"},
    ),
    "a crash at a reply that crosses the server's cancel": (
        [
            *OPENING,
            ("server", {"id": 9, "method": "ping"}),
            tell("cancelled", "server", requestId=9),
            ("client", {"id": 9, "result": {}}),
            CRASH,
        ],
        {"must crash"},
    ),
    "an update that may have been on its way at the cancel": (
        [*UNLISTENED, UPDATE],
        {"advice cancel-silence"},
    ),
    "an update well after the cancel": (
        [*UNLISTENED, 0.1, ask(3, "tools/list", _meta=META), UPDATE],
        {"advice cancel-silence", "must cancel-silence"},
    ),
    "a last page": (
        [*LISTED, ask(2, "tools/list", cursor="a"), result(2, tools=tools("t2"))],
        set(),
    ),
    "a page that comes again": (
        [*LISTED, ask(2, "tools/list", cursor="a"), result(2, tools=tools("t1"), nextCursor="a")],
        {"should pagination"},
    ),
    "one cursor for every page": (
        [*LISTED, ask(2, "tools/list", cursor="a"), result(2, tools=tools("t2"), nextCursor="a")],
        set(),
    ),
    "its own cursor refused": (
        [*LISTED, ask(2, "tools/list", cursor="a"), error(2, -32602)],
        {"should pagination"},
    ),
    "an unknown cursor served": (
        [*LISTED, ask(2, "tools/list", cursor="no-such-cursor"), result(2, tools=tools("t1"))],
        {"should pagination"},
    ),
    "an unknown cursor ignored by a list with one page": (
        [*OPENING, ask(1, "tools/list", cursor="no-such-cursor"), result(1, tools=[])],
        set(),
    ),
    "an unknown method served": (
        [*OPENING, ask(1, "mcpfsm/unknown"), result(1)],
        {"advice unknown-method"},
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
    "a call with no arguments that is refused": (
        [*OPENING, ask(1, "tools/call", name="sleep"), error(1, -32603)],
        {"must optional-members"},
    ),
    "a call with no arguments that fails once its question is refused": (
        [
            *OPENING,
            ask(1, "tools/call", name="sleep"),
            ("server", {"id": 1, "method": "ping"}),
            ("client", {"id": 1, "error": {"code": -1, "message": ""}}),
            error(1, -32603),
        ],
        set(),
    ),
    "a retry with no arguments that is refused": (
        [ask(1, "tools/call", name="sleep", requestState="old", _meta=META), error(1, -32602)],
        set(),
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
    assert verdicts(*events) == verdict


def test_over_http_a_cancelled_post_may_be_answered():
    assert verdicts(*CANCELLED, 0.1, error(1, 0), is_http=True) == {"advice cancel-stop"}


@pytest.mark.parametrize(("is_http", "mistakes"), [(False, 0), (True, 1)])
def test_over_http_a_cancel_that_may_have_overtaken_its_call_frees_no_token(is_http, mistakes):
    first, second = (ask(id, "tools/call", **SLEEP, _meta={"progressToken": "t"}) for id in (1, 3))
    events = first, tell("cancelled", requestId=1), ask(2, "ping"), result(2), second
    assert len(judge_after(*OPENING, *events, is_http=is_http)[0].run.mistakes) == mistakes


@pytest.mark.parametrize(("echoed", "owed"), [("7", ["1"]), ("seven", [])])
def test_an_answer_counts_for_a_lookalike_id_only_if_the_server_may_change_types(echoed, owed):
    calls = [ask(1, "tools/call", **SLEEP), ask("1", "tools/call", **SLEEP)]
    events = [*OPENING, ask(echoed, "ping"), result(echoed), *calls, tell("cancelled", requestId=1)]
    monitor, _ = judge_after(*events, result(1, content=[]))
    assert [debt.request.id for debt in monitor.owed] == owed


def test_an_empty_array_for_a_batch_of_notifications_is_an_answer_to_them():
    agreed = AGREED | {"protocolVersion": "2025-03-26"}
    opening = [
        ask(0, "initialize", **agreed, clientInfo=IDENTITY),
        result(0, **agreed, serverInfo=IDENTITY),
    ]
    batch = "client", [{"jsonrpc": "2.0", "method": "notifications/other"}]
    events = *opening, tell("initialized"), batch, ("server", [])
    assert verdicts(*events) == {"must notification-one-way"}


def listing(id, *names, cursor=None, **page):
    params = {"cursor": cursor} if cursor else {}
    return [ask(id, "tools/list", **params), result(id, tools=tools(*names), **page)]


LIST_CHANGED = tell("tools/list_changed", "server")


@pytest.mark.parametrize(
    ("events", "is_owed"),
    [
        ([*listing(1, "a"), *listing(2, "a", "b")], True),
        ([LIST_CHANGED, *listing(1, "a"), *listing(2, "b")], True),
        ([*listing(1, "a"), *listing(2, "a", nextCursor="c"), *listing(3, "b", cursor="c")], True),
        ([*listing(1, "a", "b"), *listing(2, "b", "a")], False),
        ([*listing(1, "a"), LIST_CHANGED, *listing(2, "b")], False),
        ([*listing(1, "a"), *listing(2, "b"), LIST_CHANGED], False),
        ([ask(1, "tools/list"), LIST_CHANGED, listing(1, "a")[1], *listing(2, "b")], False),
        ([*listing(1, "a", "b"), *listing(2, "a", nextCursor="c")], False),
        ([*listing(1, "a", "b"), *listing(2, "b", cursor="c")], False),
    ],
)
def test_a_list_that_changes_owes_a_notification_if_that_was_declared(events, is_owed):
    declared = AGREED | {"capabilities": {"tools": {"listChanged": True}}}
    opening = [OPENING[0], result(0, **declared, serverInfo=IDENTITY), OPENING[2]]
    assert bool(judge_after(*opening, *events)[0].debts(Awaited.LIST_CHANGE)) == is_owed
    assert not judge_after(*OPENING, *events)[0].debts(Awaited.LIST_CHANGE)
