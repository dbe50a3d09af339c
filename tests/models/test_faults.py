"""Faults that the model or the search of the real pair found in the code, each on the wire."""

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    LocalProtocolError,
    Observer,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from tests.wire import (
    INITIALIZED,
    IO,
    R4,
    R5,
    Clock,
    agreed,
    discovered,
    error,
    initialize,
    log,
    modern,
    modern_result,
    progress,
    request,
    result,
    sent,
)

TOOLS = {"tools": {}}
HANDSHAKE = [("client", initialize()), ("server", agreed(0, R4, TOOLS))]
READY = [*HANDSHAKE, ("client", INITIALIZED)]


def observed(*steps):
    observer = Observer(midway=False)
    found = []
    for sender, message in steps:
        found += observer.observe(sender, message) if message else observer.observe_eof(sender)
    return [(violation.rule, violation.by) for violation in found]


def server(**options):
    return ServerDispatcher(ServerConfig("s", "1", TOOLS, **options))


def client(*answers, **options):
    clock = Clock()
    dispatcher = ClientDispatcher(ClientConfig("c", "1", **options), clock=clock)
    for answer in answers:
        dispatcher.receive(answer)
    sent(dispatcher)
    return dispatcher, clock


def client_gone_modern_late():
    """Its probe, id 1, is answered only after it has sent initialize, id 2."""
    dispatcher, clock = client()
    clock.now = dispatcher.deadline
    dispatcher.tick()
    dispatcher.receive(discovered(1, TOOLS))
    sent(dispatcher)
    return dispatcher, clock


def test_a_second_answer_to_a_modern_request_is_the_callers_mistake():
    dispatcher = server()
    (asked,) = dispatcher.receive(modern(1, "tools/call"))
    dispatcher.respond(asked, {})
    with pytest.raises(LocalProtocolError, match="answer-once"):
        dispatcher.respond(asked, {})
    assert len(sent(dispatcher)) == 1


def test_a_modern_client_sends_no_response_even_while_shutting_down():
    dispatcher, _ = client(discovered(1, TOOLS))
    dispatcher.request("tools/list")
    dispatcher.shutdown()
    sent(dispatcher)
    assert [event.rule for event in dispatcher.receive(request(1, "ping"))] == ["direction"]
    assert sent(dispatcher) == []


def test_a_modern_only_server_sends_no_request():
    with pytest.raises(LocalProtocolError, match="direction"):
        server(versions=[R5]).request("ping")


def test_refusing_initialize_for_its_version_shows_a_server_to_be_modern():
    refusal = error(0, -32022, data={"supported": [R5], "requested": R4})
    steps = ("client", initialize()), ("server", refusal), ("server", request(1, "ping"))
    assert observed(*steps) == [("direction", "server")]


def test_a_listen_is_acknowledged_before_its_result():
    listen = modern(1, "subscriptions/listen")
    steps = ("client", listen), ("server", modern_result(1))
    assert observed(*steps) == [("listen-ack-first", "server")]


def test_serving_a_request_that_lacks_its_meta_is_the_servers_fault_too():
    asked = "client", request(1, "tools/call", _meta={f"{IO}protocolVersion": R5})
    blamed = [("request-meta", "client"), ("request-meta", "server")]
    assert observed(asked, ("server", modern_result(1))) == blamed
    assert observed(asked, ("server", error(1, -32602))) == blamed[:1]
    assert observed(asked, ("server", result(1))) == blamed[:1]  # It may not know 2026-07-28.


def test_refusing_a_duplicate_id_does_not_end_the_first_request():
    assert observed(
        *READY,
        ("client", request(1, "tools/call", _meta={"progressToken": "t"})),
        ("client", request(1, "tools/list")),
        ("server", error(1, -32600)),
        ("server", progress("t", 1)),
        ("server", result(1)),
    ) == [("id-fresh", "client")]


def test_an_error_for_the_first_initialize_does_not_undo_the_seconds_agreement():
    assert observed(
        ("client", initialize(0)),
        ("client", initialize(1)),
        ("server", agreed(1, R4, TOOLS)),
        ("server", error(0, -32603)),
        ("client", INITIALIZED),
        ("client", request(2, "tools/list")),
    ) == [("initialize-once", "client")]


def test_initialized_is_not_sent_again_during_shutdown():
    dispatcher, _ = client(agreed(1, R4, TOOLS), versions=[R4])
    dispatcher.request("tools/list")
    dispatcher.shutdown()
    with pytest.raises(LocalProtocolError, match="initialized-order"):
        dispatcher.notify("notifications/initialized")


def test_a_request_that_breaks_a_second_rule_still_shows_that_initialized_never_came():
    found = observed(*HANDSHAKE, ("client", request(1, "prompts/list")), ("client", None))
    assert [rule for rule, _ in found] == [
        "send-initialized",
        "negotiated-only",
        "send-initialized",
    ]


def test_cancelling_an_id_that_was_never_used_is_the_callers_mistake():
    dispatcher, _ = client(discovered(1, TOOLS))
    dispatcher.cancel(1)
    with pytest.raises(LocalProtocolError, match="cancel-target"):
        dispatcher.cancel(7)
    assert sent(dispatcher) == []


def test_a_request_cancelled_through_notify_does_not_time_out():
    dispatcher, clock = client(discovered(1, TOOLS))
    dispatcher.notify("notifications/cancelled", {"requestId": dispatcher.request("tools/list")})
    sent(dispatcher)
    clock.now = 1e6
    assert dispatcher.tick() == []
    assert sent(dispatcher) == []


def test_a_client_gone_modern_confirms_an_initialize_result_however_late():
    dispatcher, clock = client_gone_modern_late()
    clock.now = dispatcher.deadline
    dispatcher.tick()
    dispatcher.receive(agreed(2, R4, TOOLS))
    assert sent(dispatcher) == [INITIALIZED]


def test_a_client_that_stopped_waiting_for_initialize_does_not_blame_what_follows_the_result():
    dispatcher, _ = client_gone_modern_late()
    dispatcher.request("tools/list")
    dispatcher.shutdown()
    events = dispatcher.receive(agreed(2, R4, {"logging": {}})) + dispatcher.receive(log("info"))
    assert not [event for event in events if isinstance(event, Violation)]
