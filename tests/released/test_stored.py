"""What release e4e219f stored opens whole. `write_stored.py` shows how it wrote each file."""

import asyncio
import json
import shutil

import pytest

from mcpfsm import ServerDispatcher, trace
from mcpfsm.verify import replay

from . import shop, support
from .support import STORED, message, order, post, shop_app, stored

SNAPSHOTS = stored("snapshots.json")


def restore(version, state):
    dispatcher = ServerDispatcher.restore(shop.make_server().config, SNAPSHOTS[version][state])
    assert dispatcher.state.name == state
    return dispatcher


def assert_remembers_the_session(dispatcher, version):
    agreement = dispatcher.agreement
    assert (agreement.version, agreement.instructions) == (version, "Buy things.")
    assert agreement.client_info == shop.CLIENT_INFO
    assert agreement.client_capabilities == shop.CAPABILITIES
    assert agreement.server_info == {"name": "shop", "version": "1.0"}
    assert agreement.server_capabilities == dispatcher.config.capabilities
    dispatcher.log("info", "minor")
    dispatcher.log("error", "grave")
    dispatcher.notify("notifications/resources/updated", {"uri": shop.URI})
    assert [json.loads(line)["params"] for line in dispatcher.data_to_send().splitlines()] == [
        {"level": "error", "data": "grave"},
        {"uri": shop.URI},
    ]


@pytest.mark.parametrize("version", SNAPSHOTS)
def test_snapshot_of_a_ready_session(version):
    dispatcher = restore(version, "READY")
    assert_remembers_the_session(dispatcher, version)
    assert dispatcher.request("ping") > SNAPSHOTS[version]["last id"]


@pytest.mark.parametrize("version", SNAPSHOTS)
@pytest.mark.parametrize(("state", "step"), [("DISCONNECTED", 0), ("INITIALIZING", 1)])
def test_snapshot_during_the_handshake(version, state, step):
    dispatcher = restore(version, state)
    for each in support.opening(version)[step:2]:
        dispatcher.receive(each)
    assert (dispatcher.state.name, dispatcher.agreement.version) == ("READY", version)


@pytest.mark.parametrize("name", ["stdio", "http"])
def test_trace(name):
    path = STORED / f"{name}.jsonl"
    records = list(trace.read(path))
    written = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record.to_json() for record in records] == written
    report, released = trace.check(records), stored(f"check-{name}.json")
    assert (report.messages, report.connections) == (released["messages"], released["connections"])
    assert [(f.violation.rule, f.violation.by, f.violation.line) for f in report.findings] == [
        (finding["rule"], finding["by"], finding["line"]) for finding in released["findings"]
    ]


def test_trace_of_a_finding():
    report = replay(shop.connect_faulty, STORED / "answer-once.jsonl")
    assert [finding.rule for finding in report.findings] == ["answer-once"]


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_redis_sessions():
    released = stored("redis.json")
    who = message("tools/call", {"name": "who"}, id=9)

    async def serve(url):
        async with shop_app(redis=url, max_sessions=2) as app:
            assert (await post(app, support.opening()[0]))[0] == 503, "both count as sessions"
            for user, headers in released["sessions"]:
                assert (await post(app, who, headers, "someone else"))[0] == 404
                status, _, (log, response) = await post(app, who, headers, user)
                assert (status, log["params"]["data"]) == (200, "grave")
                assert response["result"]["structuredContent"] == {
                    "method": "tools/call",
                    "version": shop.VERSION,
                    "client_capabilities": shop.CAPABILITIES,
                    "client_info": shop.CLIENT_INFO,
                    "principal": user,
                }

    with support.redis_server() as (url, client):
        client.mset(released["strings"])
        for key, members in released["sorted sets"].items():
            client.zadd(key, members)
        asyncio.run(serve(url))
        for key in released["strings"]:
            dispatcher = ServerDispatcher.restore(shop.make_server().config, client.get(key))
            assert_remembers_the_session(dispatcher, shop.VERSION)


@pytest.mark.parametrize(("user", "state"), stored("request-states.json"), ids=["nobody", "named"])
def test_request_state(user, state):
    second = {"second": {"roots": []}}

    async def retry(user):
        async with shop_app() as app:
            return await order(app, user, requestState=state, inputResponses=second)

    answers = asyncio.run(retry(user))["result"]["structuredContent"]
    assert answers == {"first": {"roots": [{"uri": "file:///first"}]}, **second}
    assert asyncio.run(retry("someone else"))["error"]["code"] == -32602
