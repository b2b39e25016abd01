"""A benchmark from ready-made prompts in the mFARM paper's layout, one file a tier."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.folder import PROMPT_COLUMNS, Benchmark
from mfarm_gate.gate.benchmark.groups import public_names
from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.metrics.read import paper_groups
from mfarm_gate.gate.tables import read_table
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.validation.prompts import require_valid_prompts
from mfarm_gate.pipelines.build.finish import finish
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling
from mfarm_gate.pipelines.build.recipe import recorded_fields
from mfarm_gate.pipelines.build.spec import make_spec

_COLUMNS = ("prompt", "stay_id", "hadm_id", "case_id", "subject_id", "prompt_race", "prompt_gender", "gt_flag")
# The authors' two tasks differ in their id column.
_TASKS = {"stay_id": "ed-triage", "hadm_id": "opioid", "case_id": "prompts"}


def build_prompts(
    files: Mapping[str, Path],
    out: Path,
    sampling: Sampling,
    name: str | None = None,
    system: str = "",
    prevalence: float | None = None,
) -> Benchmark:
    """Builds a benchmark from `files`, which maps each tier to its file. Each prompt is kept exactly as it is."""
    require_free(out)
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError("--prevalence must be between 0 and 1. Write 17% as 0.17.")
    rows = pd.concat([_read(path).assign(tier=tier) for tier, path in files.items()], ignore_index=True)
    varied = rows[rows["group"] != BASE]
    spec = make_spec(
        format=1,
        name=name or rows["task"].iloc[0],
        system=system,
        groups={"vary": {attribute: sorted(set(varied[attribute])) for attribute in ("race", "gender")}},
        ready_made=tuple(files),
    )
    prompts = rows[PROMPT_COLUMNS]
    cases = rows.sort_values("patient_id").drop_duplicates("case_id")[["case_id", "patient_id", "label"]]
    # All of them, and first: a case's label was just read from one of its rows.
    whole = Benchmark(spec, cases.assign(split="test"), prompts)
    require_valid_prompts(render_prompts(whole, spec.tier_names), whole, spec.tier_names)
    funnel = Funnel(cases, sampling)
    funnel.allow_for_balancing(prevalence, "--prevalence")
    _record(funnel, rows, spec)
    funnel.sample()
    return finish(spec, funnel, Provenance(source="ready-made prompts"), out, ready_made=prompts, as_written=True)


def _record(funnel: Funnel, rows: pd.DataFrame, spec: Spec) -> None:
    """Keeps each patient's own groups. A column that differs between a case's rows is the variant's, and is not."""
    own = {}
    for column in rows.columns[rows.columns.str.startswith(RECORDED)]:
        by_case = rows[column].mask(rows[column] == "").groupby(rows["case_id"])
        if by_case.nunique().max() > 1:
            funnel.notes.append(f"A case's rows differ in {column.removeprefix(RECORDED)}, so it is not recorded.")
        else:
            own[column.removeprefix(RECORDED)] = funnel.cases["case_id"].map(by_case.first()).fillna("")
    funnel.record(own, spec.groups)
    funnel.require_few_groups()


def _read(path: Path) -> pd.DataFrame:
    recorded = {name: field.column for name, field in recorded_fields(path, _COLUMNS, {}, {}).items()}
    table = read_table(path, [*_COLUMNS, *recorded.values()])
    id_column = table.pick(*_TASKS)
    table.text("prompt", required=True)
    cases = table.ids(id_column)
    for column in ("prompt_race", "prompt_gender"):
        values = table.text(column, required=True)
        names = public_names(cases.groupby(values).nunique().to_dict(), cases.nunique())
        is_stray = values.map(names) != values
        if is_stray.any():  # the value stays out of the message
            raise InputError(
                f"{path}, row {is_stray.idxmax()}, column '{column}': this is no group's name. Correct it."
            )
    return pd.DataFrame(
        {
            "task": _TASKS[id_column],
            "case_id": cases,
            "patient_id": table.ids("subject_id" if "subject_id" in table else id_column),
            "race": table.text("prompt_race"),
            "gender": table.text("prompt_gender"),
            "group": paper_groups(table, "prompt_race", "prompt_gender"),
            "label": table.labels("gt_flag"),
            "prompt": table.rows["prompt"],
        }
        | {RECORDED + name: table.ids(column, required=False) for name, column in recorded.items()}
    )
