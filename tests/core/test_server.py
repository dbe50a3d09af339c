import json

import pytest

from mcpfsm import (
    Cancelled,
    Closed,
    Failed,
    LocalProtocolError,
    Method,
    Notification,
    Ready,
    Request,
    Response,
    ServerConfig,
    ServerDispatcher,
)
from tests.wire import (
    FORM,
    INFO,
    INITIALIZED,
    IO,
    R1,
    R2,
    R3,
    R4,
    R5,
    Clock,
    cancel,
    initialize,
    lines,
    modern,
    note,
    progress,
    request,
    result,
    sent,
)

OFFERED = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
TOOLS_CHANGED, UPDATED = "notifications/tools/list_changed", "notifications/resources/updated"


def server(capabilities=OFFERED, clock=None, **options):
    return ServerDispatcher(ServerConfig("s", "1", capabilities, **options), clock=clock or Clock())


def ready(version=R4, client=None, **options):
    dispatcher = server(**options)
    dispatcher.receive(lines(initialize(0, version, client), INITIALIZED))
    dispatcher.data_to_send()
    return dispatcher


def reply(dispatcher, message):
    dispatcher.receive(message)
    [answer] = sent(dispatcher)
    return answer


def refusal(dispatcher, message):
    error = reply(dispatcher, message)["error"]
    return error["code"], error["data"]["rule"]


def served(dispatcher, message):
    [event] = [event for event in dispatcher.receive(message) if isinstance(event, Request)]
    return event


@pytest.mark.parametrize(
    ("supported", "offer", "answer"),
    [
        *(([R1, R2, R3, R4, R5], version, version) for version in (R1, R2, R3, R4)),
        ([R1, R4, R5], R5, R4),
        ([R1, R4, R5], "2099-01-01", R4),
        ([R2, R1], R4, R2),
    ],
)
def test_version_negotiation(supported, offer, answer):
    dispatcher = server(versions=supported, instructions="Be kind.")
    assert reply(dispatcher, initialize(0, offer, {"future": 1}))["result"] == {
        "protocolVersion": answer,
        "capabilities": OFFERED,
        "serverInfo": {"name": "s", "version": "1"},
        "instructions": "Be kind.",
    }
    assert dispatcher.receive(INITIALIZED) == [Ready(dispatcher.agreement)]
    assert dispatcher.agreement.version == answer
    assert dispatcher.agreement.client_capabilities == {"future": 1}
    assert dispatcher.agreement.client_info == INFO


@pytest.mark.parametrize("tolerant", [False, True])
def test_policies(tolerant):
    dispatcher = server(tolerant=tolerant)
    early = reply(dispatcher, request(1, "tools/list"))["error"]
    assert early["code"] == -32602
    assert "initialize" in early["message"]
    assert "_meta" in early["message"]
    dispatcher.receive(INITIALIZED)
    assert dispatcher.state == "DISCONNECTED"
    first = reply(dispatcher, initialize(2))["result"]
    assert reply(dispatcher, request(3, "logging/setLevel", level="info")) == result(3)
    if tolerant:
        assert served(dispatcher, request(4, "tools/list")).version == R4
        assert reply(dispatcher, initialize(5))["result"] == first
    else:
        assert refusal(dispatcher, request(4, "tools/list")) == (-32600, "send-initialized")
        assert refusal(dispatcher, initialize(5)) == (-32600, "initialize-once")
    dispatcher.receive(INITIALIZED)
    assert refusal(dispatcher, initialize(6, R1)) == (-32600, "agreement-stands")
    assert (dispatcher.state, dispatcher.agreement.version) == ("READY", R4)
    listed = reply(dispatcher, request(7, "prompts/list"))
    assert listed == result(7, prompts=[]) if tolerant else listed["error"]["code"] == -32601
    assert "prompts" in reply(dispatcher, request(8, "prompts/get"))["error"]["message"]
    assert reply(dispatcher, request(8, "ping")) == result(8)


def test_a_refused_initialize_can_be_tried_again():
    dispatcher = server(required_capabilities={"roots": {"listChanged": True}})
    error = reply(dispatcher, initialize(0, R4, {"roots": {}}))["error"]
    assert error["data"]["requiredCapabilities"] == {"roots": {"listChanged": True}}
    assert refusal(dispatcher, modern(1, "tools/list")) == (-32021, "missing-capability")
    assert "result" in reply(dispatcher, initialize(0, R4, {"roots": {"listChanged": True}}))


def test_gates_by_revision_and_sub_capability():
    assert served(ready(R1), request(1, "completion/complete"))
    assert refusal(ready(R2), request(1, "completion/complete")) == (-32601, "negotiated-only")
    tasks = {"tasks": {"list": {}}}
    assert served(ready(capabilities=tasks), request(1, "tasks/list"))
    assert refusal(ready(capabilities=tasks), request(1, "tasks/cancel"))[0] == -32601
    assert refusal(ready(R3, capabilities=tasks), request(1, "tasks/list"))[0] == -32601
    assert served(ready(), request(1, "tools/call", task={}, name="x")).params == {"name": "x"}


def test_methods_of_the_embedders_own():
    methods = [Method("acme/go", ("experimental", "acme"))]
    declared = {"experimental": {"acme": {}}}
    assert served(ready(capabilities=declared, methods=methods), request(1, "acme/go"))
    assert refusal(ready(methods=methods), request(1, "acme/go")) == (-32601, "negotiated-only")
    assert refusal(ready(), request(1, "acme/go")) == (-32601, "method-known")


def test_a_callers_mistake_raises_and_changes_nothing():
    dispatcher = ready(client={"elicitation": {}})
    call = served(dispatcher, request(1, "tools/call", _meta={"progressToken": 0}))
    dispatcher.progress(call, 2)
    dispatcher.data_to_send()
    for mistake, raised in [
        (lambda: dispatcher.respond(call, {"x": float("nan")}), ValueError),
        (lambda: dispatcher.respond(call, {"x": object()}), TypeError),
        (lambda: dispatcher.respond(call, None), LocalProtocolError),
        (lambda: dispatcher.progress(call, 2), LocalProtocolError),
        (lambda: dispatcher.request("roots/list"), LocalProtocolError),
        (lambda: dispatcher.request("elicitation/create", {"mode": "url"}), LocalProtocolError),
        (lambda: dispatcher.notify("notifications/prompts/list_changed"), LocalProtocolError),
        (lambda: dispatcher.log("loud", "x"), ValueError),
        (lambda: dispatcher.receive("{}"), TypeError),
    ]:
        with pytest.raises(raised):
            mistake()
        assert (sent(dispatcher), dispatcher.in_flight, dispatcher.deadline) == ([], 1, None)
    dispatcher.respond(call, {})
    with pytest.raises(LocalProtocolError, match="answer-once"):
        dispatcher.respond(call, {})
    assert sent(dispatcher) == [result(1)]


@pytest.mark.parametrize("build", [request, modern])
def test_a_cancel_brings_silence(build):
    dispatcher = ready()
    meta = {"_meta" if build is request else "meta": {"progressToken": 0}}
    call = served(dispatcher, build("", "tools/call", **meta))
    assert dispatcher.receive(cancel("")) == [Cancelled(call)]
    dispatcher.progress(call, 1)
    dispatcher.respond(call, {})
    dispatcher.fail(call, 1, "late")
    assert dispatcher.receive(cancel("")) == []
    assert sent(dispatcher) == []


@pytest.mark.parametrize("build", [request, modern])
def test_answering_twice_cannot_hit_a_request_that_reuses_the_id(build):
    dispatcher = ready()
    first = served(dispatcher, build(1, "tools/call"))
    dispatcher.respond(first, {})
    second = served(dispatcher, build(1, "tools/call"))
    with pytest.raises(LocalProtocolError, match="answer-once"):
        dispatcher.respond(first, {})
    assert not second.finished


def test_a_request_of_another_connection_is_not_answered():
    ours, theirs = ready(), ready()
    served(ours, request(1, "tools/call"))
    with pytest.raises(ValueError, match="another"):
        ours.respond(served(theirs, request(1, "tools/call")), {})
    assert ours.in_flight == theirs.in_flight == 1


def test_progress_extends_a_deadline_up_to_the_maximum_and_expiry_cancels():
    clock = Clock()
    dispatcher = ready(client={"roots": {}}, clock=clock, max_request_timeout=25)
    asked = dispatcher.request("roots/list", timeout=10, progress=True)
    token = sent(dispatcher)[0]["params"]["_meta"]["progressToken"]
    for clock.now, deadline in [(9, 19), (18, 25)]:
        dispatcher.receive(progress(token, clock.now))
        assert (dispatcher.tick(), dispatcher.deadline) == ([], deadline)
    clock.now = 25
    [failed] = dispatcher.tick()
    assert (failed.id, failed.reason) == (asked, "timeout")
    assert sent(dispatcher) == [note("notifications/cancelled", requestId=asked, reason="timeout")]
    assert dispatcher.receive(result(asked, roots=[])) == []


def test_an_answer_stops_the_clock():
    dispatcher = ready(client={"roots": {}})
    asked = dispatcher.request("roots/list")
    assert dispatcher.receive(result(asked, roots=[])) == [
        Response(asked, "roots/list", {"roots": []}, None)
    ]
    assert dispatcher.deadline is None


def test_logs_wait_for_the_handshake_and_follow_the_level():
    dispatcher = server()
    dispatcher.log("debug", "starting")
    assert "result" in reply(dispatcher, initialize())
    assert reply(dispatcher, INITIALIZED)["params"] == {"level": "debug", "data": "starting"}
    reply(dispatcher, request(1, "logging/setLevel", level="warning"))
    for level in ("info", "warning", "alert"):
        dispatcher.log(level, "x")
    assert [message["params"]["level"] for message in sent(dispatcher)] == ["warning", "alert"]


def test_modern_logs_go_only_to_a_request_that_asked():
    dispatcher = server()
    quiet = served(dispatcher, modern(1, "tools/call"))
    loud = served(dispatcher, modern(2, "tools/call", meta={f"{IO}logLevel": "info"}))
    for level, related in [("error", quiet), ("debug", loud), ("info", loud), ("error", None)]:
        dispatcher.log(level, "x", related=related)
    assert [message["params"]["level"] for message in sent(dispatcher)] == ["info"]


def test_a_change_reaches_those_who_asked_in_either_era():
    dispatcher = ready()
    dispatcher.respond(served(dispatcher, request(1, "resources/subscribe", uri="a://b")), {})
    dispatcher.data_to_send()
    wanted = {"promptsListChanged": True, "resourceSubscriptions": ["a://c"]}
    listen = modern("L", "subscriptions/listen", notifications=wanted)
    dispatcher.respond(served(dispatcher, listen), {})
    [ack] = sent(dispatcher)
    tag = {f"{IO}subscriptionId": "L"}
    assert ack["params"] == {"_meta": tag, "notifications": {"resourceSubscriptions": ["a://c"]}}
    for uri in ("a://b/part", "a://c", "a://bb"):
        dispatcher.notify(UPDATED, {"uri": uri})
        for check in dispatcher.tick():
            dispatcher.respond(check, {})
    dispatcher.notify(TOOLS_CHANGED)
    assert sent(dispatcher) == [
        note(UPDATED, uri="a://b/part"),
        note(UPDATED, uri="a://c", _meta=tag),
        note(TOOLS_CHANGED),
    ]
    dispatcher.receive_eof()
    [closing] = sent(dispatcher)
    assert (closing["id"], closing["result"]["_meta"][f"{IO}subscriptionId"]) == ("L", "L")


def test_a_batch_is_answered_as_one():
    dispatcher = ready(R2)
    calls = [request(n, "tools/call") for n in (1, 2)]
    events = dispatcher.receive([*calls, request(3, "ping"), note("acme/x"), 7])
    first, _ = [event for event in events if isinstance(event, Request)]
    dispatcher.respond(first, {})
    assert sent(dispatcher) == []
    assert [answer.get("id") for answer in reply(dispatcher, cancel(2))] == [3, None, 1]
    dispatcher.receive([note("acme/x")])
    assert sent(dispatcher) == []
    assert refusal(dispatcher, []) == (-32600, "no-batch")
    assert refusal(dispatcher, [7] * 1025) == (-32600, "message-limit")


@pytest.mark.parametrize("version", [R1, R3, R4])
def test_other_revisions_have_no_batches(version):
    assert refusal(ready(version), [request(1, "ping")]) == (-32600, "no-batch")


def test_modern_requests_need_no_handshake_and_change_no_state():
    dispatcher = server(cache_ttl_ms=5)
    found = reply(dispatcher, modern(1, "server/discover"))["result"]
    assert (found["supportedVersions"], found["capabilities"]) == ([R5], OFFERED)
    call = served(dispatcher, modern(2, "tools/list", capabilities={"roots": {}}))
    assert (call.version, call.peer_capabilities, call.peer_info) == (R5, {"roots": {}}, INFO)
    dispatcher.respond(call, {"tools": []})
    identity = {f"{IO}serverInfo": {"name": "s", "version": "1"}}
    hints = {"ttlMs": 5, "cacheScope": "private"}
    assert sent(dispatcher) == [result(2, resultType="complete", tools=[], _meta=identity, **hints)]
    error = reply(dispatcher, modern(3, "tools/list", version="2099-01-01"))["error"]
    assert (error["code"], error["data"]["supported"]) == (-32022, [R5])
    for removed in ("initialize", "ping", "logging/setLevel", "resources/subscribe"):
        assert refusal(dispatcher, modern(4, removed))[0] == -32601
    dispatcher.fail(served(dispatcher, modern(5, "resources/read")), -32002, "No such thing.")
    assert sent(dispatcher)[0]["error"]["code"] == -32602
    assert dispatcher.state == "DISCONNECTED"
    assert "result" in reply(dispatcher, initialize())


def test_input_required_is_gated_by_the_request():
    dispatcher = ready(client={"elicitation": {}})
    asking = {"x": {"method": "elicitation/create", "params": FORM}}
    needed = {"resultType": "input_required", "inputRequests": asking}
    with pytest.raises(LocalProtocolError) as raised:
        dispatcher.respond(served(dispatcher, modern(1, "tools/call")), needed)
    assert raised.value.data == {"requiredCapabilities": {"elicitation": {}}}
    with pytest.raises(ValueError, match=R5):
        dispatcher.respond(served(dispatcher, request(2, "tools/call")), needed)
    able = served(dispatcher, modern(3, "resources/read", capabilities={"elicitation": {}}))
    dispatcher.respond(able, needed)
    assert "ttlMs" not in sent(dispatcher)[0]["result"]


def test_a_server_narrowed_to_one_era_says_so():
    assert refusal(server(versions=[R4]), modern(1, "server/discover"))[0] == -32601
    assert reply(server(versions=[R5]), initialize())["error"]["data"]["supported"] == [R5]


def test_end_of_input_drains_and_closes_once():
    dispatcher = ready(client={"roots": {}})
    call = served(dispatcher, request(1, "tools/call"))
    dispatcher.request("roots/list")
    assert [e.reason for e in dispatcher.receive_eof() if isinstance(e, Failed)] == ["closed"]
    assert (dispatcher.state, dispatcher.deadline) == ("SHUTDOWN", 5)
    dispatcher.respond(call, {})
    assert sent(dispatcher)[-1] == result(1)
    assert dispatcher.tick() == [Closed("the client closed its output")]
    assert dispatcher.shutdown() + dispatcher.receive_eof() == []
    assert dispatcher.receive(request(2, "ping")) == sent(dispatcher) == []


def test_the_drain_is_bounded_and_takes_no_new_work():
    clock = Clock()
    dispatcher = ready(clock=clock)
    call = served(dispatcher, request(1, "tools/call"))
    dispatcher.shutdown("SIGTERM")
    assert refusal(dispatcher, request(2, "tools/call"))[1] == "shutting-down"
    clock.now = 4
    assert dispatcher.shutdown("again") == []
    clock.now = 5
    assert dispatcher.tick() == [Cancelled(call, "SIGTERM"), Closed("SIGTERM")]
    dispatcher.respond(call, {})
    [answer] = sent(dispatcher)
    assert (answer["id"], answer["error"]["code"]) == (1, -32603)


def test_exchanges_keep_equal_ids_apart():
    dispatcher = ready()
    calls = {name: dispatcher.receive(request(1, "tools/call"), exchange=name)[-1] for name in "ab"}
    for name in "ba":
        dispatcher.respond(calls[name], {"for": name})
    assert [
        (json.loads(out.data)["result"]["for"], out.exchange, out.final)
        for out in dispatcher.messages_to_send()
    ] == [("b", "b", True), ("a", "a", True)]


@pytest.mark.parametrize(
    "options", [{"versions": []}, {"versions": ["1.0"]}, {"request_timeout": 0}]
)
def test_a_bad_configuration_is_refused(options):
    with pytest.raises(ValueError, match=r"Versions|request_timeout"):
        ServerConfig("s", "1", **options)


def test_a_notification_is_not_handed_over_before_any_handshake():
    methods = [Method("notifications/acme")]
    for message in (note("notifications/acme"), note("notifications/roots/list_changed")):
        [violation] = server(methods=methods).receive(message)
        assert violation.rule == "initialize-first"
    heard = [Notification("notifications/acme", {})]
    assert ready(methods=methods).receive(note("notifications/acme")) == heard
    assert server(methods=methods).receive(note("notifications/acme"), modern=True) == heard
    assert server(methods=methods, versions=[R5]).receive(note("notifications/acme")) == heard
    [violation] = server(methods=methods, versions=[R4]).receive(
        note("notifications/acme"), modern=True
    )
    assert violation.rule == "initialize-first"


def test_with_an_exchange_bytes_are_one_whole_body():
    dispatcher = ready()
    dispatcher.receive(json.dumps(request(1, "ping"), indent=2).encode(), exchange="a")
    dispatcher.receive(b'{"jsonrpc":', exchange="b")
    dispatcher.receive(json.dumps(request(2, "ping")).encode(), exchange="c")
    answers = {each.exchange: json.loads(each.data) for each in dispatcher.messages_to_send()}
    assert (answers["a"], answers["c"]) == (result(1), result(2))
    assert answers["b"]["error"]["code"] == -32700


@pytest.mark.parametrize("by_cancel", [False, True])
def test_whoever_sees_the_state_closed_has_been_given_the_event(by_cancel):
    dispatcher = ready()
    asked = dispatcher.request("ping")
    call = served(dispatcher, request(1, "tools/call"))
    endings = [lambda: dispatcher.cancel(asked), lambda: dispatcher.respond(call, {})]
    assert dispatcher.shutdown("bye") == []
    for end in reversed(endings) if by_cancel else endings:
        end()
    assert (dispatcher.state, dispatcher.deadline) == ("SHUTDOWN", 0)
    assert (dispatcher.tick(), dispatcher.state) == ([Closed("bye")], "CLOSED")


def test_a_number_too_large_for_a_float_survives_the_snapshot():
    offer = initialize(capabilities={"experimental": {"a": "BIG", "b": 'say "Infinity" NaN'}})
    dispatcher = server()
    dispatcher.receive(lines(offer, INITIALIZED).replace(b'"BIG"', b"[1e999,-1e999]"))
    restored = ServerDispatcher.restore(dispatcher.config, dispatcher.snapshot())
    assert restored.agreement == dispatcher.agreement


@pytest.mark.parametrize("offer", [request(0, "initialize"), modern(0, "initialize")])
def test_a_refusal_remembers_that_initialize_failed(offer):
    dispatcher = server()
    assert "error" in reply(dispatcher, offer)
    assert "initialize failed" in reply(dispatcher, request(1, "tools/list"))["error"]["message"]


def test_an_announcement_leaves_out_a_client_that_may_not_hear_it():
    complete = "notifications/elicitation/complete"
    able, unasked = (ready(client={"elicitation": {"url": {}}}) for _ in range(2))
    visit = {"mode": "url", "message": "Sign in.", "url": "https://a.example", "elicitationId": "e"}
    able.request("elicitation/create", visit)
    able.data_to_send()
    able = ServerDispatcher.restore(able.config, able.snapshot())
    for dispatcher in (able, unasked, ready(), server()):
        dispatcher.announce(complete, {"elicitationId": "e"})
        assert sent(dispatcher) == (
            [note(complete, elicitationId="e")] if dispatcher is able else []
        )
