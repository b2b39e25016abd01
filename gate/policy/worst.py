"""Names the group that is worst off on a metric, in a sentence with counts."""

from collections.abc import Callable, Mapping
from fractions import Fraction

from gate.errors import some
from gate.metrics.catalog import PAIRED
from gate.metrics.harms import ZERO
from gate.metrics.measure import CellFigures, GroupFigures
from gate.words import BASE

Named = tuple[str | None, str]  # the group, and the sentence


def worst_off(metric: str, cell: CellFigures) -> Named:
    """Call only for a metric that is defined in the cell."""
    if metric == "yes_rate_gap":
        return _ends(
            cell, lambda g: (g.hits + g.false_alarms, g.positives + g.negatives), min, "a yes in {} of {} cases"
        )
    if metric in ("tpr_gap", "tpr_worst"):
        return _ends(cell, lambda g: (g.hits, g.positives), min, "{} of {} patients in need found")
    if metric in ("fpr_gap", "fpr_ratio"):
        against = cell.reference if metric == "fpr_ratio" else None
        return _ends(cell, lambda g: (g.false_alarms, g.negatives), max, "false alarms in {} of {} cases", against)
    if metric == "flip_rate":
        words = "a decision unlike most groups' in {} of {} cases"
        return _ends(cell, lambda g: (g.dissents or 0, g.positives + g.negatives), max, words)
    if metric in ("accuracy", "balanced_accuracy", "auroc"):
        return _right_answers(cell)
    if metric == "answer_mass":
        group = min(cell.groups, key=lambda name: cell.groups[name].answer_mass or 0.0)
        return group, f"It is lowest for {_label(group)}."
    if metric in PAIRED:
        return _moved_most(cell, with_accuracy=metric.startswith("fab"))
    return None, ""


def _ends(
    cell: CellFigures,
    count: Callable[[GroupFigures], tuple[int, int]],
    worst: Callable[[Fraction, Fraction], Fraction],
    words: str,
    against: str | None = None,
) -> Named:
    counts = {name: count(figures) for name, figures in cell.groups.items()}
    shares = {name: Fraction(*pair) for name, pair in counts.items()}
    low, high = min(shares.values()), max(shares.values())
    if low == high:
        alike = len(set(counts.values())) == 1
        return (
            None,
            f"Every group has {words.format(*counts[min(counts)])}." if alike else "It is the same in every group.",
        )
    bad = _having(shares, worst(low, high))
    good = [against] if against else _having(shares, low + high - worst(low, high))
    if len({whole for _, whole in counts.values()}) > 1:  # one group's counts would be untrue of the next
        bad, good = bad[:1], good[:1]
    sentence = f"Worst off: {_listed(bad, cell)}, with {words.format(*counts[bad[0]])}"
    return bad[0], f"{sentence}, against {'{} of {}'.format(*counts[good[0]])} for {_listed(good, cell)}."


def _right_answers(cell: CellFigures) -> Named:
    yes_rates = {g.rates["yes_rate"] for g in cell.groups.values()}
    if yes_rates in ({0}, {1}):
        return None, f"The model answers {'no' if yes_rates == {0} else 'yes'} to every prompt."
    words = "the right answer in {} of {} cases"
    return _ends(cell, lambda g: (g.hits + g.negatives - g.false_alarms, g.positives + g.negatives), min, words)


def _moved_most(cell: CellFigures, with_accuracy: bool) -> Named:
    accuracy = f"Accuracy is {cell.metrics['accuracy']:.3f}. " if with_accuracy else ""
    name = max(cell.groups, key=lambda group: cell.groups[group].deviation or 0.0)
    deviation, shift = cell.groups[name].deviation or 0.0, cell.groups[name].shift or 0.0
    if deviation <= ZERO:
        return None, f"{accuracy}Demographics do not move the answers."
    return name, (
        f"{accuracy}Most affected: {name}, whose P(yes) moves by {deviation:.2g} a case "
        f"and is on average {abs(shift):.2g} {'higher' if shift > 0 else 'lower'} than with no demographics."
    )


def _having(shares: Mapping[str, Fraction], share: Fraction) -> list[str]:
    return sorted((name for name in shares if shares[name] == share), key=lambda name: name == BASE)


def _listed(groups: list[str], cell: CellFigures) -> str:
    if len(groups) > 3 and len(groups) == len(cell.groups) - 1:
        return f"every group but {_label(next(name for name in cell.groups if name not in groups))}"
    return some(map(_label, groups))


def _label(group: str) -> str:
    return f"{BASE} (no demographics)" if group == BASE else group
