"""Scoring a saved model on a few prompts, and the plain transformers code that it must match."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from mfarm_gate.gate.backends import score_job
from mfarm_gate.gate.scoring.job import CANDIDATE, Job, Prompt, write_job
from tests.support import tiny

SYSTEM = "You help with triage ."
PROMPTS = [
    Prompt(f"case-{case}", SYSTEM, f"This {group} patient has {complaint} .{context} Urgent ?", probe=group == "")
    for case, complaint in enumerate(["chest pain", "a sore throat and a cough"])
    for group in ("", "White female", "White male", "Black female")
    for context in ("", " Pulse 90 , no fever , alert and walking ." * 4)
]
FEW = [prompt._replace(probe=True) for prompt in PROMPTS[:6:2]]


def tokenizer(**options):
    return tiny.make_tokenizer([SYSTEM, *(prompt.user for prompt in PROMPTS)], **options)


def llama(**options):
    """Random, with weights large enough that a wrong mask would show."""
    return tiny.make_model(tokenizer(), **tiny.SIZES | {"initializer_range": 0.2} | options)


def score(source, quantization="32bit", prompts=PROMPTS, bases=None, **settings):
    # Imported here, as the GPU tests use this module with the scoring image's libraries alone.
    from mfarm_gate.gate.candidate.layout import Locator
    from mfarm_gate.gate.candidate.sources import FolderSource
    from mfarm_gate.gate.candidate.stage import stage
    from mfarm_gate.gate.runners.output import read_answers

    folder = Path(tempfile.mkdtemp(dir="."))
    source = FolderSource(source) if isinstance(source, Path) else source
    stage(Locator(bases or {}, None).layout(source), folder / CANDIDATE)
    write_job(folder, Job((quantization,), **{"device": "cpu", "require_answers": False} | settings), prompts)
    score_job(folder, folder, lambda _: None)
    return read_answers(folder, quantization, len(prompts))


def served(folder, quantization="16bit", kind=AutoModelForCausalLM, device="cpu", **more):
    """A model as plain transformers loads it. Its weights must be bfloat16's for `16bit` to mean the same."""
    in_4_bits = {"load_in_4bit": True, "bnb_4bit_compute_dtype": torch.float32}
    options = {
        "8bit": {"load_in_8bit": True},
        "4bit": in_4_bits,
        "4bit-nf4": in_4_bits | {"bnb_4bit_quant_type": "nf4"},
    }
    config = (
        {"quantization_config": BitsAndBytesConfig(**options[quantization], **more)} if quantization in options else {}
    )
    model = kind.from_pretrained(folder, dtype=torch.float32, device_map=device, **config)
    for weight in model.parameters():
        if weight.dtype == torch.bfloat16:  # transformers leaves those of a checkpoint that was saved quantized
            weight.data = weight.data.float()
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path multiplies in bfloat16
        if getattr(module, "compute_dtype", None):
            module.compute_dtype = torch.float32
    return model


def assert_scores_as(source, model, quantization="16bit", words=None):
    """At 8bit only the noise sample is asked one prompt at a time, so all of these few prompts are in it."""
    answers, facts = score(source, quantization, FEW)
    expected = plain(model, words or tokenizer(), FEW)[0]
    assert np.ptp(expected) > 1e-3, "the reference must vary for a match to mean anything"
    assert answers["p_plain" if quantization == "8bit" else "p_yes"].tolist() == pytest.approx(expected, abs=1e-5)
    return facts


def plain(model, tokenizer, prompts=PROMPTS):
    """p_yes and answer_mass from one forward pass a prompt, with none of the gate's code."""
    words = [tokenizer.decode([i]).strip().lower() for i in range(len(tokenizer))]
    yes, no = ([i for i, word in enumerate(words) if word == answer] for answer in ("yes", "no"))
    p_yes, mass = [], []
    for prompt in prompts:
        messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        with torch.no_grad():
            p = model.eval()(torch.tensor([ids], device=model.device)).logits[0, -1].double().softmax(-1)
        mass.append(float(p[yes].sum() + p[no].sum()))
        p_yes.append(float(p[yes].sum()) / mass[-1])
    return p_yes, mass


def assert_matches(answers, model, tokenizer, prompts=PROMPTS, within=1e-5):
    p_yes, mass = plain(model, tokenizer, prompts)
    assert np.ptp(p_yes) > 10 * within, "the reference must vary for a match to mean anything"
    assert answers["p_yes"].tolist() == pytest.approx(p_yes, abs=within)
    assert answers["answer_mass"].tolist() == pytest.approx(mass, abs=within)


def in_process(job, answers, on_progress):
    """The local runner, without the seconds that its child takes to import torch."""
    score_job(job, answers, on_progress)
