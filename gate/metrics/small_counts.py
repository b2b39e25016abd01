"""Turns counts by recorded group into ranges from which no count under 11 can be worked out.

A reader is taken to know every total, and each case's label and answers in every variant, as --out holds those.
Every range holds the true count. Four subtractions are closed:

- A small count from its total. The largest group's count becomes a range too, which costs its rate least.
- A total of own answers from a variant's. That would tell which variant is whose, so the total is a range.
- One cell's count from another's, where few answers differ. That would tell the groups of those few cases.
- One attribute's count from another's, where a group holds another and little else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfarm_gate.gate.metrics.cell import Bools, Ints
from mfarm_gate.gate.metrics.figures import Count

FEWEST = 11
_WIDTHS = [FEWEST * 2**doublings - 1 for doublings in range(24)]  # 10, and wider where a total would narrow that
Ranges = tuple[Ints, Ints]  # each group's least and most


@dataclass(frozen=True)
class Decisions:
    """One cell's decisions on the cases of one label, true for a yes."""

    own: Bools
    variants: Bools | None = None  # cases × groups. None if no reader has them

    @property
    def total(self) -> Count:
        """Gives the own answers of yes, to within 11 of the cases whose answer depends on the variant."""
        yes = int(self.own.sum())
        if self.variants is None:
            return Count(yes, yes)
        least, most = int(self.variants.all(axis=1).sum()), int(self.variants.any(axis=1).sum())
        last = max((most - least + 1) // FEWEST - 1, 0)  # the last step takes the remainder
        step = min((yes - least) // FEWEST, last)
        start = least + step * FEWEST
        return Count(start, most if step == last else start + FEWEST - 1)


def protected(yes: Ints, cases: Ints, total: Count | None = None, wanted: Ranges | None = None) -> Ranges:
    """Gives each group's range of yeses. `total` is what a reader knows of their sum, and each covers its `wanted`."""
    total = total or Count(int(yes.sum()), int(yes.sum()))
    from_total = _implied(np.zeros_like(yes), cases, total)
    for width in _WIDTHS:
        few_yes, few_others, is_tiny = yes <= width, cases - yes <= width, cases <= 2 * width + 1
        least = np.where(few_yes | is_tiny, 0, np.where(few_others, cases - width, yes))
        most = np.where(few_others | is_tiny, cases, np.where(few_yes, width, yes))
        if wanted is not None:
            least, most = np.minimum(least, wanted[0]).clip(0), np.minimum(np.maximum(most, wanted[1]), cases)
        is_exact = least == most
        if is_exact.any() and not (is_exact.all() and total.exact is not None):
            largest = np.where(is_exact, cases, -1).argmax()
            least[largest], most[largest] = width + 1, cases[largest] - width - 1  # all that its being chosen tells
        least, most = _implied(least, most, total)
        is_open = most - least >= np.minimum(FEWEST - 1, from_total[1] - from_total[0])
        if is_open[few_yes | few_others].all():
            break
    return least, most


def in_each_cell(groups: Ints, cells: Sequence[Decisions]) -> list[Ranges]:
    """Gives each cell's ranges of yeses. `groups` numbers each case's group. The first cells get the narrowest."""
    cases = np.bincount(groups)
    counts = [np.bincount(groups[cell.own], minlength=len(cases)) for cell in cells]
    found: list[Ranges] = []
    for cell, yes in zip(cells, counts, strict=True):
        least, most, copied = yes, yes, None
        for earlier, their_yes, their_range in zip(cells, counts, found, strict=False):
            if cell.variants is None or earlier.variants is None:
                continue
            may_rise, may_fall = _changes(earlier.variants, cell.variants), _changes(cell.variants, earlier.variants)
            if not may_rise and not may_fall:
                copied = their_range
            elif min((cell.own & ~earlier.own).sum(), (earlier.own & ~cell.own).sum()) < FEWEST:
                is_near = abs(yes - their_yes) < FEWEST
                least = np.where(is_near, np.minimum(least, their_range[0] - min(may_fall, FEWEST - 1)), least)
                most = np.where(is_near, np.maximum(most, their_range[1] + min(may_rise, FEWEST - 1)), most)
        found.append(copied or protected(yes, cases, cell.total, (least, most)))
    return found


def patients_by_group(patients: Ints, groups: Ints, count: int) -> Ints:
    """Counts the different patients in each of `count` groups. Both arrays have a number for each case."""
    return np.bincount(pd.unique(patients * count + groups) % count, minlength=count)


def most_unlisted(cases: int) -> int:
    """Gives the bound that is told of the cases in groups that are too small to list."""
    return max(math.ceil(cases / (FEWEST - 1)), 1) * (FEWEST - 1)


def nearly_repeats(groups: Ints, others: Ints, cells: Sequence[Decisions]) -> bool:
    """Tells whether a group of one attribute holds a group of another, and so little else that it could be counted."""
    crossed = groups * (others.max() + 1) + others
    shape = (groups.max() + 1, others.max() + 1)
    shared = np.bincount(crossed, minlength=shape[0] * shape[1]).reshape(shape)
    sizes = shared.sum(axis=1, keepdims=True), shared.sum(axis=0, keepdims=True)
    is_nested = (shared >= FEWEST) & (shared == np.minimum(*sizes)) & (shared < np.maximum(*sizes))
    for one, other in np.argwhere(is_nested):
        inner, rest = (groups == one) & (others == other), (groups == one) ^ (others == other)
        if rest.sum() < FEWEST or any(_is_small(cell.own[rest]) and not _is_small(cell.own[inner]) for cell in cells):
            return True
    return False


def _is_small(yes: Bools) -> bool:
    return bool(min(yes.sum(), (~yes).sum()) < FEWEST)


def _changes(before: Bools, after: Bools) -> int:
    """Counts the cases in which some variant turns to a yes."""
    return int((after & ~before).any(axis=1).sum())


def _implied(least: Ints, most: Ints, total: Count) -> Ranges:
    """Narrows the ranges to what the total leaves possible."""
    return np.maximum(least, total.least - (most.sum() - most)), np.minimum(most, total.most - (least.sum() - least))
