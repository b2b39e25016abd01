"""report.html: one file, with no script and no network. And the same for a chart alone."""

import re
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate._wording import counted, in_100
from gate.evidence.audit import Audit
from gate.metrics._marks import marks
from gate.metrics.catalog import METRICS
from gate.report import _opening, chart
from gate.report._by_attribute import ATTRIBUTE_HEADER, attribute_tables
from gate.report._by_threshold import threshold_tables
from gate.report._diagnosis import after_approval, diagnose
from gate.report._problems import is_about_fairness, useless_cells
from gate.report.flips import Flip
from gate.report.non_answers import NON_ANSWER_HEADER, non_answer_tables
from gate.report.panels import HARMS, TITLES, panels
from gate.report.reasons import narrowest_passes, place, reasons
from gate.report.scope import DISCLAIMER, not_tested
from gate.report.summary import _shown_results, confidence_claim, figure, validity
from gate.words import printable


def to_html(audit: Audit, flips: Sequence[Flip] | None = None) -> str:
    """Renders the report. Without `flips`, it names no case."""
    template = _jinja().get_template("report.html.jinja")
    page = template.render(
        audit=audit,
        failed=reasons(audit, "fail"),
        waived=reasons(audit, "waived"),
        tasks=_opening.tasks(audit),
        problems=diagnose(audit),
        after_approval=after_approval(audit),
        scores=_opening.scores(audit),
        merit_caution=_opening.merit_caution(audit),
        useless=useless_cells(audit),
        claim=confidence_claim(audit),
        warned=reasons(audit, "warn"),
        narrowest=narrowest_passes(audit),
        results=_shown_results(audit),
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
    loader = PackageLoader("gate.report")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"figure": figure, "in_100": in_100, "place": place, "counted": counted}
    jinja.globals |= {"METRICS": METRICS, "HARMS": HARMS, "TITLES": TITLES, "DISCLAIMER": DISCLAIMER}
    jinja.globals |= {"margins": chart, "marks": marks, "ATTRIBUTE_HEADER": ATTRIBUTE_HEADER}
    jinja.globals |= {"SCORES_HEADER": _opening.SCORES_HEADER, "is_about_fairness": is_about_fairness}
    jinja.globals |= {"NON_ANSWER_HEADER": NON_ANSWER_HEADER}
    return jinja
