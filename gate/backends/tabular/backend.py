"""Scores a job with a risk score, and answers for one that is served."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.backends import Backend
from mfarm_gate.gate.backends.tabular.model import RiskScore
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.scoring.shards import NO_MASS, Answer, Shard, ShardResult, rows_of
from mfarm_gate.gate.scoring.sweep import Advance, Setting
from mfarm_gate.gate.scoring.words import Level, Words
from mfarm_gate.gate.terms import AS_SAVED

# Any test cases hold a few rare values that training did not. Past these shares of the prompts, a feature is coded
# otherwise than the model knows it. Each varied group has over the first, so the model knows them all.
_MOST_OF_ONE_UNKNOWN, _MOST_UNKNOWN = 0.01, 0.1
_ROWS_AT_ONCE = 50_000


class TabularScorer:
    """Scores shards with a risk score."""

    def __init__(
        self, candidate: Path, prompts: Sequence[Prompt], device: str, require_answers: bool, words: Words
    ) -> None:
        self._model, self._prompts, self._words = RiskScore(candidate), prompts, words
        self._bytes = (candidate / "base" / self._model.logged.file).stat().st_size
        self._model.levels(words)
        self._require_known_coding()

    def setting(self, quantization: str) -> Setting:
        _require_as_saved(quantization)
        return Setting(quantization, "cpu", "its library's", self._model.versions)

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        for shard in shards:
            prompts = [self._prompts[row] for row in rows_of(shard)]
            answers = [
                Answer(p_yes, NO_MASS, self._ask([prompt])[0][0] if prompt.probe else None, 0, said)
                for prompt, p_yes, said in zip(prompts, *self._ask(prompts), strict=True)
            ]
            yield shard, ShardResult(answers, "cpu", self._model.logged.flavor, "features")

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        started = time.perf_counter()
        list(self.score(quantization, shards[:1], lambda _: None))
        return Estimate(quantization, "cpu", 1, 0, 0, 0, self._bytes, (time.perf_counter() - started) * len(shards))

    def _ask(self, prompts: Sequence[Prompt]) -> tuple[list[float], list[Level]]:
        return self._model.ask(self._model.frame([prompt.user for prompt in prompts]), self._words)

    def _require_known_coding(self) -> None:
        """Refuses what an encoder would pass over in silence. A model that knows F and M treats Female like Male."""
        model, total = self._model, len(self._prompts)
        unknown: dict[str, list[pd.Series]] = {name: [] for name in model.categories}
        for start in range(0, total if unknown else 0, _ROWS_AT_ONCE):
            rows = model.frame([prompt.user for prompt in self._prompts[start : start + _ROWS_AT_ONCE]])
            for name, values in unknown.items():
                values.append(rows.loc[model.unknown(rows, name), name])
        for name, values in unknown.items():
            shares = pd.concat(values).value_counts() / total
            if (shares > _MOST_OF_ONE_UNKNOWN).any() or shares.sum() > _MOST_UNKNOWN:
                raise AuditError(
                    f"The model does not know the feature '{name}' as the benchmark codes it, in {shares.sum():.0%} of "
                    f"the rows. It knows: {model.describe_categories(name)}. Train it on the benchmark's coding, or "
                    "build the benchmark in the model's."
                )


@dataclass(frozen=True)
class TabularPredictor:
    """A loaded risk score that answers for one patient at a time."""

    model: RiskScore

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Level]:
        row = self.model.frame([prompt.user])
        for name in self.model.categories:
            if self.model.unknown(row, name).any():
                known = self.model.describe_categories(name)
                raise InputError(f"The model does not know this value of the feature '{name}'. It knows: {known}.")
        [p_yes], [said] = self.model.ask(row, words)
        return p_yes, math.nan, said


def load_predictor(candidate: Path, quantization: str, device: str, tasks: Sequence[Words]) -> TabularPredictor:
    _require_as_saved(quantization)
    return TabularPredictor(RiskScore(candidate))


def _require_as_saved(quantization: str) -> None:
    if quantization != AS_SAVED:
        raise AuditError(f"A risk score has no {quantization}. Ask for `{AS_SAVED}`, its one cell.")


BACKEND = Backend(make_scorer=TabularScorer, load_predictor=load_predictor)
