"""Connect to a server and show what was negotiated, and which methods that allows.

It calls none of them, so a server may still refuse one that it has declared.
"""

import argparse
import asyncio
import json
import signal

from ..aio import Client, ConnectionClosed
from ..core.methods import METHODS
from ..core.violation import Violation
from ..core.vocabulary import SERVER, VERSIONS, Json
from ..core.wire import printable
from ..system import on_stop_signal
from ..system.environment import command_environment
from .common import (
    CLEAN,
    UsageError,
    add_server_options,
    headers_in,
    seconds,
    server_in,
)
from .output import complain, safe, show, show_json

EXAMPLES = """\
  mcpfsm inspect -- node server.js
  mcpfsm inspect --json --revision 2025-06-18 -- mcpfsm serve
  mcpfsm inspect --url https://example.com/mcp --header 'Authorization: Bearer TOKEN'"""

_CALLABLE = [
    name
    for name, method in METHODS.items()
    if method.sender is not SERVER
    and name != "initialize"
    and not name.startswith("notifications/")
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--revision", choices=VERSIONS, help="speak this revision only")
    parser.add_argument(
        "--timeout", type=seconds, default=60, help="seconds to wait for an answer (default: 60)"
    )


def run(options: argparse.Namespace) -> int:
    server, headers = server_in(options), headers_in(options)
    mistakes: dict[str, Violation] = {}
    try:
        client = Client(
            server,
            headers=headers,
            env=command_environment(),
            versions=[options.revision] if options.revision else VERSIONS,
            request_timeout=options.timeout,
            on_violation=lambda violation: mistakes.setdefault(violation.rule, violation),
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        report = asyncio.run(_inspect(client))
    except ConnectionClosed as error:
        raise UsageError(f"could not open the connection: {error}") from None
    except asyncio.CancelledError as stopped:
        return 128 + signal.Signals[str(stopped) or "SIGINT"]
    finally:
        for mistake in mistakes.values():
            complain(f"inspect: {mistake.level} [{mistake.rule}] server: {mistake.message}")
    if options.json:
        show_json(report)
    else:
        show(_as_text(report))
    return CLEAN


async def _inspect(client: Client) -> Json:
    task = asyncio.current_task()
    assert task is not None
    # So that the server is stopped first. The signal's name becomes the cancellation's message.
    on_stop_signal(asyncio.get_running_loop(), task.cancel)
    async with client:
        agreement = client.agreement
        reasons = {method: client.why_not(method) for method in _CALLABLE}
    return {
        "version": agreement.version,
        "server": agreement.server_info,
        "instructions": agreement.instructions,
        "capabilities": agreement.server_capabilities,
        "safe": [method for method, reason in reasons.items() if reason is None],
        "refused": {method: reason for method, reason in reasons.items() if reason},
    }


def _as_text(report: Json) -> str:
    server = report["server"]
    lines = [
        f"server:       {server.get('name', '(no name given)')} {server.get('version', '')}",
        f"version:      {report['version']}",
        f"capabilities: {json.dumps(report['capabilities'])}",
    ]
    if report["instructions"]:
        text = safe(str(report["instructions"]))
        lines.append(f"instructions: {text[:200]}{'...' if len(text) > 200 else ''}")
    lines += [
        "allowed by the negotiation (not tried):",
        *(f"  {method}" for method in report["safe"]),
    ]
    lines += ["not allowed:", *(f"  {reason}" for reason in report["refused"].values())]
    return "\n".join(map(printable, lines))
