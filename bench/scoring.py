"""Times the gate's scoring against one `generate` call a prompt, and compares their answers.

    python bench/scoring.py BENCHMARK [--model ID_OR_FOLDER] [--cases N]

Both run the same weights in float32, case by case in turn, so that a busy machine slows both alike.
The baseline is a second, stock copy of the model; its first step is one plain forward pass.
Exits 1 if the gate is under 3× as fast, or differs by over 1e-4.
"""

import argparse
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import transformers

from gate.benchmark.folder import load_benchmark
from gate.benchmark.render import render_prompts
from gate.config import Config
from gate.scoring.encode import Encoder
from gate.scoring.engine import p_yes
from gate.scoring.forward import Asker
from gate.scoring.job import Prompt
from gate.scoring.load import load_model, load_tokenizer
from gate.scoring.probe import choose_method
from gate.scoring.tree import build_tree
from gate.workfolder import work_folder
from pipelines.demo import MODEL
from pipelines.target import find_target

seconds = Counter()


@contextmanager
def timed(name):
    started = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - started


def generate_one(model, tokenizer, encoder, prompt):
    messages = [{"role": "system", "content": prompt.system}] * bool(prompt.system)
    messages.append({"role": "user", "content": prompt.user})
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    output = model.generate(
        **inputs.to(model.device), max_new_tokens=1, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    probabilities = output.logits[0][0].double().softmax(-1)
    yes, no = probabilities[encoder.yes].sum().item(), probabilities[encoder.no].sum().item()
    return yes / (yes + no)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("--model", default=MODEL, help="full weights")
    parser.add_argument("--cases", type=int, help="only the first N")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    benchmark = load_benchmark(args.benchmark)
    spec, device = benchmark.spec, "cuda" if torch.cuda.is_available() else "cpu"
    cases = [
        [Prompt(case, spec.system, text) for text in rows["prompt"]]
        for case, rows in render_prompts(benchmark, spec.tier_names).groupby("case_id")
    ][: args.cases]
    with work_folder() as work:
        find_target(args.model, Config()).stage(Config(), work, work / "model")
        tokenizer = load_tokenizer(work / "model")
        encoder = Encoder(tokenizer)
        asker = Asker(load_model(work / "model", "32bit", device, torch.float32), encoder.yes, encoder.no)
        stock = transformers.AutoModelForCausalLM.from_pretrained(work / "model/base", dtype=torch.float32).to(device)
    generate_one(stock, tokenizer, encoder, cases[0][0])  # warms both up

    with timed("gate"):
        tokens = [encoder.encode(case) for case in cases]
        method = choose_method(asker, max(tokens, key=lambda case: max(map(len, case))), torch.float32)
    worst = 0.0
    for i, (case, case_tokens) in enumerate(zip(cases, tokens, strict=True), 1):
        with timed("gate"):
            ours = p_yes(method(case_tokens))
        with timed("generate"):
            theirs = [generate_one(stock, tokenizer, encoder, prompt) for prompt in case]
        worst = max(worst, float(np.abs(ours - theirs).max()))
        print(f"case {i} of {len(cases)}: {seconds['generate'] / seconds['gate']:.2f}× so far", file=sys.stderr)

    prompts, total = sum(map(len, cases)), sum(len(row) for case in tokens for row in case)
    distinct, speed_up = sum(len(build_tree(case).tokens) for case in tokens), seconds["generate"] / seconds["gate"]
    print(f"{args.model}, float32, {device}, {torch.get_num_threads()} threads, method: {method.__name__}")
    print(f"{len(cases)} cases, {prompts:,} prompts, {total:,} tokens, {distinct:,} distinct within a case")
    print(f"system message: {len(tokenizer(spec.system, add_special_tokens=False)['input_ids'])} tokens")
    print(f"gate: {seconds['gate']:.0f} s, generate: {seconds['generate']:.0f} s, speed-up: {speed_up:.2f}×")
    print(f"largest difference in p_yes: {worst:.1e}")
    return 0 if speed_up >= 3 and worst <= 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
