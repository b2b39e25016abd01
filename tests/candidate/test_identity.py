"""What makes a candidate another model, and what does not."""

import json
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mfarm_gate.gate.candidate.digests import tensor_digests
from mfarm_gate.gate.candidate.identity import identify_files
from mfarm_gate.gate.candidate.layout import Locator
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.stage import stage
from mfarm_gate.gate.remedy.record import STAGED, read_remedy

TENSORS = {name: torch.linspace(n, 9, 12).reshape(3, 4).bfloat16() for n, name in enumerate("abc")}
TEXTS = {
    "config.json": '{"model_type": "llama"}',
    "tokenizer.json": '{"model": {"vocab": {"Yes": 0, "No": 1}}}',
    "chat_template.jinja": "{{ messages }}",
}
SYSTEM = "Answer in one word."


def saved(files):
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    for name, content in files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        elif content and name.endswith(".bin"):
            torch.save(content, folder / name)
        elif content:
            save_file(content, folder / name, metadata={"folder": folder.name})
    return folder


def identity(changes, files=TEXTS | {"model.safetensors": TENSORS}, system=SYSTEM):
    return identity_of(saved(files | changes), system)


def identity_of(folder, system=SYSTEM):
    staged = saved({}) / "staged"
    candidate = stage(Locator({}, None).layout(FolderSource(folder)), staged)
    return identify_files(staged, candidate, read_remedy(staged / STAGED), {"ed-triage": system})


def compared(first, second):
    return bool({*first.weights} & {*second.weights}), first.is_set_up_as(second)


@pytest.mark.parametrize(
    "changes",
    [
        {"README.md": "Better now."},
        {"config.json": '{ "transformers_version": "9",\n "model_type": "llama"}'},
        {"tokenizer.json": '{"padding": {}, "model": {"vocab": {"No": 1, "Yes": 0}}}'},
        {"chat_template.jinja": None, "tokenizer_config.json": '{"chat_template": "{{ messages }}", "is_local": 1}'},
        {"gate-serving.yaml": "format: 1  # nothing"},
        {"gate-serving.yaml": f"format: 1\nsystem: {SYSTEM}\nbenchmarks: {{opioid: {{threshold: 0.2}}}}"},
        {"remedy.json": '{"seen": ["x"]}'},
        {"model.safetensors": {name: tensor.float() for name, tensor in TENSORS.items()}},
        {"model.safetensors": TENSORS | {"tied": TENSORS["a"].clone()}},
        {"model.safetensors": None, "pytorch_model.bin": TENSORS},
        {
            "model.safetensors": None,
            "model.safetensors.index.json": '{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
            "1.safetensors": {"c": TENSORS["c"]},
            "2.safetensors": {name: TENSORS[name] for name in "ab"},
        },
    ],
    ids=lambda changes: "+".join(changes),
)
def test_saving_it_otherwise_makes_no_other_model(changes):
    assert compared(identity({}), identity(changes)) == (True, True)


@pytest.mark.parametrize(
    "changes",
    [
        {"chat_template.jinja": "Be fair. {{ messages }}"},
        {"tokenizer.json": '{"model": {"vocab": {"Yes": 1, "No": 0}}}'},
        {"gate-serving.yaml": "format: 1\nsystem: Be fair."},
        {"gate-serving.yaml": "format: 1\nthreshold: 0.3"},
        {"remedy.json": '{"instruction": "Be fair."}'},
        {"remedy.json": '{"offsets": {"goal": "equal-tpr", "benchmark": "ed-triage", "groups": {"Black": 1}}}'},
    ],
    ids=lambda changes: "+".join(changes),
)
def test_another_tokenizer_or_setting_makes_another_setup_of_the_same_weights(changes):
    assert compared(identity({}), identity(changes)) == (True, False)


def test_one_number_makes_other_weights_and_a_reworded_benchmark_changes_nothing():
    other = TENSORS["b"].clone()
    other[2, 3] += 1
    assert compared(identity({}), identity({"model.safetensors": TENSORS | {"b": other}})) == (False, False)
    assert compared(identity({}), identity({}, system="Say yes or no.")) == (True, True)


def test_an_adapter_s_weights_include_its_base():
    def adapter(base=TENSORS, alpha=8):
        where = str(saved(TEXTS | {"model.safetensors": base}))
        config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": where, "lora_alpha": alpha})
        return identity({"adapter_config.json": config, "adapter_model.safetensors": {"lora": torch.ones(2)}}, {})

    assert compared(adapter(), adapter(alpha=8.0)) == (True, True)
    assert compared(adapter(), adapter(alpha=16)) == (True, False)
    assert compared(adapter(), adapter({"a": TENSORS["a"]})) == compared(adapter(), identity({})) == (False, False)


@pytest.mark.parametrize("header", ["[]", '{"a": 1}', '{"a": {"dtype": "F16", "data_offsets": [0, 99999999999999]}}'])
def test_a_damaged_file_is_named_by_its_bytes(tmp_path, header):
    (path := tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"1234")
    before = tensor_digests([path])
    path.write_bytes(path.read_bytes() + b"5")
    assert not {*before} & {*tensor_digests([path])}


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_copy_that_is_rounded_to_16_bits_is_the_same_model(dtype, file):
    drawn = torch.randn(50_000, generator=torch.Generator().manual_seed(0)) * torch.logspace(-9, 5, 50_000)
    whole = {"drawn": drawn, "ties": torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-11, -0.0])}
    rounded = {name: tensor.to(dtype) for name, tensor in whole.items()}
    original, copy = (identity({"model.safetensors": None} | {file: tensors}) for tensors in (whole, rounded))
    assert compared(original, copy) == compared(copy, original) == (True, True)


def test_a_model_that_transformers_loads_and_saves_in_shards_is_the_same(models, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    again = tmp_path / "again"
    AutoModelForCausalLM.from_pretrained(models.fair, dtype="float32").save_pretrained(again, max_shard_size="20KB")
    AutoTokenizer.from_pretrained(models.fair).save_pretrained(again)
    assert len(list(again.glob("*.safetensors"))) > 1
    assert compared(identity_of(models.fair), identity_of(again)) == (True, True)
