import asyncio
import time

import pytest

from mcpfsm import LocalProtocolError
from mcpfsm.aio import RpcError, Server
from mcpfsm.aio.server.rerun import StateSigner


async def handle(call):
    return {}


@pytest.mark.parametrize(
    ("method", "handler", "complaint"),
    [
        ("ping", handle, "takes no handler"),
        ("tool/call", handle, "Did you mean 'tools/call'"),
        (handle, handle, "Name the method"),
        ("roots/list", handle, "takes no handler"),
        ("notifications/x", handle, "notification_handler"),
        ("tools/call", handle, "already"),
        ("tools/list", lambda call: {}, "async def"),
    ],
)
def test_mistakes_in_registering_are_named(method, handler, complaint):
    server = Server("s", "1")
    server.handler("tools/call")(handle)
    with pytest.raises((ValueError, TypeError), match=complaint):
        server.handler(method)(handler)


def test_a_server_cannot_overclaim():
    assert Server("s", "1").config.capabilities == {}
    with pytest.raises(ValueError, match="no handler serves"):
        _ = Server("s", "1", list_changed=["tools"]).config
    with pytest.raises(LocalProtocolError, match="tools"):
        Server("s", "1").announce("notifications/tools/list_changed")


def test_configuring_again_keeps_the_capabilities():
    server = Server("s", "1", logging=True, extensions={"acme/x": {}})
    server.handler("prompts/get")(handle)
    before = server.config.capabilities
    server.configure(tolerant=True)
    assert server.config.tolerant
    assert server.config.capabilities == before
    assert before == {"prompts": {}, "logging": {}, "extensions": {"acme/x": {}}}


def test_every_shutdown_hook_runs_once_even_if_one_fails():
    server, ran = Server("s", "1"), []
    server.on_startup(lambda: ran.append("up"))
    server.on_shutdown(lambda: ran.append("down"))
    server.on_shutdown(lambda: 1 / 0)

    async def serve_twice_over():
        async with server.running(), server.running():
            ran.append("serving")

    asyncio.run(serve_twice_over())
    assert ran == ["up", "serving", "down"]


def test_request_state_is_bound_to_key_call_principal_and_time(monkeypatch):
    key, method, asked = b"k" * 32, "tools/call", {"name": "a"}
    state = StateSigner(key).seal({"x": {}}, method, asked, "ada")
    assert StateSigner(key).open(state, method, asked | {"inputResponses": {}}, "ada") == {"x": {}}
    for signer, *arguments in [
        (StateSigner(), state, method, asked, "ada"),
        (StateSigner(key), "A" + state[1:], method, asked, "ada"),
        (StateSigner(key), state + "é\ud83d", method, asked, "ada"),
        (StateSigner(key), [], method, asked, "ada"),
        (StateSigner(key), state, "prompts/get", asked, "ada"),
        (StateSigner(key), state, method, {"name": "b"}, "ada"),
        (StateSigner(key), state, method, asked, None),
    ]:
        with pytest.raises(RpcError, match="not issued"):
            signer.open(*arguments)
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(RpcError, match="expired"):
        StateSigner(key).open(state, method, asked, "ada")
