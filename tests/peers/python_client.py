"""One small client on either official Python SDK, or on ours, in its default set-up.

python python_client.py 1|2|mcpfsm SERVER_OR_URL

Each sets a timeout of its own, lists and calls a tool, and then asks for two lists at once.
"""

import asyncio
import sys
from datetime import timedelta

SDK, TARGET = sys.argv[1:]
TIMEOUT = 3


async def work(client, capabilities, timeout_error):
    if capabilities.tools is not None:
        tools = await client.list_tools()
        try:
            await client.call_tool(tools.tools[0].name, {}, progress_callback=on_progress)
        except timeout_error as error:
            print(error, file=sys.stderr)
    lists = {"resources": client.list_resources, "prompts": client.list_prompts}
    await asyncio.gather(
        *(ask() for k, ask in lists.items() if getattr(capabilities, k) is not None)
    )


async def on_progress(progress, total, message):
    pass


async def python_1():
    from mcp import ClientSession, McpError, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if "://" in TARGET:
        transport = streamable_http_client(TARGET)
    else:
        transport = stdio_client(StdioServerParameters(command=TARGET))
    async with (
        transport as (read, write, *_),
        ClientSession(read, write, timedelta(seconds=TIMEOUT)) as session,
    ):
        await work(session, (await session.initialize()).capabilities, McpError)


async def python_2():
    from mcp import Client, MCPError, StdioServerParameters, stdio_client

    server = TARGET if "://" in TARGET else stdio_client(StdioServerParameters(command=TARGET))
    async with Client(server, read_timeout_seconds=TIMEOUT) as client:
        await work(client, client.server_capabilities, MCPError)


async def ours():
    from mcpfsm.aio import Client, RequestTimeout

    async def list_roots(params):
        return {"roots": []}

    server, handlers = TARGET if "://" in TARGET else [TARGET], {"roots/list": list_roots}
    async with Client(server, request_timeout=TIMEOUT, handlers=handlers) as client:
        if client.supports("tools/list"):
            call = {"name": (await client.request("tools/list"))["tools"][0]["name"]}
            try:
                await client.request("tools/call", call, on_progress=print)
            except RequestTimeout as error:
                print(error, file=sys.stderr)
        lists = filter(client.supports, ("resources/list", "prompts/list"))
        await asyncio.gather(*map(client.request, lists))


asyncio.run({"1": python_1, "2": python_2, "mcpfsm": ours}[SDK]())
