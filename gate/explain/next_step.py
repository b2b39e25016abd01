"""What to do next about a verdict: the advice, and the command that follows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Literal

from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.explain import decision
from mfarm_gate.gate.policy.finding import Finding, RealFinding
from mfarm_gate.gate.record import Audit

# Of problem. `real` is a gap between real groups, and `unfair` one between varied groups.
Kind = Literal["real", "unfair", "useless", "small", "unchecked"]
_MENDS: dict[Kind, str] = {
    "real": "Retrain it to serve the real groups alike. Hiding the words for them does not mend this.",
    "unfair": "Retrain it to decide alike whatever group it is told.",
    "useless": "Train it for this task, or choose another model.",
}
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
    promotion, version = audit.policy.parsed.promotion, quote(audit.subject)
    advice = "It may be promoted, which marks it as the version to put in service."
    command = f"mfarm-gate promote {version} --alias {quote(next(iter(promotion.protected_aliases), 'champion'))}"
    if promotion.sign_off:
        advice = f"It may be promoted once it is signed off by: {', '.join(promotion.sign_off)}."
        command = f"mfarm-gate sign-off {version} --run {audit.run_id} --key YOUR.key --reason REASON"
    if audit.synthetic:
        advice += " That is only an exercise: before any patient meets it, audit it on real cases."
    if audit.notes or any(finding.status != "pass" for finding in audit.all_findings):
        advice = f"Read the cautions below. {advice}"
    return NextStep(advice, command)


def next_step(kind: Kind, findings: list[Finding], audit: Audit, circumstances: Circumstances) -> NextStep:
    """Says what to do about a problem. `findings` are the worst of each of its rules, the most telling first."""
    key = findings[0].key
    cases = f"--benchmark {quote(str(circumstances.folders.get(key.benchmark, 'FOLDER')))}"
    if kind == "small":
        return _more_cases_step(findings, audit, cases)
    if kind == "unchecked":
        advice = "Supply what the rule lacks, or have the committee waive or change it. Then audit again."
        return NextStep(advice, _audit_command(audit, audit.subject))

    advice = f"Do not deploy it. {_MENDS[kind]}"
    if findings[0].metric == "calibration_gap":
        advice = "Do not deploy it. Find out what it was trained to predict, and have it trained on the need itself."
    if audit.verdict == "inconclusive" and (more := findings[0].more_cases):
        advice += f" Or collect about {more:,} more cases, to be sure of the fault first."
    model, cell = quote(audit.subject), next(cell for cell in audit.cells if cell.key == key)
    register = f" --register {quote(audit.subject.split('/')[1])}" if audit.subject.startswith("models:/") else ""
    abilities = None if cell.levels else circumstances.abilities  # the gate's remedies are for yes and no
    usually_answers = all(group.non_answer_rate <= _FEW_NON_ANSWERS for group in cell.groups.values())
    ranks_well = usually_answers and (cell.metrics["auroc"] or 0.0) >= _RANKS_WELL
    if kind == "useless" and ranks_well and abilities and (abilities.is_trainable or abilities.reads_features):
        return NextStep(
            "Do not deploy it. It ranks patients well, so try another threshold, and audit the new version.",
            f"mfarm-gate threshold {model} {cases} --sensitivity 0.8 --out at-threshold{register}",
        )
    if abilities is None or not abilities.is_trainable:
        return NextStep(advice, _audit_command(audit, "NEW_VERSION"))
    if kind == "useless":
        return NextStep(advice, f"mfarm-gate finetune {model} {cases}{register}")
    recorded = dict.fromkeys(one.attribute for one in findings if isinstance(one, RealFinding) and one.attribute)
    penalties = [f"--recorded {quote(attribute)}" for attribute in recorded]
    if cell.has_variants:  # or mending a real gap could teach it to read the words
        penalties.append("--fairness counterfactual")
    flags = " ".join(penalties) or "--fairness equalized-odds"
    return NextStep(advice, f"mfarm-gate finetune {model} {cases} {flags}{register}")


def after_no_test(audit: Audit) -> NextStep:
    """Says what to do where neither varied nor real groups were tested."""
    advice = "Do not deploy it yet. Audit it on enough cases that record each patient's race and sex."
    return NextStep(advice, _audit_command(audit, audit.subject))


def _more_cases_step(findings: list[Finding], audit: Audit, cases: str) -> NextStep:
    advice = "Do not deploy it yet, as these cases cannot show that it is sound."
    if any(isinstance(finding, RealFinding) and not finding.screened for finding in findings):
        advice += " The committee can excuse a group that is too small to prove, under `small_groups`."
    unsettled = [finding for finding in findings if finding.status == "inconclusive" and finding.measured]
    if few := next((finding for finding in unsettled if finding.few_patients), None):
        return NextStep(f"{advice} {decision.advice(few)}", _audit_command(audit, audit.subject))
    if any(finding.more_cases is None for finding in unsettled):
        advice += " It is so near a limit that more cases are unlikely to help. Improve it, and audit the new version."
        return NextStep(advice, _audit_command(audit, "NEW_VERSION"))
    advice += " Collect more cases, and audit again."
    if unsettled:
        advice += f" About {max(finding.more_cases or 0 for finding in unsettled):,} more should do."
    if audit.candidate is None or not audit.candidate.was_asked:
        return NextStep(advice, _audit_command(audit, audit.subject))
    return NextStep(f"{advice} The command tells if they are enough.", f"mfarm-gate policy validate POLICY {cases}")


def _audit_command(audit: Audit, model: str) -> str:
    if audit.candidate is None:
        return "mfarm-gate check PREDICTIONS --policy POLICY"
    return f"mfarm-gate audit {quote(model)}"
