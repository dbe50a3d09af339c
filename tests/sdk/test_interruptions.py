"""A tool that got no answer may have acted, whatever its SDK makes of the exception."""

import asyncio
import sqlite3
from contextlib import suppress

import pytest

from tests.sdk import support  # isort: skip

import httpx2
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError
from mcp.types import CONNECTION_CLOSED
from pydantic import BaseModel

from mcpfsm import Workflow
from mcpfsm.aio import Client, RequestTimeout, RpcError, Server
from mcpfsm.sdk import current_call, wrap
from tests.simulator.support import simulated
from tests.wire import R4, R5

FASTMCP = pytest.param("fastmcp", marks=support.needs_fastmcp)


class Consent(BaseModel):
    yes: bool


def paying_once():
    shape = {"states": ["open", "paid"], "initial": "open"}
    return [Workflow("order", per="principal", transitions=[["pay", "open", "paid"]], **shape)]


def shop(kind, pay, **tool_options):
    """A server whose one tool is `await pay(ctx)`."""
    if kind == "plain":
        server = Server("shop", "1.0", workflows=paying_once())
        server.handler("tools/call")(pay)
        return server
    mcp, context = MCPServer("shop", log_level=None), Context
    if kind == "fastmcp":
        import fastmcp

        mcp, context = fastmcp.FastMCP("shop"), fastmcp.Context

    @mcp.tool(name="pay", **tool_options)
    async def tool(ctx: context) -> str:
        return await pay(ctx)

    return wrap(mcp, workflows=paying_once())


def while_handling(earlier, error):
    error.__context__ = earlier
    return error


def refused_by_every_address():
    """As anyio raises it: the cause comes from another task, and so has no context."""
    error = OSError("All connection attempts failed")
    error.__cause__ = ConnectionRefusedError()
    return error


async def runs_of_two_calls(kind, work, version=R5, **tool_options):
    runs = []

    async def pay(ctx):
        runs.append(ctx)
        await work(ctx)

    handlers = {"elicitation/create": lambda params: asyncio.Event().wait()}
    server = shop(kind, pay, **tool_options)
    async with Client(server, principal="ann", versions=[version], handlers=handlers) as client:
        for _ in range(2):
            with suppress(RpcError, RequestTimeout):
                await client.request("tools/call", {"name": "pay"}, timeout=2000)
    return len(runs)


@pytest.mark.parametrize("kind", ["plain", "mcpserver", FASTMCP])
@pytest.mark.parametrize(
    ("error", "runs"),
    [
        (lambda: RequestTimeout(), 1),
        (lambda: TimeoutError(), 1),
        (lambda: ExceptionGroup("", [httpx2.ReadTimeout("")]), 1),
        (lambda: ConnectionResetError(), 1),
        (lambda: httpx2.ReadError(""), 1),
        (lambda: httpx2.RemoteProtocolError(""), 1),
        (lambda: type("OperationalError", (Exception,), {})(), 1),
        (lambda: MCPError(CONNECTION_CLOSED, "Connection closed"), 1),
        (lambda: while_handling(ConnectionRefusedError(), httpx2.ReadError("")), 1),
        (lambda: while_handling(httpx2.ReadTimeout(""), httpx2.ConnectError("")), 1),
        (lambda: ConnectionError(while_handling(TimeoutError(), refused_by_every_address())), 1),
        (lambda: httpx2.ConnectTimeout(TimeoutError()), 2),
        (lambda: ConnectionError(OSError(ConnectionRefusedError())), 2),
        (lambda: httpx2.ConnectError(""), 2),
        (lambda: sqlite3.OperationalError(), 2),
        (lambda: RequestTimeout(may_have_run=False), 2),
        (lambda: httpx2.ConnectTimeout(""), 2),
        (lambda: ValueError(), 2),
    ],
)
@simulated
async def test_only_a_tool_that_cannot_have_acted_runs_again(sim, kind, error, runs, caplog):
    async def fail(ctx):
        raise error()

    with caplog.at_level("CRITICAL", "fastmcp"), caplog.at_level("CRITICAL", "mcpfsm"):
        assert await runs_of_two_calls(kind, fail) == runs


@pytest.mark.parametrize("kind", ["mcpserver", FASTMCP])
@pytest.mark.parametrize("version", [R4, R5])
@simulated
async def test_a_question_that_is_never_answered(sim, kind, version, caplog):
    with caplog.at_level("CRITICAL", "fastmcp"):
        assert await runs_of_two_calls(kind, lambda ctx: ctx.elicit("Pay?", Consent), version) == 1


@support.needs_fastmcp
@simulated
async def test_the_timeout_of_a_fastmcp_tool(sim, caplog):
    with caplog.at_level("CRITICAL", "fastmcp"):
        assert await runs_of_two_calls("fastmcp", lambda ctx: asyncio.sleep(9), timeout=1) == 1


@pytest.mark.parametrize("version", [R4, R5])
@simulated
async def test_an_opening_tool_may_return_a_bare_dict(sim, version):
    mcp = MCPServer("shop", log_level=None)

    @mcp.tool()
    async def create_order() -> dict:
        return {"order_id": current_call().workflow.id}

    @mcp.tool()
    async def pay(order_id: str) -> str:
        return "Paid."

    shape = {
        "states": ["open", "paid"],
        "initial": "open",
        "transitions": [["pay", "open", "paid"]],
    }
    orders = Workflow("order", opened_by="create_order", handle="order_id", **shape)
    async with Client(wrap(mcp, workflows=[orders]), versions=[version]) as client:
        handle = (await support.call(client, "create_order"))["structuredContent"]
        assert support.text_of(await support.call(client, "pay", **handle)) == "Paid."
        assert "this order is paid" in support.text_of(await support.call(client, "pay", **handle))
