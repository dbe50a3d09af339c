"""Resources, prompts and pagination."""

from faults import planted
from messages import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError, require

PAGE_SIZE = 2
COUNTER = "blind://counter"
RESOURCES = {COUNTER: "0"} | {f"blind://notes/{n}": f"Note {n}" for n in range(1, 7)}
PROMPTS = {
    "greet": "Say hello.",
    "explain": "Explain the last answer.",
    "shorten": "Shorten the last answer.",
    "review": "Review the last answer.",
    "farewell": "Say goodbye.",
}


def page(call, key, items):
    starts = {f"{key}-{start}": start for start in range(PAGE_SIZE, len(items), PAGE_SIZE)}
    start = 0
    if "cursor" in call.params:
        cursor = call.params["cursor"]
        require(isinstance(cursor, str) and cursor in starts, "Invalid cursor")
        start = starts[cursor]
    end = start + PAGE_SIZE
    result = {key: items[start:end]}
    if end < len(items):
        result["nextCursor"] = f"{key}-{end}"
    elif planted("last-page-repeats-cursor") and key == "resources":
        result["nextCursor"] = f"{key}-{start}"
    return result


def known_uri(call):
    uri = call.params.get("uri")
    require(isinstance(uri, str), "uri must be a string")
    if uri not in RESOURCES:
        code = INVALID_PARAMS if call.modern else RESOURCE_NOT_FOUND
        raise RpcError(code, "Resource not found", {"uri": uri})
    return uri


async def list_resources(call):
    items = [
        {"uri": uri, "name": uri.removeprefix("blind://"), "mimeType": "text/plain"}
        for uri in RESOURCES
    ]
    return page(call, "resources", items)


async def list_templates(call):
    return page(call, "resourceTemplates", [{"uriTemplate": "blind://notes/{n}", "name": "note"}])


async def read_resource(call):
    uri = known_uri(call)
    if planted("print-on-resource-read"):
        print(f"Reading {uri}", flush=True)
    return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": RESOURCES[uri]}]}


async def list_prompts(call):
    items = [{"name": name, "description": text} for name, text in PROMPTS.items()]
    return page(call, "prompts", items)


async def get_prompt(call):
    name = call.params.get("name")
    require(isinstance(name, str) and name in PROMPTS, "Unknown prompt")
    return {"messages": [{"role": "user", "content": {"type": "text", "text": PROMPTS[name]}}]}
