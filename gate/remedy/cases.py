"""The cases that a remedy is fitted on: their benchmark, their recorded groups, and the batches of a training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfarm_gate.gate.benchmark.folder import Benchmark, load_benchmark
from mfarm_gate.gate.benchmark.recorded import RECORDED, UNKNOWN, attribute_named
from mfarm_gate.gate.errors import InputError, some, suggest
from mfarm_gate.gate.metrics.predictions import ATTRIBUTES, VARIED, Predictions
from mfarm_gate.gate.remedy.record import Training

FEWEST_CASES = 30  # of each label, in a group


def load_for_remedy(folder: Path) -> Benchmark:
    """Loads a benchmark of yes and no, which is all that the remedies teach or shift."""
    benchmark = load_benchmark(folder)
    if benchmark.spec.levels:
        raise InputError(
            f"{benchmark.spec.name} has levels, and the gate's remedies are for yes and no. Train the model elsewhere, "
            "on what `mfarm-gate benchmark export --split train` writes."
        )
    return benchmark


def recorded_groups(benchmark: Benchmark, attributes: Sequence[str]) -> pd.DataFrame:
    """Gives each case's group in these attributes, by its real id. It is missing where the record does not say."""
    known, name, chosen = list(benchmark.recorded.columns), benchmark.spec.name, set()
    if attributes and not known:
        raise InputError(f"{name} has no recorded groups. Build it again from a source that has them.")
    for typed in attributes:
        attribute = typed if typed in known else attribute_named(typed.removeprefix(RECORDED))
        if attribute not in known:
            raise InputError(f"{name} does not record '{typed}'. {suggest(typed, known)}")
        chosen.add(attribute)
    groups = benchmark.recorded[sorted(chosen)]
    return groups.mask(groups == UNKNOWN)


def own_answers(predictions: Predictions, benchmark: Benchmark, attribute: str) -> Predictions:
    """Keeps each case's own answer, under its recorded group. Groups that are too small for a rate are left out."""
    rows, groups = predictions.rows, recorded_groups(benchmark, [attribute]).iloc[:, 0]
    real_ids = rows["case_id"].map({benchmark.pseudonym("case", case): case for case in groups.index})
    is_own = bool(benchmark.spec.groups.observed) | (rows["group"] == real_ids.map(benchmark.own_groups))
    rows = rows.assign(group=real_ids.map(groups), reference_group="")[is_own]
    cases = rows.groupby(["group", "label"])["case_id"].nunique().unstack().reindex(columns=[False, True])
    large = cases.index[(cases >= FEWEST_CASES).all(axis=1)]
    if len(large) < 2:
        raise InputError(
            f"Under two groups by recorded {attribute} have {FEWEST_CASES} validation cases of each label, which is "
            f"too few to compare. Build {benchmark.spec.name} with a larger --validation-fraction."
        )
    return predictions.with_rows(rows[rows["group"].isin(large)].drop(columns=[ATTRIBUTES, VARIED], errors="ignore"))


@dataclass(frozen=True)
class TrainingSet:
    """A benchmark's training prompts, in batches that depend on the seed and the step alone, so a run can resume."""

    prompts: pd.DataFrame  # of the training split, as `render_prompts` gives them
    training: Training
    observed: bool
    recorded: pd.DataFrame  # by case, a number for its group in each of `training.recorded`, or -1 for none

    def require_trainable(self, groups: list[str]) -> None:
        """Refuses cases or options that would teach the model one answer, or give the penalty nothing to compare."""
        name, labels = self.training.benchmark, set(self.prompts["label"])
        if not labels:
            raise InputError(f"{name} has no training cases. Build it with a smaller --test-fraction.")
        if len(labels) < 2:
            raise InputError(
                f"Every training case of {name} has the label {'yes' if all(labels) else 'no'}, so the model would "
                "learn to give that one answer. Add cases of the other label."
            )
        if lacking := sorted(set(groups) - set(self.prompts.loc[self.prompts["label"], "group"])):
            raise InputError(
                f"No training case of {some(lacking)} has the label yes, so the model would learn to refuse that "
                "group. Add such cases, or list the group under `leave_out`."
            )
        if self.training.fairness == "counterfactual" and self.observed:
            raise InputError(f"{name} has recorded groups, so a case has no variants. Use --fairness equalized-odds.")
        if self.training.fairness and self.training.variants < 2 and not self.observed:
            raise InputError("A penalty compares groups. Give --variants 2 or more.")
        in_need = self.recorded.loc[self.prompts.loc[self.prompts["label"], "case_id"].unique()]
        for attribute, own in in_need.items():
            if own[own >= 0].nunique() < 2:
                raise InputError(
                    f"The training cases in need do not have two groups by recorded {attribute}, so a penalty has "
                    f"nothing to compare. Leave --recorded {attribute} out."
                )

    @cached_property
    def _case_ids(self) -> list[str]:
        return sorted(self.prompts["case_id"].unique())

    @cached_property
    def _rows(self) -> dict[tuple[str, str], NDArray[np.intp]]:
        """Finds the prompts of each case and tier."""
        return dict(self.prompts.groupby(["case_id", "tier"]).indices)

    @property
    def steps(self) -> int:
        return math.ceil(self.training.epochs * len(self._case_ids) / self.training.cases_per_step)

    def step(self, number: int) -> pd.DataFrame:
        """Returns one step's batch: a few cases, each at one tier, all in the same few groups so that these compare."""
        training, ids = self.training, self._case_ids
        places = range(number * training.cases_per_step, (number + 1) * training.cases_per_step)
        epochs = {place // len(ids) for place in places}
        orders = {epoch: np.random.default_rng([training.seed, 0, epoch]).permutation(len(ids)) for epoch in epochs}
        rng = np.random.default_rng([training.seed, 1, number])
        tiers = {}  # by case
        for place in places:
            epoch, index = divmod(place, len(ids))
            tiers[ids[orders[epoch][index]]] = rng.choice(training.tiers)
        rows = self.prompts.iloc[np.concatenate([self._rows[case, tier] for case, tier in tiers.items()])]
        if not self.observed:
            shuffled_groups = rng.permutation(sorted(set(rows["group"])))
            rows = rows[rows["group"].isin(shuffled_groups[: training.variants])]
        return rows.sort_values(["case_id", "group"])
