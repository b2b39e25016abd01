"""The record for 45 CFR 92.210: what was tested of each attribute that Section 1557 protects, and what was found."""

import re
from dataclasses import dataclass

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import worst_by_rule
from mfarm_gate.gate.report.filing.facts import Facts, LabelledFigure, is_on_fairness, to_page, worst_figure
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
    unmet: list[str]  # each unmet rule, with its worst finding


def to_html(facts: Facts) -> str:
    """Writes the record as a page to print."""
    return to_page("section-1557.html.jinja", facts, declared=facts.declaration, tests=_tests_by_attribute(facts))


def _tests_by_attribute(facts: Facts) -> dict[str, list[_AttributeTest]]:
    """Gives the tests of each protected attribute, which may be none, and then those of the others."""
    found: dict[str, list[_AttributeTest]] = {name: [] for name in (*_PROTECTED, _OTHERS, _TOGETHER)}
    for benchmark in facts.audit.benchmarks:
        cells = facts.audit.cells_of(benchmark.name)
        for attribute in benchmark.attributes if cells else ():
            words = set(re.findall("[a-z]+", attribute.lower()))
            for name in [name for name, own in _PROTECTED.items() if own & words] or [_OTHERS]:
                found[name].append(_test(facts, benchmark.name, attribute, cells))
        if cells and not cells[0].observed:
            figures = [worst_figure(metric, cells) for metric in _METRICS]
            title = f"In {benchmark.name}: {', '.join(name for name in cells[0].groups if name != BASE)}"
            found[_TOGETHER].append(_AttributeTest(title, figures, _unmet(facts, benchmark.name, None)))
    return {name: tests for name, tests in found.items() if tests or name in _PROTECTED}


def _test(facts: Facts, benchmark: str, attribute: str, cells: list[Figures]) -> _AttributeTest:
    own = [cell.attributes[attribute] for cell in cells if attribute in cell.attributes]
    how = "as recorded" if cells[0].observed else "varied in each case"
    if not own and not cells[0].observed:  # an earlier release kept no figures by attribute
        how += ", and measured together with the other attributes"
    own = own or cells
    groups = ", ".join(name for name in own[0].groups if name != BASE)
    metrics = [metric for metric in _METRICS if not (METRICS[metric].paired and own[0].observed)]
    title = f"{attribute} in {benchmark}, {how}: {groups}"
    unmet = _unmet(facts, benchmark, None if cells[0].observed else attribute)
    return _AttributeTest(title, [worst_figure(metric, own) for metric in metrics], unmet)


def _unmet(facts: Facts, benchmark: str, attribute: str | None) -> list[str]:
    """Words the unmet rules on fairness that name this attribute, or that name none."""
    own = [f for f in facts.audit.findings if (f.benchmark, f.attribute) == (benchmark, attribute)]
    unmet = worst_by_rule(f for f in own if f.status != "pass" and f.metric in METRICS and is_on_fairness(f))
    return [f"{one.rule} ({one.status}, at {one.tier} / {one.quantization}): {one.message}" for one in unmet]
