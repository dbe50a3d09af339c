"""Run an MCP server on stdio or HTTP: the demo, or a server of your own.

Yours is an mcpfsm.aio.Server, the official SDK's MCPServer or low-level Server, or a FastMCP.

The demo has the tools echo(text), sleep(seconds) and greet().

If a handler has rerun=True, processes that serve the same clients need the same key to sign
requestState. Put one of 16 characters or more in the environment variable MCPFSM_STATE_KEY.
"""

import argparse
import os
from typing import cast

from attrs import evolve

from ..aio.server.base import BaseServer
from ..aio.server.foreign import is_sdk_server, wrap_if_sdk_server
from . import serving
from .common import CLEAN, UsageError, complain
from .loading import find

EXAMPLES = """\
  mcpfsm serve -v
  mcpfsm serve examples/mcp_core.py:server --tolerant
  mcpfsm serve app.py:mcp --http 8000
  mcpfsm serve --http 8000 --trace traffic.jsonl
  mcpfsm serve --http 8000 --host 0.0.0.0 --allow-host mcp.example.com --redis redis://cache"""

_STATE_KEY = "MCPFSM_STATE_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default="mcpfsm.aio.demo:server",
        metavar="MODULE:NAME",
        help="or FILE.py:NAME. NAME defaults to 'server'",
    )
    http = serving.add_arguments(parser)
    http.add_argument("--redis", metavar="URL", help="share sessions with other workers")


def run(options: argparse.Namespace) -> int:
    serving.prepare(options)
    server = _load_server(options.target)
    try:
        _ = server.config
    except ValueError as error:
        raise UsageError(f"{options.target}: {error}") from None
    if _STATE_KEY in os.environ:
        key = os.fsencode(os.environ[_STATE_KEY])
        if len(key) < 16:
            raise UsageError(f"{_STATE_KEY} needs 16 characters or more")
        server.signer = evolve(server.signer, key=key)
    if options.redis is not None and server.rerun_methods and _STATE_KEY not in os.environ:
        complain(f"serve: workers need one key for requestState. Set {_STATE_KEY}, or state_key")
    serving.serve("serve", server, options)
    return CLEAN


def _load_server(target: str) -> BaseServer:
    """A `Server`, or an SDK's server, which is wrapped."""

    def is_server(value: object) -> bool:
        return isinstance(value, BaseServer) or is_sdk_server(value)

    found = cast(BaseServer, find(target, is_server, "server", "mcpfsm.aio.Server"))
    try:
        return wrap_if_sdk_server(found)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{target}: {error}") from None
