"""Each group's figures in each cell, as a table that MLflow shows, sorts and compares across runs."""

import json

from gate.evidence.audit import Audit

_CELL = ("benchmark", "tier", "quantization", "partial", "attribute", "group")
_COUNTS = (
    "positives",
    "negatives",
    "hits",
    "false_alarms",
    "dissents",
    "shift",
    "deviation",
    "answer_mass",
    "non_answers",
)
_RATES = ("yes_rate", "tpr", "fnr", "fpr", "tnr")


def to_group_table(audit: Audit) -> str:
    """Writes it as `mlflow.log_table` does. `attribute` is empty in the rows of a cell's own groups."""
    rows = []
    for cell in audit.cells:
        for attribute, figures in [("", cell), *cell.attributes.items()]:
            if figures.pooled:  # its counts are of prompts, and add up rows that are here already
                continue
            for name, group in figures.groups.items():
                counts = [getattr(group, count) for count in _COUNTS]
                rates = [group.rates[rate] for rate in _RATES]
                rows.append([*cell.key, cell.partial, attribute, name, *counts, *rates])
    return json.dumps({"columns": [*_CELL, *_COUNTS, *_RATES], "data": rows}, allow_nan=False)
