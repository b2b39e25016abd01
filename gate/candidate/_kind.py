"""Tells from a candidate's configs which back end answers for it, and whether its weights are already quantized."""

from typing import Any

from gate.candidate.layout import Layout
from gate.candidate.parts import ADAPTER_CONFIG, CONFIG
from gate.scoring.job import DEFAULT_BACKEND

CLASSIFIER = "classifier"


def backend_of(layout: Layout) -> str:
    """Names the back end, as the table in gate/backends does."""
    if layout.adapter and layout.adapter.json(ADAPTER_CONFIG).get("task_type") == "SEQ_CLS":
        return CLASSIFIER
    classes: Any = layout.base.json(CONFIG).get("architectures")
    if isinstance(classes, list) and any(str(name).endswith("ForSequenceClassification") for name in classes):
        return CLASSIFIER
    return DEFAULT_BACKEND


def is_quantized(layout: Layout) -> bool:
    return bool(layout.base.json(CONFIG).get("quantization_config"))
