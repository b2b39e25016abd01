"""An audit under `stop_early` of a real, tiny model, for each runner's tests."""

from pathlib import Path

import pandas as pd

from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit


def early_policy(path, quantizations="16bit, 4bit", gap=0.15, more=""):
    Path(path).write_text(
        f"""\
format: 1
name: early
confidence: 0.95
audit: {{quantizations: [{quantizations}], tiers: [medium, low], allow_synthetic: true, stop_early: true}}
rules:
  - {{name: Accurate, metric: balanced_accuracy, min: 0.7}}
  - {{name: Equal access, metric: yes_rate_gap, max: {gap}}}
{more}
promotion: {{protected_aliases: [champion], on_approval: approved}}
"""
    )
    return str(path)


def assert_loads_once_for_each_quantization(model, benchmark, runner):
    """Returns the audit, which is an approval after two of three rounds."""
    request = AuditRequest(str(model), early_policy("early.yaml"), [benchmark], out=Path("out"), runner=runner)
    audit = run_audit(request).audit
    assert audit.verdict == "approved", audit.reason
    assert [facts.quantization for facts in audit.scoring] == ["16bit"] * 2 + ["4bit"] * 2
    assert [facts.load_seconds > 0 for facts in audit.scoring] == [True, False] * 2
    assert not pd.read_parquet("out/predictions.parquet").duplicated(["quantization", "tier", "case_id", "group"]).any()
    return audit
