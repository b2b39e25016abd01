"""What an audit would score, and what that would take. Writes to no registry."""

from dataclasses import dataclass

from gate.scoring.job import Estimate
from gate.workfolder import work_folder
from pipelines.audit.request import AuditRequest, accept
from pipelines.steps.plan import Plan


@dataclass(frozen=True)
class DryRun:
    subject: str
    plan: Plan
    estimates: list[Estimate]


def dry_run(request: AuditRequest) -> DryRun:
    """Refuses what the audit would refuse before it loads the weights."""
    accepted = accept(request)
    plan = accepted.plan
    with work_folder() as work:
        scoring = accepted.stage(work)
        plan.admit(scoring.remedy)
        return DryRun(accepted.target.name, plan, scoring.estimate(plan.prompts, plan.quantizations))
