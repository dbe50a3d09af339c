"""The `mcpfsm` command. Each subcommand is one module, imported only when it is the one run."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..system import is_broken_pipe
from .common import COULD_NOT_RUN, UsageError
from .output import complain, masking

__all__ = ["main"]

_KILLED_BY_SIGPIPE = 141  # As a shell reports it. Windows has no such signal to name.
_COMMANDS = {
    "serve": "run a server: the demo, or your own",
    "proxy": "put the lifecycle in front of any server",
    "inspect": "connect to a server and show what was negotiated",
    "tap": "record and check the traffic between a host and a server",
    "check": "judge a trace or a host's log",
    "diagram": "draw the state machine, or a trace as a sequence",
    "verify": "search for a message ordering that breaks a server",
    "verify-client": "search for a message ordering that breaks a client",
}


@masking()
def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="mcpfsm",
        description="The Model Context Protocol's lifecycle as one explicit state machine.",
        epilog="example: mcpfsm inspect -- mcpfsm serve",
    )
    parser.add_argument("--version", action="version", version=f"mcpfsm {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.description, command.epilog = module.__doc__, f"examples:\n{module.EXAMPLES}"
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    options = parser.parse_args(words or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a legacy code page, which lacks most of what a peer can say.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except UsageError as error:
        complain(f"{words[0]}: {error}")
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if not is_broken_pipe(error):
            raise
        # Python would try to flush stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return _KILLED_BY_SIGPIPE
    return status
