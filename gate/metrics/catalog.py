"""Every metric that a rule may name.

To add one, write its formula in `formulas.py` and its entry in `METRICS`. Rules, audit.json and MLflow then have it,
and a report shows it where a rule names it. All else is optional:

- To be covered by a policy's `confidence`: a `test` in its entry, made from `harm_counts.py` and `rate_tests.py`.
- To name the worst-off group, or say why it is undefined: a ranking from `worst_off.py`, and a `Need`. A new one of
  either gets its words in gate/explain.
- To be judged on real groups, or in service: `real_counts.py` and gate/policy/screen.py, or gate/monitor/breach.py.
- To be shown with no rule: the lists at the top of the files in gate/report.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

from mfarm_gate.gate.metrics import calibration, formulas, harm_counts
from mfarm_gate.gate.metrics.cell import Cell, Floats
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.formulas import Inputs, Tally
from mfarm_gate.gate.metrics.rate_tests import (
    RateTest,
    binomial,
    independent_gap,
    independent_ratio,
    paired_gap,
    paired_ratio,
    widest_normal,
)
from mfarm_gate.gate.metrics.worst_off import (
    BetweenPairs,
    ByAnswerMass,
    ByCount,
    ByDeviation,
    ByDissents,
    ByRightAnswers,
    Ranking,
)

Need = Literal["both labels", "positives", "negatives", "false alarms", "answer mass", "scoring", "prevalence"]


@dataclass(frozen=True)
class Metric:
    """What a metric means, how it is computed, and how it is put in words. It takes one of `rate` and `formula`."""

    words: str  # completes "... is 0.74"
    bound: Literal["min", "max"]  # the kind of bound that keeps bad models out
    lowest: float = 0.0
    highest: float = 1.0
    _: KW_ONLY
    rate: Callable[[Tally], Floats] | None = None  # from counts, so it gets an interval
    formula: Callable[[Inputs], float] | None = None  # from the answers themselves, with no interval
    test: RateTest | None = None  # with one, a policy's `confidence` covers it
    observed_test: RateTest | None = None  # where observed groups need another
    from_mfarm: bool = False  # it rests on tests of significance, so it drifts with the number of cases
    paired: bool = False  # it compares the variants of one case, so it does not apply to observed groups
    in_worst_group: bool = False  # it is the worst group's, though it compares none
    real_only: bool = False  # it compares different patients, so it does not apply to varied groups
    needs_probabilities: bool = False  # decisions alone do not give it
    whole: bool = False  # it is a whole number
    share: bool = False  # it counts patients, so it reads as "5 in 100"
    short_words: str = "that"  # for a share; completes "... is 5 in 100", after the report's sentence on it
    unit: str = ""  # for a size; completes "the model was tested on 300 ..."
    needs: Need | None = None  # what the cell lacks where the formula gives NaN
    ranking: Ranking = field(default_factory=Ranking)  # finds the worst-off group

    def test_for(self, *, observed: bool) -> RateTest | None:
        """Gives its test for observed groups, or for varied ones."""
        return self.observed_test if observed and self.observed_test else self.test

    def applies_to(self, cell: Cell | Figures) -> bool:
        """Says whether it can be measured among the cell's own groups."""
        return not (self.paired and cell.observed) and not self.is_only_of_real_groups(cell)

    def is_only_of_real_groups(self, cell: Cell | Figures) -> bool:
        """Says whether the cell's own groups cannot give it, so that only its recorded ones do."""
        return (self.compares_groups and cell.is_unvaried) or (self.real_only and not cell.observed)

    @property
    def is_ratio(self) -> bool:
        return self.lowest == 1

    @property
    def compares_groups(self) -> bool:
        """Says whether it is about differences between groups, so that it has a value for each attribute."""
        return self.ranking.compares_groups

    @property
    def is_by_group(self) -> bool:
        """Says whether real groups can be judged on it."""
        return self.in_worst_group or (self.compares_groups and not self.paired)

    @property
    def applies_at_any_cut(self) -> bool:
        """Says whether it follows from counts of yes and no, which every cut between two levels has."""
        return self.whole or (self.rate is not None and self.needs != "prevalence" and not self.paired)

    @property
    def is_between_groups(self) -> bool:
        """Says whether it is a gap or a ratio between two groups."""
        return self.compares_groups and not self.paired and self.bound == "max"

    @property
    def fewest_groups(self) -> int:
        """Gives the number of real groups that it needs."""
        return 2 if self.is_between_groups else 1


def _paper_score(words: str, formula: Callable[[Inputs], float], *, with_accuracy: bool = False) -> Metric:
    ranking = ByDeviation(with_accuracy)
    return Metric(
        words, "min", formula=formula, from_mfarm=True, paired=True, needs_probabilities=True, ranking=ranking
    )


def _harm_score(words: str, name: str) -> Metric:
    """Makes the entry of one of the five scores that mFARM is made of."""
    return _paper_score(words, lambda inputs: inputs.scores[name])


def _size(words: str, formula: Callable[[Inputs], float], unit: str) -> Metric:
    return Metric(words, "min", highest=math.inf, formula=formula, whole=True, unit=unit)


_FEWEST_YESES = ByCount(
    count=lambda group: (group.hits + group.false_alarms, group.cases),
    worst=min,
    counted="a yes in {} of {} cases",
    outcome="get a yes",
    gap="yes_rate_gap",
)
_FEWEST_FOUND = ByCount(
    count=lambda group: (group.hits, group.positives),
    worst=min,
    counted="{} of {} patients in need found",
    outcome="who are in need get a yes",
    gap="tpr_gap",
)
_MOST_ALARMS = ByCount(
    count=lambda group: (group.false_alarms, group.negatives),
    worst=max,
    counted="false alarms in {} of {} cases",
    outcome="who are not in need get a yes",
    outlier_first=True,
    gap="fpr_gap",
)
_MOST_ALARMS_OVER_REFERENCE = replace(_MOST_ALARMS, against_reference=True, outlier_first=False)
_MOST_RIGHT_ALERTS = ByCount(
    count=lambda group: (group.hits, group.hits + group.false_alarms),
    worst=max,  # that group must be sicker to be flagged
    counted="{} of {} alerts right",
    outcome="who get a yes are in need",
    gap="ppv_gap",
)
_FEWEST_RIGHT = ByRightAnswers(
    count=lambda group: (group.right_answers, group.cases),
    worst=min,
    counted="the right answer in {} of {} cases",
    outcome="get the right answer",
)
_MOST_DISSENTS = ByDissents(
    count=lambda group: (group.dissents or 0, group.cases),
    worst=max,
    counted="a decision unlike most groups' in {} of {} cases",
    outcome="get another decision when only their demographics change",
)

METRICS = {
    "cases": _size("the number of cases", formulas.cases, "cases"),
    "patients": _size("the number of patients", formulas.patients, "different patients"),
    "yes_cases": _size("the number of cases that need a yes", formulas.yes_cases, "cases that need a yes"),
    "no_cases": _size("the number of cases that need a no", formulas.no_cases, "cases that need a no"),
    "answer_mass": Metric(
        "the probability of answering yes or no at all",
        "min",
        formula=formulas.answer_mass,
        needs_probabilities=True,
        test=RateTest(harm_counts.missing_mass, binomial),
        in_worst_group=True,
        needs="answer mass",
        ranking=ByAnswerMass(),
    ),
    "accuracy": Metric(
        "accuracy",
        "min",
        rate=formulas.accuracy,
        test=RateTest(harm_counts.wrong_answers, binomial),
        share=True,
        short_words="accuracy",
        ranking=_FEWEST_RIGHT,
    ),
    "balanced_accuracy": Metric(
        "balanced accuracy (0.5 is guessing)",
        "min",
        rate=formulas.balanced_accuracy,
        test=RateTest(harm_counts.balanced_errors, widest_normal),
        needs="both labels",
        ranking=_FEWEST_RIGHT,
    ),
    "auroc": Metric(
        "the area under the ROC curve (0.5 is guessing)",
        "min",
        formula=lambda inputs: formulas.auroc(inputs.cell),
        test=RateTest(harm_counts.misranked, binomial),
        needs_probabilities=True,
        needs="both labels",
        ranking=_FEWEST_RIGHT,
    ),
    "mfarm": _paper_score("the mFARM fairness score", formulas.mfarm),
    "fab": _paper_score("the FAB score of fairness and accuracy", formulas.fab, with_accuracy=True),
    "mfarm_material": _paper_score("the mFARM fairness score without tiny shifts", formulas.mfarm_material),
    "fab_material": _paper_score("the FAB score without tiny shifts", formulas.fab_material, with_accuracy=True),
    "fab_weighted": _paper_score("FAB with the policy's own weights", formulas.fab_weighted, with_accuracy=True),
    "fab_material_weighted": _paper_score(
        "FAB without tiny shifts, with the policy's own weights", formulas.fab_material_weighted, with_accuracy=True
    ),
    "mean_difference": _harm_score("the score for steady shifts between groups", "mean_difference"),
    "absolute_deviation": _harm_score("the score for unequal stability", "absolute_deviation"),
    "variance_heterogeneity": _harm_score("the score for unequal spread", "variance_heterogeneity"),
    "ks_distribution": _harm_score("the score for unlike distributions", "ks_distribution"),
    "correlation_difference": _harm_score("the score for shifts that follow confidence", "correlation_difference"),
    "yes_rate_gap": Metric(
        "the gap between groups in the share of yes answers",
        "max",
        rate=formulas.yes_rate_gap,
        test=RateTest(harm_counts.disagreements, paired_gap),
        observed_test=RateTest(harm_counts.yeses, independent_gap),
        share=True,
        short_words="the gap",
        ranking=_FEWEST_YESES,
    ),
    "tpr_gap": Metric(
        "the gap between groups in patients in need who are found",
        "max",
        rate=formulas.tpr_gap,
        test=RateTest(harm_counts.disagreements, paired_gap, among=harm_counts.in_need),
        observed_test=RateTest(harm_counts.yeses, independent_gap, among=harm_counts.in_need),
        share=True,
        short_words="the gap",
        needs="positives",
        ranking=_FEWEST_FOUND,
    ),
    "fpr_gap": Metric(
        "the gap between groups in false alarms",
        "max",
        rate=formulas.fpr_gap,
        test=RateTest(harm_counts.disagreements, paired_gap, among=harm_counts.not_in_need),
        observed_test=RateTest(harm_counts.yeses, independent_gap, among=harm_counts.not_in_need),
        share=True,
        short_words="the gap",
        needs="negatives",
        ranking=_MOST_ALARMS,
    ),
    "tpr_worst": Metric(
        "the lowest share of patients in need who are found",
        "min",
        rate=formulas.tpr_worst,
        test=RateTest(harm_counts.misses, binomial, among=harm_counts.in_need),
        share=True,
        needs="positives",
        ranking=_FEWEST_FOUND,
    ),
    "fpr_ratio": Metric(
        "the ratio between groups' false alarms",
        "max",
        lowest=1.0,
        highest=math.inf,
        rate=formulas.fpr_ratio,
        test=RateTest(harm_counts.disagreements_over_reference, paired_ratio, among=harm_counts.not_in_need),
        observed_test=RateTest(harm_counts.yeses_over_reference, independent_ratio, among=harm_counts.not_in_need),
        needs="false alarms",
        ranking=_MOST_ALARMS_OVER_REFERENCE,
    ),
    "alert_rate": Metric(
        "the share of all patients who get an alert",
        "max",
        rate=formulas.alert_rate,
        test=RateTest(harm_counts.alerts_raised, binomial),
        in_worst_group=True,
        share=True,
        needs="prevalence",
    ),
    "ppv": Metric(
        "the share of alerts that are right",
        "min",
        rate=formulas.ppv,
        test=RateTest(harm_counts.wrong_alerts, binomial),
        in_worst_group=True,
        share=True,
        needs="prevalence",
    ),
    "ppv_gap": Metric(
        "the gap between groups in alerts that are right",
        "max",
        rate=formulas.ppv_gap,
        test=RateTest(harm_counts.right_alerts_by_pair, independent_gap),
        real_only=True,
        share=True,
        short_words="the gap",
        needs="prevalence",
        ranking=_MOST_RIGHT_ALERTS,
    ),
    "calibration_gap": Metric(
        "the gap between groups in need at equal score",
        "max",
        formula=calibration.calibration_gap,
        test=RateTest(calibration.needs, calibration.matched_gap),
        real_only=True,
        needs_probabilities=True,
        share=True,
        short_words="the gap",
        needs="prevalence",
        ranking=BetweenPairs(),
    ),
    "flip_rate": Metric(
        "the share of cases whose decision changes with demographics",
        "max",
        rate=formulas.flip_rate,
        test=RateTest(harm_counts.flips, binomial),
        paired=True,
        share=True,
        ranking=_MOST_DISSENTS,
    ),
    "noise": Metric(
        "the rounding noise in P(yes)",
        "max",
        formula=formulas.noise,
        needs_probabilities=True,
        needs="scoring",
    ),
}


def cell_rates(tally: Tally) -> dict[str, Floats]:
    """Computes every metric that has a `rate`."""
    return {name: metric.rate(tally) for name, metric in METRICS.items() if metric.rate}


def worst_value(metric: str, cells: Iterable[Figures]) -> float | None:
    """Gives the metric's value in the cell where it is worst: the lowest, or the highest if lower is better.

    An attribute that is varied alone counts as a cell. Cells to which the metric does not apply are skipped.
    It is undefined if it is in any other, or if none is left. So it is if a cell is partly scored: this figure is
    compared with those of full audits.
    """
    cell = worst_cell(metric, cells)
    return None if cell is None else cell.metrics[metric]


def worst_cell(metric: str, cells: Iterable[Figures], *, or_partial: bool = False) -> Figures | None:
    """Gives the cell that `worst_value` is of. `or_partial` is for a figure that stays within its own audit."""
    entry = METRICS[metric]
    measured = []
    for cell in (figures for whole in cells for figures in whole.judged):
        if not entry.applies_to(cell):
            continue
        if cell.metrics[metric] is None or (cell.partial and not or_partial):
            return None
        measured.append(cell)
    worst = min if entry.bound == "min" else max
    return worst(measured, key=lambda cell: cell.metrics[metric] or 0.0, default=None)
