import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Closed,
    Failed,
    LocalProtocolError,
    Notification,
    Ready,
    Response,
)
from tests.wire import (
    INITIALIZED,
    IO,
    R1,
    R3,
    R4,
    R5,
    Clock,
    agreed,
    cancel,
    discovered,
    error,
    lines,
    log,
    modern_result,
    note,
    progress,
    request,
    result,
    sent,
)

OFFERED = {"tools": {}, "logging": {}, "resources": {"subscribe": False}}
ONLY_MODERN = {"data": {"supported": [R5], "requested": R4}}


def client(clock=None, **options):
    return ClientDispatcher(
        ClientConfig("c", "1", {"roots": {}}, **options), clock=clock or Clock()
    )


def methods(dispatcher):
    return [message.get("method") for message in sent(dispatcher)]


def opened(version, **options):
    dispatcher = client(versions=[version], **options)
    dispatcher.receive(discovered(1, OFFERED) if version == R5 else agreed(1, version, OFFERED))
    dispatcher.data_to_send()
    return dispatcher


def slow_start():
    clock = Clock()
    dispatcher = client(clock)
    clock.now = dispatcher.deadline
    assert dispatcher.tick() == []
    assert methods(dispatcher) == ["server/discover", "initialize"]
    return dispatcher, clock


def test_a_modern_server_needs_only_the_probe():
    dispatcher = client()
    assert methods(dispatcher) == ["server/discover"]
    [event] = dispatcher.receive(discovered(1, OFFERED))
    assert event == Ready(dispatcher.agreement)
    assert (event.agreement.version, event.agreement.server_info["name"]) == (R5, "peer")
    dispatcher.request("tools/list", {"_meta": {"mine": 1}})
    meta = sent(dispatcher)[0]["params"]["_meta"]
    assert (meta[f"{IO}clientCapabilities"], meta["mine"]) == ({"roots": {}}, 1)


@pytest.mark.parametrize(
    "answer",
    [error(1, -32601), error(1, -32602), result(1), error(1, -32022, data={"supported": [R3]})],
)
def test_falling_back(answer):
    dispatcher = client()
    assert dispatcher.receive(answer) == []
    assert methods(dispatcher) == ["server/discover", "initialize"]
    assert dispatcher.receive(agreed(2, R3)) == [Ready(dispatcher.agreement)]
    assert (sent(dispatcher), dispatcher.state) == ([INITIALIZED], "READY")
    assert dispatcher.agreement.version == R3


def test_falling_back_on_silence_leaves_nothing_to_wait_for():
    dispatcher, _ = slow_start()
    dispatcher.receive(agreed(2))
    assert dispatcher.agreement.version == R4
    assert dispatcher.shutdown() == [Closed("shut down")]


@pytest.mark.parametrize(
    ("second", "then"), [(error(2, -32022, **ONLY_MODERN), []), (agreed(2), [INITIALIZED])]
)
def test_a_late_probe_result_goes_modern(second, then):
    dispatcher, _ = slow_start()
    assert dispatcher.receive(lines(discovered(1), second)) == [Ready(dispatcher.agreement)]
    assert (dispatcher.agreement.version, sent(dispatcher)) == (R5, then)


def test_a_refused_fallback_probes_again():
    dispatcher, _ = slow_start()
    dispatcher.receive(error(2, -32022, **ONLY_MODERN))
    [probe] = sent(dispatcher)
    dispatcher.receive(discovered(probe["id"]))
    assert dispatcher.agreement.version == R5


def test_initialize_times_out_without_a_cancel():
    dispatcher, clock = slow_start()
    clock.now = dispatcher.deadline
    [closed] = dispatcher.tick()
    assert "did not answer in time" in closed.reason
    assert sent(dispatcher) == []


@pytest.mark.parametrize(
    ("versions", "answer", "reason"),
    [
        ([R4], agreed(1, R1), R1),
        ([R4], error(1, -32603), "-32603"),
        ([R4], result(1), "lacks"),
        ([R5], error(1, -32601), "-32601"),
        ([R4, R5], error(1, -32022, data={"supported": ["2099-01-01"]}), "2099-01-01"),
    ],
)
def test_leaving_says_why(versions, answer, reason):
    dispatcher = client(versions=versions)
    dispatcher.data_to_send()
    assert reason in dispatcher.receive(answer)[-1].reason
    assert (dispatcher.state, dispatcher.agreement, sent(dispatcher)) == ("CLOSED", None, [])


@pytest.mark.parametrize("version", [R4, R5])
def test_only_what_was_advertised_is_sent(version):
    dispatcher = opened(version)
    assert dispatcher.supports("tools/call")
    assert dispatcher.supports("ping") == (version == R4)
    assert dispatcher.supports("subscriptions/listen") == (version == R5)
    for unsafe in ("prompts/list", "resources/subscribe", "roots/list", "initialize", "nope"):
        assert not dispatcher.supports(unsafe)
    with pytest.raises(LocalProtocolError, match="capability prompts"):
        dispatcher.request("prompts/list")
    assert sent(dispatcher) == []


def test_nothing_is_safe_before_the_agreement():
    dispatcher = client()
    assert not dispatcher.supports("tools/list")
    with pytest.raises(LocalProtocolError):
        dispatcher.request("tools/list")


@pytest.mark.parametrize("version", [R4, R5])
def test_a_timeout_cancels_and_a_late_answer_is_dropped(version):
    clock = Clock()
    dispatcher = opened(version, clock=clock)
    call = dispatcher.request("tools/call", timeout=1, progress=True)
    assert dispatcher.receive(progress(call, 1))[0].request_id == call
    clock.now = 1
    assert [event.reason for event in dispatcher.tick()] == ["timeout"]
    assert methods(dispatcher) == ["tools/call", "notifications/cancelled"]
    assert dispatcher.receive(lines(progress(call, 2), modern_result(call))) == []


def test_the_log_level_is_asked_for_in_each_eras_way():
    legacy = client(versions=[R4], log_level="info")
    legacy.receive(agreed(1, R4, OFFERED))
    assert sent(legacy)[-1] == request(2, "logging/setLevel", level="info")
    assert legacy.receive(result(2)) == []
    recent = opened(R5, log_level="info")
    recent.request("tools/call")
    assert sent(recent)[0]["params"]["_meta"][f"{IO}logLevel"] == "info"
    assert isinstance(recent.receive(log("info"))[0], Notification)


def test_stray_output_and_early_notifications_are_reported_and_skipped():
    dispatcher = client(versions=[R4])
    dispatcher.data_to_send()
    *mistakes, _ = dispatcher.receive(b"Listening!\n" + lines(log("info"), agreed(1)))
    assert [mistake.rule for mistake in mistakes] == ["stdio-lines", "server-waits"]
    assert sent(dispatcher) == [INITIALIZED]


def test_a_listen_has_no_deadline_once_acknowledged_and_the_server_can_end_it():
    dispatcher = opened(R5)
    listen = dispatcher.request("subscriptions/listen", {"notifications": {}})
    tag = {f"{IO}subscriptionId": listen}
    dispatcher.receive(note("notifications/subscriptions/acknowledged", _meta=tag))
    assert dispatcher.deadline is None
    events = dispatcher.receive(lines(cancel(listen), modern_result(listen)))
    assert events == [Response(listen, "subscriptions/listen", {}, None)]


def test_the_servers_end_fails_everything_at_once():
    dispatcher = opened(R4)
    call = dispatcher.request("tools/call")
    dispatcher.receive(request(1, "roots/list"))
    events = dispatcher.receive_eof()
    assert [type(event).__name__ for event in events] == ["Failed", "Cancelled", "Closed"]
    assert events[0].id == call


def test_a_malformed_answer_fails_its_request():
    dispatcher = opened(R4)
    call = dispatcher.request("tools/call")
    violation, failed = dispatcher.receive({"jsonrpc": "2.0", "id": call, "result": None})
    assert (violation.rule, failed.reason, dispatcher.in_flight) == ("response-shape", "invalid", 0)


@pytest.mark.parametrize("version", [R4, R5])
def test_nothing_is_supported_once_the_connection_is_closing(version):
    dispatcher = opened(version)
    dispatcher.request("tools/call")
    assert dispatcher.supports("tools/call")
    dispatcher.shutdown("enough")
    assert (dispatcher.state, dispatcher.supports("tools/call")) == ("SHUTDOWN", False)
    dispatcher.receive_eof()
    assert dispatcher.state == "CLOSED"
    assert "enough" in dispatcher.why_not("tools/call")


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc": "2.0", "id": %d, "result": {"mean": NaN}}',
        b'{"result":{"text":"caf\xe9"},"jsonrpc":"2.0","id":%d}',
        b'{"jsonrpc":"2.0","id":%d,"error":{"code":1,"message":"say "no""}}',
    ],
)
def test_an_answer_that_is_not_json_fails_its_request_at_once(line):
    dispatcher = opened(R4)
    broken, other = dispatcher.request("tools/list"), dispatcher.request("tools/list")
    events = dispatcher.receive(line % broken + b"\n" + lines(result(other, tools=[])))
    outcomes = [(type(each), each.id) for each in events if isinstance(each, Failed | Response)]
    assert outcomes == [(Failed, broken), (Response, other)]


@pytest.mark.parametrize(
    "line",
    [
        b'Received: {"jsonrpc":"2.0","id":2,"result":{}}\n',
        b'{"jsonrpc":"2.0","id":2,"method":"ping","params":{"x":NaN}}\n',
        b'{"jsonrpc":"2.0","id":99,"result":{"x":NaN}}\n',
        b'{"level":"info","id":2}\n',
    ],
)
def test_other_text_fails_no_request(line):
    printed = []
    dispatcher = ClientDispatcher(ClientConfig("c", "1", versions=[R4]), on_text=printed.append)
    dispatcher.receive(agreed(1, R4, OFFERED))
    assert dispatcher.request("tools/list") == 2
    dispatcher.receive(line)
    assert (printed, dispatcher.in_flight) == ([line], 1)
