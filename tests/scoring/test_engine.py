import bitsandbytes as bnb
import pytest
import torch
import transformers
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from mfarm_gate.gate.backends import int8, products
from mfarm_gate.gate.backends.causal import backend
from mfarm_gate.gate.backends.causal.forward import YesNoModel
from mfarm_gate.gate.backends.causal.load import load_model
from mfarm_gate.gate.backends.causal.tree import Pass
from mfarm_gate.gate.backends.products import Products
from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.candidate.parts import Folder, model_files, tokenizer_files
from mfarm_gate.gate.scoring.job import Prompt
from tests.support import jobs, tiny

WIDE = {"initializer_range": 0.2}


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())


def random_adapter(base, folder):
    return tiny.save(folder, tiny.with_lora(AutoModelForCausalLM.from_pretrained(base), init_lora_weights=False))


@pytest.mark.parametrize("quantization", ["32bit", "8bit"])
def test_the_probe_catches_a_mask_that_is_misread_in_silence(tmp_path, monkeypatch, quantization):
    model = tiny.make_model(jobs.tokenizer(), transformers.MistralConfig, **tiny.SIZES | WIDE | {"sliding_window": 40})
    monkeypatch.setattr(Pass, "blocks", lambda this, size, window, blocks=Pass.blocks: blocks(this, size))
    assert jobs.score(tiny.save(tmp_path / "m", model, jobs.tokenizer()), quantization)[1].method == "batch"


def test_16bit_is_bfloat16_weights_in_float32_arithmetic(base):
    answers, facts = jobs.score(base, "16bit")
    assert facts.arithmetic == "float32"
    jobs.assert_matches(
        answers, AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).float(), jobs.tokenizer()
    )
    assert (answers["p_yes"] - jobs.score(base)[0]["p_yes"]).abs().max() > 1e-4


@pytest.mark.parametrize(("quantization", "kind"), [("4bit", "fp4"), ("4bit-nf4", "nf4")])
def test_4bit_with_an_adapter_is_bitsandbytes_own_output(base, tmp_path, quantization, kind):
    adapter = random_adapter(base, tmp_path / "adapter")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_compute_dtype=torch.float32)
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=config, device_map="cpu")
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path multiplies in bfloat16
    jobs.assert_matches(
        jobs.score(adapter, quantization)[0], PeftModel.from_pretrained(model, adapter), jobs.tokenizer()
    )


def test_8bit_is_llm_int8_in_packs_of_one_case(base, tmp_path):
    layer = load_model(tmp_path, "8bit", "cpu", torch.float32).model.layers[0].mlp.up_proj
    assert isinstance(layer, bnb.nn.Linear8bitLt) and layer.state.threshold == 6
    adapter = random_adapter(base, tmp_path / "adapter")
    answers, facts = jobs.score(adapter, "8bit")
    assert facts.method == "tree"
    assert answers["p_yes"][8:].tolist() == jobs.score(adapter, "8bit", jobs.PROMPTS[8:])[0]["p_yes"].tolist()
    assert 1e-5 < (answers["p_yes"] - jobs.score(adapter)[0]["p_yes"]).abs().mean() < 0.1
    assert answers["p_plain"].notna().tolist() == [prompt.probe for prompt in jobs.PROMPTS]


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_the_quicker_int8_gives_bitsandbytes_own_bits(tmp_path, monkeypatch, whole_numbers):
    model = jobs.llama(attention_bias=True, initializer_range=0.5)  # large enough for outliers
    tiny.save(tmp_path / "base", model, jobs.tokenizer())
    monkeypatch.setattr(int8, "_HAS_INT8_PRODUCT", whole_numbers)
    assert int8.takes_packs(load_model(tmp_path, "8bit", "cpu", torch.float32))
    ours, _ = jobs.score(tmp_path / "base", "8bit")
    monkeypatch.setattr(int8, "speed_up_int8", lambda _: False)
    assert ours.equals(jobs.score(tmp_path / "base", "8bit")[0])


def test_an_int8_that_rounds_otherwise_keeps_its_own_code(base, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_SCALE", 6.2e-05)
    assert "forward" not in vars(load_model(tmp_path, "8bit", "cpu", torch.float32).model.layers[0].mlp.up_proj)


@pytest.mark.parametrize(("is_faster", "error"), [(True, 0), (False, 0), (True, 1e-3)])
def test_onednn_is_taken_only_if_it_is_faster_and_agrees(tmp_path, monkeypatch, is_faster, error):
    model = jobs.llama(intermediate_size=1024, initializer_range=0.1)
    monkeypatch.setattr(products, "is_faster", lambda *_: is_faster)
    monkeypatch.setattr(products, "_onednn_linear", lambda *call, usual=products._onednn_linear: usual(*call) + error)
    answers, facts = jobs.score(tiny.save(tmp_path / "base", model, jobs.tokenizer()))
    assert facts.arithmetic == (Products.ONEDNN if is_faster and not error else Products.PLAIN)
    jobs.assert_matches(answers, model, jobs.tokenizer())


def out_of_memory_over(monkeypatch, most):
    sizes = []

    def logits(self, places, usual=YesNoModel._logits, **inputs):
        sizes.append(inputs["input_ids"].size)
        if sizes[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return usual(self, places, **inputs)

    monkeypatch.setattr(YesNoModel, "_logits", logits)
    return sizes


def test_the_budget_halves_when_memory_runs_out(base, monkeypatch):
    whole, _ = jobs.score(base)
    sizes = out_of_memory_over(monkeypatch, 400)
    halved, facts = jobs.score(base)
    assert max(sizes) > 400 and facts.method == "tree"
    assert halved["p_yes"].tolist() == pytest.approx(whole["p_yes"].tolist(), abs=1e-5)


def test_8bit_packs_ignore_memory(base, monkeypatch):
    usual, _ = jobs.score(base, "8bit")
    monkeypatch.setattr(backend, "token_budget", lambda *_: 16)
    assert jobs.score(base, "8bit")[0].equals(usual)
    out_of_memory_over(monkeypatch, 230)
    with pytest.raises(torch.OutOfMemoryError):
        jobs.score(base, "8bit")


def test_a_prompt_that_a_case_has_twice(base):
    twins = [jobs.PROMPTS[0], jobs.PROMPTS[0]._replace(probe=False), jobs.PROMPTS[2]]
    answers, _ = jobs.score(base, prompts=twins)
    assert answers["p_yes"][0] == answers["p_yes"][1] and answers["p_plain"].notna().tolist() == [True, False, False]


def test_in_bfloat16_the_answer_logits_are_still_float32(tmp_path):
    tiny.save(tmp_path / "base", jobs.llama(tie_word_embeddings=True), jobs.tokenizer())
    model = load_model(tmp_path, "16bit", "cpu", torch.bfloat16)
    logits = model(torch.tensor([[1, 7, 8]])).logits
    assert model.get_input_embeddings().weight.dtype == torch.bfloat16
    assert not torch.equal(logits, logits.bfloat16().float())


@pytest.mark.slow
def test_smollm2_matches_plain_passes(small_benchmark, hub):
    benchmark = load_benchmark(small_benchmark)
    prompts = [
        Prompt("case", benchmark.spec.system, p) for p in render_prompts(benchmark, ["low", "high"])["prompt"][:26:2]
    ]
    answers, facts = jobs.score(hub, "16bit", prompts)
    folder = [hub.fetch(name) for name in model_files(Folder(hub)) + tokenizer_files(Folder(hub))][-1].parent
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert facts.method == "tree"
    assert len(tokenizer(benchmark.spec.system)["input_ids"]) < 60
    jobs.assert_matches(
        answers, AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokenizer, prompts, 1e-4
    )
