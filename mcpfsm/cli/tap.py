"""Stand in for a server's command in a host's configuration, and record the traffic.

Bytes, signals and the exit status pass through unchanged. Findings go to stderr, which hosts log.
If FILE holds an earlier recording, FILE.2, FILE.3, ... (before the suffix) is used.
"""

import argparse
import os
from contextlib import suppress

from ..monitor.record import Record
from ..system import exit_like_child
from ..trace.recorder import Recorder
from ..trace.tap import LiveJudge, tap
from .common import complain
from .findings import describe

EXAMPLES = """\
  mcpfsm tap -o /tmp/weather.jsonl -- node server.js
  mcpfsm check /tmp/weather.jsonl"""

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # As a shell has them.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the trace to write")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="the server's, after --")


def run(options: argparse.Namespace) -> int:
    def say(text: str) -> None:
        with suppress(OSError):  # Not even a closed stderr may take the connection down.
            complain(f"tap: {text}")

    def cannot_write(error: OSError) -> None:
        say(f"cannot write {options.output}: {error.strerror}. Carrying on without recording.")

    recorder = Recorder(os.path.expanduser(options.output), cannot_write)
    if recorder.path.name != os.path.basename(options.output):
        say(f"{options.output} has an earlier recording, so this one goes to {recorder.path}")
    judge = LiveJudge()

    def on_record(record: Record) -> None:
        recorder.write(record)
        for violation in judge.new_violations(record):
            say(describe(str(recorder.path), violation))

    try:
        status = tap(options.command, on_record)
    except OSError as error:
        say(f"cannot start {options.command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    finally:
        recorder.close()
    return exit_like_child(status)
