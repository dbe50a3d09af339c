"""Search for a message ordering that breaks a server, and shrink it.

No tool is called unless it is named with --call, or allowed by --call-read-only. Name a slow one
(0.2 to 1 s) to test cancellation, progress and overlapping calls. Each is made hundreds of times.

Options can also be given under [tool.mcpfsm.verify] in pyproject.toml.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if it could not run or finish.
"""

import argparse
import json
from functools import partial

from ..core.vocabulary import Json
from ..core.wire import encode
from .common import UsageError, add_server_options, headers_in, require_extra, server_in
from .verify_options import add_search_options, complete_options
from .verify_run import run_and_report

EXAMPLES = """\
  mcpfsm verify -- node server.js
  mcpfsm verify --call 'sleep={"seconds":0.2}' --budget 20 -- mcpfsm serve
  mcpfsm verify --url http://127.0.0.1:8000/mcp --header 'Authorization: Bearer TOKEN'
  mcpfsm verify --baseline known.json --update-baseline -- node server.js
  mcpfsm verify --replay mcpfsm-findings -- node server.js"""

_OF_TARGET = "url", "header", "call", "call_read_only"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_options(parser)
    add = parser.add_argument
    add("--call", action="append", default=[], metavar="'NAME=JSON'", help="allow it; repeatable")
    add("--call-read-only", action="store_true", help="allow the tools marked readOnlyHint")
    add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    require_extra("verify", "hypothesis", "httpx2")
    from ..verify import replay, verify

    if options.replay and (options.call or options.call_read_only):
        raise UsageError("a replay makes only the calls in its trace, so it takes no --call")
    complete_options(options, "verify", add_arguments, of_target=_OF_TARGET)
    if options.call_read_only:
        require_extra("verify", "hypothesis_jsonschema")
    target = server_in(options)
    headers = {name.strip(): value.strip() for name, value in headers_in(options).items()}
    # A header's value is often a secret.
    words = [word for name in headers for word in ("--header", f"{name}: ...")]
    words += ["--url", options.url] if options.url else ["--", *options.command]
    allowed = {"calls": list(map(_call, options.call)), "call_read_only": options.call_read_only}
    return run_and_report(
        options,
        "verify",
        search=partial(verify, target, headers=headers, **allowed),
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
