"""The tools, resources and prompts that the official conformance suite expects of a server.

Run `python examples/conformance_server.py PORT`, or the whole suite with `make conformance`.
One set of handlers serves both eras.
"""

import asyncio
import base64
import io
import json
import re
import sys
import wave
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from mcpfsm.aio import Call, RpcError, Server
from mcpfsm.aio.http import HttpApp

Json = dict[str, Any]
#: A tool or a prompt. It returns content blocks.
Feature = Callable[[Call], Awaitable[list[Json]]]

INVALID_PARAMS, INTERNAL_ERROR, RESOURCE_NOT_FOUND = -32602, -32603, -32002
STRING: Json = {"type": "string"}
BOOLEAN: Json = {"type": "boolean"}
ROOTS: Json = {"method": "roots/list", "params": {}}
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
IMAGE: Json = {"type": "image", "data": PIXEL, "mimeType": "image/png"}

server = Server(
    "mcpfsm-conformance",
    "1.0.0",
    logging=True,
    list_changed=["tools", "prompts", "resources"],
    subscribe=True,
)
tools: dict[str, tuple[Feature, Json]] = {}
prompts: dict[str, tuple[Feature, Json]] = {}
TASK_TOOLS: dict[str, Literal["optional", "required"]] = {
    "slow_compute": "optional",
    "failing_job": "required",
    "protocol_error_job": "optional",
    "confirm_delete": "optional",
    "multi_input": "optional",
    "test_tool_with_task": "required",
}


class ToolError(Exception):
    """A failure for the model to read, and not an error of the protocol."""


def feature(
    registry: dict[str, tuple[Feature, Json]], **arguments: Json
) -> Callable[[Feature], Feature]:
    def register(run: Feature) -> Feature:
        registry[run.__name__] = run, arguments
        return run

    return register


async def use(registry: dict[str, tuple[Feature, Json]], call: Call) -> list[Json]:
    name, given = call.params.get("name"), call.params.get("arguments") or {}
    if not isinstance(name, str) or name not in registry:
        raise RpcError(INVALID_PARAMS, "There is nothing of that name.")
    run, arguments = registry[name]
    if not isinstance(given, dict) or not arguments.keys() <= given.keys():
        raise RpcError(INVALID_PARAMS, f"{name} takes these arguments: {', '.join(arguments)}.")
    return await run(call)


def object_of(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def embedded(uri: str, words: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": words}}


def form(message: str, /, **fields: Json) -> Json:
    params = {"message": message, "requestedSchema": object_of(fields)}
    return {"method": "elicitation/create", "params": params}


def sample(prompt: str) -> Json:
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


async def report(call: Call, heading: str, **inputs: Json) -> list[Json]:
    """Ask the client for `inputs`, and say what it answered."""
    return [text(f"{heading}: {json.dumps(await call.ask(inputs))}")]


# Tools.


@server.handler("tools/list")
async def list_tools(call: Call) -> Json:
    return {
        "tools": [
            {
                "name": name,
                "description": name.replace("_", " "),
                "inputSchema": INPUT_SCHEMAS.get(name) or object_of(takes),
            }
            for name, (_, takes) in tools.items()
        ]
    }


@server.handler("tools/call", as_task=TASK_TOOLS)
async def call_tool(call: Call) -> Json:
    try:
        return {"content": await use(tools, call)}
    except ToolError as error:
        return {"content": [text(str(error))], "isError": True}


@feature(tools)
async def test_simple_text(call: Call) -> list[Json]:
    return [text("This is a simple text response for testing.")]


@feature(tools)
async def test_image_content(call: Call) -> list[Json]:
    return [IMAGE]


@feature(tools)
async def test_audio_content(call: Call) -> list[Json]:
    silence = io.BytesIO()
    with wave.open(silence, "wb") as recording:
        recording.setparams((1, 2, 8000, 0, "NONE", ""))
        recording.writeframes(bytes(16))
    data = base64.b64encode(silence.getvalue()).decode()
    return [{"type": "audio", "data": data, "mimeType": "audio/wav"}]


@feature(tools)
async def test_embedded_resource(call: Call) -> list[Json]:
    return [embedded("test://embedded-resource", "This is an embedded resource content.")]


@feature(tools)
async def test_multiple_content_types(call: Call) -> list[Json]:
    return [text("Multiple content types test:"), IMAGE, embedded("test://mixed", "Embedded.")]


@feature(tools)
async def test_error_handling(call: Call) -> list[Json]:
    raise ToolError("This tool intentionally returns an error for testing")


@feature(tools)
async def test_tool_with_logging(call: Call) -> list[Json]:
    for step in ("execution started", "processing data", "execution completed"):
        await call.log("info", f"Tool {step}")
        await asyncio.sleep(0.05)
    return [text("Logged three messages.")]


@feature(tools)
async def test_tool_with_progress(call: Call) -> list[Json]:
    for done in (0, 50, 100):
        await call.progress(done, 100)
        await asyncio.sleep(0.05)
    return [text("Reported progress three times.")]


@feature(tools, region={**STRING, "x-mcp-header": "Region"})
async def test_custom_header(call: Call) -> list[Json]:
    return [text(f"The region is {call.params['arguments']['region']}.")]


@feature(tools)
async def test_trigger_tool_change(call: Call) -> list[Json]:
    server.announce("notifications/tools/list_changed")
    return [text("Announced.")]


@feature(tools)
async def test_trigger_prompt_change(call: Call) -> list[Json]:
    server.announce("notifications/prompts/list_changed")
    return [text("Announced.")]


# Tools that ask the client for something.


@feature(tools, prompt=STRING)
async def test_sampling(call: Call) -> list[Json]:
    return await report(call, "LLM response", reply=sample(call.params["arguments"]["prompt"]))


@feature(tools, message=STRING)
async def test_elicitation(call: Call) -> list[Json]:
    question = form(call.params["arguments"]["message"], username=STRING, email=STRING)
    return await report(call, "User response", user=question)


@feature(tools)
async def test_elicitation_sep1034_defaults(call: Call) -> list[Json]:
    question = form(
        "Check these details.",
        name={**STRING, "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await report(call, "Elicitation completed", details=question)


@feature(tools)
async def test_elicitation_sep1330_enums(call: Call) -> list[Json]:
    plain = {**STRING, "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    question = form(
        "Choose.",
        untitledSingle=plain,
        titledSingle={**STRING, "oneOf": titled},
        legacyEnum={**STRING, "enum": ["opt1", "opt2", "opt3"], "enumNames": ["1", "2", "3"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return await report(call, "Elicitation completed", choices=question)


@feature(tools)
async def test_input_required_result_elicitation(call: Call) -> list[Json]:
    # The suite also sends the name unasked, with no `requestState`. `ask` takes only an answer to a
    # question that the user has seen, but a greeting can do with any name.
    match call.params:
        case {"inputResponses": {"user_name": {"action": "accept", "content": dict(content)}}}:
            return [text(f"Hello: {json.dumps(content)}")]
    return await report(call, "Hello", user_name=form("What is your name?", name=STRING))


@feature(tools)
async def test_input_required_result_sampling(call: Call) -> list[Json]:
    return await report(call, "Sampled", capital_question=sample("What is the capital of France?"))


@feature(tools)
async def test_input_required_result_list_roots(call: Call) -> list[Json]:
    return await report(call, "Roots", client_roots=ROOTS)


@feature(tools)
async def test_input_required_result_request_state(call: Call) -> list[Json]:
    # `ask` signs the state that it hands out, and refuses one that was altered.
    return await report(call, "state-ok", confirm=form("Please confirm", ok={"type": "boolean"}))


@feature(tools)
async def test_input_required_result_multiple_inputs(call: Call) -> list[Json]:
    name, greeting = form("What is your name?", name=STRING), sample("Generate a greeting")
    return await report(call, "All three", user_name=name, greeting=greeting, client_roots=ROOTS)


@feature(tools)
async def test_input_required_result_multi_round(call: Call) -> list[Json]:
    first = await report(call, "Name", step1=form("What is your name?", name=STRING))
    return first + await report(call, "Color", step2=form("Your favorite color?", color=STRING))


@feature(tools)
async def test_input_required_result_capabilities(call: Call) -> list[Json]:
    inputs = {"sampling": sample("Say hello."), "elicitation": form("Who is it?", name=STRING)}
    possible = {name: inputs[name] for name in inputs if name in call.client_capabilities}
    return await report(call, "Answers", **possible)


# The suite knows some behaviours by two names.
tools["test_logging_tool"] = tools["test_tool_with_logging"]
tools["test_missing_capability"] = tools["test_input_required_result_sampling"]
tools["test_streaming_elicitation"] = tools["test_input_required_result_elicitation"]
tools["test_input_required_result_tampered_state"] = test_input_required_result_request_state, {}


@feature(tools)
async def json_schema_2020_12_tool(call: Call) -> list[Json]:
    return [text(f"Got {json.dumps(call.params.get('arguments'))}.")]


INPUT_SCHEMAS: dict[str, Json] = {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": STRING, "city": STRING},
            }
        },
        "properties": {
            **dict.fromkeys(["name", "phone", "email"], STRING),
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {**STRING, "enum": ["phone", "email"]},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
}


# Tasks. `TASK_TOOLS` is all that makes these tools run as tasks.


@feature(tools, name=STRING)
async def greet(call: Call) -> list[Json]:
    return [text(f"Hello, {call.params['arguments']['name']}!")]


@feature(tools, seconds={"type": "number"})
async def slow_compute(call: Call) -> list[Json]:
    seconds = call.params["arguments"]["seconds"]
    if not isinstance(seconds, int | float):
        raise ToolError("seconds is a number.")
    await asyncio.sleep(min(seconds, 60))
    return [text("Computed.")]


@feature(tools)
async def failing_job(call: Call) -> list[Json]:
    await asyncio.sleep(1)
    raise ToolError("The job failed, as it always does.")


@feature(tools)
async def protocol_error_job(call: Call) -> list[Json]:
    raise RpcError(INTERNAL_ERROR, "The job broke, as it always does.")


@feature(tools, filename=STRING)
async def confirm_delete(call: Call) -> list[Json]:
    question = form(f"Delete {call.params['arguments']['filename']}?", confirm=BOOLEAN)
    return await report(call, "Confirmation", confirmation=question)


@feature(tools)
async def multi_input(call: Call) -> list[Json]:
    name, sure = form("Who is it?", name=STRING), form("Are you sure?", confirm=BOOLEAN)
    return await report(call, "Answers", name=name, sure=sure)


@server.middleware
async def ask_before_the_task(call: Call, proceed: Callable[[Call], Awaitable[Json]]) -> Json:
    """A task begins where its handler does, so this question is settled before there is one."""
    if call.method == "tools/call" and call.params.get("name") == "test_tool_with_task":
        answers = await call.ask({"who": form("Who is it for?", name=STRING)})
        call.params = {**call.params, "arguments": answers["who"].get("content") or {}}
    return await proceed(call)


@feature(tools)
async def test_tool_with_task(call: Call) -> list[Json]:
    return [text(f"Done for {call.params['arguments'].get('name', 'nobody')}.")]


# Resources.

RESOURCES: dict[str, Json] = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Subscribe to this."},
}


@server.handler("resources/list")
async def list_resources(call: Call) -> Json:
    return {"resources": [{"uri": uri, "name": uri, "description": uri} for uri in RESOURCES]}


@server.handler("resources/templates/list")
async def list_templates(call: Call) -> Json:
    return {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}]}


@server.handler("resources/read")
async def read_resource(call: Call) -> Json:
    uri = str(call.params.get("uri"))
    if uri in RESOURCES:
        return {"contents": [{"uri": uri, **RESOURCES[uri]}]}
    if found := re.fullmatch(r"test://template/([^/]+)/data", uri):
        data = {"id": found[1], "templateTest": True, "data": f"Data for ID: {found[1]}"}
        return {
            "contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps(data)}]
        }
    raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})


# Prompts.


@server.handler("prompts/list")
async def list_prompts(call: Call) -> Json:
    return {
        "prompts": [
            {
                "name": name,
                "description": name.replace("_", " "),
                "arguments": [{"name": argument, "required": True} for argument in takes],
            }
            for name, (_, takes) in prompts.items()
        ]
    }


@server.handler("prompts/get")
async def get_prompt(call: Call) -> Json:
    return {"messages": [{"role": "user", "content": block} for block in await use(prompts, call)]}


@server.handler("completion/complete")
async def complete(call: Call) -> Json:
    typed = call.params.get("argument", {}).get("value", "")
    return {
        "completion": {"values": [w for w in ("paris", "park", "party") if w.startswith(typed)]}
    }


@feature(prompts)
async def test_simple_prompt(call: Call) -> list[Json]:
    return [text("This is a simple prompt for testing.")]


@feature(prompts, arg1=STRING, arg2=STRING)
async def test_prompt_with_arguments(call: Call) -> list[Json]:
    given = call.params["arguments"]
    return [text(f"Prompt with arguments: arg1='{given['arg1']}', arg2='{given['arg2']}'")]


@feature(prompts, resourceUri=STRING)
async def test_prompt_with_embedded_resource(call: Call) -> list[Json]:
    resource = embedded(call.params["arguments"]["resourceUri"], "Embedded resource content.")
    return [resource, text("Please process the embedded resource above.")]


@feature(prompts)
async def test_prompt_with_image(call: Call) -> list[Json]:
    return [IMAGE, text("Please analyze the image above.")]


@feature(prompts)
async def test_input_required_result_prompt(call: Call) -> list[Json]:
    return await report(call, "Context", user_context=form("What context?", context=STRING))


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(f"usage: python {sys.argv[0]} PORT")
    HttpApp(server).run(int(sys.argv[1]))
