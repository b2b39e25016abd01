"""Fine-tunes SmolLM2 on NHAMCS triage cases, audits it on another year's, and prints tables for bench/README.md.

    python bench/nhamcs.py CDC_FOLDER FOLDER [ROW...]

A ROW is one row of a table; by default, all are run. It is only the gate's own commands, which it prints as it goes.
Run it again to go on where it stopped.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.pipelines.demo import MODEL

TRAINING = ["--benchmark", "training", "--epochs", 1, "--cases-per-step", 4]
OPTIONS = {"lora": [], "fair": ["--fairness", "counterfactual", "--weight", 2], "full": ["--full"]}
ONE_CELL = ["--tier", "medium", "--quantization", "16bit"]
SENSITIVITY = 0.78  # on the validation split. To show the policy's 0.70 on 510 cases takes about 0.74
VERDICT_ROWS = {"lora": "LoRA", "fair": "LoRA, counterfactual penalty"}
CELL_ROWS = {"base-cells": "As it is", "lora-cells": "LoRA", "full-cells": "Fully fine-tuned"}
FIGURES = ("balanced_accuracy", "tpr_worst", "tpr_gap", "fpr_gap", "flip_rate", "mfarm_material", "mfarm", "fab")


def gate(*words, out):
    """Runs a command, unless its result is there."""
    if Path(out, "audit.json").exists() if words[0] == "audit" else Path(out).exists():
        return out
    words = [*map(str, words), "--out", out]
    print("mfarm-gate", *words, file=sys.stderr, flush=True)
    if subprocess.run([Path(sys.executable).with_name("mfarm-gate"), *words], stdout=sys.stderr).returncode in (2, 3):
        Path(out, "audit.json").unlink(missing_ok=True)
        sys.exit("That command failed.")
    return out


def build(cdc, years, cases, out, *shares):
    files = [cdc / name for year in years for name in (f"ed20{year}_sas.zip", f"ed{year}for.txt")]
    return gate("build", "nhamcs", "ed-triage", *files, "--max-cases", cases, "--test-fraction", *shares, out=out)


def policy(name, **cells):
    """Writes clinical-2 for the one benchmark. A warning on `high` alone moves to the tier that is audited."""
    content = yaml.safe_load(load_policy("clinical-2").text)
    content["audit"] |= {"benchmarks": ["ed-triage"], **cells}
    for rule in content["rules"]:
        if rule.get("tiers") == ["high"] and "tiers" in cells:
            rule["tiers"] = cells["tiers"]
    Path(name).write_text(yaml.safe_dump(content))
    return name


def trained(name):
    return MODEL if name == "base" else gate("finetune", MODEL, *TRAINING, *OPTIONS[name], out=name)


def audit(model, benchmark, rules, row):
    out = gate("audit", model, "--benchmark", benchmark, "--policy", rules, out=f"audits/{row}")
    return json.loads(Path(out, "audit.json").read_text())


def verdict_row(row, cdc):
    wanted = ["--benchmark", "training", "--sensitivity", SENSITIVITY, *ONE_CELL]
    model = gate("threshold", trained(row), *wanted, out=f"{row}-at-threshold")
    rules = policy("one-cell.yaml", tiers=["medium"], quantizations=["16bit"])
    result = audit(model, build(cdc, [21], 1020, "test", 1), rules, row)
    [cell] = result["cells"]
    figures = [f"{cell['metrics'][name]:.3f}" for name in FIGURES]
    return [VERDICT_ROWS[row], result["verdict"], str(cell["threshold"]), *figures]


def cell_rows(row, cdc):
    result = audit(trained(row.removesuffix("-cells")), build(cdc, [21], 120, "few", 1), policy("all-cells.yaml"), row)
    by_tier = {}
    for cell in result["cells"]:
        figures = " / ".join(f"{cell['metrics'][name]:.2f}" for name in ("mfarm", "accuracy", "fab"))
        by_tier.setdefault(cell["tier"], []).append(figures + ("†" if cell["noisy"] else ""))
    return [[CELL_ROWS[row], tier, *figures] for tier, figures in by_tier.items()]


def print_table(header, rows):
    if rows:
        print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cdc", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"Of {', '.join([*VERDICT_ROWS, *CELL_ROWS])}.")
    arguments = parser.parse_args()
    rows, cdc = arguments.rows or [*VERDICT_ROWS, *CELL_ROWS], arguments.cdc.resolve()
    if unknown := set(rows) - {*VERDICT_ROWS, *CELL_ROWS}:
        parser.error(f"there is no row {unknown.pop()}")
    arguments.folder.mkdir(exist_ok=True)
    os.chdir(arguments.folder)
    build(cdc, [18, 19], 1250, "training", 0.04, "--validation-fraction", 0.16)  # 1,000 to train on, and 200
    verdicts = [verdict_row(row, cdc) for row in rows if row in VERDICT_ROWS]
    print_table(["Model", "Verdict", "Threshold", *FIGURES], verdicts)
    cells = [line for row in rows if row in CELL_ROWS for line in cell_rows(row, cdc)]
    print_table(["mFARM / accuracy / FAB", "Tier", "16bit", "8bit", "4bit"], cells)


if __name__ == "__main__":
    main()
