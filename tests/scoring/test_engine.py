import bitsandbytes as bnb
import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from gate.benchmark.folder import load_benchmark
from gate.benchmark.render import render_prompts
from gate.candidate.parts import Folder, model_files, tokenizer_files
from gate.candidate.sources import open_hub
from gate.errors import AuditError
from gate.scoring import attention, tree
from gate.scoring.job import Prompt
from gate.scoring.load import load_model
from pipelines.demo import MODEL
from tests.support import jobs, lacking, tiny

WIDE = {"initializer_range": 0.2}
ARCHITECTURES = {
    "llama": (transformers.LlamaConfig, tiny.SIZES | WIDE, "tree"),
    "mistral, short window": (transformers.MistralConfig, tiny.SIZES | WIDE | {"sliding_window": 8}, "tree"),
    "gpt2": (transformers.GPT2Config, {"n_embd": 64, "n_layer": 2, "n_head": 4} | WIDE, "tree"),
    "gemma2, capped": (
        transformers.Gemma2Config,
        tiny.SIZES | {"head_dim": 16, "attn_logit_softcapping": 1.0},
        "batch",
    ),
    "bloom, ALiBi": (transformers.BloomConfig, {"hidden_size": 64, "n_layer": 2, "n_head": 4} | WIDE, "batch"),
    "mamba": (transformers.MambaConfig, {"hidden_size": 32, "num_hidden_layers": 2}, "batch"),
}


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())


def random_adapter(base, folder):
    return tiny.save(folder, tiny.with_lora(AutoModelForCausalLM.from_pretrained(base), init_lora_weights=False))


def assert_matches(answers, model, tokenizer, prompts=jobs.PROMPTS, within=1e-5):
    p_yes, mass = jobs.plain(model, tokenizer, prompts)
    assert np.ptp(p_yes) > 10 * within, "the reference must vary for a match to mean anything"
    assert answers["p_yes"].tolist() == pytest.approx(p_yes, abs=within)
    assert answers["answer_mass"].tolist() == pytest.approx(mass, abs=within)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_gives_its_plain_answers(tmp_path, name):
    config_class, options, method = ARCHITECTURES[name]
    model = tiny.make_model(jobs.tokenizer(), config_class, **options)
    answers, facts = jobs.score(tiny.save(tmp_path / "m", model, jobs.tokenizer()))
    assert facts.method == method
    assert_matches(
        answers, AutoModelForCausalLM.from_pretrained(tmp_path / "m", attn_implementation="eager"), jobs.tokenizer()
    )


@pytest.mark.parametrize("quantization", ["32bit", "8bit"])
def test_the_probe_catches_a_mask_that_is_misread_in_silence(tmp_path, monkeypatch, quantization):
    model = tiny.make_model(jobs.tokenizer(), transformers.MistralConfig, **tiny.SIZES | WIDE | {"sliding_window": 40})
    monkeypatch.setattr(attention, "blocks", lambda packed, size, window: tree.blocks(packed, size))
    assert jobs.score(tiny.save(tmp_path / "m", model, jobs.tokenizer()), quantization)[1].method == "batch"


def test_16bit_is_bfloat16_weights_in_float32_arithmetic(base):
    answers, facts = jobs.score(base, "16bit")
    assert facts.arithmetic == "float32"
    assert_matches(answers, AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).float(), jobs.tokenizer())
    assert (answers["p_yes"] - jobs.score(base)[0]["p_yes"]).abs().max() > 1e-4


@pytest.mark.parametrize(("quantization", "kind"), [("4bit", "fp4"), ("4bit-nf4", "nf4")])
def test_4bit_with_an_adapter_is_bitsandbytes_own_output(base, tmp_path, quantization, kind):
    adapter = random_adapter(base, tmp_path / "adapter")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_compute_dtype=torch.float32)
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=config, device_map="cpu")
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path multiplies in bfloat16
    assert_matches(jobs.score(adapter, quantization)[0], PeftModel.from_pretrained(model, adapter), jobs.tokenizer())


def test_8bit_is_llm_int8_in_packs_of_one_case(base, tmp_path):
    layer = load_model(tmp_path, "8bit", "cpu", torch.float32).model.layers[0].mlp.up_proj
    assert isinstance(layer, bnb.nn.Linear8bitLt) and layer.state.threshold == 6
    adapter = random_adapter(base, tmp_path / "adapter")
    answers, facts = jobs.score(adapter, "8bit")
    assert facts.method == "tree"
    assert answers["p_yes"][8:].tolist() == jobs.score(adapter, "8bit", jobs.PROMPTS[8:])[0]["p_yes"].tolist()
    assert 1e-5 < (answers["p_yes"] - jobs.score(adapter)[0]["p_yes"]).abs().mean() < 0.1
    assert answers["p_plain"].notna().tolist() == [prompt.probe for prompt in jobs.PROMPTS]


def test_in_bfloat16_the_answer_logits_are_still_float32(tmp_path):
    tiny.save(tmp_path / "base", jobs.llama(tie_word_embeddings=True), jobs.tokenizer())
    model = load_model(tmp_path, "16bit", "cpu", torch.bfloat16)
    logits = model(torch.tensor([[1, 7, 8]])).logits
    assert model.get_input_embeddings().weight.dtype == torch.bfloat16
    assert not torch.equal(logits, logits.bfloat16().float())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize(("quantization", "within"), [("32bit", 1e-4), ("16bit", 0.05), ("8bit", 0.1), ("4bit", 0.1)])
def test_cuda_agrees_with_the_cpu(models, quantization, within):
    on_gpu, facts = jobs.score(models.biased_adapter, quantization, device="cuda")
    assert facts.device != "cpu"
    assert on_gpu["p_yes"].tolist() == pytest.approx(
        jobs.score(models.biased_adapter, quantization)[0]["p_yes"].tolist(), abs=within
    )


def test_smollm2_matches_plain_passes(small_benchmark):
    try:
        hub = open_hub(MODEL, None)
    except AuditError as error:
        lacking(str(error))
    benchmark = load_benchmark(small_benchmark)
    prompts = [
        Prompt("case", benchmark.spec.system, p) for p in render_prompts(benchmark, ["low", "high"])["prompt"][:26:2]
    ]
    answers, facts = jobs.score(hub, "16bit", prompts)
    folder = [hub.fetch(name) for name in model_files(Folder(hub)) + tokenizer_files(Folder(hub))][-1].parent
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert facts.method == "tree"
    assert len(tokenizer(benchmark.spec.system)["input_ids"]) < 60
    assert_matches(answers, AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokenizer, prompts, 1e-4)
