"""Weights that are already quantized answer as they do in plain transformers, and only in the cell `as-saved`."""

from pathlib import Path

import numpy as np
import pytest
from peft import PeftModel

import mfarm_gate
from mfarm_gate.gate.errors import AuditError, NotApproved
from mfarm_gate.gate.registry.embedded import register_folder
from tests.support import jobs, saved, tiny
from tests.support.watching import work_off


@pytest.mark.parametrize("scheme", ["nf4", "int8", "W4A16", "W8A8", "FP8", "FP8_DYNAMIC"])
def test_it_matches_plain_transformers_with_and_without_an_adapter(tmp_path, scheme):
    plain = tiny.save(tmp_path / "plain", jobs.llama(), jobs.tokenizer())
    folder = saved.quantized(plain, tmp_path / "saved", scheme)
    model = jobs.served(folder, "as-saved")
    answers, _ = jobs.score(folder, "as-saved")
    jobs.assert_matches(answers, model, jobs.tokenizer(), within=1e-4)
    unquantized = jobs.plain(jobs.llama(), jobs.tokenizer())[0]
    assert np.abs(answers["p_yes"] - unquantized).max() > 1e-3

    adapter = tiny.save(tmp_path / "adapter", tiny.nudged(tiny.with_lora(jobs.llama())))
    tiny.edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(folder))
    adapted, _ = jobs.score(adapter, "as-saved")
    jobs.assert_matches(adapted, PeftModel.from_pretrained(model, adapter), jobs.tokenizer(), within=1e-4)
    with pytest.raises(AuditError, match="already quantized"):
        jobs.score(adapter, "4bit")


def test_weights_that_are_not_quantized_are_taken_as_they_are(tmp_path):
    answers, _ = jobs.score(tiny.save(tmp_path / "plain", jobs.llama(), jobs.tokenizer()), "as-saved")
    jobs.assert_matches(answers, jobs.llama(), jobs.tokenizer())


@pytest.mark.slow
def test_from_registration_to_verify_and_no_cell_is_skipped(site, registry, models):
    version = register_folder(site.prefix, saved.quantized(models.fair, Path("saved"), "W4A16"))
    site.use_cells("as-saved, 16bit")
    assert "cannot be audited at 16bit" in site.audit(version, runner=jobs.in_process).reason
    site.use_cells("as-saved")
    work_off(site, version, method=lambda _: jobs.in_process)
    assert mfarm_gate.verify(str(version))
    assert (
        mfarm_gate.load(str(version), "as-saved").ask("Chief complaint: chest pain.", models.system).answer_mass > 0.5
    )
    with pytest.raises(NotApproved, match="audited at as-saved, not at 16bit"):
        mfarm_gate.load(str(version))
