"""Writes benchmarks' prompts to one table, to be scored elsewhere and judged by `check`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.tables.checksum import with_checksum
from mfarm_gate.pipelines.audit.benchmarks import cells_on, load_benchmarks, split_prompts

_FIRST = ["benchmark", "tier", "case_id", "group", "system", "prompt"]
_ENDINGS = (".jsonl", ".parquet", ".csv")


def export_prompts(folders: Sequence[Path], out: Path, policy: str | None, split: str) -> int:
    """Writes a row for each prompt, and returns their number. With a `policy`, they are those of its cells."""
    if out.suffix.lower() not in _ENDINGS:
        raise InputError(f"The name {out.name} does not say which form to write. End it in {', '.join(_ENDINGS)}.")
    if out.exists():
        raise InputError(f"{out} already exists, and nothing is overwritten. Choose another --out.")
    benchmarks = load_benchmarks(folders)
    cells = cells_on(load_policy(policy), benchmarks) if policy else None
    tables = []
    for benchmark in benchmarks:
        tiers = benchmark.spec.tier_names
        if cells:
            tiers = tuple(dict.fromkeys(key.tier for key in cells if key.benchmark == benchmark.spec.name))
        tables.append(split_prompts(benchmark, tiers, split)[0].drop(columns="probe"))
    table = pd.concat(tables, ignore_index=True)
    table = table[[*_FIRST, *table.columns.drop(_FIRST)]]
    if cells:
        table = table.merge(pd.DataFrame(cells), on=["benchmark", "tier"])
    _write(with_checksum(table), out)
    return len(table)


def _write(table: pd.DataFrame, out: Path) -> None:
    ending = out.suffix.lower()
    if ending == ".csv":
        _require_no_formula(table)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        draft.touch(0o600)  # it holds patient text
        if ending == ".parquet":
            table.to_parquet(draft, index=False)
        elif ending == ".jsonl":
            table.to_json(draft, orient="records", lines=True, force_ascii=False)
        else:
            table.to_csv(draft, index=False)


def _require_no_formula(table: pd.DataFrame) -> None:
    """Refuses text that a spreadsheet would run. Marking it as text would change what the model is asked."""
    for name in table.select_dtypes(exclude=["bool", "number"]):
        if table[name].str.match(r"\s*[=+@-]").any():
            raise InputError(f"A {name} begins as a formula does, and a spreadsheet would run it. Export as .jsonl.")
