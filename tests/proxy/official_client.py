"""The official Python client, which has server-everything ask it a question: MODE URL|COMMAND..."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client


async def name_please(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def main(mode, first, *rest):
    server = stdio_client(StdioServerParameters(command=first, args=rest)) if rest else first
    async with Client(server, mode=mode, elicitation_callback=name_please) as client:
        await client.list_tools()
        result = await client.call_tool("trigger-elicitation-request", {})
        print(json.dumps([client.protocol_version, [each.text for each in result.content]]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
