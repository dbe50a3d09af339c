"""`mcpfsm proxy` with real processes and sockets."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from mcpfsm.aio import Client, ConnectionClosed, RpcError
from tests import wire
from tests.http.harness import real
from tests.http.processes import free_port, running, serve, until
from tests.http.processes import mcpfsm as run
from tests.proxy.acceptance import on_http
from tests.wire import MCPFSM, R4, R5

SLOPPY = [sys.executable, str(Path(__file__).with_name("sloppy_server.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it sends signals")


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.parametrize("version", [R4, R5])
@real
async def test_a_sloppy_server_looks_correct_and_starts_once_until_it_crashes(version):
    stderr, mistakes = bytearray(), []
    watching = {"on_stderr": stderr.extend, "on_violation": mistakes.append}
    async with Client([*MCPFSM, "proxy", "--", *SLOPPY], versions=[version], **watching) as client:
        first = await client.request("tools/call", {"name": "pid"})
        with pytest.raises(RpcError, match=r"(?s)outcome of tools/call is unknown.*Out of cheese"):
            await client.request("tools/call", {"name": "crash"})
        second = await client.request("tools/call", {"name": "pid"})
    assert re.findall(r"pid (\d+)", stderr.decode()) == [str(first["pid"]), str(second["pid"])]
    assert (stderr.decode().count(f"Starting {100 * '.'} done"), mistakes) == (2, [])


@contextmanager
def lingering(on_hangup="signal.SIG_DFL"):
    """A proxy on stdio, whose server outlasts its input."""
    script = (
        f"import signal, mcpfsm.aio; signal.signal(signal.SIGHUP, {on_hangup}); "
        f"mcpfsm.aio.Proxy({[*SLOPPY, '--linger']}, exit_timeout=0.1).run()"
    )
    with running(sys.executable, "-c", script, **PIPES) as proxy:
        reply_to(proxy, wire.initialize(), wire.INITIALIZED)
        yield proxy


def reply_to(proxy, *messages):
    proxy.stdin.write(wire.lines(*messages))
    proxy.stdin.flush()
    return json.loads(proxy.stdout.readline())


async def pid_of(client):
    return (await client.request("tools/call", {"name": "pid"}))["pid"]


def server_pid(proxy, id):
    return reply_to(proxy, wire.request(id, "tools/call", name="pid"))["result"]["pid"]


@needs_posix
@pytest.mark.parametrize("ending", ["input", "SIGTERM", "SIGHUP"])
def test_no_server_outlives_the_proxy(ending):
    with lingering() as proxy:
        pid = server_pid(proxy, 1)
        if ending == "input":
            proxy.stdin.close()
        else:
            proxy.send_signal(signal.Signals[ending])
        assert (proxy.wait(60), has_ended(pid)) == (0, True)


@needs_posix
@pytest.mark.parametrize("on_hangup", ["signal.SIG_IGN", "lambda *_: None"])
def test_a_hangup_that_is_ignored_or_handled_stops_nothing(on_hangup):
    with lingering(on_hangup) as proxy:
        pid = server_pid(proxy, 1)
        proxy.send_signal(signal.SIGHUP)
        assert [server_pid(proxy, id) for id in (2, 3)] == [pid, pid]
        proxy.stdin.close()
        assert proxy.wait(60) == 0


@needs_posix
@real
async def test_on_http_each_session_has_a_process_that_ends_with_it():
    with on_http("--", *SLOPPY) as proxy:
        async with Client(proxy.url) as other:
            async with Client(proxy.url) as one:
                pids = [await pid_of(one), await pid_of(other)]
            until(lambda: has_ended(pids[0]))
            assert not has_ended(pids[1])
    assert (proxy.process.returncode, has_ended(pids[1])) == (0, True)


@real
async def test_a_header_names_the_callers():
    async def pid_for(*names):
        headers = dict(zip(("x-user", "X-USER"), names, strict=False))
        async with Client(proxy.url, headers=headers, versions=[R5]) as client:
            return await pid_of(client)

    with on_http("--principal-header", "X-User", "--", *SLOPPY) as proxy:
        assert await pid_for("ann") == await pid_for("ann") != await pid_for("bob")
        for names in [(), ("ann", "bob")]:
            with pytest.raises(ConnectionClosed) as refused:
                await pid_for(*names)
            assert refused.value.status == 401


@real
async def test_a_remote_server_that_forgets_the_session_is_given_another():
    port, heard = free_port(), []
    command = [*MCPFSM, "proxy", "--url", f"http://127.0.0.1:{port}/mcp"]
    client = Client(command, versions=[R4], on_notification=heard.append)
    announce = {"name": "announce", "arguments": {"uri": "test://a"}}
    try:
        with serve("tests.http.harness", port=port):
            await client.open()
        for method, params in [("tools/list", None), ("tools/call", announce)]:
            with pytest.raises(RpcError, match=f"127.0.0.1:{port}") as refused:
                await client.request(method, params)
            assert refused.value.data == {"outcome": "not sent"}
        with serve("tests.http.harness", port=port):
            await client.request("tools/call", announce)
            while "notifications/tools/list_changed" not in [each.method for each in heard]:
                await client.request("ping")
    finally:
        await client.close()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "give the server's command"),
        (["http://127.0.0.1:8000/mcp"], "Put --url before it"),
        (["--share", "--", "node"], "--share needs --http"),
        (["--principal-header", "X-User", "--", "node"], "--principal-header needs --http"),
        (["--http", "0", "--principal-header", "X-User: ann", "--", "node"], "name of a header"),
        (["--http", "0", "--", "no-such-program"], "cannot start no-such-program"),
    ],
)
def test_a_mistake_is_named(arguments, complaint):
    done = run("proxy", *arguments, input="")
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_a_host_whose_first_message_cannot_be_repeated_is_still_answered():
    opening = wire.lines(wire.initialize(capabilities={"n": 1})).replace(b"1}", b"1e999}", 1)
    done = run("proxy", "--", *SLOPPY, input=opening.decode())
    assert (done.returncode, json.loads(done.stdout)["id"]) == (0, 0)
