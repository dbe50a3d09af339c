"""A report as JUnit XML, which CI systems show as a list of tests."""

from collections.abc import Callable
from xml.etree import ElementTree

from ...core.violation import Level
from ...core.wire import printable
from .report import Report


def junit(report: Report, fail_on: Level, mask: Callable[[str], str] = str) -> bytes:
    """One test case for each rule. A finding that fails nothing is the case's output."""
    suite = ElementTree.Element("testsuite", name="mcpfsm verify", time=f"{report.seconds:.2f}")
    new = [each for finding in report.findings for each in (finding, *finding.related)]
    for rule in sorted({*report.judged, *report.not_judged, *(each.rule for each in new)}):
        case = ElementTree.SubElement(suite, "testcase", classname="mcpfsm.verify", name=rule)
        findings = [each for each in (*new, *report.known) if each.rule == rule]
        failing = [each for each in new if each.rule == rule and each.level.rank >= fail_on.rank]
        if failing:
            message, level = printable(mask(failing[0].message)), failing[0].level.value
            detail = ElementTree.SubElement(case, "failure", message=message, type=level)
        elif findings:
            detail = ElementTree.SubElement(case, "system-out")
        elif rule in report.not_judged:
            detail = ElementTree.SubElement(case, "skipped", message=mask(report.not_judged[rule]))
        else:
            continue
        detail.text = mask("\n\n".join(map(str, findings)))
    for name, path in (("tests", "*"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(name, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document
