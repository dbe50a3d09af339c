"""The server that `mcpfsm serve` runs when it is given no other."""

import asyncio
import math

from .. import __version__
from ..core.vocabulary import INVALID_PARAMS, Json, member
from ..core.wire import quote
from .errors import RpcError
from .server import Server
from .server.call import Call

server = Server("mcpfsm-demo", __version__)

_PROGRESS_INTERVAL = 0.1
_LONGEST_SLEEP = 3600


def _takes(name: str, kind: str) -> Json:
    return {"type": "object", "properties": {name: {"type": kind}}, "required": [name]}


_TOOLS = [
    {"name": "echo", "description": "Return the text.", "inputSchema": _takes("text", "string")},
    {
        "name": "sleep",
        "description": "Wait for some seconds, reporting progress.",
        "inputSchema": _takes("seconds", "number"),
    },
    {
        "name": "greet",
        "description": "Ask the user for a name, by elicitation, and say hello.",
        "inputSchema": {"type": "object"},
    },
]


@server.handler("tools/list")
async def list_tools(call: Call) -> Json:
    return {"tools": _TOOLS}


@server.handler("tools/call")
async def call_tool(call: Call) -> Json:
    name, arguments = call.params.get("name"), member(call.params, "arguments")
    if name == "echo":
        text = arguments.get("text")
        return _say(text) if isinstance(text, str) else _complain("echo needs text, a string.")
    if name == "sleep":
        return await _sleep(call, arguments.get("seconds"))
    if name == "greet":
        return await _greet(call)
    raise RpcError(INVALID_PARAMS, f"There is no tool {quote(name)}.")


async def _sleep(call: Call, seconds: object) -> Json:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST_SLEEP:
        return _complain(f"sleep needs seconds, a number from 0 to {_LONGEST_SLEEP}.")
    steps = max(3, math.ceil(seconds / _PROGRESS_INTERVAL))
    for step in range(1, steps):
        await asyncio.sleep(seconds / steps)
        await call.progress(step, steps)
    # The TypeScript 1.x client takes progress that it reads together with the result for late.
    await asyncio.sleep(seconds / steps)
    return _say(f"Slept for {seconds} s.")


async def _greet(call: Call) -> Json:
    question = {"message": "What is your name?", "requestedSchema": _takes("name", "string")}
    answers = await call.ask({"name": {"method": "elicitation/create", "params": question}})
    return _say(f"Hello, {member(answers['name'], 'content').get('name', 'stranger')}!")


def _say(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def _complain(text: str) -> Json:
    return {**_say(text), "isError": True}
