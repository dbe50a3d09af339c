"""`serve --http`, `serve --trace` and `inspect --url`, as a user runs them."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys

import httpx2
import pytest

from mcpfsm.aio import Client
from tests.aio.support import posix_only
from tests.http.harness import LEGACY, MODERN, call, in_modern_form, real, request, with_progress
from tests.http.processes import ROOT, mcpfsm, serve
from tests.released.support import output_of


async def name_please(params):
    return {"action": "accept", "content": {"name": "Ada"}}


async def exercise(server, version):
    handlers = {"elicitation/create": name_please}
    async with Client(server, versions=[version], handlers=handlers) as client:
        begun = asyncio.Event()
        long, short = ({"name": "sleep", "arguments": {"seconds": s}} for s in (60, 0.01))
        sleeping = asyncio.create_task(
            client.request("tools/call", long, on_progress=lambda _: begun.set())
        )
        await asyncio.gather(
            client.request("tools/call", {"name": "greet"}),
            client.request("tools/call", short, on_progress=lambda _: None),
            begun.wait(),
        )
        sleeping.cancel()
        await asyncio.wait([sleeping])
        await client.request("tools/list")


def findings_in(trace):
    report = json.loads(output_of("check", "--json", trace))
    # A cancel can cross progress, which is advice.
    return [f["rule"] for f in report["findings"] if f["rule"] != "cancel-silence"]


@real
async def test_a_trace_of_http_keeps_sessions_apart_and_their_ids_out(tmp_path):
    trace = tmp_path / "trace.jsonl"
    with serve("--trace", trace) as worker:
        await asyncio.gather(*(exercise(worker.url, version) for version in (LEGACY, MODERN) * 2))
        assert findings_in(trace) == []
        identity = {"name": "c", "version": "1"}
        offer = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": identity}
        session_id = httpx2.post(worker.url, json=request("initialize", offer)).headers[
            "mcp-session-id"
        ]
        httpx2.post(worker.url, json=request("tools/list"))
    assert findings_in(trace) == ["initialize-first"]
    assert session_id not in trace.read_text()
    labels = {json.loads(line).get("session", "") for line in trace.read_text().splitlines()}
    assert sum(label.startswith("session") for label in labels) == 3


@pytest.mark.parametrize("version", [LEGACY, MODERN])
@real
async def test_a_trace_of_stdio(tmp_path, version):
    trace = tmp_path / "trace.jsonl"
    await exercise([sys.executable, "-m", "mcpfsm", "serve", "--trace", str(trace)], version)
    records = [json.loads(line) for line in trace.read_text().splitlines()]
    assert findings_in(trace) == []
    assert (records[0]["open"], records[-2]["eof"]) == (True, True)
    assert records[-1]["exit"] == {"how": "stopped"}
    assert "Hello, Ada!" in trace.read_text()


@posix_only
def test_sigterm_lets_a_call_finish_and_exits_cleanly():
    message, headers = in_modern_form(with_progress(call("sleep", seconds=0.5)))
    with (
        serve() as worker,
        httpx2.stream("POST", worker.url, json=message, headers=headers) as reply,
    ):
        worker.process.terminate()
        assert "result" in list(httpx2.EventSource(reply))[-1].json()
        assert worker.process.wait() == 0
        assert len(worker.stderr.splitlines()) == 1


def test_inspect_takes_a_url_and_headers():
    with serve("--allow-origin", "https://app.example.com") as worker:
        inspect = ("inspect", "--json", "--url", worker.url, "--header")
        allowed = mcpfsm(*inspect, "Origin: https://app.example.com")
        refused = mcpfsm(*inspect, "Origin: https://other.example.com")
    assert json.loads(allowed.stdout)["server"]["name"] == "mcpfsm-demo"
    assert (refused.returncode, "HTTP 403" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("serve --http {taken}", "cannot serve on 127.0.0.1"),
        ("serve --http 70000", "invalid port"),
        ("serve --redis redis://localhost", "--redis needs --http"),
        ("serve --http {taken} --redis localhost", "Redis URL"),
        ("serve --http {taken} --allow-origin example.com", "is not an origin"),
        ("serve --trace no/such/folder", "cannot write a trace"),
        ("inspect --url localhost", "give a URL"),
        ("inspect --url http://127.0.0.1:{taken} --header oops", "NAME: VALUE"),
    ],
)
def test_a_mistake_gets_a_sentence(arguments, text):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = mcpfsm(*arguments.format(taken=taken.getsockname()[1]).split(), input="")
    assert (done.returncode, text in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_stdio_loads_nothing_of_http():
    code = "import sys, mcpfsm.cli.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcpfsm.aio.http", "uvicorn", "httpx2", "redis"} & set(loaded)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_page_shows_what_its_commands_print():
    page = (ROOT / "docs" / "curl.md").read_text()
    (target,) = re.findall(r"^mcpfsm serve (\S+) --http 8000$", page, re.MULTILINE)
    steps = re.findall(r"```sh\n((?:(?!```).)*)```\n+```text\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```sh") - 1
    with serve(target) as worker:
        script = "echo ---\n".join(commands for commands, _ in steps)
        script = script.replace("127.0.0.1:8000", f"127.0.0.1:{worker.port}")
        printed = subprocess.check_output(["sh", "-ec", script], text=True, timeout=60)
    for (_, shown), actual in zip(steps, printed.split("---\n"), strict=True):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), actual), actual
