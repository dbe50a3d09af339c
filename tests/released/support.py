"""What the tests share with `write_stored.py`. It uses the public API only."""

import asyncio
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import redis

from mcpfsm.aio import Client
from mcpfsm.aio.http import HttpApp
from mcpfsm.cli import main

from . import shop

STORED = Path(__file__).with_name("stored")
RELEASES = ["e4e219f", "2e91141"]
SHOP = [sys.executable, shop.__file__]
MODERN = "2026-07-28"


def stored(release, name):
    return json.loads((STORED / release / name).read_text())


def resolve(name):
    return pkgutil.resolve_name(name)


def parameters_of(name):
    """Each parameter by name, with its position if it has one, and its default."""
    described = {}
    for index, parameter in enumerate(inspect.signature(resolve(name)).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        entry = described[parameter.name] = {}
        if parameter.kind is not parameter.KEYWORD_ONLY:
            entry["position"] = index
        if parameter.kind is parameter.VAR_POSITIONAL:
            entry["optional"] = True
        elif parameter.default is not parameter.empty:
            entry["optional"] = True
            if isinstance(parameter.default, str | int | float | None):
                entry["default"] = parameter.default
    return described


def output_of(*words):
    with redirect_stdout(StringIO()) as output, suppress(SystemExit):
        main([str(word) for word in words])
    return output.getvalue()


def flags_of(command):
    """The flags that the command's help lists, and the choices of those that have some."""
    help_text = output_of(command, "--help").partition("\nexamples:")[0]
    flags = {}
    for line in re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE):
        choices = re.search(r"\{(.*?)\}", line)
        for flag in re.findall(r"(?:^|, )(--?\w[\w-]*)", line):
            flags[flag] = choices[1].split(",") if choices else []
    return flags


def rule_ids_in(page):
    return sorted(set(re.findall(r"^\| \[?`([a-z][a-z0-9-]+)`", page.read_text(), re.MULTILINE)))


def message(method, params=None, id=None):
    head = {"jsonrpc": "2.0", "method": method, "params": params or {}}
    return head if id is None else {**head, "id": id}


def opening(version=shop.VERSION):
    """A handshake, and then all that a session remembers."""
    offer = {
        "protocolVersion": version,
        "capabilities": shop.CAPABILITIES,
        "clientInfo": shop.CLIENT_INFO,
    }
    return [
        message("initialize", offer, id=1),
        message("notifications/initialized"),
        message("logging/setLevel", {"level": "warning"}, id=2),
        message("resources/subscribe", {"uri": shop.URI}, id=3),
    ]


@contextmanager
def redis_server():
    """Yields the URL of a new Redis, and a client of it."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"unix://{folder}/socket"
        command = ["redis-server", "--port", "0", "--unixsocket", f"{folder}/socket", "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                while not Path(folder, "socket").exists():
                    assert process.poll() is None, "redis-server did not start"
                    time.sleep(0.01)
                # With protocol 3, the blocking client of redis 8.0.0 fails on a Unix socket.
                with redis.Redis.from_url(url, decode_responses=True, protocol=2) as client:
                    yield url, client
            finally:
                process.terminate()


def load_keys(client, dump):
    """Fills a Redis with what `write_stored.dump_keys` read from another."""
    for key, text in dump["strings"].items():
        client.set(key, text)
    for key, members in dump["sorted sets"].items():
        client.zadd(key, members)
    for key, fields in dump.get("hashes", {}).items():
        client.hset(key, mapping=fields)
    for key, entries in dump.get("streams", {}).items():
        for entry_id, fields in entries:
            client.xadd(key, fields, id=entry_id)


def task_client(server, version, user):
    async def list_roots(params):
        return {"roots": []}

    return Client(server, versions=[version], principal=user, handlers={"roots/list": list_roots})


@asynccontextmanager
async def shop_app(**options):
    if "allow_anonymous" in inspect.signature(HttpApp).parameters:  # A step of the changelog's.
        options["allow_anonymous"] = True
    app = HttpApp(shop.make_server(), principal=lambda scope: scope["user"], **options)
    async with app.lifespan():
        yield app


async def post(app, body, headers=(), user=None):
    """Returns the status, the headers and the messages of the reply."""
    headers = {
        "host": "localhost",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        **dict(headers),
    }
    scope = {"type": "http", "method": "POST", "path": "/mcp", "query_string": b"", "user": user}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})
    await app(scope, incoming.get, sent.put)
    start, *parts = [sent.get_nowait() for _ in range(sent.qsize())]
    text = b"".join(part.get("body", b"") for part in parts).decode()
    messages = re.findall(r"^(?:data: ?)?(\{.*)", text, re.MULTILINE)
    reply_headers = {name.decode(): value.decode() for name, value in start["headers"]}
    return start["status"], reply_headers, [json.loads(each) for each in messages]


async def order(app, user, **params):
    """Calls the tool that asks twice, in 2026-07-28. Returns the response."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": shop.CAPABILITIES,
        "io.modelcontextprotocol/clientInfo": shop.CLIENT_INFO,
    }
    params = {"name": "order", "arguments": {"item": "thé", "count": 2}, "_meta": meta, **params}
    headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "order"}
    _, _, messages = await post(app, message("tools/call", params, id=1), headers, user)
    return messages[-1]
