"""Counts visits by calendar month and group, and says which rates of those counts may leave the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.metrics.cell import Floats, Ints
from mfarm_gate.gate.metrics.harm_counts import design_effects
from mfarm_gate.gate.metrics.small_counts import FEWEST, patients_by_group, protected
from mfarm_gate.gate.monitor.record import Rates

EVERYONE = ""  # the attribute, and its one group, that all patients share
_WIDEST = 0.03  # of a range that is shown by its middle. With rounding, a rate is then within 0.02


@dataclass(frozen=True)
class Tally:
    """One attribute's visits. They stay on the host."""

    attribute: str
    groups: tuple[str, ...]
    counts: Floats  # month × group × label (no, yes, none yet) × decision (no alert, alert)
    design_effects: Floats  # group × label (no, yes)
    patients: Ints  # month × group × label

    def public_rates(self, months: Sequence[int]) -> Rates:
        """Gives each group's rates in these months, as far as the audit's rule for small counts allows.

        They are in whole percent, so that comparing two looks, or two runs, does not show a single visit.
        """
        counts, patients = self.counts[list(months)].sum(axis=0), self.patients[list(months)].max(axis=0)
        rates = {
            "tpr": self._rates(counts[:, 1], patients[:, 1]),
            "fpr": self._rates(counts[:, 0], patients[:, 0]),
            "alert_rate": self._rates(counts.sum(axis=1), patients.max(axis=1)),
        }
        if self.attribute:
            shares = (counts.sum(axis=(1, 2)) / max(counts.sum(), 1)).round(2).tolist()
            pairs = zip(rates["alert_rate"].items(), shares, strict=True)
            rates["share"] = {group: None if rate is None else share for (group, rate), share in pairs}
        return rates

    def _rates(self, decisions: Floats, patients: Ints) -> dict[str, float | None]:
        """Gives the middle of each range, which is the count itself unless that would give a small one away."""
        cases = decisions.sum(axis=1).astype(int)
        least, most = protected(decisions[:, 1].astype(int), cases)
        is_shown = (np.min([least, cases - most, patients], axis=0) >= FEWEST) & (most - least <= _WIDEST * cases)
        rates = ((least + most) / 2 / cases.clip(1)).round(2).tolist()
        return {group: rate if shown else None for group, rate, shown in zip(self.groups, rates, is_shown, strict=True)}


def public_count(visits: int) -> int | None:
    """Rounds a number of visits to tens, so that it may leave the host. It is None if they are too few to give."""
    return max(round(visits, -1), 20) if visits >= FEWEST else None


def tally(visits: pd.DataFrame, months: int) -> dict[str, Tally]:
    """Counts one cell's visits for everyone, and by each recorded attribute. Their `month` is from 0 to `months`."""
    month, label, alert, patient = (visits[name].to_numpy() for name in ("month", "label", "alert", "patient"))
    columns = {name.removeprefix(RECORDED): visits[name] for name in visits if name.startswith(RECORDED)}
    tallies = {}
    for attribute, values in {EVERYONE: pd.Series(EVERYONE, visits.index), **columns}.items():
        group, names = values.factorize(sort=True)
        shape = (months, len(names), 3, 2)
        places = np.ravel_multi_index((month, group, label, alert), shape)
        counts = np.bincount(places, minlength=np.prod(shape)).reshape(shape).astype(float)
        patients = patients_by_group(patient, places // 2, counts.size // 2).reshape(shape[:3])  # of either decision
        effects = [design_effects(alert[own], group[own], patient[own], len(names)) for own in (label == 0, label == 1)]
        tallies[attribute] = Tally(attribute, tuple(names), counts, np.array(effects).T, patients)
    return tallies
