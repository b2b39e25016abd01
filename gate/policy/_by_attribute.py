"""Chooses the figures that a rule judges in a cell, and says which attribute a difference comes from."""

from dataclasses import replace

from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS
from gate.policy.context import Context
from gate.policy.schema import Rule

# An attribute accounts for a difference if it alone makes this share of it, and no other makes half.
_MOST = 0.75


def judged_attributes(rule: Rule, cell: CellFigures) -> list[str | None]:
    """Lists the attributes whose figures the rule judges. None stands for the cell's own."""
    if rule.attributes:
        return list(rule.attributes)
    if METRICS[rule.metric].whole:
        return [None]
    return [None, *(name for name, figures in cell.attributes.items() if figures.variation == "alone")]


def figures_of(cell: CellFigures, attribute: str | None) -> CellFigures:
    """Gives an attribute's figures. Where the cell has none to judge, every metric is undefined."""
    if attribute is None:
        return cell
    figures = cell.attributes.get(attribute)
    if figures is None or figures.variation == "placebo":
        reason = f"its audit has no figures by {attribute}. Audit that version again"
        return replace(cell, metrics=dict.fromkeys(METRICS), undefined=dict.fromkeys(METRICS, reason), attributes={})
    return figures


def context_of(context: Context, attribute: str | None) -> Context:
    """Narrows the figures of the versions that rules compare with to one attribute."""
    if attribute is None:
        return context
    holders = {
        alias: replace(holder, cells={key: figures_of(cell, attribute) for key, cell in holder.cells.items()})
        for alias, holder in context.holders.items()
    }
    return replace(context, holders=holders)


def accounting_attribute(metric: str, cell: CellFigures) -> str | None:
    """Names the crossed attribute that accounts for the groups' difference in this metric, if one does."""
    explanation = METRICS[metric].explanation
    spreads = {
        name: explanation.spread(figures)
        for name, figures in cell.attributes.items()
        if figures.pooled and figures.metrics.get(metric) is not None
    }
    whole = explanation.spread(cell)
    if len(spreads) < 2 or not whole:
        return None
    first, second, *_ = sorted(spreads, key=spreads.__getitem__, reverse=True)
    return first if spreads[first] >= _MOST * whole and spreads[second] < whole / 2 else None
