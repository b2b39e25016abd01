"""Every audit of a model, and several models side by side. Writes nothing."""

from collections.abc import Sequence

from gate.config import Config
from gate.errors import InputError
from gate.metrics._worst_cell import worst_value
from gate.metrics.catalog import METRICS
from gate.registry.aliases import aliases_of
from gate.registry.past import Reading, past_audits, read_all
from gate.registry.versions import find_version
from gate.report.chart import Chart
from gate.words import CellKey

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


class Entry(Reading):
    @property
    def verdict(self) -> str:
        if self.past.statement:
            return self.past.statement.verdict
        return self.stored.verdict if self.stored else "unfinished" if self.past.is_open else "unknown"

    def worst(self, metric: str) -> float | None:
        """Gives the metric's value in the cell where it is worst."""
        return worst_value(metric, self.stored.cells) if self.stored else None

    def row(self) -> Row:
        past, stored, signed = self.past, self.stored, self.past.statement
        record = stored or signed
        return {
            "time": past.when.isoformat(timespec="seconds"),
            "model": past.model,
            "version": past.number,
            "deleted": past.version is None,
            "verdict": self.verdict,
            "signed": signed is not None,
            "since": past.since or None,
            "expires": record.expires.isoformat() if record and record.expires else None,
            "policy": stored.policy.name if stored else (signed.policy_name or None) if signed else None,
            **{metric: self.worst(metric) for metric in FIGURES},
            "failed": "; ".join(stored.rules("fail")) if stored else None,
            "waived": "; ".join(stored.rules("waived")) if stored else None,
            "reason": f"It has no figures, because {self.problem}."
            if self.problem
            else record.reason
            if record
            else None,
            "benchmarks": "; ".join(f"{b.name} {b.digest}" for b in stored.benchmarks) if stored else None,
            "synthetic": any(b.synthetic for b in stored.benchmarks) if stored else None,
            "run_id": past.run_id or None,
        }


def history(model: str, config: Config) -> list[Entry]:
    """Of a name, or of the one version that a `models:/` address names. Oldest first."""
    version = find_version(model) if model.startswith("models:") else None
    audits = past_audits(config.trusted_keys(), version.name if version else model)
    if not audits and not version:
        aliases_of(model)  # raises, with the nearest name, if there is no such model
    return [Entry(*reading) for reading in read_all(audit for audit in audits if version in (None, audit.version))]


def side_by_side(histories: dict[str, list[Entry]]) -> list[Row]:
    """A row for each model and cell, from the last audit of the model's newest audited version."""
    rows: list[tuple[CellKey, Row]] = []
    for name, entries in histories.items():
        if not (judged := [(entry, entry.stored) for entry in entries if entry.stored and entry.stored.cells]):
            raise InputError(f"{name} has no audit with figures. Audit it, or leave it out.")
        entry, stored = max(
            judged, key=lambda pair: (bool(pair[0].past.version), pair[0].past.number, pair[0].past.when)
        )
        digests = {benchmark.name: benchmark.digest for benchmark in stored.benchmarks}
        about = {key: entry.row()[key] for key in ("model", "version", "verdict", "signed", "since")}
        for cell in stored.cells:
            basis = {"benchmark_digest": digests[cell.key.benchmark], "statistics": str(stored.statistics)}
            figures = {metric: cell.metrics[metric] for metric in PAPER}
            rows.append((cell.key, {**cell.key._asdict(), **about, **figures, **basis, "run_id": entry.past.run_id}))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0].order())]


def trend(model: str, entries: Sequence[Entry]) -> list[Chart]:
    if not (judged := [entry for entry in entries if entry.stored and entry.stored.cells]):
        raise InputError(f"{model} has no audit with figures, so there is nothing to draw. Audit it first.")
    labels = [(f"v{e.past.number}", e.verdict, f"{e.past.when:%Y-%m-%d}") for e in judged]
    charts = []
    for bound, better in (("min", "higher"), ("max", "lower")):
        series = {FIGURES[m]: [e.worst(m) for e in judged] for m in FIGURES if METRICS[m].bound == bound}
        top = next(t for t in (0.2, 0.4, 1) if all((v or 0) <= t for values in series.values() for v in values))
        charts.append(
            Chart(f"{model}: the worst cell of each audit; {better} is better", labels, series, 760, 170, top)
        )
    return charts
