"""One server in each of the three kinds, using all that an owner may count on."""

import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
from mcp import MCPError, Method, types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.extension import Extension
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from pydantic import BaseModel

NOTE = "notes://today"


class Name(BaseModel):
    name: str


class Text(types.RequestParams):
    text: str


class Shouted(types.Result):
    text: str


class Saved(types.NotificationParams):
    file: str


SHOUT = Method("com.example/loud/shout", Text, Shouted)
SAVED = Method("com.example/loud/saved", Saved, None)
ECHOED = Method("com.example/loud/echoed", Saved, None)


class Diary(list):
    """What happened inside a server."""

    async def until(self, entry):
        async with asyncio.timeout(60):
            while entry not in self:
                await asyncio.sleep(0.002)

    @asynccontextmanager
    async def lifespan(self, server):
        async with anyio.create_task_group():  # Which has to end in the task that began it.
            self.append("started")
            yield {"database": "open"}
            self.append("stopped")

    async def wait_then_clean_up(self):
        try:
            self.append("waiting")
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.001)
                self.append("cleaned up")

    async def shout(self, ctx, params):
        await ctx.session.notify(ECHOED, Saved(file=params.text))
        return Shouted(text=params.text.upper())

    async def saved(self, ctx, params):
        self.append(f"saved {params.file}")

    async def middleware(self, ctx, call_next):
        if ctx.method == "tools/call" and ctx.params["name"] == "forbidden":
            raise MCPError(4030, "Not for you.", {"ask": "an admin"})
        if ctx.method in ("initialize", "notifications/roots/list_changed"):
            self.append(f"middleware saw {ctx.method}")
        return await call_next(ctx)


async def sample(session):
    question = types.SamplingMessage(role="user", content=types.TextContent(text="Hello?"))
    return (await session.create_message([question], max_tokens=5)).content.text


async def first_root(session):
    return str((await session.list_roots()).roots[0].uri)


def caller(request):
    token = get_access_token()
    return f"{token and token.subject} {request and request.headers.get('x-tenant')}"


def mcpserver(diary, **options):
    class Loud(Extension):
        identifier = "com.example/loud"

        def settings(self):
            return {"volume": 11}

        def methods(self):
            return [SHOUT.server_binding(diary.shout), SAVED.server_binding(diary.saved)]

    mcp = MCPServer(
        "notes",
        title="Notes",
        version="1.2",
        instructions="Take notes.",
        lifespan=diary.lifespan,
        middleware=[diary.middleware],
        extensions=[Loud()],
        log_level=None,
        **options,
    )

    @mcp.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @mcp.tool()
    async def crash() -> str:
        raise KeyError("secret")

    @mcp.tool()
    async def database(ctx: Context) -> str:
        return ctx.request_context.lifespan_context["database"]

    @mcp.tool()
    async def whoami(ctx: Context) -> str:
        return caller(ctx.request_context.request)

    @mcp.tool()
    async def report(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        await ctx.warning("careful")
        await ctx.report_progress(2, 2)
        return "reported"

    @mcp.tool()
    async def wait() -> None:
        await diary.wait_then_clean_up()

    @mcp.tool()
    async def greet(ctx: Context) -> str:
        diary.append("greeting")
        return f"Hello, {(await ctx.elicit('Who?', Name)).data.name}"

    @mcp.tool()
    async def resolved(who: Annotated[Name, Resolve(lambda: Elicit("Who?", Name))]) -> str:
        return who.name

    @mcp.tool()
    async def think(ctx: Context) -> str:
        return await sample(ctx.session)

    @mcp.tool()
    async def root(ctx: Context) -> str:
        return await first_root(ctx.session)

    @mcp.tool()
    async def edit(ctx: Context) -> None:
        await ctx.notify_resource_updated(NOTE)
        await ctx.session.send_tool_list_changed()

    @mcp.resource(NOTE)
    def today() -> str:
        return "Buy milk."

    @mcp.resource("notes://days/{day}")
    def of_day(day: str) -> bytes:
        return day.encode()

    @mcp.prompt()
    def recall(day: str) -> str:
        return f"What of {day}?"

    @mcp.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value}day"])

    return mcp


def fastmcp(diary, **options):
    from fastmcp import Context, FastMCP
    from fastmcp.server.middleware import Middleware

    class Watch(Middleware):
        async def on_call_tool(self, context, call_next):
            if context.message.name == "forbidden":
                raise MCPError(4030, "Not for you.", {"ask": "an admin"})
            return await call_next(context)

        async def on_message(self, context, call_next):
            if context.method in ("initialize", "notifications/roots/list_changed"):
                diary.append(f"middleware saw {context.method}")
            return await call_next(context)

    mcp = FastMCP(
        "notes",
        "Take notes.",
        version="1.2",
        lifespan=diary.lifespan,
        middleware=[Watch()],
        **options,
    )
    mcp._mcp_server.add_method(SHOUT, diary.shout)
    mcp._mcp_server.add_method(SAVED, diary.saved)

    @mcp.tool
    def add(a: int, b: int) -> int:
        return a + b

    @mcp.tool
    async def crash() -> str:
        raise KeyError("secret")

    @mcp.tool
    async def database(ctx: Context) -> str:
        return ctx.lifespan_context["database"]

    @mcp.tool
    async def whoami(ctx: Context) -> str:
        return f"{caller(ctx.request_context.request)} {ctx.transport}"

    @mcp.tool
    async def report(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        await ctx.warning("careful")
        await ctx.report_progress(2, 2)
        return "reported"

    @mcp.tool
    async def wait() -> None:
        await diary.wait_then_clean_up()

    @mcp.tool
    async def greet(ctx: Context) -> str:
        diary.append("greeting")
        return f"Hello, {(await ctx.elicit('Who?', Name)).data.name}"

    @mcp.tool
    async def think(ctx: Context) -> str:
        return await sample(ctx.session)

    @mcp.tool
    async def root(ctx: Context) -> str:
        return await first_root(ctx.session)

    @mcp.tool
    async def edit(ctx: Context) -> None:
        await mcp.notify_resource_updated(NOTE)
        await ctx.session.send_tool_list_changed()

    @mcp.tool
    async def count(ctx: Context) -> int:
        await ctx.set_state("count", (await ctx.get_state("count") or 0) + 1)
        return await ctx.get_state("count")

    @mcp.resource(NOTE)
    def today() -> str:
        return "Buy milk."

    @mcp.resource("notes://days/{day}")
    def of_day(day: str) -> bytes:
        return day.encode()

    @mcp.prompt
    def recall(day: str) -> str:
        return f"What of {day}?"

    @mcp.completion
    async def complete(ref, argument, context):
        return [f"{argument.value}day"]

    return mcp


def lowlevel(diary):
    bus = InMemorySubscriptionBus()

    async def report(ctx):
        await ctx.session.report_progress(1, 2, "half")
        await ctx.session.send_log_message("warning", "careful", related_request_id=ctx.request_id)
        await ctx.session.report_progress(2, 2)

    async def greet(ctx):
        diary.append("greeting")
        answer = await ctx.session.elicit("Who?", Name.model_json_schema(), ctx.request_id)
        return f"Hello, {answer.content['name']}"

    async def edit(ctx):
        await bus.publish(ResourceUpdated(NOTE))
        await ctx.session.send_tool_list_changed()

    async def run(ctx, name, arguments):
        match name:
            case "add" if all(isinstance(each, int) for each in arguments.values()):
                return arguments["a"] + arguments["b"]
            case "database":
                return ctx.lifespan_context["database"]
            case "whoami":
                return caller(ctx.request)
            case "report" | "greet" | "edit":
                return await {"report": report, "greet": greet, "edit": edit}[name](ctx)
            case "wait":
                return await diary.wait_then_clean_up()
            case "think":
                return await sample(ctx.session)
            case "root":
                return await first_root(ctx.session)
            case "crash":
                raise KeyError("secret")
        raise MCPError(types.INVALID_PARAMS, "No such call.")

    async def call_tool(ctx, params):
        text = str(await run(ctx, params.name, params.arguments or {}))
        return types.CallToolResult(content=[types.TextContent(text=text)])

    async def list_tools(ctx, params):
        names = [
            "add",
            "database",
            "whoami",
            "report",
            "greet",
            "edit",
            "wait",
            "think",
            "root",
            "crash",
        ]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools)

    async def list_resources(ctx, params):
        return types.ListResourcesResult(resources=[types.Resource(uri=NOTE, name="today")])

    async def read_resource(ctx, params):
        if not params.uri.startswith("notes://"):
            raise MCPError(types.INVALID_PARAMS, "No such note.", {"uri": params.uri})
        contents = types.TextResourceContents(uri=params.uri, text="Buy milk.")
        return types.ReadResourceResult(contents=[contents])

    async def set_level(ctx, params):
        diary.append(f"level {params.level}")
        return types.EmptyResult()

    server = Server(
        "notes",
        version="1.2",
        lifespan=diary.lifespan,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
        on_subscriptions_listen=ListenHandler(bus),
    )
    server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, set_level)
    server.add_method(SHOUT, diary.shout)
    server.add_method(SAVED, diary.saved)
    server.middleware.append(diary.middleware)
    return server
