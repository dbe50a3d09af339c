"""From records to the outcome of each connection, and a short list of findings."""

import re
from collections.abc import Collection, Iterable

from attrs import Factory, define, evolve

from ..core.violation import Level, Violation
from ..core.vocabulary import Json
from ..monitor.record import Record
from .connections import Observed, observe_all
from .diagnosis import Outcome

_PARTICULARS = re.compile(r'"(?:\\.|[^"\\])*"|-?\d[\d.e+-]*')
_MOST_UNOPENED = 20
_Key = tuple[str | None, str, str, str, str]


@define
class Finding:
    """The first of `count` violations that differ only in ids, names and values."""

    violation: Violation
    count: int = 1
    #: The server's name in a host's log.
    server: str | None = None

    def to_json(self) -> Json:
        first = self.violation
        return {
            "rule": first.rule,
            "level": first.level.value,
            "by": first.by.value,
            "message": first.message,
            "line": first.line,
            "fix": first.fix,
            "section": first.section,
            "count": self.count,
            "server": self.server,
        }


@define
class Report:
    findings: list[Finding] = Factory(list)
    #: The rules that the file did not show enough to judge, at least once.
    not_judged: set[str] = Factory(set)
    #: The first connections that never opened, as line and reason. That need be nobody's fault.
    unopened: list[tuple[int | None, str]] = Factory(list)
    messages: int = 0
    connections: int = 0
    #: How each connection went. Those of one server that went alike are counted as one.
    outcomes: list[Outcome] = Factory(list)


def likeness(violation: Violation, server: str | None = None) -> _Key:
    """What the repeats of one fault have in common."""
    form = _PARTICULARS.sub("", violation.message)
    return server, violation.rule, violation.by, violation.level, form


def check(records: Iterable[Record], *, ignore: Collection[str] = ()) -> Report:
    """Judge every connection. Memory grows only with the ids that an open connection has seen."""
    report = Report()
    outcomes: dict[tuple[str | None, str], Outcome] = {}
    settled: dict[_Key, Finding] = {}
    unsettled: dict[Observed, dict[_Key, Finding]] = {}
    for step in observe_all(records, ignore):
        connection, server = step.connection, step.connection.server or None
        for violation in step.violations:
            if violation.rule not in ignore:
                _add(unsettled.setdefault(connection, {}), violation, server)
        if step.record is not None:
            continue
        findings = unsettled.pop(connection, {})
        if step.outcome or connection.monitor.run.setup:
            report.messages += connection.messages
            report.connections += 1
            report.not_judged |= connection.observer.not_judged
        if outcome := step.outcome:
            _note_unopened(report, connection, outcome)
            alike = server, re.sub(r"\(id [^)]*\)|\d+ ?m?s\b|line \d+", "", outcome.summary)
            first = outcomes.get(alike)
            outcomes[alike] = evolve(first, count=first.count + 1) if first else outcome
            failure = outcome.failure
            if failure and failure.rule not in ignore and not _is_reported(failure, findings):
                findings[likeness(failure, server)] = Finding(failure, server=server)
        for key, finding in findings.items():
            settled.setdefault(key, evolve(finding, count=0)).count += finding.count
    report.not_judged.difference_update(ignore)
    report.findings = sorted(settled.values(), key=lambda finding: finding.violation.line or 0)
    report.outcomes = sorted(outcomes.values(), key=lambda outcome: outcome.line or 0)
    return report


def _note_unopened(report: Report, connection: Observed, outcome: Outcome) -> None:
    observer, history = connection.observer, connection.history
    if connection.opening_problem and observer.state and not observer.version:
        unopened = None if connection.is_one_sided else connection.opening_problem
    elif outcome.failure and not history.has_opened:
        unopened = outcome.line, outcome.failure.message.removesuffix(".")
    else:
        unopened = None
    if unopened and len(report.unopened) < _MOST_UNOPENED:
        report.unopened.append(unopened)


def _is_reported(failure: Violation, findings: dict[_Key, Finding]) -> bool:
    """Whether the line at which the connection failed has a finding as grave already."""
    return any(
        (finding.violation.line, finding.violation.level) == (failure.line, Level.MUST)
        for finding in findings.values()
    )


def _add(findings: dict[_Key, Finding], violation: Violation, server: str | None) -> None:
    key = likeness(violation, server)
    if key in findings:
        findings[key].count += 1
        return
    # The end of a connection can prove that what was only advice had been a breach after all.
    advised = {
        earlier_key: earlier.violation.line
        for earlier_key, earlier in findings.items()
        if (earlier.violation.rule, earlier.violation.level) == (violation.rule, Level.ADVICE)
    }
    if violation.level is not Level.ADVICE and violation.line in advised.values():
        for earlier_key in advised:
            del findings[earlier_key]
    findings[key] = Finding(violation, server=server)
