"""Gives a past audit's figures as another policy needs them, measuring its stored rows again where it must."""

import pandas as pd

from gate.evidence._file_names import PREDICTIONS
from gate.evidence.stored import TOO_NEW, StoredAudit, Unusable
from gate.policy._levels import is_rate_rule
from gate.policy._stopping import measure_under
from gate.policy.schema import Policy
from gate.predictions import to_cells
from gate.registry.past import PastAudit
from gate.tables.size import require_small_parquet


def measured_under(policy: Policy, past: PastAudit, stored: StoredAudit) -> StoredAudit:
    """Gives the audit with its figures as this policy's statistics make them. Raises `Unusable` if it cannot."""
    why = _why_measure(policy, stored)
    if why is None:
        return stored
    if stored.predictions_digest is None:
        raise Unusable(f"{why}, and its per-case rows were not uploaded")
    with past.file(PREDICTIONS, stored.predictions_digest) as path:
        require_small_parquet(path)
        rows = pd.read_parquet(path)
    recorded = {cell.key: cell.metrics["noise"] for cell in stored.cells}
    noise = {key: value for key, value in recorded.items() if value is not None}
    sizes = {cell.key: cell.round.sizes for cell in stored.cells if cell.round}
    cells = [measure_under(policy, cell, sizes.get(cell.key)) for cell in to_cells(rows, noise)]
    return stored.measured_again(cells, policy.statistics)


def _why_measure(policy: Policy, stored: StoredAudit) -> str | None:
    """Says why the stored figures will not do for this policy, if they will not."""
    if stored.statistics != policy.statistics:
        return "the statistics differ"
    for rule in policy.rules:
        if any(cell.undefined.get(rule.metric) == TOO_NEW for cell in stored.cells):
            return f"the policy needs {rule.metric}, and {TOO_NEW}"
    tested = [rule.metric for rule in policy.rules if policy.confidence and is_rate_rule(rule)]
    if any(cell.metrics[name] is not None and name not in cell.harm_counts for cell in stored.cells for name in tested):
        return f"`confidence` needs more counts, and {TOO_NEW}"
    if stored.predictions_digest and any(cell.may_hide_non_answers for cell in stored.cells):
        return "it counted non-answers as answers"
    return None
