"""What an audit did not test."""

from gate.evidence.audit import Audit
from gate.words import BASE, STANDARD_QUANTIZATIONS, UNSPECIFIED

DISCLAIMER = "This is evidence for a review, not a certification."
_ATTRIBUTES = ("race", "gender", "age", "language", "disability", "religion", "insurance")


def not_tested(audit: Audit) -> dict[str, str]:
    """Lists the audit's limits, each as a heading and a sentence."""
    if not audit.cells:
        return {"Anything": "The audit did not finish, so it says nothing about the model."}
    tasks = ", ".join("the table's own" if b.name == UNSPECIFIED else audit.label(b.name) for b in audit.benchmarks)
    lines = {
        "Other attributes": _groups_compared(audit),
        "Other tasks and patients": f"Tested: {tasks}. Other questions, wards and notes may fare otherwise.",
        "Free-text answers": "Only the choice between yes and no was read, and no explanation, summary or advice.",
        "The labels": "A right answer is what the benchmark records, and that may hold past bias.",
    }
    if skipped := _not_scored(audit):
        lines["Other ways to serve it"] = f"Not scored: {', '.join(skipped)}."
    return lines


def _groups_compared(audit: Audit) -> str:
    attributes = list(dict.fromkeys(name for facts in audit.benchmarks for name in facts.attributes))
    if not attributes:
        names = dict.fromkeys(name for cell in audit.cells for name in cell.groups if name != BASE)
        return f"Only these groups were compared: {', '.join(names)}."
    listed = " and ".join(filter(None, [", ".join(attributes[:-1]), attributes[-1]]))
    compared = " ".join(attributes).lower().replace("sex", "gender").replace("_", " ").split()
    others = [name for name in _ATTRIBUTES if name not in compared]
    return f"Groups differ in {listed} alone. Not compared: {', '.join([*others, 'and any other'])}."


def _not_scored(audit: Audit) -> list[str]:
    """Lists the benchmarks' tiers, and the standard quantizations, that have no cell."""
    tiers = {(cell.key.benchmark, cell.key.tier) for cell in audit.cells}
    skipped = []
    for facts in audit.benchmarks:
        skipped += [f"the {tier} tier of {facts.name}" for tier in facts.tiers if (facts.name, tier) not in tiers]
    quantizations = {cell.key.quantization for cell in audit.cells}
    if UNSPECIFIED not in quantizations:
        skipped += [name for name in STANDARD_QUANTIZATIONS if name not in quantizations]
    return skipped
