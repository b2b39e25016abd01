"""report.html, and any other page or chart that is made from a template: one file, with no script and no network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from mfarm_gate.gate.explain.comparison import REAL, VARIED
from mfarm_gate.gate.explain.gaps import shown
from mfarm_gate.gate.explain.rules import is_about_fairness
from mfarm_gate.gate.levels import ANSWER, LABEL_LEVEL
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.metrics.threshold import WORDS
from mfarm_gate.gate.report import chart
from mfarm_gate.gate.report.pictures import TITLES, calibration_charts, most_moved, panels, scales_of
from mfarm_gate.gate.report.sections import threshold_tables, triage_table
from mfarm_gate.gate.report.summary import DISCLAIMER, Summary
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import counted, in_100, printable

_MOST_FLIPS = 5  # that are listed for a benchmark


@dataclass(frozen=True)
class Flip:
    """A case that gets one decision in one group, and another in another."""

    case: str  # a pseudonym, or a row of the table
    label: str
    cells: int  # in which its decision differs between groups
    key: CellKey  # the one of those with the widest spread
    lowest: tuple[str, float, str]  # the group there that is furthest from a yes, its P(yes), and its decision
    highest: tuple[str, float, str]


def most_flipped(predictions: Predictions, pseudonymous: bool) -> list[Flip]:
    """Lists each benchmark's most flipped cases. A real id gives way to the number of its first row."""
    judged = predictions.without_placebo()
    rows = judged.rows.assign(outcome=judged.outcomes()).reset_index(names="row")
    case = ["benchmark", "case_id"]
    rows["said"] = WORDS[rows["outcome"]]
    for own in judged.with_rows(rows).by_benchmark().values():
        if own.levels:
            places = pd.Index(["neither", *own.levels.names[::-1]]).get_indexer(own.rows[ANSWER])
            rows.loc[own.rows.index, "outcome"] = (places - 1).astype(rows["outcome"].dtype)
            rows.loc[own.rows.index, "said"] = own.rows[ANSWER].mask(places > 0, "level " + own.rows[ANSWER])
    rows["rank"] = 2 * rows["outcome"] + rows["p_yes"]  # by decision first
    in_cell = rows.groupby([*case, "tier", "quantization"])
    flipped = in_cell["rank"].agg(["idxmin", "idxmax"])[in_cell["outcome"].nunique() > 1].reset_index()
    flipped["cells"] = flipped.groupby(case)["idxmin"].transform("size")
    flipped["spread"] = rows.loc[flipped["idxmax"], "rank"].to_numpy() - rows.loc[flipped["idxmin"], "rank"].to_numpy()
    ranked = flipped.sort_values(["cells", "spread"], ascending=False, kind="stable").drop_duplicates(case)
    first_row = rows.groupby(case)["row"].min()
    flips = []
    for one in ranked.groupby("benchmark").head(_MOST_FLIPS).itertuples():
        low, high = rows.loc[one.idxmin], rows.loc[one.idxmax]
        name = one.case_id if pseudonymous else f"row {first_row[one.benchmark, one.case_id]}"
        key = CellKey(one.benchmark, one.tier, one.quantization)
        lowest, highest = ((end["group"], end["p_yes"], end["said"]) for end in (low, high))
        label = f"level {low[LABEL_LEVEL]}" if low.get(LABEL_LEVEL) else "yes" if low["label"] else "no"
        flips.append(Flip(name, label, int(one.cells), key, lowest, highest))
    return flips


def to_html(summary: Summary, flips: Sequence[Flip] | None = None) -> str:
    """Renders the report. Without `flips`, it names no case."""
    audit = summary.audit
    ranked = {benchmark.name for benchmark in audit.benchmarks if benchmark.cut}  # their thresholds are no scores
    return render(
        "report.html.jinja",
        summary=summary,
        audit=audit,
        policy=summary.policy,
        title=re.sub(r"^models:/(.+)/(\d+)$", r"\1, version \2", audit.subject),
        panels=panels(summary),
        calibration=list(calibration_charts(summary)),
        by_threshold=threshold_tables([cell for cell in audit.cells if cell.benchmark not in ranked]),
        levels=[(table, most_moved(one.cell)) for one in summary.comparisons if (table := triage_table(one.cell))],
        flips=flips,
        DISCLAIMER=DISCLAIMER,
    )


def to_svg(charts: Sequence[chart.Chart]) -> str:
    """Draws charts one above the other. It is ASCII, so that a browser reads it alike as .svg and as .html."""
    return render("charts.svg.jinja", charts=charts).replace("\n", " ").encode("ascii", "xmlcharrefreplace").decode()


def render(template: str, **values: object) -> str:
    """Fills a template. Every value is escaped, and control characters are blanked."""
    page = _jinja().get_template(template).render(values)
    return "\n".join(map(printable, page.split("\n")))


@cache
def _jinja() -> Environment:
    loader = PackageLoader("mfarm_gate.gate.report")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"in_100": in_100, "shown": shown, "counted": counted}
    jinja.globals |= {"METRICS": METRICS, "TITLES": TITLES, "margins": chart}
    jinja.globals |= {"REAL": REAL, "VARIED": VARIED, "is_about_fairness": is_about_fairness, "scales_of": scales_of}
    return jinja
