"""The server whose sessions, tasks and traces are in `stored/`."""

import asyncio
import inspect
import sys
from functools import partial
from pathlib import Path

from mcpfsm import ServerConfig, ServerDispatcher
from mcpfsm.aio import RpcError, Server, TaskOptions

VERSION = "2025-11-25"
CLIENT_INFO = {"name": "buyer", "version": "2.0"}
CAPABILITIES = {"roots": {"listChanged": True}, "elicitation": {}}
URI = "notes://café"
A_CENTURY = 100 * 365 * 24 * 3600
LONGEST_TASK_TTL = 10 * 365 * 24 * 3600
TASKS = ["completed", "failed", "cancelled", "handed over", "input_required", "working"]
RECEIPT = {"content": [{"type": "text", "text": "2 x thé"}]}


def make_server():
    server = Server(
        "shop",
        "1.0",
        logging=True,
        subscribe=True,
        instructions="Buy things.",
        state_key=b"a key for these tests only",
        state_lifetime=A_CENTURY,
    )

    @server.handler("resources/read")
    async def read(call):
        return {"contents": []}

    # A release that has no `rerun` does that by default.
    can_park = "rerun" in inspect.signature(server.handler).parameters

    @server.handler("tools/call", **{"rerun": True} if can_park else {})
    async def call_tool(call):
        if call.params["name"] == "order":
            answers = await call.ask({"first": {"method": "roots/list"}})
            answers |= await call.ask({"second": {"method": "roots/list"}})
            return {"content": [], "structuredContent": answers}
        if call.params["name"] == "basket":
            call.session.data.setdefault("basket", []).append("thé")
            return {"content": [], "structuredContent": dict(call.session.data)}
        await call.log("info", "minor")
        await call.log("error", "grave")
        await call.progress(1, 2, "half")
        names = ("method", "version", "client_capabilities", "client_info", "principal")
        return {"content": [], "structuredContent": {name: getattr(call, name) for name in names}}

    return server


def make_task_server(redis):
    """Each tool leaves its task in the condition that it is named for."""
    options = TaskOptions(redis=redis, ttl=LONGEST_TASK_TTL, lease=1)
    server = Server("workshop", "1.0", task_options=options)

    @server.handler("tools/call", as_task="required")
    async def call_tool(call):
        match call.params["name"]:
            case "failed":
                raise RpcError(1234, "Out of thé.", {"left": 0})
            case "handed over" | "cancelled":
                return call.hand_over()
            case "input_required":
                await call.ask({"where": {"method": "roots/list"}})
            case "working":
                await asyncio.Event().wait()
        return RECEIPT

    @server.handler("tools/list")
    async def list_tools(call):
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TASKS]}

    return server


def connect_faulty(spoil=lambda line: line * 2):
    """A connection to a server that spoils each empty result: by default, it sends it twice."""
    dispatcher = ServerDispatcher(ServerConfig("faulty", "1.0", versions=[VERSION]))

    def feed(data):
        dispatcher.receive(data) if data else dispatcher.receive_eof()
        lines = dispatcher.data_to_send().splitlines(keepends=True)
        return b"".join(spoil(line) if b'"result":{}' in line else line for line in lines)

    return feed


def connect_refusing_ping():
    error = b'"error":{"code":-32601,"message":"No"}'
    return connect_faulty(lambda line: line.replace(b'"result":{}', error))


def ping_reports():
    """On a server, and on a client, that answer a ping with an error."""
    from mcpfsm.verify import replay_client, verify

    client = [sys.executable, str(Path(__file__).parents[1] / "verify/faulty_client.py")]
    ping = {"from": "server", "message": {"jsonrpc": "2.0", "id": 7, "method": "ping"}}
    steps = [
        {"open": True, "verify": {"transport": "stdio"}},
        ping | {"extra": {"on": "tools/call"}},
    ]
    return [
        partial(verify, connect_refusing_ping, budget=0, fixed_pass=False),
        partial(replay_client, [*client, "{server}", "refuses-ping"], steps, repeat=1, timeout=60),
    ]


if __name__ == "__main__":
    if "--faulty" in sys.argv:
        feed = connect_faulty()
        for line in sys.stdin.buffer:
            print(feed(line).decode(), end="", flush=True)
    else:
        make_server().run()
