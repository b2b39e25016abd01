"""An audit of a model that refuses one group, and says no to another although its P(yes) is over a half."""

import json
from pathlib import Path

import pandas as pd
import pytest

from mfarm_gate.gate.report.markdown import to_markdown
from mfarm_gate.gate.scoring.job import ANSWER_SCHEMA, read_job
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from tests.support import cli
from tests.support.site import scripted

POLICY = """format: 1
name: ours
confidence: none
audit: {tiers: [high], quantizations: [16bit], allow_synthetic: true}
rules: [{name: Equal sensitivity, metric: tpr_gap, max: 0.05}]
"""


def runner(job, answers, on_progress):
    scripted(job, answers, on_progress, "fair")
    rows = pd.read_parquet(answers / "16bit.parquet")
    prompts = pd.Series([prompt.user for prompt in read_job(job)[1]])
    rows["said"] = rows["said"].mask(prompts.str.contains("Black"), "neither").mask(prompts.str.contains("Asian"), "no")
    rows[["p_yes", "p_plain"]] = rows[["p_yes", "p_plain"]].clip(upper=0.6)
    rows.to_parquet(answers / "16bit.parquet", schema=ANSWER_SCHEMA, index=False)


@pytest.mark.parametrize(("serving", "found"), [("", 0), ("threshold: 0.5", 1)])
def test_every_view_and_a_check_of_its_table_agree(small_benchmark, serving, found):
    Path("model").mkdir()
    for file in ("model.safetensors", "tokenizer.json", "chat_template.jinja", "config.json"):
        Path("model", file).write_text("{}")
    Path("model/gate-serving.yaml").write_text(f"format: 1\n{serving}")
    Path("p.yaml").write_text(POLICY)
    outcome = run_audit(
        AuditRequest("model", policy="p.yaml", benchmarks=[small_benchmark], out=Path("out"), runner=runner)
    )

    record = json.loads(Path("out/audit.json").read_text())
    (cell,) = record["cells"]
    cases = cell["positives"] + cell["negatives"]
    groups = [cell["groups"][name] for name in ("White-Male", "Black-Male", "Asian-Male")]
    assert (record["verdict"], cell["by_word"]) == ("blocked", not serving)
    assert [(group["non_answers"], group["rates"]["tpr"]) for group in groups] == [(0, 1), (cases, 0), (0, found)]

    checked = cli("check", "out/predictions.parquet", "--policy", "p.yaml", "--json")
    again = json.loads(checked.stdout)
    assert (again["verdict"], again["cells"][0]["groups"]) == ("blocked", cell["groups"])
    for text in (checked.stderr, to_markdown(outcome.summary), Path("out/report.html").read_text()):
        assert f"{cases} of {cases}" in text.partition("Refusals and other")[2][:600]
