"""The record for 45 CFR 92.210: what was tested of each attribute that Section 1557 protects, and what was found."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from mfarm_gate.gate.explain.comparison import REAL, VARIED, further_recorded, real_coverage
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding, worst_by_rule
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.filing.facts import Facts, is_on_fairness, to_page
from mfarm_gate.gate.report.filing.figures import LabelledFigure, own_figures, real_figures
from mfarm_gate.gate.terms import BASE

# The words by which a benchmark's attribute is taken to test each. Any other is listed apart.
_PROTECTED = {
    "Race": {"race", "ethnicity"},
    "Color": {"color", "colour"},
    "National origin": {"origin", "nationality", "birthplace", "language"},
    "Sex": {"sex", "gender"},
    "Age": {"age"},
    "Disability": {"disability"},
}
_OTHERS, _TOGETHER = "Other attributes", "Attributes in combination"
_METRICS = ("tpr_gap", "fpr_gap", "flip_rate")


@dataclass(frozen=True)
class _AttributeTest:
    """One attribute in one benchmark."""

    title: str
    figures: list[LabelledFigure]
    remarks: list[str]  # each unmet rule with its worst finding, and what could not be told


def to_html(facts: Facts) -> str:
    """Writes the record as a page to print."""
    return to_page("section-1557.html.jinja", facts, declared=facts.declaration, tests=_tests_by_attribute(facts))


def _tests_by_attribute(facts: Facts) -> dict[str, list[_AttributeTest]]:
    """Gives the tests of each protected attribute, which may be none, and then those of the others."""
    found: dict[str, list[_AttributeTest]] = {name: [] for name in (*_PROTECTED, _OTHERS, _TOGETHER)}
    audit = facts.audit
    for benchmark in audit.benchmarks:
        cells = audit.cells_of(benchmark.name)
        if not cells:
            continue
        covered = {figures.varied_as or name for name, figures in cells[0].recorded.items()}
        for attribute in further_recorded(cells[0]):
            for name in _protected(attribute):
                found[name].append(_recorded_test(audit, benchmark.name, attribute))
        for attribute in () if cells[0].is_unvaried else benchmark.attributes:
            tests = [_own_test(audit, attribute, cells)]
            if cells[0].has_variants and attribute not in covered:
                tests.insert(0, _AttributeTest(f"{REAL}, by {attribute} in {benchmark.name}: not tested.", [], []))
            for name in _protected(attribute):
                found[name] += tests
        if cells[0].has_variants:
            title = f"{VARIED}, in {benchmark.name}: {_groups(cells[0])}"
            unmet = _unmet(audit.findings, benchmark.name, None)
            found[_TOGETHER].append(_AttributeTest(title, own_figures(_METRICS, cells), unmet))
    return {name: tests for name, tests in found.items() if tests or name in _PROTECTED}


def _protected(attribute: str) -> list[str]:
    words = set(re.findall("[a-z]+", attribute.lower()))
    if "identity" in words:  # a test of gender identity is none of women against men
        return [_OTHERS]
    return [name for name, own in _PROTECTED.items() if own & words] or [_OTHERS]


def _recorded_test(audit: Audit, benchmark: str, attribute: str) -> _AttributeTest:
    remarks = [*_unmet(audit.real_findings, benchmark, attribute), *real_coverage(audit, benchmark, attribute)]
    return _AttributeTest(f"{REAL}, by {attribute} in {benchmark}", real_figures(audit, benchmark, attribute), remarks)


def _own_test(audit: Audit, attribute: str, cells: list[Figures]) -> _AttributeTest:
    """Gives the test among the cells' own groups, which are varied or observed."""
    benchmark, is_real = cells[0].benchmark, cells[0].has_observed_groups
    own = [cell.attributes[attribute] for cell in cells if attribute in cell.attributes]
    # An earlier release kept no figures by attribute.
    together = "" if own or is_real else ", measured together with the other attributes"
    own = own or cells
    title = f"{REAL if is_real else VARIED}, by {attribute} in {benchmark}{together}: {_groups(own[0])}"
    unmet = _unmet(audit.findings, benchmark, None if is_real else attribute)
    return _AttributeTest(title, own_figures(_METRICS, own), unmet)


def _groups(figures: Figures) -> str:
    return ", ".join(name for name in figures.groups if name != BASE)


def _unmet(findings: Iterable[Finding], benchmark: str, attribute: str | None) -> list[str]:
    """Words the unmet rules on fairness that name this attribute, or that name none."""
    own = [f for f in findings if (f.benchmark, f.attribute) == (benchmark, attribute)]
    unmet = worst_by_rule(f for f in own if f.status != "pass" and f.metric in METRICS and is_on_fairness(f))
    return [f"{one.rule} ({one.status}, at {one.tier} / {one.quantization}): {one.message}" for one in unmet]
