"""Which kind of candidate a model is, and what each kind can do."""

import json
from pathlib import Path

import pytest

from mfarm_gate.gate.candidate.abilities import ABILITIES
from mfarm_gate.gate.candidate.kinds import ServerOptions, find_model, require_fitting_cells
from mfarm_gate.gate.candidate.layout import Locator, abilities_of
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.load import load_policy

ADDRESS = "http://localhost:8000/v1"  # finding a model sends nothing
CLASSIFIER = {"architectures": ["BertForSequenceClassification"]}
QUANTIZED = {"quantization_config": {"quant_method": "bitsandbytes"}}


@pytest.mark.parametrize(
    ("config", "only_cell", "takes_system_prompt", "is_trainable"),
    [
        ({}, None, True, True),
        (CLASSIFIER, None, False, True),
        (QUANTIZED, "as-saved", True, False),
        (CLASSIFIER | QUANTIZED, "as-saved", False, False),
    ],
)
def test_weights_can_do_what_their_config_allows(config, only_cell, takes_system_prompt, is_trainable):
    Path("config.json").write_text(json.dumps(config))
    abilities = abilities_of(Locator({}, None).layout(FolderSource(Path())))
    assert abilities.only_cell == only_cell
    assert abilities.takes_system_prompt == abilities.gives_answer_mass == takes_system_prompt
    assert abilities.is_trainable == is_trainable


@pytest.mark.parametrize(
    ("model", "options", "kind"),
    [
        (".", ServerOptions(), "causal"),
        (ADDRESS, ServerOptions("triage"), "served"),
        (ADDRESS, ServerOptions("triage", "answer"), "answers"),
    ],
)
def test_a_policy_fits_only_a_model_that_has_its_cells(model, options, kind):
    target = find_model(model, Config(), options)
    assert target.abilities == ABILITIES[kind]
    fitting, other = ("clinical-2", "clinical-2-served") if kind == "causal" else ("clinical-2-served", "clinical-2")
    require_fitting_cells(target, load_policy(fitting))
    with pytest.raises(InputError, match="as-served"):
        require_fitting_cells(target, load_policy(other))


@pytest.mark.parametrize(("model", "options"), [(".", ServerOptions("triage")), (ADDRESS, ServerOptions())])
def test_an_address_and_a_served_name_go_together(model, options):
    with pytest.raises(InputError, match="--served-model"):
        find_model(model, Config(), options)
