"""What each release stored opens whole. `write_stored.py` shows how it wrote each file."""

import asyncio
import json
import shutil

import pytest

from mcpfsm import ServerDispatcher, trace
from mcpfsm.aio import RpcError
from mcpfsm.verify import replay

from . import shop, support
from .support import RELEASES, STORED, message, order, post, shop_app, stored

SNAPSHOTS = {release: stored(release, "snapshots.json") for release in RELEASES}
SESSIONS = [(release, version) for release in RELEASES for version in SNAPSHOTS[release]]
#: The first release had no `session.data`.
SESSION_DATA = {"e4e219f": {}, "2e91141": {"basket": ["thé"]}}

each_release = pytest.mark.parametrize("release", RELEASES)
needs_redis = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


def restore(release, version, state):
    text = SNAPSHOTS[release][version][state]
    dispatcher = ServerDispatcher.restore(shop.make_server().config, text)
    assert dispatcher.state.name == state
    return dispatcher


def assert_remembers_the_session(dispatcher, release, version):
    assert dispatcher.session.data == SESSION_DATA[release]
    agreement = dispatcher.agreement
    assert (agreement.version, agreement.instructions) == (version, "Buy things.")
    assert agreement.client_info == shop.CLIENT_INFO
    assert agreement.client_capabilities == shop.CAPABILITIES
    assert agreement.server_info == {"name": "shop", "version": "1.0"}
    assert agreement.server_capabilities == dispatcher.config.capabilities
    dispatcher.log("info", "minor")
    dispatcher.log("error", "grave")
    dispatcher.notify("notifications/resources/updated", {"uri": shop.URI})
    for check in dispatcher.tick():  # Whether the subscriber may read the resource.
        dispatcher.respond(check, {})
    assert [json.loads(line)["params"] for line in dispatcher.data_to_send().splitlines()] == [
        {"level": "error", "data": "grave"},
        {"uri": shop.URI},
    ]


@pytest.mark.parametrize(("release", "version"), SESSIONS)
def test_snapshot_of_a_ready_session(release, version):
    dispatcher = restore(release, version, "READY")
    assert_remembers_the_session(dispatcher, release, version)
    assert dispatcher.request("ping") > SNAPSHOTS[release][version]["last id"]


@pytest.mark.parametrize(("release", "version"), SESSIONS)
@pytest.mark.parametrize(("state", "step"), [("DISCONNECTED", 0), ("INITIALIZING", 1)])
def test_snapshot_during_the_handshake(release, version, state, step):
    dispatcher = restore(release, version, state)
    for each in support.opening(version)[step:2]:
        dispatcher.receive(each)
    assert (dispatcher.state.name, dispatcher.agreement.version) == ("READY", version)


@each_release
@pytest.mark.parametrize("name", ["stdio", "http"])
def test_trace(release, name):
    path = STORED / release / f"{name}.jsonl"
    records = list(trace.read(path))
    written = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record.to_json() for record in records] == written
    report, released = trace.check(records), stored(release, f"check-{name}.json")
    assert (report.messages, report.connections) == (released["messages"], released["connections"])
    assert [(f.violation.rule, f.violation.by, f.violation.line) for f in report.findings] == [
        (finding["rule"], finding["by"], finding["line"]) for finding in released["findings"]
    ]


@each_release
def test_trace_of_a_finding(release):
    report = replay(shop.connect_faulty, STORED / release / "answer-once.jsonl")
    assert [finding.rule for finding in report.findings] == ["answer-once"]


def test_baseline():
    folder = STORED / "2e91141"
    finding, baseline = folder / "answer-once.jsonl", folder / "baseline.json"
    report = replay(shop.connect_faulty, finding, baseline=baseline)
    assert (report.findings, [known.rule for known in report.known]) == ([], ["answer-once"])


@pytest.mark.parametrize("side", [0, 1], ids=["server", "client"])
def test_baseline_with_an_error_to_ping(side, monkeypatch):
    monkeypatch.setenv("CLIENT_TIMEOUT", "60")
    report = shop.ping_reports()[side](baseline=STORED / "2e91141" / "baseline-ping.json")
    assert (report.findings, [known.rule for known in report.known]) == ([], ["ping-reply"])


@needs_redis
@each_release
def test_redis_sessions(release):
    released = stored(release, "redis.json")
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
        support.load_keys(client, released)
        asyncio.run(serve(url))
        for key in [key for key in released["strings"] if ":session:" in key]:
            dispatcher = ServerDispatcher.restore(shop.make_server().config, client.get(key))
            assert_remembers_the_session(dispatcher, release, shop.VERSION)


async def assert_task_goes_on(server, saved):
    async with support.task_client(server, saved["version"], "someone else") as stranger:
        with pytest.raises(RpcError):
            await stranger.find_task(saved["id"])
    async with support.task_client(server, saved["version"], saved["user"]) as client:
        shown = await client.request("tasks/get", {"taskId": saved["id"]})
        if saved["tool"] in ("working", "input_required"):
            assert shown["status"] == "failed", "its worker is gone"
            return
        assert saved["shown"].items() <= shown.items()
        if saved["tool"] == "handed over":
            assert await server.finish_task(saved["id"], shop.RECEIPT)
        task = await client.find_task(saved["id"])
        if saved["tool"] == "failed":
            with pytest.raises(RpcError) as raised:
                await task.result()
            assert (raised.value.code, raised.value.data) == (1234, {"left": 0})
        elif saved["tool"] != "cancelled":
            assert (await task.result())["content"] == shop.RECEIPT["content"]


@needs_redis
def test_redis_tasks():
    """The tasks were stored with the longest ttl allowed, and expire at the end of 2036."""
    released = stored("2e91141", "tasks.json")
    for fields in released["hashes"].values():
        if "lease" in fields:
            fields["lease"] = "1"  # Long lapsed, whatever this machine's clock says.

    async def serve(url):
        server = shop.make_task_server(url)
        async with server.running():
            for saved in released["tasks"]:
                await assert_task_goes_on(server, saved)
            async with support.task_client(server, shop.VERSION, "zoë") as client:
                listed = (await client.request("tasks/list"))["tasks"]
        owned = {saved["id"] for saved in released["tasks"] if saved["user"] == "zoë"}
        assert {task["taskId"] for task in listed} == owned

    with support.redis_server() as (url, client):
        support.load_keys(client, released)
        asyncio.run(serve(url))


@each_release
@pytest.mark.parametrize("user", [None, "zoë"], ids=["nobody", "named"])
def test_request_state(release, user):
    state = dict(stored(release, "request-states.json"))[user]
    second = {"second": {"roots": []}}

    async def retry(user):
        async with shop_app() as app:
            return await order(app, user, requestState=state, inputResponses=second)

    answers = asyncio.run(retry(user))["result"]["structuredContent"]
    assert answers == {"first": {"roots": [{"uri": "file:///first"}]}, **second}
    assert asyncio.run(retry("someone else"))["error"]["code"] == -32602
