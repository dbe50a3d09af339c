"""A proxy in the simulator, in front of a server that keeps something for its client."""

import asyncio
import json

from mcpfsm.aio import Client, Proxy, Server
from mcpfsm.aio.http import HttpApp
from tests import wire
from tests.wire import R4, R5

OLD, NEW = R4, R5
UPDATED, TOOLS_CHANGED = "notifications/resources/updated", "notifications/tools/list_changed"


def shop(*versions):
    """Each call reports what its process was last told to `use`, and the answer that it got."""
    features = {"logging": True, "list_changed": ["tools"], "subscribe": True}
    features["request_timeout"] = 3600
    server, state = Server("shop", "1", versions=versions, **features), {"uses": "production"}

    @server.handler("tools/list")
    async def tools(call):
        return {"tools": [{"name": name, "inputSchema": {}} for name in ("work", "render")]}

    @server.handler("resources/subscribe")
    async def subscribe(call):
        await asyncio.sleep(0.5)
        return {}

    @server.handler("tools/call", as_task={"render": "required"})
    async def work(call):
        given, answer = call.params.get("arguments", {}), None
        state["uses"] = given.get("use", state["uses"])
        try:
            await asyncio.sleep(given.get("seconds", 0))
        except asyncio.CancelledError:
            if not given.get("stubborn"):
                raise
            await asyncio.sleep(given["seconds"])
            form = {**wire.FORM, "message": given["ask"]}
            await server.find_peer(call.session.id).request("elicitation/create", form)
        if "ask" in given:
            form = {**wire.FORM, "message": given["ask"]}
            question = {"method": "elicitation/create", "params": form}
            answers = await call.ask(dict.fromkeys(given.get("names", "q"), question))
            answer = answers["q"]["content"]["name"]
        return {"content": [{"type": "text", "text": json.dumps([state["uses"], answer])}]}

    return server


def caller_of(scope):
    return dict(scope["headers"]).get(b"x-user", b"").decode() or None


def web_app(server, **options):
    return HttpApp(server, principal=caller_of, allow_anonymous=True, allowed_hosts="*", **options)


class Deployment:
    """Hosts reach the proxy over HTTP, unless `on_stdio` has been called."""

    def __init__(self, sim, *versions):
        self.sim, self.asked, self.heard = sim, [], []
        sim.commands["shop"] = lambda: shop(*versions)
        self._versions, self._target, self._address = versions, ["shop"], None

    async def with_remote_server(self):
        self.remote = self.sim.site("shop.test")
        await self.start_remote(*self._versions)
        self._target = self.remote.url
        return self

    async def start_remote(self, *versions):
        self.server = shop(*versions)
        self.worker = await self.remote.start(lambda: web_app(self.server))

    def announce(self, *change):
        self.worker.machine.call_soon(self.server.announce, *change)

    async def on_http(self, session_timeout=1800, **options):
        self.site = self.sim.site()
        await self.site.start(
            lambda: web_app(Proxy(self._target, **options), idle_timeout=session_timeout)
        )
        self._address = self.site.url
        return self

    def on_stdio(self, **options):
        self.sim.commands["proxy"] = lambda: Proxy(self._target, **options)
        self._address = ["proxy"]
        return self

    @property
    def started(self):
        return [each for each in self.sim.processes if each.machine.name.startswith("shop")]

    @property
    def alive(self):
        return [each for each in self.started if each.exit_status is None]

    def host(self, version, name=None, **options):
        """It answers each question with that question's text."""

        async def answer(params):
            self.asked.append((client, params["message"]))
            return {"action": "accept", "content": {"name": params["message"]}}

        options |= {"headers": {"x-user": name}} if name else {}
        options |= {"versions": [version]} if version else {}
        options.setdefault("handlers", {"elicitation/create": answer})
        client = Client(self._address, on_notification=self.heard.append, **options)
        return client


async def work(host, tool="work", **arguments):
    result = await host.request("tools/call", {"name": tool, "arguments": arguments}, timeout=9000)
    return tuple(json.loads(result["content"][0]["text"]))
