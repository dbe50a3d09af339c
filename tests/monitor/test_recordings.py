"""A verdict is a function of a recording, with its waits, exits and heads, for either role."""

import random
import sys

import pytest

from mcpfsm import trace
from mcpfsm.core.vocabulary import META_CAPABILITIES, META_SUBSCRIPTION, META_VERSION, MODERN
from mcpfsm.monitor import Monitor
from mcpfsm.monitor.acts import Act
from mcpfsm.monitor.details import Awaited
from mcpfsm.monitor.record import DETAIL_KINDS, Record, TraceError

OTHER = {"client": "server", "server": "client"}
VERSION = "2025-11-25"
AGREED = {"protocolVersion": VERSION, "capabilities": {"resources": {"subscribe": True}}}


def says(sender, exchange=None, **message):
    stream = {} if exchange is None else {"exchange": exchange}
    return {"from": sender, "message": {"jsonrpc": "2.0", **message}, **stream}


def setup_for(side, **setup):
    return {"open": True, "setup": {"tested": side, **setup}}


def waits(side, awaited, **wait):
    return {"of": side, "wait": {"awaited": awaited, **wait}}


INFO = {"name": "n", "version": "1"}
OPENING = [
    says("client", id="i", method="initialize", params={**AGREED, "clientInfo": INFO}),
    says("server", id="i", result={**AGREED, "serverInfo": INFO}),
    says("client", method="notifications/initialized"),
]
PINGED = [*OPENING, says("client", id=1, method="ping")]
NO_ANSWER = waits("server", "answer", step=2, seconds=5.0)
SHORT_WAIT = waits("server", "answer", step=2, seconds=0.1, is_short=True)
HTTP = setup_for("server", is_http=True)
POSTED = [
    *OPENING,
    says("client", 2, method="notifications/roots/other"),
    {"exchange": 2, "head": {"verb": "POST"}},
]
SUCCEEDS = {"succeeds": True}
FAILS = {"exit": {"how": "exited with status 1", "failed": True}}


def checked(*stored):
    return trace.check(Record.from_json(each, line) for line, each in enumerate(stored, 1))


def verdicts(*stored):
    found = (finding.violation for finding in checked(*stored).findings)
    return {f"{each.level} {each.rule} by {each.by}" for each in found}


@pytest.mark.parametrize("side", OTHER)
@pytest.mark.parametrize("is_verifiers", [False, True])
@pytest.mark.parametrize(
    ("answer", "is_fault"),
    [
        ({"result": {}}, False),
        ({"result": {"pong": True}}, True),
        ({"error": {"code": -32601, "message": ""}}, True),
    ],
)
def test_a_ping_is_judged_alike_for_either_side_and_any_recorder(
    side, is_verifiers, answer, is_fault
):
    start = setup_for(side) if is_verifiers else {"open": True}
    ping = says(OTHER[side], id=1, method="ping"), says(side, id=1, **answer)
    assert verdicts(start, *OPENING, *ping) == (
        {f"must ping-reply by {side}"} if is_fault else set()
    )


RECORDINGS = {
    "no wait": ([setup_for("server"), *PINGED], set()),
    "a wait that ran out": ([setup_for("server"), *PINGED, NO_ANSWER], {"must hang by server"}),
    "a wait for what was not owed": (
        [
            *(setup_for("server"), *PINGED),
            says("client", method="notifications/cancelled", params={"requestId": 1}),
            NO_ANSWER,
        ],
        set(),
    ),
    "a short wait": ([setup_for("server"), *PINGED, SHORT_WAIT], set()),
    "a short wait that other runs bore out": (
        [setup_for("server", reruns={"hang": True}), *PINGED, SHORT_WAIT],
        {"must hang by server"},
    ),
    "a wait that other runs did not bear out": (
        [setup_for("server", reruns={"hang": False}), *PINGED, NO_ANSWER],
        {"advice hang by server"},
    ),
    "a server's exit": (
        [setup_for("server"), *PINGED, {"of": "server", **FAILS}],
        {"must crash by server"},
    ),
    "a client's exit": (
        [setup_for("client", known=SUCCEEDS), *OPENING, {"of": "client", **FAILS}],
        {"must client-fails by client"},
    ),
    "the exit of a client that never succeeded": (
        [setup_for("client"), *OPENING, {"of": "client", **FAILS}],
        set(),
    ),
    "the right status": ([HTTP, *POSTED, {"exchange": 2, "reply": {"status": 202}}], set()),
    "a wrong status": (
        [HTTP, *POSTED, {"exchange": 2, "reply": {"status": 200}}],
        {"must http-accepted by server"},
    ),
    "a client's head": (
        [
            setup_for("client", is_http=True),
            {**OPENING[0], "exchange": 0},
            {"exchange": 0, "head": {"verb": "POST", "headers": {"accept": "application/json"}}},
        ],
        {"must http-accept-header by client"},
    ),
}


@pytest.mark.parametrize(("stored", "expected"), RECORDINGS.values(), ids=RECORDINGS)
def test_check_judges_what_a_verifier_recorded(stored, expected):
    assert verdicts(*stored) == expected
    assert [Record.from_json(each).to_json() for each in stored] == stored


def test_a_short_wait_is_not_passed():
    assert "hang" in checked(setup_for("server"), *PINGED, SHORT_WAIT).not_judged


def test_what_is_owed_follows_the_records():
    monitor, owed = Monitor(), []
    for stored in (*PINGED, says("server", id=1, method="ping"), says("server", id=1, result={})):
        monitor.feed(Record.from_json(stored))
        owed.append([f"{debt.by} {debt.request.method}" for debt in monitor.owed])
    assert owed == [
        *(["server initialize"], [], []),
        *(["server ping"], ["server ping", "client ping"], ["client ping"]),
    ]


def test_a_detail_of_the_wrong_type_is_named():
    with pytest.raises(TraceError, match='"wait" has a member'):
        Record.from_json(waits("server", "answer", step="two"))


def test_any_mixture_of_records_can_be_judged():
    """As when a user has cut a saved trace, or has joined two."""
    recordings = [stored for stored, _ in RECORDINGS.values()]
    others = [
        *(waits(side, awaited) for side in OTHER for awaited in Awaited),
        *({kind: True, "exchange": 2} for kind in ("hang-up", "kill", "stall", "forget")),
        *({kind: True} for kind in DETAIL_KINDS if DETAIL_KINDS[kind] is None),
        *({"from": side, "eof": True} for side in OTHER),
        *({"from": side, "raw": "text"} for side in OTHER),
        *({"from": side, "message": []} for side in OTHER),
        *(says(side, id=None, error={"code": -32600, "message": ""}) for side in OTHER),
        *({"from": "server", "message": None, "extra": {"server": act.value}} for act in Act),
        {"exchange": 2, "event": {"id": "e", "retry_seconds": 1.0}},
        {"exchange": 3, "head": {"verb": "GET", "headers": {"last-event-id": "e"}}},
    ]
    records = [*(each for stored in recordings for each in stored[1:]), *others]
    chance, rules = random.Random(1), set()
    for _ in range(300):
        start, *rest = chance.choice(recordings)
        mixed = [*rest[: chance.randrange(6)], *chance.choices(records, k=8)]
        rules |= {finding.violation.rule for finding in checked(start, *mixed).findings}
    assert {"crash", "client-fails", "hang"} <= rules


def subscribing(n):
    uri = f"a://{n}"
    yield says("client", id=n, method="resources/subscribe", params={"uri": uri})
    yield says("server", id=n, result={})
    yield says("server", method="notifications/resources/updated", params={"uri": f"{uri}/x"})


def listening(n):
    meta = {META_VERSION: MODERN, META_CAPABILITIES: {}}
    wanted = {"notifications": {"resourceSubscriptions": [f"a://{n}"]}}
    tag = {"_meta": {META_SUBSCRIPTION: n}}
    yield says("client", id=n, method="subscriptions/listen", params={**wanted, "_meta": meta})
    yield says("server", method="notifications/subscriptions/acknowledged", params=wanted | tag)
    update = {"uri": f"a://{n}/x", **tag}
    yield says("server", method="notifications/resources/updated", params=update)


def leaving_open(n):
    yield says("client", id=n, method="resources/list")
    yield says("client", id=f"p{n}", method="ping")
    yield says("server", id=f"p{n}", result={})


def cancelling(n):
    yield says("client", id=n, method="resources/list")
    yield says("client", method="notifications/cancelled", params={"requestId": n})


def paging(n):
    yield says("client", id=n, method="resources/list", params={"cursor": str(n)})
    yield says("server", id=n, result={"resources": [], "nextCursor": str(n + 1)})


@pytest.mark.parametrize("traffic", [subscribing, listening, leaving_open, cancelling, paging])
def test_the_work_of_check_is_linear(traffic):
    """Counted in lines of Python, which the load of a machine does not change."""

    def lines_run(count):
        stored, lines = [*OPENING, *(each for n in range(count) for each in traffic(n))], 0

        def count_line(frame, event, argument):
            nonlocal lines
            lines += 1
            return count_line

        earlier = sys.gettrace()
        sys.settrace(count_line)
        try:
            checked(*stored)
        finally:
            sys.settrace(earlier)
        return lines

    assert lines_run(200) < 4.2 * lines_run(50)
