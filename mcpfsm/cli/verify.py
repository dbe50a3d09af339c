"""Search for a message ordering that breaks a server, and shrink it.

No tool is called unless it is named with --call. Name a slow one (0.2 to 1 s) to test
cancellation, progress and overlapping calls. Each named call is made hundreds of times.

Options can also be given under [tool.mcpfsm.verify] in pyproject.toml.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if it could not run.
"""

import argparse
import json
from functools import partial

from ..core.vocabulary import Json
from ..core.wire import encode
from .common import UsageError, require_extra
from .verify_options import add_search_options, complete_options
from .verify_run import run_and_report

EXAMPLES = """\
  mcpfsm verify -- node server.js
  mcpfsm verify --call 'sleep={"seconds":0.2}' --budget 20 -- mcpfsm serve
  mcpfsm verify --url http://127.0.0.1:8000/mcp --header 'Authorization: Bearer TOKEN'
  mcpfsm verify --baseline known.json --update-baseline -- node server.js
  mcpfsm verify --replay mcpfsm-findings -- node server.js"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs="*", metavar="-- COMMAND", help="starts the server on stdio")
    add("--url", help="a Streamable HTTP endpoint, in place of a command")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="repeatable")
    add("--call", action="append", default=[], metavar="'NAME=JSON'", help="allow it; repeatable")
    add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    require_extra("verify", "hypothesis", "httpx2")
    from ..verify import replay, verify

    if options.replay and options.call:
        raise UsageError("a replay makes only the calls in its trace, so it takes no --call")
    complete_options(options, "verify", add_arguments, of_target=("url", "header", "call"))
    if bool(options.command) == (options.url is not None):
        raise UsageError("give either a command, as in `mcpfsm verify -- node server.js`, or --url")
    if options.header and not options.url:
        raise UsageError("--header needs --url")
    target, headers = options.command or options.url, dict(map(_header, options.header))
    # A header's value is often a secret.
    words = [word for name in headers for word in ("--header", f"{name}: ...")]
    words += ["--url", options.url] if options.url else ["--", *options.command]
    return run_and_report(
        options,
        "verify",
        search=partial(verify, target, headers=headers, calls=list(map(_call, options.call))),
        replay=partial(replay, target, headers=headers),
        target_words=words,
    )


def _call(text: str) -> tuple[str, Json]:
    name, _, given = text.partition("=")
    try:
        arguments = json.loads(given or "{}")
        encode(arguments)
    except (ValueError, RecursionError):
        arguments = None
    if not name or not isinstance(arguments, dict):
        example = """'echo={"text":"hi"}'"""
        raise UsageError(f"--call takes a name and a JSON object, as in {example}, not: {text}")
    return name, arguments


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise UsageError("--header takes 'NAME: VALUE'")
    return name.strip(), value.strip()
