"""Each kind of server on each transport, natively and wrapped, all in this process."""

import asyncio
import contextlib
import functools
import socket
from contextlib import asynccontextmanager
from importlib.util import find_spec

import pytest

pytest.importorskip("mcp", reason="needs the extra sdk")

import anyio
import httpx2
import uvicorn
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.lowlevel import Server
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage

from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.server.stream import StreamDriver
from mcpfsm.sdk import wrap
from tests.sdk import servers

needs_fastmcp = pytest.mark.skipif(not find_spec("fastmcp"), reason="needs fastmcp")
KINDS = ["mcpserver", "lowlevel", pytest.param("fastmcp", marks=needs_fastmcp)]
KINDS_WITH_AUTH = ["mcpserver", pytest.param("fastmcp", marks=needs_fastmcp)]
ignoring_deprecations = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

TOKENS = {"ann": ["notes"], "bob": ["notes"], "eve": []}
AUTH = AuthSettings(
    issuer_url="http://localhost/issuer",
    resource_server_url="http://localhost/mcp",
    required_scopes=["notes"],
    validate_token_resource=False,
)


class Tokens:
    """Each token is its user's name."""

    async def verify_token(self, token):
        if token in TOKENS:
            return AccessToken(token=token, client_id="app", subject=token, scopes=TOKENS[token])
        return None


def in_loop(test):
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


async def accept(params):
    return {"action": "accept", "content": {"name": "Ann"}}


def call(client, tool, **arguments):
    return client.request("tools/call", {"name": tool, "arguments": arguments})


def build(kind, diary=None, *, auth=False):
    options = {}
    if auth and kind == "mcpserver":
        options = {"auth": AUTH, "token_verifier": Tokens()}
    elif auth and kind == "fastmcp":
        from fastmcp.server.auth import RemoteAuthProvider, TokenVerifier

        verifier = type("Verifier", (Tokens, TokenVerifier), {})(required_scopes=["notes"])
        options = {"auth": RemoteAuthProvider(verifier, [AUTH.issuer_url], "http://localhost")}
    return getattr(servers, kind)(servers.Diary() if diary is None else diary, **options)


def text_of(result):
    return result["content"][0]["text"]


def native_app(mcp):
    if isinstance(mcp, Server):
        return mcp.streamable_http_app(auth=AUTH, token_verifier=Tokens())
    return mcp.http_app() if hasattr(mcp, "http_app") else mcp.streamable_http_app()


def wrapped_app(mcp):
    options = {"auth": AUTH, "token_verifier": Tokens()} if isinstance(mcp, Server) else {}
    return HttpApp(wrap(mcp, **options))


@asynccontextmanager
async def listening(app):
    """The URL of `app`, on uvicorn in this loop."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="none"))
    server.capture_signals = contextlib.nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.002)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def over_http(app, headers):
    async with (
        listening(app) as url,
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


@asynccontextmanager
async def native_stream(mcp):
    """What the SDKs run on stdio, less the pipes."""
    lowlevel = getattr(mcp, "_lowlevel_server", None) or getattr(mcp, "_mcp_server", mcp)
    if hasattr(mcp, "_mcp_server"):
        from fastmcp.server.context import set_transport

        set_transport("stdio")
    options = lowlevel.create_initialization_options()
    async with create_client_server_memory_streams() as (for_client, for_server):
        serving = asyncio.create_task(lowlevel.run(*for_server, options))
        yield for_client
        await for_client[1].aclose()
        await serving


@asynccontextmanager
async def wrapped_stream(server):
    """What mcpfsm runs on stdio, less the pipes."""
    to_client, from_server = anyio.create_memory_object_stream(1000)
    to_server, from_client = anyio.create_memory_object_stream(1000)

    def write(data):
        for line in data.splitlines():
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
            with contextlib.suppress(anyio.BrokenResourceError):
                to_client.send_nowait(SessionMessage(message))

    async def read():
        async for each in from_client:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            driver.receive_bytes(text.encode() + b"\n")
        driver.receive_bytes(b"")

    server.has_one_client = True
    with to_client, from_server, to_server, from_client:
        async with server.running():
            driver = StreamDriver(server, write)
            serving = asyncio.gather(driver.serve(), read())
            yield from_server, to_server
            to_server.close()
            await serving
