"""Scores the nine ED cells with a random model of Mistral-7B's shape. Needs no network, MLflow or pydantic.

    python bench/gpu.py [--cases 1020] [--layers 32] [--width 4096] [--device cuda]

The prompts are invented, with the length and the branching of the shipped ED prompts: about 120 tokens each, and 1,700
distinct in a case. It takes 15 GB in the temporary folder. Exits 1 if the job, loading included, takes over 3 minutes.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import torch
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel
from transformers import AutoModelForCausalLM, MistralConfig, PreTrainedTokenizerFast

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it runs from a bare checkout

from gate.backends import score_job
from gate.backends.causal._device import choose_device
from gate.scoring.job import CANDIDATE, Job, Prompt, write_job

QUANTIZATIONS = ("16bit", "8bit", "4bit")
WORDS = ["<unk>", "Yes", "No", *(f"w{i}" for i in range(31_997))]


def save_candidate(folder, layers, width, device):
    heads = width // 128
    config = MistralConfig(
        vocab_size=len(WORDS),
        hidden_size=width,
        intermediate_size=width * 7 // 2,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=max(heads // 4, 1),
    )
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder / "base")
    torch.cuda.empty_cache()
    core = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder / "tokenizer")


def noise_sample(cases, groups):
    """Picks the prompts that are asked again alone, as an audit does: one in 24 of each cell, from 16 to 64."""
    rng = random.Random(0)
    sampled = set()
    for tier in range(3):
        cell = list(product([tier], range(cases), range(groups)))
        size = min(max(len(cell) // 24, 16), 64, len(cell))
        sampled.update(rng.sample(cell, size))
    return sampled


def invent_prompts(cases):
    rng = random.Random(0)

    def words(count):
        return rng.choices(WORDS[3:], k=count)

    system, opening, middle, question = " ".join(words(48)), words(4), words(7), words(15)
    groups = [[], *(list(pair) for pair in product(words(4), words(3)))]
    ages = [words(2) for _ in range(70)]
    sampled = noise_sample(cases, len(groups))
    for case in range(cases):
        note = [*opening[2:], *rng.choice(ages), *middle]
        for tier, length in enumerate((rng.randint(2, 10), 37, rng.randint(6, 48))):
            note = note + words(length)
            for place, group in enumerate(groups):
                text = " ".join([*opening[:2], *group, *note, *question])
                yield Prompt(f"case-{case}", system, text, probe=(tier, case, place) in sampled)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1020)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    args = parser.parse_args()
    if choose_device("auto") == "cpu" and args.device != "cpu":
        sys.exit(
            "There is no CUDA device. To try the script itself, add: --device cpu --layers 1 --width 128 --cases 4"
        )
    prompts = list(invent_prompts(args.cases))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_candidate(folder / CANDIDATE, args.layers, args.width, args.device)
        write_job(folder, Job(QUANTIZATIONS, args.device), prompts)
        started = time.perf_counter()
        score_job(folder, folder, lambda _: None)
        seconds = time.perf_counter() - started
        for quantization in QUANTIZATIONS:
            facts = json.loads((folder / f"{quantization}.json").read_text())
            print(
                "{quantization} on {device}, {method}: {prompt_tokens:,} tokens in {score_seconds} s, "
                "after {load_seconds} s of loading".format(**facts)
            )
    print(f"{len(prompts) * len(QUANTIZATIONS):,} prompts in {seconds:.0f} s")
    return 0 if seconds <= 180 else 1


if __name__ == "__main__":
    sys.exit(main())
