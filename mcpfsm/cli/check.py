"""Say how each connection in a host's log or a trace went, why it failed, and who broke a rule.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if a file could not be judged.
A connection that failed is a finding at the level `must`.
"""

import argparse
from collections.abc import Collection, Iterator
from pathlib import Path

from ..core.table import RULES
from ..core.wire import counted, printable
from ..monitor.note import Certainty
from ..monitor.rules import ALL_RULES
from ..trace import Report, check
from ..trace.formats import FORMATS
from ..trace.reader import NothingToJudge
from ..trace.rules import CONNECTION_RULES
from .common import (
    COULD_NOT_RUN,
    UsageError,
    add_judging_options,
    check_rule_ids,
    exit_status,
)
from .files import records_in
from .findings import describe, describe_outcome
from .output import complain, show, show_json

EXAMPLES = """\
  mcpfsm check ~/Library/Logs/Claude/mcp-server-weather.log
  mcpfsm check ~/Library/Logs/Claude
  mcpfsm check --json --fail-on should --ignore client-info trace.jsonl"""

_DOUBTS = {
    Certainty.LIKELY: "this is read from the log's wording, and not from messages",
    Certainty.POSSIBLE: "this is read from the wording alone, and nothing in the text names MCP",
}
_LOG_SUFFIXES = (".log", ".jsonl", ".json", ".txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file or a folder; - is stdin")
    parser.add_argument("--format", choices=list(FORMATS), help="default: guessed for each file")
    add_judging_options(parser)


def run(options: argparse.Namespace) -> int:
    check_rule_ids(options.ignore, {*ALL_RULES, *CONNECTION_RULES})
    reports: dict[str, Report] = {}
    skipped: list[str] = []
    errors = []
    for given in dict.fromkeys(options.files):
        for path, result in _judge(given, options):
            if isinstance(result, UsageError):  # The other files are still worth judging.
                complain(f"check: {result}")
                errors.append({"file": path, "message": str(result)})
            elif result is None:
                skipped.append(path)
            elif path not in reports:
                reports[path] = result
                if not options.json:
                    _print_report("<stdin>" if path == "-" else path, result)
    if options.json:
        show_json({**_as_json(reports), "skipped": skipped, "errors": errors})
    elif reports and len(reports) + len(skipped) > 1:
        passed_over = f"; skipped {counted(len(skipped), 'file')} with nothing of MCP"
        total = f"{counted(len(reports), 'file')}: {_totals(reports.values())}"
        show(f"in all, {total}{passed_over if skipped else ''}")
    levels = [f.violation.level for report in reports.values() for f in report.findings]
    return COULD_NOT_RUN if errors else exit_status(levels, options.fail_on)


def _judge(
    given: str, options: argparse.Namespace
) -> Iterator[tuple[str, Report | UsageError | None]]:
    """A folder holds other logs too, so there a file about something else gives `None`."""
    is_folder = given != "-" and Path(given).is_dir()
    has_log = False
    for path in _logs_below(Path(given)) if is_folder else [given]:
        result: Report | UsageError | None
        try:
            result = check(records_in(path, options.format), ignore=options.ignore)
        except UsageError as error:
            result = None if is_folder and isinstance(error.__cause__, NothingToJudge) else error
        if is_folder and isinstance(result, Report) and _never_names_mcp(result):
            result = None
        has_log |= result is not None
        yield path, result
    if not has_log:
        suffixes = ", ".join(_LOG_SUFFIXES)
        yield given, UsageError(f"no file in the directory {given} ({suffixes}) is a log of MCP")


def _never_names_mcp(report: Report) -> bool:
    return {outcome.certainty for outcome in report.outcomes} == {Certainty.POSSIBLE}


def _logs_below(folder: Path) -> list[str]:
    paths = folder.rglob("*")
    return sorted(str(p) for p in paths if p.suffix.lower() in _LOG_SUFFIXES and p.is_file())


def _as_json(reports: dict[str, Report]) -> dict[str, object]:
    outcomes = [outcome for report in reports.values() for outcome in report.outcomes]
    nobodys = {outcome.failure for outcome in outcomes if not outcome.is_side_known}
    return {
        "outcomes": [
            {**outcome.to_json(), "file": path}
            for path, report in reports.items()
            for outcome in report.outcomes
        ],
        "findings": [
            {**finding.to_json(), "file": path}
            | ({"by": "unknown"} if finding.violation in nobodys else {})
            for path, report in reports.items()
            for finding in report.findings
        ],
        "not_judged": sorted({rule for report in reports.values() for rule in report.not_judged}),
        "unopened": [
            {"file": path, "line": line, "message": reason}
            for path, report in reports.items()
            for line, reason in report.unopened
        ],
        "messages": sum(report.messages for report in reports.values()),
        "connections": sum(report.connections for report in reports.values()),
    }


def _print_report(path: str, report: Report) -> None:
    for outcome in report.outcomes:
        show(describe_outcome(path, outcome))
        if outcome.certainty in _DOUBTS:
            show(f"    {outcome.certainty}: {_DOUBTS[outcome.certainty]}")
    # A failure has been told above. A broken rule of the table is listed even if it caused one.
    told = {outcome.failure for outcome in report.outcomes}
    for finding in report.findings:
        if finding.violation not in told or finding.violation.rule in RULES:
            show(describe(path, finding.violation, finding.count, finding.server))
    show(printable(f"{path}: {_totals([report])}"))
    if report.not_judged:
        show(
            f"    not judged, as the file shows too little: {', '.join(sorted(report.not_judged))}"
        )


def _totals(reports: Collection[Report]) -> str:
    findings = counted(sum(len(report.findings) for report in reports), "finding")
    messages = counted(sum(report.messages for report in reports), "message")
    connections = counted(sum(report.connections for report in reports), "connection")
    failed = sum(each.count for report in reports for each in report.outcomes if each.failure)
    return f"{findings} in {messages} over {connections}" + (f", {failed} failed" if failed else "")
