"""Tells from a candidate's configs which back end answers for it, and whether its weights are already quantized."""

from typing import Any

from gate.candidate.layout import Layout
from gate.candidate.parts import ADAPTER_CONFIG, CONFIG
from gate.scoring.job import DEFAULT_BACKEND

CLASSIFIER = "classifier"


def backend_of(layout: Layout) -> str:
    """Names the back end, as the table in gate/backends does."""
    adapter = layout.adapter.json(ADAPTER_CONFIG) if layout.adapter else {}
    classes: Any = layout.base.json(CONFIG).get("architectures")
    names = list(classes) if isinstance(classes, list) else []
    if isinstance(trained_as := adapter.get("auto_mapping"), dict):  # peft's record, where it was given no task
        names.append(trained_as.get("base_model_class"))
    if adapter.get("task_type") == "SEQ_CLS" or any(str(name).endswith("ForSequenceClassification") for name in names):
        return CLASSIFIER
    return DEFAULT_BACKEND


def is_quantized(layout: Layout) -> bool:
    return bool(layout.base.json(CONFIG).get("quantization_config"))
