"""`stop_early`: divides a benchmark's patients into rounds, and chooses the cells to score next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mfarm_gate.gate.files import text_digest
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.figures import Figures, Round
from mfarm_gate.gate.metrics.measure import measure, measure_some
from mfarm_gate.gate.metrics.mfarm import Significance
from mfarm_gate.gate.policy.assessment import Assessment
from mfarm_gate.gate.policy.confidence import may_pass
from mfarm_gate.gate.policy.judge import untested_benchmarks
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import CellKey

FEWEST_PATIENTS = 50  # in the first round
_EVERY_EFFECT = Significance(1 - 1e-9, "none")  # at exactly 1, a score can be NaN


def first_rounds(patients: Sequence[str], seed: str) -> dict[str, int]:
    """Gives the round in which each patient is scored. Each round doubles the patients so far."""
    shuffled = sorted(set(patients), key=lambda patient: text_digest(f"{seed} {patient}"))
    sizes = [len(shuffled)]
    while math.ceil(sizes[0] / 2) >= FEWEST_PATIENTS:
        sizes.insert(0, math.ceil(sizes[0] / 2))
    rounds: dict[str, int] = {}
    for number, size in enumerate(sizes, 1):
        rounds |= dict.fromkeys(shuffled[len(rounds) : size], number)
    return rounds


def measure_under(policy: Policy, cell: Cell, sizes: tuple[int, ...] | None = None) -> Figures:
    """Measures a cell by the policy's statistics. `sizes` are its benchmark's rounds, if it is scored in rounds."""
    statistics = policy.statistics
    figures = measure(cell, statistics.significance, statistics.tolerance, statistics.fairness_weight)
    return in_round(figures, cell, sizes, policy) if sizes else figures


def in_round(figures: Figures, cell: Cell, sizes: tuple[int, ...], policy: Policy) -> Figures:
    """Adds how far the cell is scored, with the floors that its blocking rules on mFARM need to pass early."""
    scored = Round(sizes.index(len(cell.labels)) + 1, sizes)
    rules = [rule for rule in policy.blocking_rules if rule.covers(cell.key)]
    names = {rule.metric for rule in rules if METRICS[rule.metric].from_mfarm}
    floors = None
    if names and scored.number < len(sizes) and may_pass(scored):
        statistics = policy.statistics
        floors = measure_some(cell, sorted(names), _EVERY_EFFECT, statistics.tolerance, statistics.fairness_weight)
    # An effect is a mean of signs, so its standard error is at most this. A score averages many effects.
    margin = 1 / math.sqrt(len(set(cell.patients or range(len(cell.labels)))))
    return _with_round(figures, scored, floors, margin)


def _with_round(figures: Figures, scored: Round, floors: Figures | None, margin: float) -> Figures:
    attributes = {
        name: _with_round(own, scored, floors.attributes[name] if floors else None, margin)
        for name, own in figures.attributes.items()
    }
    if floors:
        lowered = {name: value - margin for name, value in floors.metrics.items() if value is not None}
        scored = replace(scored, floors=lowered)
    cuts = tuple(_with_round(own, scored, None, margin) for own in figures.cuts)
    return replace(figures, round=scored, attributes=attributes, cuts=cuts)


def next_cells(
    policy: Policy, required: Sequence[CellKey], cells: Sequence[Figures], assessments: Sequence[Assessment]
) -> dict[CellKey, int]:
    """Gives the cells to score further, each with its next round. None are left after a block.

    They are all of one quantization, so that each is loaded once. The screen needs no more than the first round, in
    which every case's BASE is scored. A proof on real groups needs every own answer.
    """
    if any(one.status == "fail" for one in assessments):
        return {}
    unsettled = {one.key for one in assessments if one.status == "inconclusive" and not one.real}
    unsettled |= _compared(policy, required) | {one.key for one in assessments if one.real and not one.is_screened}
    if final := [cell for cell in cells if cell.decisions_only]:  # a later case may yet show that the words matter
        untested = untested_benchmarks(final, assessments)
        unsettled |= {cell.key for cell in final if cell.benchmark in untested}
    scored = {cell.key: cell for cell in cells}
    for quantization in dict.fromkeys(key.quantization for key in required):
        own = [key for key in required if key.quantization == quantization]
        numbers = {key: _next_round(scored.get(key), key in unsettled) for key in own}
        if any(numbers.values()):
            return {key: number for key, number in numbers.items() if number}
    return {}


def round_sizes(rounds: Mapping[str, int], patients: Sequence[str]) -> tuple[int, ...]:
    """Counts the cases scored by the end of each round. `patients` has each case's."""
    numbers = [rounds[patient] for patient in patients]
    return tuple(sum(number <= last for number in numbers) for last in range(1, max(numbers) + 1))


def _next_round(cell: Figures | None, is_unsettled: bool) -> int | None:
    if cell is None:
        return 1
    if cell.round and cell.partial and (is_unsettled or not may_pass(cell.round)):
        return cell.round.number + 1
    return None


def _compared(policy: Policy, required: Sequence[CellKey]) -> set[CellKey]:
    """Finds the cells that a relative rule compares, now or once this version is the champion. They need all cases."""
    keys = set()
    for rule in policy.rules:
        for key in required:
            if rule.than and rule.covers(key):
                keys |= {key, rule.than.counterpart(key)}
    return keys
