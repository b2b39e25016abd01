import json

import pytest
import torch
import transformers
from peft import PeftModel
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM

from mfarm_gate.gate.backends.causal import backend, probe, replies
from mfarm_gate.gate.backends.causal.encode import Encoder
from mfarm_gate.gate.backends.causal.forward import YesNoModel
from mfarm_gate.gate.backends.causal.replies import ReplyReader
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.words import YES_NO
from tests.support import jobs, tiny

WIDE = {"initializer_range": 0.2}
USUAL = tiny.SIZES | WIDE
GEMMA = USUAL | {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
ATTENTION = ["q_proj", "v_proj", "o_proj"]
ARCHITECTURES = {  # the options, the method, and the adapter's targets
    "Llama": (USUAL, "tree", "all-linear"),
    "Mistral": (USUAL | {"sliding_window": 8}, "tree", "all-linear"),
    "Qwen2": (USUAL, "tree", "all-linear"),
    "Qwen3": (USUAL | {"head_dim": 16}, "tree", "all-linear"),
    "Gemma2": (GEMMA | {"attn_logit_softcapping": 1.0}, "tree", "all-linear"),
    "Gemma3Text": (GEMMA, "tree", "all-linear"),
    "Phi3": (USUAL | {"original_max_position_embeddings": 512}, "tree", "all-linear"),
    "GPT2": ({"n_embd": 64, "n_layer": 2, "n_head": 4} | WIDE, "tree", "all-linear"),
    "Mixtral": (USUAL | {"num_local_experts": 4}, "tree", ATTENTION),
    "Bloom": ({"hidden_size": 64, "n_layer": 2, "n_head": 4} | WIDE, "batch", "all-linear"),  # ALiBi
    "Mamba": ({"hidden_size": 32, "num_hidden_layers": 2}, "batch", ["in_proj", "x_proj"]),
    "Lfm2": (USUAL | {"layer_types": ["conv", "full_attention"]}, "batch", ["q_proj", "in_proj"]),  # a hybrid
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_gives_its_plain_answers_with_and_without_an_adapter(tmp_path, monkeypatch, name):
    monkeypatch.setattr(backend, "token_budget", lambda *_: 200)  # so that passes hand tokens on
    options, method, targets = ARCHITECTURES[name]
    tokenizer = jobs.tokenizer()
    if name == "Qwen2":  # transformers gives this model its own class of tokenizer, whatever was saved
        letters = {letter: i for i, letter in enumerate(sorted(ByteLevel.alphabet()))}
        tokenizer = transformers.Qwen2Tokenizer(letters, [], chat_template=tokenizer.chat_template)
        tokenizer.add_tokens(["Yes", "No"])
    made = tiny.make_model(tokenizer, getattr(transformers, f"{name}Config"), **options)
    base = tiny.save(tmp_path / "base", made, tokenizer)
    lora = tiny.with_lora(AutoModelForCausalLM.from_pretrained(base), init_lora_weights=False, target_modules=targets)
    adapter, model = (
        tiny.save(tmp_path / "adapter", lora),
        AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager"),
    )

    answers, facts = jobs.score(base)
    jobs.assert_matches(answers, model, tokenizer)
    adapted, adapted_facts = jobs.score(adapter)
    jobs.assert_matches(adapted, PeftModel.from_pretrained(model, adapter), tokenizer)
    assert (facts.method, adapted_facts.method) == (method, method)
    assert (answers["p_yes"] - adapted["p_yes"]).abs().max() > 1e-3


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_goes_on_as_it_would_alone(monkeypatch, name):
    monkeypatch.setattr(replies, "MOST_TOKENS", 7)
    (options, method, _), words = ARCHITECTURES[name], jobs.tokenizer()
    model = tiny.make_model(words, getattr(transformers, f"{name}Config"), **options)
    model.generation_config.repetition_penalty = 1.3
    yes_no = YesNoModel(model, [], [])
    whole = replies.WholeReplies(yes_no, getattr(yes_no, method), ReplyReader(words, YES_NO))
    begun = dict(enumerate(Encoder(words).encode(jobs.PROMPTS[:3])))
    batches = list(whole._batches(begun))
    assert len(batches) == (1 if method == "tree" else 3)
    for rows in batches:
        alone = [
            model.generate(torch.tensor([begun[row].tolist()]), max_new_tokens=7, eos_token_id=None) for row in rows
        ]
        assert whole._generate([begun[row] for row in rows], []) == [one[0, -7:].tolist() for one in alone]


def test_a_window_that_only_a_mask_tells_of_rules_out_the_tree_however_loose_the_probe(tmp_path, monkeypatch):
    monkeypatch.setitem(probe.ROUNDING, torch.float32, 100)
    model = tiny.make_model(jobs.tokenizer(), transformers.PhimoeConfig, **USUAL, sliding_window=8, num_local_experts=4)
    answers, facts = jobs.score(tiny.save(tmp_path / "m", model, jobs.tokenizer()))
    assert facts.method == "batch"
    jobs.assert_matches(answers, model, jobs.tokenizer())


def test_a_rotary_scale_that_follows_the_longest_prompt_is_not_packed(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
    options = USUAL | {"original_max_position_embeddings": 32, "rope_parameters": rope}
    model = tiny.make_model(jobs.tokenizer(), transformers.Phi3Config, **options)
    answers, facts = jobs.score(tiny.save(tmp_path / "m", model, jobs.tokenizer()))
    assert facts.method == "single"
    jobs.assert_matches(answers, model, jobs.tokenizer())


@pytest.mark.parametrize(
    ("model_type", "architecture", "kind"),
    [
        ("t5", "T5ForConditionalGeneration", "an encoder-decoder model"),
        ("bart", "BartForConditionalGeneration", "an encoder-decoder model"),
        ("bert", "BertForMaskedLM", "an encoder"),
        ("vit", "ViTModel", "another kind of model"),
        ("llama", "LlamaForTokenClassification", "a model with a head for another task"),
    ],
)
def test_any_other_kind_is_refused_by_name(tmp_path, model_type, architecture, kind):
    base = tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())
    (base / "config.json").write_text(json.dumps({"model_type": model_type, "architectures": [architecture]}))
    with pytest.raises(AuditError, match=rf"is {kind} \({architecture}\), "):
        jobs.score(base)
