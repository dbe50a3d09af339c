"""The examples in the README, in docs/ and in examples/ do what they say."""

import asyncio
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from docs import signatures
from mcpfsm.aio import Client
from tests.wire import INITIALIZED, R4, R5, ROOT, initialize, lines, parsed, request

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), ROOT / "models/README.md"]
ENV = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


#: An example that searches for a fault starts many processes, or simulates many runs.
SEARCH = re.compile(r"^\$ mcpfsm verify|^from mcpfsm.verify import", re.M)


def blocks(language, pages=PAGES):
    return [
        pytest.param(
            text, id=f"{page.name}-{number}", marks=[pytest.mark.slow] * bool(SEARCH.search(text))
        )
        for page in pages
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, tmp_path):
    script = tmp_path / "test_example.py"
    script.write_text(code)
    runner = (
        ["-m", "pytest", "-p", "no:cacheprovider"]
        if re.search("^def test_|^Test", code, re.M)
        else []
    )
    command = [sys.executable, *runner, script]
    done = subprocess.run(command, cwd=ROOT, env=ENV, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


# The curl page needs a running server, and has a test of its own.
@pytest.mark.parametrize("session", blocks("console", [p for p in PAGES if "curl" not in p.name]))
def test_commands_print_what_is_shown(session, tmp_path):
    for name in ("examples", "tests", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M):
        options = {"cwd": tmp_path, "env": ENV, "capture_output": True, "text": True}
        done = subprocess.run(command, shell=True, input="", **options)
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?:.*\n)*")
        assert re.fullmatch(pattern.replace(re.escape("..."), ".*"), done.stdout), done


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_signatures_are_current():
    assert signatures.PAGE.read_text() == signatures.page(), "Run `make diagrams`."


def calls(script, version, *requests):
    async def accept(params):
        return {"action": "accept"}

    async def run():
        handlers = {"elicitation/create": accept}
        async with Client(
            [sys.executable, script], versions=[version], handlers=handlers
        ) as client:
            return [await client.request(*each) for each in requests]

    return asyncio.run(run())


@pytest.mark.parametrize("version", [R4, R5])
def test_the_manuals_server(version, tmp_path):
    script = tmp_path / "server.py"
    script.write_text(blocks("python", [ROOT / "docs/embedding.md"])[0].values[0])
    [result] = calls(script, version, ("tools/call", {"name": "shred"}))
    assert result["content"][0]["text"] == "Shredded."


@pytest.mark.parametrize("version", [R4, R5])
def test_the_weather_server(version):
    known, unknown, cities, prompt = calls(
        ROOT / "examples/mcp_core.py",
        version,
        ("tools/call", {"name": "get_weather", "arguments": {"city": "tokyo"}}),
        ("tools/call", {"name": "get_weather", "arguments": {"city": "Atlantis"}}),
        ("resources/read", {"uri": "weather://cities"}),
        ("prompts/get", {"name": "what_to_wear", "arguments": {"city": "London"}}),
    )
    assert known["content"][0]["text"] == "Tokyo: 18 °C, cloudy (sample data)"
    assert unknown["isError"]
    assert "Nairobi" in cities["contents"][0]["text"]
    assert "London" in prompt["messages"][0]["content"]["text"]


def test_the_socket_server():
    command = [sys.executable, ROOT / "examples/socket_server.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            port = int(process.stdout.readline().split()[-1])
            with socket.create_connection(("127.0.0.1", port)) as link:
                link.sendall(
                    lines(initialize(), INITIALIZED, request(1, "tools/call", name="time"))
                )
                link.shutdown(socket.SHUT_WR)
                answers = parsed(link.makefile("rb").read())
        finally:
            process.kill()
    assert [next(iter(answer["result"])) for answer in answers] == ["protocolVersion", "content"]


def test_the_websocket_server():
    testclient = pytest.importorskip("starlette.testclient")
    from starlette.websockets import WebSocketDisconnect

    from examples.websocket_server import app

    with testclient.TestClient(app) as client:
        with client.websocket_connect("/mcp") as link:
            link.send_json(request(1, "ping"))
            assert link.receive_json()["result"] == {}
        foreign = client.websocket_connect("/mcp", headers={"Origin": "https://other.example"})
        with pytest.raises(WebSocketDisconnect), foreign:
            pass


def test_the_blocking_client():
    pytest.importorskip("httpx2")
    from examples.blocking_client import list_tools

    command = [sys.executable, "-m", "mcpfsm", "serve", "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            answer = list_tools(server.stderr.readline().split()[-1])
        finally:
            server.terminate()
    assert "echo" in [tool["name"] for tool in answer.result["tools"]]


def test_the_demo():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/walkthrough.py"], text=True)
    states = ["DISCONNECTED", "INITIALIZING", "READY", "READY", "CLOSED"]
    assert re.findall(r"state: (\w+)", shown) == states
    assert "[initialize-first]" in shown
    assert '"text": "hello"' in shown
