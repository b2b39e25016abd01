"""Against a real llama-server."""

from pathlib import Path

import pandas as pd
import pytest

import mfarm_gate
from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.demo import MODEL
from tests.support import llama, server, tiny
from tests.support.jobs import in_process
from tests.support.stand_in import bind
from tests.support.watching import work_off

pytestmark = pytest.mark.slow


def test_from_registration_to_verify_and_a_swap(site, registry, large_benchmark, tmp_path):
    models = tiny.Planted(large_benchmark, tmp_path, llama.byte_level_tokenizer)
    Path("version").mkdir()
    fair = llama.write_gguf(models.fair, tmp_path / "version/model.gguf")
    other = llama.write_gguf(models.always_yes, tmp_path / "other.gguf")
    version, port = register_folder(site.prefix, fair.parent), server.free_port()
    assert "already quantized (GGUF)" in site.audit(version).reason

    with llama.serving(fair, "triage-1", port=port) as url:
        bind(site, version, url, "triage-1")
        work_off(site, version)
        assert mfarm_gate.promote(str(version), "champion").expires
    assert "its server cannot be checked" in mfarm_gate.verify(str(version)).reason
    with llama.serving(other, "triage-1", port=port):
        assert "is not the model that was audited" in mfarm_gate.verify(str(version)).reason
    with llama.serving(fair, "triage-1", port=port):
        assert mfarm_gate.verify(str(version))
        always_no = {"logit_bias": {models.tokenizer.convert_tokens_to_ids("No"): 100}}
        bind(site, version, url, "triage-1", request=always_no)
        assert "a logit bias" in mfarm_gate.audit(str(version)).reason


@pytest.mark.usefixtures("hub")
def test_smollm2_at_f32_answers_as_the_local_engine_does(site, ed_tables, tmp_path):
    staged = tmp_path / "staged"
    find_target(MODEL, Config()).stage(Config(), tmp_path, staged)
    for path in (staged / "tokenizer").iterdir():
        path.rename(staged / "base" / path.name)
    benchmark = tmp_path / "two"
    build_ed_triage([ed_tables], benchmark, Sampling(max_cases=2, test_fraction=1))
    site.use_cells("32bit")
    site.audit(staged / "base", policy="quick.yaml", benchmarks=[benchmark], runner=in_process, out=Path("local"))

    site.use_cells("as-served")
    with llama.serving(llama.write_gguf(staged / "base", tmp_path / "f32.gguf", "smollm"), "smol") as url:
        result = mfarm_gate.audit(url, "quick.yaml", benchmark, served_model="smol", out="served")
    assert result.verdict == "blocked", result.reason
    local, served = (pd.read_parquet(f"{name}/predictions.parquet") for name in ("local", "served"))
    both = local.merge(served, on=["case_id", "group"])
    print(f"largest difference: {(both['p_yes_x'] - both['p_yes_y']).abs().max():.4f}")
    assert len(both) == 26 and both["p_yes_x"].max() - both["p_yes_x"].min() > 0.02
    assert both["p_yes_y"].tolist() == pytest.approx(both["p_yes_x"].tolist(), abs=0.005)
