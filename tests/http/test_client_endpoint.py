"""The client's side of HTTP with no I/O, on a clock that the test moves."""

import json

import pytest

from mcpfsm import ClientConfig, ClientDispatcher, Closed, Failed, Limits, Method, Response
from mcpfsm.http import Abort, ClientEndpoint, ClientExchange
from tests.http.harness import LEGACY, MODERN

STREAM = {"Content-Type": "text/event-stream"}


class Host:
    """Plays the HTTP library, and keeps what the endpoint has asked for."""

    def __init__(self, **options):
        self.now, self.open, self.sent, self.events, self.aborted = 100.0, [], {}, [], []
        config = ClientConfig("test", "1", {}, **options)
        self.dispatcher = ClientDispatcher(config, clock=lambda: self.now)
        self.endpoint = ClientEndpoint(self.dispatcher, clock=lambda: self.now)
        self.poll()

    def poll(self):
        for item in self.endpoint.poll():
            if isinstance(item, ClientExchange):
                self.open.append(item)
                self.sent[item] = json.loads(item.body or "{}")
            elif isinstance(item, Abort):
                self.open.remove(item.exchange)
                self.aborted.append(item.exchange)
            else:
                self.events.append(item)

    def wait(self, seconds):
        """Poll at each deadline and at no other time, as a host would."""
        end = self.now + seconds
        while (deadline := self.endpoint.deadline) is not None and deadline <= end:
            self.now = max(self.now, deadline)
            self.poll()
        self.now = end

    def request(self, method="tools/list", **options):
        request_id = self.dispatcher.request(method, **options)
        self.poll()
        return request_id

    def reply(self, exchange, status, headers=(), **members):
        self.endpoint.receive_head(exchange, status, headers)
        message = {"jsonrpc": "2.0", "id": self.sent[exchange].get("id"), **members}
        self.endpoint.receive_body(exchange, json.dumps(message).encode() if members else b"")
        self.end(exchange)

    def stream(self, exchange):
        self.endpoint.receive_head(exchange, 200, STREAM)
        self.poll()
        return exchange

    def end(self, exchange, failure=None):
        self.endpoint.end(exchange, failure)
        self.open.remove(exchange)
        self.poll()

    @property
    def doing(self):
        return [self.sent[each].get("method", each.verb) for each in self.open]

    def last(self, kind):
        return [event for event in self.events if isinstance(event, kind)][-1]


def initialized(**options):
    host = Host(versions=[LEGACY], **options)
    result = {"protocolVersion": LEGACY, "capabilities": {"tools": {}}, "serverInfo": {}}
    host.reply(host.open[0], 200, {"mcp-session-id": "s"}, result=result)
    return host


def in_session(**options):
    host = initialized(**options)
    host.reply(host.open[0], 202)
    host.reply(host.open[0], 405)
    return host


def with_stream():
    host = initialized()
    host.reply(host.open[0], 202)
    host.stream(host.open[0])
    return host


def modern():
    host = Host()
    result = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
    host.reply(host.open[0], 200, result=result | {"resultType": "complete"})
    return host


def error(code, message="No."):
    return {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("status", "members", "reason"),
    [
        (400, error(-32020, "Header mismatch"), 'error -32020, "Header mismatch"'),
        (400, error(-32021), 'error -32021, "No."'),
        (200, error(-32021), 'error -32021, "No."'),
        (503, error(-32603, "Draining"), "the server answered HTTP 503: Draining"),
        *((status, {}, f"the server answered HTTP {status}") for status in (429, 502, 503, 504)),
    ],
)
def test_what_is_no_sign_of_an_old_server_ends_the_opening(status, members, reason):
    host = Host()
    host.reply(host.open[0], status, **members)
    assert host.last(Closed).reason == f"server/discover failed: {reason}"
    assert len(host.sent) == 1


@pytest.mark.parametrize(
    ("status", "members"),
    [(400, {}), (400, error(-32000)), (404, error(-32601)), (405, {}), (500, {})],
)
def test_what_an_old_server_answers_leads_to_initialize(status, members):
    host = Host()
    host.reply(host.open[0], status, **members)
    assert host.doing == ["initialize"]
    assert "MCP-Protocol-Version" not in host.open[0].headers


def test_a_late_refusal_of_the_probe_leaves_the_handshake_alone():
    host = Host()
    host.wait(3)
    host.reply(host.open[0], 504)
    assert (host.doing, host.events) == (["initialize"], [])


def test_requests_wait_for_the_confirmation_and_a_second_for_the_stream():
    host = initialized()
    host.request()
    assert host.doing == ["notifications/initialized"]
    host.reply(host.open[0], 202)
    host.wait(0.9)
    assert host.doing == ["GET"]
    host.wait(0.2)
    assert host.doing == ["GET", "tools/list"]
    session = {"Mcp-Session-Id": "s", "MCP-Protocol-Version": LEGACY}
    assert all(each.headers.items() >= session.items() for each in host.open)


def test_a_request_that_is_cancelled_while_it_waits_is_never_sent():
    host = initialized()
    host.dispatcher.cancel(host.request())
    host.poll()
    host.reply(host.open[0], 202)
    host.reply(host.open[0], 405)
    assert host.doing == []


@pytest.mark.parametrize("members", [{}, error(-32001, "Session not found")])
@pytest.mark.parametrize("status", [404, 410])
def test_a_session_that_is_gone_fails_its_requests_as_not_acted_on(status, members):
    host = in_session()
    host.request()
    host.reply(host.open[0], status, **members)
    assert host.last(Failed).detail == ClientEndpoint.EXPIRED
    later = host.request()
    assert (host.last(Failed).id, host.doing, host.endpoint.expired) == (later, [], True)


@pytest.mark.parametrize(("status", "expired"), [(200, False), (503, False), (400, True)])
def test_after_400_a_ping_decides_whether_the_session_is_gone(status, expired):
    host = in_session()
    host.request()
    host.request()
    for exchange in host.open[:]:
        host.reply(exchange, 400, **error(-32000))
        assert host.last(Response).error["code"] == -32000
    host.request()
    assert host.doing == ["ping"]
    heard = len(host.events)
    host.reply(host.open[0], status, result={})
    assert (host.endpoint.expired, host.doing) == (expired, [] if expired else ["tools/list"])
    assert [each.detail for each in host.events[heard:]] == [ClientEndpoint.EXPIRED] * expired


def test_a_ping_that_gets_no_reply_keeps_the_session():
    host = in_session()
    host.request()
    host.reply(host.open[0], 400)
    host.request()
    host.wait(5)
    assert (host.doing, host.endpoint.expired) == (["tools/list"], False)


@pytest.mark.parametrize("status", [400, 404, 410])
def test_a_stream_that_finds_the_session_gone_says_so(status):
    host = with_stream()
    host.end(host.open[0])
    host.wait(2)
    while host.open:
        host.reply(host.open[0], status)
    host.wait(3)
    assert (host.endpoint.stream_expired, host.doing) == (True, [])


def test_a_server_with_no_route_for_get_keeps_its_session():
    host = initialized()
    host.reply(host.open[0], 202)
    host.reply(host.open[0], 404)
    assert (host.doing, host.endpoint.stream_refusal) == (["ping"], None)
    host.reply(host.open[0], 200, result={})
    assert (host.endpoint.expired, host.endpoint.deadline) == (False, None)
    assert host.endpoint.stream_refusal == 404


def test_an_event_that_was_cut_off_is_asked_for_again():
    host = in_session()
    host.request()
    exchange = host.stream(host.open[0])
    host.endpoint.receive_event(exchange, "", id="1", retry=500)
    host.endpoint.receive_event(exchange, '{"jsonrpc": "2', id="2", terminated=False)
    heard = len(host.events)
    host.end(exchange)
    host.wait(0.5)
    assert (host.open[0].headers["Last-Event-ID"], len(host.events)) == ("1", heard)
    host.reply(host.open[0], 404)
    assert "resuming it got HTTP 404" in host.last(Failed).detail  # It must not be sent again.


@pytest.mark.parametrize(
    ("opened", "then"), [(in_session, ["notifications/cancelled"]), (modern, [])]
)
def test_a_request_that_times_out_is_dropped_with_its_body(opened, then):
    host = opened()
    host.request(timeout=2)
    [exchange] = host.open
    host.wait(2)
    assert (host.aborted, exchange.body, host.doing) == ([exchange], b"", then)
    host.wait(60)
    assert (host.doing, host.endpoint.deadline) == ([], None)


def test_a_stream_that_stays_open_after_its_answer_is_closed():
    host = in_session()
    answer = {"jsonrpc": "2.0", "id": host.request(), "result": {"tools": []}}
    host.endpoint.receive_event(host.stream(host.open[0]), json.dumps(answer))
    host.poll()
    assert host.doing == ["tools/list"]
    host.wait(1)
    assert host.doing == []


def test_pings_take_turns_on_16_connections_and_pause_only_their_own_stream():
    host = with_stream()
    host.request()
    pinging, other = host.open[0], host.stream(host.open[1])
    pings = 0
    while not host.endpoint.should_pause(pinging):
        pings += 1
        ping = {"jsonrpc": "2.0", "id": pings, "method": "ping"}
        host.endpoint.receive_event(pinging, json.dumps(ping))
        host.poll()
    assert (pings, len(host.open), host.endpoint.should_pause(other)) == (16 + 256, 2 + 16, False)
    while host.open[2:]:
        host.reply(host.open[2], 202)
    assert [each["id"] for each in host.sent.values() if "result" in each] == [*range(1, pings + 1)]
    assert not host.endpoint.should_pause(pinging)


def test_notifications_for_a_server_that_takes_none_are_bounded(caplog):
    note = Method("notifications/example")
    host = initialized(limits=Limits(message_bytes=2000), methods=[note])
    for _ in range(10):
        host.dispatcher.notify("notifications/example", {})
    host.poll()
    host.reply(host.open[0], 202)
    host.reply(host.open[0], 405)
    assert (len(host.open), len(caplog.messages)) == (4, 6)


@pytest.mark.parametrize("replies", [True, False])
def test_closing_sends_what_is_owed_and_then_deletes_the_session(replies):
    host = with_stream()
    host.dispatcher.cancel(host.request())
    host.dispatcher.shutdown()
    host.endpoint.close()
    host.poll()
    for doing, seconds in ((["GET", "notifications/cancelled"], 1), (["DELETE"], 2)):
        assert (host.doing, host.endpoint.is_closed) == (doing, False)
        if replies:
            host.reply(host.open[-1], 202)
        else:
            host.wait(seconds)
    assert (host.doing, host.endpoint.is_closed, host.endpoint.deadline) == ([], True, None)


def test_a_batch_from_the_server_is_answered_in_one_post():
    host = Host(versions=["2025-03-26"])
    result = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": {}}
    host.reply(host.open[0], 200, result=result)
    host.reply(host.open[0], 202)
    stream = host.stream(host.open[0])
    pings = [{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in (1, "b")]
    host.endpoint.receive_event(stream, json.dumps(pings))
    host.poll()
    assert host.sent[host.open[-1]] == [
        {"jsonrpc": "2.0", "id": id, "result": {}} for id in (1, "b")
    ]
