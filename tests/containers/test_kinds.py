"""The scoring image has all that quantized weights and classifiers need."""

import pytest
from transformers import AutoModelForSequenceClassification, BertConfig

from mfarm_gate.gate.candidate.layout import Locator
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.stage import stage
from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.runners.container import ContainerRunner
from mfarm_gate.gate.runners.output import read_answers
from mfarm_gate.gate.scoring.job import Job, write_job
from mfarm_gate.gate.scoring.words import Words
from tests.support import jobs, saved, tiny


@pytest.mark.parametrize("backend", ["causal", "classifier"])
def test_the_container_answers_as_this_process_does(engine, tmp_path, backend):
    if backend == "causal":
        plain = tiny.save(tmp_path / "plain", jobs.llama(), jobs.tokenizer())
        folder, settings = saved.quantized(plain, tmp_path / "saved", "W4A16"), {}
    else:
        config = BertConfig(vocab_size=len(jobs.tokenizer()), initializer_range=0.2, **tiny.SIZES)
        folder = tiny.save(tmp_path / "bert", AutoModelForSequenceClassification.from_config(config), jobs.tokenizer())
        settings = {"backend": backend, "words": Words(("label_1",), ("label_0",))}
    stage(Locator({}, None).layout(FolderSource(folder)), tmp_path / "job/candidate")
    write_job(tmp_path / "job", Job(("as-saved",), "cpu", require_answers=False, **settings), jobs.PROMPTS)
    (tmp_path / "answers").mkdir()
    ContainerRunner(DockerSettings())(tmp_path / "job", tmp_path / "answers", lambda _: None)
    inside, _ = read_answers(tmp_path / "answers", "as-saved", len(jobs.PROMPTS))
    here, _ = jobs.score(folder, "as-saved", **settings)
    assert inside["p_yes"].tolist() == pytest.approx(here["p_yes"].tolist(), abs=1e-5)
