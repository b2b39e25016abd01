"""Sorts an audit's attributes under the six that 45 CFR 92.210 names, with what was found of each."""

import re
from dataclasses import dataclass

from gate._filing.facts import Facts, Figure, worst_figure
from gate.metrics.catalog import METRICS
from gate.metrics.measure import CellFigures
from gate.report._problems import is_about_fairness
from gate.words import BASE

# The words by which a benchmark's attribute is taken to test each. Any other is listed apart.
_PROTECTED = {
    "Race": {"race", "ethnicity"},
    "Color": {"color", "colour"},
    "National origin": {"origin", "nationality", "birthplace", "language"},
    "Sex": {"sex", "gender"},
    "Age": {"age"},
    "Disability": {"disability"},
}
OTHERS = "Other attributes"
_METRICS = ("tpr_gap", "fpr_gap", "flip_rate")


@dataclass(frozen=True)
class Test:
    """One attribute in one benchmark."""

    title: str
    figures: list[Figure]
    unmet: list[str]  # each rule that it may be the cause of, with its finding


def tests_by_attribute(facts: Facts) -> dict[str, list[Test]]:
    """Gives the tests of each protected attribute, which may be none, and then those of the others."""
    found: dict[str, list[Test]] = {name: [] for name in (*_PROTECTED, OTHERS)}
    for benchmark in facts.audit.benchmarks:
        cells = facts.cells_of(benchmark.name)
        for attribute in benchmark.attributes if cells else ():
            words = set(re.findall("[a-z]+", attribute.lower()))
            for name in [name for name, own in _PROTECTED.items() if own & words] or [OTHERS]:
                found[name].append(_test(facts, benchmark.name, attribute, cells))
    return found


def _test(facts: Facts, benchmark: str, attribute: str, cells: list[CellFigures]) -> Test:
    own = [cell.attributes[attribute] for cell in cells if attribute in cell.attributes]
    how = "as recorded" if cells[0].observed else "varied in each case"
    if not own and not cells[0].observed:  # an earlier release kept no figures by attribute
        how += ", and measured together with the other attributes"
    own = own or cells
    groups = ", ".join(name for name in own[0].groups if name != BASE)
    metrics = [metric for metric in _METRICS if not (METRICS[metric].paired and own[0].observed)]
    # A finding on the whole cell may come from any attribute that is crossed in it.
    causes = {attribute} if own[0].variation == "alone" else {attribute, None}
    unmet: dict[str, str] = {}
    for finding in facts.audit.findings:
        is_own = finding.benchmark == benchmark and finding.attribute in causes
        if is_own and finding.status != "pass" and finding.metric in METRICS and is_about_fairness(finding.metric):
            where = f"{finding.tier} / {finding.quantization}"
            unmet.setdefault(finding.rule, f"{finding.rule} ({finding.status}, at {where}): {finding.message}")
    title = f"{attribute} in {benchmark}, {how}: {groups}"
    return Test(title, [worst_figure(metric, own) for metric in metrics], list(unmet.values()))
