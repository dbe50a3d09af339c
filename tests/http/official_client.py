"""The official Python client, which prints what it got from the demo server at a URL."""

import asyncio
import json
import sys

from mcp import Client, types


async def name_please(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def main(url, mode):
    steps = []

    async def on_progress(progress, total, message):
        steps.append(progress)

    async with Client(url, mode=mode, elicitation_callback=name_please) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool("sleep", {"seconds": 0.05}, progress_callback=on_progress)
        greeting = (await client.call_tool("greet", {})).content[0].text
        print(json.dumps([client.protocol_version, tools, steps, greeting]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
