"""What only Windows has: batch files, console events and job objects."""

import asyncio
import ctypes
import json
import math
import os
import subprocess
import sys

import pytest

from mcpfsm.aio import Client, ConnectionClosed, RpcError
from mcpfsm.aio.process import ServerProcess
from mcpfsm.verify import verify
from tests.aio.support import BUSY, HERE, ON_WINDOWS, all_end, awkward, python, run
from tests.http.processes import python_worker, serve
from tests.wire import MCPFSM, R4, R5, ROOT, lines, modern, parsed

pytestmark = pytest.mark.skipif(not ON_WINDOWS, reason="`make test-wine` runs these")

AWKWARD_ARGUMENTS = [
    *("plain", "", "two words", "a&b", "a|b", "<in>", "(x)", "a^b", "a,b;c=d", "é"),
    *("!PATH!", 'say "hi"', '"&echo no&"', "C:\\a folder\\", 'back\\"slash'),
]
UNDER_WINE = ON_WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
wine_expands_twice = pytest.mark.xfail(UNDER_WINE, reason="Wine's cmd.exe rescans what it expands")


@pytest.fixture
def shims(tmp_path):
    """A folder on PATH with `show`, laid out as npm does: a batch file, and a script for sh."""
    folder = tmp_path / "Program Files (x86)"
    folder.mkdir()
    (folder / "show.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (folder / "show").write_text("#!/bin/sh\n")
    (folder / "show.cmd").write_text(f'@"{sys.executable}" -S "%~dp0show.py" %*\n')
    (folder / "server.cmd").write_text(f'@"{sys.executable}" -S "{HERE}\\awkward_server.py" %*\n')
    return {"PATH": f"{folder};{os.environ['PATH']}"}


@pytest.mark.parametrize(
    "arguments", [AWKWARD_ARGUMENTS, pytest.param(["100%", "%OS%"], marks=wine_expands_twice)]
)
@run
async def test_a_batch_files_arguments_stay_text(arguments, shims):
    chunks, ended = [], asyncio.Event()
    command = ["show", *arguments]
    process = await ServerProcess.start(command, chunks.append, ended.set, env=shims)
    await ended.wait()
    await process.stop(5)
    assert json.loads(b"".join(chunks)) == arguments


@run
async def test_a_line_break_cannot_go_to_a_batch_file(shims):
    with pytest.raises(ConnectionClosed, match="line break"):
        await Client(["show", "one\ntwo"], env=shims).open()


@run
async def test_the_server_behind_a_batch_file_ends_with_the_client(shims):
    async with Client(["server", "stubborn"], env=shims, exit_timeout=0.2) as client:
        pids = (await client.request("tools/list"))["pids"]
    await all_end(pids)


@run
async def test_no_child_outlives_a_parent_that_is_killed(tmp_path):
    command = [*MCPFSM, "tap", "-o", str(tmp_path / "t"), "--", *awkward("stubborn")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdin.write(lines(modern(1, "tools/list")))
        parent.stdin.flush()
        pids = json.loads(parent.stdout.readline())["result"]["pids"]
        parent.kill()
    await all_end(pids)


#: Runs a command, and presses Ctrl-C once it has written a line. Their console is their own.
PRESS_CTRL_C = """if True:
    import ctypes, signal, subprocess, sys
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    signal.signal(signal.SIGINT, lambda *_: None)
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdin.write(sys.stdin.buffer.read())
    child.stdin.flush()
    child.stdout.readline()
    assert ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
    sys.stdout.buffer.write(child.stdout.readline())
    sys.exit(child.wait())
"""


@pytest.mark.parametrize("through_tap", [False, True])
def test_ctrl_c_drains_and_exits_cleanly(through_tap, tmp_path):
    tap = [*MCPFSM, "tap", "-o", str(tmp_path / "t"), "--"] * through_tap
    call = modern(1, "tools/call", name="wait", seconds=1, meta={"progressToken": 1})
    done = subprocess.run(
        [*python(PRESS_CTRL_C), *tap, *BUSY],
        input=lines(call),
        capture_output=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    assert done.returncode == 0, done.stderr
    assert ["result" in answer for answer in parsed(done.stdout)] == [True]
    assert done.stderr.count(b"stopped") == 1


def test_inspect_needs_no_console_and_serve_takes_a_path_with_a_drive():
    command = [*MCPFSM, "inspect", "--json", "--", *MCPFSM, "serve", str(HERE / "busy_server.py")]
    no_console = subprocess.DETACHED_PROCESS  # As when a host with windows of its own starts us.
    done = subprocess.run(command, input=b"", capture_output=True, creationflags=no_console)
    assert json.loads(done.stdout)["server"]["name"] == "busy", done.stderr


def must_findings(command, *target, cwd):
    options = ["--json", "--no-fixed-pass", "--budget", "0", "--timeout", "60"]
    done = subprocess.run(
        [*MCPFSM, command, *options, *target], input=b"", capture_output=True, cwd=cwd
    )
    assert done.returncode in (0, 1), done.stderr
    return [f["rule"] for f in json.loads(done.stdout)["findings"] if f["level"] == "must"]


def test_verify_finds_text_on_a_servers_stdout(tmp_path):
    assert "stdio-lines" in must_findings("verify", "--", *awkward("banner"), cwd=tmp_path)


def test_verify_finds_nothing_wrong_with_serve_on_http(tmp_path):
    with serve() as worker:
        assert must_findings("verify", "--url", worker.url, cwd=tmp_path) == []
        counted = {"budget": math.inf, "orderings": 2, "seed": 1, "fixed_pass": False}
        assert verify(worker.url, timeout=60, **counted).failing(strict=True) == []


@pytest.mark.parametrize("server", ["{server}", "{url}"])
def test_verify_client_finds_nothing_wrong_with_a_sound_client(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CLIENT_TIMEOUT", "600")
    client = [sys.executable, "-S", str(ROOT / "tests/verify/faulty_client.py"), server]
    assert must_findings("verify-client", "--", *client, cwd=tmp_path) == []


@run
async def test_the_proxy_restarts_a_server_and_leaves_no_process(shims):
    command = [*MCPFSM, "proxy", "--", "server", "leaves a child"]
    async with Client(command, env=shims, versions=[R5]) as client:
        first = (await client.request("tools/list"))["pids"]
        with pytest.raises(RpcError):
            await client.request("tools/call", {"name": "crash"})
        second = (await client.request("tools/list"))["pids"]
        await all_end(first)
    assert first != second
    await all_end(second)


@run
async def test_the_proxy_on_http_takes_its_servers_with_it_when_it_is_killed():
    with python_worker("-m", "mcpfsm", "proxy", "--http", 0, "--", *awkward("stubborn")) as worker:
        async with Client(worker.url, versions=[R4]) as client:
            pids = (await client.request("tools/list"))["pids"]
            worker.process.kill()
            await all_end(pids)
