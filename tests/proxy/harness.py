"""Hosts, a proxy and its servers in one loop, with an `Observer` on every link."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from unittest.mock import patch

from mcpfsm import Method, Observer, Side
from mcpfsm.aio import Proxy, RpcError, Server
from mcpfsm.aio.process import ServerProcess
from mcpfsm.aio.server.stream import StreamDriver
from tests import wire
from tests.http.harness import settle
from tests.wire import R1, R2, R3, R4, R5

OLD, NEW = R4, R5
ERA_PAIRS = [(OLD, OLD), (OLD, NEW), (NEW, OLD), (NEW, NEW)]
ASKABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": True}}
UPDATED, TOOLS_CHANGED = "notifications/resources/updated", "notifications/tools/list_changed"


class Link:
    """What passed on one link, and the rules that the proxy's side of it broke."""

    def __init__(self, proxy_side):
        self._observer, self._proxy_side = Observer(midway=False), proxy_side
        self.sent = {Side.CLIENT: [], Side.SERVER: []}
        self.faults = []

    def note(self, sender, data):
        for message in wire.parsed(data):
            self.sent[sender].append(message)
            found = self._observer.observe(sender, message)
            self.faults += [each for each in found if each.by == self._proxy_side]


class Process(Link):
    """Stands in for a `ServerProcess`."""

    exit_status, stderr, has_room, is_read = None, "", True, True

    def __init__(self, server, on_output, on_end):
        super().__init__(Side.CLIENT)
        self.server, self._on_output, self._on_end = server, on_output, on_end
        self._loop = asyncio.get_running_loop()
        self._cleanup = AsyncExitStack()
        self.driver = StreamDriver(server, lambda data: self._loop.call_soon(self._deliver, data))

    async def begin(self):
        await self._cleanup.enter_async_context(self.server.running())
        self._serving = asyncio.create_task(self.driver.serve())

    @property
    def is_alive(self):
        return self.exit_status is None

    def received(self, method):
        return [each for each in self.sent[Side.CLIENT] if each.get("method") == method]

    def say(self, *messages):
        """Write what no handler would."""
        self._deliver(wire.lines(*messages))

    def crash(self, stderr="Segmentation fault"):
        if self.is_alive:
            self.exit_status, self.stderr = 1, stderr
            self.driver.shutdown("crashed", drain=0)
            self._loop.call_soon(self._on_end)

    def write(self, data):
        self.note(Side.CLIENT, data)
        self._loop.call_soon(self.driver.receive_bytes, data)

    async def wait_for_room(self):
        while not self.has_room and self.is_alive:
            await asyncio.sleep(0.01)

    def pause_reading(self):
        self.is_read = False
        self.driver.set_room(False)

    def resume_reading(self):
        self.is_read = True
        self.driver.set_room(True)

    async def stop(self, patience):
        self.crash(self.stderr)
        await self._serving
        await self._cleanup.aclose()

    def _deliver(self, data):
        if self.is_alive:
            self._on_output.__self__.flush()  # What the proxy has queued is seen first.
            self.note(Side.SERVER, data)
            self._on_output(data)


class Host(Link):
    """A host that the test speaks for, message by message."""

    def __init__(self, proxy, version, principal, capabilities):
        super().__init__(Side.SERVER)
        self.version, self.capabilities, self._ids = version, capabilities, count(1)
        self.driver = StreamDriver(proxy, self._read, principal=principal)
        self.serving = asyncio.create_task(self.driver.serve())

    def _read(self, data):
        self.note(Side.SERVER, data)

    def send(self, *messages):
        self.driver._write_output()  # What the proxy has queued is seen first.
        data = wire.lines(*messages)
        self.note(Side.CLIENT, data)
        self.driver.receive_bytes(data)

    def begin(self, method, meta=None, **params):
        id = next(self._ids)
        if self.version == NEW:
            self.send(wire.modern(id, method, capabilities=self.capabilities, meta=meta, **params))
        else:
            self.send(wire.request(id, method, **params, **({"_meta": meta} if meta else {})))
        return id

    def answers(self, id):
        heard = self.sent[Side.SERVER]
        return [m for m in heard if isinstance(m, dict) and m.get("id") == id and "method" not in m]

    def heard(self, method):
        return [each for each in self.sent[Side.SERVER] if each.get("method") == method]

    async def answer_to(self, id):
        await until(lambda: self.answers(id))
        [answer] = self.answers(id)
        return answer

    async def ask(self, method, meta=None, **params):
        return await self.answer_to(self.begin(method, meta, **params))

    async def call(self, name="work", meta=None, **arguments):
        return await self.ask("tools/call", meta, name=name, arguments=arguments)

    async def subscribe(self, uri):
        if self.version == NEW:
            wanted = {"toolsListChanged": True, "resourceSubscriptions": [uri]}
            id = self.begin("subscriptions/listen", notifications=wanted)
        else:
            id = self.begin("resources/subscribe", uri=uri)
        await asyncio.sleep(1)
        return id

    def leave(self):
        self.driver.receive_bytes(b"")


class World:
    """The servers that a proxy starts, and what their tools have done."""

    def __init__(self, version):
        self.versions = [R5] if version == NEW else [v for v in (R1, R2, R3, R4) if v <= version]
        self.features = {"logging": True, "list_changed": ["tools"], "subscribe": True}
        self.as_task = {"render": "required"}
        self.processes, self.hosts = [], []
        self.gates = defaultdict(asyncio.Event)
        self.running, self.runs = set(), Counter()
        #: Each of this many further starts fails at once.
        self.bad_starts = 0

    @property
    def alive(self):
        return [process for process in self.processes if process.is_alive]

    @property
    def faults(self):
        return [fault for link in self.processes + self.hosts for fault in link.faults]

    async def start(self, command, on_output, on_end, **options):
        process = Process(self._new_server(), on_output, on_end)
        self.processes.append(process)
        await process.begin()
        if self.bad_starts:
            self.bad_starts -= 1
            process.crash("No module named 'shop'")
        return process

    async def host(self, version, principal=None, capabilities=ASKABLE):
        host = Host(self.proxy, version, principal, capabilities)
        self.hosts.append(host)
        await settle()
        if version != NEW:
            host.send(wire.initialize(0, version, capabilities), wire.INITIALIZED)
        await settle()
        return host

    def _new_server(self):
        server = Server("shop", "7", versions=self.versions, instructions="Buy.", **self.features)
        server.handler("tools/list")(self._list)
        server.handler("tools/call", as_task=self.as_task)(self._call)
        server.handler("resources/read")(self._read)
        server.handler("resources/subscribe")(self._subscribe)
        server.handler(Method("acme/echo"))(self._echo)
        return server

    async def _list(self, call):
        numbers = {"inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}}
        properties = {"any": True, "none": False, "text": {"type": "string"}}
        plain = {"inputSchema": {"type": "object", "properties": properties}}
        return {"tools": [{"name": "numbers", **numbers}, {"name": "render", **plain}]}

    async def _echo(self, call):
        return {"got": call.params, "_meta": {"acme/trace": "down"}}

    async def _subscribe(self, call):
        if call.params["uri"] == "shop://secret":
            raise RpcError(-32602, "Not for you.")
        return {}

    async def _read(self, call):
        if call.params["uri"] == "shop://slow":
            await self.gates["read"].wait()
            return {"contents": []}
        raise RpcError(-32002, "There is no such resource.")

    async def _call(self, call):
        arguments = call.params.get("arguments", {})
        tag, answers = arguments.get("tag"), []
        self.runs[tag] += "requestState" not in call.params
        self.running.add(tag)
        try:
            for number in range(arguments.get("questions", 0)):
                await call.progress(number + 1)
                form = {"method": "elicitation/create", "params": {**wire.FORM, "message": tag}}
                name = f"question-{number}"
                answers.append((await call.ask({name: arguments.get("question", form)}))[name])
            for step in range(arguments.get("steps", 0)):
                await call.progress(10 + step)
                await call.log(arguments.get("level", "info"), tag)
            if arguments.get("hold"):
                await self.gates[tag].wait()
            if "error" in arguments:
                raise RpcError(*arguments["error"])
        finally:
            self.running.discard(tag)
        text = json.dumps({"tag": tag, "answers": answers})
        return {"content": [{"type": "text", "text": text}], **arguments.get("more", {})}


@asynccontextmanager
async def proxied(version, prepare=None, **options):
    """At the end, no process is left, and the proxy has broken no rule on any link."""
    world = World(version)
    world.proxy = Proxy(["shop"], **options)
    if prepare:
        prepare(world)
    with patch.object(ServerProcess, "start", world.start):
        async with world.proxy.running():
            try:
                yield world
            finally:
                for host in world.hosts:
                    host.leave()
                    await host.serving
    assert world.alive == []
    assert not world.faults, world.faults


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


def report_in(answer):
    return json.loads(answer["result"]["content"][0]["text"])


def accepting(name):
    return {"action": "accept", "content": {"name": name}}


async def call_and_answer(host, reply, name="work", meta=None, **arguments):
    """The final answer, and the questions on the way. `reply` gives the result for one of those."""
    params, asked = {"name": name, "arguments": arguments}, []
    id = host.begin("tools/call", meta, **params)
    while host.version == NEW:
        answer = await host.answer_to(id)
        if "inputRequests" not in (result := answer.get("result", {})):
            return answer, asked
        asked += result["inputRequests"].values()
        replies = {key: reply(each) for key, each in result["inputRequests"].items()}
        retry = {"inputResponses": replies, "requestState": result["requestState"]}
        id = host.begin("tools/call", meta, **params, **retry)
    seen = len(host.sent[Side.SERVER])
    while not host.answers(id):
        await until(lambda seen=seen: len(host.sent[Side.SERVER]) > seen or host.answers(id))
        fresh, seen = host.sent[Side.SERVER][seen:], len(host.sent[Side.SERVER])
        for question in (each for each in fresh if {"id", "method"} <= each.keys()):
            asked.append(question)
            host.send(wire.result(question["id"], **reply(question)))
    return host.answers(id)[0], asked
