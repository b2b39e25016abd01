"""An audit's plan, made without a model."""

from mfarm_gate.pipelines.audit.plan import AuditRequest, make_plan


def plan_of(policy, benchmarks, **options):
    """Any folder will do for the model, as planning reads none of its files."""
    return make_plan(AuditRequest(".", str(policy), benchmarks, **options))
