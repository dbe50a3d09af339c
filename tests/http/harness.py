"""An `HttpApp` driven through ASGI, on a clock that jumps whenever nothing is left to do."""

import asyncio
import functools
import json
import selectors
from collections import defaultdict
from contextlib import asynccontextmanager

from mcpfsm.aio import RpcError, Server
from mcpfsm.aio.http import HttpApp

MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
    "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
TOOLS_CHANGED, UPDATED = "notifications/tools/list_changed", "notifications/resources/updated"


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        loop, self._now = self, 0.0

        class Jumping(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "Everything is waiting, and no timer is set."
                assert loop._now < 1e6, "Something has been waited for in vain."
                loop._now += timeout
                return []

        super().__init__(Jumping())

    def time(self):
        return self._now


def run_on(loop_factory):
    def decorate(test):
        @functools.wraps(test)
        def run(*args, **kwargs):
            with asyncio.Runner(loop_factory=loop_factory) as runner:
                runner.run(test(*args, **kwargs))

        return run

    return decorate


virtual, real = run_on(VirtualLoop), run_on(None)


async def settle():
    await asyncio.sleep(0.001)


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


def initialize(version=LEGACY, **info):
    info = {"name": "test", "version": "1", **info}
    params = {"protocolVersion": version, "capabilities": {"roots": {}}, "clientInfo": info}
    return request("initialize", params, id=0)


def call(name, id=1, **arguments):
    return request("tools/call", {"name": name, "arguments": arguments}, id)


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def with_progress(message):
    return {**message, "params": {**message["params"], "_meta": {"progressToken": "p"}}}


def in_modern_form(message):
    """The message with its `_meta`, and its headers."""
    params = message["params"]
    headers = {"mcp-protocol-version": MODERN, "mcp-method": message["method"]}
    if "name" in params:
        headers["mcp-name"] = params["name"]
    return {**message, "params": {**params, "_meta": META | params.get("_meta", {})}}, headers


class Tools:
    """A server whose calls the test can hold, release and watch."""

    def __init__(self, **options):
        self.server = Server(
            "test", "1", logging=True, list_changed=["tools"], subscribe=True, **options
        )
        self.gates = defaultdict(asyncio.Event)
        self.running, self.cancelled = set(), set()
        self.region = {"type": "string", "x-mcp-header": "Region"}
        self.server.handler("tools/list")(self._list)
        self.server.handler("tools/call")(self._call)
        self.server.handler("resources/read")(self._read)

    async def _list(self, call):
        if "cursor" not in call.params:
            return {
                "tools": [{"name": "echo", "inputSchema": {"type": "object"}}],
                "nextCursor": "2",
            }
        schema = {"type": "object", "properties": {"region": self.region}}
        return {"tools": [{"name": "routed", "inputSchema": schema}]}

    async def _read(self, call):
        if call.params["uri"].startswith("a:"):  # A subscriber hears only of what it can read.
            return {"contents": []}
        raise RpcError(-32002, "There is no such resource.")

    async def _call(self, call):
        name, arguments = call.params["name"], call.params.get("arguments", {})
        tag = arguments.get("tag")
        self.running.add(tag)
        try:
            for step in range(arguments.get("steps", 0)):
                await call.progress(step, message="." * arguments.get("padding", 0))
            if name == "hold":
                await self.gates[tag].wait()
            elif name == "ask":
                arguments = await call.ask({"where": {"method": "roots/list"}})
            elif name == "log":
                await call.log("info", "hello")
            elif name == "announce":
                self.server.announce(UPDATED, {"uri": arguments["uri"]})
            elif name == "whoami":
                arguments = {"principal": call.principal}
        except asyncio.CancelledError:
            self.cancelled.add(tag)
            raise
        finally:
            self.running.discard(tag)
        return {"content": [], "structuredContent": arguments}


class Reply:
    """What has come so far on one exchange. Await it for the rest."""

    def __init__(self, app, verb, chunks, headers):
        self.status, self.headers, self.body, self.complete = None, {}, b"", False
        self.chunks, self.ends_body = list(chunks), True
        self.reading, self._left = asyncio.Event(), asyncio.Event()
        self.reading.set()
        fields = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        scope = {"type": "http", "method": verb, "path": "/", "headers": fields}
        self.task = asyncio.create_task(app(scope, self._receive, self._send))

    def __await__(self):
        yield from self.task.__await__()
        return self

    def hang_up(self):
        self._left.set()
        self.reading.set()

    @property
    def messages(self):
        if self.headers.get("content-type") != "text/event-stream":
            return [json.loads(self.body)] if self.body else []
        return [
            json.loads(line[5:]) for line in self.body.splitlines() if line.startswith(b"data:")
        ]

    @property
    def methods(self):
        return [message["method"] for message in self.messages if "method" in message]

    @property
    def result(self):
        return self.messages[-1]["result"]

    @property
    def error(self):
        return self.messages[-1]["error"]

    async def _receive(self):
        if self.chunks:
            return {
                "type": "http.request",
                "body": self.chunks.pop(0),
                "more_body": bool(self.chunks) or not self.ends_body,
            }
        await self._left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, event):
        await self.reading.wait()
        assert not self.complete
        if self._left.is_set():
            raise OSError("The client has left.")
        if event["type"] == "http.response.start":
            assert self.status is None
            self.status = event["status"]
            self.headers = {name.decode(): value.decode() for name, value in event["headers"]}
        else:
            self.body += event["body"]
            self.complete = not event.get("more_body")


class Web:
    def __init__(self, tools, **options):
        options = {"principal": _user_in, "allow_anonymous": True} | options
        self.tools, self.app = tools, HttpApp(tools.server, **options)

    def send(self, verb, message=b"", headers=None):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        return Reply(self.app, verb, [body], ({"host": "localhost:80"} | (headers or {})).items())

    def post(self, message, headers=None):
        return self.send("POST", message, headers)

    def modern(self, message, headers=None):
        """A header of `None` is left out."""
        message, usual = in_modern_form(message)
        merged = usual | (headers or {})
        return self.post(message, {k: v for k, v in merged.items() if v is not None})

    async def open(self, version=LEGACY, *, confirm=True, headers=None):
        """The headers of a new session."""
        reply = await self.post(initialize(version), headers)
        session = {"mcp-session-id": reply.headers["mcp-session-id"], **(headers or {})}
        if confirm:
            assert (await self.post(INITIALIZED, session)).status == 202
        return session


def _user_in(scope):
    return dict(scope["headers"]).get(b"user", b"").decode() or None


@asynccontextmanager
async def serving(tools=None, **options):
    web = Web(tools or Tools(), **options)
    async with web.app.lifespan():
        yield web


#: For `mcpfsm serve tests.http.harness`.
server = Tools().server
