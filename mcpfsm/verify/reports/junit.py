"""A report as JUnit XML, which CI systems show as a list of tests."""

from collections.abc import Callable
from xml.etree import ElementTree

from attrs import evolve

from ...core.violation import Level
from ...core.wire import printable
from .report import Report


def junit(report: Report, fail_on: Level, mask: Callable[[str], str], *, strict: bool) -> bytes:
    """One test case for each rule. A finding that fails nothing is the case's output."""
    suite = ElementTree.Element("testsuite", name="mcpfsm verify", time=f"{report.seconds:.2f}")
    new = [
        each for first in report.findings for each in (evolve(first, related=()), *first.related)
    ]
    skipped = {**report.not_judged, **report.not_applicable}
    for rule in sorted({*report.judged, *skipped, *(each.rule for each in new)}):
        case = ElementTree.SubElement(suite, "testcase", classname="mcpfsm.verify", name=rule)
        findings = [each for each in (*new, *report.known) if each.rule == rule]
        failing = [each for each in new if each.rule == rule and each.fails(fail_on, strict=strict)]
        if failing:
            message, level = printable(mask(failing[0].message)), failing[0].level.value
            detail = ElementTree.SubElement(case, "failure", message=message, type=level)
        elif findings:
            detail = ElementTree.SubElement(case, "system-out")
        elif rule in skipped:
            detail = ElementTree.SubElement(case, "skipped", message=mask(skipped[rule]))
        else:
            continue
        detail.text = mask("\n\n".join(map(str, findings)))
    if report.cut_short:
        case = ElementTree.SubElement(suite, "testcase", classname="mcpfsm.verify", name="the run")
        ElementTree.SubElement(case, "error", message=printable(mask(report.cut_short)))
    counts = {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for name, path in counts.items():
        suite.set(name, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document
