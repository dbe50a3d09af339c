"""`examples/flask_server.py`, as a process of its own."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client

from tests.http.harness import LEGACY, MODERN, call, in_modern_form, real
from tests.http.processes import ROOT, free_port, is_listening, mcpfsm, running, until

EXAMPLE = ROOT / "examples" / "flask_server.py"


@pytest.fixture(scope="module")
def url():
    port, quiet = free_port(), subprocess.DEVNULL
    with running(sys.executable, EXAMPLE, str(port), stdout=quiet, stderr=quiet):
        until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}/mcp"


def test_it_holds_no_status_no_header_and_no_asyncio():
    assert not re.search(
        r"\b[2-5]\d\d\b|(?i:mcp-|content-|accept|origin)|asyncio", EXAMPLE.read_text()
    )


@pytest.mark.parametrize(("mode", "version"), [("legacy", LEGACY), ("auto", MODERN)])
def test_official_clients_call_it_from_several_threads(url, mode, version):
    @real
    async def echo(text):
        async with Client(url, mode=mode) as client:
            result = await client.call_tool("echo", {"text": text})
            assert (client.protocol_version, result.content[0].text) == (version, text)

    with ThreadPoolExecutor() as threads:
        list(threads.map(echo, "abc"))


@pytest.mark.slow
def test_the_verifier_finds_nothing(url):
    done = mcpfsm("verify", "--url", url, "--json", "--budget", "0", "--timeout", "60")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [f for f in json.loads(done.stdout)["findings"] if f["level"] != "advice"] == []


def test_the_endpoint_refuses_other_methods_itself(url):
    reply = httpx2.put(url)
    assert (reply.status_code, reply.json()["error"]["data"]["rule"]) == (405, "http-verb")


@pytest.mark.slow
def test_uploads_that_are_cut_off_leave_room_for_the_next(url):
    size, port = 31 * 2**20, httpx2.URL(url).port
    head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nMCP-Protocol-Version: {MODERN}\r\n"
    for _ in range(9):  # Together, more than the endpoint takes at once.
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(f"{head}Content-Length: {size + 1}\r\n\r\n".encode() + bytes(size))
            link.shutdown(socket.SHUT_WR)
            assert link.recv(12).endswith(b"400")
    message, headers = in_modern_form(call("echo", text="." * 100_000))
    assert httpx2.post(url, json=message, headers=headers).status_code == 200
