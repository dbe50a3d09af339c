"""A report as a person, or a CI system, reads it. Whatever a server said stays plain text."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from ..core.table import EDGES
from ..core.violation import Level
from ..core.vocabulary import META_CLIENT_INFO, META_SERVER_INFO, Json
from ..core.wire import printable

if TYPE_CHECKING:
    from .report import Finding, Report

_WIDTH, _LINE_CHARACTERS, _RECORDS, _STDERR_LINES = 100, 200, 24, 12
#: The same in every message, and never the point.
_BOILERPLATE = ("jsonrpc", "clientInfo", META_CLIENT_INFO, META_SERVER_INFO)
_PACES = {
    "joined": "in the same write",
    "hurried": "without waiting",
    "midway": "midway through the call",
    "settled": "once all was answered",
}


def describe_finding(finding: Finding) -> str:
    mark = " (intermittent)" if finding.intermittent else ""
    lines = [f"{finding.level} [{finding.rule}]{mark}: {finding.message}"]
    if finding.provoked_by:
        lines.append(f"    only advice, as the client erred first: {finding.provoked_by}")
    if finding.fix:
        lines.append(f"    fix: {finding.fix}")
    if finding.section:
        lines.append(f"    spec: https://modelcontextprotocol.io/{finding.section}")
    records = [record for record in finding.trace if "from" in record]
    if len(records) > _RECORDS:
        lines.append(f"      ... {len(records) - _RECORDS} earlier records")
    lines += [f"      {_describe_record(record)}" for record in records[-_RECORDS:]]
    lines += [f"    stderr: {line}" for line in finding.stderr.splitlines()[-_STDERR_LINES:]]
    return "\n".join(map(printable, lines))


def _describe_record(record: Json) -> str:
    if record.get("eof"):
        body = "(end of input)" if record["from"] == "client" else "(end of output)"
    else:
        body = json.dumps(_trimmed(record.get("message", record.get("raw"))), ensure_ascii=False)
        body = body.replace("io.modelcontextprotocol/", "io/")
    if len(body) > _LINE_CHARACTERS:
        body = body[: _LINE_CHARACTERS - 3] + "..."
    notes = [
        _PACES.get(record.get("pace", "")),
        record.get("split") and "in two writes",
        record.get("twist"),
        record.get("status") and f"HTTP {record['status']}",
    ]
    how = ", ".join(filter(None, notes))
    return f"{'->' if record['from'] == 'client' else '<-'} {body}{f'  ({how})' if how else ''}"


def _trimmed(value: Any, depth: int = 3) -> Any:
    if isinstance(value, list) and depth:
        return [_trimmed(item, depth - 1) for item in value]
    if isinstance(value, dict) and depth:
        return {k: _trimmed(v, depth - 1) for k, v in value.items() if k not in _BOILERPLATE}
    return value


def tally(report: Report) -> str:
    counts = Counter(finding.level for finding in report.findings)
    found = ", ".join(f"{counts[level]} {level}" for level in reversed(Level) if counts[level])
    return f"Findings: {found or 'none'}."


def summary(report: Report) -> str:
    seed = "" if report.seed is None else f", seed {report.seed}"
    lines = [
        f"{report.server or 'The server'} speaks {', '.join(report.versions)}.",
        f"Covered: {report.messages} messages over {report.connections} connections in "
        f"{report.seconds:.0f} s{seed}; {report.edges} of {len(EDGES)} edges, "
        f"{report.pairs} pairs of moves, {len(report.judged)} rules.",
        *_not_judged(report),
        *([f"Cut short: {report.cut_short}"] if report.cut_short else []),
        tally(report),
    ]
    return "\n".join(
        textwrap.fill(printable(line), _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
        for line in lines
    )


def _not_judged(report: Report) -> Iterator[str]:
    for reason in dict.fromkeys(report.not_judged.values()):
        rules = [rule for rule, why in report.not_judged.items() if why == reason]
        yield f"Not judged, {reason}: {', '.join(rules)}."


def junit(report: Report, fail_on: Level) -> bytes:
    """One test case for each rule. A finding below `fail_on` is output, and no failure."""
    suite = ElementTree.Element("testsuite", name="mcpfsm verify", time=f"{report.seconds:.2f}")
    for rule in sorted({*report.judged, *report.not_judged, *(f.rule for f in report.findings)}):
        case = ElementTree.SubElement(suite, "testcase", classname="mcpfsm.verify", name=rule)
        findings = [finding for finding in report.findings if finding.rule == rule]
        if findings and findings[0].level.rank >= fail_on.rank:
            first = findings[0]
            message, level = printable(first.message), first.level.value
            detail = ElementTree.SubElement(case, "failure", message=message, type=level)
        elif findings:
            detail = ElementTree.SubElement(case, "system-out")
        elif rule in report.not_judged:
            detail = ElementTree.SubElement(case, "skipped", message=report.not_judged[rule])
        else:
            continue
        detail.text = "\n\n".join(map(str, findings))
    for name, path in (("tests", "*"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(name, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document
