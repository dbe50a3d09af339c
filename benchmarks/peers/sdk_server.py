"""The echo tool on the low-level server of `mcp` 2.x: stdio, or HTTP if given a port."""

import asyncio
import sys
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server


async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
    text = (params.arguments or {})["text"]
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema={"type": "object"})])


server: Server[Any] = Server("sdk", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio() -> None:
    async with stdio_server() as (source, sink):
        await server.run(source, sink, server.create_initialization_options())


if sys.argv[1:]:
    import uvicorn

    app = server.streamable_http_app(json_response=True, max_sessions=None)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
else:
    asyncio.run(serve_stdio())
