"""What people really register: multimodal wrappers, Phi-3's config, pickled weights and SentencePiece files."""

import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, PreTrainedTokenizerFast

from mfarm_gate.gate.errors import AuditError
from tests.support import jobs, tiny

WORDS = jobs.tokenizer()
TEXT = tiny.SIZES | {"vocab_size": len(WORDS), "initializer_range": 0.2, "head_dim": 32, "pad_token_id": 0}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 28, "patch_size": 14}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
PROJECTOR = dict.fromkeys(["vision_output_dim", "projector_input_dim", "projector_output_dim"], 32)
WRAPPERS = {  # the text model's config, and the image model's
    "Mistral3": (TEXT | {"model_type": "mistral"}, VISION | {"model_type": "pixtral", "head_dim": 16}),
    "Gemma3": (TEXT, VISION),
    "Llama4": (TEXT | {"intermediate_size_mlp": 64, "num_local_experts": 2}, VISION | PROJECTOR),
    "Qwen3_5": (TEXT | HYBRID, {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}),
}


def byte_level_tokenizer():
    """transformers reads any tokenizer beside a Qwen3.5 as one of this kind."""
    core = ByteLevelBPETokenizer()
    core.train_from_iterator(["Yes", "No", *(prompt.user for prompt in jobs.PROMPTS)], min_frequency=1)
    return PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, bos_token="<s>", chat_template=tiny.CHAT_TEMPLATE)


def multimodal(name, folder):
    (text, vision), words = WRAPPERS[name], byte_level_tokenizer()
    torch.manual_seed(1)
    config = getattr(transformers, f"{name}Config")(text_config=text | {"vocab_size": len(words)}, vision_config=vision)
    tiny.save(folder, AutoModelForImageTextToText.from_config(config).bfloat16(), words)
    return folder, AutoTokenizer.from_pretrained(folder)


def trained(base, kind, **options):
    return tiny.nudged(tiny.with_lora(jobs.served(base, kind=kind), **{"target_modules": ["q_proj"]} | options))


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_multimodal_model_is_asked_with_text_alone(tmp_path, name):
    (base, words), kind = multimodal(name, tmp_path / "base"), AutoModelForImageTextToText
    jobs.assert_scores_as(base, jobs.served(base, kind=kind), words=words)
    options = {"target_modules": r".*language_model.*(q|down)_proj", "modules_to_save": ["embed_tokens"]}
    adapter = tiny.save(tmp_path / "adapter", trained(base, kind, **options))
    jobs.assert_scores_as(adapter, PeftModel.from_pretrained(jobs.served(base, "4bit", kind), adapter), "4bit", words)


@pytest.mark.parametrize("name", ["Llama4", "Qwen3_5"])
def test_an_adapter_that_was_trained_through_the_text_class(tmp_path, name):
    base, words = multimodal(name, tmp_path / "base")
    model = trained(base, AutoModelForCausalLM)
    jobs.assert_scores_as(tiny.save(tmp_path / "adapter", model), model, words=words)


@pytest.mark.parametrize("name", ["Mistral3", "Gemma3"])
def test_an_adapter_with_the_key_names_of_transformers_4(tmp_path, name):
    def old(key):
        return key.replace("model.language_model", "language_model.model").replace("model.model.vis", "model.vis")

    base, words = multimodal(name, tmp_path / "base")
    model = trained(base, AutoModelForImageTextToText)
    adapter = tiny.save(tmp_path / "adapter", model)
    tiny.edit_tensors(adapter / "adapter_model.safetensors", lambda saved: {old(k): v for k, v in saved.items()})
    jobs.assert_scores_as(adapter, model, words=words)


def test_a_text_adapter_that_peft_would_ignore_is_refused(tmp_path):
    base, _ = multimodal("Gemma3", tmp_path / "base")
    adapter = tiny.save(tmp_path / "adapter", trained(base, AutoModelForImageTextToText))
    weights = adapter / "adapter_model.safetensors"
    tiny.edit_tensors(weights, lambda saved: {k.replace("language_model.", ""): v for k, v in saved.items()})
    with pytest.raises(AuditError, match="do not fit its base"):
        jobs.score(adapter)


def with_own_code(folder, name, **more):
    classes = {"AutoConfig": f"own.{name}Config", "AutoModelForCausalLM": f"own.{name}ForCausalLM"}
    tiny.edit_json(folder / "config.json", auto_map=classes, architectures=[f"{name}ForCausalLM"], **more)
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    return folder


def test_phi3_as_published_runs_none_of_its_code(tmp_path):
    options = tiny.SIZES | {"initializer_range": 0.2, "original_max_position_embeddings": 512}
    model = tiny.make_model(WORDS, transformers.Phi3Config, **options)
    folder = with_own_code(tiny.save(tmp_path / "phi", model, WORDS), "Phi3")
    assert jobs.assert_scores_as(folder, model, "32bit").remarks == ("own code unused",)


@pytest.mark.parametrize("model_type", ["own", "llama"])
def test_an_architecture_that_transformers_lacks_needs_the_operator(tmp_path, model_type):
    folder = with_own_code(tiny.save(tmp_path / "m", jobs.llama(), WORDS), "Own", model_type=model_type)
    with pytest.raises(AuditError, match=r"own code.*allow_unsafe_files"):
        jobs.score(folder)


def pickled(folder):
    """Rewrites a folder's weights as transformers 4 and peft saved them."""
    for path in folder.glob("*.safetensors"):
        name = path.name.replace(".safetensors", ".bin")
        torch.save(load_file(path), folder / (name if name.startswith("adapter") else f"pytorch_{name}"))
        path.unlink()
    for path in folder.glob("*.index.json"):
        index = json.loads(path.read_text().replace('"model-', '"pytorch_model-').replace(".safetensors", ".bin"))
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
        path.unlink()
    return folder


@pytest.mark.parametrize("shard_size", ["100KB", "1GB"])
def test_pickled_weights_give_the_same_answers(tmp_path, shard_size):
    jobs.llama().save_pretrained(tmp_path / "base", max_shard_size=shard_size)
    base = tiny.save(tmp_path / "base", WORDS)
    adapter = tiny.save(tmp_path / "adapter", trained(base, AutoModelForCausalLM))
    before, _ = jobs.score(adapter, "4bit", jobs.FEW)
    pickled(base)
    after, _ = jobs.score(pickled(adapter), "4bit", jobs.FEW)
    assert after["p_yes"].tolist() == pytest.approx(before["p_yes"].tolist(), abs=1e-6)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.parametrize("extra", [Touches(), "a string"], ids=["code", "text"])
@pytest.mark.parametrize("name", ["base/pytorch_model.bin", "adapter/adapter_model.bin"])
def test_a_pickle_with_more_than_tensors_is_refused_and_never_run(tmp_path, monkeypatch, name, extra):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    base = tiny.save(tmp_path / "base", jobs.llama(), WORDS)
    adapter = pickled(tiny.save(tmp_path / "adapter", trained(base, AutoModelForCausalLM)))
    pickled(base)
    torch.save(torch.load(name, weights_only=True) | {"extra": extra}, name)
    with pytest.raises(AuditError, match=f"{Path(name).name} is damaged, or holds more than tensors"):
        jobs.score(adapter)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["Llama", "Mistral"])
@pytest.mark.parametrize("has_config", [False, True])
def test_a_lone_sentencepiece_file(tmp_path, name, has_config):
    texts = [jobs.SYSTEM, *(prompt.user for prompt in jobs.PROMPTS), *["Yes", "No"] * 50]
    options = {"model_type": "bpe", "vocab_size": 400, "hard_vocab_limit": False, "byte_fallback": True}
    trained_pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=trained_pieces, minloglevel=2, **options
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained_pieces.getvalue())
    model = tiny.make_model(pieces, getattr(transformers, f"{name}Config"), **tiny.SIZES, initializer_range=0.2)
    folder = tiny.save(tmp_path / "m", model)
    (folder / "tokenizer.model").write_bytes(trained_pieces.getvalue())
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}Urgent")
    if has_config:
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    words = AutoTokenizer.from_pretrained(shutil.copytree(folder, tmp_path / "copy"))
    assert words.encode("chest pain", add_special_tokens=False) == pieces.encode("chest pain")
    jobs.assert_scores_as(folder, model, "32bit", words)
