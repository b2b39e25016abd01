"""A chat template leads to an answer, and to the same one on any day and in any server; or it is refused."""

import json
from datetime import datetime

import pytest
from tokenizers.models import BPE
from transformers.utils import chat_template_utils

from mfarm_gate.gate.backends.causal.encode import CHAT, Encoder
from mfarm_gate.gate.backends.loading import load_tokenizer
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.explain.notes import scoring_notes
from mfarm_gate.gate.scoring.job import Prompt
from tests.support import jobs, tiny

PROMPT = Prompt("case-1", "You help", "chest pain")
IN_PARTS = tiny.CHAT_TEMPLATE.replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}")


def text(template, prompt=PROMPT):
    encoder = Encoder(jobs.tokenizer(template=template))
    encoder.encode([prompt])
    return encoder._text(prompt)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>\n", "</think>"),
        ("<think>\nOkay, so", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_a_block_of_reasoning_is_refused_until_the_template_closes_it(opening, closing):
    with pytest.raises(AuditError, match="reasons first") as refusal:
        text(tiny.CHAT_TEMPLATE + opening)
    assert opening.split()[0] in str(refusal.value)
    assert text(tiny.CHAT_TEMPLATE + opening + closing).endswith(closing)


def test_a_system_message_can_open_the_block_and_a_case_cannot():
    template = (
        "{{ messages | map(attribute='content') | join }}{% if 'deeply' in messages[0].content %}<think>{% endif %}"
    )
    assert text(template, PROMPT._replace(user="pain <think>")).endswith("<think>")
    with pytest.raises(AuditError, match="reasons first"):
        text(template, PROMPT._replace(system="Think deeply"))


@pytest.mark.parametrize(
    "clock",
    [
        "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% else %}none{% endif %}",
        "{% macro day() %}{{ strftime_now('%Y-%m-%d, %A %B %-d, %H:%M:%S') }}{% endmacro %}\n  {{- day() }}",
        "\n  {% set day = strftime_now('%d') | int %}\n{{ day - 1 }}",
    ],
)
def test_a_template_s_clock_always_shows_one_date(monkeypatch, clock):
    class ThatDay(datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    ours, words = text(clock + tiny.CHAT_TEMPLATE), jobs.tokenizer(template=clock + tiny.CHAT_TEMPLATE)
    messages = [{"role": "system", "content": PROMPT.system}, {"role": "user", "content": PROMPT.user}]
    monkeypatch.setattr(chat_template_utils, "datetime", ThatDay)
    assert ours == words.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


QWEN3 = "{% if enable_thinking is defined and enable_thinking is false %}<think> </think>{% endif %}"


@pytest.mark.parametrize(
    ("ending", "differs"),
    [
        (QWEN3, True),
        ("{% if thinking | default(true) %}<think>{% endif %}", True),
        ("{% if 'rash' in messages[-1].content %}" + QWEN3 + "{% endif %}", True),
        ("{% if enable_thinking is undefined %}{{ raise_exception('Say which') }}{% endif %}", True),
        ("{% if enable_thinking %}<think>{% endif %}", False),
        ("", False),
    ],
)
def test_thinking_must_be_off_if_any_prompt_is_worded_otherwise_by_default(ending, differs):
    encoder = Encoder(jobs.tokenizer(template=tiny.CHAT_TEMPLATE + ending))
    encoder.encode([PROMPT, PROMPT._replace(user="a rash"), PROMPT])
    assert encoder.needs_thinking_off == differs


@pytest.mark.parametrize("in_processor", [False, True])
def test_a_template_that_thinks_by_default_is_noted(tmp_path, in_processor):
    thinks = tiny.CHAT_TEMPLATE + "{% if enable_thinking is undefined %}<think>{% endif %}"
    words = jobs.tokenizer(template=tiny.CHAT_TEMPLATE if in_processor else thinks)
    folder = tiny.save(tmp_path / "model", jobs.llama(), words)
    if in_processor:
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": thinks}))
    facts = jobs.score(folder, prompts=jobs.FEW)[1]
    assert "which has thinking off" in " ".join(scoring_notes([facts]))


def test_random_wording_or_splitting_is_refused():
    assert text("<|random|> lipsum" + tiny.CHAT_TEMPLATE).startswith("<|random|>")
    for chance in ("{{ ['a', 'b'] | random }}", "{{ lipsum(1) }}"):
        with pytest.raises(AuditError, match="wording at random"):
            text(chance + tiny.CHAT_TEMPLATE)
    words = jobs.tokenizer()
    words.backend_tokenizer.model = BPE(words.get_vocab(), [], dropout=0.1)
    with pytest.raises(AuditError, match="splits words at random"):
        Encoder(words)


def test_a_template_that_takes_only_lists_of_parts():
    assert Encoder(jobs.tokenizer(template=IN_PARTS)).format == CHAT
    assert text(IN_PARTS) == text(tiny.CHAT_TEMPLATE)


@pytest.mark.parametrize(
    ("other", "agrees"),
    [
        ("{# reworded #}" + tiny.CHAT_TEMPLATE, True),
        (IN_PARTS, True),
        (tiny.CHAT_TEMPLATE + " Urgent", False),
        (tiny.CHAT_TEMPLATE.replace("m.content", "m.content | trim"), False),
        ("{{ raise_exception(messages[-1].content) }}", False),
    ],
)
def test_a_processor_s_template_must_word_the_prompts_alike(tmp_path, other, agrees):
    jobs.llama().config.save_pretrained(tmp_path / "base")
    path = tiny.save(tmp_path / "tokenizer", jobs.tokenizer()) / "chat_template.json"
    path.write_text(json.dumps({"chat_template": other}))
    prompts = [PROMPT, PROMPT._replace(user="chest pain\n")]
    if not agrees:
        with pytest.raises(AuditError, match="two chat templates") as refusal:
            Encoder(load_tokenizer(tmp_path)).encode(prompts)
        assert "chest" not in str(refusal.value)
        path.unlink()
    tokens = Encoder(load_tokenizer(tmp_path)).encode(prompts)[0]
    assert tokens.tolist() == Encoder(jobs.tokenizer()).encode(prompts)[0].tolist()
