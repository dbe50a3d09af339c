"""A client for the official conformance suite: it uses all that the server at a URL offers.

Run `python examples/conformance_client.py URL`, or the whole suite with `make conformance`.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcpfsm.aio import Client, RpcError

Json = dict[str, Any]

EXAMPLE_VALUES = {"string": "example", "integer": 2, "number": 3, "boolean": True}


def fill_in(schema: Json) -> Json:
    """Each property's default, or a value of its type where it has none."""
    values = {
        name: field.get("default", EXAMPLE_VALUES.get(field.get("type")))
        for name, field in schema.get("properties", {}).items()
    }
    return {name: value for name, value in values.items() if value is not None}


async def elicit(params: Json) -> Json:
    return {"action": "accept", "content": fill_in(params["requestedSchema"])}


async def sample(params: Json) -> Json:
    return {"role": "assistant", "content": {"type": "text", "text": "Hello."}, "model": "example"}


async def list_roots(params: Json) -> Json:
    return {"roots": []}


async def listed(client: Client, kind: str) -> list[Json]:
    if not client.supports(f"{kind}/list"):
        return []
    return list((await client.request(f"{kind}/list")).get(kind, []))


async def show(client: Client, method: str, params: Json) -> None:
    try:
        print(method, json.dumps(await client.request(method, params)))
    except RpcError as error:  # One scenario lists a tool that it does not serve.
        print(method, "failed:", json.dumps(str(error)))


async def main(url: str) -> None:
    # Some scenarios say which calls to make.
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    handlers = {
        "elicitation/create": elicit,
        "sampling/createMessage": sample,
        "roots/list": list_roots,
    }
    async with Client(url, handlers=handlers) as client:
        calls = [
            {"name": tool["name"], "arguments": fill_in(tool["inputSchema"])}
            for tool in await listed(client, "tools")
        ]
        for call in context.get("toolCalls", calls):
            await show(client, "tools/call", call)
        for resource in await listed(client, "resources"):
            await show(client, "resources/read", {"uri": resource["uri"]})
        for prompt in await listed(client, "prompts"):
            await show(client, "prompts/get", {"name": prompt["name"]})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: python {sys.argv[0]} URL")
    asyncio.run(main(sys.argv[1]))
