"""The official SDKs, in both eras."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mcpfsm.aio import Client
from tests.http import node, official_client
from tests.http.harness import LEGACY, MODERN, real
from tests.http.processes import running, serve

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def url():
    with serve() as worker:
        yield worker.url


def check(output, version):
    spoken, tools, steps, greeting = json.loads(output)
    assert (spoken, tools, greeting) == (version, ["echo", "sleep", "greet"], "Hello, Ada!")
    assert steps[0] == 1  # A client may drop the last step, which comes along with the result.


@pytest.mark.parametrize(("mode", "version"), [("legacy", LEGACY), ("auto", MODERN)])
@real
async def test_the_python_client(url, mode, version, capsys):
    await official_client.main(url, mode)
    check(capsys.readouterr().out, version)


@pytest.mark.parametrize(
    ("mode", "version"), [("1.x", LEGACY), ("legacy", LEGACY), ("auto", MODERN)]
)
def test_the_typescript_clients(url, mode, version):
    env = node.environment()
    if env is None or not node.MODULES.exists():
        pytest.skip("needs Node 22 and the packages that `make conformance` installs")
    # Given as text, since a file would look for packages beside itself.
    script = (HERE / "official_client.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script, url, mode]
    check(subprocess.check_output(command, cwd=node.TOOLS, env=env, timeout=60), version)


@real
async def test_the_python_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        with running(sys.executable, HERE / "official_server.py", str(fd), pass_fds=[fd]):
            for version in (LEGACY, MODERN):
                steps, params = [], {"name": "echo", "arguments": {"text": "hi"}}
                async with Client(url, versions=[version]) as client:
                    result = await client.request("tools/call", params, on_progress=steps.append)
                assert (result["content"][0]["text"], len(steps)) == ("hi", 1)
