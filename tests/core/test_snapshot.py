import json

import pytest

from mcpfsm import Request, ServerConfig, ServerDispatcher, SnapshotError
from tests.wire import INITIALIZED, R3, R4, initialize, lines, note, request, sent

CONFIG = ServerConfig("s", "1", {"tools": {}, "logging": {}, "resources": {"subscribe": True}})
# As format 1 was released. Never edit this: it stands for what users have stored.
FORMAT_1 = (
    '{"format":1,"state":"READY","offer":{"protocolVersion":"2025-06-18","capabilities":'
    '{"roots":{}},"clientInfo":{"name":"peer","version":"1"}},"answer":{"protocolVersion":'
    '"2025-06-18","capabilities":{"tools":{},"logging":{},"resources":{"subscribe":true}},'
    '"serverInfo":{"name":"s","version":"1"}},"logLevel":"error","subscriptions":["a://b"],'
    '"lastId":1}'
)


def lived():
    dispatcher = ServerDispatcher(CONFIG)
    dispatcher.receive(lines(initialize(0, R3, {"roots": {}}), INITIALIZED))
    dispatcher.receive(request(1, "logging/setLevel", level="error"))
    dispatcher.respond(*dispatcher.receive(request(2, "resources/subscribe", uri="a://b")), {})
    dispatcher.request("roots/list")
    return dispatcher


@pytest.mark.parametrize(
    "text",
    [lived().snapshot(), FORMAT_1, FORMAT_1.encode("utf-8-sig"), f"\ufeff{FORMAT_1}\r\n"],
    ids=["today", "format 1", "bytes", "saved on Windows"],
)
def test_a_session_goes_on_where_it_was(text):
    dispatcher = ServerDispatcher.restore(CONFIG, text)
    assert (dispatcher.state, dispatcher.agreement) == ("READY", lived().agreement)
    assert isinstance(dispatcher.receive(request(3, "tools/list"))[0], Request)
    dispatcher.log("info", "too quiet")
    dispatcher.notify("notifications/resources/updated", {"uri": "a://b"})
    assert sent(dispatcher) == [note("notifications/resources/updated", uri="a://b")]
    assert dispatcher.request("roots/list") == 2


def test_half_a_handshake_stays_half():
    dispatcher = ServerDispatcher(CONFIG)
    dispatcher.receive(initialize())
    restored = ServerDispatcher.restore(CONFIG, dispatcher.snapshot())
    assert [event.rule for event in restored.receive(request(1, "tools/list"))] == [
        "send-initialized"
    ]
    restored.receive(INITIALIZED)
    assert restored.state == "READY"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format 2"),
        ({"state": []}, "state"),
        ({"offer": None}, "offer"),
        ({"answer": None}, "answer"),
        ({"logLevel": {}}, "logLevel"),
        ({"subscriptions": [1]}, "subscriptions"),
    ],
)
def test_damage_is_named(change, cause):
    with pytest.raises(SnapshotError, match=cause):
        ServerDispatcher.restore(CONFIG, json.dumps(json.loads(FORMAT_1) | change))


@pytest.mark.parametrize("text", ["", "[]", "{}", b"\xff", "[" * 100_000], ids=len)
def test_what_is_no_snapshot_is_refused(text):
    with pytest.raises(SnapshotError):
        ServerDispatcher.restore(CONFIG, text)


def test_a_version_that_is_no_longer_served_is_refused():
    with pytest.raises(SnapshotError, match=R3):
        ServerDispatcher.restore(ServerConfig("s", "1", versions=[R4]), FORMAT_1)
