"""Two worker processes on a real Redis."""

import asyncio
import json
import os
import signal
from contextlib import ExitStack, asynccontextmanager

import httpx2
import pytest

from tests.http.harness import (
    INITIALIZED,
    UPDATED,
    call,
    cancel,
    in_modern_form,
    initialize,
    real,
    request,
    serving,
    with_progress,
)
from tests.http.processes import serve
from tests.http.redis_server import Redis, Relay, needs_redis

pytestmark = needs_redis
PING = request("ping")


class Deployment(Redis):
    def worker(self):
        return self._stack.enter_context(serve("tests.http.harness", "--redis", self.url))


@pytest.fixture
def store(tmp_path):
    with ExitStack() as stack:
        yield Deployment(tmp_path, stack)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as stack:
        store = Deployment(tmp_path_factory.mktemp("redis"), stack)
        yield store.worker(), store.worker()


def http_client():
    return httpx2.AsyncClient(timeout=30, verify=False)  # Or each would load the certificates.


async def post(worker, message, headers=None):
    async with http_client() as http:
        return await http.post(worker.url, json=message, headers=headers)


@asynccontextmanager
async def stream(worker, message, headers):
    """The messages in reply to a POST, or to a GET if there is no message."""
    verb = "POST" if message else "GET"
    async with (
        http_client() as http,
        http.stream(verb, worker.url, json=message, headers=headers) as response,
    ):
        yield (json.loads(event.data) async for event in httpx2.EventSource(response))


async def open_session(first, second=None):
    session = {"mcp-session-id": (await post(first, initialize())).headers["mcp-session-id"]}
    if second:
        assert (await post(second, INITIALIZED, session)).status_code == 202
    return session


@real
async def test_a_cancel_and_an_answer_reach_the_worker_that_holds_the_call(pair):
    a, b = pair
    session = await open_session(a, b)
    async with stream(a, with_progress(call("hold", steps=1)), session) as messages:
        await post(b, cancel(1), session)
        assert [each["method"] async for each in messages] == ["notifications/progress"]
    async with stream(a, call("ask", id=2), session) as messages:
        answer = {"jsonrpc": "2.0", "id": (await anext(messages))["id"], "result": {"roots": []}}
        assert (await post(b, answer, session)).status_code == 202
        assert (await anext(messages))["result"]["structuredContent"] == {"where": {"roots": []}}


@real
async def test_updates_on_two_workers_at_once_all_last_and_reach_every_stream(pair):
    a, b = pair
    session, uris = await open_session(a, b), [f"a:{n}" for n in range(12)]
    listen = request("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})
    async with stream(a, None, session) as old, stream(a, *in_modern_form(listen)) as new:
        await anext(new)
        await asyncio.gather(
            *(
                post(pair[n % 2], request("resources/subscribe", {"uri": uri}, n), session)
                for n, uri in enumerate(uris)
            )
        )
        for uri in uris:
            await post(b, *in_modern_form(call("announce", uri=uri)))
            for messages in (old, new):
                change = await anext(messages)
                assert (change["method"], change["params"]["uri"]) == (UPDATED, uri)
        assert httpx2.delete(b.url, headers=session).status_code == 204
        assert [each async for each in old] == []
    assert (await post(a, PING, session)).status_code == 404


@real
async def test_any_worker_takes_a_retry_with_no_key(pair):
    a, b = pair
    state = (await post(a, *in_modern_form(call("ask")))).json()["result"]["requestState"]
    retry = {"name": "ask", "requestState": state, "inputResponses": {"where": {}}}
    reply = await post(b, *in_modern_form(request("tools/call", retry)))
    assert reply.json()["result"]["resultType"] == "complete"


@pytest.mark.slow
@real
async def test_a_session_outlives_its_workers_and_a_restart_of_redis(store):
    a, b = store.worker(), store.worker()
    session = await open_session(a, a)
    await post(a, request("resources/subscribe", {"uri": "a:1"}), session)
    assert session["mcp-session-id"] not in str(store.ask("KEYS", "*"))
    async with stream(a, with_progress(call("hold", steps=1)), session):
        a.process.kill()
    a = store.worker()

    async with stream(b, None, session) as changes:
        store.stop()
        for message, headers in (
            (PING, session),
            (PING, {"mcp-session-id": "x"}),
            (initialize(), {}),
        ):
            reply = await post(b, message, headers)
            assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
        assert (await post(b, *in_modern_form(call("echo")))).status_code == 200
        store.start()
        assert (await post(a, call("announce", uri="a:1"), session)).status_code == 200
        assert (await anext(changes))["params"]["uri"] == "a:1"
        b.process.terminate()
        assert [each async for each in changes] == []
    assert b.process.wait() == 0
    assert (await post(a, call("echo"), session)).json()["result"]
    assert "Traceback" not in a.stderr + b.stderr


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def post_until_taken(web, message, session):
    while (reply := await web.post(message, session)).status == 503:
        await asyncio.sleep(0.01)
    return reply


@real
async def test_an_answer_that_got_202_reaches_a_worker_that_was_still_reconnecting(store):
    async with (
        Relay(store.port).serving() as relay,
        serving(redis=relay.url) as a,
        serving(redis=store.url) as b,
    ):
        session = await a.open()
        asking = a.post(call("ask"), session)
        await eventually(lambda: asking.messages)
        answer = {"jsonrpc": "2.0", "id": asking.messages[0]["id"], "result": {"roots": []}}
        relay.cut()
        store.stop()
        assert (await b.post(answer, session)).status == 503
        store.start()
        assert (await post_until_taken(b, answer, session)).status == 202
        relay.port = store.port
        await eventually(lambda: asking.complete)
        assert asking.result["structuredContent"] == {"where": {"roots": []}}


@pytest.mark.slow
@real
async def test_a_large_answer_that_is_not_ascii_reaches_the_other_worker(store, caplog):
    roots = {"roots": [{"uri": "file:///", "name": "é" * 6_300_000}]}
    async with serving(redis=store.url) as a, serving(redis=store.url) as b:
        session = await a.open()
        asking = a.post(call("ask"), session)
        await eventually(lambda: asking.messages)
        answer = {"jsonrpc": "2.0", "id": asking.messages[0]["id"], "result": roots}
        reply = await b.post(json.dumps(answer, ensure_ascii=False).encode(), session)
        assert reply.status == 202
        await eventually(lambda: asking.complete)
        assert asking.result["structuredContent"] == {"where": roots}
    assert "Redis is failing" not in caplog.text


@pytest.mark.slow
@real
async def test_the_last_of_a_burst_of_announcements_reaches_the_other_worker(store):
    listen = request("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a:0"]}})
    async with serving(redis=store.url) as a, serving(redis=store.url) as b:
        listening = a.modern(listen)
        await eventually(lambda: listening.messages)
        for n in reversed(range(15_000)):
            b.tools.server.announce(UPDATED, {"uri": f"a:{n}"})
        await eventually(lambda: UPDATED in listening.methods)
        assert not listening.complete


@real
async def test_streams_end_when_redis_has_lost_announcements(store):
    listen = request("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a:0"]}})
    async with serving(redis=store.url) as a, serving(redis=store.url) as b:
        streams = a.modern(listen), a.send("GET", headers=await a.open())
        await eventually(lambda: all(each.body for each in streams))
        b.tools.server.announce(UPDATED, {"uri": "a:0"})
        await eventually(lambda: UPDATED in streams[0].methods)
        store.ask("DEL", "mcpfsm:test:announcements", "mcpfsm:test:announcements:state")
        await eventually(lambda: all(each.complete for each in streams))


@real
async def test_a_worker_serves_again_after_a_failover(store, tmp_path_factory):
    with ExitStack() as stack:
        promoted = Redis(tmp_path_factory.mktemp("promoted"), stack)
        async with Relay(store.port).serving() as relay, serving(redis=relay.url) as web:
            await web.open()
            store.ask("CONFIG SET", "masterauth", "wrong")  # So that it stays as it is.
            store.ask("REPLICAOF", "127.0.0.1", promoted.port)
            relay.port = promoted.port
            assert (await web.post(initialize())).status == 200


@real
async def test_a_redis_that_hangs_means_503(store):
    async with serving(redis=f"{store.url}?socket_timeout=0.3&socket_connect_timeout=0.3") as web:
        opened = await post_until_taken(web, initialize(), {})
        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        await post_until_taken(web, INITIALIZED, session)
        store.process.send_signal(signal.SIGSTOP)
        os.waitpid(store.process.pid, os.WUNTRACED)
        assert (await web.post(PING, session)).status == 503
        store.process.send_signal(signal.SIGCONT)
        assert (await post_until_taken(web, PING, session)).status == 200


@real
async def test_a_call_that_is_running_when_redis_stops_is_answered(store):
    async with serving(redis=store.url) as web:
        reply = web.post(call("hold", tag=1), await web.open())
        while not web.tools.running:
            await asyncio.sleep(0.01)
        store.stop()
        web.tools.gates[1].set()
        assert (await reply).result
