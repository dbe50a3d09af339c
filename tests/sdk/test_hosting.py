"""What the differential test does not reach: refusals, failures, and what outlives a call."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from tests.sdk import support  # isort: skip

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Context, MCPServer

from mcpfsm.aio import Client, RpcError
from mcpfsm.aio.http import HttpApp
from mcpfsm.sdk import seams, sessions, wrap
from tests.sdk.servers import Diary, Name
from tests.sdk.support import build, call, in_loop, needs_fastmcp, text_of
from tests.simulator.support import simulated
from tests.wire import R4, R5, ROOT

pytestmark = support.ignoring_deprecations
both_eras = pytest.mark.parametrize("version", [R4, R5])


def plain(**options):
    return MCPServer("notes", log_level=None, **options)


@in_loop
async def test_a_client_that_middleware_refuses_at_initialize_is_served_nothing():
    async def not_that_client(ctx, call_next):
        if ctx.method == "initialize" and ctx.params["clientInfo"]["name"] == "banned":
            raise MCPError(4030, "Not that client.")
        return await call_next(ctx)

    server = wrap(plain(middleware=[not_that_client]))
    async with Client(server, versions=[R4], name="banned") as client:
        for _ in range(2):
            with pytest.raises(RpcError, match="Not that client"):
                await client.request("tools/list")
    async with Client(server, versions=[R4]) as client:
        assert await client.request("tools/list") == {"tools": []}


@in_loop
async def test_a_handler_of_initialized_may_ask_for_roots():
    diary, server = Diary(), Server("notes")

    async def on_initialized(ctx, params):
        diary.append(str((await ctx.session.list_roots()).roots[0].uri))

    async def roots(params):
        return {"roots": [{"uri": "file:///notes"}]}

    server.add_notification_handler(
        "notifications/initialized", types.NotificationParams, on_initialized
    )
    async with Client(server, versions=[R4], handlers={"roots/list": roots}):
        await diary.until("file:///notes")


@pytest.mark.parametrize("transport", ["memory", "http"])
@in_loop
async def test_a_kept_session_still_reaches_its_client_and_no_other(transport):
    mcp, kept, heard = plain(), [], {"ann": Diary(), "bob": Diary()}

    @mcp.tool()
    async def keep(ctx: Context) -> None:
        kept.append(ctx.session)

    @mcp.tool()
    async def tell(ctx: Context) -> None:
        await kept[0].send_log_message("info", "for ann", related_request_id=1)
        await ctx.info("for bob")

    def client(target, name):
        def hear(notification):
            heard[name].append(notification.params["data"])

        return Client(target, versions=[R4], on_notification=hear)

    server = wrap(mcp)
    async with support.listening(HttpApp(server)) as url:
        target = url if transport == "http" else server
        async with client(target, "ann") as ann, client(target, "bob") as bob:
            await call(ann, "keep")
            while not heard["ann"]:  # Until the GET stream is open.
                await call(bob, "tell")
            await heard["bob"].until("for bob")
    assert (set(heard["ann"]), set(heard["bob"])) == ({"for ann"}, {"for bob"})


@both_eras
@in_loop
async def test_progress_that_goes_back_is_dropped_and_fails_no_tool(version):
    mcp, heard = plain(), []

    @mcp.tool()
    async def wobble(ctx: Context) -> str:
        for progress in (2, 1, 3):
            await ctx.report_progress(progress)
        return "done"

    async with Client(mcp, versions=[version]) as client:
        result = await client.request("tools/call", {"name": "wobble"}, on_progress=heard.append)
    assert text_of(result) == "done"
    assert [each["progress"] for each in heard] == [2, 3]


@pytest.mark.parametrize(("can_answer", "code"), [(True, 4001), (False, -32021)])
@in_loop
async def test_a_question_that_fails_raises_the_sdks_error(can_answer, code):
    mcp = plain()

    @mcp.tool()
    async def ask(ctx: Context) -> int:
        with pytest.raises(MCPError) as raised:
            await ctx.elicit("Who?", Name)
        return raised.value.code

    async def refuse(params):
        raise RpcError(4001, "No.")

    handlers = {"elicitation/create": refuse} if can_answer else {}
    async with Client(mcp, versions=[R4], handlers=handlers) as client:
        assert text_of(await call(client, "ask")) == str(code)


@simulated
async def test_a_person_may_take_minutes_to_answer(sim):
    async def think_it_over(params):
        await asyncio.sleep(300)
        return await support.accept(params)

    options = {"versions": [R4], "request_timeout": 500}
    handlers = {"elicitation/create": think_it_over}
    async with Client(build("mcpserver"), handlers=handlers, **options) as client:
        assert text_of(await call(client, "greet")) == "Hello, Ann"


@both_eras
@in_loop
async def test_what_is_added_after_wrapping_is_served(version):
    mcp = plain()
    server = wrap(mcp)

    @mcp.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=["Monday"])

    params = {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": ""}}
    async with Client(server, versions=[version]) as client:
        result = await client.request("completion/complete", params)
    assert result["completion"]["values"] == ["Monday"]


@both_eras
@in_loop
async def test_a_refused_subscription_is_refused_in_both_eras(version):
    async def subscribe(ctx, params):
        if params.uri != "notes://open":
            raise MCPError(4030, "Not that one.")
        return types.EmptyResult()

    server = build("lowlevel")
    server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, subscribe)
    async with Client(server, versions=[version]) as client:
        async with client.subscription("notes://open"):
            pass
        with pytest.raises(RpcError):
            async with client.subscription("notes://secret"):
                pass


@in_loop
async def test_a_lifespan_that_fails_to_start_stops_the_server():
    @asynccontextmanager
    async def no_database(server):
        raise OSError("no database")
        yield

    with pytest.raises(OSError, match="no database"):
        async with wrap(plain(lifespan=no_database)).running():
            pass


@needs_fastmcp
@both_eras
@simulated
async def test_what_fastmcp_keeps_for_a_connection_ends_with_the_session(sim, version):
    from fastmcp import FastMCP
    from fastmcp.server.middleware import PingMiddleware

    pings = PingMiddleware(interval_ms=1000)
    server = wrap(FastMCP("notes", middleware=[pings]))
    async with server.running():
        async with Client(server, versions=[version]) as client:
            await client.request("tools/list")
            await asyncio.sleep(5)
            assert len(pings._active_sessions) == (version == R4)
        assert not pings._active_sessions


@simulated
async def test_a_session_that_may_have_ended_on_another_worker_is_let_go_and_comes_back(sim):
    diary = Diary()
    server = wrap(build("mcpserver", diary))
    server.redis_url = "redis://unused"
    async with Client(server, versions=[R4]) as client:
        await client.request("tools/list")
        await asyncio.sleep(2 * sessions.IDLE_SECONDS)
        await client.request("tools/list")
        assert diary.count("middleware saw initialize") == 1  # Its stream is open here.
        server.peer_finders.clear()
        await asyncio.sleep(2 * sessions.IDLE_SECONDS)
        await client.request("tools/list")
        assert diary.count("middleware saw initialize") == 2


@in_loop
async def test_a_task_that_begins_after_its_session_has_ended_leaves_nothing_behind():
    diary, has_ended = Diary(), asyncio.Event()
    server = wrap(build("mcpserver", diary), as_task="required")

    @server.middleware
    async def begin_late(call, proceed):
        if call.method != "tools/call":
            return await proceed(call)
        await call._task_job.begin()
        await has_ended.wait()
        result = await server._bridge.serve(call)
        diary.append(text_of(result))
        return result

    async with server.running():
        async with Client(server, versions=[R4]) as client:
            await client.start_task({"name": "add", "arguments": {"a": 1, "b": 2}})
        has_ended.set()
        await diary.until("3")
        assert not server._bridge._sessions._hosted


def test_a_listen_handler_that_would_not_run_is_refused():
    async def listen(ctx, params):
        raise MCPError(4030, "Nobody listens.")

    with pytest.raises(ValueError, match="own handler would not run"):
        wrap(Server("notes", on_subscriptions_listen=listen))


def test_what_is_no_server_is_refused():
    with pytest.raises(TypeError, match="not dict"):
        wrap({})


def test_a_seam_that_has_moved_is_named():
    mcp = plain()
    del mcp._lowlevel_server
    with pytest.raises(ImportError, match=r"mcp 2\.\S+ is not laid out.*_lowlevel_server.*\[sdk\]"):
        wrap(mcp)


def test_another_major_version_is_refused(monkeypatch):
    monkeypatch.setattr(seams, "version", lambda package: "3.0.0")
    with pytest.raises(ImportError, match=r"needs mcp 2\.x, not 3\.0\.0"):
        wrap(plain())


@in_loop
async def test_the_serve_command_wraps(tmp_path):
    script = tmp_path / "app.py"
    script.write_text(
        "from tests.sdk.servers import Diary, mcpserver\nmcp = mcpserver(Diary())\nprint('noise')"
    )
    command = [sys.executable, "-m", "mcpfsm", "serve", f"{script}:mcp"]
    handlers = {"elicitation/create": support.accept}
    async with Client(command, cwd=ROOT, versions=[R5], handlers=handlers) as client:
        assert text_of(await call(client, "greet")) == "Hello, Ann"


def test_nobody_else_imports_an_sdk():
    script = (
        "import sys; from mcpfsm.aio import Client, Server; Client(Server('a', '1'));"
        "print({'mcp', 'fastmcp', 'mcpfsm.sdk'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "set()\n"
