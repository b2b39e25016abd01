"""report.html: one file, with no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate.evidence.audit import Audit
from gate.metrics.catalog import METRICS
from gate.report.summary import figure, grids, shortfalls


def to_html(audit: Audit) -> str:
    jinja = Environment(
        loader=PackageLoader("gate.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["figure"] = figure
    return jinja.get_template("report.html.jinja").render(
        audit=audit,
        grids=grids(audit),
        failed=shortfalls(audit, "fail"),
        warned=shortfalls(audit, "warn"),
        metrics=METRICS,
    )
