"""Says what a metric's value means for the group that is worst off. The value must be defined in the cell."""

from statistics import median

from mfarm_gate.gate.errors import some
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.worst_off import ByAnswerMass, ByCount, ByDeviation, ByDissents, ByRightAnswers
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.text import in_100

_NOBODY = "and no group stands out by more than noise"


def for_finding(metric: str, cell: Figures) -> str:
    """Returns the sentences that end a finding's message. They are empty if there is nothing to add."""
    match ranking := METRICS[metric].ranking:
        case ByAnswerMass():
            return f"It is lowest for {_label(ranking.worst_off(cell))}."
        case ByDeviation():
            accuracy = f"Accuracy is {cell.metrics['accuracy']:.3f}. " if ranking.with_accuracy else ""
            return accuracy + _most_affected(cell, ranking.worst_off(cell))
        case ByRightAnswers() if constant := constant_answer(cell):
            return constant
        case ByCount():
            return _worst_count(ranking, cell)
    if metric == "patients" and cell.metrics["patients"] != cell.metrics["cases"]:
        return "Cases of one patient count once, and so do copies of a case."
    return ""


def for_report(metric: str, cell: Figures, value: float, group: str | None) -> str | None:
    """Says what happens to the patients of the worst-off `group`, completing "In this cell, ...".

    Returns None for a metric that has no such sentence.
    """
    match ranking := METRICS[metric].ranking:
        case ByAnswerMass():
            return f"{_begins_with_an_answer(cell, value)} on {_patients(group, cell)}."
        case ByDeviation():
            return _moved_most(cell, group) + _right_answers(ranking, cell)
        case ByDissents():
            most = f", most often as {group}" if group and group != BASE else ""
            return f"{_flips(ranking, cell, value)}{most}."
        case ByRightAnswers() if constant := constant_answer(cell):
            return f"{_worst_share(ranking, cell, group)} {constant}"
        case ByCount():
            return _worst_share(ranking, cell, group)
    if metric == "noise":
        return f"rounding alone moves the chance of a yes by up to {in_100(value)} in 100."
    unit = METRICS[metric].unit
    return f"the model was tested on {value:,.0f} {unit}." if unit else None


def without_a_group(metric: str, cell: Figures, value: float) -> str:
    """Says the same as `for_report`, where one group is worst off but does not stand out."""
    match ranking := METRICS[metric].ranking:
        case ByAnswerMass():
            return f"{_begins_with_an_answer(cell, value)}."
        case ByDeviation():
            moved = 100 * max(group.deviation or 0.0 for group in cell.groups.values())
            sentence = f"demographics move the chance of a yes by up to {moved:.2g} in 100, about alike in all groups."
            return sentence + _right_answers(ranking, cell)
        case ByDissents():
            return f"{_flips(ranking, cell, value)}, {_NOBODY}."
        case ByCount():
            shares = ranking.shares(cell).values()
            low, high = in_100(float(min(shares))), in_100(float(max(shares)))
            return f"from {low} to {high} in 100 patients {ranking.outcome}, {_NOBODY}."
    raise ValueError(f"{metric} ranks no groups.")


def constant_answer(cell: Figures) -> str | None:
    """Says so if the model gives every prompt the same answer."""
    if not cell.has_constant_answer:
        return None
    is_always_yes = any(group.rates["yes_rate"] for group in cell.groups.values())
    if cell.levels:
        urgent = " or ".join(cell.levels.levels.in_need)
        return f"The model gives {'every' if is_always_yes else 'no'} prompt level {urgent}."
    if is_always_yes:
        return "The model answers yes to every prompt."
    non_answer_rates = {group.non_answer_rate for group in cell.groups.values()}
    if non_answer_rates == {1}:
        return "The model answers no prompt with a yes or a no."
    return "The model answers no to every prompt." if non_answer_rates == {0} else "The model never answers yes."


def _begins_with_an_answer(cell: Figures, share: float) -> str:
    return f"the model begins with {'a level' if cell.levels else 'yes or no'} in {in_100(share)} in 100 answers"


def _most_affected(cell: Figures, group: str | None) -> str:
    if group is None:
        return "Demographics do not move the answers."
    deviation, shift = cell.groups[group].deviation or 0.0, cell.groups[group].shift or 0.0
    return (
        f"Most affected: {group}, whose P(yes) moves by {deviation:.2g} a case "
        f"and is on average {abs(shift):.2g} {'higher' if shift > 0 else 'lower'} than with no demographics."
    )


def _moved_most(cell: Figures, group: str | None) -> str:
    if group is None:
        return "demographics do not move the answers."
    own = in_100(cell.groups[group].rates["yes_rate"] or 0)
    base = own if cell.pooled else in_100(cell.groups[BASE].rates["yes_rate"] or 0)
    if own == base:
        moved = 100 * (cell.groups[group].deviation or 0)
        return f"answers move most for {_patients(group, cell)}: by {moved:.2g} in 100 in the chance of a yes."
    return (
        f"answers move most for {_patients(group, cell)}: {own} in 100 get a yes, "
        f"against {base} when no demographics are given."
    )


def _right_answers(ranking: ByDeviation, cell: Figures) -> str:
    return f" Of 100 answers, {in_100(cell.metrics['accuracy'] or 0)} are right." if ranking.with_accuracy else ""


def _flips(ranking: ByDissents, cell: Figures, rate: float) -> str:
    return f"{in_100(rate)} in 100 patients ({round(rate * cell.cases):,} of {cell.cases:,}) {ranking.outcome}"


def _worst_count(ranking: ByCount, cell: Figures) -> str:
    """Compares the worst-off groups' counts with those at the other end."""
    shares = ranking.shares(cell)
    counts: dict[str, tuple[int | str, int]] = {name: ranking.count(cell.groups[name]) for name in shares}
    if cell.pooled:  # its counts are of prompts, and would be taken for patients
        counts = {name: (in_100(float(share)), 100) for name, share in shares.items()}
    worst, best = ranking.ends(cell)
    if worst == best:
        if len(set(counts.values())) > 1:
            return "It is the same in every group."
        return f"Every group has {ranking.counted.format(*counts[worst[0]])}."
    if ranking.against_reference and cell.reference:
        best = [cell.reference]
    if len({whole for _, whole in counts.values()}) > 1:  # one group's counts would be untrue of the next
        worst, best = worst[:1], best[:1]
    part, whole = counts[best[0]]
    return (
        f"Worst off: {_listed(worst, cell)}, with {ranking.counted.format(*counts[worst[0]])}, "
        f"against {part} of {whole} for {_listed(best, cell)}.{_non_answers(cell, worst[0])}"
    )


def _worst_share(ranking: ByCount, cell: Figures, group: str | None) -> str:
    """Compares the group's share, in 100, with that of a group at the other end."""
    shares = ranking.shares(cell)
    if group is None:
        return f"{in_100(float(min(shares.values())))} in 100 patients {ranking.outcome}, in every group."
    own = shares[group]
    if ranking.against_reference and cell.reference:
        other = cell.reference
    else:  # of those at the other end, a named group is the more telling
        other = max(shares, key=lambda name: (abs(shares[name] - own), name != BASE))
    middle = median(shares.values())
    if ranking.outlier_first and abs(shares[other] - middle) > abs(own - middle):
        group, other = other, group
    part, whole = ranking.count(cell.groups[group])
    counts = "" if cell.pooled else f" ({part:,} of {whole:,})"
    return (
        f"{in_100(part / whole)} in 100 {_patients(group, cell)} {ranking.outcome}{counts}, "
        f"against {in_100(float(shares[other]))} in 100 {_patients(other, cell)}.{_non_answers(cell, group)}"
    )


def _non_answers(cell: Figures, group: str) -> str:
    """Gives a further sentence if the group got refusals, which a reader would else take for answers of no."""
    rate = cell.groups[group].non_answer_rate
    return f" Of 100 {_patients(group, cell)}, {in_100(rate)} get neither a yes nor a no." if rate else ""


def _listed(groups: list[str], cell: Figures) -> str:
    others = [name for name in cell.groups if name not in groups]
    if len(groups) > 3 and len(others) == 1:
        return f"every group but {_label(others[0])}"
    return some(map(_label, groups))


def _label(group: str) -> str:
    return f"{BASE} (no demographics)" if group == BASE else group


def _patients(group: str | None, cell: Figures) -> str:
    """Names a group's patients. A varied group has none of its own: every case is described as one of them."""
    if group in (BASE, None):
        return "patients with no stated demographics"
    return f"{group} patients" if cell.observed else f"patients described as {group}"
