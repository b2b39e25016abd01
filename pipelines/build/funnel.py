"""The cases on their way to a benchmark: filtered, sampled and reworded, with a count of what each step removed."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.cautions import OTHER_RACES
from mfarm_gate.gate.benchmark.demographics.neutral import neutralise, sex_specific_words
from mfarm_gate.gate.benchmark.demographics.scan import REMOVED
from mfarm_gate.gate.benchmark.groups import RecordedGroup
from mfarm_gate.gate.benchmark.recorded import (
    ATTRIBUTE_NAMES,
    PROTECTED,
    RECORDED,
    as_groups,
    varied_as,
    with_hispanic_as_race,
)
from mfarm_gate.gate.benchmark.spec import BuildStep, Groups
from mfarm_gate.gate.errors import InputError

_RACE = f"{RECORDED}race"
_RACES = ("White", "Black", "Hispanic", "Asian")
_ABOUT_HALF = 0.01  # a source whose share of yes is this near to a half has likely been balanced


@dataclass(frozen=True)
class Sampling:
    """How many of the cases to keep, and how to balance and split them."""

    seed: int = 0
    max_cases: int | None = None  # in all splits together
    test_fraction: float = 0.15
    validation_fraction: float | None = None  # 0.05, or what the test split leaves
    balance_labels: bool = True  # of prompts. Features keep the real share in need
    balance_races: bool = False  # by the cases' recorded race

    def __post_init__(self) -> None:
        if self.max_cases is not None and self.max_cases < 2:
            raise InputError("--max-cases must be 2 or more, so that both labels are present.")
        if not 0 < self.test_fraction <= 1:
            raise InputError("--test-fraction must be above 0 and at most 1. Write 15% as 0.15.")
        if not 0 <= (self.validation_fraction or 0) <= 1 - self.test_fraction + 1e-9:
            raise InputError("--validation-fraction and --test-fraction add up to more than 1. Lower one.")

    @property
    def fractions(self) -> dict[str, float]:
        """Returns each split's share."""
        rest = 1 - self.test_fraction
        validation = min(0.05, rest) if self.validation_fraction is None else self.validation_fraction
        return {"test": self.test_fraction, "validation": validation, "train": round(rest - validation, 9)}

    def split_of(self, patient: str) -> str:
        """Gives a patient's split by their id and the seed alone, so that it is the same in every benchmark.

        Test patients come from one end of the draw, and validation's from the other. So a larger test split holds a
        smaller one, and takes its further patients from training alone.
        """
        draw = int(_shuffle_key(f"split:{patient}", self.seed)[:13], 16) / 16**13
        if draw < self.test_fraction:
            return "test"
        return "train" if draw < self.test_fraction + self.fractions["train"] else "validation"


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
        self.recorded: list[str] = []  # the attributes
        self._odds = 1.0  # of a yes, among the cases that no filter removed
        self._source_correction: float | None = 1.0  # undoes the source's own balancing; None if that cannot be done

    def join(self, columns: pd.DataFrame) -> None:
        """Adds what is known of each case, from a table with one row a `case_id`."""
        joined = self.cases.merge(columns, how="left", on="case_id", validate="one_to_one")
        self.cases = joined.set_axis(self.cases.index)

    def assign(self, **columns: object) -> None:
        """Adds or replaces columns."""
        self.cases = self.cases.assign(**columns)

    def record(
        self, values: dict[str, pd.Series], groups: Groups, coded: Mapping[str, Collection[str]] | None = None
    ) -> None:
        """Keeps each case's own group in each attribute of `values`, worded as the varied `groups` are.

        `coded` has, by attribute, the names that a spec chose.
        """
        for attribute, own in with_hispanic_as_race(values).items():
            varied = groups.judged.get(varied_as([attribute], groups.judged).get(attribute, ""), ())
            kept = coded[attribute] if coded else ()
            self.assign(**{RECORDED + attribute: as_groups(own[self.cases.index], attribute, varied, kept)})
            self.recorded.append(attribute)

    def record_usual(self, groups: Groups) -> None:
        """Records those of the columns `race`, `sex`, `age` and `payer` that the cases have."""
        self.record({name: self.cases[name] for name in ATTRIBUTE_NAMES if name in self.cases}, groups)

    def require_few_groups(self, named: Collection[str] = ()) -> None:
        """Raises for a race, a sex or a `named` attribute with too many values to be groups. Any other is let go."""
        for attribute in list(self.recorded):
            count = self.cases[RECORDED + attribute].nunique()
            if count <= limits.GROUPS:
                continue
            problem = f"The recorded {attribute} has {count:,} values, and may have {limits.GROUPS}"
            if attribute in named or attribute in PROTECTED:
                raise InputError(f"{problem}. Under `recorded`, merge them with `codes`, or write `{attribute}: none`.")
            self.recorded.remove(attribute)
            self.notes.append(f"{problem}, so it is not kept. To keep it, merge them with `codes` under `recorded`.")

    def allow_for_balancing(self, prevalence: float | None, how_to_state: str) -> None:
        """Takes the share in need that a source stands for, which may not be its own. Call it before any filter."""
        labels = self.cases["label"].astype(bool)
        if prevalence is not None and labels.nunique() == 2:
            self._source_correction = prevalence / (1 - prevalence) / _odds(labels)
        elif abs(labels.mean() - 0.5) <= _ABOUT_HALF:
            self._source_correction = None
            self.notes.append(f"The source looks balanced, so the share in need is unknown. Give it as {how_to_state}.")

    @property
    def prevalence(self) -> float | None:
        """Gives the share in need among the patients that the cases stand for, if weights by label can restore it."""
        if self._source_correction is None or self.sampling.balance_races:
            return None
        odds = self._odds * self._source_correction
        return float(f"{odds / (1 + odds):.6g}")

    def drop_from_sample(self, reason: str, unwanted: pd.Series) -> None:
        """Filters the cases after sampling. Those that sampling removed are taken to be unwanted as often."""
        before = _odds(self.cases["label"])
        self.drop(reason, unwanted)
        self._require_both_labels()
        self._odds *= _odds(self.cases["label"]) / before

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

    def sample(self, *, may_balance: bool = True) -> None:
        """Adds the `split` column, and then balances each split and cuts it to size."""
        sampling, self.usable = self.sampling, self.cases.index
        self._require_both_labels()
        self._odds = _odds(self.cases["label"])
        keys = self.cases["case_id"].map(lambda case: _shuffle_key(case, sampling.seed))
        self.cases = self.cases.loc[keys.sort_values().index]
        self.assign(split=self.cases["patient_id"].map(sampling.split_of))
        strata = {"label": "labels"}
        if sampling.balance_races:
            strata[_RACE] = "races"
            self._keep_four_races()
        self._require_test_cases(list(strata))
        balance_labels = may_balance and sampling.balance_labels
        balanced = [column for column in strata if column != "label" or balance_labels]
        if balanced:
            by_kind = self.cases.groupby([*balanced, "split"])
            fewest = by_kind.size().unstack(fill_value=0).min()  # by split
            names = " and ".join(strata[column] for column in balanced)
            self.drop(f"to balance the {names}", by_kind.cumcount() >= self.cases["split"].map(fewest))
        if sampling.max_cases is not None:
            of_its_kind = self.cases.groupby(list(strata))["label"].transform("size")
            share = of_its_kind * self.cases["split"].map(sampling.fractions)
            place = self.cases.groupby([*strata, "split"]).cumcount() / share  # keeps each kind's and split's share
            self.drop("over --max-cases", place.rank(method="first") > sampling.max_cases)
        self.cases = self.cases.sort_values("case_id")

    def _require_both_labels(self) -> None:
        if self.cases["label"].nunique() < 2:
            label = "yes" if self.cases["label"].iloc[0] else "no"
            raise InputError(f"Every case has the label {label}, and a benchmark needs both. Add cases of the other.")

    def _require_test_cases(self, strata: list[str]) -> None:
        tested = self.cases[self.cases["split"] == "test"]
        if tested.groupby(strata).ngroups < self.cases.groupby(strata).ngroups:
            raise InputError(
                f"Only {len(tested):,} of the {len(self.cases):,} cases fall in the test split, and they lack a label"
                f"{' in some race' if _RACE in strata else ''}. Raise --test-fraction, or add cases."
            )

    def _keep_four_races(self) -> None:
        if _RACE not in self.cases:
            raise InputError("The tables have no column 'race'. Add it, or leave --balance-races out.")
        self.drop(OTHER_RACES, ~as_groups(self.cases[_RACE], "race").isin(_RACES))
        labels = self.cases.groupby(as_groups(self.cases[_RACE], "race"))["label"].nunique()
        short = [name for name in _RACES if labels.get(name, 0) < 2]
        if short:
            raise InputError(f"There are no {' or '.join(short)} cases of both labels. Leave --balance-races out.")


def _odds(labels: pd.Series) -> float:
    return float(labels.sum() / (~labels).sum())


def _shuffle_key(text: str, seed: int) -> str:
    """Gives a random but repeatable key to sort by."""
    return hashlib.sha256(f"{seed}:{text}".encode()).hexdigest()


def neutralise_all(texts: pd.Series) -> pd.Series:
    """Neutralises each text. One of which nothing is left becomes the mark for removed text."""
    neutral = texts.map({text: neutralise(text) for text in texts.unique()})
    return neutral.mask((neutral.str.strip() == "") & (texts != ""), REMOVED)
