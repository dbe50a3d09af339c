"""Over HTTP, messages on different streams change places, and that is nobody's fault."""

import json

import pytest

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Observer,
    Request,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from mcpfsm.http import ClientEndpoint, ClientExchange
from tests.wire import (
    INITIALIZED,
    R4,
    TASK,
    TASKS,
    agreed,
    cancel,
    initialize,
    log,
    modern,
    note,
    progress,
    request,
    result,
    sent,
)

DECLARED = {"tools": {}, "logging": {}, "resources": {"subscribe": True}, **TASKS}
CALL = "tools/call", {"name": "tool"}
WORKING = {**TASK, "ttl": 1}

#: The client's request, whose id is 2, then what comes on its stream, and what comes late.
LATE = {
    "progress-stops": (CALL, result(2, content=[]), progress(2, 1)),
    "progress-increases": (CALL, progress(2, 2), progress(2, 1)),
    "log-threshold": (("logging/setLevel", {"level": "error"}), result(2), log("info")),
    "updated-subscribed": (
        ("resources/unsubscribe", {"uri": "a://b"}),
        result(2),
        note("notifications/resources/updated", uri="a://b"),
    ),
    "task-states": (
        ("tasks/get", {"taskId": "k"}),
        result(2, **{**WORKING, "status": "completed"}),
        note("notifications/tasks/status", **WORKING),
    ),
    "cancel-target": (CALL, log("info"), cancel(7)),
}


def open_client():
    client = ClientDispatcher(ClientConfig("client", "1", {"roots": {}}, versions=[R4]))
    client.receive(agreed(1, capabilities=DECLARED))
    client.data_to_send()
    return client


def charges(events):
    return [event.rule for event in events if isinstance(event, Violation)]


def charges_for(call, first, second, first_stream, second_stream):
    client = open_client()
    client.request(*call, progress=True)
    assert charges(client.receive(first, exchange=first_stream)) == []
    return charges(client.receive(second, exchange=second_stream))


@pytest.mark.parametrize("rule", LATE)
def test_what_is_a_fault_on_one_channel_is_none_on_two_streams(rule):
    assert charges_for(*LATE[rule], None, None) == [rule]
    assert charges_for(*LATE[rule], "POST", "GET") == []


@pytest.mark.parametrize("rule", ["progress-stops", "progress-increases"])
def test_one_stream_keeps_its_order(rule):
    assert charges_for(*LATE[rule], "POST", "POST") == [rule]


@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [
        (progress(2, 1), progress(2, 1), "progress-increases"),
        (request(7, "roots/list"), cancel("7"), "cancel-target"),
        (log("info"), cancel(None), "cancel-target"),
    ],
)
def test_what_no_order_explains_is_a_fault_on_any_stream(first, second, rule):
    assert charges_for(CALL, first, second, "POST", "GET") == [rule]


def test_no_order_explains_two_final_statuses():
    call, completed, _ = LATE["task-states"]
    failed = note("notifications/tasks/status", **{**WORKING, "status": "failed"})
    assert charges_for(call, completed, failed, "POST", "GET") == ["task-states"]


def test_a_2026_request_has_one_stream_so_its_progress_keeps_its_order():
    observer = Observer(midway=False)
    observer.observe("client", modern(1, "tools/call", meta={"progressToken": 1}), exchange="a")
    observer.observe("server", progress(1, 2), exchange="a")
    [found] = observer.observe("server", progress(1, 1), exchange="b")
    assert (found.rule, found.level) == ("progress-increases", "must")


@pytest.mark.parametrize("earlier_pings", [0, 2100], ids=["all remembered", "some forgotten"])
def test_a_question_that_its_cancel_overtook_is_not_asked(earlier_pings):
    client = open_client()
    for number in range(earlier_pings):
        client.receive(request(f"ping {number}", "ping"))
    client.data_to_send()
    assert client.receive(cancel(7), exchange="GET") == []
    assert client.receive(request(7, "roots/list"), exchange="POST") == []
    assert (sent(client), client.in_flight) == ([], 0)
    [next_question] = client.receive(request(8, "roots/list"), exchange="POST")
    assert isinstance(next_question, Request)


def test_the_http_client_tells_its_streams_apart():
    dispatcher = ClientDispatcher(ClientConfig("client", "1", {"roots": {}}, versions=[R4]))
    endpoint = ClientEndpoint(dispatcher)

    def reply_to_next(status, content_type):
        [exchange] = [each for each in endpoint.poll() if isinstance(each, ClientExchange)]
        headers = {"content-type": content_type, "mcp-session-id": "s"}
        endpoint.receive_head(exchange, status, headers)
        return exchange

    opening = reply_to_next(200, "application/json")
    endpoint.receive_body(opening, json.dumps(agreed(1, capabilities=DECLARED)).encode())
    endpoint.end(opening)
    endpoint.end(reply_to_next(202, ""))
    get = reply_to_next(200, "text/event-stream")
    dispatcher.request(*CALL)
    post = reply_to_next(200, "text/event-stream")
    assert (get.verb, post.verb) == ("GET", "POST")
    endpoint.receive_event(get, json.dumps(cancel(7)))
    endpoint.receive_event(post, json.dumps(request(7, "roots/list")))
    endpoint.receive_event(post, json.dumps(request(8, "roots/list")))
    assert [(type(event), event.id) for event in endpoint.poll()] == [(Request, 8)]


def test_on_one_channel_a_stray_cancel_does_not_withdraw_a_later_question():
    client = open_client()
    client.receive(cancel(7))
    [question] = client.receive(request(7, "roots/list"))
    assert isinstance(question, Request)


def test_early_cancels_are_remembered_up_to_a_bound():
    client = open_client()
    for number in range(65):
        client.receive(cancel(number), exchange="GET")
    assert client.receive(request(1, "roots/list"), exchange="POST") == []
    assert len(client.receive(request(0, "roots/list"), exchange="POST")) == 1


def test_a_server_does_not_blame_a_client_whose_posts_change_places():
    server = ServerDispatcher(ServerConfig("server", "1", DECLARED))
    server.receive(initialize(capabilities={"roots": {}}), exchange=1)
    server.receive(INITIALIZED, exchange=2)
    asked = server.request("roots/list", progress=True)
    posts = cancel(5), progress(asked, 2), progress(asked, 1), result(asked), progress(asked, 3)
    for number, post in enumerate(posts, 3):
        assert charges(server.receive(post, exchange=number)) == []


@pytest.mark.parametrize(("exchange", "level"), [(None, "must"), (3, "advice")])
def test_an_observer_advises_of_what_may_have_changed_places(exchange, level):
    observer = Observer(midway=False)
    for sender, message in ("client", initialize()), ("server", agreed()), ("client", INITIALIZED):
        observer.observe(sender, message)
    [violation] = observer.observe("server", cancel(7), exchange=exchange)
    assert (violation.rule, violation.level) == ("cancel-target", level)
