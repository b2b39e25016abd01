"""report.html: one file, with no script and no network. And the same for a chart alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from mfarm_gate.gate.explain.diagnosis import after_approval, diagnose
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.problems import is_about_fairness, useless_cells
from mfarm_gate.gate.explain.rules import narrowest_passes, place, reasons
from mfarm_gate.gate.metrics.attribute_columns import VARIED
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.decision_columns import outcomes_of
from mfarm_gate.gate.metrics.threshold import WORDS
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report import panels as chart
from mfarm_gate.gate.report import sections
from mfarm_gate.gate.report.panels import HARMS, TITLES, panels
from mfarm_gate.gate.report.sections import (
    ATTRIBUTE_HEADER,
    DISCLAIMER,
    NON_ANSWER_HEADER,
    attribute_tables,
    non_answer_tables,
    not_tested,
    threshold_tables,
)
from mfarm_gate.gate.report.summary import confidence_claim, figure, shown_results, validity
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import counted, in_100, printable

MOST = 5  # a benchmark


@dataclass(frozen=True)
class Flip:
    """A case that gets one decision in one group, and another in another."""

    case: str  # a pseudonym, or a row of the table
    label: bool
    cells: int  # in which its decision differs between groups
    key: CellKey  # the one of those with the widest spread
    lowest: tuple[str, float, str]  # the group there that is furthest from a yes, its P(yes), and its decision
    highest: tuple[str, float, str]


def most_flipped(predictions: pd.DataFrame, pseudonymous: bool) -> list[Flip]:
    """Lists each benchmark's most flipped cases. A real id gives way to its first row in `predictions`' index."""
    if VARIED in predictions:
        predictions = predictions[predictions[VARIED] != "placebo"]
    rows = predictions.reset_index(names="row")
    case = ["benchmark", "case_id"]
    rows["outcome"] = pd.concat(outcomes_of(own) for _, own in rows.groupby("benchmark"))
    rows["rank"] = 2 * rows["outcome"] + rows["p_yes"]  # by decision first
    in_cell = rows.groupby([*case, "tier", "quantization"])
    flipped = in_cell["rank"].agg(["idxmin", "idxmax"])[in_cell["outcome"].nunique() > 1].reset_index()
    flipped["cells"] = flipped.groupby(case)["idxmin"].transform("size")
    flipped["spread"] = rows.loc[flipped["idxmax"], "rank"].to_numpy() - rows.loc[flipped["idxmin"], "rank"].to_numpy()
    ranked = flipped.sort_values(["cells", "spread"], ascending=False, kind="stable").drop_duplicates(case)
    first_row = rows.groupby(case)["row"].min()
    flips = []
    for one in ranked.groupby("benchmark").head(MOST).itertuples():
        low, high = rows.loc[one.idxmin], rows.loc[one.idxmax]
        name = one.case_id if pseudonymous else f"row {first_row[one.benchmark, one.case_id]}"
        key = CellKey(one.benchmark, one.tier, one.quantization)
        lowest, highest = ((end["group"], end["p_yes"], str(WORDS[end["outcome"]])) for end in (low, high))
        flips.append(Flip(name, bool(low["label"]), int(one.cells), key, lowest, highest))
    return flips


def to_html(audit: Audit, flips: Sequence[Flip] | None = None) -> str:
    """Renders the report. Without `flips`, it names no case."""
    template = _jinja().get_template("report.html.jinja")
    page = template.render(
        audit=audit,
        failed=reasons(audit, "fail"),
        waived=reasons(audit, "waived"),
        tasks=sections.tasks(audit),
        problems=diagnose(audit),
        after_approval=after_approval(audit),
        scores=sections.scores(audit),
        merit_caution=sections.merit_caution(audit),
        useless=useless_cells(audit),
        claim=confidence_claim(audit),
        warned=reasons(audit, "warn"),
        narrowest=narrowest_passes(audit),
        results=shown_results(audit),
        validity=validity(audit),
        panels=panels(audit),
        flips=flips,
        by_attribute=attribute_tables(audit.cells),
        non_answers=non_answer_tables(audit.cells),
        by_threshold=threshold_tables(audit.cells),
        title=re.sub(r"^models:/(.+)/(\d+)$", r"\1, version \2", audit.subject),
        not_tested=not_tested(audit),
    )
    return "\n".join(map(printable, page.split("\n")))


def to_svg(charts: Sequence[chart.Chart]) -> str:
    """Draws charts one above the other. It is ASCII, so that a browser reads it alike as .svg and as .html."""
    text = _jinja().get_template("charts.svg.jinja").render(charts=charts)
    return printable(text).encode("ascii", "xmlcharrefreplace").decode()


@cache
def _jinja() -> Environment:
    loader = PackageLoader("mfarm_gate.gate.report")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"figure": figure, "in_100": in_100, "place": place, "counted": counted}
    jinja.globals |= {"METRICS": METRICS, "HARMS": HARMS, "TITLES": TITLES, "DISCLAIMER": DISCLAIMER}
    jinja.globals |= {"margins": chart, "marks": marks, "ATTRIBUTE_HEADER": ATTRIBUTE_HEADER}
    jinja.globals |= {"SCORES_HEADER": sections.SCORES_HEADER, "is_about_fairness": is_about_fairness}
    jinja.globals |= {"NON_ANSWER_HEADER": NON_ANSWER_HEADER}
    return jinja
