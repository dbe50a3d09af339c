"""The tools: echo, sleep, touch, ask, and one whose name changes with each touch."""

import asyncio
import math

from catalog import COUNTER, RESOURCES, page
from faults import planted
from messages import INVALID_PARAMS, LEGACY, MISSING_CAPABILITY, RpcError, require
from peers import PEERS

MAX_SECONDS = 3600
SECONDS = {"type": "number", "minimum": 0, "maximum": MAX_SECONDS}
STRING = {"type": "string"}


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


QUESTION = {
    "method": "elicitation/create",
    "params": {"message": "What is your name?", "requestedSchema": object_of(name=STRING)},
}


def text_result(text, **members):
    return {"content": [{"type": "text", "text": text}], **members}


def bad_arguments(call, reason):
    if call.version == LEGACY[0]:
        raise RpcError(INVALID_PARAMS, reason)
    return text_result(reason, isError=True)


async def echo(call, arguments):
    text = arguments.get("text")
    if not isinstance(text, str):
        return bad_arguments(call, "text must be a string")
    if planted("empty-output-unstructured") and not text:
        return text_result(text)
    return text_result(text, structuredContent={"text": text})


async def sleep(call, arguments):
    seconds = arguments.get("seconds")
    if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SECONDS:
        return bad_arguments(call, f"seconds must be a number from 0 to {MAX_SECONDS}")
    call.log("info", f"Sleeping for {seconds} s")
    steps = max(2, math.ceil(seconds * 10))
    for step in range(steps):
        call.report_progress(step, steps)
        await asyncio.sleep(seconds / steps)
    call.report_progress(steps, steps)
    return text_result(f"Slept for {seconds} s")


async def touch(call, arguments):
    RESOURCES[COUNTER] = str(int(RESOURCES[COUNTER]) + 1)
    call.log("notice", f"{COUNTER} changed")
    for peer in PEERS:
        peer.announce_change(COUNTER)
    return text_result(RESOURCES[COUNTER])


async def count(call, arguments):
    return text_result(RESOURCES[COUNTER])


def greeting(answer):
    """The result that an elicitation's answer leads to, or None if the answer is unusable."""
    match answer:
        case {"action": "accept", "content": {"name": str(name)}}:
            return text_result(f"Hello, {name}")
        case {"action": "decline" | "cancel"}:
            return text_result("No name was given")
    return None


async def ask(call, arguments):
    modes = call.capabilities.get("elicitation")
    has_forms = isinstance(modes, dict) and ("form" in modes or "url" not in modes)
    if call.modern:
        if not has_forms:
            data = {"requiredCapabilities": {"elicitation": {"form": {}}}}
            raise RpcError(MISSING_CAPABILITY, "ask needs form elicitation", data)
        responses = call.params.get("inputResponses", {})
        require(isinstance(responses, dict), "inputResponses must be an object")
        require("requestState" not in call.params, "This server issues no requestState")
        asking = {"resultType": "input_required", "inputRequests": {"name": QUESTION}}
        return greeting(responses.get("name")) or asking
    if not (has_forms or planted("elicits-without-capability")):
        return text_result("ask needs form elicitation", isError=True)
    if not call.peer.initialized:
        return text_result("ask needs notifications/initialized first", isError=True)
    answer = await call.ask_client(QUESTION)
    return greeting(answer) or text_result("The client gave no usable answer", isError=True)


def current_tools():
    def tool(name, description, read_only=True, **properties):
        return {
            "name": name,
            "description": description,
            "inputSchema": object_of(**properties),
            "annotations": {"readOnlyHint": read_only, "destructiveHint": False},
        }

    output = {"outputSchema": object_of(text=STRING)}
    return {
        echo: tool("echo", "Return the text.", text=STRING) | output,
        sleep: tool("sleep", "Wait, and report progress.", seconds=SECONDS),
        touch: tool("touch", f"Change {COUNTER} and the tool list.", read_only=False),
        ask: tool("ask", "Ask the user for a name.", read_only=False),
        count: tool(f"count_{RESOURCES[COUNTER]}", "Return the number of touches."),
    }


async def list_tools(call):
    return page(call, "tools", list(current_tools().values()))


async def call_tool(call):
    name = call.params.get("name")
    run = next((run for run, tool in current_tools().items() if tool["name"] == name), None)
    require(run, "Unknown tool")
    if planted("absent-arguments-unanswered") and "arguments" not in call.params:
        await asyncio.Event().wait()
    arguments = call.params.get("arguments", {})
    require(isinstance(arguments, dict), "arguments must be an object")
    call.log("debug", f"Calling {name}")
    return await run(call, arguments)
