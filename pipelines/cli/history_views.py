"""What `history` says."""

from collections.abc import Iterator
from itertools import groupby

from pipelines.cli.blocks import Block, Table
from pipelines.history import FIGURES, PAPER, Row


def over_time(model: str, rows: list[Row]) -> Iterator[Block]:
    if not rows:
        yield f"{model} has not been audited."
        return
    figures, remarks = [], []
    for row in rows:
        which = [str(row["time"])[:16].replace("T", " "), f"v{row['version']}{' (deleted)' * bool(row['deleted'])}"]
        judged = row["accuracy"] is not None
        figures.append([*which, _verdict(row), *(_figure(row[metric]) if judged else "" for metric in FIGURES)])
        words = [f"{word.capitalize()}: {row[word]}." for word in ("failed", "waived") if row[word]]
        words += [f"Expires {str(row['expires'])[:10]}."] * bool(row["expires"])
        words += ["On synthetic cases."] * bool(row["synthetic"])
        remarks.append([*which, str(row["policy"] or ""), " ".join(words) if judged else str(row["reason"])])
    header = ["When (UTC)", "Ver."]
    yield Table(f"{model}: each audit's worst cell", [*header, "Verdict", *FIGURES.values()], figures)
    yield Table("On what terms", [*header, "Policy", "Remarks"], remarks)
    if len({row["benchmarks"] for row in rows if row["benchmarks"]}) > 1:
        yield "Note: these audits were not all on the same cases. --csv has each one's benchmarks."


def side_by_side(rows: list[Row]) -> Iterator[Block]:
    for benchmark, own in groupby(rows, lambda row: str(row["benchmark"])):
        cells = list(own)
        lines = [
            [
                f"{r['tier']} / {r['quantization']}",
                f"{r['model']} v{r['version']}",
                *(_figure(r[m]) for m in PAPER),
                _verdict(r),
            ]
            for r in cells
        ]
        yield Table(benchmark, ["Cell", "Model", *PAPER.values(), "Verdict"], lines)
        if len({(row["benchmark_digest"], row["statistics"]) for row in cells}) > 1:
            yield f"Note: these audits of {benchmark} differ in cases or statistics, so they do not compare exactly."


def _verdict(row: Row) -> str:
    unsigned = row["verdict"] in ("approved", "blocked") and not row["signed"]
    return f"{row['verdict']}{' (unsigned)' * unsigned}" + f", since {row['since']}" * bool(row["since"])


def _figure(value: object) -> str:
    return "undefined" if value is None else f"{value:.3f}"
