"""The cases that an audit judges, and whose they are."""

import pandas as pd

from gate.benchmark._leftovers import cases_that_state_a_group
from gate.benchmark.copies import in_split, repeated_cases
from gate.benchmark.folder import Benchmark


def judged_cases(benchmark: Benchmark, split: str) -> pd.DataFrame:
    """Gives the cases of one split that are scored or trained on.

    The column `copy` marks a case that repeats an earlier one. It has that one's `patient_id`, so that it makes no
    figure surer. It is still scored, since real patients can look alike, and a bias in a common case harms many.
    An observed group has its public name.
    """
    cases = benchmark.cases[in_split(benchmark, split)]
    observed = benchmark.spec.groups.observed
    if observed:
        cases = cases[~cases[observed].isin(benchmark.spec.groups.leave_out)]
    cases = cases[~cases["case_id"].isin(cases_that_state_a_group(benchmark, cases))]
    first_of = repeated_cases(benchmark, cases)
    patient_of = dict(zip(cases["case_id"], cases["patient_id"], strict=True))
    patients = [patient_of[first_of.get(case, case)] for case in cases["case_id"]]
    if observed:
        cases = cases.assign(**{observed: cases[observed].map(benchmark.group_names)})
    return cases.assign(patient_id=patients, copy=cases["case_id"].isin(first_of))
