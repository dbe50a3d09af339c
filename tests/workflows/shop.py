"""A shop whose tools do what their arguments say, and a record of what they did."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from mcpfsm import Workflow
from mcpfsm.aio import Client, RpcError, Server
from mcpfsm.aio.http import HttpApp
from tests.simulator.support import needs_lupa
from tests.wire import FORM, R5

stores = pytest.mark.parametrize("workers", [1, pytest.param(2, marks=needs_lupa)])


def has_items(event):
    return bool(event.model.data.get("items"))


def orders(**options):
    edges = [
        {"trigger": "add_item", "source": "open", "dest": None},
        {"trigger": "pay", "source": "open", "dest": "paid", "conditions": has_items},
        {"trigger": "ship", "source": "paid", "dest": "shipped"},
    ]
    shape = {"states": ["open", "paid", "shipped"], "initial": "open", "transitions": edges}
    return Workflow("order", opened_by="create_order", handle="order_id", **shape | options)


def quota(limit, **options):
    def has_calls_left(event):
        return event.model.data.get("used", 0) < limit

    def count(event):
        event.model.data["used"] = event.model.data.get("used", 0) + 1

    edges = [[tool, "open", None, has_calls_left, None, None, count] for tool in ("work", "pay")]
    shape = {"states": ["open"], "initial": "open", "transitions": edges}
    return Workflow("quota", per="principal", **shape | options)


class Shop:
    def __init__(self, sim, *workflows, as_task=None, rerun=False, **options):
        self.sim, self.site, self.workflows = sim, sim.site(), workflows or [orders()]
        self.handler_options, self.options = {"as_task": as_task, "rerun": rerun}, options
        #: The tools that reached the handler, and the worker that ran the last of them.
        self.ran, self.busy_worker, self.servers = [], None, []

    async def open(self, workers=1):
        self.redis = self.sim.redis.url if workers > 1 else None
        for _ in range(workers):
            await self.site.start(self.build)
        return self

    def server(self):
        server = Server("shop", "1", workflows=self.workflows, **self.options)
        number = len(self.servers)

        @server.handler("tools/call", **self.handler_options)
        async def call_tool(call):
            self.busy_worker = number
            return await self.run(call)

        @server.handler("tools/list")
        async def list_tools(call):
            names = ("create_order", "add_item", "pay", "ship", "work")
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

        self.servers.append(server)
        return server

    def build(self):
        def principal(scope):
            return dict(scope["headers"]).get(b"user", b"").decode() or None

        return HttpApp(self.server(), redis=self.redis, principal=principal, allow_anonymous=True)

    def crash_busy_worker(self):
        self.site.workers[self.busy_worker].crash()

    async def run(self, call):
        tool, told, instance = call.params["name"], call.params["arguments"], call.workflow
        if told.get("ask"):
            await call.ask({"sure": {"method": "elicitation/create", "params": FORM}})
        self.ran.append(tool)
        if "item" in told:
            instance.data["items"] = [*instance.data.get("items", []), told["item"]]
        await asyncio.sleep(told.get("seconds", 0))
        match told.get("end"):
            case "tool error":
                return {"content": [], "isError": True}
            case "error":
                raise RpcError(4000, "No.")
            case "not JSON":
                instance.data["items"] = {1j}
            case "hand over":
                return call.hand_over()
        if instance is None or told.get("end") == "no handle":
            return {"content": []}
        shown = {"order_id": told.get("own_id", instance.id), "state": instance.state}
        return {"content": [], "structuredContent": shown | instance.data}

    @asynccontextmanager
    async def caller(self, user="ada", version=R5, target=None, **options):
        async def accept(params):
            await asyncio.sleep(2)
            return {"action": "accept"}

        options = {"versions": [version], "handlers": {"elicitation/create": accept}, **options}
        headers = {"user": user} if user else {}
        async with Client(target or self.site.url, headers=headers, **options) as client:
            yield Caller(client)


class Caller:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, order=None, timeout=None, **arguments):
        """The structured content, or else the text of a tool error."""
        params = {"name": tool, "arguments": {"order_id": order, **arguments}}
        self.last = result = await self.client.request("tools/call", params, timeout=timeout)
        if result.get("isError"):
            return "".join(each["text"] for each in result["content"])
        return result.get("structuredContent", {})

    async def new_order(self, *items, **arguments):
        order = (await self("create_order", **arguments))["order_id"]
        for item in items:
            await self("add_item", order, item=item)
        return order
