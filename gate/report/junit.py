"""An audit as JUnit XML: a failed or inconclusive rule is a failure, a waived one skipped, a failed audit an error."""

from xml.etree.ElementTree import Element, SubElement, tostring

from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES
from mfarm_gate.gate.text import printable


def to_junit(audit: Audit) -> str:
    if audit.verdict == "error":
        return error_junit(audit.subject, audit.reason)
    findings = audit.findings
    # Beside a block, what is not settled would bury the rules that failed.
    skipped = {"waived", "inconclusive"} if audit.verdict == "blocked" else {"waived"}
    failures = sum(finding.status not in {*ACCEPTABLE_STATUSES, *skipped} for finding in findings)
    suite = _suite(audit.subject, len(findings), failures=failures)
    suite.set("skipped", str(sum(finding.status in skipped for finding in findings)))
    for finding in findings:
        where = ".".join([audit.label(finding.key.benchmark), *finding.key[1:]])
        case = SubElement(suite, "testcase", classname=where, name=finding.rule)
        if finding.status in skipped:
            SubElement(case, "skipped", message=f"{finding.status}: {finding.message}")
        elif finding.status == "inconclusive":
            SubElement(case, "failure", type="inconclusive", message=f"inconclusive: {finding.message}")
        elif finding.status not in ACCEPTABLE_STATUSES:
            SubElement(case, "failure", message=finding.message)
        elif finding.status == "warn":
            SubElement(case, "system-out").text = f"Warning: {finding.message}"
    return _xml(suite)


def error_junit(subject: str, reason: str) -> str:
    suite = _suite(subject, 1, errors=1)
    SubElement(SubElement(suite, "testcase", classname="mfarm-gate", name="The audit runs"), "error", message=reason)
    return _xml(suite)


def _suite(name: str, tests: int, failures: int = 0, errors: int = 0) -> Element:
    return Element("testsuite", name=name, tests=str(tests), failures=str(failures), errors=str(errors))


def _xml(suite: Element) -> str:
    root = Element("testsuites")
    root.append(suite)
    # XML has no way to write some control characters, and ElementTree does not check.
    for element in root.iter():
        element.attrib = {name: printable(value) for name, value in element.attrib.items()}
        if element.text:
            element.text = printable(element.text)
    return tostring(root, encoding="unicode", xml_declaration=True)
