"""How release e4e219f wrote `stored/`. Those files are never written again by a later one.

With this folder copied into a checkout of that commit: python -m tests.released.write_stored
"""

import asyncio
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import mcpfsm
from mcpfsm.verify import verify

from . import shop, support
from .support import STORED, message, opening, order, output_of, post, shop_app

PACKAGES = ["", ".aio", ".aio.http", ".cli", ".diagram", ".trace", ".verify"]
DISPATCHER = """receive receive_eof shutdown tick data_to_send messages_to_send respond fail
    progress request cancel notify"""
#: What the manual shows being called. "()" is the function or the class itself.
CALLABLES = {
    "mcpfsm:ServerConfig": "()",
    "mcpfsm:ClientConfig": "()",
    "mcpfsm:Method": "()",
    "mcpfsm:Limits": "()",
    "mcpfsm:ServerDispatcher": f"() {DISPATCHER} log snapshot restore",
    "mcpfsm:ClientDispatcher": f"() {DISPATCHER} supports why_not lose",
    "mcpfsm:Outgoing": "()",
    "mcpfsm:Ready": "()",
    "mcpfsm:Cancelled": "()",
    "mcpfsm:Notification": "()",
    "mcpfsm:Response": "()",
    "mcpfsm:Failed": "()",
    "mcpfsm:Violation": "()",
    "mcpfsm:Closed": "()",
    "mcpfsm:Observer": "() observe observe_eof",
    "mcpfsm.aio:Server": """() handler notification_handler on_startup on_shutdown announce
        configure run serve_stdio""",
    "mcpfsm.aio:Call": "progress log ask",
    "mcpfsm.aio:Client": "() open close supports why_not request notify subscription",
    "mcpfsm.aio:RpcError": "()",
    "mcpfsm.aio.http:HttpApp": "() run lifespan drain",
    "mcpfsm.cli:main": "()",
    "mcpfsm.trace:read": "()",
    "mcpfsm.trace:check": "()",
    "mcpfsm.trace:Record": "to_json from_json",
    "mcpfsm.trace:Finding": "to_json",
    "mcpfsm.diagram:state_diagram": "()",
    "mcpfsm.diagram:sequence_diagram": "()",
    "mcpfsm.diagram:render": "()",
    "mcpfsm.verify:verify": "()",
    "mcpfsm.verify:replay": "()",
    "mcpfsm.verify:Report": "check to_json",
    "mcpfsm.verify:Finding": "save to_json",
    "mcpfsm.verify:ClientMachine": "request notify",
}


def write(name, value):
    (STORED / name).write_text(json.dumps(value, indent=1) + "\n")


def write_interface():
    docs = Path(mcpfsm.__file__).parent.with_name("docs")
    modules = [importlib.import_module(f"mcpfsm{package}") for package in PACKAGES]
    names = [
        owner if member == "()" else f"{owner}.{member}"
        for owner, members in CALLABLES.items()
        for member in members.split()
    ]
    commands = ["serve", "inspect", "tap", "check", "diagram", "verify"]
    write("names.json", {module.__name__: module.__all__ for module in modules})
    write("flags.json", {command: support.flags_of(command) for command in commands})
    write("rules.json", {p: support.rule_ids_in(docs / f"{p}.md") for p in ("rules", "verify")})
    signatures = {
        name: {
            "async": inspect.iscoroutinefunction(support.resolve(name)),
            "parameters": support.parameters_of(name),
        }
        for name in names
    }
    lines = [f" {json.dumps(name)}: {json.dumps(each)}" for name, each in signatures.items()]
    (STORED / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_snapshots():
    snapshots = {}
    for version in mcpfsm.VERSIONS:
        if version == support.MODERN:
            continue
        dispatcher = mcpfsm.ServerDispatcher(shop.make_server().config)
        texts = snapshots[version] = {"DISCONNECTED": dispatcher.snapshot()}
        for each in opening(version):
            for event in dispatcher.receive(each):
                if isinstance(event, mcpfsm.Request):
                    dispatcher.respond(event, {})
            if dispatcher.state.name == "INITIALIZING":
                texts["INITIALIZING"] = dispatcher.snapshot()
        last_id = dispatcher.request("ping")
        dispatcher.receive({"jsonrpc": "2.0", "id": last_id, "result": {}})
        texts |= {"READY": dispatcher.snapshot(), "last id": last_id}
    write("snapshots.json", snapshots)


def write_stdio_trace():
    """With one mistake of the client's, so that a check has something to find."""
    command = [sys.executable, "-m", "mcpfsm", "tap", "-o", STORED / "stdio.jsonl", "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*command, *support.SHOP], **pipes) as tap:
        for line in [*map(json.dumps, opening()), "not JSON"]:
            print(line, file=tap.stdin)
            if "notifications/" not in line:
                tap.stdout.readline()
        tap.communicate()


async def open_session(app, user):
    initialize, *rest = opening()
    _, headers, _ = await post(app, initialize, user=user)
    headers = {"mcp-session-id": headers["mcp-session-id"], "mcp-protocol-version": shop.VERSION}
    for each in rest:
        await post(app, each, headers, user)
    return headers


async def write_http_trace():
    async with shop_app(trace=STORED / "http.jsonl") as app:
        headers = await open_session(app, None)
        await order(app, None)
        await post(app, message("tools/call", {"name": "who"}, id=4), headers)


async def write_redis_sessions():
    with support.redis_server() as (url, client):
        async with shop_app(redis=url, idle_timeout=shop.A_CENTURY) as app:
            sessions = [[user, await open_session(app, user)] for user in (None, "zoë")]
        strings = {key: client.get(key) for key in client.scan_iter(_type="string")}
        indexes = {
            key: dict(client.zrange(key, 0, -1, withscores=True))
            for key in client.scan_iter(_type="zset")
        }
        assert len(strings) + len(indexes) == client.dbsize()
    write("redis.json", {"sessions": sessions, "strings": strings, "sorted sets": indexes})


async def write_request_states():
    first = {"first": {"roots": [{"uri": "file:///first"}]}}
    async with shop_app() as app:
        states = [
            [user, (await order(app, user, inputResponses=first))["result"]["requestState"]]
            for user in (None, "zoë")
        ]
    write("request-states.json", states)


def write_reports():
    """What the commands print, and the trace of a finding."""
    for name in ("stdio", "http"):
        report = json.loads(output_of("check", "--json", STORED / f"{name}.jsonl"))
        for finding in report["findings"]:
            finding["file"] = f"{name}.jsonl"
        write(f"check-{name}.json", report)
    write("inspect.json", json.loads(output_of("inspect", "--json", "--", *support.SHOP)))
    report = verify(shop.connect_faulty, orderings=0, seed=1)
    next(each for each in report.findings if each.rule == "answer-once").save(STORED)


if __name__ == "__main__":
    write_interface()
    write_snapshots()
    write_stdio_trace()
    asyncio.run(write_http_trace())
    asyncio.run(write_redis_sessions())
    asyncio.run(write_request_states())
    write_reports()
