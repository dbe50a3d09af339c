"""A server on a pair of asyncio streams."""

import asyncio
import json
import socket

import pytest

from mcpfsm.aio import Server, serve_on_streams
from mcpfsm.aio.output import HIGH_WATER_BYTES
from tests.aio.support import run
from tests.simulator.support import simulated
from tests.wire import FORM, INITIALIZED, initialize, lines, modern, request, result


def desk(events):
    server = Server("desk", "1")
    server.on_close(lambda session: events.append("closed"))

    @server.middleware
    async def note_caller(call, proceed):
        events.append((call.principal, call.headers.get("x-tenant")))
        return await proceed(call)

    @server.handler("tools/call")
    async def call_tool(call):
        if call.params["name"] == "ask":
            answers = await call.ask({"q": {"method": "elicitation/create", "params": FORM}})
            return {"content": [], **answers}
        await asyncio.sleep(call.params.get("seconds", 0))
        return {"content": [], "padding": "x" * call.params.get("size", 0)}

    return server


class Writer:
    def __init__(self, error=None):
        self.messages, self.error, self.is_closed = [], error, False
        self.is_read = asyncio.Event()

    def write(self, data):
        self.messages.append(json.loads(data))

    async def drain(self):
        if self.error:
            raise self.error
        await self.is_read.wait()

    def close(self):
        self.is_closed = True


def reader_of(*messages):
    reader = asyncio.StreamReader()
    reader.feed_data(lines(*messages))
    return reader


@run
async def test_a_socket_gets_middleware_questions_and_a_drain():
    events, (ours, theirs) = [], socket.socketpair()
    streams = await asyncio.open_connection(sock=theirs)
    caller = {"principal": "ada", "headers": {"X-Tenant": "acme"}}
    serving = asyncio.create_task(serve_on_streams(desk(events), *streams, **caller))
    reader, writer = await asyncio.open_connection(sock=ours)
    opening = initialize(capabilities={"elicitation": {}})
    writer.write(lines(opening, INITIALIZED, request(1, "tools/call", name="ask")))
    _, question = [json.loads(await reader.readline()) for _ in range(2)]
    writer.write(lines(result(question["id"], action="accept")))
    writer.write_eof()
    assert json.loads(await reader.read())["result"]["q"] == {"action": "accept"}
    await serving
    writer.close()
    assert events == [("ada", "acme"), "closed"]


@simulated
async def test_input_waits_while_the_client_does_not_read(sim):
    events, writer = [], Writer()
    reader = reader_of(modern(1, "tools/call", name="big", size=2 * HIGH_WATER_BYTES))
    serving = asyncio.create_task(serve_on_streams(desk(events), reader, writer))
    for number in range(2, 12):
        await asyncio.sleep(1)
        reader.feed_data(lines(modern(number, "tools/call", name="small")))
    assert len(events) <= 2  # One read was waiting already.
    reader.feed_eof()
    writer.is_read.set()
    await serving
    assert [each["id"] for each in writer.messages] == list(range(1, 12))


@simulated
async def test_a_client_that_never_reads_is_given_up_on(sim):
    reader, writer = reader_of(request(1, "ping")), Writer()
    reader.feed_eof()
    await serve_on_streams(desk([]), reader, writer)
    assert writer.is_closed


@pytest.mark.parametrize("error", [BrokenPipeError(), ZeroDivisionError()])
@simulated
async def test_a_stream_that_fails_ends_the_connection_at_once(sim, error):
    events, writer = [], Writer(error)
    reader = reader_of(modern(1, "tools/call", name="slow", seconds=100), request(2, "ping"))
    serving = serve_on_streams(desk(events), reader, writer)
    [outcome] = await asyncio.gather(serving, return_exceptions=True)
    assert outcome is (None if isinstance(error, OSError) else error)
    assert (events[-1], writer.is_closed, sim.now < 1) == ("closed", True, True)
