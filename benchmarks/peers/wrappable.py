"""The echo tool on each kind of server that can be wrapped: `wrappable.py KIND HOW [PORT]`."""

import sys
from typing import Any

from mcp.server.mcpserver import MCPServer

kind, how, *port = sys.argv[1:]


async def echo(text: str) -> str:
    return text


server: Any
if kind == "FastMCP":
    from fastmcp import FastMCP

    server = FastMCP("echo")
    server.tool(echo, output_schema=None)
else:
    server = MCPServer("echo", log_level="ERROR")
    server.add_tool(echo, structured_output=False)

if how == "wrapped":
    from mcpfsm.aio.http import HttpApp
    from mcpfsm.sdk import wrap

    HttpApp(wrap(server)).run(int(port[0])) if port else wrap(server).run()
elif port:
    import uvicorn

    make_app = server.http_app if kind == "FastMCP" else server.streamable_http_app
    uvicorn.run(make_app(json_response=True), port=int(port[0]), log_level="error")
elif kind == "FastMCP":
    server.run(show_banner=False)
else:
    server.run()
