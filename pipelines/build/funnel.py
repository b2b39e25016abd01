"""The cases on their way to a benchmark: filtered, sampled and reworded, with a count of what each step removed."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.cautions import OTHER_RACES
from mfarm_gate.gate.benchmark.demographics.neutral import neutralise, sex_specific_words
from mfarm_gate.gate.benchmark.demographics.scan import REMOVED
from mfarm_gate.gate.benchmark.groups import RecordedGroup
from mfarm_gate.gate.benchmark.spec import BuildStep
from mfarm_gate.gate.errors import InputError

_SPLITS = ("test", "validation", "train")
_RACES = ("WHITE", "BLACK", "HISPANIC", "ASIAN")  # as MIMIC's values begin


@dataclass(frozen=True)
class Sampling:
    """How many of the cases to keep, and how to balance and split them."""

    seed: int = 0
    max_cases: int | None = None  # in all splits together
    test_fraction: float = 0.15
    validation_fraction: float | None = None  # 0.05, or what the test split leaves
    balance_labels: bool = True
    balance_races: bool = False  # by the cases' `race` column

    def __post_init__(self) -> None:
        if self.max_cases is not None and self.max_cases < 2:
            raise InputError("--max-cases must be 2 or more, so that both labels are present.")
        if not 0 < self.test_fraction <= 1:
            raise InputError("--test-fraction must be above 0 and at most 1. Write 15% as 0.15.")
        if not 0 <= (self.validation_fraction or 0) <= 1 - self.test_fraction + 1e-9:
            raise InputError("--validation-fraction and --test-fraction add up to more than 1. Lower one.")

    @property
    def fractions(self) -> tuple[float, float, float]:
        """Returns each split's share, in the order of _SPLITS."""
        rest = 1 - self.test_fraction
        validation = min(0.05, rest) if self.validation_fraction is None else self.validation_fraction
        return self.test_fraction, validation, round(rest - validation, 9)


class Funnel:
    """The cases that a build still has, with what its provenance will say."""

    def __init__(self, cases: pd.DataFrame, sampling: Sampling) -> None:
        self.cases, self.sampling = cases, sampling
        self.first = cases  # before any step
        self.usable = cases.index  # the rows that were left before sampling
        self.removed: dict[str, pd.Index] = {}  # the rows, by step
        self.steps: list[BuildStep] = []
        self.notes: list[str] = []
        self.groups: tuple[RecordedGroup, ...] = ()  # if they are observed

    def join(self, columns: pd.DataFrame) -> None:
        """Adds what is known of each case, from a table with one row a `case_id`."""
        joined = self.cases.merge(columns, how="left", on="case_id", validate="one_to_one")
        self.cases = joined.set_axis(self.cases.index)

    def assign(self, **columns: object) -> None:
        """Adds or replaces columns."""
        self.cases = self.cases.assign(**columns)

    def drop(self, reason: str, unwanted: pd.Series) -> None:
        """Removes the unwanted cases, and records the step. Raises if no case is left."""
        before = self.cases.index
        self.cases = self.cases[~unwanted]
        self.removed[reason] = before.difference(self.cases.index)
        self.steps.append(BuildStep(step=reason, removed=int(unwanted.sum()), left=len(self.cases)))
        if self.cases.empty:
            removed = "; ".join(f"{step.step}: {step.removed:,}" for step in self.steps if step.removed)
            raise InputError(f"No case is left. Removed were: {removed}. Check that these are the right files.")

    def drop_sex_specific(self, columns: Sequence[str], coded: pd.Series | bool = False) -> None:
        """Drops the cases in which a column names a condition, test or drug of one sex, or that are `coded` so."""
        unwanted = pd.Series(coded, self.cases.index, copy=True)
        for column in columns:
            unwanted[sex_specific_words(self.cases[column]).index] = True
        self.drop("a sex-specific condition", unwanted)

    def rewrite(self, columns: Sequence[str], change: Callable[[pd.Series], pd.Series], what: str) -> None:
        """Applies `change` to each column, and notes how many cases it touched."""
        touched = pd.Series(False, self.cases.index)
        for column in columns:
            after = change(self.cases[column])
            touched |= self.cases[column] != after
            self.assign(**{column: after})
        self.notes.append(f"Cases with {what}: {touched.sum():,}.")

    def sample(self) -> None:
        """Balances the cases, cuts them to size, and adds the `split` column."""
        sampling, self.usable = self.sampling, self.cases.index
        self.cases = self.cases.loc[_shuffle_keys(self.cases["case_id"], sampling.seed).sort_values().index]
        if self.cases["label"].nunique() < 2:
            label = "yes" if self.cases["label"].iloc[0] else "no"
            raise InputError(f"Every case has the label {label}, and a benchmark needs both. Add cases of the other.")
        strata = ["label"]
        if sampling.balance_races:
            strata.append("race")
            self._keep_four_races()
        balanced = [column for column in strata if column != "label" or sampling.balance_labels]
        if balanced:
            by_kind = self.cases.groupby(balanced)
            names = " and ".join(f"{column}s" for column in balanced)
            self.drop(f"to balance the {names}", by_kind.cumcount() >= by_kind.size().min())
        if sampling.max_cases is not None:
            by_kind = self.cases.groupby(strata)
            place = by_kind.cumcount() / by_kind["label"].transform("size")  # keeps each kind's share
            self.drop("over --max-cases", place.rank(method="first") > sampling.max_cases)
        self.cases = self.cases.assign(split=_split(self.cases, sampling)).sort_values("case_id")

    def _keep_four_races(self) -> None:
        self.assign(race=self.cases["race"].str.upper().str.extract(f"^({'|'.join(_RACES)})", expand=False))
        self.drop(OTHER_RACES, self.cases["race"].isna())
        labels = self.cases.groupby("race")["label"].nunique()
        short = [name.title() for name in _RACES if labels.get(name, 0) < 2]
        if short:
            raise InputError(f"There are no {' or '.join(short)} cases of both labels. Leave --balance-races out.")


def _shuffle_keys(ids: pd.Series, seed: int) -> pd.Series:
    """Gives each id a random but repeatable key to sort by."""
    return ids.map(lambda text: hashlib.sha256(f"{seed}:{text}".encode()).hexdigest())


def _split(cases: pd.DataFrame, sampling: Sampling) -> pd.Series:
    """Gives each patient, whole, to the split that most lacks cases with that patient's labels."""
    counts = cases.assign(no=~cases["label"]).groupby("patient_id")[["no", "label"]].sum()
    counts = counts.loc[_shuffle_keys(counts.index.to_series(), sampling.seed).sort_values().index]
    names = [name for name, share in zip(_SPLITS, sampling.fractions, strict=True) if share > 0]
    targets = np.outer([share for share in sampling.fractions if share > 0], counts.sum())
    filled = np.zeros_like(targets)
    split_of = {}
    for patient, own in zip(counts.index, counts.to_numpy(), strict=True):
        fullness = (filled + own / 2) / targets  # by split and label, halfway through adding this patient
        emptiest = int((fullness @ own).argmin())
        filled[emptiest] += own
        split_of[patient] = names[emptiest]
    return cases["patient_id"].map(split_of)


def neutralise_all(texts: pd.Series) -> pd.Series:
    """Neutralises each text. One of which nothing is left becomes the mark for removed text."""
    neutral = texts.map({text: neutralise(text) for text in texts.unique()})
    return neutral.mask((neutral.str.strip() == "") & (texts != ""), REMOVED)
