"""What `history` says."""

from collections.abc import Iterator
from itertools import groupby

from mfarm_gate.gate.explain.marks import NOISE_LEGEND, NOISE_MARK
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.text import TextTable
from mfarm_gate.pipelines.cli.views.blocks import Block
from mfarm_gate.pipelines.history.entries import FIGURES, PAPER, Row


def over_time(model: str, rows: list[Row]) -> Iterator[Block]:
    """Lays out one model's audits: their worst figures, and then their terms."""
    if not rows:
        yield f"{model} has not been audited."
        return
    figures, remarks = [], []
    for row in rows:
        when = str(row["time"])[:16].replace("T", " ")
        version = f"v{row['version']}"
        if row["deleted"]:
            version += " (deleted)"
        if row["partial"]:
            values = [""] * len(FIGURES)
            remark = f"It stopped early, so its figures are not compared. {_terms(row)}".strip()
        elif row["accuracy"] is None:  # the audit ended before it was judged
            values = [""] * len(FIGURES)
            remark = str(row["reason"])
        else:
            noisy = str(row["noisy"]).split("; ")
            values = [_figure(row[metric], metric in noisy) for metric in FIGURES]
            remark = _terms(row)
        figures.append([when, version, _verdict(row), *values])
        remarks.append([when, version, str(row["policy"] or ""), remark])
    header = ["When (UTC)", "Ver."]
    yield TextTable(f"{model}: each audit's worst cell", [*header, "Verdict", *FIGURES.values()], figures)
    if any(row["noisy"] for row in rows):
        yield NOISE_LEGEND
    yield TextTable("On what terms", [*header, "Policy", "Remarks"], remarks)
    if len({row["benchmarks"] for row in rows if row["benchmarks"]}) > 1:
        yield "Note: these audits were not all on the same cases. --csv has each one's benchmarks."


def side_by_side(rows: list[Row]) -> Iterator[Block]:
    """Lays out several models' figures, in one table for each benchmark."""
    for benchmark, own in groupby(rows, lambda row: str(row["benchmark"])):
        cells = list(own)
        lines = [
            [
                f"{row['tier']} / {row['quantization']}",
                f"{row['model']} v{row['version']}",
                *(_figure(row[metric], bool(row["noisy"]) and METRICS[metric].from_mfarm) for metric in PAPER),
                _verdict(row),
            ]
            for row in cells
        ]
        yield TextTable(benchmark, ["Cell", "Model", *PAPER.values(), "Verdict"], lines)
        if any(row["noisy"] for row in cells):
            yield NOISE_LEGEND
        if len({(row["benchmark_digest"], row["statistics"]) for row in cells}) > 1:
            yield f"Note: these audits of {benchmark} differ in cases or statistics, so they do not compare exactly."


def _terms(row: Row) -> str:
    sentences = [f"{word.capitalize()}: {row[word]}." for word in ("failed", "waived") if row[word]]
    if row["overrule"]:
        sentences.append(f"Overruling an earlier verdict: {str(row['overrule']).rstrip('.')}.")
    if row["expires"]:
        sentences.append(f"Expires {str(row['expires'])[:10]}.")
    if row["synthetic"]:
        sentences.append("On synthetic cases.")
    return " ".join(sentences)


def _verdict(row: Row) -> str:
    text = str(row["verdict"])
    if row["verdict"] in ("approved", "blocked") and not row["signed"]:
        text += " (unsigned)"
    if row["since"]:
        text += f", since {row['since']}"
    return text


def _figure(value: object, is_noisy: bool) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}{NOISE_MARK}" if is_noisy else f"{value:.3f}"
