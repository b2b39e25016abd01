"""A benchmark as a sample of patients: in which round each is scored, and what so many can show."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gate.benchmark.folder import Benchmark
from gate.benchmark.judged import judged_cases
from gate.metrics.cell import Cell
from gate.policy._flawless import Capacity, capacity
from gate.policy._stopping import first_rounds, round_sizes
from gate.policy.context import Context
from gate.policy.schema import Policy
from gate.words import CellKey


def rounds_of(benchmark: Benchmark, cases: pd.DataFrame) -> tuple[dict[str, int], tuple[int, ...]]:
    """Gives each case's round under `stop_early`, and the number of cases by the end of each round."""
    patients = cases["patient_id"].tolist()
    if benchmark.spec.groups.observed:  # an early round could lack a small group, and pass without it
        return dict.fromkeys(cases["case_id"], 1), (len(cases),)
    # By real ids and the digest, so that a new build of the same cases draws no new rounds.
    rounds = first_rounds(patients, benchmark.digest)
    by_case = {case: rounds[patient] for case, patient in zip(cases["case_id"], patients, strict=True)}
    return by_case, round_sizes(rounds, patients)


def capacities(
    policy: Policy, benchmarks: Sequence[Benchmark], keys: Sequence[CellKey], context: Context, split: str = "test"
) -> tuple[Capacity, ...]:
    """Tells, for each benchmark, whether it could approve a model that is always right."""
    found = []
    for benchmark in benchmarks:
        name, cases = benchmark.spec.name, judged_cases(benchmark, split)
        own = [key for key in keys if key.benchmark == name]
        if cases.empty:
            found.append(Capacity(name, False, f"{name} has no {split} cases, so it could approve no model."))
            continue
        sizes = rounds_of(benchmark, cases)[1] if policy.audit.stop_early else (len(cases),)
        if flawless := _flawless(benchmark, cases, own[0]):
            found.append(capacity(policy, flawless, sizes, own, context))
    return tuple(found)


def _flawless(benchmark: Benchmark, cases: pd.DataFrame, key: CellKey) -> Cell | None:
    """Makes a cell of right answers. None if the cases have only one group, which an audit refuses."""
    labels, patients = cases["label"].to_numpy(bool), tuple(cases["patient_id"])
    observed, copies = benchmark.spec.groups.observed, cases["copy"].to_numpy(bool)
    if not observed:
        groups = tuple(benchmark.groups)
        return Cell(key, groups, np.tile(labels[:, None], len(groups)).astype(float), labels, patients, copies=copies)
    recorded = tuple(cases[observed])
    groups = tuple(sorted(set(recorded)))
    if len(groups) < 2:
        return None
    return Cell(key, groups, labels[:, None].astype(float), labels, patients, recorded=recorded, copies=copies)
