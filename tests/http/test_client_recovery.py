"""What the client does when a server or its gateway fails, on virtual time."""

import asyncio
import json
from itertools import pairwise

import httpx2
import pytest

from mcpfsm import LocalProtocolError
from mcpfsm.aio import Client, ConnectionClosed, RequestTimeout, RpcError, Server
from mcpfsm.aio.http import HttpApp
from mcpfsm.http import HTTP_RULES
from mcpfsm.verify.simulator.web import RETRY_AFTER_SECONDS
from tests.simulator.support import simulated
from tests.wire import IO, R4, R5, lines

BOTH_ERAS = pytest.mark.parametrize("version", [R4, R5])
URI, UPDATED = "notes://a", "notifications/resources/updated"
TOOLS_CHANGED = "notifications/tools/list_changed"
TASKS = {"extensions": {f"{IO}tasks": {}}}
OUR_503 = next(rule.id for rule in HTTP_RULES.values() if rule.status == 503)
ROOTS = {"where": {"method": "roots/list"}}
NOW = "2026-08-01T00:00:00Z"
TASK = {"taskId": "t", "status": "working", "createdAt": NOW, "lastUpdatedAt": NOW}


def now():
    return asyncio.get_running_loop().time()


def method_of(exchange):
    return json.loads(exchange.body or "{}").get("method", exchange.request.method)


async def no_contents(call):
    return {"contents": []}


class Shop:
    """Our server behind a gateway. `refusals` has the statuses that each method gets next."""

    def __init__(self, sim):
        self.site, self.runs, self.heard, self.refusals = sim.site(), [], [], {}
        self.site.intercept = lambda each: next(self.refusals.get(method_of(each), iter(())), None)
        self.worker = None

    async def deploy(self, as_task=None, **options):
        def build():
            self.server = Server("shop", "1", subscribe=True, list_changed=["tools"], **options)

            self.server.handler("resources/read")(no_contents)

            @self.server.handler("tools/list")
            async def tools(call):
                await asyncio.sleep(1)
                return {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]}

            @self.server.handler("tools/call", as_task=as_task)
            async def buy(call):
                self.runs.append("began")
                if call.params.get("arguments"):
                    return {"content": [], "answer": await call.ask(ROOTS)}
                await asyncio.sleep(10)
                self.runs.append("ended")
                return {"content": []}

            return HttpApp(self.server)

        if self.worker is not None:
            self.worker.crash()
        self.worker = await self.site.start(build)
        return self

    def client(self, *versions, **options):
        options |= {"versions": versions} if versions else {}
        return Client(self.site.url, on_notification=self.heard.append, **options)

    def refuse(self, method, *statuses):
        self.refusals[method] = iter(statuses)

    def times_of(self, method):
        return [each.sent_at for each in self.site.exchanges if method_of(each) == method]

    async def is_heard(self):
        self.heard.clear()
        self.worker.machine.call_soon(self.server.announce, UPDATED, {"uri": URI})
        await asyncio.sleep(1)
        return bool(self.heard)

    @property
    def changes(self):
        return [each.params.get("uri", each.method) for each in self.heard]


def buy(client, **options):
    return client.request("tools/call", {"name": "buy"}, **options)


def buy_and_ask(client, **options):
    return client.request("tools/call", {"name": "buy", "arguments": {"ask": True}}, **options)


def answering_in(seconds):
    async def roots(params):
        await asyncio.sleep(seconds)
        return {"roots": []}

    return {"roots/list": roots}


def stream_method(version):
    return "GET" if version == R4 else "subscriptions/listen"


class Scripted(httpx2.AsyncBaseTransport):
    """A 2026-07-28 server. `replies` has a function for each method, which gives the result."""

    def __init__(self, replies, capabilities=None, ttl_ms=0):
        self.replies, self.seen = {"server/discover": self.discover, **replies}, []
        self.capabilities, self.ttl_ms = capabilities or {"tools": {}}, ttl_ms

    def discover(self, message):
        hints = {"ttlMs": self.ttl_ms, "cacheScope": "private"}
        return {"supportedVersions": [R5], "capabilities": self.capabilities, **hints}

    def client(self, **options):
        return Client("http://scripted.test/mcp", transport=self, **options)

    def times_of(self, method):
        return [time for time, each in self.seen if each == method]

    async def handle_async_request(self, request):
        message = json.loads(await request.aread())
        self.seen.append((now(), message["method"]))
        reply = self.replies[message["method"]](message)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, httpx2.Response):
            return reply
        result = {"resultType": "complete", **reply}
        return httpx2.Response(200, json={"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def aclose(self):
        raise AssertionError("A transport is its giver's to close.")


def brief_listen(granted):
    def listen(message):
        meta = {"_meta": {f"{IO}subscriptionId": message["id"]}}
        params = {**meta, "notifications": granted()}
        events = [
            {"method": "notifications/subscriptions/acknowledged", "params": params},
            {"id": message["id"], "result": {"resultType": "complete", **meta}},
        ]
        text = "".join(f"data: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    return {"subscriptions/listen": listen}


def gaps_between(times):
    return [round(later - earlier) for earlier, later in pairwise(times)]


# Subscriptions.


@BOTH_ERAS
@pytest.mark.parametrize("status", [401, 403, 429, 503])
@simulated
async def test_a_stream_comes_back_after_refusals_and_reports_the_gap(sim, version, status):
    shop, lost = await Shop(sim).deploy(), []
    async with shop.client(version) as client, client.subscription(URI, on_lost=lost.append):
        shop.refuse(stream_method(version), *[status] * 7)
        await asyncio.sleep(1)
        shop.site.open_exchanges[0].cut()
        await asyncio.sleep(200)
        assert (shop.changes, lost) == ([TOOLS_CHANGED, URI], [])
        assert await shop.is_heard()
    retry = version == R4  # A stream's own `retry` is added, and is a second by default.
    pauses = gaps_between(shop.times_of(stream_method(version))[1:])
    assert pauses == [each + retry for each in (2, 4, 8, 16, 30, 30, 30)]


@BOTH_ERAS
@simulated
async def test_a_silent_stream_is_replaced_and_one_with_keep_alives_is_not(sim, version):
    shop = await Shop(sim).deploy()
    async with shop.client(version) as client, client.subscription(URI):
        await asyncio.sleep(1000)
        assert (shop.heard, len(shop.times_of(stream_method(version)))) == ([], 1)
        shop.site.open_exchanges[0].silence()
        await asyncio.sleep(305)
        assert shop.changes == [TOOLS_CHANGED, URI]
        assert await shop.is_heard()


@simulated
async def test_a_holder_that_arrives_as_another_leaves_still_hears(sim):
    shop, inside = await Shop(sim).deploy(), asyncio.Event()

    async def second():
        async with client.subscription(URI):
            inside.set()
            await asyncio.Future()

    async with shop.client(R4) as client:
        async with client.subscription(URI):
            holding = asyncio.create_task(second())
        await inside.wait()
        assert await shop.is_heard()
        holding.cancel()
        await asyncio.sleep(1)
        assert not await shop.is_heard()


@simulated
async def test_a_subscribe_whose_answer_was_lost_is_undone(sim):
    shop = await Shop(sim).deploy()
    async with shop.client(R4) as client:
        shop.site.intercept = lambda each: lose_answer(each, "resources/subscribe")
        with pytest.raises(ConnectionClosed):
            await client.subscription(URI).__aenter__()
        await asyncio.sleep(1)
        assert len(shop.times_of("resources/unsubscribe")) == 1
        assert not await shop.is_heard()


def lose_answer(exchange, method):
    if method_of(exchange) == method:
        asyncio.get_running_loop().call_soon(exchange.cut)


@simulated
async def test_a_server_that_offers_no_stream_is_reported_to_the_holder(sim):
    shop, lost = await Shop(sim).deploy(), []
    shop.refuse("GET", 405)
    async with shop.client(R4) as client, client.subscription(URI, on_lost=lost.append):
        await asyncio.sleep(100)
    assert ([error.status for error in lost], len(shop.times_of("GET"))) == ([405], 1)


@BOTH_ERAS
@simulated
async def test_a_holder_that_does_not_wait_hears_of_the_gap_before_the_grant(sim, version):
    shop = await Shop(sim).deploy()
    method = "resources/subscribe" if version == R4 else "subscriptions/listen"
    shop.refuse(method, 503, 503, 503)
    async with shop.client(version) as client:
        with pytest.raises(ConnectionClosed, match="503"):
            await client.subscription(URI).__aenter__()
        async with client.subscription(URI, lists=False, wait=0.5):
            await asyncio.sleep(10)
            assert shop.changes == [URI]
            assert await shop.is_heard()


@simulated
async def test_a_server_that_grants_nothing_is_asked_once(sim):
    server = Scripted(brief_listen(dict))
    async with server.client() as client, client.subscription():
        await asyncio.sleep(100)
    assert len(server.times_of("subscriptions/listen")) == 1


@simulated
async def test_listens_that_end_at_once_back_off_until_one_is_refused(sim):
    grants, lost = [{"resourceSubscriptions": [URI]}] * 4, []
    server = Scripted(
        brief_listen(lambda: grants.pop() if grants else {}), {"resources": {"subscribe": True}}
    )
    async with server.client() as client, client.subscription(URI, on_lost=lost.append):
        await asyncio.sleep(100)
    assert gaps_between(server.times_of("subscriptions/listen")) == [1, 2, 4, 8]
    assert [error.message for error in lost] == [
        f"The server did not grant a subscription to {URI}."
    ]


@simulated
async def test_a_listen_that_a_stdio_server_ends_is_opened_again(sim):
    heard, lost, server = [], [], Server("shop", "1", subscribe=True)
    server.handler("resources/read")(no_contents)
    sim.commands["shop"] = lambda: server
    async with (
        Client(["shop"], on_notification=heard.append) as client,
        client.subscription(URI, on_lost=lost.append),
    ):
        [listen] = client._driver.watchers  # Our server ends a listen only as it stops.
        result = {"resultType": "complete", "_meta": {f"{IO}subscriptionId": listen}}
        client._driver.receive_bytes(lines({"jsonrpc": "2.0", "id": listen, "result": result}))
        await asyncio.sleep(2)
        assert ([event.params["uri"] for event in heard], lost) == ([URI], [])
        sim.processes[0].crash()
        await asyncio.sleep(1)
        assert [type(error) for error in lost] == [ConnectionClosed]


# Renewal.


@simulated
async def test_an_idle_session_is_renewed_through_refusals(sim):
    shop, agreements = await Shop(sim).deploy(), []
    async with shop.client(R4, on_open=agreements.append) as client, client.subscription(URI):
        shop.refuse("initialize", 503, 503, 503)
        await shop.deploy()
        await asyncio.sleep(60)
        assert (shop.changes, len(agreements)) == ([TOOLS_CHANGED, URI], 2)
        assert await shop.is_heard()
    assert gaps_between(shop.times_of("initialize")[1:]) == [2, 4, 8]


@pytest.mark.parametrize(("status", "pause"), [(503, 0), (429, RETRY_AFTER_SECONDS)])
@simulated
async def test_a_request_cuts_the_pause_short_unless_the_server_named_it(sim, status, pause):
    shop = await Shop(sim).deploy()
    async with shop.client(R4) as client:
        await client.request("ping")
        shop.refuse("initialize", status)
        await shop.deploy()
        with pytest.raises(ConnectionClosed) as raised:
            await buy(client)
        assert (raised.value.status, raised.value.may_have_run) == (status, False)
        if pause:
            with pytest.raises(RequestTimeout) as late:
                await buy(client, timeout=0.1)
            assert not late.value.may_have_run
        await buy(client)
    assert gaps_between(shop.times_of("initialize")[1:]) == [pause]
    assert shop.runs == ["began", "ended"]


@pytest.mark.parametrize("seconds", [0.5, 2.5, 3.01, 3.03, 3.06, 5])
@simulated
async def test_closing_during_a_renewal_leaves_nothing_running(sim, seconds):
    shop = await Shop(sim).deploy()
    before = asyncio.all_tasks()
    async with shop.client(R4) as client, client.subscription(URI):
        await shop.deploy()
        await asyncio.sleep(seconds)
        await client.close()
        closed_at = now()
    await asyncio.sleep(100)
    assert (asyncio.all_tasks(), shop.site.open_exchanges, client.is_open) == (before, [], False)
    assert shop.site.exchanges[-1].sent_at <= closed_at


@pytest.mark.parametrize(("old", "new"), [(R4, R5), (R5, R4)])
@pytest.mark.parametrize("noticed_by", ["a call", "a subscription"])
@simulated
async def test_a_server_that_is_redeployed_in_the_other_era_is_followed(sim, old, new, noticed_by):
    shop = await Shop(sim).deploy(versions=[old])
    async with shop.client() as client, client.subscription(URI):
        await shop.deploy(versions=[new])
        if noticed_by == "a call":
            await buy(client)
            assert shop.runs == ["began", "ended"]
        await asyncio.sleep(10)
        assert (client.agreement.version, shop.changes) == (new, [TOOLS_CHANGED, URI])
        assert await shop.is_heard()


@simulated
async def test_a_400_from_a_server_of_the_same_era_fails_only_its_call(sim):
    server = Scripted({"tools/call": lambda _: httpx2.Response(400)})
    opened = []
    async with server.client(on_open=opened.append) as client:
        with pytest.raises(ConnectionClosed, match="HTTP 400"):
            await buy(client)
        await asyncio.sleep(100)
    methods = [method for _, method in server.seen]
    assert (methods, len(opened)) == (["server/discover", "tools/call", "server/discover"], 1)


@simulated
async def test_a_call_is_refused_only_by_a_fresh_discovery(sim):
    server = Scripted({"prompts/list": lambda _: {"prompts": []}}, ttl_ms=5000)
    opened = []
    async with server.client(on_open=opened.append) as client:
        for seconds, discoveries in [(4, 1), (2, 2), (4, 2)]:
            await asyncio.sleep(seconds)
            with pytest.raises(LocalProtocolError, match="prompts"):
                await client.request("prompts/list")
            assert len(server.times_of("server/discover")) == discoveries
        server.capabilities = {"prompts": {}}
        await asyncio.sleep(2)
        assert (await client.request("prompts/list"))["prompts"] == []
    assert [each.server_capabilities for each in opened] == [{"tools": {}}, {"prompts": {}}]


@simulated
async def test_a_server_that_has_gained_tasks_is_asked_for_one(sim):
    shop = await Shop(sim).deploy()
    async with shop.client(R5) as client:
        await shop.deploy(as_task="required")
        await buy(client)
    assert shop.runs == ["began", "ended"]


# Requests.


@pytest.mark.parametrize(("method", "sent"), [("tools/list", 2), ("tools/call", 1)])
@simulated
async def test_only_a_read_is_sent_again_when_its_reply_breaks(sim, method, sent):
    shop = await Shop(sim).deploy()
    async with shop.client(R5) as client:
        shop.site.intercept = lambda each: lose_answer(each, method)
        with pytest.raises(ConnectionClosed) as raised:
            await client.request(method, {"name": "buy"})
    ids = {json.loads(each.body)["id"] for each in shop.site.exchanges[1:]}
    assert (len(ids), raised.value.may_have_run) == (sent, True)


@pytest.mark.parametrize(
    ("status", "headers", "may_have_run", "retry_after"),
    [
        (401, {"www-authenticate": 'Bearer scope="a"'}, False, None),
        (403, {"www-authenticate": 'Bearer error="insufficient_scope"'}, False, None),
        (429, {"retry-after": "7"}, False, 7),
        (429, {"retry-after": "9" * 400}, False, 86_400),
        (429, {"retry-after": "soon"}, False, None),
        (429, {"retry-after": "-1"}, False, None),
        (
            503,
            {
                "retry-after": "Fri, 01 May 2026 10:01:00 GMT",
                "date": "Fri, 01 May 2026 10:00:00 GMT",
            },
            True,
            60,
        ),
        *((status, {}, True, None) for status in (400, 408, 500, 502, 504)),
    ],
)
@pytest.mark.parametrize("method", ["tools/call", "server/discover"])
@simulated
async def test_a_refusal_is_data(sim, method, status, headers, may_have_run, retry_after):
    server = Scripted({method: lambda _: httpx2.Response(status, headers=headers)})
    with pytest.raises(ConnectionClosed) as raised:
        async with server.client(versions=[R5]) as client:
            await buy(client)
    error = raised.value
    assert (error.status, error.challenge) == (status, headers.get("www-authenticate"))
    assert (error.may_have_run, error.retry_after) == (may_have_run, retry_after)


@BOTH_ERAS
@pytest.mark.parametrize("how", ["draining", "unreachable"])
@simulated
async def test_a_call_that_reached_no_handler_has_not_run(sim, version, how):
    shop = await Shop(sim).deploy()
    async with shop.client(version) as client:
        await client.request("tools/list")
        if how == "draining":
            await shop.worker.machine.run(shop.worker.app.drain())
        shop.site.is_reachable = how == "draining"
        with pytest.raises(ConnectionClosed) as raised:
            await buy(client)
    assert (raised.value.may_have_run, shop.runs) == (False, [])


@simulated
async def test_rounds_that_ask_nothing_are_paced_and_timed(sim):
    def call(message):
        return {"content": []} if now() > 100 else {"resultType": "input_required", **state}

    server, state = Scripted({"tools/call": call}), {"requestState": "busy"}
    async with server.client() as client:
        with pytest.raises(RequestTimeout):
            await buy(client, timeout=1)
        assert (now(), len(server.times_of("tools/call"))) == (pytest.approx(1), 6)
        assert (await buy(client))["content"] == []
    assert len(server.times_of("tools/call")) < 70


@pytest.mark.parametrize("first", ["a task", "a round"])
@simulated
async def test_a_later_step_that_was_not_sent_does_not_deny_that_the_call_ran(sim, first):
    def not_sent(message):
        error = {"code": -32602, "message": "No.", "data": {"outcome": "not sent"}}
        return httpx2.Response(200, json={"jsonrpc": "2.0", "id": message["id"], "error": error})

    def call(message):
        if first == "a task":
            return {"resultType": "task", "ttlMs": None, **TASK}
        if "requestState" in message["params"]:
            return not_sent(message)
        return {"resultType": "input_required", "requestState": "busy"}

    replies = {"tools/call": call, "tasks/get": not_sent, "tasks/cancel": not_sent}
    async with Scripted(replies, {"tools": {}, **TASKS}).client() as client:
        with pytest.raises(RpcError) as raised:
            await buy(client)
    assert raised.value.data == {"outcome": "unknown"}
    assert raised.value.task_id == ("t" if first == "a task" else None)


# A wait that the server names.


class Gateway(httpx2.AsyncHTTPTransport):
    """The first request that has `text` in its verb or its body is told to come back in 20 s."""

    def __init__(self, text):
        super().__init__()
        self.text, self.times = text, []

    async def handle_async_request(self, request):
        if self.text in request.method + (await request.aread()).decode():
            self.times.append(now())
            if len(self.times) == 1:
                error = {"code": -32603, "message": "Busy.", "data": {"rule": OUR_503}}
                return httpx2.Response(503, headers={"retry-after": "20"}, json={"error": error})
        return await super().handle_async_request(request)


@pytest.mark.parametrize(
    ("version", "text"),
    [
        *((R4, text) for text in ("GET", "resources/subscribe", '"roots":[]')),
        *((R5, text) for text in ("subscriptions/listen", '"roots":[]')),
    ],
)
@simulated
async def test_what_the_client_repeats_by_itself_keeps_to_retry_after(sim, version, text):
    shop, gateway = await Shop(sim).deploy(), Gateway(text)
    client = shop.client(version, transport=gateway, handlers=answering_in(0))
    async with client, client.subscription(URI, wait=0):
        await buy_and_ask(client)
        await asyncio.sleep(60)
    assert gaps_between(gateway.times) == [20]


# Credentials.


class SignIn(httpx2.Auth):
    """It takes a person `seconds` to sign in, or to decline."""

    def __init__(self, seconds, declines=False):
        self.seconds, self.declines = seconds, declines

    async def async_auth_flow(self, request):
        if (yield request).status_code == 401:
            await asyncio.sleep(self.seconds)
            if self.declines:
                raise PermissionError("The user said no.")
            yield request


@pytest.mark.parametrize("method", ["server/discover", "tools/call"])
@simulated
async def test_the_time_to_sign_in_is_no_part_of_a_timeout(sim, method):
    shop = await Shop(sim).deploy()
    shop.refuse(method, 401)
    async with shop.client(auth=SignIn(200)) as client:
        await buy(client)
    assert (shop.runs, shop.times_of("initialize")) == (["began", "ended"], [])


@simulated
async def test_a_server_that_is_silent_after_a_sign_in_still_times_out(sim):
    replies = iter([httpx2.Response(401), asyncio.sleep(9000)])
    async with Scripted({"tools/call": lambda _: next(replies)}).client(auth=SignIn(100)) as client:
        with pytest.raises(RequestTimeout):
            await buy(client)
        assert now() == pytest.approx(160)


@simulated
async def test_a_call_whose_sign_in_fails_has_its_challenge_and_has_not_run(sim):
    refusal = httpx2.Response(401, headers={"www-authenticate": "Bearer"})
    server = Scripted({"tools/call": lambda _: refusal})
    async with server.client(auth=SignIn(1, declines=True)) as client:
        with pytest.raises(ConnectionClosed, match="401: auth failed: The user said no") as raised:
            await buy(client)
    error = raised.value
    assert (error.status, error.challenge, error.may_have_run) == (401, "Bearer", False)


# Questions.


@BOTH_ERAS
@simulated
async def test_the_time_that_a_user_takes_does_not_time_the_call_out(sim, version):
    shop = await Shop(sim).deploy(request_timeout=500)
    async with shop.client(version, handlers=answering_in(200)) as client:
        asking = asyncio.create_task(buy_and_ask(client))
        await asyncio.sleep(5)
        with pytest.raises(RequestTimeout):  # It began after the question, so it did not ask it.
            await buy(client, timeout=2)
        assert (await asking)["answer"]["where"] == {"roots": []}


@BOTH_ERAS
@pytest.mark.parametrize(("timeout", "given_up_after"), [(None, 600), (100, 600), (900, 900)])
@simulated
async def test_a_handler_that_never_answers_is_given_up_on(sim, version, timeout, given_up_after):
    shop = await Shop(sim).deploy(request_timeout=9000)
    async with shop.client(version, handlers=answering_in(9000)) as client:
        with pytest.raises(RequestTimeout):
            await buy_and_ask(client, timeout=timeout)
        assert now() == pytest.approx(given_up_after, abs=2)


@simulated
async def test_a_server_that_is_silent_after_an_answer_still_times_out(sim):
    server = Server("shop", "1", request_timeout=9000, max_request_timeout=9000)

    @server.handler("tools/call")
    async def hang(call):
        await call.ask(ROOTS)
        await asyncio.Future()

    async with Client(server, versions=[R4], handlers=answering_in(100)) as client:
        with pytest.raises(RequestTimeout):
            await buy(client)
        assert now() == pytest.approx(160, abs=1)


@BOTH_ERAS
@pytest.mark.parametrize("how", [429, "unreachable"])
@simulated
async def test_an_answer_that_is_turned_away_is_sent_again(sim, version, how):
    shop, violations = await Shop(sim).deploy(), []
    options = {"handlers": answering_in(5), "on_violation": violations.append}
    async with shop.client(version, **options) as client:
        asking = asyncio.create_task(buy_and_ask(client))
        await asyncio.sleep(3)
        before = len(shop.site.exchanges)
        shop.site.intercept, shop.site.is_reachable = lambda _: 429, how == 429
        await asyncio.sleep(10)
        shop.site.intercept, shop.site.is_reachable = lambda _: None, True
        assert (await asking)["answer"]["where"] == {"roots": []}
        pauses = gaps_between([each.sent_at for each in shop.site.exchanges[before:]])
    assert (shop.runs, violations) == (["began"], [])
    assert how != 429 or min(pauses) == RETRY_AFTER_SECONDS


@BOTH_ERAS
@pytest.mark.parametrize(("status", "most_sent"), [(429, 7), (502, 1), (413, 1)])
@simulated
async def test_an_answer_is_not_sent_for_ever_nor_if_it_may_have_come(
    sim, version, status, most_sent
):
    shop = await Shop(sim).deploy()
    async with shop.client(version, handlers=answering_in(5)) as client:
        asking = asyncio.create_task(buy_and_ask(client))
        await asyncio.sleep(3)
        shop.site.intercept = lambda _: status
        with pytest.raises((ConnectionClosed, RequestTimeout, RpcError)) as raised:
            await asking
        await asyncio.sleep(500)
    sent = [each for each in shop.site.exchanges if b'"roots":[]' in each.body]
    assert 1 <= len(sent) <= most_sent
    assert getattr(raised.value, "may_have_run", True)


@simulated
async def test_a_confirmation_that_is_told_to_wait_keeps_its_session(sim):
    shop = await Shop(sim).deploy()
    shop.refuse("notifications/initialized", 429)
    async with shop.client(R4) as client:
        await buy(client)
    assert len(shop.times_of("initialize")) == 1
    assert gaps_between(shop.times_of("notifications/initialized")) == [RETRY_AFTER_SECONDS]


# Tasks.


@pytest.mark.parametrize("as_task", [None, "required"])
@pytest.mark.parametrize("own", [{}, {"_meta": {"shop.example/mood": "good"}}])
@simulated
async def test_an_answer_names_its_task_on_the_wire_and_not_to_the_handler(sim, as_task, own):
    async def roots(params):
        return {"roots": [], **own}

    shop = await Shop(sim).deploy(as_task=as_task)
    async with shop.client(R4, handlers={"roots/list": roots}) as client:
        result = await buy_and_ask(client)
    [sent] = [json.loads(each.body) for each in shop.site.exchanges if b'"roots":[]' in each.body]
    meta = sent["result"].get("_meta", {})
    assert meta == own.get("_meta", {}) | (result["_meta"] if as_task else {})
    assert (f"{IO}related-task" in meta) == bool(as_task)
    assert result["answer"]["where"] == {"roots": [], **own}


@simulated
async def test_an_answer_that_is_too_large_for_the_gateway_fails_its_task_at_once(sim):
    shop = await Shop(sim).deploy(as_task="required")
    shop.refuse("tasks/update", *[413] * 100)
    async with shop.client(R5, handlers=answering_in(0)) as client:
        with pytest.raises(ConnectionClosed) as raised:
            await buy_and_ask(client)
    assert (raised.value.status, len(shop.times_of("tasks/update"))) == (413, 1)


@BOTH_ERAS
@pytest.mark.parametrize("status", [401, 429, 503])
@simulated
async def test_a_task_is_followed_through_a_long_outage(sim, version, status):
    shop = await Shop(sim).deploy(as_task="required")
    shop.refuse("tasks/get", *[status] * 12)
    shop.refuse("tasks/result", *[status] * 5)
    async with shop.client(version) as client:
        assert (await buy(client))["content"] == []
    polls = shop.times_of("tasks/get")[:13]
    assert (shop.runs, shop.times_of("tasks/cancel")) == (["began", "ended"], [])
    assert gaps_between(polls)[-1] == 10
    assert status != 429 or min(gaps_between(polls)) == RETRY_AFTER_SECONDS


@BOTH_ERAS
@simulated
async def test_giving_up_names_the_task_and_cancels_it_in_the_end(sim, version):
    shop = await Shop(sim).deploy(as_task="required")
    shop.refuse("tasks/get", 503, 503, 503)
    shop.refuse("tasks/cancel", 429)
    async with shop.client(version) as client:
        with pytest.raises(RequestTimeout) as raised:
            await buy(client, timeout=2)
        await asyncio.sleep(20)
        shop.refuse("tasks/get")
        error = raised.value
        assert (error.task_id in str(error), error.__cause__.status) == (True, 503)
        assert (await client.find_task(error.task_id)).status == "cancelled"
    assert shop.runs == ["began"]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
@simulated
async def test_a_cancel_that_overtakes_the_id_cancels_the_task(sim, how):
    async def call(message):
        await asyncio.sleep(0.6)
        return {"resultType": "task", "ttlMs": None, **TASK}

    server = Scripted({"tools/call": call, "tasks/cancel": lambda _: {}}, {"tools": {}, **TASKS})
    async with server.client() as client:
        calling = buy(client, timeout=0.3 if how == "timeout" else None)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(calling, 0.4)
        await asyncio.sleep(1)
    assert len(server.times_of("tasks/cancel")) == 1


@BOTH_ERAS
@pytest.mark.parametrize("turns", range(12))
@simulated
async def test_no_moment_of_a_cancel_leaves_a_task_running(sim, version, turns):
    server, runs = Server("shop", "1"), []

    @server.handler("tools/list")
    async def tools(call):
        return {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]}

    @server.handler("tools/call", as_task="required")
    async def work(call):
        await asyncio.sleep(10)
        runs.append("ended")
        return {"content": []}

    async with Client(server, versions=[version]) as client:
        await buy(client)
        calling = asyncio.create_task(buy(client))
        for _ in range(turns):
            await asyncio.sleep(0)
        calling.cancel()
        await asyncio.sleep(20)
    assert runs == ["ended"]
