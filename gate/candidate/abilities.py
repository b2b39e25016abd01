"""What a candidate can do. Code outside this package asks these questions, and never what kind a candidate is."""

from dataclasses import dataclass, replace
from typing import Literal

from mfarm_gate.gate.terms import AS_SAVED, AS_SERVED

# What a policy admits under `kinds`. Each has other rules that can be measured on it.
Kind = Literal["language", "tabular", "table"]
KIND_WORDS: dict[Kind, str] = {
    "language": "a language model",
    "tabular": "a model that reads features",
    "table": "a table of scores",
}


@dataclass(frozen=True)
class Abilities:
    """What can be asked and measured of a candidate. The defaults are those of a language model's full weights."""

    kind: Kind = "language"
    only_cell: str | None = None  # the one quantization that it has; None if the gate can quantize it
    is_asked: bool = True  # False if its answers come with its cases, and no prompt is made
    has_weights: bool = True  # that the gate runs, digests and can copy. Without them, an approval always expires
    writes_text: bool = True  # so it has generation settings and a chat template
    takes_system_prompt: bool = True
    gives_probabilities: bool = True  # False if only its decisions are known
    gives_answer_mass: bool = True  # the chance that it answers at all can be read
    is_trainable: bool = True  # by `mfarm-gate finetune`

    @property
    def reads_features(self) -> bool:
        """Whether it takes a patient's features, and no text."""
        return self.kind == "tabular"

    def saved_quantized(self) -> "Abilities":
        """Returns the abilities of the same model, once its weights are saved quantized."""
        return replace(self, only_cell=AS_SAVED, is_trainable=False)


_CLASSIFIER = Abilities(writes_text=False, takes_system_prompt=False, gives_answer_mass=False)
_SERVED = Abilities(only_cell=AS_SERVED, has_weights=False, is_trainable=False)
# By the name of each back end; and then for quantized weights, and for each way of reading a server.
ABILITIES = {
    "causal": Abilities(),
    "classifier": _CLASSIFIER,
    "tabular": replace(_CLASSIFIER, kind="tabular", only_cell=AS_SAVED, is_trainable=False),
    "saved": Abilities().saved_quantized(),
    "served": _SERVED,
    "answers": replace(_SERVED, gives_probabilities=False, gives_answer_mass=False),
    "table": replace(
        _SERVED, kind="table", is_asked=False, only_cell=AS_SAVED, writes_text=False, takes_system_prompt=False
    ),
}
