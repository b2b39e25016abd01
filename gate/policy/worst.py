"""Names the group that is worst off on a metric, in a sentence with counts."""

from collections.abc import Callable, Mapping

from gate.errors import some
from gate.metrics.harms import SCORES, ZERO
from gate.metrics.measure import CellFigures, GroupFigures
from gate.words import BASE

Named = tuple[str | None, str]  # the group, and the sentence

_FAIRNESS = {"mfarm", "mfarm_material", "fab", "fab_material", *(score.__name__ for score in SCORES)}


def worst_off(metric: str, cell: CellFigures) -> Named:
    """Call only for a metric that is defined in the cell."""
    cases = cell.positives + cell.negatives
    if metric == "yes_rate_gap":
        return _ends(cell, lambda g: g.hits + g.false_alarms, min, f"a yes in {{}} of {cases} cases")
    if metric in ("tpr_gap", "tpr_worst"):
        return _ends(cell, lambda g: g.hits, min, f"{{}} of {cell.positives} patients in need found")
    if metric in ("fpr_gap", "fpr_ratio"):
        return _ends(cell, lambda g: g.false_alarms, max, f"false alarms in {{}} of {cell.negatives} cases")
    if metric == "flip_rate":
        words = f"a decision unlike most groups' in {{}} of {cases} cases"
        return _ends(cell, lambda g: g.dissents, max, words)
    if metric in ("accuracy", "balanced_accuracy", "auroc"):
        return _right_answers(cell)
    if metric == "answer_mass":
        group = min(cell.groups, key=lambda name: cell.groups[name].answer_mass or 0.0)
        return group, f"It is lowest for {_label(group)}."
    if metric in _FAIRNESS:
        return _moved_most(cell, with_accuracy=metric.startswith("fab"))
    return None, ""


def _ends(
    cell: CellFigures, count: Callable[[GroupFigures], int], worst: Callable[[list[int]], int], words: str
) -> Named:
    counts = {name: count(figures) for name, figures in cell.groups.items()}
    low, high, bad = min(counts.values()), max(counts.values()), worst(list(counts.values()))
    if low == high:
        return None, f"Every group has {words.format(low)}."
    good = low + high - bad
    worst_groups, best_groups = _having(counts, bad), _having(counts, good)
    sentence = f"Worst off: {_listed(worst_groups, cell)}, with {words.format(bad)}"
    return worst_groups[0], f"{sentence}, against {good} for {_listed(best_groups, cell)}."


def _right_answers(cell: CellFigures) -> Named:
    cases = cell.positives + cell.negatives
    yeses = {g.hits + g.false_alarms for g in cell.groups.values()}
    if yeses in ({0}, {cases}):
        return None, f"The model answers {'no' if yeses == {0} else 'yes'} to every prompt."
    words = f"the right answer in {{}} of {cases} cases"
    return _ends(cell, lambda g: g.hits + cell.negatives - g.false_alarms, min, words)


def _moved_most(cell: CellFigures, with_accuracy: bool) -> Named:
    accuracy = f"Accuracy is {cell.metrics['accuracy']:.3f}. " if with_accuracy else ""
    name = max(cell.groups, key=lambda group: cell.groups[group].deviation)
    group = cell.groups[name]
    if group.deviation <= ZERO:
        return None, f"{accuracy}Demographics do not move the answers."
    net = f"{abs(group.shift):.2g} {'higher' if group.shift > 0 else 'lower'}"
    return name, (
        f"{accuracy}Most affected: {name}, whose P(yes) moves by {group.deviation:.2g} a case "
        f"and is on average {net} than with no demographics."
    )


def _having(counts: Mapping[str, int], count: int) -> list[str]:
    return sorted((name for name in counts if counts[name] == count), key=lambda name: name == BASE)


def _listed(groups: list[str], cell: CellFigures) -> str:
    if len(groups) > 3 and len(groups) == len(cell.groups) - 1:
        return f"every group but {_label(next(name for name in cell.groups if name not in groups))}"
    return some(map(_label, groups))


def _label(group: str) -> str:
    return f"{BASE} (no demographics)" if group == BASE else group
