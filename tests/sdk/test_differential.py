"""The official client sees the same natively and wrapped, but for what docs/sdk.md lists."""

import asyncio

import pytest

from tests.sdk import support  # isort: skip

from mcp import Client, MCPError, types

from mcpfsm.sdk import wrap
from tests.sdk.servers import NOTE, SAVED, SHOUT, Diary, Saved, Text
from tests.sdk.support import text_of

pytestmark = support.ignoring_deprecations
HEADERS = {"Authorization": "Bearer ann", "X-Tenant": "acme"}


def dump(model):
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


async def outcome(asking):
    try:
        return dump(await asking)
    except MCPError as error:
        return {"error": dump(error.error)}


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ann"})


async def sample(context, params):
    content = types.TextContent(text="Hi.")
    return types.CreateMessageResult(role="assistant", content=content, model="none")


async def list_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///notes")])


async def observe(transport, mode, diary):
    seen, heard, progress = {}, Diary(), []

    async def hear(message):
        heard.append(message.method)

    async def log(params):
        seen["log"] = dump(params)

    async def on_progress(*report):
        progress.append(report)

    async with Client(
        transport,
        mode=mode,
        cache=None,
        log_level="info",
        elicitation_callback=elicit,
        sampling_callback=sample,
        list_roots_callback=list_roots,
        logging_callback=log,
        message_handler=hear,
    ) as client:
        seen["version"], seen["instructions"] = client.protocol_version, client.instructions
        seen["info"] = dump(client.server_info)
        seen["capabilities"] = dump(client.server_capabilities)
        if mode == "legacy":
            seen["ping"] = await outcome(client.send_ping())
            seen["set level"] = await outcome(client.set_logging_level("info"))
        prompt = types.PromptReference(name="recall")
        for name, ask in {
            "tools": client.list_tools,
            "resources": client.list_resources,
            "templates": client.list_resource_templates,
            "prompts": client.list_prompts,
            "read": lambda: client.read_resource(NOTE),
            "read by template": lambda: client.read_resource("notes://days/monday"),
            "read what is not there": lambda: client.read_resource("other://thing"),
            "prompt": lambda: client.get_prompt("recall", {"day": "Monday"}),
            "prompt without argument": lambda: client.get_prompt("recall"),
            "complete": lambda: client.complete(prompt, {"name": "day", "value": "Mon"}),
            "add": lambda: client.call_tool("add", {"a": 1, "b": 2}),
            "add a word": lambda: client.call_tool("add", {"a": 1, "b": "two"}),
            "report": lambda: client.call_tool("report", progress_callback=on_progress),
            "custom request": lambda: client.request(SHOUT, Text(text="hey")),
        }.items():
            seen[name] = await outcome(ask())
        for tool in [
            "unknown",
            "crash",
            "forbidden",
            "database",
            "whoami",
            "greet",
            "resolved",
            "think",
            "root",
        ]:
            seen[tool] = await outcome(client.call_tool(tool))
        seen["state"] = [await outcome(client.call_tool("count")) for _ in range(2)]

        waiting = asyncio.create_task(client.call_tool("wait"))
        await diary.until("waiting")
        waiting.cancel()
        await diary.until("cleaned up")

        await client.notify(SAVED, Saved(file="a.txt"))
        await diary.until("saved a.txt")
        if mode == "legacy":
            await client.send_roots_list_changed()
            await diary.until("middleware saw notifications/roots/list_changed")
            await client.call_tool("edit")
            await heard.until("notifications/tools/list_changed")
        else:
            async with client.listen(resource_subscriptions=[NOTE]) as changes:
                await client.call_tool("edit")
                seen["change"] = await anext(aiter(changes))
    return seen | {"progress": progress, "heard": sorted(set(heard)), "diary": diary}


def both_views(kind, mode, transport):
    async def view(is_wrapped):
        diary = Diary()
        mcp = support.build(kind, diary, auth=transport == "http")
        if transport == "http":
            app = support.wrapped_app(mcp) if is_wrapped else support.native_app(mcp)
            return await observe(support.over_http(app, HEADERS), mode, diary)
        stream = support.wrapped_stream(wrap(mcp)) if is_wrapped else support.native_stream(mcp)
        return await observe(stream, mode, diary)

    return asyncio.run(view(False)), asyncio.run(view(True))


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("kind", support.KINDS)
def test_the_official_client_sees_the_same(kind, mode, transport):
    native, wrapped = both_views(kind, mode, transport)
    assert native["version"] == {"legacy": "2025-11-25", "auto": "2026-07-28"}[mode]
    # Or the two could be the same in that nothing works.
    assert text_of(native["add"]) == "3"
    assert text_of(native["database"]) == "open"
    assert text_of(native["whoami"]).startswith("ann acme" if transport == "http" else "None None")
    assert native["progress"] == [(1, 2, "half"), (2, 2, None)]
    assert "careful" in str(native["log"])
    assert native["custom request"]["text"] == "HEY"
    assert "Not for you." in str(native["forbidden"])
    assert (native["diary"][0], native["diary"][-1]) == ("started", "stopped")

    # What follows are the differences.
    declared = native["capabilities"]
    declared["logging"], declared["resources"]["subscribe"] = {}, True
    for feature in declared.keys() & {"tools", "prompts", "resources"}:
        declared[feature]["listChanged"] = True
    if (kind, mode) == ("mcpserver", "legacy"):
        assert native["set level"]["error"]["code"] == types.METHOD_NOT_FOUND
        native["set level"] = {}
    if kind == "lowlevel":
        assert native.pop("templates")["error"]["code"] == types.METHOD_NOT_FOUND
        assert wrapped.pop("templates")["resourceTemplates"] == []
        for undeclared in ("prompts", "prompt", "prompt without argument", "complete"):
            for view in (native, wrapped):
                view[undeclared] = view[undeclared]["error"]["code"]
    for tool, answer in {"greet": "Hello, Ann", "think": "Hi.", "root": "file:///notes"}.items():
        assert text_of(wrapped[tool]) == answer
        if mode == "auto":
            assert "error" in native[tool] or native[tool]["isError"]
            native[tool] = wrapped[tool]

    assert wrapped == native
