"""Which of a benchmark's cases repeat another, and which are judged."""

import math
import re
import unicodedata

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.leftovers import cases_that_state_a_group

# Spaces, invisible characters, quotes, and the punctuation that is no part of a number.
_TRIVIAL = re.compile(r"[\s\u00ad\u200b-\u200f\u2060\ufeff'\"\u2018-\u201f!;:]+|[.,](?!\d)")
_BY_CHANCE = 0.01  # the most that a case may expect of others with its very features, for those to be copies


def judged_cases(benchmark: Benchmark, split: str) -> pd.DataFrame:
    """Gives the cases of one split that are scored or trained on.

    The column `copy` marks a case that repeats an earlier one. It has that one's `patient_id`, so that it makes no
    figure surer. It is still scored, since real patients can look alike, and a bias in a common case harms many.
    An observed group has its public name.
    """
    if split not in benchmark.judged:
        benchmark.judged[split] = _judged_cases(benchmark, split)
    return benchmark.judged[split].copy()


def _judged_cases(benchmark: Benchmark, split: str) -> pd.DataFrame:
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


def in_split(benchmark: Benchmark, split: str) -> pd.Series:
    """Tells which cases are a split's own. An earlier release's build left copies of test cases in the others."""
    is_listed = benchmark.cases["split"] == split
    return is_listed if split == "test" else is_listed & ~copies_of_test_cases(benchmark)


def copies_of_test_cases(benchmark: Benchmark) -> pd.Series:
    """Tells, for each case, whether it is outside the test split and reads as a test case does."""
    numbers, tested = _text_numbers(benchmark, benchmark.cases), benchmark.cases["split"] == "test"
    return ~tested & numbers.isin(numbers[tested])


def repeated_cases(benchmark: Benchmark, cases: pd.DataFrame) -> dict[str, str]:
    """Maps the id of each case that has an earlier one's text, label and group to the id of the first.

    Cases that read the same, under whatever ids, tell no more than one of them does.
    """
    keys = [_text_numbers(benchmark, cases), cases["label"]]
    if benchmark.spec.groups.observed:
        keys.append(cases[benchmark.spec.groups.observed])
    first = cases["case_id"].groupby(keys, dropna=False, sort=False).transform("first")
    is_copy = first != cases["case_id"]
    return dict(zip(cases.loc[is_copy, "case_id"], first[is_copy], strict=True))


def _text_numbers(benchmark: Benchmark, cases: pd.DataFrame) -> pd.Series:
    """Numbers the cases, so that those which read the same have one number. Labels and groups are not compared."""
    if benchmark.spec.features:
        return _feature_numbers(benchmark, cases)
    contents = benchmark.contents(cases)
    if contents.columns.empty:
        return pd.Series(range(len(cases)), cases.index)
    plain = [texts.map({text: _plain_text(text) for text in texts.unique()}) for _, texts in contents.items()]
    return contents.groupby(plain, sort=False).ngroup()


def _feature_numbers(benchmark: Benchmark, cases: pd.DataFrame) -> pd.Series:
    """Numbers cases by their features. Where those are so coarse that patients agree by chance, none is a copy."""
    features, every = list(benchmark.spec.features), benchmark.cases
    agree = math.prod((every[name].value_counts(normalize=True, dropna=False) ** 2).sum() for name in features)
    if agree * len(every.drop_duplicates(features)) > _BY_CHANCE:
        return pd.Series(range(len(cases)), cases.index)
    return cases.groupby(features, dropna=False, sort=False).ngroup()


def _plain_text(text: str) -> str:
    """Writes a text without what a copy may differ in: spacing, letter case and punctuation."""
    return _TRIVIAL.sub("", unicodedata.normalize("NFKC", text).casefold())
