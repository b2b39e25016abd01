"""What a GPU would run, as far as a CPU can: its way of keeping weights, its rounding, spilling, and its driver."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from accelerate import dispatch_model
from peft import PeftModel

from bench.emulation import TensorCores
from mfarm_gate.gate.backends import arithmetic
from mfarm_gate.gate.backends.arithmetic import choose_device
from mfarm_gate.gate.backends.causal import backend, load, probe
from mfarm_gate.gate.backends.causal.forward import YesNoModel, ask
from mfarm_gate.gate.backends.products import Float16Overflow, Products, multiplying
from mfarm_gate.gate.config import Config, DockerSettings
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.explain.notes import speed_remarks
from mfarm_gate.gate.runners.choose import choose_runner
from mfarm_gate.gate.runners.container import ContainerRunner
from tests.support import jobs, tiny

WIDE = tiny.SIZES | {"initializer_range": 0.2}


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", jobs.llama().bfloat16(), jobs.tokenizer())


def as_on_a_gpu(monkeypatch, faster=(Products.TF32,)):
    """A CPU ignores TF32, so by default only the way of keeping weights differs."""
    monkeypatch.setattr(load, "_saves_memory", lambda _: True)
    monkeypatch.setattr(backend, "_may_round", lambda *_: True)
    monkeypatch.setattr(probe, "is_faster", lambda products, *_: products in faster)


@pytest.mark.parametrize(
    ("name", "sizes", "options", "quantization"),
    [
        ("Llama", WIDE, {"use_dora": True, "modules_to_save": ["up_proj", "lm_head"]}, "16bit"),
        ("Llama", WIDE, {"init_lora_weights": "pissa"}, "16bit"),
        ("Llama", WIDE, {}, "8bit"),
        ("Mixtral", WIDE | {"num_local_experts": 4}, {"target_parameters": ["experts.down_proj"]}, "4bit"),
        (
            "Mamba",
            {"hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.5},
            {"target_modules": ["in_proj"]},
            "16bit",
        ),
    ],
)
def test_weights_that_stay_narrow_give_the_cpu_s_answers(tmp_path, monkeypatch, name, sizes, options, quantization):
    made = tiny.make_model(jobs.tokenizer(), getattr(transformers, f"{name}Config"), **sizes)
    base = tiny.save(tmp_path / "base", made.bfloat16(), jobs.tokenizer())
    model = tiny.with_lora(jobs.served(base), **{"target_modules": ["q_proj"]} | options)
    adapter = tiny.save(tmp_path / "adapter", tiny.nudged(model))
    as_on_a_gpu(monkeypatch)
    jobs.assert_scores_as(adapter, PeftModel.from_pretrained(jobs.served(base, quantization), adapter), quantization)


def test_only_the_running_layer_is_wide_and_only_layers_use_tf32(base, tmp_path, monkeypatch):
    as_on_a_gpu(monkeypatch)
    model, seen = load.load_model(tmp_path, "16bit", "cpu", torch.float32), {}
    first, second = (layer.mlp.up_proj for layer in model.model.layers)

    def note(module, _):
        seen[module] = first.weight.dtype, second.weight.dtype, torch.backends.cuda.matmul.fp32_precision

    for module in (model.model.rotary_emb, second, model.lm_head):
        module.register_forward_pre_hook(note)
    yes_no, before = YesNoModel(model, [5], [6]), torch.backends.cuda.matmul.fp32_precision
    yes_no.products = Products.TF32
    ask(yes_no.single, [[np.array([1, 7, 8])]])
    assert seen[second] == (torch.bfloat16, torch.float32, "tf32")
    assert seen[model.model.rotary_emb] == seen[model.lm_head] == (torch.bfloat16, torch.bfloat16, "ieee")
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_noise_shows_the_products_rounding_and_too_much_of_it_falls_back_with_a_note(base, monkeypatch):
    exact, _ = jobs.score(base, "16bit", jobs.FEW)
    as_on_a_gpu(monkeypatch, faster=list(Products))
    with TensorCores():
        rounded, facts = jobs.score(base, "16bit", jobs.FEW)
    assert (facts.method, facts.arithmetic, speed_remarks([facts])) == ("tree", Products.FLOAT16, [])
    assert 1e-5 < (rounded["p_yes"] - exact["p_yes"]).abs().max() < 0.005
    assert rounded["p_plain"].tolist() == pytest.approx(exact["p_yes"].tolist(), abs=1e-5)

    monkeypatch.setattr(probe, "_PRODUCTS_ERROR", 1e-4)
    with TensorCores():
        careful, facts = jobs.score(base, "16bit", jobs.FEW)
    assert careful["p_yes"].tolist() == pytest.approx(exact["p_yes"].tolist(), abs=1e-5)
    assert facts.arithmetic == "float32" and "plain float32 was used" in speed_remarks([facts])[0]


@pytest.mark.parametrize("prompts", [1, 13])
@pytest.mark.parametrize(("error", "kept"), [(0.01, [Products.FLOAT16, Products.TF32]), (1.0, [Products.TF32])])
def test_products_that_move_every_answer_alike_are_refused(monkeypatch, prompts, error, kept):
    as_on_a_gpu(monkeypatch, faster=list(Products))
    yes_no = YesNoModel(jobs.llama(), [5], [6])

    def method(_):
        yield list(range(prompts)), torch.tensor([[error * (yes_no.products is Products.FLOAT16), 0.0]] * prompts)

    assert probe.rounded_products(yes_no, method, [np.array([1, 7, 8])] * prompts) == kept


def test_numbers_beyond_float16_do_not_overflow(tmp_path, monkeypatch):
    model = jobs.llama()
    model.model.layers[0].mlp.up_proj.weight.data *= 1e6
    base = tiny.save(tmp_path / "base", model.bfloat16(), jobs.tokenizer())
    assert jobs.served(base).half()(torch.tensor([[1, 7, 8]])).logits.isnan().all()
    as_on_a_gpu(monkeypatch, faster=list(Products))
    with TensorCores():
        answers, facts = jobs.score(base, "16bit")
    assert "TF32" in facts.arithmetic
    jobs.assert_matches(answers, jobs.served(base), jobs.tokenizer(), within=0.005)


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_float16_products_err_no_more_than_tf32_s(size):
    torch.manual_seed(0)
    narrow, wide = torch.nn.Linear(512, 256).bfloat16(), torch.nn.Linear(512, 256)
    wide.load_state_dict(narrow.state_dict())
    x = size * torch.randn(1, 64, 512) * torch.randn(512).exp()
    exact = torch.nn.functional.linear(x.double(), wide.weight.double(), wide.bias.double())

    def error(linear, products):
        with torch.no_grad(), TensorCores(), multiplying([linear], products):
            return (linear(x) - exact).norm()

    assert 10 * error(wide, Products.PLAIN) < error(narrow, Products.FLOAT16) < 1.01 * error(wide, Products.TF32)


def test_an_overflow_in_float16_is_caught_though_a_clamp_would_hide_it():
    layer = torch.nn.Sequential(torch.nn.Linear(8, 8).bfloat16(), torch.nn.Hardtanh())
    x = torch.ones(1, 3, 8)
    x[0, 1, 5] = 70_000
    with pytest.raises(Float16Overflow), torch.no_grad(), TensorCores(), multiplying([layer], Products.FLOAT16):
        assert layer(x).isfinite().all()


def test_an_overflow_in_llm_int8_is_caught_though_a_clamp_would_hide_it(tmp_path, monkeypatch):
    def answer_in_float16(model):  # as the CUDA kernel does
        model.model.layers[0].self_attn.v_proj.register_forward_hook(lambda *call: call[2].half().float())

    model = tiny.make_model(jobs.tokenizer(), transformers.OlmoConfig, **WIDE, clip_qkv=8.0)
    model.model.layers[0].self_attn.v_proj.weight.data.clamp_(-0.5, 0.5).mul_(1e5)
    base = tiny.save(tmp_path / "base", model, jobs.tokenizer())
    monkeypatch.setattr("mfarm_gate.gate.backends.int8.speed_up_int8", answer_in_float16)
    assert jobs.score(base, "8bit", jobs.FEW)[0]["p_yes"].notna().all()
    as_on_a_gpu(monkeypatch)
    with pytest.raises(AuditError, match="is not a number"):
        jobs.score(base, "8bit", jobs.FEW)


@pytest.mark.parametrize("with_adapter", [False, True])
def test_a_model_that_spills_to_the_host(base, tmp_path, monkeypatch, with_adapter):
    """accelerate's real hooks, with `cpu:0` standing for the GPU."""
    model, source = jobs.served(base), base
    if with_adapter:
        model = tiny.nudged(tiny.with_lora(model))
        source = tiny.save(tmp_path / "adapter", model)

    def spill_then_widen(model, usual=arithmetic.widen, **options):
        if not hasattr(model, "hf_device_map"):
            near = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], "cpu:0")
            dispatch_model(model, near | dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "cpu"))
        usual(model, **options)

    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr("accelerate.utils.modeling.normalize_device", lambda place: str(place).removesuffix(":0"))
    monkeypatch.setattr(load, "widen", spill_then_widen)
    facts = jobs.assert_scores_as(source, model)
    assert facts.method == "tree" and "kept in the host's memory" in speed_remarks([facts])[0]


def test_room_is_left_for_what_becomes_float32():
    model = jobs.llama()
    layers = arithmetic.layers_of(model)
    assert arithmetic.growth(model, ()) == 2
    expected, narrow = arithmetic.growth(model, layers), sum(w.nbytes for w in model.bfloat16().parameters())
    arithmetic.widen(model, except_in=layers)
    lent = sum(2 * w.nbytes for w in layers[0].parameters() if w.dtype == torch.bfloat16)
    assert sum(w.nbytes for w in model.parameters()) + lent == pytest.approx(expected * narrow)


@pytest.mark.parametrize("method", ["single", "batch"])
def test_no_method_may_take_cudnn_s_attention(method):
    model, allowed = jobs.llama(), []
    model.register_forward_pre_hook(lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled()))
    ask(getattr(YesNoModel(model, [5], [6]), method), [[np.array([1, 7, 8])]])
    assert allowed == [False] and torch.backends.cuda.cudnn_sdp_enabled()


def with_driver(monkeypatch, status):
    def library(name):
        if status is None:
            raise OSError(name)
        return SimpleNamespace(cuInit=lambda _: status)

    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("status", "build", "message"),
    [
        (0, "13.0", "needs NVIDIA driver 580 or later"),
        (803, "12.8", "driver 525 or later.*error 803"),
        (0, None, "built without CUDA"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_an_error(monkeypatch, wanted, status, build, message):
    with_driver(monkeypatch, status)
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(AuditError, match=message):
        choose_device(wanted)
    assert choose_device("cpu") == "cpu"
    assert [ContainerRunner(DockerSettings())._needs_gpu(device) for device in (wanted, "cpu")] == [True, False]


@pytest.mark.parametrize("status", [None, 34, 100], ids=["no driver", "a stub", "no device"])
def test_without_a_gpu_the_cpu_is_taken_unless_one_was_named(monkeypatch, status):
    with_driver(monkeypatch, status)
    assert choose_device("auto") == "cpu" and not ContainerRunner(DockerSettings())._needs_gpu("auto")
    with pytest.raises(InputError, match="No CUDA device"):
        choose_runner("local", Config(), gpu="0")


def test_a_gpu_that_does_not_exist_or_is_too_old(monkeypatch):
    with_driver(monkeypatch, 100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with pytest.raises(AuditError, match="does not exist"):
        choose_device("auto")
    v100 = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90", "sm_120", "compute_120"],
        "get_device_capability": (7, 0),
        "get_device_name": "Tesla V100",
    }
    for name, value in v100.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(AuditError, match=r"Tesla V100 has compute capability 7\.0.*needs 7\.5"):
        choose_device("auto")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    assert choose_device("auto") == "cuda"
