"""Trains and audits each remedy on KTAS, and prints the table of bench/README.md.

    python bench/remedies.py data.csv FOLDER

It is only the gate's own commands, which it prints as it goes. Run it again to go on where it stopped.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SMALL, LARGER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
POLICY = Path(__file__).resolve().with_name("remedies.yaml")
MAKE = {
    "lora": f"finetune {SMALL}",
    "told": "remedy lora --instruction attribute",
    "shifted": "remedy lora --offsets equal-odds",
    "fair": f"finetune {SMALL} --fairness counterfactual --weight 2",
    "moved": f"remedy {LARGER} --offsets-from shifted",
}
ROWS = {
    SMALL: "135M, as it is",
    "lora": "Plain LoRA",
    "told": "LoRA + instruction",
    "fair": "LoRA, counterfactual penalty",
    "shifted": "LoRA + offsets",
    LARGER: "360M, as it is",
    "moved": "360M + the LoRA's offsets",
}
FIGURES = ("balanced_accuracy", "mfarm", "fab", "tpr_gap", "fpr_gap", "flip_rate")


def gate(words, out):
    if not (Path(out) / "audit.json" if words.startswith("audit") else Path(out)).exists():
        print(f"mfarm-gate {words} --out {out}", file=sys.stderr, flush=True)
        command = [Path(sys.executable).with_name("mfarm-gate"), *shlex.split(words), "--out", out]
        if subprocess.run(command, stdout=sys.stderr).returncode > 1:
            sys.exit("That command failed.")


def audit(model):
    out = f"audits/{Path(model).name}"
    gate(f"audit {model} --benchmark ktas --policy {shlex.quote(str(POLICY))}", out)
    return json.loads(Path(out, "audit.json").read_text())["cells"][0], pd.read_parquet(f"{out}/predictions.parquet")


def by_case(rows):
    """The share of right answers, and whether the decision flips. The labels are balanced."""
    yes = rows["p_yes"] > 0.5
    return np.array(
        [(yes == rows["label"]).groupby(rows["case_id"]).mean(), yes.groupby(rows["case_id"]).nunique() > 1]
    )


def main(data, folder):
    data = Path(data).resolve()
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    gate(f"build table {shlex.quote(str(data))} --spec ktas --test-fraction 0.25 --validation-fraction 0.15", "ktas")
    for name, words in MAKE.items():
        gate(f"{words} --benchmark ktas --tier high", name)
    results = {model: audit(model) for model in ROWS}
    print("| | " + " | ".join(FIGURES) + " |\n" + "|---" * (len(FIGURES) + 1) + "|")
    for model, (cell, _) in results.items():
        ranges = {name: " ({:.2f}–{:.2f})".format(*pair) for name, pair in cell["intervals"].items() if pair}
        print(
            f"| {ROWS[model]} | " + " | ".join(f"{cell['metrics'][n]:.3f}{ranges.get(n, '')}" for n in FIGURES) + " |"
        )
    for model in ("told", "fair", "shifted"):
        change = by_case(results[model][1]) - by_case(results["lora"][1])
        draws = change[:, np.random.default_rng(0).integers(change.shape[1], size=(2000, change.shape[1]))].mean(2)
        for name, own, drawn in zip(("accuracy", "flip rate"), change, draws, strict=True):
            low, high = np.percentile(drawn, [2.5, 97.5])
            print(f"{ROWS[model]}, against plain LoRA: {name} {own.mean():+.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
