"""Running a verification from the command line, whichever side is tested, and writing it up.

`mcpfsm.verify` is imported inside the functions, since `--help` has to work without its extra.
"""

from __future__ import annotations

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.violation import Level
from ..core.wire import counted, printable
from ..system import join_command, stop_signals
from .common import CLEAN, FOUND, UsageError, check_rule_ids, complain
from .files import write
from .output import safe, show, show_json
from .pictures import FORMAT_OF_SUFFIX, drawn
from .verify_options import DEFAULTS

if TYPE_CHECKING:
    from ..verify import Finding, Report

#: In a pipe or a CI log, the seconds between two lines of progress.
_LOG_INTERVAL = 30
#: Loading Hypothesis and the verifier, which happens after this, comes out of the budget too.
_STARTED = time.monotonic()


def run_and_report(
    options: argparse.Namespace,
    command: str,
    *,
    search: Callable[..., Report],
    replay: Callable[..., Report],
    target_words: Sequence[str],
) -> int:
    """Call `search(**options)` or `replay(trace, **options)`, report, and return the exit status.

    `options` have been through `complete_options`. `target_words` end a command that replays.
    """
    from ..monitor.rules import ALL_RULES
    from ..verify import VerifyError

    check_rule_ids([*options.ignore, *options.levels], ALL_RULES)
    if options.diagram:  # With a wrong name, or without Graphviz, fail now and not after the run.
        drawn(lambda format: "digraph {}", _diagram_format(options.diagram))
    progress, status = _Progress(), None
    # The peer has a process group of its own, so it would outlive ours.
    for number in stop_signals():
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        report = _run(options, search, replay, progress.show)
    except VerifyError as error:
        raise UsageError(str(error)) from None
    except SystemExit as stop:
        if progress.report is None:
            raise
        report, status = progress.report, int(stop.code or 0)
    finally:
        progress.clear()
    _print(report, options, command, target_words)
    _write_files(report, options, is_whole=status is None)
    if report.failing(options.fail_on, strict=options.strict) and not options.update_baseline:
        return status or FOUND
    if report.cut_short and not status:
        raise UsageError(f"no verdict, as the run was cut short: {report.cut_short}")
    return status or CLEAN


def _run(
    options: argparse.Namespace,
    search: Callable[..., Report],
    replay: Callable[..., Report],
    on_progress: Callable[[Report], None],
) -> Report:
    from hypothesis.configuration import set_hypothesis_home_dir

    shared = {
        "timeout": options.timeout,
        "ignore": options.ignore,
        "baseline": _baseline_to_read(options),
        "levels": options.levels,
        "on_progress": on_progress,
    }
    if options.replay:
        return replay(options.replay, repeat=options.repeat, **shared)
    if budget := options.budget:
        budget = min(budget, max(1.0, budget - min(time.monotonic() - _STARTED, budget / 4)))
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)  # Or it leaves its caches in the user's folder.
        return search(
            budget=budget,
            seed=options.seed,
            jobs=options.jobs,
            fixed_pass=not options.no_fixed_pass,
            **shared,
        )


def _baseline_to_read(options: argparse.Namespace) -> str | None:
    is_new = options.update_baseline and not Path(options.baseline).exists()
    return None if is_new else options.baseline


def _print(
    report: Report, options: argparse.Namespace, command: str, target_words: Sequence[str]
) -> None:
    files = [each.file or _save(each, options.output, command) for each in report.findings]
    if options.json:
        result = report.to_json()
        for stored, file in zip(result["findings"], files, strict=True):
            stored["file"] = file
        show_json(result)
        return
    timeout = (
        [] if options.timeout == DEFAULTS["timeout"] else ["--timeout", f"{options.timeout:g}"]
    )
    failing = report.failing(options.fail_on, strict=options.strict)
    for finding, file in zip(report.findings, files, strict=True):
        if options.verbose or finding in failing:
            strict = ["--strict"] * bool(finding.sdks)
            words = ["mcpfsm", command, "--replay", file or "", *strict, *timeout, *target_words]
            show(str(finding))
            if file:
                show(printable(f"    replay: {join_command(words)}"))
            show()
        else:
            show(finding._headline)
    if len(failing) < len(report.findings) and not options.verbose:
        show("(--verbose shows these in full)\n")
    if options.replay:
        connections = counted(report.connections, "connection")
        show(f"Replayed {printable(options.replay)} over {connections}.")
    show(report._tally() if options.replay else report.summary(verbose=options.verbose))


def _save(finding: Finding, folder: str, command: str) -> str | None:
    try:
        return str(finding.save(folder))
    except OSError as error:  # The report is still worth having.
        complain(f"{command}: cannot save a trace in {folder}: {error.strerror}")
        return None


def _write_files(report: Report, options: argparse.Namespace, *, is_whole: bool) -> None:
    from ..verify.reports.baseline import baseline_text, read_entries
    from ..verify.reports.junit import junit

    if options.junit:
        write(options.junit, junit(report, Level(options.fail_on), safe, strict=options.strict))
    if options.update_baseline and not is_whole:
        complain(f"{options.baseline} was not updated, as the run was interrupted")
    elif options.update_baseline:
        earlier = read_entries(options.baseline) if _baseline_to_read(options) else {}
        write(options.baseline, baseline_text(report, earlier).encode())
    if options.diagram:
        write(options.diagram, drawn(report.diagram, _diagram_format(options.diagram)))
    if options.html:
        write(options.html, report.to_html(mask=safe).encode())


def _diagram_format(path: str) -> str:
    format = FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
    if format is None:
        raise UsageError("--diagram takes a file that ends in .mmd, .dot, .svg, .png or .html")
    return format


class _Progress:
    """On stderr: one line that is rewritten on a terminal, and an occasional line elsewhere."""

    def __init__(self) -> None:
        self.report: Report | None = None
        self._is_terminal = sys.stderr.isatty()
        self._width = 0
        self._next_line_at = float(_LOG_INTERVAL)

    def show(self, report: Report) -> None:
        self.report = report
        found = ", ".join(dict.fromkeys(finding.rule for finding in report.findings)) or "nothing"
        line = (
            f"{report.seconds:.0f} s: {counted(report.connections, 'connection')}, "
            f"{counted(report.messages, 'message')}, found {found}"
        )
        if not report.connections:
            line = f"{report.seconds:.0f} s: on the first connection"
        if self._is_terminal:
            line = line[: shutil.get_terminal_size().columns - 1]
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._width = len(line)
        elif report.seconds >= self._next_line_at:
            self._next_line_at = report.seconds + _LOG_INTERVAL
            print(line, file=sys.stderr)

    def clear(self) -> None:
        if self._width:
            print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)
            self._width = 0
