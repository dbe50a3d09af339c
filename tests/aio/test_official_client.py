"""The PyPI `mcp` client against `mcpfsm serve`, with a tap between them as a second judge."""

import asyncio

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

from mcpfsm.trace import check, read
from tests.wire import MCPFSM, R4, R5


async def use_every_tool(server, mode):
    steps, started = [], asyncio.Event()

    async def elicit(context, params):
        return ElicitResult(action="accept", content={"name": "Ada"})

    async def on_progress(progress, total, message):
        steps.append(progress)
        started.set()

    async with Client(server, mode=mode, elicitation_callback=elicit) as client:
        assert {"echo", "sleep"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("greet")).content[0].text == "Hello, Ada!"
        await client.call_tool("sleep", {"seconds": 0.1}, progress_callback=on_progress)
        assert steps == [1, 2]
        started.clear()
        sleeping = asyncio.create_task(
            client.call_tool("sleep", {"seconds": 600}, progress_callback=on_progress)
        )
        await started.wait()
        sleeping.cancel()
        await asyncio.wait([sleeping])
        assert (await client.call_tool("echo", {"text": "é\n"})).content[0].text == "é\n"
        return client.protocol_version


@pytest.mark.parametrize(("mode", "version"), [("auto", R5), ("legacy", R4)])
def test_official_client(mode, version, tmp_path):
    trace = tmp_path / "trace.jsonl"
    arguments = [*MCPFSM[1:], "tap", "-o", str(trace), "--", *MCPFSM, "serve"]
    server = StdioServerParameters(command=MCPFSM[0], args=arguments)
    assert asyncio.run(use_every_tool(server, mode)) == version
    assert "notifications/cancelled" in trace.read_text()
    assert {finding.violation.level for finding in check(read(trace)).findings} <= {"advice"}
