"""From records to a short list of findings."""

import re
from collections.abc import Iterable

from attrs import Factory, define, evolve

from ..core.violation import Level, Violation
from ..core.vocabulary import Json
from .connections import Observed, observe_all
from .record import Record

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


def likeness(violation: Violation, server: str | None = None) -> _Key:
    """What the repeats of one fault have in common."""
    form = _PARTICULARS.sub("", violation.message)
    return server, violation.rule, violation.by, violation.level, form


def check(records: Iterable[Record]) -> Report:
    """Judge every connection. Memory grows only with the ids that an open connection has seen."""
    report = Report()
    settled: dict[_Key, Finding] = {}
    unsettled: dict[Observed, dict[_Key, Finding]] = {}
    for step in observe_all(records):
        connection = step.connection
        for violation in step.violations:
            _add(unsettled.setdefault(connection, {}), violation, connection.server or None)
        if step.record is None:
            report.messages += connection.messages
            report.connections += connection.messages > 0
            report.not_judged |= connection.observer.not_judged
            never_opened = connection.observer.state and not connection.observer.version
            if connection.setback and never_opened and len(report.unopened) < _MOST_UNOPENED:
                report.unopened.append(connection.setback)
            for key, finding in unsettled.pop(connection, {}).items():
                settled.setdefault(key, evolve(finding, count=0)).count += finding.count
    report.findings = sorted(settled.values(), key=lambda finding: finding.violation.line or 0)
    return report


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
