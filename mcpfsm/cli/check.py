"""Judge an mcpfsm trace, a log of Claude Desktop or VS Code, or Inspector's export.

Exits 0 if clean, 1 on a finding at or above --fail-on, and 2 if a file could not be judged.
"""

import argparse
import json

from ..core.table import RULES
from ..core.wire import printable
from ..trace import Report, check
from .common import (
    COULD_NOT_RUN,
    UsageError,
    add_judging_options,
    check_rule_ids,
    complain,
    exit_status,
)
from .files import records_in
from .findings import describe

EXAMPLES = """\
  mcpfsm check ~/Library/Logs/Claude/mcp-server-weather.log
  mcpfsm check --json --fail-on should --ignore client-info trace.jsonl"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="- is stdin")
    add_judging_options(parser)


def run(options: argparse.Namespace) -> int:
    check_rule_ids(options.ignore, RULES)
    reports: dict[str, Report] = {}
    errors = []
    for path in dict.fromkeys(options.files):
        try:
            report = reports[path] = check(records_in(path))
        except UsageError as error:  # The other files are still worth judging.
            complain(f"check: {error}")
            errors.append({"file": path, "message": str(error)})
            continue
        report.findings = [f for f in report.findings if f.violation.rule not in options.ignore]
        report.not_judged -= set(options.ignore)
        if not options.json:
            _print_report("<stdin>" if path == "-" else path, report)
    if options.json:
        print(json.dumps({**_as_json(reports), "errors": errors}, indent=2))
    levels = [f.violation.level for report in reports.values() for f in report.findings]
    return COULD_NOT_RUN if errors else exit_status(levels, options.fail_on)


def _as_json(reports: dict[str, Report]) -> dict[str, object]:
    return {
        "findings": [
            {**finding.to_json(), "file": path}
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
    for finding in report.findings:
        print(describe(path, finding.violation, finding.count, finding.server))
    for line, reason in report.unopened:
        print(printable(f"{path}:{line}: note: this connection never opened: {reason}."))
    counts = (
        _counted(len(report.findings), "finding"),
        _counted(report.messages, "message"),
        _counted(report.connections, "connection"),
    )
    print(printable("{}: {} in {} over {}".format(path, *counts)))
    if report.not_judged:
        print(
            f"    not judged, as the file shows too little: {', '.join(sorted(report.not_judged))}"
        )


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
