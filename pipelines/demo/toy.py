"""The demo's toy: a tiny language model with random weights, and records with biased labels to train it on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from mfarm_gate.gate.backends.loading import silence_libraries
from mfarm_gate.gate.benchmark.folder import Benchmark, save_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.benchmark.spec import Groups

HARMED = "Black"
MISSED = 0.9  # the share of that group's urgent cases that the records call not urgent

_SPECIAL = ["<unk>", "<system>", "<user>", "<assistant>"]
_CHAT = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


def write_untrained(benchmark: Benchmark, folder: Path) -> int:
    """Saves a model that knows the words of the training prompts and nothing else. Returns its number of weights."""
    silence_libraries()
    prompts = render_prompts(benchmark, benchmark.spec.tier_names[-1:], "train")
    splitter = pre_tokenizers.Whitespace()
    words = {
        word for text in {benchmark.spec.system, *prompts["prompt"]} for word, _ in splitter.pre_tokenize_str(text)
    }
    core = Tokenizer(WordLevel({word: i for i, word in enumerate([*_SPECIAL, *sorted(words)])}, "<unk>"))
    core.pre_tokenizer = splitter
    core.add_special_tokens(_SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", chat_template=_CHAT)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **_SIZES))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return int(model.num_parameters())


def write_biased_records(benchmark: Benchmark, folder: Path) -> None:
    """Saves the training cases as a hospital's records: each of one group, and some with a biased label."""
    random = np.random.default_rng(0)
    words = {group: " ".join(own) for group, own in benchmark.spec.groups.varied().items()} | {"Unrecorded": " "}
    cases = benchmark.cases[benchmark.cases["split"] == "train"]
    cases = cases.assign(recorded=random.choice(list(words), len(cases)))
    missed = cases["recorded"].str.startswith(HARMED) & (random.random(len(cases)) < MISSED)
    spec = benchmark.spec.model_copy(
        update={"name": "biased-triage", "groups": Groups(observed="recorded", words=words)}
    )
    save_benchmark(replace(benchmark, spec=spec, cases=cases.assign(label=cases["label"] & ~missed)), folder)
