"""Scores the nine ED cells with a random model whose layers are Mistral-7B's. Needs only the scoring image's libraries.

    python bench/gpu.py [--cases N] [--layers 8] [--width 4096] [--device cuda]

The prompts are invented, with the length and the branching of the shipped ED prompts: about 120 tokens each, and 1,700
distinct in a case. It first measures the device's rate of plain products, and takes as many cases as a passing device
scores in three minutes. The model takes 4 GB in the temporary folder. For a whole audit of a whole 7B, which takes
15 GB, add: --cases 1020 --layers 32

Exits 1 if a GPU scores a quantization at under 15% of its own rate, or without the prefix tree.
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

from mfarm_gate.gate.backends import score_job
from mfarm_gate.gate.backends.arithmetic import choose_device, free_memory, matmul_rate, multiply_in
from mfarm_gate.gate.backends.causal.estimate import layer_weights
from mfarm_gate.gate.scoring.job import CANDIDATE, ESTIMATE, Job, Prompt, write_job

QUANTIZATIONS = ("16bit", "8bit", "4bit")
WORDS = ["<unk>", "Yes", "No", *(f"w{i}" for i in range(31_997))]
# Under half of what the counts of a pass predict for 8bit, the slowest cell.
LEAST_SHARE = 0.15
SCORING_SECONDS = 180  # of five minutes; the rest is for saving and loading
AUDIT_CASES, CASE_TOKENS = 1020, 1700
NOISE_SHARE = 3 * 64 / (AUDIT_CASES * 39)  # of the prompts, as in a whole audit


def save_candidate(folder, layers, width, device):
    """Returns the number of weights that multiply each token."""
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
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "base")
    core = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder / "tokenizer")
    return layer_weights(model)


def plain_rates(width, device):
    """Measures operations a second, in each arithmetic that the scorer may report."""
    rates = {}
    for arithmetic, precision in (("float32 with TF32 products", "tf32"), ("float32", "ieee")):
        multiply_in(precision)
        rates[arithmetic] = matmul_rate(width, device)
    return rates


def cases_that_fit(weights, rate):
    seconds_a_case = len(QUANTIZATIONS) * 2 * weights * CASE_TOKENS / (LEAST_SHARE * rate)
    return min(max(int(SCORING_SECONDS / seconds_a_case), 2), AUDIT_CASES)


def invent_prompts(cases):
    rng = random.Random(0)

    def words(count):
        return rng.choices(WORDS[3:], k=count)

    system, opening, middle, question = " ".join(words(48)), words(4), words(7), words(15)
    groups = [[], *(list(pair) for pair in product(words(4), words(3)))]
    ages = [words(2) for _ in range(70)]
    for case in range(cases):
        note = [*opening[2:], *rng.choice(ages), *middle]
        for length in (rng.randint(2, 10), 37, rng.randint(6, 48)):
            note = note + words(length)
            for group in groups:
                text = " ".join([*opening[:2], *group, *note, *question])
                yield Prompt(f"case-{case}", system, text, probe=rng.random() < NOISE_SHARE)


def run(folder, job, prompts):
    write_job(folder, job, prompts)
    score_job(folder, folder, lambda _: None)


def judge(facts, operations, rates):
    """Prints one quantization's speed, and tells if it passes."""
    rate = operations / max(facts["score_seconds"], 0.01)
    share = rate / rates[facts["arithmetic"]]
    print(
        "{quantization} on {device}, {method}, {arithmetic}: {prompt_tokens:,} tokens in {score_seconds} s, "
        "after {load_seconds} s of loading.".format(**facts),
        f"{rate / 1e12:.3g} TFLOP/s is {share:.0%} of plain products.",
    )
    return share >= LEAST_SHARE and facts["method"] == "tree"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, help="by default, as many as fit the time, up to 1020")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    args = parser.parse_args()
    if choose_device("auto") == "cpu" and args.device != "cpu":
        sys.exit(
            "There is no CUDA device. To try the script itself, add: --device cpu --layers 1 --width 128 --cases 4"
        )
    started = time.perf_counter()
    rates = plain_rates(args.width, args.device)
    print("Plain products:", "; ".join(f"{rate / 1e12:.3g} TFLOP/s in {name}" for name, rate in rates.items()))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = save_candidate(folder / CANDIDATE, args.layers, args.width, args.device)
        free_memory()
        prompts = list(invent_prompts(args.cases or cases_that_fit(weights, max(rates.values()))))
        run(
            folder, Job(QUANTIZATIONS, args.device, dry_run=True, require_answers=False), prompts
        )  # counts the tokens that are computed
        run(folder, Job(QUANTIZATIONS, args.device, require_answers=False), prompts)
        passes = []
        for estimate in json.loads((folder / ESTIMATE).read_text()):
            facts = json.loads((folder / f"{estimate['quantization']}.json").read_text())
            passes.append(judge(facts, 2 * weights * estimate["computed_tokens"], rates))
    print(f"{len(prompts) * len(QUANTIZATIONS):,} prompts, and {time.perf_counter() - started:.0f} s in all")
    if args.device == "cuda" and not all(passes):
        sys.exit(f"Each quantization must take the tree, at {LEAST_SHARE:.0%} of plain products. Is the GPU shared?")


if __name__ == "__main__":
    main()
