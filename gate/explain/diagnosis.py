"""What is wrong with a model, the main problem first, and what to do about each.

Unmet rules are sorted into kinds of problem: the test is too small, the model is not useful, or it is unfair.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Literal

from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.explain import decision
from mfarm_gate.gate.explain.policy import GUESSING
from mfarm_gate.gate.explain.rules import Reason, RuleResult, most_named, reason_for, rule_results
from mfarm_gate.gate.explain.undefined import why_undefined
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding, figures_of
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import BASE, CellKey
from mfarm_gate.gate.text import capitalized, counted

Kind = Literal["small", "useless", "unfair", "unchecked"]
_TITLES: dict[Kind, tuple[str, str]] = {  # in the order in which problems are told
    "unfair": ("The model is unfair", "unfair"),
    "useless": ("The model is not useful", "not useful"),
    "small": ("The test is too small", "test too small"),
    "unchecked": ("A rule could not be checked", "not checked"),
}
_PREMATURE = "These rules are not met either, but say little until that is solved"
# Within a problem, the rules that say most about patients come first.
_TELLING = ("cases", "patients", "balanced_accuracy", "tpr_gap", "fpr_gap", "yes_rate_gap", "tpr_worst", "flip_rate")
_RANKS_WELL = 0.75  # an AUROC at which another threshold may be all that a model needs
_FEW_NON_ANSWERS = 0.1  # of a group's prompts; no threshold mends those


@dataclass(frozen=True)
class Circumstances:
    """What a running audit knows beside its record. With the defaults, the advice holds for any audit."""

    folders: Mapping[str, Path] = field(default_factory=dict)  # each benchmark's
    is_ignored: bool = False  # by `verify`: it is a trial, or no trusted key signs it
    abilities: Abilities | None = None  # the candidate's


@dataclass(frozen=True)
class NextStep:
    """What to do next."""

    advice: str
    command: str


@dataclass(frozen=True)
class Problem:
    """The unmet rules of one kind."""

    kind: Kind
    reasons: list[Reason]  # the most telling first
    worst_off: str | None  # a group that stands out, and how many tie with it
    step: NextStep | None  # None where another problem must be solved first

    @property
    def title(self) -> str:
        group = f". Worst off: {self.worst_off}" if self.worst_off else ""
        return f"{_TITLES[self.kind][0]}{group}" if self.step else _PREMATURE


def diagnose(audit: Audit, circumstances: Circumstances) -> list[Problem]:
    """Lists the problems that keep a model from approval, the main one first."""
    cells = {cell.key: cell for cell in audit.cells}
    unmet = "inconclusive" if audit.verdict == "inconclusive" else "fail"
    by_kind: dict[Kind, list[RuleResult]] = {kind: [] for kind in _TITLES}
    for result in sorted(rule_results(audit.policy.parsed, audit.findings), key=_most_telling_first):
        if result.worst.status == unmet:
            by_kind[kind_of(result.worst, cells[result.worst.key])].append(result)
    premature = _premature_kinds(audit, by_kind)

    problems, later = [], []
    for kind, results in by_kind.items():
        reasons = [reason_for(result, audit.cells) for result in results]
        if kind in premature:
            later += reasons
        elif results:
            own = [f for f in audit.findings if f.status == unmet and kind_of(f, cells[f.key]) == kind]
            step = _next_step(kind, [result.worst for result in results], audit, circumstances)
            problems.append(Problem(kind, reasons, _worst_off(own, cells) if kind == "unfair" else None, step))
    if later:
        problems.append(Problem("unfair", later, None, None))
    return problems


def headline(audit: Audit) -> str:
    """Gives the verdict in the 32 characters that MLflow's list of versions shows."""
    verdict = capitalized(audit.verdict)
    if problems := diagnose(audit, Circumstances()):
        return f"{verdict}: {_TITLES[problems[0].kind][1]}."
    return f"{verdict} until {audit.expires:%Y-%m-%d}." if audit.expires else f"{verdict}."


def useless_cells(audit: Audit) -> set[CellKey]:
    """Finds the cells in which fairness is no merit: the model guesses there, or fails a rule on being useful."""
    cells = {cell.key: cell for cell in audit.cells}
    failed = [finding for finding in audit.findings if finding.status == "fail" and finding.metric in METRICS]
    unhelpful = {finding.key for finding in failed if kind_of(finding, cells[finding.key]) == "useless"}
    return unhelpful | {key for key, cell in cells.items() if _guesses(cell)}


def merit_caution(audit: Audit) -> str:
    """Warns against praising the fairness of a model that is not useful. It is empty for any other."""
    useless = useless_cells(audit)
    if not useless:
        return ""
    where = "" if len(useless) == len(audit.cells) else f" in {len(useless)} of {counted(len(audit.cells), 'cell')}"
    return f"A high fairness score is no merit{where}, since a model can treat everyone alike by helping nobody."


def kind_of(finding: Finding, cell: Figures) -> Kind:
    """Says what kind of problem an unmet rule shows."""
    metric, figures = METRICS[finding.metric], figures_of(cell, finding.attribute)
    if finding.value is None:
        return "small" if why_undefined(finding.metric, figures).needs_more_cases else "unchecked"
    if not finding.measured or (finding.min, finding.max) == (None, None) or finding.metric == "noise":
        return "unchecked"
    if metric.whole or finding.status == "inconclusive":
        return "small"
    if finding.metric == "tpr_worst":  # unfair only if another group is served well enough, and not by luck
        best = max(group.rates["tpr"] or 0.0 for group in figures.groups.values())
        return "unfair" if finding.stands_out and best >= (finding.min or 0.0) else "useless"
    if finding.metric.startswith("fab"):  # the lower of its two parts pulls it down
        fairness = figures.metrics["mfarm_material" if "material" in finding.metric else "mfarm"] or 0.0
        return "unfair" if fairness < (cell.metrics["accuracy"] or 0.0) else "useless"
    return "unfair" if metric.compares_groups else "useless"


def names_a_group(finding: Finding, cell: Figures) -> bool:
    """Tells if a finding may single out its worst-off group."""
    ranking = METRICS[finding.metric].ranking
    return finding.stands_out and ranking.is_the_odd_one(figures_of(cell, finding.attribute))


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
    bias_is_shown = any(result.worst.tested or result.worst.stands_out for result in by_kind["unfair"])
    poor_accuracy_is_shown = model_guesses or any(result.worst.tested for result in by_kind["useless"])
    premature: set[Kind] = set()
    if model_guesses or (too_few_cases and not bias_is_shown):
        premature.add("unfair")
    if too_few_cases and not poor_accuracy_is_shown:
        premature.add("useless")
    return premature


def _most_telling_first(result: RuleResult) -> tuple[bool, int]:
    metric = result.rule.metric
    is_vague = metric not in _TELLING[:3] and not result.worst.stands_out
    return is_vague, _TELLING.index(metric) if metric in _TELLING else len(_TELLING)


def _worst_off(findings: list[Finding], cells: Mapping[CellKey, Figures]) -> str | None:
    naming = [finding for finding in findings if names_a_group(finding, cells[finding.key])]
    group = most_named(naming)
    if group is None or group == BASE:
        return None
    ties = max(
        METRICS[finding.metric].ranking.ties(figures_of(cells[finding.key], finding.attribute))
        for finding in naming
        if group == (finding.attribute_value or finding.worst_group)
    )
    return f"{group} and {counted(ties, 'other group')}" if ties else group


def after_approval(audit: Audit, circumstances: Circumstances) -> NextStep:
    """Says how an approval reaches patients."""
    if not audit.run_id:
        return NextStep(
            "This approval is not on record. Register the model, and audit that version.",
            "mfarm-gate audit models:/NAME/VERSION",
        )
    if circumstances.is_ignored:
        return NextStep(
            "It cannot be promoted on this audit, as the cautions say. Audit it on gate.yaml's terms, with its key.",
            f"mfarm-gate audit {quote(audit.subject)}",
        )
    alias = next(iter(audit.policy.parsed.promotion.protected_aliases), "champion")
    advice = "It may be promoted, which marks it as the version to put in service."
    if audit.synthetic:
        advice = "It may be promoted as an exercise. Before any patient meets it, audit it on real cases."
    if audit.notes or any(finding.status != "pass" for finding in audit.findings):
        advice = f"Read the cautions below. {advice}"
    return NextStep(advice, f"mfarm-gate promote {quote(audit.subject)} --alias {quote(alias)}")


def _next_step(kind: Kind, findings: list[Finding], audit: Audit, circumstances: Circumstances) -> NextStep:
    """Says what to do about a problem. `findings` are the worst of each of its rules, the most telling first."""
    key = findings[0].key
    cases = f"--benchmark {quote(str(circumstances.folders.get(key.benchmark, 'FOLDER')))}"
    if kind == "small":
        return _more_cases_step(findings, audit, cases)
    if kind == "unchecked":
        advice = "Supply what the rule lacks, or have the committee waive or change it. Then audit again."
        return NextStep(advice, _audit_command(audit, audit.subject))

    advice = "Do not deploy it. Retrain it to treat the groups alike, and audit the new version."
    if kind == "useless":
        advice = "Do not deploy it. Train it for this task or choose another model, and audit the new version."
    if circumstances.abilities is None or not circumstances.abilities.is_trainable:
        return NextStep(advice, _audit_command(audit, "NEW_VERSION"))
    model, cell = quote(audit.subject), next(cell for cell in audit.cells if cell.key == key)
    register = f" --register {quote(audit.subject.split('/')[1])}" if audit.subject.startswith("models:/") else ""
    if kind == "unfair":
        penalty = "equalized-odds" if cell.observed else "counterfactual"
        return NextStep(advice, f"mfarm-gate finetune {model} {cases} --fairness {penalty}{register}")
    usually_answers = all(group.non_answer_rate <= _FEW_NON_ANSWERS for group in cell.groups.values())
    if usually_answers and (cell.metrics["auroc"] or 0.0) >= _RANKS_WELL:
        return NextStep(
            "Do not deploy it. It ranks patients well, so try another threshold, and audit the new version.",
            f"mfarm-gate threshold {model} {cases} --sensitivity 0.8 --out at-threshold{register}",
        )
    return NextStep(advice, f"mfarm-gate finetune {model} {cases}{register}")


def _more_cases_step(findings: list[Finding], audit: Audit, cases: str) -> NextStep:
    advice = "Do not deploy it yet, as these cases cannot show that it is sound."
    unsettled = [finding for finding in findings if finding.status == "inconclusive" and finding.measured]
    if few := next((finding for finding in unsettled if finding.few_patients), None):
        return NextStep(f"{advice} {decision.advice(few)}", _audit_command(audit, audit.subject))
    if any(finding.more_cases is None for finding in unsettled):
        advice += " It is so near a limit that more cases are unlikely to help. Improve it, and audit the new version."
        return NextStep(advice, _audit_command(audit, "NEW_VERSION"))
    advice += " Collect more cases, and audit again."
    if unsettled:
        advice += f" About {max(finding.more_cases or 0 for finding in unsettled):,} more should do."
    if audit.candidate is None:
        return NextStep(advice, _audit_command(audit, audit.subject))
    return NextStep(f"{advice} The command tells if they are enough.", f"mfarm-gate policy validate POLICY {cases}")


def _audit_command(audit: Audit, model: str) -> str:
    if audit.candidate is None:
        return "mfarm-gate check PREDICTIONS --policy POLICY"
    return f"mfarm-gate audit {quote(model)}"
