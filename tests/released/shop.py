"""The server whose sessions and traces are in `stored/`, written against release e4e219f."""

import sys

from mcpfsm import ServerConfig, ServerDispatcher
from mcpfsm.aio import Server

VERSION = "2025-11-25"
CLIENT_INFO = {"name": "buyer", "version": "2.0"}
CAPABILITIES = {"roots": {"listChanged": True}, "elicitation": {}}
URI = "notes://café"
A_CENTURY = 100 * 365 * 24 * 3600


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

    @server.handler("tools/call")
    async def call_tool(call):
        if call.params["name"] == "order":
            answers = await call.ask({"first": {"method": "roots/list"}})
            answers |= await call.ask({"second": {"method": "roots/list"}})
            return {"content": [], "structuredContent": answers}
        await call.log("info", "minor")
        await call.log("error", "grave")
        await call.progress(1, 2, "half")
        names = ("method", "version", "client_capabilities", "client_info", "principal")
        return {"content": [], "structuredContent": {name: getattr(call, name) for name in names}}

    return server


def connect_faulty():
    """A connection to a server that sends each empty result twice."""
    dispatcher = ServerDispatcher(ServerConfig("faulty", "1.0", versions=[VERSION]))

    def feed(data):
        dispatcher.receive(data) if data else dispatcher.receive_eof()
        lines = dispatcher.data_to_send().splitlines(keepends=True)
        return b"".join(line * (2 if b'"result":{}' in line else 1) for line in lines)

    return feed


if __name__ == "__main__":
    if "--faulty" in sys.argv:
        feed = connect_faulty()
        for line in sys.stdin.buffer:
            print(feed(line).decode(), end="", flush=True)
    else:
        make_server().run()
