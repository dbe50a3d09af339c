"""Two worker processes on a real Redis."""

import asyncio
import json
import shutil
import signal
import subprocess
from contextlib import ExitStack, asynccontextmanager

import httpx2
import pytest
import redis

from tests.http.harness import (
    INITIALIZED,
    UPDATED,
    Tools,
    call,
    cancel,
    in_modern_form,
    initialize,
    real,
    request,
    serving,
    with_progress,
)
from tests.http.processes import free_port, is_listening, running, serve, until

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
PING = request("ping")


class Redis:
    def __init__(self, folder, stack):
        self._folder, self._stack, self.port = folder, stack, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self._folder]
        command = running(
            "redis-server", *options, "--appendonly", "yes", stdout=subprocess.DEVNULL
        )
        self.process = self._stack.enter_context(command)
        until(lambda: is_listening(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def ask(self, *command):
        with redis.Redis.from_url(self.url, decode_responses=True) as client:
            return client.execute_command(*command)

    def await_listeners(self, count):
        def listeners():
            try:
                return len(self.ask("CLIENT LIST", "TYPE", "pubsub"))
            except redis.BusyLoadingError:
                return 0

        until(lambda: listeners() >= count)

    def worker(self):
        env = {"MCPFSM_STATE_KEY": "a key for the tests"}
        return self._stack.enter_context(serve("tests.http.harness", "--redis", self.url, env=env))


@pytest.fixture
def store(tmp_path):
    with ExitStack() as stack:
        yield Redis(tmp_path, stack)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as stack:
        store = Redis(tmp_path_factory.mktemp("redis"), stack)
        workers = store.worker(), store.worker()
        store.await_listeners(2)
        yield workers


async def post(worker, message, headers=None):
    async with httpx2.AsyncClient(timeout=30) as http:
        return await http.post(worker.url, json=message, headers=headers)


@asynccontextmanager
async def stream(worker, message, headers):
    """The messages in reply to a POST, or to a GET if there is no message."""
    verb = "POST" if message else "GET"
    async with (
        httpx2.AsyncClient(timeout=30) as http,
        http.stream(verb, worker.url, json=message, headers=headers) as response,
    ):
        yield (json.loads(event.data) async for event in httpx2.EventSource(response))


async def open_session(first, second=None):
    session = {"mcp-session-id": (await post(first, initialize())).headers["mcp-session-id"]}
    if second:
        assert (await post(second, INITIALIZED, session)).status_code == 202
    return session


@real
async def test_initialized_reaches_the_request_that_waits_on_another_worker(pair):
    a, b = pair
    session = await open_session(a)
    early = asyncio.create_task(post(a, request("tools/list"), session))
    await asyncio.sleep(0.1)
    await post(b, INITIALIZED, session)
    assert (await early).json()["result"]["tools"]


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
async def test_workers_share_the_key_of_request_state(pair):
    a, b = pair
    state = (await post(a, *in_modern_form(call("ask")))).json()["result"]["requestState"]
    retry = {"name": "ask", "requestState": state, "inputResponses": {"where": {}}}
    reply = await post(b, *in_modern_form(request("tools/call", retry)))
    assert reply.json()["result"]["resultType"] == "complete"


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
        store.await_listeners(2)
        assert (await post(a, call("announce", uri="a:1"), session)).status_code == 200
        assert (await anext(changes))["params"]["uri"] == "a:1"
        b.process.terminate()
        assert [each async for each in changes] == []
    assert b.process.wait() == 0
    assert (await post(a, call("echo"), session)).json()["result"]
    assert "Traceback" not in a.stderr + b.stderr


@real
async def test_a_redis_that_hangs_means_503(store):
    async with serving(redis=f"{store.url}?socket_timeout=0.3&socket_connect_timeout=0.3") as web:
        session = await web.open()
        store.process.send_signal(signal.SIGSTOP)
        assert (await web.post(PING, session)).status == 503
        store.process.send_signal(signal.SIGCONT)
        assert (await web.post(PING, session)).status == 200


@real
async def test_the_cap_is_common_and_only_idle_sessions_expire(store):
    options = {"redis": store.url, "idle_timeout": 1.5, "max_sessions": 2}
    async with serving(Tools(), **options) as a, serving(Tools(), **options) as b:
        busy = await a.open()
        a.post(call("hold", tag=1), busy)
        idle = await b.open()
        assert (await a.post(initialize())).status == 503
        while (await b.post(initialize())).status == 503:
            await asyncio.sleep(0.1)
        assert [(await b.post(PING, each)).status for each in (busy, idle)] == [200, 404]
        a.tools.gates[1].set()


@real
async def test_a_call_that_is_running_when_redis_stops_is_answered(store):
    async with serving(redis=store.url) as web:
        reply = web.post(call("hold", tag=1), await web.open())
        while not web.tools.running:
            await asyncio.sleep(0.01)
        store.stop()
        web.tools.gates[1].set()
        assert (await reply).result
