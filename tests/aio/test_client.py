"""The asyncio client against real processes, ours included, in both eras."""

import asyncio
import functools

import pytest

from mcpfsm import LocalProtocolError, Method
from mcpfsm.aio import Client, ConnectionClosed, RequestTimeout, RpcError
from tests.aio.support import BUSY, awkward, both_eras, posix_only, python, run
from tests.wire import R3, R4, R5


@pytest.fixture(autouse=True)
def wait_for_the_exit_status(monkeypatch):
    """On a busy machine, a server's exit can be seen long after its output has ended."""
    monkeypatch.setattr("mcpfsm.aio.process._SETTLE_SECONDS", 60)


@both_eras
@run
async def test_one_handler_and_one_callback_serve_both_eras(version):
    asked = []

    async def elicit(params):
        asked.append(params)
        return {"action": "accept", "content": {"n": len(asked)}}

    async def roots(params):
        return {"roots": []}

    handlers = {"elicitation/create": elicit, "roots/list": roots}
    async with Client(BUSY, versions=[version], handlers=handlers) as client:
        result = await client.request("tools/call", {"name": "ask"})
    assert result["answers"] == {
        "roots": {"roots": []},
        "name": {"action": "accept", "content": {"n": 1}},
        "again": {"action": "accept", "content": {"n": 2}},
    }


@both_eras
@run
async def test_errors(version):
    own = [Method("acme/version", ("experimental", "acme"))]
    async with Client(BUSY, versions=[version], methods=own, name="me") as client:
        with pytest.raises(RpcError, match="roots") as missing:
            await client.request("tools/call", {"name": "ask"})
        with pytest.raises(RpcError) as unknown:
            await client.request("resources/read", {"uri": "a://gone"})
        with pytest.raises(LocalProtocolError, match="prompts"):
            await client.request("prompts/list")
        with pytest.raises(RequestTimeout):
            await client.request("tools/call", {"name": "wait"}, timeout=0.05)
        result = await client.request("acme/version")
    assert (result["version"], result["client"]) == (version, "me")
    assert missing.value.data == {"requiredCapabilities": {"roots": {}}}
    assert unknown.value.code == (-32602 if version == R5 else -32002)


@both_eras
@run
async def test_logs_and_changes_reach_the_caller(version):
    heard = []
    options = {"log_level": "info", "on_notification": heard.append, "on_violation": heard.append}
    async with Client(BUSY, versions=[version], **options) as client:
        async with client.subscription("a://b"):
            await client.request("tools/call", {"name": "touch"})
        await client.request("tools/call", {"name": "touch"})
    said = [event.params.get("data") or event.params["uri"] for event in heard]
    assert said == ["loud", "a://b", "loud"]


@run
async def test_a_clients_notification_reaches_its_handler():
    heard = asyncio.Queue()
    options = {"capabilities": {"roots": {"listChanged": True}}, "on_notification": heard.put}
    async with Client(BUSY, versions=[R4], **options) as client:
        client.notify("notifications/roots/list_changed")
        assert (await heard.get()).method == "notifications/tools/list_changed"


@both_eras
@run
async def test_a_cancelled_task_cancels_and_a_death_fails_every_call(version):
    progress = asyncio.Queue()
    async with Client(BUSY, versions=[version]) as client:
        wait = functools.partial(client.request, "tools/call", {"name": "wait"})
        calls = [asyncio.create_task(wait(on_progress=progress.put_nowait)) for _ in range(2)]
        assert [(await progress.get())["progress"] for _ in calls] == [1, 1]
        calls[0].cancel()
        await asyncio.wait(calls[:1])
        for _ in range(5):  # Turns of the server's loop, in which the handler hears its cancel.
            await client.request("tools/list")
        for call in (client.request("tools/call", {"name": "die"}), calls[1], wait()):
            with pytest.raises(ConnectionClosed, match=r"cancelled\s+last words") as raised:
                await call
            assert raised.value.exit_status == 3


@run
async def test_a_mistake_in_a_callback_is_named():
    with pytest.raises(ValueError, match="elicitation/create"):
        Client(BUSY, handlers={"elicitation": asyncio.sleep})
    forgetful = dict.fromkeys(["roots/list", "elicitation/create"], lambda _: asyncio.sleep(0))
    async with Client(BUSY, handlers=forgetful) as client:
        with pytest.raises(TypeError, match="roots/list returned None"):
            await client.request("tools/call", {"name": "ask"})


@pytest.mark.parametrize("how", ["refuses", "empty", "silent", "exits", "banner"])
@run
async def test_falling_back(how):
    mistakes, patience = [], 0.2 if how == "silent" else 600
    async with Client(awkward(how), probe_timeout=patience, on_violation=mistakes.append) as client:
        assert client.agreement.version == R3
        assert await client.request("tools/list")
    assert [mistake.rule for mistake in mistakes] == ["stdio-lines"] * (how == "banner")


@posix_only
@run
async def test_a_slow_start_still_ends_modern():
    slow = ["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *BUSY]
    async with Client(slow, probe_timeout=0.05) as client:
        assert client.agreement.version == R5
        assert (await client.request("tools/list"))["tools"] == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (awkward("ancient"), "1999-01-01"),
        (["no-such-program"], "cannot start"),
        (
            python("import sys; print('broken', file=sys.stderr); sys.exit(7)"),
            r"status 7\).*\nbroken",
        ),
    ],
)
@run
async def test_failing_to_open_says_why(command, reason):
    with pytest.raises(ConnectionClosed, match=reason):
        await Client(command).open()
