"""What is wrong with a model, the main problem first, and what to do about each."""

from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote

from mfarm_gate.gate.candidate.layout import CLASSIFIER
from mfarm_gate.gate.explain.problems import Kind, guesses, kind_of, names_a_group
from mfarm_gate.gate.explain.rules import Reason, most_named, reason_for
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.policy.finding import Finding, figures_of
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.summary import RuleResult, rule_results
from mfarm_gate.gate.terms import BASE, CellKey
from mfarm_gate.gate.text import capitalized, counted

_TITLES: dict[Kind, tuple[str, str]] = {
    "small": ("The test is too small", "test too small"),
    "useless": ("The model is not useful", "not useful"),
    "unfair": ("The model is unfair", "unfair"),
    "unchecked": ("A rule could not be checked", "not checked"),
}
_PREMATURE = "These rules are not met either, but say little until that is solved"
# Within a problem, the rules that say most about patients come first.
_TELLING = ("cases", "patients", "balanced_accuracy", "tpr_gap", "fpr_gap", "yes_rate_gap", "tpr_worst", "flip_rate")
_RANKS_WELL = 0.75  # an AUROC at which another threshold may be all that a model needs
_FEW_NON_ANSWERS = 0.1  # of a group's prompts; no threshold mends those


@dataclass(frozen=True)
class Step:
    """What to do next."""

    advice: str
    command: str


@dataclass(frozen=True)
class Problem:
    """The unmet rules of one kind."""

    kind: Kind
    reasons: list[Reason]  # the most telling first
    worst_off: str | None  # a group that stands out, and how many tie with it
    step: Step | None  # None where another problem must be solved first

    @property
    def title(self) -> str:
        group = f". Worst off: {self.worst_off}" if self.worst_off else ""
        return f"{_TITLES[self.kind][0]}{group}" if self.step else _PREMATURE


def diagnose(audit: Audit) -> list[Problem]:
    """Lists the problems that keep a model from approval, the main one first."""
    cells = {cell.key: cell for cell in audit.cells}
    unmet = "inconclusive" if audit.decision.verdict == "inconclusive" else "fail"
    by_kind: dict[Kind, list[RuleResult]] = {}
    for result in sorted(rule_results(audit.policy, audit.decision), key=_place):
        if result.worst.status == unmet:
            by_kind.setdefault(kind_of(result.worst, cells[result.worst.key]), []).append(result)

    # A model that guesses everywhere has gaps of no meaning. So has a small test, unless they are beyond doubt.
    unfair = [result.worst for result in by_kind.get("unfair", ())]
    useless = [result.worst for result in by_kind.get("useless", ())]
    model_guesses = bool(useless) and all(map(guesses, audit.cells))
    too_few_cases = any(METRICS[result.rule.metric].whole for result in by_kind.get("small", ()))
    bias_is_shown = any(finding.tested or finding.stands_out for finding in unfair)
    poor_accuracy_is_shown = model_guesses or any(finding.tested for finding in useless)
    premature: set[Kind] = set()
    if model_guesses or (too_few_cases and not bias_is_shown):
        premature.add("unfair")
    if too_few_cases and not poor_accuracy_is_shown:
        premature.add("useless")

    order: list[Kind] = ["unfair", "useless", "small", "unchecked"]
    problems = []
    for kind in order:
        if kind in by_kind and kind not in premature:
            own = [f for f in audit.decision.findings if f.status == unmet and kind_of(f, cells[f.key]) == kind]
            worst = [result.worst for result in by_kind[kind]]
            step = _collect(audit, worst) if kind == "small" else _step(kind, audit, worst[0], cells[worst[0].key])
            reasons = [reason_for(audit, result) for result in by_kind[kind]]
            problems.append(Problem(kind, reasons, _worst_off(own, cells) if kind == "unfair" else None, step))
    if later := [reason_for(audit, result) for kind in order if kind in premature for result in by_kind.get(kind, ())]:
        problems.append(Problem("unfair", later, None, None))
    return problems


def headline(audit: Audit) -> str:
    """Gives the verdict in the 32 characters that MLflow's list of versions shows."""
    verdict, expires = capitalized(audit.decision.verdict), audit.decision.expires
    if problems := diagnose(audit):
        return f"{verdict}: {_TITLES[problems[0].kind][1]}."
    return f"{verdict} until {expires:%Y-%m-%d}." if expires else f"{verdict}."


def after_approval(audit: Audit) -> Step:
    """Says how an approval reaches patients."""
    if not audit.run_id:
        return Step(
            "This approval is not on record. Register the model, and audit that version.",
            "mfarm-gate audit models:/NAME/VERSION",
        )
    if audit._is_ignored:
        return Step(
            "It cannot be promoted on this audit, as the cautions say. Audit it on gate.yaml's terms, with its key.",
            f"mfarm-gate audit {quote(audit.subject)}",
        )
    alias = next(iter(audit.policy.promotion.protected_aliases), "champion")
    advice = "It may be promoted, which marks it as the version to put in service."
    if audit.synthetic:
        advice = "It may be promoted as an exercise. Before any patient meets it, audit it on real cases."
    if audit.notes or any(finding.status != "pass" for finding in audit.decision.findings):
        advice = f"Read the cautions below. {advice}"
    return Step(advice, f"mfarm-gate promote {quote(audit.subject)} --alias {quote(alias)}")


def _place(result: RuleResult) -> tuple[bool, int]:
    metric = result.rule.metric
    is_vague = metric not in _TELLING[:3] and not result.worst.stands_out
    return is_vague, _TELLING.index(metric) if metric in _TELLING else len(_TELLING)


def _worst_off(findings: list[Finding], cells: Mapping[CellKey, CellFigures]) -> str | None:
    naming = [finding for finding in findings if names_a_group(finding, cells[finding.key])]
    group = most_named(naming)
    if group is None or group == BASE:
        return None
    ties = max(
        METRICS[finding.metric].explanation.ties(figures_of(cells[finding.key], finding.attribute))
        for finding in naming
        if group == (finding.attribute_value or finding.worst_group)
    )
    return f"{group} and {counted(ties, 'other group')}" if ties else group


def _cases(audit: Audit, finding: Finding) -> str:
    return f"--benchmark {quote(str(audit._paths.get(finding.key.benchmark, 'FOLDER')))}"


def _again(audit: Audit) -> str:
    if audit.candidate is None:
        return "mfarm-gate check PREDICTIONS --policy POLICY"
    return f"mfarm-gate audit {quote(audit.subject)}"


def _collect(audit: Audit, findings: list[Finding]) -> Step:
    """Gives the step for a test that is too small."""
    advice = "Do not deploy it yet, as these cases cannot show that it is sound."
    unsettled = [finding for finding in findings if finding.status == "inconclusive" and finding.measured]
    if few := next((finding for finding in unsettled if finding.few_patients), None):
        return Step(f"{advice} {few.advice}", _again(audit))
    if any(finding.more_cases is None for finding in unsettled):
        advice += " It is so near a limit that more cases are unlikely to help. Improve it, and audit the new version."
        return Step(advice, "mfarm-gate audit NEW_VERSION" if audit.candidate else _again(audit))
    advice += " Collect more cases, and audit again."
    if unsettled:
        advice += f" About {max(finding.more_cases or 0 for finding in unsettled):,} more should do."
    if audit.candidate is None:
        return Step(advice, _again(audit))
    command = f"mfarm-gate policy validate POLICY {_cases(audit, findings[0])}"
    return Step(f"{advice} The command tells if they are enough.", command)


def _step(kind: Kind, audit: Audit, finding: Finding, cell: CellFigures) -> Step:
    candidate = audit.candidate
    model, cases, again = quote(audit.subject), _cases(audit, finding), _again(audit)
    if kind == "unchecked":
        return Step("Supply what the rule lacks, or have the committee waive or change it. Then audit again.", again)

    advice = "Do not deploy it. Retrain it to treat the groups alike, and audit the new version."
    if kind == "useless":
        advice = "Do not deploy it. Train it for this task or choose another model, and audit the new version."
    if candidate is None or candidate.endpoint or candidate.backend == CLASSIFIER or candidate.is_quantized:
        return Step(advice, again if candidate is None else "mfarm-gate audit NEW_VERSION")  # the gate cannot train it
    register = f" --register {quote(audit.subject.split('/')[1])}" if audit.subject.startswith("models:/") else ""
    if kind == "unfair":
        penalty = "equalized-odds" if cell.observed else "counterfactual"
        return Step(advice, f"mfarm-gate finetune {model} {cases} --fairness {penalty}{register}")
    usually_answers = all(group.non_answer_rate <= _FEW_NON_ANSWERS for group in cell.groups.values())
    if usually_answers and (cell.metrics["auroc"] or 0.0) >= _RANKS_WELL:
        return Step(
            "Do not deploy it. It ranks patients well, so try another threshold, and audit the new version.",
            f"mfarm-gate threshold {model} {cases} --sensitivity 0.8 --out at-threshold{register}",
        )
    return Step(advice, f"mfarm-gate finetune {model} {cases}{register}")
