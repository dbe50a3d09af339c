"""The official Python server, with one tool, on the listening socket that it is handed."""

import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("official")


@server.tool()
async def echo(text: str, context: Context) -> str:
    await context.report_progress(1)
    return text


if __name__ == "__main__":
    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="warning")
