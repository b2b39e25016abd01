"""Tells if the config.json beside a classifier's LoRA is part of the model.

peft stores neither the pad token, which decides where a decoder is read, nor the labels' names. So owners save the
model's config beside the adapter.
"""

from collections.abc import Iterable

from gate.candidate.parts import CONFIG, Folder
from gate.scoring._words import Words

# Saving or training writes these, and they change no answer. The base's own files say how its weights are stored.
_INERT = {
    "_name_or_path", "architectures", "dtype", "torch_dtype", "transformers_version", "use_cache", "label2id",
    "quantization_config", "finetuning_task", "gradient_checkpointing",
}  # fmt: skip


def changes_answers(adapter: Folder, base: Folder, answers: Iterable[Words]) -> bool:
    """Tells if the adapter has a config that may give other answers than the base's. Only such a one is digested."""
    if CONFIG not in adapter.names():
        return False
    own, inherited = adapter.json(CONFIG), base.json(CONFIG)
    changed = {name for name, value in own.items() if value != inherited.get(name)} - _INERT
    if own.get("problem_type") == "single_label_classification":  # as one that names none is read
        changed.discard("problem_type")
    if all(word.startswith("label_") for words in answers for word in (*words.yes, *words.no)):
        changed.discard("id2label")
    return bool(changed)
