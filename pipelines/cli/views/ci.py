"""An audit's outcome for a CI system: JUnit, and GitHub's summary, annotations and outputs. Never per-case rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from mfarm_gate.gate.errors import GateError, describe
from mfarm_gate.gate.explain.rules import name_of
from mfarm_gate.gate.files import require_writable, write_text
from mfarm_gate.gate.policy.finding import is_screened
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.report.markdown import to_markdown
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES
from mfarm_gate.gate.text import escape, printable
from mfarm_gate.pipelines.cli.views.github import (
    add_summary,
    annotate,
    commands_escaped,
    commands_stopped,
    set_outputs,
    stop_commands,
)

_LEVELS = {"fail": "error", "warn": "warning", "waived": "warning"}  # of GitHub's annotations


@dataclass(frozen=True)
class CiOutputs:
    """The CI outputs that one audit was asked for."""

    subject: str
    junit: Path | None
    github: bool

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Reports any exception to CI as an error, so that no earlier run's JUnit file is left standing."""
        if self.junit:
            require_writable(self.junit.parent)
            self.junit.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as log:
            log.enter_context(commands_stopped(self.github))
            try:
                yield
            except (Exception, KeyboardInterrupt) as error:
                log.close()
                self._report_failure(error)
                raise

    def _report_failure(self, error: BaseException) -> None:
        reason = describe(error)
        if self.junit:
            write_text(self.junit, error_junit(self.subject, reason))
        if self.github:
            if isinstance(error, GateError):
                error.private = ""
            annotate("error", "The audit did not run", reason)
            add_summary(f"**mfarm-gate: error.** {escape(reason)}")
            set_outputs({"verdict": "error", "reason": reason})
            stop_commands()  # the error is printed next, with users' names in it

    def report(self, outcome: Outcome) -> None:
        """Writes a finished audit's JUnit file, and GitHub's annotations, summary and outputs."""
        audit = outcome.audit
        if self.junit:
            write_text(self.junit, to_junit(audit))
        if not self.github:
            return
        if audit.verdict == "error":
            annotate("error", "The audit failed", audit.reason)
        if audit.verdict == "inconclusive":
            annotate("error", "The audit is inconclusive", audit.reason)
        for result in outcome.summary.results:
            finding = result.worst
            if level := _LEVELS.get(finding.status):
                waived = " is waived" if finding.status == "waived" else ""
                annotate(level, f"{result.name} ({finding.key}){waived}", finding.message)
        for note in audit.notes:
            annotate("warning", "Note", note)
        add_summary(f"### {escape(audit.subject)}\n\n{to_markdown(outcome.summary)}")
        outputs = {"verdict": audit.verdict, "reason": audit.reason, "run-id": audit.run_id or ""}
        for metric in ("mfarm", "fab"):
            worst = audit.worst(metric)
            outputs[metric] = "" if worst is None else str(worst)
        set_outputs(outputs)

    def plain_log(self, as_json: bool = False) -> AbstractContextManager[None]:
        """Stops GitHub from taking any line for a command, whatever a model or a group is named."""
        return commands_escaped() if self.github and as_json else commands_stopped(self.github)


def to_junit(audit: Audit) -> str:
    """Writes JUnit XML: a failed or inconclusive rule is a failure, a waived one skipped, a failed audit an error."""
    if audit.verdict == "error":
        return error_junit(audit.subject, audit.reason)
    findings = audit.all_findings
    # Beside a block, what is not settled would bury the rules that failed.
    skipped = {"waived", "inconclusive"} if audit.verdict == "blocked" else {"waived"}
    failures = sum(finding.status not in {*ACCEPTABLE_STATUSES, *skipped} for finding in findings)
    untested = audit.untested if audit.verdict == "inconclusive" else ()
    suite = _suite(audit.subject, len(findings) + len(untested), failures=failures + len(untested))
    suite.set("skipped", str(sum(finding.status in skipped for finding in findings)))
    proved = {(finding.key, name_of(finding)) for finding in findings if not is_screened(finding)}
    for finding in findings:
        where = ".".join([audit.label(finding.benchmark), *finding.key[1:]])
        case = SubElement(suite, "testcase", classname=where, name=name_of(finding))
        if finding.status in skipped:
            SubElement(case, "skipped", message=f"{finding.status}: {finding.message}")
        elif finding.status == "inconclusive":
            SubElement(case, "failure", type="inconclusive", message=f"inconclusive: {finding.message}")
        elif finding.status not in ACCEPTABLE_STATUSES:
            SubElement(case, "failure", message=finding.message)
        elif finding.status == "warn":
            SubElement(case, "system-out").text = f"Warning: {finding.message}"
        elif is_screened(finding) and (finding.key, name_of(finding)) in proved:
            SubElement(case, "system-out").text = "The small groups were only screened, which stopped nothing."
        elif is_screened(finding):
            SubElement(case, "system-out").text = "The screen stopped nothing, which is no proof of equality."
    for benchmark in untested:
        case = SubElement(suite, "testcase", classname=audit.label(benchmark), name="Some groups are tested")
        SubElement(case, "failure", type="inconclusive", message=f"inconclusive: {audit.reason}")
    return _xml(suite)


def error_junit(subject: str, reason: str) -> str:
    """Writes JUnit XML for an audit that reached no verdict."""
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
