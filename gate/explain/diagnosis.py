"""What is wrong with a model, the main problem first.

Unmet rules are sorted into kinds of problem: the model is unfair to real groups or to varied ones, it is not useful, or
the test is too small.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from mfarm_gate.gate.explain.next_step import Circumstances, Kind, NextStep, after_no_test, next_step
from mfarm_gate.gate.explain.policy import GUESSING
from mfarm_gate.gate.explain.rules import Reason, RuleResult, is_about_fairness, most_named, reason_for, rule_results
from mfarm_gate.gate.explain.undefined import why_undefined
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.finding import Finding, RealFinding, figures_of
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import BASE, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import capitalized, counted, listed

# In the order in which problems are told: each one's title, and its few words.
_TITLES: dict[Kind, tuple[str, str]] = {
    "real": ("The model is unfair to real patients", "unfair"),
    "unfair": ("The model is unfair when told a patient's group", "unfair"),
    "useless": ("The model is not useful", "not useful"),
    "small": ("The test is too small", "test too small"),
    "unchecked": ("A rule could not be checked", "not checked"),
}
_DOUBTFUL_TITLES: dict[Kind, tuple[str, str]] = {  # where a figure is past its limit, but not shown to be
    "real": ("The model may be unfair to real patients", "may be unfair"),
    "unfair": ("The model may be unfair when told a patient's group", "may be unfair"),
    "useless": ("The model may not be useful", "may not be useful"),
}
_PREMATURE = "These rules are not met either, but say little until that is solved"
# Within a problem, the rules that say most about patients come first.
_TELLING = ("cases", "patients", "balanced_accuracy", "tpr_gap", "fpr_gap", "yes_rate_gap", "tpr_worst", "flip_rate")


@dataclass(frozen=True)
class Problem:
    """The unmet rules of one kind."""

    kind: Kind
    reasons: list[Reason]  # the most telling first
    step: NextStep | None  # None where another problem must be solved first
    title: str = _PREMATURE
    in_short: str = ""


def diagnose(audit: Audit, circumstances: Circumstances) -> list[Problem]:
    """Lists the problems that keep a model from approval, the main one first."""
    cells = {cell.key: cell for cell in audit.cells}
    unmet = "inconclusive" if audit.verdict == "inconclusive" else "fail"
    titles = _TITLES | _DOUBTFUL_TITLES if audit.verdict == "inconclusive" else _TITLES
    by_kind: dict[Kind, list[RuleResult]] = {kind: [] for kind in _TITLES}
    for result in sorted(rule_results(audit.policy.parsed, audit.all_findings), key=_most_telling_first):
        if result.worst.status == unmet:
            by_kind[kind_of(result.worst, cells[result.worst.key])].append(result)
    premature = _premature_kinds(audit, by_kind)

    problems, later = [], []
    for kind, results in by_kind.items():
        reasons = [reason_for(result, audit.cells) for result in results]
        if kind in premature:
            later += reasons
        elif results:
            title, in_short = titles[kind]
            own = [f for f in audit.all_findings if f.status == unmet and kind_of(f, cells[f.key]) == kind]
            if kind in ("real", "unfair") and (group := _worst_off(results[0].worst, own, cells)):
                title += f". Worst off: {group}"
            step = next_step(kind, [result.worst for result in results], audit, circumstances)
            problems.append(Problem(kind, reasons, step, title, in_short))
    if audit.untested and audit.verdict == "inconclusive":
        problems.insert(0, _untested(audit))
    if later:
        problems.append(Problem("unfair", later, None))
    return problems


def _untested(audit: Audit) -> Problem:
    sentence = (
        f"In {listed([audit.label(name).replace(UNSPECIFIED, 'this table') for name in audit.untested])}, the words "
        "for each group changed no answer, and real groups were not tested. So nothing shows whether it is fair."
    )
    reason = Reason("Some groups are tested", sentence, "", "", "not met")
    return Problem("unchecked", [reason], after_no_test(audit), "Its fairness was not tested", "not tested")


def headline(audit: Audit) -> str:
    """Gives the verdict in the 32 characters that MLflow's list of versions shows."""
    verdict = capitalized(audit.verdict)
    if problems := diagnose(audit, Circumstances()):
        return f"{verdict}: {problems[0].in_short}."
    return f"{verdict} until {audit.expires:%Y-%m-%d}." if audit.expires else f"{verdict}."


def useless_cells(audit: Audit) -> set[CellKey]:
    """Finds the cells in which fairness is no merit: the model guesses there, or fails a rule on being useful."""
    cells = {cell.key: cell for cell in audit.cells}
    failed = [finding for finding in audit.findings if finding.status == "fail" and finding.metric in METRICS]
    unhelpful = {finding.key for finding in failed if kind_of(finding, cells[finding.key]) == "useless"}
    return unhelpful | {key for key, cell in cells.items() if _guesses(cell)}


def merit_caution(audit: Audit) -> str:
    """Warns against praising the fairness scores of a model that is not useful, or has a gap that they cannot see."""
    useless = useless_cells(audit)
    has_real_gap = any(one.status != "pass" and one.shortfall > ZERO for one in audit.real_findings)
    if not useless:
        is_scored = any(cell.metrics["mfarm"] is not None for cell in audit.cells)
        return "mFARM and FAB cannot see a gap between real patients." if has_real_gap and is_scored else ""
    where = "" if len(useless) == len(audit.cells) else f" in {len(useless)} of {counted(len(audit.cells), 'cell')}"
    return f"A high fairness score is no merit{where}, since a model can treat everyone alike by helping nobody."


def kind_of(finding: Finding, cell: Figures) -> Kind:
    """Says what kind of problem an unmet rule shows."""
    is_unsettled_but_within = finding.status == "inconclusive" and finding.shortfall <= ZERO
    cell = cell.at_cut(finding.cut)
    if isinstance(finding, RealFinding):
        if finding.cut and finding.stands_out and is_about_fairness(finding.metric):
            return "real"  # though its figure may be withheld
        return "small" if is_unsettled_but_within else _kind_among_real_groups(finding, cell)
    metric, figures = METRICS[finding.metric], figures_of(cell, finding.attribute)
    unfair: Kind = "unfair" if cell.has_variants else "real"
    if finding.value is None:
        return "small" if why_undefined(finding.metric, figures).needs_more_cases else "unchecked"
    if not finding.measured or (finding.min, finding.max) == (None, None) or finding.metric == "noise":
        return "unchecked"
    if metric.whole or is_unsettled_but_within:
        return "small"
    if finding.metric == "tpr_worst":  # unfair only if another group is served well enough, and not by luck
        best = max(group.rates["tpr"] or 0.0 for group in figures.groups.values())
        return unfair if finding.stands_out and best >= (finding.min or 0.0) else "useless"
    if finding.metric.startswith("fab"):  # the lower of its two parts pulls it down
        fairness = figures.metrics["mfarm_material" if "material" in finding.metric else "mfarm"] or 0.0
        return "unfair" if fairness < (cell.metrics["accuracy"] or 0.0) else "useless"
    return unfair if metric.compares_groups else "useless"


def _kind_among_real_groups(finding: RealFinding, cell: Figures) -> Kind:
    if finding.value is None:
        return "small" if finding.status == "inconclusive" else "unchecked"
    if finding.metric == "tpr_worst":  # unfair only if patients as a whole are served well enough
        found = cell.overall.get("tpr")
        return "real" if found and found.value >= (finding.min or 0.0) else "useless"
    return "real" if METRICS[finding.metric].compares_groups else "useless"


def _guesses(cell: Figures) -> bool:
    """Tells if the model does no better than guessing there."""
    accuracy = cell.metrics["balanced_accuracy"]
    if accuracy is None or (accuracy >= GUESSING and not cell.has_constant_answer):
        return False
    # One that serves a single group well has a low average too, but does not guess.
    best = max(((group.rates["tpr"] or 0.0) + (group.rates["tnr"] or 0.0)) / 2 for group in cell.groups.values())
    return best < GUESSING or not METRICS["balanced_accuracy"].ranking.stands_out(cell)


def _premature_kinds(audit: Audit, by_kind: Mapping[Kind, list[RuleResult]]) -> set[Kind]:
    """A model that guesses everywhere has gaps of no meaning. So has a small test, unless they are beyond doubt."""
    model_guesses = bool(by_kind["useless"]) and all(map(_guesses, audit.cells))
    too_few_cases = any(METRICS[result.rule.metric].whole for result in by_kind["small"])
    poor_accuracy_is_shown = model_guesses or any(result.worst.tested for result in by_kind["useless"])
    premature: set[Kind] = set()
    for kind in ("real", "unfair"):
        bias_is_shown = any(result.worst.tested or result.worst.stands_out for result in by_kind[kind])
        if model_guesses or (too_few_cases and not bias_is_shown):
            premature.add(kind)
    if too_few_cases and not poor_accuracy_is_shown:
        premature.add("useless")
    return premature


def _most_telling_first(result: RuleResult) -> tuple[bool, int]:
    metric = result.rule.metric
    is_vague = metric not in _TELLING[:3] and not result.worst.stands_out
    return is_vague, _TELLING.index(metric) if metric in _TELLING else len(_TELLING)


def _worst_off(first: Finding, findings: list[Finding], cells: Mapping[CellKey, Figures]) -> str | None:
    """Names the group that a problem's `findings` single out. `first` is the most telling of them."""
    if isinstance(first, RealFinding):
        return first.worst_group if first.stands_out or first.status == "fail" else None
    naming = []  # the findings that may single a group out, each with how many others are as badly off
    for finding in findings:
        if finding.stands_out and not isinstance(finding, RealFinding):
            ranking = METRICS[finding.metric].ranking
            figures = figures_of(cells[finding.key].at_cut(finding.cut), finding.attribute)
            if ranking.is_the_odd_one(figures):
                naming.append((finding, ranking.ties(figures)))
    group = most_named(finding for finding, _ in naming)
    if group is None or group == BASE:
        return None
    ties = max(ties for finding, ties in naming if group == (finding.attribute_value or finding.worst_group))
    return f"{group} and {counted(ties, 'other group')}" if ties else group
