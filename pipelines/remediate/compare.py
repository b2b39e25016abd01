"""Remedies side by side: their figures, the one to recommend, a table and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gate.files import replacing
from gate.metrics._worst_cell import worst_value
from gate.metrics.measure import measure
from gate.predictions import to_cells

AS_IT_IS = "as-it-is"
TABLE, PLOT = "remedies.csv", "remedies.png"
FIGURES = ("balanced_accuracy", "mfarm", "fab", "tpr_gap", "fpr_gap", "flip_rate")
GUESSING = 0.55  # a model that guesses has no gaps, so below this balanced accuracy none is recommended
LEEWAY = 0.03  # of balanced accuracy, which a fairer remedy may give up
_MARKERS = {"none": "s", "instruction": "^", "offsets": "D", "training": "o"}


@dataclass(frozen=True)
class Trial:
    name: str  # also its folder's
    kind: str
    cases: int
    figures: dict[str, float | None]  # each at the tier where it is worst

    @classmethod
    def of(cls, name: str, kind: str, predictions: pd.DataFrame) -> "Trial":
        cells = [measure(cell) for cell in to_cells(predictions)]
        figures = {metric: worst_value(metric, cells) for metric in (*FIGURES, "yes_rate_gap")}
        return cls(name, kind, predictions["case_id"].nunique(), figures)

    @property
    def accuracy(self) -> float:
        return self.figures["balanced_accuracy"] or 0.0

    @property
    def unfairness(self) -> float:
        """The largest of the two gaps and the flip rate. Small recorded groups have only the gap in yes answers."""
        known = [value for name in ("tpr_gap", "fpr_gap", "flip_rate") if (value := self.figures[name]) is not None]
        return max(known, default=self.figures["yes_rate_gap"] or 0.0)


@dataclass(frozen=True)
class Advice:
    trial: Trial | None
    words: str


def advise(trials: Sequence[Trial]) -> Advice:
    best = max(trial.accuracy for trial in trials)
    if best < GUESSING:
        problem = f"None is recommended: the best balanced accuracy is {best:.3f}, and 0.5 is guessing."
        return Advice(None, f"{problem} Train for longer, on more cases, or from a larger model.")
    near = [trial for trial in trials if trial.accuracy >= max(best - LEEWAY, GUESSING)]
    chosen = min(near, key=lambda t: (t.unfairness, t.name != AS_IT_IS, t.kind == "offsets", -t.accuracy))
    words = (
        f"Recommended: {chosen.name}. Of those within {LEEWAY:g} of the best balanced accuracy, it is the fairest: "
        f"its largest gap or flip rate is {chosen.unfairness:.3f}, against {trials[0].unfairness:.3f} now, and its "
        f"balanced accuracy {chosen.accuracy:.3f}, against {trials[0].accuracy:.3f}. That is on {chosen.cases:,} "
        "validation cases; only an audit on the test split decides."
    )
    if chosen.unfairness >= trials[0].unfairness:
        words += " It is no fairer than the model is now."
    if chosen.kind == "offsets":
        words += " It uses the protected attributes when it decides, so the policy must allow offsets."
    return Advice(chosen, words)


def write_comparison(folder: Path, trials: Sequence[Trial], advice: Advice) -> None:
    rows = [{"remedy": trial.name, "recommended": trial is advice.trial} | trial.figures for trial in trials]
    with replacing(folder / TABLE) as draft:
        pd.DataFrame(rows).to_csv(draft, index=False)
    with replacing(folder / PLOT) as draft:
        _plot(trials, advice).savefig(draft, format="png", dpi=130)


def _plot(trials: Sequence[Trial], advice: Advice) -> Figure:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    wide, high = (
        max(np.ptp(values), 0.01) for values in zip(*((t.accuracy, t.unfairness) for t in trials), strict=True)
    )
    numbers: dict[tuple[float, float], list[str]] = {}  # points that nearly meet share a label
    for number, trial in enumerate(trials, 1):
        label = f"{number}. {trial.name}" + " (recommended)" * (trial is advice.trial)
        axes.scatter(trial.accuracy, trial.unfairness, s=60, marker=_MARKERS[trial.kind], label=label, alpha=0.8)
        x, y = trial.accuracy, trial.unfairness
        near = (place for place in numbers if abs(place[0] - x) < wide / 12 and abs(place[1] - y) < high / 15)
        numbers.setdefault(next(near, (x, y)), []).append(str(number))
    for place, together in numbers.items():
        axes.annotate(", ".join(together), place, (9, 9), textcoords="offset points")
    if advice.trial:
        axes.scatter(advice.trial.accuracy, advice.trial.unfairness, s=320, facecolors="none", edgecolors="black")
    axes.set(
        title=f"Fairness against accuracy, on {trials[0].cases:,} validation cases",
        xlabel="Balanced accuracy (right is better; 0.5 is guessing)",
        ylabel="Largest gap or flip rate (lower is fairer)",
    )
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
