"""How a release writes its folder in `stored/`. Those files are never written again by a later one.

With this folder copied into a checkout of the release: python -m tests.released.write_stored
"""

import asyncio
import importlib
import inspect
import json
import re
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import mcpfsm
from mcpfsm.verify import verify

from . import shop, support
from .support import message, opening, order, output_of, post, shop_app

ROOT = Path(mcpfsm.__file__).parents[1]
COMMANDS = ["serve", "inspect", "tap", "check", "diagram", "verify", "verify-client", "proxy"]
#: Results, which the manual has users read and never construct.
RESULTS = {"Finding", "Outcome", "Record", "Report", "ServerOptions"}


def git(*words):
    return subprocess.check_output(["git", *words], cwd=ROOT, text=True)


RELEASE = git("rev-parse", "--short=7", "HEAD").strip()
STORED = support.STORED / RELEASE


def write(name, value):
    (STORED / name).write_text(json.dumps(value, indent=1) + "\n")


def words_in_code_of_the_manuals():
    """Leaves out the generated page of signatures, which shows internal parameters too."""
    pages = ["README.md", "docs/*.md", ":!docs/architecture.md", ":!docs/reference/signatures.md"]
    text = git("grep", "-h", "", *support.RELEASES, "--", *pages)
    code = re.findall(r"^```python.*?^```|`[^`\n]+`", text, re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def public_callables():
    """What the page of signatures shows being called, which is what the API reference names."""
    for line in (ROOT / "docs/reference/signatures.md").read_text().splitlines():
        if heading := re.match(r"## `(.*)`", line):
            package = heading[1]
        elif outer := re.match(r"(?:class|def|async def) (\w+)(\()?", line):
            owner = f"{package}:{outer[1]}"
            if outer[2] and outer[1] not in RESULTS and not re.search(r"\(\w+(Error|ion)\)", line):
                yield owner
        elif (method := re.match(r" +(?:async )?def (\w+)", line)) and method[1] != "method":
            yield f"{owner}.{method[1]}"


def write_interface():
    """A required parameter whose name no manual shows is held by its position alone, as "#1"."""
    shown = words_in_code_of_the_manuals()
    packages = ["", ".http", ".aio", ".aio.http", ".trace", ".diagram", ".verify"]
    modules = [importlib.import_module(f"mcpfsm{package}") for package in packages]
    names = {each.__name__: [name for name in each.__all__ if name in shown] for each in modules}
    write("names.json", names)
    write("flags.json", {command: support.flags_of(command) for command in COMMANDS})
    write("rules.json", {"rules": support.rule_ids_in(ROOT / "docs/reference/rules.md")})
    lines = []
    for name in public_callables():
        parameters = {
            parameter if parameter in shown else f"#{entry['position']}": entry
            for parameter, entry in support.parameters_of(name).items()
            if parameter != "self" and (parameter in shown or not entry.get("optional"))
        }
        is_async = inspect.iscoroutinefunction(support.resolve(name))
        lines.append(f' "{name}": {json.dumps({"async": is_async, "parameters": parameters})}')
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
        dispatcher.session.data["basket"] = ["thé"]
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


def dump_keys(client):
    readers = {
        "strings": ("string", client.get),
        "sorted sets": ("zset", lambda key: dict(client.zrange(key, 0, -1, withscores=True))),
        "hashes": ("hash", client.hgetall),
        "streams": ("stream", client.xrange),
    }
    dump = {
        name: {key: read(key) for key in client.scan_iter(_type=kind)}
        for name, (kind, read) in readers.items()
    }
    assert sum(map(len, dump.values())) == client.dbsize()
    return dump


async def write_redis_sessions():
    with support.redis_server() as (url, client):
        async with shop_app(redis=url, idle_timeout=shop.A_CENTURY) as app:
            sessions = [[user, await open_session(app, user)] for user in (None, "zoë")]
            for user, headers in sessions:
                await post(app, message("tools/call", {"name": "basket"}, id=4), headers, user)
        write("redis.json", {"sessions": sessions, **dump_keys(client)})


async def write_redis_tasks():
    """Redis is read while the worker still runs, so it holds what a crash would leave."""
    tasks = []
    with support.redis_server() as (url, redis):
        server = shop.make_task_server(url)
        async with AsyncExitStack() as stack:
            for version, user in [(shop.VERSION, "zoë"), (support.MODERN, None)]:
                client = await stack.enter_async_context(support.task_client(server, version, user))
                for name in shop.TASKS:
                    task = await client.start_task({"name": name})
                    await asyncio.sleep(0.2)
                    if name == "cancelled":
                        await task.cancel()
                    assert await task.poll() == name.replace("handed over", "working")
                    tasks.append({"version": version, "user": user, "tool": name, "id": task.id})
                    tasks[-1]["shown"] = await client.request("tasks/get", {"taskId": task.id})
            write("tasks.json", {"tasks": tasks, **dump_keys(redis)})


async def write_request_states():
    first = {"first": {"roots": [{"uri": "file:///first"}]}}
    async with shop_app() as app:
        states = [
            [user, (await order(app, user, inputResponses=first))["result"]["requestState"]]
            for user in (None, "zoë")
        ]
    write("request-states.json", states)


def write_reports():
    """What the commands print, the trace of a finding, and a baseline that knows it."""
    for name in ("stdio", "http"):
        report = json.loads(output_of("check", "--json", STORED / f"{name}.jsonl"))
        for each in report["findings"] + report["outcomes"]:
            each["file"] = f"{name}.jsonl"
        write(f"check-{name}.json", report)
    write("inspect.json", json.loads(output_of("inspect", "--json", "--", *support.SHOP)))
    report = verify(shop.connect_faulty, orderings=0, seed=1)
    next(each for each in report.findings if each.rule == "answer-once").save(STORED)
    command = [sys.executable, "-m", "mcpfsm", "verify", "--replay", "answer-once.jsonl"]
    command += ["--output", "new", "--baseline", "baseline.json", "--update-baseline"]
    subprocess.run([*command, "--", *support.SHOP, "--faulty"], cwd=STORED, check=True)
    shutil.rmtree(STORED / "new", ignore_errors=True)


def write_ping_baseline():
    findings = [each.to_json() for run in shop.ping_reports() for each in run().findings]
    keys = "fingerprint", "rule", "level", "message"
    write("baseline-ping.json", {"findings": [{k: each[k] for k in keys} for each in findings]})


if __name__ == "__main__":
    STORED.mkdir()
    write_interface()
    write_snapshots()
    write_stdio_trace()
    asyncio.run(write_http_trace())
    asyncio.run(write_redis_sessions())
    asyncio.run(write_redis_tasks())
    asyncio.run(write_request_states())
    write_reports()
    write_ping_baseline()
