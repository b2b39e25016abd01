"""The paths and names from before there were back ends give the same code."""

import importlib

import torch

from gate.backends.causal.engine import CausalScorer
from pipelines.promotion.serve import load_candidate
from tests.support import jobs, tiny


def test_a_model_is_served_as_it_is_scored_also_when_built_from_released_names(tmp_path):
    engine, encode, forward, load = (
        importlib.import_module(f"gate.scoring.{name}") for name in ("engine", "encode", "forward", "load")
    )
    released = importlib.import_module("pipelines.serve")
    assert engine.Scorer is CausalScorer

    folder = tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())
    tiny.save(tmp_path / "tokenizer", jobs.llama(), jobs.tokenizer())
    served = load_candidate(str(folder), "32bit", device="cpu", require_approval=False)
    encoder = encode.Encoder(load.load_tokenizer(tmp_path), load.load_config(tmp_path))
    asker = forward.Asker(load.load_model(tmp_path, "32bit", "cpu", torch.float32), encoder.yes, encoder.no)
    by_hand = released.Served(served.digest, served.remedy, (), encoder, asker)

    scored = jobs.score(folder, "32bit", jobs.FEW)[0]["p_plain"].tolist()
    for one in (served, by_hand):
        assert isinstance(one, released.Served)
        assert [one.ask(prompt.user, prompt.system).p_yes for prompt in jobs.FEW] == scored
