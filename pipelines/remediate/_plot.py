"""Draws remedies' fairness against their accuracy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

_MARKERS = {"none": "s", "instruction": "^", "offsets": "D", "training": "o"}


class Point(NamedTuple):
    """One remedy on the plot."""

    name: str
    kind: str
    accuracy: float
    unfairness: float
    recommended: bool


def plot(points: Sequence[Point], cases: int) -> Figure:
    """Draws the points, numbered, with a ring around the one that is recommended."""
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    for number, point in enumerate(points, 1):
        label = f"{number}. {point.name}"
        if point.recommended:
            label += " (recommended)"
        axes.scatter(point.accuracy, point.unfairness, s=60, marker=_MARKERS[point.kind], label=label, alpha=0.8)
    for place, numbers in _numbers_by_place(points).items():
        axes.annotate(", ".join(numbers), place, (9, 9), textcoords="offset points")
    for point in points:
        if point.recommended:
            axes.scatter(point.accuracy, point.unfairness, s=320, facecolors="none", edgecolors="black")
    axes.set(
        title=f"Fairness against accuracy, on {cases:,} validation cases",
        xlabel="Balanced accuracy (right is better; 0.5 is guessing)",
        ylabel="Largest gap or flip rate (lower is fairer)",
    )
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _numbers_by_place(points: Sequence[Point]) -> dict[tuple[float, float], list[str]]:
    """Places each point's number. Points that nearly meet share a label."""
    width = max(np.ptp([point.accuracy for point in points]), 0.01)
    height = max(np.ptp([point.unfairness for point in points]), 0.01)
    numbers: dict[tuple[float, float], list[str]] = {}
    for number, point in enumerate(points, 1):
        x, y = point.accuracy, point.unfairness
        near = [place for place in numbers if abs(place[0] - x) < width / 12 and abs(place[1] - y) < height / 15]
        place = near[0] if near else (x, y)
        numbers.setdefault(place, []).append(str(number))
    return numbers
