"""One small server on whichever Python SDK is named, in its default set-up.

    python python_sdk.py mcp|fastmcp [PORT]

With a port it serves http://127.0.0.1:PORT/mcp, and otherwise stdio.
"""

import asyncio
import sys
from importlib.metadata import version

package, *port = sys.argv[1:]
address = {"host": "127.0.0.1", "port": int(port[0])} if port else {}

if package == "fastmcp":
    from fastmcp import Context, FastMCP

    server = FastMCP("fastmcp", version=version(package))
elif version(package).startswith("1."):
    from mcp.server.fastmcp import Context, FastMCP

    server, address = FastMCP("mcp", **address), {}
else:
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("mcp", version=version(package))


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def sleep(seconds: float, context: Context) -> str:
    for step in (1, 2):
        await asyncio.sleep(seconds / 2)
        await context.report_progress(step, 2)
    return "slept"


@server.resource("test://note")
def note() -> str:
    return "A note"


server.run("streamable-http" if port else "stdio", **address)
