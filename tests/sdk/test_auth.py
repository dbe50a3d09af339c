"""A wrapped server is as closed on HTTP as it is natively."""

import shutil
import sys
from contextlib import ExitStack

import pytest

from tests.sdk import support  # isort: skip

import httpx2

from mcpfsm.aio import Client, ConnectionClosed, RpcError
from mcpfsm.aio.http import HttpApp
from mcpfsm.sdk import current_call, wrap
from tests.http import processes
from tests.sdk.support import KINDS_WITH_AUTH, accept, build, call, in_loop, text_of
from tests.wire import INITIALIZED, R4, R5, initialize, request

METADATA = "/.well-known/oauth-protected-resource/mcp"


def headers(token=None, session=None):
    given = {"Authorization": token and f"Bearer {token}", "Mcp-Session-Id": session}
    return {"Accept": "application/json, text/event-stream"} | {
        name: value for name, value in given.items() if value
    }


def http_client():
    return httpx2.AsyncClient(timeout=60, trust_env=False, verify=False)


async def open_session(http, url, token, then_url=None):
    reply = await http.post(url, json=initialize(), headers=headers(token))
    session = reply.headers["mcp-session-id"]
    await http.post(then_url or url, json=INITIALIZED, headers=headers(token, session))
    return session


@pytest.mark.parametrize("kind", [*KINDS_WITH_AUTH, "lowlevel"])
@in_loop
async def test_tokens_are_checked_as_they_are_natively(kind):
    async def refusals(app):
        async with support.listening(app) as url, http_client() as http:
            replies = [
                await http.post(url, json=initialize(), headers=headers(token))
                for token in (None, "nobody", "eve")
            ]
            session = await open_session(http, url, "ann")
            replies += [
                await http.post(url, json=request(1, "tools/list"), headers=headers(token, session))
                for token in ("bob", "ann")
            ]
        return [(each.status_code, each.headers.get("www-authenticate")) for each in replies]

    native = await refusals(support.native_app(build(kind, auth=True)))
    assert [status for status, _ in native] == [401, 401, 403, 404, 200]
    assert await refusals(support.wrapped_app(build(kind, auth=True))) == native


def test_a_low_level_server_is_open_on_http_only_if_its_owner_says_so():
    with pytest.raises(ValueError, match="could end up open"):
        HttpApp(wrap(build("lowlevel")))
    with pytest.raises(ValueError, match="could end up open"):
        HttpApp(wrap(build("lowlevel"), auth=support.AUTH))
    with pytest.raises(ValueError, match="needs auth"):
        HttpApp(wrap(build("lowlevel"), token_verifier=support.Tokens()))
    assert wrap(build("lowlevel"), token_verifier=None).http_routes() == []


def test_auth_that_would_be_ignored_is_refused():
    with pytest.raises(TypeError, match="token_verifier to the MCPServer itself"):
        wrap(build("mcpserver"), token_verifier=support.Tokens())


@pytest.mark.parametrize(
    ("principal", "expected"),
    [(None, '["app", null, "ann"]'), (lambda scope: scope["user"].access_token.subject, "ann")],
)
@in_loop
async def test_the_principal_is_the_tokens(principal, expected):
    mcp = build("mcpserver", auth=True)
    mcp.add_tool(lambda: current_call().principal, "principal")
    async with (
        support.listening(HttpApp(wrap(mcp), principal=principal)) as url,
        Client(url, headers={"Authorization": "Bearer ann"}) as client,
    ):
        assert text_of(await call(client, "principal")) == expected


@support.needs_fastmcp
@pytest.mark.parametrize("version", [R4, R5])
@in_loop
async def test_fastmcps_checks_on_a_tool_hold(version):
    mcp = build("fastmcp", auth=True)
    mcp.tool(lambda: "secret", name="admin", auth=lambda it: it.token and it.token.subject == "ann")
    server = wrap(mcp)
    server.has_one_client = True  # It serves stdio as well, where FastMCP waives those checks.
    answers = []
    async with support.listening(HttpApp(server)) as url:
        for token in ("ann", "bob"):
            async with Client(url, headers=headers(token), versions=[version]) as client:
                answers.append(text_of(await call(client, "admin")))
    assert answers[0] == "secret"
    assert "Unknown tool" in answers[1]


@in_loop
async def test_the_serve_command_keeps_auth_and_the_other_routes(tmp_path):
    script = tmp_path / "app.py"
    script.write_text("from tests.sdk.support import build\nmcp = build('mcpserver', auth=True)")
    with processes.serve(f"{script}:mcp") as worker:
        origin = worker.url.removesuffix("/mcp")
        async with http_client() as http:
            refused = await http.post(worker.url, json=initialize(), headers=headers())
            metadata, other = await http.get(origin + METADATA), await http.get(f"{origin}/other")
    assert refused.status_code == 401
    assert METADATA in refused.headers["www-authenticate"]
    assert metadata.json()["scopes_supported"] == ["notes"]
    assert (other.status_code, "The MCP endpoint is /mcp" in other.text) == (404, True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
@in_loop
async def test_the_fastapi_example_on_two_workers(tmp_path):
    pytest.importorskip("fastapi")
    from tests.http.redis_server import Redis

    with ExitStack() as stack:
        env = {"REDIS_URL": Redis(tmp_path, stack).url, "TOKENS": "ann:a-secret,bob:b-secret"}
        ports = [processes.free_port() for _ in range(2)]
        for port in ports:
            uvicorn = [sys.executable, "-m", "uvicorn", "examples.fastapi_server:app"]
            stack.enter_context(processes.running(*uvicorn, "--port", str(port), env=env))
        processes.until(lambda: all(map(processes.is_listening, ports)))
        first, second = (f"http://127.0.0.1:{port}/mcp" for port in ports)

        async with http_client() as http:
            session = await open_session(http, first, "a-secret", then_url=second)
            whoami = request(1, "tools/call", name="whoami")
            for url in (second, first):
                reply = await http.post(url, json=whoami, headers=headers("a-secret", session))
                assert text_of(reply.json()["result"]) == "ann"
            stolen = await http.post(second, json=whoami, headers=headers("b-secret", session))
            assert stolen.status_code == 404
            assert (await http.get(first.removesuffix("/mcp") + METADATA)).status_code == 200

        class TakingTurns(httpx2.AsyncHTTPTransport):
            async def handle_async_request(self, outgoing):
                ports.reverse()
                outgoing.url = outgoing.url.copy_with(port=ports[0])
                return await super().handle_async_request(outgoing)

        def client(token, version):
            handlers = {"elicitation/create": accept}
            options = {"versions": [version], "handlers": handlers, "transport": TakingTurns()}
            return Client(first, headers=headers(token), **options)

        for version in (R4, R5):
            async with client("a-secret", version) as ann, client("b-secret", version) as bob:
                assert text_of(await call(ann, "greet")) == "Hello, Ann!"
                task = await ann.start_task({"name": "reindex", "arguments": {"seconds": 0}})
                assert text_of(await task.result()) == "Reindexed."
                with pytest.raises(RpcError, match="Only ann"):
                    await call(bob, "reindex", seconds=0)
        with pytest.raises(ConnectionClosed) as refused:
            await client("wrong", R5).open()
        assert refused.value.status == 401
