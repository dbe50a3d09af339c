"""Search for a message ordering that breaks a server, and shrink it.

No tool is called unless it is named with --call. Name a slow one (0.2 to 1 s) to test
cancellation, progress and overlapping calls. Each named call is made hundreds of times.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if it could not run.
"""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.table import RULES
from ..core.violation import Level
from ..core.vocabulary import Json
from ..core.wire import encode, printable
from .common import (
    UsageError,
    add_judging_options,
    check_rule_ids,
    complain,
    exit_status,
    require_extra,
    seconds,
)

if TYPE_CHECKING:
    from ..verify import Finding, Report

EXAMPLES = """\
  mcpfsm verify -- node server.js
  mcpfsm verify --call 'sleep={"seconds":0.2}' --budget 20 -- mcpfsm serve
  mcpfsm verify --url http://127.0.0.1:8000/mcp --header 'Authorization: Bearer TOKEN'
  mcpfsm verify --replay mcpfsm-findings/hang.jsonl -- node server.js"""

#: In a pipe or a CI log, the seconds between two lines of progress.
_LOG_INTERVAL = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs="*", metavar="-- COMMAND", help="starts the server on stdio")
    add("--url", help="a Streamable HTTP endpoint, in place of a command")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="repeatable")
    add("--call", action="append", default=[], metavar="'NAME=JSON'", help="allow it; repeatable")
    add("--budget", type=seconds, default=60, metavar="SECONDS", help="to search (default: 60)")
    add("--timeout", type=seconds, default=5, metavar="SECONDS", help="for a reply (default: 5)")
    add("--jobs", type=int, default=1, metavar="N", help="connections at once (default: 1)")
    add("--seed", type=int, help="repeat the choices of an earlier run")
    add("--no-fixed-pass", action="store_true", help="go straight to random orderings")
    add("--replay", metavar="FILE", help="send a saved trace again, and do not search")
    add(
        "--output",
        default="mcpfsm-findings",
        metavar="FOLDER",
        help="for the findings' traces (default: mcpfsm-findings)",
    )
    add("--junit", metavar="FILE", help="also write a JUnit XML report")
    add_judging_options(parser)


def run(options: argparse.Namespace) -> int:
    require_extra("verify", "hypothesis", "httpx2")
    from ..verify.rules import PROBES
    from ..verify.text import junit, summary, tally

    _check_options(options)
    check_rule_ids(options.ignore, {*RULES, *PROBES})
    report = _verify(options)
    files = [options.replay or _save(finding, options.output) for finding in report.findings]
    if options.json:
        result = report.to_json()
        for stored, file in zip(result["findings"], files, strict=True):
            stored["file"] = file
        print(json.dumps(result, indent=2))
    else:
        for finding, file in zip(report.findings, files, strict=True):
            print(finding)
            if file and not options.replay:
                print(printable(f"    replay: {_replay_command(options, file)}"))
            print()
        print(
            f"Replayed {printable(options.replay)}. {tally(report)}"
            if options.replay
            else summary(report)
        )
    if options.junit:
        _write(options.junit, junit(report, Level(options.fail_on)))
    return exit_status((finding.level for finding in report.findings), options.fail_on)


def _check_options(options: argparse.Namespace) -> None:
    if bool(options.command) == (options.url is not None):
        raise UsageError("give either a command, as in `mcpfsm verify -- node server.js`, or --url")
    if options.header and not options.url:
        raise UsageError("--header needs --url")
    if options.jobs < 1:
        raise UsageError("--jobs is at least 1")
    if options.replay and options.call:
        raise UsageError("a replay makes only the calls in its trace, so it takes no --call")
    # Found now, these cannot cost a whole run.
    if options.junit and not Path(options.junit).absolute().parent.is_dir():
        raise UsageError(f"cannot write {options.junit}: there is no such folder")
    if Path(options.output).is_file():
        raise UsageError(f"--output is a folder, and {options.output} is a file")


def _verify(options: argparse.Namespace) -> Report:
    from hypothesis.configuration import set_hypothesis_home_dir

    from ..verify import VerifyError, replay, verify

    target = options.command or options.url
    shared = {
        "timeout": options.timeout,
        "headers": dict(map(_header, options.header)),
        "ignore": options.ignore,
    }
    calls = [_call(text) for text in options.call]
    progress = _Progress()
    # The server has a process group of its own, so it would outlive ours.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)  # Or it leaves its caches in the user's folder.
        try:
            if options.replay:
                return replay(target, options.replay, **shared)
            return verify(
                target,
                calls=calls,
                budget=options.budget,
                seed=options.seed,
                jobs=options.jobs,
                fixed_pass=not options.no_fixed_pass,
                on_progress=progress.show,
                **shared,
            )
        except VerifyError as error:
            raise UsageError(str(error)) from None
        except KeyboardInterrupt:
            progress.clear()
            for finding in progress.findings:
                complain(f"verify: found so far: {_save(finding, options.output) or finding.rule}")
            raise
        finally:
            progress.clear()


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


def _save(finding: Finding, folder: str) -> str | None:
    try:
        return str(finding.save(folder))
    except OSError as error:  # The report is still worth having.
        complain(f"verify: cannot save a trace in {folder}: {error.strerror}")
        return None


def _write(path: str, data: bytes) -> None:
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _replay_command(options: argparse.Namespace, file: str) -> str:
    words = ["mcpfsm", "verify", "--replay", file]
    if options.timeout != 5:
        words += ["--timeout", f"{options.timeout:g}"]
    for name, _ in map(_header, options.header):
        words += ["--header", f"{name}: ..."]  # Its value is often a secret.
    words += ["--url", options.url] if options.url else ["--", *options.command]
    return shlex.join(words)


class _Progress:
    """On stderr: one line that is rewritten on a terminal, and an occasional line elsewhere."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._is_terminal = sys.stderr.isatty()
        self._width = 0
        self._next_line_at = 0.0

    def show(self, report: Report) -> None:
        has_news, self.findings = report.findings != self.findings, report.findings
        found = ", ".join(dict.fromkeys(finding.rule for finding in report.findings)) or "nothing"
        line = (
            f"{report.seconds:.0f} s: {report.connections} connections, "
            f"{report.messages} messages, found {found}"
        )
        if not report.connections:
            line = f"{report.seconds:.0f} s: on the first connection"
        if self._is_terminal:
            line = line[: shutil.get_terminal_size().columns - 1]
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._width = len(line)
        elif has_news or report.seconds >= self._next_line_at:
            self._next_line_at = report.seconds + _LOG_INTERVAL
            print(line, file=sys.stderr)

    def clear(self) -> None:
        if self._width:
            print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)
            self._width = 0
