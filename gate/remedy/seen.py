"""Marks by which a benchmark can tell that a candidate was fitted on its patients, and which name none of them."""

import hashlib
import json

import pandas as pd

from gate.benchmark.folder import Benchmark
from gate.errors import AuditError
from gate.remedy.record import Remedy


def marks(benchmark: Benchmark, split: str) -> set[str]:
    """Returns the marks of one split's cases, to record that something was fitted on them."""
    table, cases = _marks(benchmark), benchmark.cases
    if benchmark.spec.provenance.numbered:
        # A row's number says nothing in another export, but its contents do, unless a test case shares them.
        tested = table.loc[cases["split"] == "test", "contents"]
        table["contents"] = table["contents"].mask(table["contents"].isin(tested))
        table["patient"] = table["patient"].mask(cases["patient_id"] == cases["case_id"])
    else:
        del table["contents"]
    return {mark for mark in table[cases["split"] == split].to_numpy().ravel() if isinstance(mark, str)}


def require_unseen(remedy: Remedy, benchmark: Benchmark) -> None:
    """Refuses a candidate that was fitted on any of the benchmark's test patients."""
    if not remedy.seen:
        return
    cases = benchmark.cases
    met = _marks(benchmark).isin(remedy.seen).any(axis=1) & (cases["split"] == "test")
    if count := cases.loc[met, "patient_id"].nunique():
        raise AuditError(
            f"The candidate's record shows that it was trained or fitted on {count:,} of the test patients of "
            f"{benchmark.spec.name}, so its figures would flatter it. Train it on that benchmark's own training split."
        )


def _marks(benchmark: Benchmark) -> pd.DataFrame:
    """Gives each case three marks. Its patient's pseudonym holds under one key; its digests hold in a new build too."""
    cases, spec = benchmark.cases, benchmark.spec
    if benchmark.ready_made is None:
        contents = cases[sorted(spec.fields - {spec.groups.observed})].fillna("").to_numpy().tolist()
    else:
        contents = benchmark.ready_made.groupby("case_id")["prompt"].min()[cases["case_id"]].tolist()
    columns = {
        "patient": [benchmark.pseudonym("patient", patient) for patient in cases["patient_id"]],
        # The contents salt the id: only someone who already has the case can test for it.
        "case": list(map(_digest, zip(cases["case_id"], contents, strict=True))),
        "contents": list(map(_digest, contents)),
    }
    return pd.DataFrame(columns, cases.index)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]
