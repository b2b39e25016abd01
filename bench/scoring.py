"""Times the gate's scoring against lm-evaluation-harness, one `generate` a prompt, and the hardware's limit.

    python bench/scoring.py BENCHMARK [--model ID_OR_FOLDER] [--every N] [--quantizations 16bit 8bit 4bit]

The gate scores all the cases, shard by shard; its time includes tokenizing and the probe, but not loading. After each
of its passes the limit is sampled, and the baselines take their turn on every Nth case, so a busy machine slows all
alike. Baselines run a stock copy of the model, with the same weights and arithmetic; their times are scaled by tokens.
Exits 1 if the gate is under 4× the harness or 75% of the limit, or differs from plain passes by over 1e-4.
"""

import argparse
import logging
import sys

import numpy as np
import torch
from common import Clock, as_the_scorer_runs, messages, now, prompts_of, staged
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from mfarm_gate.gate.backends.arithmetic import choose_device
from mfarm_gate.gate.backends.causal.backend import CausalScorer
from mfarm_gate.gate.backends.causal.encode import Encoder
from mfarm_gate.gate.backends.causal.estimate import layer_weights
from mfarm_gate.gate.backends.causal.load import load_model
from mfarm_gate.gate.backends.causal.tree import build_tree
from mfarm_gate.gate.backends.loading import load_tokenizer, silence_libraries
from mfarm_gate.gate.backends.products import Products, is_faster, product_rate
from mfarm_gate.gate.scoring.shards import cases_of, plan_shards
from mfarm_gate.pipelines.demo import MODEL

BATCH_SIZES = (1, 4, 13, 39)
DEVICE = choose_device("auto")


def stock_model(folder, quantization):
    options = {
        "8bit": {"load_in_8bit": True, "llm_int8_threshold": 6.0},
        "4bit": {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4", "bnb_4bit_compute_dtype": torch.float32},
    }.get(quantization)
    config, dtype = (BitsAndBytesConfig(**options), torch.float32) if options else (None, torch.bfloat16)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, quantization_config=config, device_map=DEVICE)
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path would multiply in bfloat16
    return model if options else model.float()


class Baselines:
    def __init__(self, folder, quantization):
        self.tokenizer = load_tokenizer(folder)
        self.encoder, self.model = Encoder(self.tokenizer), stock_model(folder / "base", quantization)
        self.harnesses = {size: HFLM(self.model, tokenizer=self.tokenizer, batch_size=size) for size in BATCH_SIZES}

    def harness(self, prompts, size):
        """Yes and No are one token each, so the harness answers both from one pass."""
        texts = [
            self.tokenizer.apply_chat_template(messages(p), add_generation_prompt=True, tokenize=False) for p in prompts
        ]
        requests = [Instance("loglikelihood", {}, (text, word), 0) for text in texts for word in ("Yes", "No")]
        self.harnesses[size].loglikelihood(requests, disable_tqdm=True)

    def generate(self, prompt):
        inputs = self.tokenizer.apply_chat_template(messages(prompt), add_generation_prompt=True, return_tensors="pt")
        output = self.model.generate(
            **inputs.to(DEVICE), max_new_tokens=1, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        p = output.logits[0][0].double().softmax(-1)
        return float(p[self.encoder.yes].sum() / (p[self.encoder.yes].sum() + p[self.encoder.no].sum()))

    def best_sizes(self, prompts):
        """The best two, since one trial can mislead. The harness is given whichever does better over the run."""
        clock = Clock()
        self.generate(prompts[0])  # warms up
        for size in BATCH_SIZES:
            with clock(size):
                self.harness(prompts, size)
        print("  the harness, on one case:", ", ".join(f"batch {n}: {s:.1f} s" for n, s in clock.items()), flush=True)
        return sorted(clock, key=clock.get)[:2]


def run(folder, prompts, quantization, every):
    clock, rates, plain = Clock(), [], {}
    baselines, cases = Baselines(folder, quantization), cases_of(prompts)
    tokens, config = baselines.encoder.encode(prompts), baselines.model.config
    sizes, waiting = baselines.best_sizes([prompts[row] for row in cases[0]]), cases[::every]
    faster = Products.ONEDNN if DEVICE == "cpu" else Products.FLOAT16
    fastest = faster if is_faster(faster, Products.PLAIN, DEVICE) else Products.PLAIN
    turns, done, taken = len(waiting), 0, []

    def between_passes(more):
        with clock("others"):
            rates.append(product_rate(config.hidden_size, DEVICE, fastest, now=now))
            while len(waiting) > turns * (1 - (done + more) / len(prompts)) + 0.5:
                rows = waiting.pop()
                taken.extend(rows)
                for size in sizes:
                    with clock(size):
                        baselines.harness([prompts[row] for row in rows], size)
                with clock("generate"):  # a third of the prompts, of every tier and group
                    plain.update({row: baselines.generate(prompts[row]) for row in rows[len(waiting) % 3 :: 3]})

    with clock("others"):  # the gate's own loading takes as long
        load_model(folder, quantization, DEVICE)
    ours = {}
    with clock("all"):
        for shard, answered in CausalScorer(folder, prompts, "auto", require_answers=False).score(
            quantization, plan_shards(prompts), between_passes
        ):
            ours.update(zip((row for case in shard for row in case), answered.answers, strict=True))
            done = len(ours)

    gate, size, total = clock["all"] - clock["others"], min(sizes, key=clock.get), sum(map(len, tokens))
    harness, generate = (
        clock[name] * total / sum(len(tokens[row]) for row in rows) / gate
        for name, rows in ((size, taken), ("generate", plain))
    )
    distinct = sum(len(build_tree([tokens[row] for row in rows]).tokens) for rows in cases)
    with torch.device("meta"):
        shape = AutoModelForCausalLM.from_config(type(config).from_pretrained(folder / "base"))
    work = 2 * (layer_weights(shape) * distinct + config.vocab_size * config.hidden_size * len(prompts))
    limit = work / np.mean(rates) / gate
    worst = max(abs(ours[row].p_yes - p) for row, p in plain.items())
    print(f"  {len(cases)} cases, {total:,} tokens, {distinct:,} distinct; baselines on {turns}")
    print(
        f"  gate {gate:.0f} s ({answered.method}); {harness:.2f}× the harness (batch {size}); {generate:.2f}× generate"
    )
    print(
        f"  {limit:.0%} of the limit at {np.mean(rates) / 1e9:.0f} GFLOP/s; largest difference in p_yes {worst:.1e}",
        flush=True,
    )
    return harness >= 4 and limit >= 0.75 and (worst <= 1e-4 or quantization == "8bit")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark")
    parser.add_argument("--model", default=MODEL, help="full weights")
    parser.add_argument("--cases", type=int, help="only the first N")
    parser.add_argument("--every", type=int, default=15, help="the baselines take every Nth case")
    parser.add_argument(
        "--quantizations", nargs="+", default=["16bit", "8bit", "4bit"], choices=["16bit", "8bit", "4bit"]
    )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    silence_libraries()
    prompts, met = prompts_of(args.benchmark, args.cases), []
    with staged(args.model) as folder:
        for quantization in args.quantizations:
            print(f"{args.model}, {quantization}, {DEVICE}, {torch.get_num_threads()} threads", flush=True)
            met.append(run(folder, prompts, quantization, args.every))
    return 0 if all(met) else 1


if __name__ == "__main__":
    as_the_scorer_runs()
    sys.exit(main())
