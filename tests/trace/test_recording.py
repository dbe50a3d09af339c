"""What `tap`, `serve --trace` and `proxy --trace` record besides the messages."""

import json
import subprocess

import pytest

from mcpfsm.monitor.details import Exit
from mcpfsm.trace import TraceError, check, read
from tests import wire
from tests.http.harness import (
    LEGACY,
    MODERN,
    TOOLS_CHANGED,
    Tools,
    call,
    request,
    serving,
    settle,
    virtual,
    with_progress,
)
from tests.wire import MCPFSM

SECRETS = {"authorization": "Bearer hunter2", "cookie": "id=hunter2", "mcp-api-key": "hunter2"}


def story_of(exchange, path):
    """Its records in order: a verb, a status, a message's sender, or else the kind."""
    return [
        getattr(record.detail, "verb", None)
        or getattr(record.detail, "status", None)
        or record.sender
        or record.kind
        for record in read(path)
        if record.exchange == exchange
    ]


def assert_clean(path):
    report = check(read(path))
    assert report.findings == []
    assert {outcome.status for outcome in report.outcomes} == {"ok"}


@virtual
async def test_a_session_over_http(tmp_path):
    async with serving(trace=(path := tmp_path / "trace")) as web:
        session = await web.open(headers=SECRETS)
        stream = web.send("GET", headers=session)
        await web.post(with_progress(call("echo", steps=1)), session)
        web.tools.server.announce(TOOLS_CHANGED)
        await settle()
        stream.hang_up()
        await stream
        await web.send("DELETE", headers=session)
    assert_clean(path)
    assert [story_of(exchange, path) for exchange in range(1, 6)] == [
        ["POST", "client", "server", 200],
        ["POST", "client", 202],
        ["GET", 200, "server", "hang-up"],
        ["POST", "client", 200, "server", "server"],
        ["DELETE", 204],
    ]
    records = list(read(path))
    assert records[-1].detail == Exit(how="stopped")
    issued = next(record.detail.headers for record in records if record.kind == "reply")
    *_, last = (record.detail.headers for record in records if record.kind == "head")
    assert last.pop("mcp-session-id") == issued["mcp-session-id"]
    assert last == {"host": "localhost:80", **dict.fromkeys(SECRETS, "***")}
    assert "hunter2" not in path.read_text()
    assert session["mcp-session-id"] not in path.read_text()


@virtual
async def test_requests_with_no_session_over_http(tmp_path):
    async with serving(trace=(path := tmp_path / "trace")) as web:
        await web.modern(request("tools/list"), SECRETS)
        held = web.modern(with_progress(call("hold", steps=1)))
        await settle()
        held.hang_up()
        await held
        await settle()
    assert [story_of(exchange, path) for exchange in (1, 2)] == [
        ["POST", "client", "server", 200],
        ["POST", "client", 200, "server", "hang-up", "client"],
    ]
    assert check(read(path)).findings == []
    head = next(read(path)).detail.headers
    assert (head["mcp-protocol-version"], head["authorization"]) == (MODERN, "***")


@virtual
async def test_a_server_that_nobody_called_leaves_nothing_to_judge(tmp_path):
    async with serving(trace=tmp_path / "trace"):
        pass
    with pytest.raises(TraceError, match="no MCP traffic"):
        list(read(tmp_path / "trace"))


@virtual
async def test_a_failure_to_start_is_named(tmp_path):
    tools = Tools()

    @tools.server.on_startup
    async def connect():
        raise OSError("cannot reach postgres://ada:hunter2@db")

    with pytest.raises(OSError, match="cannot reach"):
        async with serving(tools, trace=tmp_path / "trace"):
            pass
    [outcome] = check(read(tmp_path / "trace")).outcomes
    assert outcome.failure.rule == "server-exit"
    assert "OSError: cannot reach postgres://***@db" in outcome.summary
    assert "hunter2" not in (tmp_path / "trace").read_text()


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_a_tap_before_a_proxy_on_stdio(tmp_path, version):
    tapped, proxied = tmp_path / "tapped", tmp_path / "proxied"
    command = [*MCPFSM, "tap", "-o", tapped, "--", *MCPFSM, "proxy", "--trace", proxied]
    command += ["--revision", version, "--", *MCPFSM, "serve"]
    script = {
        LEGACY: [wire.initialize(), wire.INITIALIZED, wire.request(1, "tools/list")],
        MODERN: [wire.modern(0, "server/discover"), wire.modern(1, "tools/list")],
    }
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for message in script[version]:
            process.stdin.write(wire.lines(message))
            process.stdin.flush()
            if "id" in message:
                assert "result" in json.loads(process.stdout.readline())
        process.communicate()
    for path, how in ((tapped, "exited with code 0"), (proxied, "stopped")):
        assert_clean(path)
        assert list(read(path))[-1].detail == Exit(how=how)
