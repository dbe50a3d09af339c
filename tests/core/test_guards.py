"""The corners of each guard: where it has to keep quiet, and where it cannot tell.

Each case is a rule, what an observer should say of that rule at the last step, and the steps.
"""

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Limits,
    LocalProtocolError,
    Method,
    Observer,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from tests.core.examples import (
    ACK,
    ANSWERED,
    CALL,
    CALLING,
    CANCELLED,
    CHANGED,
    DONE,
    EOF,
    HINTS,
    LIST,
    LISTEN,
    MODERN_CALL,
    OFFERED,
    OFFERING,
    PING,
    PROBED,
    READY,
    TAG,
    UPDATED,
    c,
    needs,
    ready,
    s,
    sample,
)
from tests.wire import (
    INITIALIZED,
    IO,
    R1,
    R2,
    R4,
    R5,
    agreed,
    cancel,
    discovered,
    error,
    initialize,
    lines,
    log,
    modern,
    modern_result,
    note,
    progress,
    request,
    result,
    sent,
)

#: As a first step: the recording begins in the middle of the connection.
MIDWAY = "midway"
QUIET, UNJUDGED = "quiet", "unjudged"
#: An extension's open-ended request, and a notification of its own.
WATCHING, SEEN = [*PROBED, c(modern(1, "acme/watch"))], s(note("acme/seen", _meta=TAG))


def told(step, **options):
    return (*step, options)


def cut(step):
    """A log has cut its params or its result."""
    return told(step, partial=True)


def set_level(id, level):
    return c(request(id, "logging/setLevel", level=level))


def subscribe(id, uri):
    return c(request(id, "resources/subscribe", uri=uri))


def asks(**body):
    return s(modern_result(1, resultType="input_required", **body))


def with_extensions(client, server):
    declared = {**OFFERED, "extensions": {name: {} for name in server}}
    own = {"extensions": {name: {} for name in client}}
    return [PROBED[0], s(discovered(0, declared)), c(modern(1, "tools/call", capabilities=own))]


HIDDEN = cut(c(request(9, "tools/call")))
LOST = told(("client", None), partial=True)
BARE = ready(server={})
QUIETENED = [*READY, set_level(1, "error"), s(result(1))]
ROOTS_CHANGED = c(note("notifications/roots/list_changed"))
TOOLS_CHANGED = s(note("notifications/tools/list_changed"))
MODERN_LIST = [*PROBED, c(modern(1, "tools/list"))]
UNMARKED_CALL = told(c(request(1, "tools/call")), modern=True)
OWN_TYPE = s(modern_result(1, resultType="acme"))
WITH_CONTEXT = {"method": "sampling/createMessage", "params": {"includeContext": "allServers"}}
NO_ID = {"jsonrpc": "2.0", "result": {}}

# fmt: off
CASES = [
    # Opening and closing.
    ("initialize-first", QUIET, [MIDWAY, ROOTS_CHANGED]),
    ("initialize-first", QUIET, [TOOLS_CHANGED]),
    ("initialize-first", "must", [c(request(1, "acme/x"))]),
    ("initialize-first", "must", [MIDWAY, PING, c(request(0, "initialize"))]),
    ("initialize-first", UNJUDGED, [cut(LIST)]),
    ("initialize-first", "must", [told(LIST, partial=True, modern=False)]),
    ("initialize-first", UNJUDGED, [told(c(request(0, "initialize")), partial=True, modern=False)]),
    ("initialize-first", "must: Mcp-Session-Id", [told(LIST, exchange=1)]),
    ("agreement-stands", UNJUDGED, [*READY, cut(c(request(1, "initialize")))]),
    ("agreement-stands", UNJUDGED,
     [cut(c(request(0, "initialize"))), s(agreed()), c(initialize(1))]),
    ("initialize-result", UNJUDGED, [*OFFERING, cut(s(result(0)))]),
    ("version-answer", QUIET, [*OFFERING, s(agreed())]),
    ("version-answer", UNJUDGED, [*OFFERING, cut(s(result(0)))]),
    ("send-initialized", "advice: With an id",
     [*ANSWERED, c(request(1, "notifications/initialized"))]),
    ("server-waits", QUIET, [*OFFERING, ROOTS_CHANGED]),
    ("server-waits", QUIET, [MIDWAY, TOOLS_CHANGED]),
    ("unanswered", "advice: (id 1).", [*CALLING, s(EOF)]),
    ("unanswered", "advice: and 1 more", [*CALLING, c(request(2, "ping")), s(EOF)]),
    ("unanswered", QUIET, [*READY, c(request(1, "prompts/list")), s(EOF)]),
    ("unanswered", QUIET, [*LISTEN, ACK, s(EOF)]),
    ("unanswered", UNJUDGED, [*CALLING, cut(c(note("notifications/cancelled"))), s(EOF)]),
    ("direction", QUIET, [s(request(1, "ping"))]),

    # Framing.
    ("no-batch", UNJUDGED, [MIDWAY, c([PING[1]])]),
    ("no-batch", UNJUDGED, [*OFFERING, cut(s(result(0))), c([PING[1]])]),
    ("no-batch", "advice", [c([PING[1]])]),
    ("message-limit", QUIET, [*ready(R2), c([note("acme/x")] * 1025)]),
    ("in-flight-limit", QUIET, [*READY, *(c(request(n, "ping")) for n in range(1, 1026))]),

    # Capabilities.
    ("method-known", "advice: exists only in", [*READY, c(request(1, "subscriptions/listen"))]),
    ("method-known", "advice: needs an id", [*READY, c(note("tools/list"))]),
    ("negotiated-only", QUIET, [MIDWAY, PING]),
    ("log-bad-level", UNJUDGED, [*READY, cut(c(request(1, "logging/setLevel")))]),
    ("log-bad-level", QUIET, [*READY, c(request(1, "ping", _meta={f"{IO}logLevel": "loud"}))]),
    ("task-gate", UNJUDGED, [cut(c(request(0, "initialize"))), s(agreed()),
                             c(INITIALIZED), sample(task={})]),
    ("declare-capability", UNJUDGED, [MIDWAY, s(log("info"))]),
    ("declare-capability", QUIET, [*BARE, CALL, s(error(1, -32601))]),
    ("declare-capability", "must", [*BARE, cut(s(log("info")))]),
    ("declare-capability", "must: server/utilities/logging", [*BARE, s(log("info"))]),
    ("declare-capability", "must: server/tools",
     [*ready(R1, server={}), c(request(1, "tools/call")), s(result(1))]),
    ("declare-capability", "must: server/tools",
     [*ready(R2, server={}), c(request(1, "tasks/list")), s(result(1, tasks=[{}]))]),
    ("declare-capability", UNJUDGED, [*BARE, CALL, cut(s(result(1)))]),
    ("declare-capability", "advice", [*BARE, CALL, s(result(1, isError=True))]),
    ("declare-capability", "advice", [*BARE, c(request(1, "completion/complete")), s(result(1))]),
    ("declare-capability", "advice", [*BARE, set_level(1, "info"), s(result(1))]),
    ("declare-capability", "must",
     [c(modern(1, "prompts/list")), *PROBED, s(modern_result(1, prompts=[{}], **HINTS))]),
    ("stable-lists", UNJUDGED, [MIDWAY, LIST, s(error(1, -32601))]),
    ("stable-lists", QUIET, [*OFFERING, LIST, ANSWERED[1], s(error(1, -32601))]),
    ("stable-lists", UNJUDGED,
     [*READY, told(LIST, exchange=1), told(LIST, exchange=2), s(error(1, -32601))]),
    ("sampling-tools", UNJUDGED, [*READY, cut(sample())]),
    ("sampling-tools", UNJUDGED,
     [cut(c(request(0, "initialize"))), s(agreed()), c(INITIALIZED), sample(tools=[])]),
    ("sampling-context", QUIET, [MIDWAY, sample(includeContext="thisServer")]),
    ("sampling-context", QUIET,
     [*MODERN_CALL, s(modern_result(1, inputRequests={"x": WITH_CONTEXT}))]),
    ("log-threshold", UNJUDGED, [*QUIETENED, cut(s(log("info")))]),
    ("log-threshold", UNJUDGED, [*QUIETENED, set_level(2, "debug"), s(log("info"))]),
    ("log-threshold", UNJUDGED,
     [*QUIETENED, c(modern(2, "tools/call", meta={f"{IO}logLevel": "info"})), c(cancel(2)),
      s(log("info"))]),
    ("updated-subscribed", QUIET, [*READY, subscribe(1, "a://b"), s(result(1)), UPDATED]),
    ("updated-subscribed", UNJUDGED, [*READY, subscribe(1, "a://c"), s(result(1)), UPDATED]),
    ("updated-subscribed", UNJUDGED, [*READY, subscribe(1, "a://b"), UPDATED]),
    ("updated-subscribed", UNJUDGED, [*READY, subscribe(1, "a://b"), c(cancel(1)), UPDATED]),
    ("updated-subscribed", UNJUDGED, [*READY, HIDDEN, UPDATED]),
    ("updated-subscribed", UNJUDGED, [MIDWAY, UPDATED]),

    # Ids, answers, cancellation and progress.
    ("id-fresh", QUIET, [*DONE, c(initialize(1, R4, READY[0][1]["params"]["capabilities"]))]),
    ("id-fresh", QUIET, [PROBED[0], c(initialize(1)), c(request(0, "ping"))]),
    ("response-id", 'must: the id 1 as "1"', [*CALLING, s(result("1"))]),
    ("response-id", QUIET, [*CANCELLED, c(request("1", "ping")), s(result(1))]),
    ("notification-one-way", UNJUDGED, [MIDWAY, s(error(None, -32601))]),
    ("notification-one-way", "advice: whole lines", [*READY, s(error(None, -32700))]),
    ("notification-one-way", "advice",
     [*READY, s(error(None, -32600, data={"rule": "message-limit"}))]),
    ("notification-one-way", "must", [*READY, c("junk"), s(NO_ID)]),
    ("cancel-not-initialize", "must", [*READY, c(cancel(0))]),
    ("cancel-not-initialize", QUIET, [*DONE, c(cancel(1))]),
    ("cancel-not-initialize", QUIET, [*READY, s(cancel(0))]),
    ("cancel-not-initialize", "must", [*READY, c(initialize(5)), c(cancel(5))]),
    ("cancel-not-initialize", "must: silent for 60 s",
     [told(OFFERING[0], time=1), told(c(cancel(0)), time=61)]),
    ("cancel-not-initialize", "must: silent for 0 s",
     [told(OFFERING[0], time=1), told(c(cancel(0)), time=1)]),
    ("cancel-not-initialize", "must: initialize.", [OFFERING[0], told(c(cancel(0)), time=1)]),
    ("cancel-not-initialize", "must: initialize.", [told(OFFERING[0], time=1), c(cancel(0))]),
    ("cancel-not-initialize", "must: initialize.",
     [told(OFFERING[0], time=9), told(c(cancel(0)), time=1)]),
    ("cancel-not-initialize", "must: initialize.",
     [told(OFFERING[0], time=1), ANSWERED[1], told(c(cancel(0)), time=9)]),
    ("cancel-target", UNJUDGED, [*READY, cut(c(note("notifications/cancelled")))]),
    ("cancel-target", "must", [*DONE, s(cancel(1))]),
    ("cancel-target", UNJUDGED,
     [*LISTEN, ACK, s(modern_result(1)), c(initialize(2)), s(agreed(2)), s(cancel(1))]),
    ("cancel-silence", QUIET,
     [*PROBED, c(modern(1, "tools/call", meta={f"{IO}logLevel": "info"})), c(cancel(1)),
      c(modern(2, "tools/call", meta={f"{IO}logLevel": "info"})), s(log("info"))]),
    ("progress-live", UNJUDGED, [*CALLING, cut(s(note("notifications/progress")))]),
    ("progress-live", UNJUDGED, [*READY, HIDDEN, s(progress("u", 1))]),
    ("progress-stops", UNJUDGED, [*DONE, HIDDEN, s(progress("t", 1))]),
    ("progress-stops", QUIET, [*CANCELLED, s(progress("t", 1))]),
    ("progress-increases", UNJUDGED,
     [*CALLING, cut(s(note("notifications/progress", progressToken="t")))]),
    ("progress-increases", "must: not a number", [*CALLING, s(progress("t", "1"))]),
    ("progress-increases", "must: not a number", [*CALLING, s(progress("t", True))]),

    # 2026-07-28.
    ("request-meta", UNJUDGED, [cut(c(request(0, "server/discover")))]),
    ("request-meta", "must: no protocol version",
     [c(request(1, "tools/list", _meta={f"{IO}clientCapabilities": {}}))]),
    ("request-meta", QUIET, [*PROBED, cut(c(request(1, "tools/call"))), s(modern_result(1))]),
    ("request-meta", UNJUDGED, [*PROBED, cut(c(request(1, "ping"))), s(modern_result(1))]),
    ("client-info", UNJUDGED, [cut(c(request(0, "server/discover")))]),
    ("version-reject", QUIET, [c(modern(1, "tools/call", version="1999-01-01"))]),
    ("version-reject", QUIET, [c(modern(1, "tools/call")), s(modern_result(1))]),
    ("version-reject", QUIET, [UNMARKED_CALL, s(modern_result(1))]),
    ("version-reject", UNJUDGED,
     [c(modern(1, "tools/call", version="2099-01-01")), s(modern_result(1))]),
    ("version-reject", "must",
     [c(modern(1, "tools/call", version="1999-01-01")), s(modern_result(1))]),
    ("version-reject", "must",
     [c(modern(0, "server/discover", version="2099-01-01")), s(discovered(0))]),
    ("discover", "must", [PROBED[0], s(result(0, supportedVersions=[R5]))]),
    ("server-info", QUIET,
     [c(modern(1, "tools/call", version="2099-01-01")), s(result(1, resultType="complete"))]),
    ("result-type", UNJUDGED,
     [*PROBED, c(request(1, "tools/call", _meta={f"{IO}protocolVersion": R5})), OWN_TYPE]),
    ("server-info", QUIET,
     [*PROBED, c(modern(1, "tools/call", version=R4)), s(modern_result(1, _meta={}))]),
    ("server-info", QUIET, [*PROBED, c(initialize(2)), MODERN_CALL[-1], s(result(1))]),
    ("server-info", UNJUDGED, [*MODERN_CALL, cut(s(result(1)))]),
    ("server-info", QUIET, [*MODERN_CALL, cut(s(error(1, 1)))]),
    ("server-info", QUIET, [MODERN_CALL[-1], s(result(1))]),
    ("result-type", "must: has no resultType", [*MODERN_CALL, s(result(1))]),
    ("result-type", UNJUDGED, [*with_extensions(["a/b"], ["a/b"]), OWN_TYPE]),
    ("result-type", "must", [*with_extensions(["a/b"], ["a/c"]), OWN_TYPE]),
    ("result-type", "must",
     [*with_extensions(["a/b"], ["a/b"]), s(modern_result(1, resultType=7))]),
    ("cache-hints", "must", [*MODERN_LIST, s(modern_result(1, ttlMs=0, cacheScope="all"))]),
    ("error-code", UNJUDGED, [MODERN_CALL[-1], s(error(1, -32002))]),
    ("error-code", UNJUDGED, [*MODERN_CALL, cut(s(error(1, -32002)))]),
    ("mrtr-methods", UNJUDGED, [*MODERN_LIST, cut(asks(requestState="x"))]),
    ("mrtr-shape", QUIET, [*MODERN_CALL, asks(requestState="x")]),
    ("mrtr-shape", "must: neither", [*MODERN_CALL, asks()]),
    ("mrtr-shape", "must: not a string", [*MODERN_CALL, asks(requestState=1)]),
    ("mrtr-shape", "must", [*MODERN_CALL, asks(inputRequests=[])]),
    ("mrtr-shape", "must", [*MODERN_CALL, asks(inputRequests={"x": 1})]),
    ("mrtr-declared", UNJUDGED, [*MODERN_CALL, cut(needs("elicitation/create"))]),
    ("mrtr-declared", UNJUDGED, [*PROBED, cut(c(request(1, "tools/call"))), needs("roots/list")]),
    ("log-opt-in", UNJUDGED, [*MODERN_CALL, cut(s(log("info")))]),
    ("log-opt-in", UNJUDGED, [*PROBED, HIDDEN, s(log("info"))]),
    ("listen-id", UNJUDGED, [*PROBED, cut(TOOLS_CHANGED)]),
    ("listen-id", UNJUDGED, [MIDWAY, CHANGED]),
    ("listen-id", "must", [*PROBED, CHANGED]),
    ("listen-id", QUIET, [*WATCHING, SEEN]),
    ("listen-id", "must", [*WATCHING, CHANGED]),
    ("listen-id", "must", [*MODERN_CALL, SEEN]),
    ("listen-id", "must", [*PROBED, LOST, TOOLS_CHANGED]),
    ("listen-id", "must", [*LISTEN, ACK, s(modern_result(1)), CHANGED]),
    ("listen-id", "must: patterns/cancellation", [*PROBED, s(cancel(7))]),
    ("listen-ack-first", "must: The result", [*LISTEN, s(modern_result(1, _meta=TAG))]),
    ("listen-ack-first", UNJUDGED, [*LISTEN, cut(CHANGED)]),
    ("listen-ack-first", UNJUDGED, [*LISTEN, HIDDEN, CHANGED]),
    ("listen-filter", UNJUDGED, [*LISTEN, ACK, cut(CHANGED)]),
    ("listen-filter", UNJUDGED,
     [*PROBED, cut(c(request(1, "subscriptions/listen"))), ACK, CHANGED]),
]
# fmt: on


@pytest.mark.parametrize(("rule", "expected", "steps"), CASES, ids=[case[0] for case in CASES])
def test_observed(rule, expected, steps):
    observer = Observer(midway=steps[0] is MIDWAY)
    for sender, message, *options in (step for step in steps if step is not MIDWAY):
        observer.not_judged.clear()
        if message is EOF:
            found = observer.observe_eof(sender)
        else:
            found = observer.observe(sender, message, **dict(*options))
    level, _, words = expected.partition(": ")
    found = [violation for violation in found if violation.rule == rule]
    assert (rule in observer.not_judged) == (level == UNJUDGED)
    assert [violation.level for violation in found] == [level] * (level not in (QUIET, UNJUDGED))
    if words.endswith("."):
        assert found[0].message.endswith(words)
    elif words:
        assert words in f"{found[0].message} {found[0].section}"


# What only an endpoint's own configuration, or its own sending, can show.


def server(capabilities=OFFERED, **options):
    return ServerDispatcher(ServerConfig("s", "1", capabilities, **options))


def broken(dispatcher, *messages):
    events = dispatcher.receive(lines(*messages))
    return [event.rule for event in events if isinstance(event, Violation)]


def test_discovery_needs_no_required_capability():
    assert broken(server(required_capabilities={"roots": {}}), PROBED[0][1]) == []


@pytest.mark.parametrize(
    ("versions", "method", "version", "code"),
    [
        ([R4], "server/discover", R5, -32601),
        ([R4], "tools/list", R5, -32022),
        ([R4, R5], "server/discover", "2099-01-01", -32022),
    ],
)
def test_the_code_for_a_version_that_is_not_served(versions, method, version, code):
    dispatcher = server(versions=versions)
    dispatcher.receive(modern(1, method, version=version))
    assert [answer["error"]["code"] for answer in sent(dispatcher)] == [code]


def test_a_server_with_no_modern_version_lists_those_that_it_has():
    dispatcher = server(versions=[R4])
    dispatcher.receive(modern(1, "tools/list"))
    assert sent(dispatcher)[0]["error"]["data"]["supported"] == [R4]


def test_a_restored_session_was_confirmed_already():
    first = server()
    first.receive(lines(initialize(), INITIALIZED))
    second = ServerDispatcher.restore(first.config, first.snapshot())
    assert broken(second, INITIALIZED) == ["initialized-order"]


def test_the_limits_are_reached_and_not_passed():
    dispatcher = server(limits=Limits(in_flight=2, subscriptions=1))
    dispatcher.receive(lines(initialize(0, R2), INITIALIZED))
    assert broken(dispatcher, [request(1, "ping"), request(2, "ping")]) == []
    [subscribing] = dispatcher.receive(subscribe(3, "a://b")[1])
    dispatcher.respond(subscribing, {})
    assert broken(dispatcher, subscribe(4, "a://c")[1]) == ["in-flight-limit"]


def test_a_server_sends_no_reserved_code_even_in_its_first_answer():
    dispatcher = server()
    [call] = dispatcher.receive(modern(1, "tools/call"))
    with pytest.raises(LocalProtocolError, match="error-code"):
        dispatcher.fail(call, -32050, "No.")


def test_a_method_of_ones_own_has_no_page_of_its_own_to_cite():
    own = Method("acme/x", ("experimental", "acme"))
    observer = Observer(midway=False, methods=[own])
    for sender, message in [*READY, c(request(1, "acme/x"))]:
        observer.observe(sender, message)
    [found] = observer.observe("server", result(1))
    assert (found.rule, "server/tools" in found.section) == ("declare-capability", True)


def test_a_client_hears_that_the_server_served_what_it_did_not_declare():
    client = ClientDispatcher(ClientConfig("c", "1", versions=[R5]))
    call = client.request("prompts/list", modern(0, "prompts/list")["params"])
    client.receive(discovered(1, OFFERED))
    assert broken(client, modern_result(call, prompts=[{}], **HINTS)) == ["declare-capability"]
