"""What `serve` and `proxy` share: the flags that choose a transport, and running on it."""

import argparse
import logging
import os
from typing import Any

from ..aio.errors import ConnectionClosed
from ..aio.server import stdio
from ..aio.server.base import BaseServer
from ..system import FAST_LOOP_MODULES
from ..system.streams import claim_standard_streams
from .common import UsageError, complain, require_extra, seconds

#: Each flag that is an option of `HttpApp`, and the name of that option.
_APP_OPTIONS = {
    "allow_host": "allowed_hosts",
    "allow_origin": "allowed_origins",
    "idle_timeout": "idle_timeout",
    "max_sessions": "max_sessions",
    "redis": "redis",
}


def add_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Returns the group of HTTP's flags."""
    parser.set_defaults(redis=None)
    parser.add_argument(
        "--tolerant", action="store_true", help="serve the harmless forms of misbehaviour"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each transition to stderr"
    )
    parser.add_argument("--trace", metavar="FILE", help="record the traffic, for mcpfsm check")
    http = parser.add_argument_group("Streamable HTTP")
    add = http.add_argument
    add("--http", type=port, metavar="PORT", help="serve /mcp there; 0 takes a free port")
    add("--host", metavar="ADDRESS", help="where to listen (default: 127.0.0.1)")
    add("--allow-host", action="append", metavar="NAME", help="a Host header to serve; repeatable")
    add("--allow-origin", action="append", metavar="ORIGIN", help="an Origin to serve; repeatable")
    add("--idle-timeout", type=seconds, metavar="SECONDS", help="of a session (default: 1800)")
    add("--max-sessions", type=count, metavar="N", help="then answer 503 (default: 100000)")
    return http


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def prepare(options: argparse.Namespace) -> None:
    _check_transport(options)
    if options.http is None:
        claim_standard_streams()  # Before the user's module can print.
    if options.verbose:
        logger = logging.getLogger("mcpfsm")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)
        logger.propagate = False


def serve(command: str, server: BaseServer, options: argparse.Namespace, **more: Any) -> None:
    """`more` are further options of `HttpApp`."""
    if options.tolerant:
        server.configure(tolerant=True)
    if options.http is None:
        _serve_stdio(server, options.trace)
    else:
        _serve_http(command, server, options, more)


def _check_transport(options: argparse.Namespace) -> None:
    for name in ("host", *_APP_OPTIONS):
        if options.http is None and getattr(options, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} needs --http PORT")
    if options.redis is not None:
        require_extra("redis", "redis")
    if options.http is not None:
        require_extra("http", "uvicorn", "httptools", *FAST_LOOP_MODULES)
    if options.trace is not None:
        folder = os.path.dirname(options.trace) or "."
        if os.path.isdir(options.trace or ".") or not os.path.isdir(folder):
            raise UsageError(f"cannot write a trace to {options.trace!r}")


def _serve_stdio(server: BaseServer, trace: str | None) -> None:
    if trace is None:
        stdio.run_on_stdio(server)
        return
    from ..aio.tracing import StreamTracer, open_recorder, recording_exit

    recorder = open_recorder(trace)
    tracer = StreamTracer(recorder, server.config.limits)
    with recording_exit(recorder):
        stdio.run_on_stdio(server, tracer)
        tracer.close()


def _serve_http(
    command: str, server: BaseServer, options: argparse.Namespace, more: dict[str, Any]
) -> None:
    from ..aio.http import HttpApp

    host = options.host or "127.0.0.1"
    given = {name: getattr(options, flag) for flag, name in _APP_OPTIONS.items()}
    settings = {name: value for name, value in given.items() if value is not None}
    if host not in ("0.0.0.0", "::"):
        settings.setdefault("allowed_hosts", []).append(f"[{host}]" if ":" in host else host)
    elif not options.allow_host:
        complain(f"{command}: only localhost is served. Name this machine with --allow-host")
    try:
        app = HttpApp(server, trace=options.trace, **settings, **more)
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        app.run(options.http, host)
    except ConnectionClosed:
        raise  # A start-up hook's, which is not about the port.
    except OSError as error:
        raise UsageError(f"cannot serve on {host}:{options.http}: {error}") from None
