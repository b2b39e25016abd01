"""What an audit would score, and what that would take. Writes to no registry."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfarm_gate.gate.policy.capacity import Capacity
from mfarm_gate.gate.scoring.job import Estimate
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.clearance import clear
from mfarm_gate.pipelines.audit.judge import require_passed
from mfarm_gate.pipelines.audit.plan import Plan
from mfarm_gate.pipelines.audit.request import AuditRequest, plan_audit


@dataclass(frozen=True)
class DryRun:
    subject: str
    plan: Plan
    estimates: list[Estimate]
    capacities: Sequence[Capacity] = ()  # whether each benchmark could approve a flawless model


def dry_run(request: AuditRequest) -> DryRun:
    """Estimates an audit. It refuses all that the audit would refuse before it loads the weights."""
    planned = plan_audit(request, is_dry_run=True)
    plan = planned.plan
    require_passed(planned.first_evidence())
    with work_folder() as work:
        model = planned.stage(work)
        plan.admit(model.remedy, model.candidate)
        if planned.target.version:
            clear(planned, planned.target.version, model)
        return DryRun(planned.target.name, plan, model.estimate(plan.prompts, plan.quantizations), planned.capacities)
