import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfsm import ClientConfig, ClientDispatcher, Limits, Observer, ServerConfig, ServerDispatcher
from mcpfsm.core.methods import METHODS
from tests.wire import INITIALIZED, IO, R2, R5, initialize, lines, modern, request, result, sent

PING = lines(request("next", "ping"))


def server(**limits):
    return ServerDispatcher(ServerConfig("s", "1", {"tools": {}}, limits=Limits(**limits)))


def outcomes(dispatcher, *chunks):
    for chunk in chunks:
        dispatcher.receive(chunk)
    return [(m.get("id", "no id"), m.get("error", {}).get("code")) for m in sent(dispatcher)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"hello", [("no id", -32700)]),
        (b"\xff\xfe", [("no id", -32700)]),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"x":NaN}}', [("no id", -32700)]),
        (b'{"jsonrpc":"2.0","id":' + b"9" * 5000 + b',"method":"ping"}', [("no id", -32700)]),
        (b"null", [("no id", -32600)]),
        (b'"text"', [("no id", -32600)]),
        (b"{}", [("no id", -32600)]),
        (b'{"id":1}', [(1, -32600)]),
        (b'{"id":"a","method":"ping"}', [("a", -32600)]),
        (b'{"jsonrpc":"2.0","id":0,"method":5}', [(0, -32600)]),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":"x"}', [(1, -32600)]),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', [("no id", -32600)]),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', [("no id", -32600)]),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', [("no id", -32600)]),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":null}', [(1, None)]),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', [(1, None)]),
        (b'{"jsonrpc":"2.0","method":"nope"}', []),
        (b'{"method":"notifications/initialized","params":5}', []),
        (b'{"jsonrpc":"2.0","id":9,"result":{}}', []),
        (b'{"id":9,"result":5}', []),
        (b'{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":""}}', []),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_each_bad_line_gets_its_due_and_the_next_is_served(line, expected):
    assert outcomes(server(), line + b"\n" + PING) == [*expected, ("next", None)]


@pytest.mark.parametrize("id", [0, "", "1", -1, 1.0, 2**53 + 1, "\u2028", "\ud83d"], ids=ascii)
def test_ids_come_back_exactly(id):
    dispatcher = server()
    dispatcher.receive(lines(request(id, "ping")))
    assert sent(dispatcher) == [result(id)]


@given(st.data())
def test_bom_crlf_blank_lines_and_chunking_change_nothing(data):
    ping = json.dumps(request("é\u2028", "ping"), ensure_ascii=False)
    stream = f"\ufeff{ping}\r\n\r\n \n\n{json.dumps(request(2, 'ping'))}".encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    dispatcher = server()
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        dispatcher.receive(stream[start:end])
    dispatcher.receive_eof()
    assert sent(dispatcher) == [result("é\u2028"), result(2)]


def test_an_endless_line_is_refused_before_it_ends():
    dispatcher = server(message_bytes=100)
    start = b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"x":"' + b"a" * 100
    assert outcomes(dispatcher, start) == [(7, -32600)]
    assert outcomes(dispatcher, b"a" * 500, b'"}}\n' + PING) == [("next", None)]


def test_the_size_limit_is_exact():
    assert outcomes(server(message_bytes=len(PING) - 1), PING) == [("next", None)]
    assert outcomes(server(message_bytes=len(PING) - 2), PING) == [("next", -32600)]


@pytest.mark.parametrize(("depth", "code"), [(128, None), (129, -32600), (100_000, -32600)])
def test_nesting_is_limited(depth, code):
    nested = b"[" * (depth - 2) + b"]" * (depth - 2)
    line = b'{"jsonrpc":"2.0","method":"ping","params":{"x":%b},"id":1}\n' % nested
    assert outcomes(server(), line, PING) == [(1, code), ("next", None)]


def test_brackets_in_a_string_are_no_nesting():
    assert outcomes(server(), lines(request(1, "ping", x="[" * 999))) == [(1, None)]


def test_requests_in_flight_are_limited():
    dispatcher = server()
    calls = dispatcher.receive(lines(*(modern(n, "tools/call") for n in range(1024))))
    assert outcomes(dispatcher, modern("over", "tools/call")) == [("over", -32603)]
    dispatcher.respond(calls[0], {})
    assert outcomes(dispatcher, PING) == [(0, None), ("next", None)]


def test_subscriptions_are_limited():
    offered = {"resources": {"subscribe": True}}
    dispatcher = ServerDispatcher(ServerConfig("s", "1", offered, limits=Limits(subscriptions=1)))
    dispatcher.receive(lines(initialize(), INITIALIZED))
    dispatcher.respond(*dispatcher.receive(request(1, "resources/subscribe", uri="a")), {})
    assert outcomes(dispatcher, request(2, "resources/subscribe", uri="b"))[-1] == (2, -32603)


@pytest.mark.parametrize("build", [request, modern])
def test_any_method_with_an_id_is_answered_or_handed_over(build):
    for method in METHODS:
        dispatcher = server()
        dispatcher.receive(lines(initialize(), INITIALIZED))
        dispatcher.data_to_send()
        dispatcher.receive(build(1, method))
        assert dispatcher.in_flight or [answer["id"] for answer in sent(dispatcher)] == [1]


KEYS = st.sampled_from(
    [
        "_meta",
        "progressToken",
        "progress",
        "requestId",
        "level",
        "uri",
        "protocolVersion",
        "capabilities",
        "clientInfo",
        "serverInfo",
        "notifications",
        "resourceSubscriptions",
        "resultType",
        "inputRequests",
        "method",
        "params",
        "code",
        "message",
        "data",
        "supported",
        "supportedVersions",
        "task",
        "mode",
    ]
    + [IO + key for key in ("protocolVersion", "clientCapabilities", "logLevel", "subscriptionId")]
)
ATOMS = st.sampled_from([None, True, 0, 1, 2, 1.5, -32022, "", "info", "input_required", R2, R5])
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8
)
BODIES = st.dictionaries(KEYS, VALUES, max_size=4)
MESSAGES = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")},
    optional={"id": ATOMS, "method": st.sampled_from(sorted(METHODS)), "params": BODIES},
) | st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0"), "id": ATOMS}, optional={"result": BODIES, "error": BODIES}
)


@given(st.booleans(), st.lists(st.tuples(st.booleans(), MESSAGES | st.lists(MESSAGES) | VALUES)))
def test_a_peers_mistake_never_raises(opened, messages):
    dispatchers = [server(), ClientDispatcher(ClientConfig("c", "1"))]
    observer = Observer(midway=not opened)
    if opened:
        dispatchers[0].receive(lines(initialize(0, R2), INITIALIZED))
    for from_client, message in messages:
        observer.observe("client" if from_client else "server", lines(message))
        for dispatcher in dispatchers:
            dispatcher.receive(lines(message))
    for dispatcher in dispatchers:
        dispatcher.shutdown(drain=0)
        assert dispatcher.state == "CLOSED"
