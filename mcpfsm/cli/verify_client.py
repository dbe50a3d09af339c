"""Search for legal behaviour of a server that breaks a client, and shrink it.

The command is run once for each ordering. It has to connect, do its usual work and exit with 0.
In it, {server} becomes the path of a stdio server that takes no arguments, and {url} a Streamable
HTTP endpoint. Any tool, prompt or resource is served; --result gives what the client needs of one.

Options can also be given under [tool.mcpfsm.verify-client] in pyproject.toml.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if it could not run or finish.
"""

import argparse
import json
import re
from functools import partial

from ..core.vocabulary import Json
from ..core.wire import encode
from .common import UsageError, require_extra
from .verify_options import add_search_options, complete_options
from .verify_run import run_and_report

EXAMPLES = """\
  mcpfsm verify-client --budget 20 -- python my_client.py {server}
  mcpfsm verify-client -- node my_client.js {url}
  mcpfsm verify-client --result 'tools/call search={"content":[]}' -- node my_client.js {url}
  mcpfsm verify-client --replay mcpfsm-findings -- node my_client.js {url}"""

# A URI may have an equals sign of its own.
_RESULT = re.compile(r"(.+?)\s*=\s*(\{.*)", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs="*", metavar="-- COMMAND", help="runs the client: has {server} or {url}")
    add(
        "--result",
        action="append",
        default=[],
        metavar="'METHOD [NAME]=JSON'",
        help="answer a method, or one tool, prompt or URI, with this; repeatable",
    )
    add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    require_extra("verify", "hypothesis", "h11")
    from ..verify import replay_client, verify_client

    given = [word for text in options.result for word in ("--result", text)]
    complete_options(options, "verify-client", add_arguments)
    if not options.command:
        raise UsageError("give a command, as in `mcpfsm verify-client -- node client.js {server}`")
    results = dict(map(_result, options.result))
    config = ["--config", options.config] if options.config else []
    return run_and_report(
        options,
        "verify-client",
        search=partial(verify_client, options.command, results=results),
        replay=partial(replay_client, options.command, results=results),
        target_words=[*config, *given, "--", *options.command],
    )


def _result(text: str) -> tuple[str, Json]:
    try:
        if match := _RESULT.fullmatch(text):
            result = json.loads(match[2])
            encode(result)
            return match[1], result
    except (ValueError, RecursionError):
        pass
    example = """'tools/list={"tools":[]}'"""
    raise UsageError(f"--result takes a method and a JSON object, as in {example}, not: {text}")
