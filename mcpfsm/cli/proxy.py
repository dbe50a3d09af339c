"""Put the lifecycle in front of any MCP server, with no change to it.

Hosts of either era can use it, and neither side sees the other's mistakes. A server that dies is
started again. Its stderr, and any text on its stdout, go to stderr.
"""

import argparse
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..aio import ConnectionClosed, Proxy, TaskOptions
from ..core.vocabulary import VERSIONS
from ..http.headers import TOKEN
from ..system import fork_if_init
from ..system.environment import command_environment
from . import serving
from .common import (
    CLEAN,
    UsageError,
    add_server_options,
    headers_in,
    require_extra,
    seconds,
    server_in,
)

EXAMPLES = """\
  mcpfsm proxy -- node server.js
  mcpfsm proxy --url http://127.0.0.1:8000/mcp
  mcpfsm proxy --http 8000 -- node server.js"""

#: The flags that are options of `Proxy`.
_OPTIONS = ("share", "max_processes", "idle_timeout", "call_timeout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_options(parser)
    add = parser.add_argument
    add("--revision", choices=VERSIONS, help="speak only this revision to the server")
    add("--call-timeout", type=seconds, metavar="SECONDS", help="of a call (default: 3600)")
    add("--max-processes", type=serving.count, metavar="N", help="of the server (default: 64)")
    http = serving.add_arguments(parser)
    http.add_argument("--share", action="store_true", help="the server keeps nothing for a client")
    http.add_argument(
        "--redis", metavar="URL", dest="task_redis", help="remember tasks' owners after a restart"
    )
    http.add_argument(
        "--principal-header", metavar="NAME", help="the header in which a gateway names the caller"
    )


def run(options: argparse.Namespace) -> int:
    server, headers = server_in(options), headers_in(options)
    for name in ("share", "principal_header"):
        if options.http is None and getattr(options, name) not in (None, False):
            raise UsageError(f"--{name.replace('_', '-')} needs --http PORT")
    if options.task_redis is not None:
        if options.http is None:
            raise UsageError("--redis needs --http PORT")
        require_extra("redis", "redis")
    header = options.principal_header
    if header is not None and not TOKEN.fullmatch(header):
        raise UsageError(f"--principal-header takes the name of a header, not {header!r}")
    fork_if_init()
    serving.prepare(options)
    env = command_environment()
    given = {name: getattr(options, name) for name in _OPTIONS if getattr(options, name)}
    given["task_options"] = TaskOptions(redis=options.task_redis)
    versions = [options.revision] if options.revision else VERSIONS
    try:
        proxy = Proxy(server, headers=headers, env=env, server_versions=versions, **given)
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        serving.serve("proxy", proxy, options, principal=header and partial(_caller_in, header))
    except ConnectionClosed as error:
        # The server's stderr has been passed on already.
        cause = ConnectionClosed(error.reason, error.exit_status)
        raise UsageError(f"could not open a connection to the server: {cause}") from None
    return CLEAN


def _caller_in(header: str, scope: Mapping[str, Any]) -> str | None:
    """Of two values, one may be the caller's own, so neither counts."""
    values = [value for name, value in scope["headers"] if name == header.lower().encode()]
    return values[0].decode("latin-1") if len(values) == 1 else None
