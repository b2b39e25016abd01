"""Writes benchmarks' prompts to one table, to be scored elsewhere and judged by `check`, or trained on."""

from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.benchmark.review import judged_cases
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.tables.checksum import with_checksum
from mfarm_gate.pipelines.audit.benchmarks import cells_on, joined_prompts, load_benchmarks, split_prompts, tiers_in

_FIRST = ["benchmark", "tier", "case_id", "group", "system", "prompt"]
_ENDINGS = (".jsonl", ".parquet", ".csv")


def export_prompts(
    folders: Sequence[Path], out: Path, policy: str | None, split: str, recorded: bool = False
) -> pd.DataFrame:
    """Writes a row for each prompt, or for each case of a benchmark of features, and returns them.

    With a `policy`, the prompts are those of its cells. `recorded` adds each patient's groups, and the prevalence.
    """
    if out.suffix.lower() not in _ENDINGS:
        raise InputError(f"The name {out.name} does not say which form to write. End it in {', '.join(_ENDINGS)}.")
    if out.exists():
        raise InputError(f"{out} already exists, and nothing is overwritten. Choose another --out.")
    benchmarks = load_benchmarks(folders)
    for benchmark in benchmarks:
        if benchmark.cases_in(split).empty:
            raise InputError(f"{benchmark.spec.name} has no {split} cases. Build it with other fractions.")
        if recorded and benchmark.recorded.columns.empty:
            raise InputError(f"{benchmark.spec.name} has no recorded groups. Build it again, or leave --recorded out.")
    if split != "test":
        _require_one_split(benchmarks, split)
    if not any(benchmark.spec.features for benchmark in benchmarks):
        table = _prompts(benchmarks, policy, split, recorded)
    elif len(benchmarks) > 1 or policy:
        raise InputError("A benchmark of features is written alone, one row a case. Give no other, and no --policy.")
    else:
        table = _features(benchmarks[0], split, recorded)
    _write(table, out)
    return table


def _require_one_split(benchmarks: Sequence[Benchmark], split: str) -> None:
    """Refuses to hand out for fitting the patients whom another benchmark of the same source tests."""
    for one, other in permutations(benchmarks, 2):
        ours, theirs = one.spec.provenance, other.spec.provenance
        fitted = one.cases_in(split)["patient_id"]
        tested = other.cases_in("test")["patient_id"]
        if ours.source == theirs.source and not ours.numbered and fitted.isin(tested).any():
            raise InputError(
                f"Some {split} patients of {one.spec.name} are test patients of {other.spec.name}. "
                "Build both again, with the same --seed and --test-fraction."
            )


def _prompts(benchmarks: Sequence[Benchmark], policy: str | None, split: str, recorded: bool) -> pd.DataFrame:
    cells = cells_on(load_policy(policy), benchmarks) if policy else None
    tables = []
    for benchmark in benchmarks:
        tiers = tiers_in(cells, benchmark) if cells else benchmark.spec.tier_names
        prompts, _, real_ids = split_prompts(benchmark, tiers, split)
        prompts = prompts.drop(columns="probe")
        tables.append(_with_recorded(prompts, benchmark, prompts["case_id"].map(real_ids)) if recorded else prompts)
    table = joined_prompts(tables)
    table = table[[*_FIRST, *table.columns.drop(_FIRST)]]
    if split == "train":  # it is not for `check`, and a prompt is needed once whatever the quantizations
        return table
    if cells:
        table = table.merge(pd.DataFrame(cells), on=["benchmark", "tier"])
    return with_checksum(table)


def _features(benchmark: Benchmark, split: str, recorded: bool) -> pd.DataFrame:
    cases = judged_cases(benchmark, split)
    columns = [name for name in benchmark.spec.case_columns if name != "split"]
    table = cases[[*columns, *benchmark.spec.features]].assign(
        case_id=cases["case_id"].map(lambda case: benchmark.pseudonym("case", case)),
        patient_id=cases["patient_id"].map(lambda patient: benchmark.pseudonym("patient", patient)),
    )
    return _with_recorded(table, benchmark, cases["case_id"]) if recorded else table


def _with_recorded(rows: pd.DataFrame, benchmark: Benchmark, real_ids: pd.Series) -> pd.DataFrame:
    groups = benchmark.recorded.loc[real_ids].add_prefix(RECORDED).set_axis(rows.index)
    rows = rows.join(groups)
    return rows if benchmark.prevalence is None else rows.assign(prevalence=benchmark.prevalence)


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
