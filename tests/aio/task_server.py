"""A server whose tools run as tasks. `mcpfsm serve` finds one here, and tests make their own."""

import asyncio
import os

from mcpfsm.aio import RpcError, Server, TaskOptions

TASK_TOOLS = ["echo", "wait", "ask", "ask_twice", "ask_briefly", "refuse", "crash", "tool_error"]
SUPPORT = dict.fromkeys(TASK_TOOLS, "optional")
SUPPORT |= dict.fromkeys(["must_ask", "report", "hand_over", "unsendable", "big"], "required")
ROOTS = {"method": "roots/list"}


def said(words):
    return {"content": [{"type": "text", "text": str(words)}]}


def make_server(**options):
    """`server.log` says what became of the handlers, and `server.go` lets `wait` end."""
    options = TaskOptions(**{"poll_interval": 0.01, **options})
    server = Server("tasks", "1", task_options=options, drain_timeout=0.2)
    server.log, server.go = [], asyncio.Event()

    @server.handler("tools/list")
    async def list_tools(call):
        schema = {"type": "object"}
        return {"tools": [{"name": name, "inputSchema": schema} for name in [*SUPPORT, "plain"]]}

    @server.handler("tools/call", as_task=SUPPORT)
    async def call_tool(call):
        name, given = call.params.get("name"), call.params.get("arguments") or {}
        if name == "wait":
            try:
                await asyncio.wait_for(server.go.wait(), given.get("seconds"))
            except TimeoutError:
                pass
            except asyncio.CancelledError:
                server.log.append("cancelled")
                raise
        elif name in ("ask", "must_ask"):
            return said(await call.ask({"a": ROOTS, "b": ROOTS}))
        elif name == "ask_twice":
            return said([await call.ask({"a": ROOTS}), await call.ask({"a": ROOTS})])
        elif name == "ask_briefly":
            asking = asyncio.create_task(call.ask({"a": ROOTS}))
            await server.go.wait()
            asking.cancel()
            await asyncio.Event().wait()
        elif name == "report":
            for step in (1, 2):
                await call.progress(step, 2, f"step {step}")
            await server.go.wait()
        elif name == "hand_over":
            return call.hand_over()
        elif name == "refuse":
            raise RpcError(7, "No.", {"why": "because"})
        elif name == "crash":
            raise ValueError("a secret")
        elif name == "tool_error":
            return {**said("It broke."), "isError": True}
        elif name == "unsendable":
            return {"value": float("nan")}
        elif name == "big":
            return said("x" * given.get("size", 0))
        return said("as a task" if call.task_id else "plainly")

    return server


server = make_server(lease=float(os.environ.get("TASK_LEASE", "15")))
