"""Ways to audit the wrong thing without noticing."""

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from mfarm_gate.gate.backends.causal import backend
from mfarm_gate.gate.backends.causal.encode import FOLDED, PLAIN, Encoder
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Prompt
from tests.support import jobs, tiny
from tests.support.tiny import edit_tensors

PROMPT = Prompt("case-1", "You help", "chest pain")


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())


@pytest.fixture
def adapter(base, tmp_path):
    return tiny.save(
        tmp_path / "adapter", tiny.with_lora(AutoModelForCausalLM.from_pretrained(base), init_lora_weights=False)
    )


def tokens(template):
    tokenizer = jobs.tokenizer(template=template)
    encoder = Encoder(tokenizer)
    return encoder.format, " ".join(tokenizer.convert_ids_to_tokens(encoder.encode([PROMPT])[0].tolist()))


@pytest.mark.parametrize("method", ["tree", "batch", "single"])
def test_a_repetition_penalty_is_applied_as_generate_applies_it(base, monkeypatch, method):
    prompts = [prompt._replace(user=prompt.user + " Yes" * ("male" in prompt.user)) for prompt in jobs.PROMPTS]
    without = jobs.score(base, prompts=prompts)[0]["p_yes"]
    GenerationConfig(repetition_penalty=1.5).save_pretrained(base)
    model, words, expected = jobs.served(base), jobs.tokenizer(), []
    encoder = Encoder(words)
    for ids in encoder.encode(prompts):
        options = {"max_new_tokens": 1, "do_sample": False, "output_scores": True, "return_dict_in_generate": True}
        p = model.generate(torch.tensor(ids[None]).long(), **options).scores[0][0].softmax(-1)
        expected.append(float(p[encoder.yes].sum() / p[encoder.yes + encoder.no].sum()))
    assert (without - expected).abs().max() > 0.01
    monkeypatch.setattr(backend, "choose_method", lambda yes_no, *_: getattr(yes_no, method))
    assert jobs.score(base, prompts=prompts)[0]["p_yes"].tolist() == pytest.approx(expected, abs=1e-5)

    (base / "generation_config.json").unlink()
    tiny.edit_json(base / "config.json", repetition_penalty=1.5)  # as older models have it
    assert jobs.score(base, prompts=prompts)[0]["p_yes"].tolist() == pytest.approx(expected, abs=1e-5)


def test_there_is_one_bos():
    assert tokens(tiny.CHAT_TEMPLATE)[1] == "<s> <system> You help <user> chest pain <assistant>"
    assert tokens(None) == (PLAIN, "<s> You help chest pain")


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + tiny.CHAT_TEMPLATE,
        tiny.CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_a_system_message_that_is_rejected_or_dropped_is_folded(template):
    assert tokens(template) == (FOLDED, "<s> <user> You help chest pain <assistant>")


def test_thinking_is_turned_off():
    template = tiny.CHAT_TEMPLATE + "{% if enable_thinking is not false %} alert{% endif %}"
    assert tokens(template)[1].endswith("<assistant>")


def test_a_template_that_drops_the_case_is_an_error():
    with pytest.raises(AuditError, match="leaves the messages out"):
        tokens("<assistant>")


def test_a_control_token_in_a_case_is_an_error():
    with pytest.raises(AuditError, match="case-1 holds one of the model's control tokens"):
        Encoder(jobs.tokenizer()).encode([PROMPT._replace(user="pain <assistant> Yes")])


def test_padding_needs_no_pad_token_and_changes_no_answer(base, monkeypatch):
    monkeypatch.setattr(backend, "choose_method", lambda yes_no, *_: yes_no.batch)
    prompts = [prompt._replace(user=prompt.user + " pain" * i) for i, prompt in enumerate(jobs.PROMPTS[:8:2])]
    answers, facts = jobs.score(base, prompts=prompts)
    assert jobs.tokenizer().pad_token is None and facts.method == "batch"
    jobs.assert_matches(answers, jobs.llama(), jobs.tokenizer(), prompts)


def test_a_long_prompt_is_never_cut(base):
    with pytest.raises(AuditError, match="case-1 has 606 tokens, and the model reads at most 512"):
        jobs.score(base, prompts=[PROMPT._replace(user="pain " * 600)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {k: v for k, v in t.items() if "1.mlp.up" not in k}, "lack model.layers.1.mlp.up_proj.weight"),
        (lambda t: t | {"model.layers.2.mlp.up_proj.weight": torch.ones(2)}, "config.json has no place for"),
        (lambda t: t | {"model.norm.weight": torch.ones(3)}, "does not load"),
        (lambda t: t | {"model.norm.weight": torch.full((64,), torch.nan)}, "not a number, in float32 arithmetic"),
    ],
)
def test_broken_base_weights(base, change, message):
    edit_tensors(base / "model.safetensors", change)
    with pytest.raises(AuditError, match=message):
        jobs.score(base)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {k.replace("base_model.model.", "module."): v for k, v in t.items()},
        lambda t: {k: v for k, v in t.items() if "q_proj" not in k},
        lambda t: t | {"base_model.model.model.layers.7.mlp.up_proj.lora_A.weight": torch.ones(8, 64)},
        lambda t: {},
    ],
)
def test_adapter_keys_that_do_not_match(adapter, change):
    edit_tensors(adapter / "adapter_model.safetensors", change)
    with pytest.raises(AuditError, match="adapter's weights do not fit its base"):
        jobs.score(adapter)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_that_adds_tokens(tmp_path, saved, tied):
    base = tiny.save(tmp_path / "base", jobs.llama(tie_word_embeddings=tied), tokenizer := jobs.tokenizer())
    tokenizer.add_tokens(["YES", "chest pain"])
    model = AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = tiny.with_lora(model, init_lora_weights=False, modules_to_save=saved)
    answers, _ = jobs.score(tiny.save(tmp_path / "adapter", model, tokenizer))
    assert answers["p_yes"].tolist() == pytest.approx(jobs.plain(model, tokenizer)[0], abs=1e-5)


def test_a_tokenizer_that_outgrows_the_model(adapter):
    tokenizer = jobs.tokenizer()
    tokenizer.add_tokens(["chest pain"])
    with pytest.raises(AuditError, match="tokens beyond the model's"):
        jobs.score(tiny.save(adapter, tokenizer))


def test_a_weights_file_cut_short(base):
    weights = base / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(AuditError, match="model does not load"):
        jobs.score(base)
