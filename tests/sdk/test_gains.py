"""What a server gains by being wrapped."""

import asyncio
from contextlib import suppress

import pytest

from tests.sdk import support  # isort: skip

from mcp.server.mcpserver import MCPServer

from mcpfsm import Lifecycle, Workflow
from mcpfsm.aio import Client, RequestTimeout, RpcError
from mcpfsm.aio.http import HttpApp
from mcpfsm.sdk import current_call, wrap
from mcpfsm.verify import verify
from tests.sdk.servers import NOTE, Diary
from tests.sdk.support import KINDS, accept, build, call, in_loop, text_of
from tests.wire import R4, R5

pytestmark = support.ignoring_deprecations
both_eras = pytest.mark.parametrize("version", [R4, R5])
all_kinds = pytest.mark.parametrize("kind", KINDS)
ASKABLE = {"elicitation/create": accept}


@all_kinds
@both_eras
@in_loop
async def test_guards_callbacks_and_middleware(kind, version):
    lifecycle, diary, seen = Lifecycle(), Diary(), []
    server = wrap(build(kind, diary), lifecycle=lifecycle)
    lifecycle.on_enter_READY(lambda event: seen.append("ready"))

    @lifecycle.guard("tools/call", code=4030)
    def no_greetings(session, message):
        return "No greetings." if message.params["name"] == "greet" else None

    @server.middleware
    async def note(call, proceed):
        seen.append(call.params["name"])
        return await proceed(call)

    async with Client(server, versions=[version], handlers=ASKABLE) as client:
        assert text_of(await call(client, "add", a=1, b=2)) == "3"
        with pytest.raises(RpcError, match=r"No greetings.*4030"):
            await call(client, "greet")
    assert "greeting" not in diary
    assert seen == (["ready", "add"] if version == R4 else ["add"])


@all_kinds
@both_eras
@pytest.mark.parametrize("as_task", [None, {"greet": "required"}])
@in_loop
async def test_a_tool_that_asks_runs_once_even_as_a_task(kind, version, as_task):
    diary = Diary()
    server = wrap(build(kind, diary), as_task=as_task)
    async with Client(server, versions=[version], handlers=ASKABLE) as client:
        if as_task:
            task = await client.start_task({"name": "greet"})
            result = await (await client.find_task(task.id)).result()
        else:
            result = await call(client, "greet")
    assert text_of(result) == "Hello, Ann"
    assert diary.count("greeting") == 1


@both_eras
@in_loop
async def test_cancelling_a_task_cancels_its_tool(version):
    diary = Diary()
    server = wrap(build("mcpserver", diary), as_task="required")
    async with Client(server, versions=[version]) as client:
        task = await client.start_task({"name": "wait"})
        await diary.until("waiting")
        await task.cancel()
        await diary.until("cleaned up")


async def list_tools_with_no_time_to_retry(client):
    while True:
        with suppress(RequestTimeout):  # A busy machine can take longer than this to refuse.
            return await client.request("tools/list", timeout=0.5)


@both_eras
@in_loop
async def test_a_shutdown_lets_calls_finish_and_then_ends_the_lifespan(version):
    diary, may_finish = Diary(), asyncio.Event()
    mcp = build("mcpserver", diary)

    @mcp.tool()
    async def slow() -> str:
        diary.append("began")
        await may_finish.wait()
        diary.append("finished")
        return "done"

    app = HttpApp(wrap(mcp, drain_timeout=60))
    async with support.listening(app) as url, Client(url, versions=[version]) as client:
        calling = asyncio.create_task(call(client, "slow"))
        await diary.until("began")
        draining = asyncio.create_task(app.drain())
        with pytest.raises((ConnectionError, RpcError)):
            await list_tools_with_no_time_to_retry(client)
        assert not draining.done()
        may_finish.set()
        assert text_of(await calling) == "done"
        await draining
    assert diary[-2:] == ["finished", "stopped"]


@both_eras
@in_loop
async def test_a_tool_reaches_its_call_even_from_a_thread(version):
    mcp = MCPServer("notes", log_level=None)

    @mcp.tool()
    def who() -> str:
        return f"{current_call().principal} {current_call().version}"

    async with Client(mcp, principal="ann", versions=[version]) as client:
        assert text_of(await call(client, "who")) == f"ann {version}"
    with pytest.raises(LookupError, match="wrap"):
        who()


@all_kinds
@both_eras
@in_loop
async def test_a_published_change_reaches_a_subscriber_of_either_era(kind, version):
    heard = Diary()
    options = {"versions": [version], "on_notification": lambda each: heard.append(each.params)}
    async with Client(build(kind), **options) as client, client.subscription(NOTE):
        await call(client, "edit")
        async with asyncio.timeout(60):
            while not any(each.get("uri") == NOTE for each in heard):
                await asyncio.sleep(0.002)


@all_kinds
@pytest.mark.parametrize("orderings", [3, pytest.param(10, marks=pytest.mark.slow)])
def test_verify_finds_nothing_above_advice(kind, orderings):
    calls = {"add": {"a": 1, "b": 2}, "report": {}, "greet": {}, "edit": {}}
    options = {"orderings": orderings, "fixed_pass": orderings > 3}
    report = verify(build(kind), calls=calls, seed=1, budget=150, timeout=30, **options)
    report.check(fail_on="should")
    assert (report.server, len(report.versions)) == ("notes 1.2", 5)


@both_eras
@in_loop
async def test_a_workflow_holds_wrapped_tools_to_its_order(version):
    mcp = MCPServer("shop", log_level=None)
    pay_once = {"trigger": "pay", "source": "open", "dest": "paid"}
    shape = {"states": ["open", "paid"], "initial": "open", "transitions": [pay_once]}
    orders = Workflow("order", opened_by="create", handle="order_id", **shape)

    @mcp.tool()
    def create(item: str) -> dict[str, str]:
        order = current_call().workflow
        order.data["item"] = item
        return {"order_id": order.id}

    @mcp.tool()
    def pay(order_id: str) -> str:
        return current_call().workflow.data["item"]

    async with Client(wrap(mcp, workflows=[orders]), versions=[version]) as client:
        handle = (await call(client, "create", item="tea"))["structuredContent"]
        assert text_of(await call(client, "pay", **handle)) == "tea"
        assert (await call(client, "pay", **handle))["isError"]
