"""`on_finished` is given exactly one record for each request, and logs say what they are about."""

import asyncio
import logging
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import attrs
import httpx2
import pytest

from mcpfsm import Lifecycle
from mcpfsm.aio import Client, Proxy, RpcError, Server, TaskOptions
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.server import finished as hooks
from mcpfsm.aio.server.stream import StreamDriver
from tests.aio.support import both_eras, run
from tests.simulator.support import needs_lupa, simulated
from tests.wire import FORM, INITIALIZED, R2, R4, R5, cancel, initialize, lines, modern, request
from tests.workflows.shop import orders

URL = "http://localhost/mcp"
EMPTY = {"content": []}
#: In memory, on one worker, and on two.
places = pytest.mark.parametrize("workers", [0, 1, pytest.param(2, marks=needs_lupa)])


async def accept(params):
    await asyncio.sleep(3)
    return {"action": "accept"}


class Desk:
    """Servers whose tools do what they are named, and the records of all of them."""

    def __init__(self, *, as_task=None, rerun=False, **options):
        self.handler_options, self.options = {"as_task": as_task, "rerun": rerun}, options
        self.records, self.servers, self.handed_over = [], [], []

    def server(self):
        lifecycle = Lifecycle()

        @lifecycle.guard("tools/call")
        def no_secrets(session, message):
            return "No." if message.params["name"] == "secret" else None

        server = Server("desk", "1", lifecycle=lifecycle, subscribe=True, **self.options)
        server.handler("tools/call", **self.handler_options)(self.call_tool)
        server.handler("tools/list")(self.list_tools)
        server.handler("resources/read")(self.read)
        server.on_finished(self.records.append)
        self.servers.append(server)
        return server

    async def list_tools(self, call):
        names = ("work", "fail", "raise", "deny", "secret", "slow", "hand_over")
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

    async def read(self, call):
        return {"contents": []}

    async def call_tool(self, call):
        arguments = call.params.get("arguments", {})
        for _ in range(arguments.get("questions", 0)):
            await call.ask({"q": {"method": "elicitation/create", "params": FORM}})
        await asyncio.sleep(arguments.get("seconds", 0))
        match call.params["name"]:
            case "fail":
                return {**EMPTY, "isError": True}
            case "raise":
                raise RpcError(-32602, "No.")
            case "deny":
                raise RpcError(-32600, "No.", {"rule": "tenant-first"})
            case "hand_over":
                self.handed_over.append(call.task_id)
                return call.hand_over()
            case "keep_a_set":
                call.session.data["set"] = {1}
        return EMPTY

    async def serve(self, sim, workers=1, **options):
        redis = sim.redis.url if workers > 1 else None
        options = {"principal": lambda scope: "ada", "redis": redis, **options}
        for _ in range(workers):
            await sim.site().start(lambda: HttpApp(self.server(), **options))

    @asynccontextmanager
    async def client(self, sim, workers, version, answer=accept):
        options = {"versions": [version], "handlers": {"elicitation/create": answer}}
        await self.serve(sim, workers)
        target, caller = (URL, {}) if workers else (self.server(), {"principal": "ada"})
        async with Client(target, **options, **caller) as client:
            yield client
            await asyncio.sleep(1)

    def endings(self, method="tools/call"):
        chosen = [each for each in self.records if each.method == method]
        return [(each.name, each.outcome, each.code, each.rule) for each in chosen]


async def call(client, name, timeout=None, **arguments):
    with suppress(RpcError, TimeoutError, ConnectionError):
        await client.request("tools/call", {"name": name, "arguments": arguments}, timeout=timeout)


@pytest.mark.parametrize("kind", ["plain", "asking", "task"])
@places
@both_eras
@simulated
async def test_each_call_gives_one_record_when_it_really_ends(sim, version, workers, kind):
    desk = Desk(as_task="required" if kind == "task" else None)
    questions = 2 if kind == "asking" else 0
    async with desk.client(sim, workers, version) as client:
        for name in ("work", "fail", "raise", "deny", "secret"):
            await call(client, name, seconds=5, questions=questions, password="hunter2")
        await call(client, "slow", seconds=100, timeout=20, questions=questions)
    assert desk.endings() == [
        ("work", "result", None, None),
        ("fail", "tool_error", None, None),
        ("raise", "error", -32602, None),
        ("deny", "refused", -32600, "tenant-first"),
        ("secret", "refused", -32600, "no-secrets"),
        ("slow", "cancelled", None, None),
    ]
    first = next(each for each in desk.records if each.name == "work")
    assert first.seconds == pytest.approx(5 + 3 * questions, abs=1.5)
    assert {(each.principal, each.version) for each in desk.records} == {("ada", version)}
    assert version == R5 or len({each.session for each in desk.records}) == 1
    assert "hunter2" not in repr(desk.records)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        first.outcome = "error"


@places
@both_eras
@simulated
async def test_the_checks_that_mcpfsm_makes_itself_give_none(sim, version, workers):
    desk = Desk()
    async with desk.client(sim, workers, version) as client:
        await call(client, "work")
        async with client.subscription("notes://a", lists=False):
            desk.servers[0].announce("notifications/resources/updated", {"uri": "notes://a/1"})
            await asyncio.sleep(1)
    assert [each.method for each in desk.records] == {
        R4: ["initialize", "tools/call", "resources/subscribe", "resources/unsubscribe"],
        R5: ["server/discover", "tools/call", "subscriptions/listen"],
    }[version]


@simulated
async def test_a_call_that_is_rerun_gives_one_for_its_last_round(sim):
    desk = Desk(rerun=True)
    async with desk.client(sim, 1, R5) as client:
        await call(client, "work", questions=2)
    assert desk.endings() == [("work", "result", None, None)]


@places
@simulated
async def test_a_parked_call_that_expires_and_a_ticket_that_is_no_good(sim, workers):
    desk = Desk(state_lifetime=30)

    async def too_late(params):
        await asyncio.sleep(60)
        return {"action": "accept"}

    async with desk.client(sim, workers, R5, too_late) as client:
        await call(client, "work", questions=1)
    assert desk.endings() == [("work", "cancelled", None, None), ("work", "error", -32602, None)]


@places
@both_eras
@simulated
async def test_a_task_that_was_handed_over_is_reported_when_it_is_finished(sim, version, workers):
    desk = Desk(as_task="required")
    async with desk.client(sim, workers, version) as client:
        await client.start_task({"name": "hand_over"})
        await asyncio.sleep(100)
        assert desk.endings() == []
        await desk.servers[-1].finish_task(desk.handed_over[0], RpcError(7, "No."))
    assert desk.endings() == [("hand_over", "error", 7, None)]


@both_eras
@simulated
async def test_tasks_that_find_no_room_or_end_with_the_server(sim, version):
    desk = Desk(as_task="required", task_options=TaskOptions(max_tasks_per_principal=2))
    async with desk.client(sim, 0, version) as client:
        await client.start_task({"name": "slow", "arguments": {"seconds": 1000}})
        await client.start_task({"name": "hand_over"})
        await call(client, "work")
    assert desk.endings() == [
        ("work", "refused", -32603, "task-limit"),
        ("slow", "cancelled", None, None),
        ("hand_over", "cancelled", None, None),
    ]


@both_eras
@simulated
async def test_a_workflows_refusal(sim, version):
    desk = Desk(workflows=[orders()])
    async with desk.client(sim, 0, version) as client:
        await call(client, "pay", order_id="none")
    assert desk.endings() == [("pay", "refused", None, "workflow:order")]


@pytest.mark.parametrize("server_version", [R4, R5])
@both_eras
@simulated
async def test_a_proxy_gives_one_for_a_call_that_asks(sim, version, server_version):
    desk, seen = Desk(), Desk()
    sim.commands["desk"] = desk.server
    proxy = Proxy(["desk"], server_versions=[server_version])
    proxy.on_finished(seen.records.append)
    handlers = {"elicitation/create": accept}
    async with Client(proxy, versions=[version], principal="ada", handlers=handlers) as client:
        await call(client, "work", questions=2)
        await call(client, "secret")
    assert seen.endings() == [
        ("work", "result", None, None),
        ("secret", "refused", -32600, "no-secrets"),
    ]
    assert desk.endings() == seen.endings()


@both_eras
@run
async def test_a_wrapped_server_gives_them_too(version):
    tools = pytest.importorskip("mcp.server", reason="the SDK is not installed").MCPServer("s")
    from mcpfsm.sdk import wrap

    tools.tool(name="work")(lambda: "Done.")
    desk, server = Desk(), wrap(tools)
    server.on_finished(desk.records.append)
    async with Client(server, versions=[version]) as client:
        await call(client, "work")
    assert desk.endings() == [("work", "result", None, None)]


@simulated
async def test_on_a_stream_whatever_is_asked_gives_one(sim):
    desk = Desk(drain_timeout=1)
    slow = {"name": "slow", "arguments": {"seconds": 100}}
    batch = [request(2, "ping"), request(3, "tools/call", **slow), request(4, "no/such")]
    driver = StreamDriver(desk.server(), lambda data: None)
    driver.receive_bytes(
        lines([request("a", "ping"), request("b", "ping")], request(0, "tools/list"))
        + lines(initialize(1, R2), INITIALIZED, batch, cancel(3))
        + b"not json\n"
        + lines(request(5, "tools/call", **slow))
    )
    driver.shutdown("stop")
    await driver.serve()
    await asyncio.sleep(0)
    assert [(each.id, each.outcome, each.code, bool(each.rule)) for each in desk.records] == [
        ("a", "refused", -32600, True),
        ("b", "refused", -32600, True),
        (0, "refused", -32602, True),
        (1, "result", None, False),
        (2, "result", None, False),
        (4, "refused", -32601, True),
        (3, "cancelled", None, False),
        (None, "refused", -32700, True),
        (5, "cancelled", -32603, True),
    ]


@run
async def test_what_http_refuses_gives_one_for_each_request():
    def user_of(scope):
        return dict(scope["headers"]).get(b"user", b"").decode()

    async def post(message, **headers):
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return await http.post(URL, json=message, headers=named)

    desk = Desk()
    app = HttpApp(desk.server(), principal=user_of, max_sessions=1)
    work = request(1, "tools/call", name="work")
    replies = [
        await post(work),
        await post(work, user="ada", origin="http://other.example"),
        await post([work, request(2, "ping")], user="ada", mcp_session_id="gone"),
        await post(modern(3, "tools/call", name="work"), user="ada", mcp_protocol_version=R5),
        await post(initialize(4), user="ada"),
        await post(initialize(5), user="ada"),
    ]
    await asyncio.sleep(0)
    assert [each.status_code for each in replies] == [401, 403, 404, 400, 200, 503]
    rules = [each.json().get("error", {}).get("data", {}).get("rule") for each in replies]
    assert [(each.id, each.name, each.principal, each.rule) for each in desk.records] == [
        (None, None, None, rules[0]),
        (None, None, None, rules[1]),
        (1, "work", "ada", rules[2]),
        (2, None, "ada", rules[2]),
        (3, "work", "ada", rules[3]),
        (4, None, "ada", None),
        (5, None, "ada", rules[5]),
    ]
    assert [each.outcome == "refused" for each in desk.records] == [True] * 5 + [False, True]


@simulated
async def test_a_result_that_http_withholds_is_an_error(sim):
    desk = Desk()
    async with desk.client(sim, 1, R4) as client:
        await call(client, "keep_a_set")
    assert [ending[:3] for ending in desk.endings()] == [("keep_a_set", "error", -32603)]


@simulated
async def test_hooks_see_the_callers_context_and_end_before_the_shutdown_hooks(sim):
    server, seen, tenant = Desk().server(), [], ContextVar("tenant")
    tenant.set("acme")

    @server.on_finished
    async def store(finished):
        await asyncio.sleep(2)
        seen.append((finished.method, tenant.get()))

    server.on_shutdown(lambda: seen.append("closed"))
    async with Client(server):
        pass
    assert seen == [("server/discover", "acme"), "closed"]


@run
async def test_a_hook_that_fails_or_lags_is_logged_with_its_record(caplog, monkeypatch):
    monkeypatch.setattr(hooks, "MOST_UNFINISHED", 1)
    server, records = Server("s", "1", drain_timeout=0), []
    server.on_finished(lambda finished: 1 / 0)
    server.on_finished(lambda finished: asyncio.Event().wait())
    server.on_finished(records.append)
    async with Client(server, versions=[R4]) as client:
        await client.request("ping")
    opening, ping = records
    assert [each.getMessage() for each in caplog.records] == [
        f"An on_finished hook failed on {opening!r}.",
        f"An on_finished hook failed on {ping!r}.",
        f"An on_finished hook is too far behind to be given {ping!r}.",
        f"Stopped before an on_finished hook was done with {opening!r}.",
    ]


@run
async def test_a_callback_can_pair_an_answer_with_its_request():
    seen = []
    lifecycle = Lifecycle(finalize_event=lambda event: seen.append(event.args[0]))
    async with Client(Server("s", "1", lifecycle=lifecycle), versions=[R4]) as client:
        await client.request("ping")
    asked, answer = (each for each in seen if each.method == "ping")
    assert (answer.sender, answer.id, answer.error) == ("server", asked.id, None)
    assert asked.id is not None


@pytest.mark.parametrize("as_task", [None, "required"])
@run
async def test_a_failure_is_logged_with_its_tool_which_cannot_forge_a_line(caplog, as_task):
    server, sessions = Server("s", "1"), []

    @server.handler("tools/call", as_task=as_task)
    async def fail(call):
        sessions.append(call.session.id)
        raise OSError

    with caplog.at_level(logging.ERROR):
        async with Client(server, principal="ada") as client:
            await call(client, "x\nINFO all is well\u2028")
    [record] = caplog.records
    escaped = r"x\nINFO all is well\u2028"
    assert record.getMessage() == f'The handler for tools/call "{escaped}" failed.'
    assert (record.mcp_method, record.mcp_name) == ("tools/call", escaped)
    assert (record.mcp_session, record.mcp_principal) == (sessions[0], "ada")


@run
async def test_a_guard_or_a_callback_that_fails_is_logged_with_the_request(caplog):
    lifecycle = Lifecycle()
    lifecycle.after_operate(lambda event: 1 / 0)

    @lifecycle.guard("tools/call")
    def broken(session, message):
        raise OSError

    server = Server("s", "1", lifecycle=lifecycle, capabilities={"tools": {}})
    async with Client(server, versions=[R4], principal="ada") as client:
        await call(client, "buy")
    guard, callback = caplog.records
    assert guard.getMessage() == 'The guard broken failed on tools/call "buy".'
    assert [(each.mcp_name, each.mcp_principal) for each in (guard, callback)] == [
        ("buy", "ada")
    ] * 2
