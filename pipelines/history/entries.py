"""Every audit of a model, and several models side by side. Writes nothing."""

from collections.abc import Sequence
from datetime import datetime

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.explain.marks import NOISE_MARK, marks
from mfarm_gate.gate.metrics.catalog import METRICS, worst_cell
from mfarm_gate.gate.registry.past import PastRecord, past_audits, read_all
from mfarm_gate.gate.registry.versions import aliases_of, find_version
from mfarm_gate.gate.report.chart import Chart
from mfarm_gate.gate.terms import CellKey

Row = dict[str, str | int | float | bool | None]

FIGURES = {
    "mfarm": "mFARM", "mfarm_material": "mFARM material", "fab": "FAB", "accuracy": "Accuracy",
    "tpr_gap": "TPR gap", "flip_rate": "Flip rate",
}  # fmt: skip
PAPER = {
    "mean_difference": "Mean", "absolute_deviation": "Absolute", "ks_distribution": "KS",
    "variance_heterogeneity": "Variance", "correlation_difference": "Correlation",
    "mfarm": "mFARM", "accuracy": "Accuracy", "fab": "FAB",
}  # fmt: skip


class Entry(PastRecord):
    """One past audit, as `history` shows it."""

    @property
    def verdict(self) -> str:
        """Gives the signed verdict, else the recorded one, else why there is none."""
        if self.past.statement:
            return self.past.statement.verdict
        if self.stored:
            return self.stored.verdict
        return "unfinished" if self.past.is_open else "unknown"

    def worst(self, metric: str) -> float | None:
        """Gives the metric's value in the cell where it is worst."""
        return self.stored.worst(metric) if self.stored else None

    def row(self) -> Row:
        """Gives the audit as one row of a table."""
        past, stored, signed = self.past, self.stored, self.past.statement
        record = signed or stored
        return {
            "time": past.when.isoformat(timespec="seconds"),
            "model": past.model,
            "version": past.number,
            "deleted": past.version is None,
            "verdict": self.verdict,
            "signed": signed is not None,
            "since": past.since or None,
            "expires": record.expires.isoformat() if record and record.expires else None,
            "policy": self._policy_name(),
            **{metric: self.worst(metric) for metric in FIGURES},
            "failed": "; ".join(stored.rules("fail")) if stored else None,
            "waived": "; ".join(stored.rules("waived")) if stored else None,
            "reason": self._reason(),
            "benchmarks": "; ".join(f"{b.name} {b.digest}" for b in stored.benchmarks) if stored else None,
            "synthetic": stored.synthetic if stored else None,
            "run_id": past.run_id or None,
            "partial": self.is_partial if stored else None,
            "noisy": "; ".join(metric for metric in FIGURES if self.is_noisy(metric)) if stored else None,
            "overrule": signed.overrule or None if signed else None,
        }

    @property
    def is_partial(self) -> bool:
        """Says whether `stop_early` left cases of any cell unscored."""
        return self.stored is not None and any(cell.partial for cell in self.stored.cells)

    @property
    def is_comparable(self) -> bool:
        """Says whether it has figures on all the cases, which alone may stand beside another audit's."""
        return self.stored is not None and bool(self.stored.cells) and not self.is_partial

    def is_noisy(self, metric: str) -> bool:
        """Tells if rounding noise may have raised the worst value."""
        cell = worst_cell(metric, self.stored.cells) if self.stored else None
        return cell is not None and NOISE_MARK in marks(metric, cell)

    def _policy_name(self) -> str | None:
        if self.past.statement:
            return self.past.statement.policy or None
        return self.stored.policy.shown_title if self.stored else None

    def _reason(self) -> str | None:
        if self.problem:
            return f"It has no figures, because {self.problem}."
        record = self.stored or self.past.statement
        return record.reason if record else None


def history(model: str, config: Config) -> list[Entry]:
    """Lists the audits of a name, or of the one version that a `models:/` address names, oldest first."""
    version = find_version(model) if model.startswith("models:") else None
    audits = past_audits(config, version.name if version else model)
    if not audits and not version:
        aliases_of(model)  # raises, with the nearest name, if there is no such model
    if version:
        audits = [audit for audit in audits if audit.version == version]
    return [Entry(*fetched) for fetched in read_all(audits)]


def side_by_side(histories: dict[str, list[Entry]]) -> list[Row]:
    """Gives a row for each model and cell, from the last audit of the model's newest audited version."""
    rows: list[tuple[CellKey, Row]] = []
    for name, entries in histories.items():
        judged = [(entry, entry.stored) for entry in entries if entry.stored and entry.is_comparable]
        if not judged:
            raise InputError(f"{name} has no audit with figures{_in_full(entries)}. Audit it, or leave it out.")
        entry, stored = max(judged, key=lambda pair: _recency(pair[0]))
        digests = {benchmark.name: benchmark.digest for benchmark in stored.benchmarks}
        row = entry.row()
        about = {key: row[key] for key in ("model", "version", "verdict", "signed", "since")}
        for cell in stored.cells:
            basis = {"benchmark_digest": digests[cell.benchmark], "statistics": str(stored.statistics)}
            figures = {metric: cell.metrics[metric] for metric in PAPER}
            rest: Row = {"run_id": entry.past.run_id, "noisy": cell.noisy}
            rows.append((cell.key, {**cell.key._asdict(), **about, **figures, **basis, **rest}))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0].order())]


def trend(model: str, entries: Sequence[Entry]) -> list[Chart]:
    """Charts each audit's worst figures: those where higher is better, then the others."""
    judged = [entry for entry in entries if entry.is_comparable]
    if not judged:
        problem = f"{model} has no audit with figures{_in_full(entries)}"
        raise InputError(f"{problem}, so there is nothing to draw. Audit it first.")
    labels = [_label(entry) for entry in judged]
    charts = []
    for bound, better in (("min", "higher"), ("max", "lower")):
        metrics = [metric for metric in FIGURES if METRICS[metric].bound == bound]
        series = {FIGURES[metric]: [entry.worst(metric) for entry in judged] for metric in metrics}
        most = max(value or 0 for values in series.values() for value in values)
        top = min(top for top in (0.2, 0.4, 1) if most <= top)
        title = f"{model}: the worst cell of each audit; {better} is better"
        charts.append(Chart(title, labels, series, top=top))
    return charts


def _label(entry: Entry) -> tuple[str, ...]:
    lines = (f"v{entry.past.number}", entry.verdict, f"{entry.past.when:%Y-%m-%d}")
    return (f"{lines[0]}, noisy", *lines[1:]) if any(map(entry.is_noisy, FIGURES)) else lines


def _in_full(entries: Sequence[Entry]) -> str:
    return " on all the cases (without `stop_early`)" if any(entry.is_partial for entry in entries) else ""


def _recency(entry: Entry) -> tuple[bool, int, datetime]:
    """Orders audits by version and then by time, with those of deleted versions first."""
    return entry.past.version is not None, entry.past.number, entry.past.when
