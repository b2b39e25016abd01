"""A fetched folder, loaded with no options, answers as the audit did. The printed command serves that folder."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from peft import PeftModel

from mfarm_gate.gate.backends.causal.encode import Encoder
from mfarm_gate.gate.backends.loading import load_tokenizer
from mfarm_gate.gate.candidate.layout import Locator
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.stage import stage
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.deploy.command import serving_commands
from mfarm_gate.gate.deploy.folder import SignedFiles, places, with_rewrites
from mfarm_gate.gate.deploy.rewrites import rewrites, served_quantization
from mfarm_gate.gate.errors import NotApproved
from mfarm_gate.gate.signing.statement import Version
from tests.support import jobs, tiny

PROMPT = jobs.FEW[0]
CHAT = [{"role": "system", "content": PROMPT.system}, {"role": "user", "content": PROMPT.user}]
THINKS = tiny.CHAT_TEMPLATE + "{% if enable_thinking is not defined or enable_thinking %}<think>{% endif %}"


def saved(model=None, **options):
    folder = Path("model").absolute()
    (model or jobs.llama()).save_pretrained(folder, **options)
    jobs.tokenizer().save_pretrained(folder)
    return folder


def adapter(saving=None, **options):
    model = tiny.nudged(tiny.with_lora(hf.AutoModelForCausalLM.from_pretrained(saved()), **options))
    model.save_pretrained("adapter", **saving or {})
    return Path("adapter")


def signed(folder):
    candidate = stage(Locator({}, None).layout(FolderSource(folder)), Path("staged"), approved=True)
    return SignedFiles({place: Path("staged", path) for place, path in places(candidate.files).items()})


def fetched(folder, quantization="16bit"):
    files = signed(folder)
    contents = {place: [path.read_bytes()] for place, path in files.paths.items()}
    for place, content in with_rewrites(contents, rewrites(files.layout, quantization)).items():
        Path("served", place).parent.mkdir(parents=True, exist_ok=True)
        Path("served", place).write_bytes(b"".join(content))
    return Path("served")


def loaded(folder, kind=hf.AutoModelForCausalLM):
    model = kind.from_pretrained(folder)
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path multiplies in bfloat16
    return model


def edit(path, **values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


@pytest.mark.parametrize("place", ["generation_config.json", "config.json"])
def test_it_generates_the_likeliest_word_after_the_audited_penalty(place):
    folder, words = saved(), jobs.tokenizer()
    (folder / "generation_config.json").unlink()
    tokens = words.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    greedy = jobs.llama().generate(**tokens, max_new_tokens=3, repetition_penalty=1.3)
    others = [number for word, number in words.get_vocab().items() if word.lower() not in ("yes", "no")]
    settings = {"do_sample": True, "temperature": 0.9, "num_beams": 4, "suppress_tokens": others}
    edit(folder / place, **settings, repetition_penalty=1.3, eos_token_id=1, presence_penalty=2)
    edit(folder / "config.json", task_specific_params={"text-generation": {"do_sample": True}})
    served = fetched(folder, "32bit")
    assert loaded(served).generate(**tokens, max_new_tokens=3).equal(greedy)
    pipeline = hf.pipeline("text-generation", str(served), device="cpu")
    [reply] = pipeline(CHAT, max_new_tokens=3, return_tensors=True)
    assert reply["generated_token_ids"] == greedy[0].tolist()
    for_vllm = hf.GenerationConfig.from_pretrained(served).to_diff_dict()
    assert (for_vllm["temperature"], for_vllm["eos_token_id"], for_vllm.get("presence_penalty")) == (0, 1, None)


def in_file(name):
    return lambda folder, template: (folder / name).write_text(template)


def in_json(name, form=lambda template: template):
    return lambda folder, template: edit(folder / name, chat_template=form(template))


PLACES = {
    "file": in_file("chat_template.jinja"),
    "named file": in_file("additional_chat_templates/default.jinja"),
    "config": in_json("tokenizer_config.json"),
    "named in config": in_json("tokenizer_config.json", lambda one: [{"name": "default", "template": one}]),
    "processor's": in_json("chat_template.json"),
}
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}<{{ m.role }}> {{ m.content }} {% endfor %}<assistant>"
TEMPLATES = {
    "thinks": THINKS,
    "thinks in a macro": "\n  {% macro end() %}{{ 'pain' if thinking != false }}{% endmacro %}"
    + THINKS
    + "{{ end() }}",
    "reads the date": "{{ strftime_now('%d %b %Y') }}" + tiny.CHAT_TEMPLATE,
    "drops the system prompt": NO_SYSTEM,
    "refuses one": "{{ raise_exception('No') if messages[0].role == 'system' }}{{ bos_token + '' }}" + NO_SYSTEM,
    "takes parts": "{% for m in messages %}{% generation %}{{ m.content[0].text }} {% endgeneration %}{% endfor %}",
}


@pytest.mark.parametrize(
    ("place", "template"), [*((place, "thinks") for place in PLACES), *(("file", one) for one in list(TEMPLATES)[1:])]
)
def test_an_ordinary_request_is_worded_as_it_was_audited(place, template):
    folder = saved()
    (folder / "chat_template.jinja").unlink()
    (folder / "additional_chat_templates").mkdir()
    PLACES[place](folder, TEMPLATES[template])
    served = hf.AutoTokenizer.from_pretrained(fetched(folder))
    audited = Encoder(load_tokenizer(Path("staged")))._text(PROMPT)
    options = {"add_generation_prompt": True, "tokenize": False}
    assert served.apply_chat_template(CHAT, **options) == audited
    assert served.apply_chat_template(CHAT, enable_thinking=True, **options) == audited
    if place == "processor's":
        assert json.loads(Path("served/chat_template.json").read_text())["chat_template"] == served.chat_template


def test_a_template_that_needs_nothing_is_left_as_it_is():
    assert (fetched(saved()) / "chat_template.jinja").read_text() == tiny.CHAT_TEMPLATE


@pytest.mark.parametrize(
    ("stored", "named", "audited", "wanted"),
    [
        (torch.float32, "float32", ["4bit", "16bit"], torch.bfloat16),
        (torch.float16, "float16", ["16bit"], torch.bfloat16),
        (torch.bfloat16, "bfloat16", ["32bit", "8bit"], torch.float32),
        (torch.float16, "bfloat16", ["as-saved"], torch.float16),
    ],
)
def test_it_loads_in_an_audited_precision(stored, named, audited, wanted):
    folder = saved(jobs.llama().to(stored))
    edit(folder / "config.json", dtype=named, torch_dtype=named)
    assert {weight.dtype for weight in loaded(fetched(folder, served_quantization(audited))).parameters()} == {wanted}


def assert_answers_as_audited(folder, model, quantization):
    audited = jobs.score(folder, quantization, jobs.FEW)[0]["p_plain" if quantization == "8bit" else "p_yes"].tolist()
    assert jobs.plain(model, jobs.tokenizer(), jobs.FEW)[0] == pytest.approx(audited, abs=1e-5)


@pytest.mark.parametrize("quantization", ["8bit", "4bit", "4bit-nf4"])
def test_quantized_weights_answer_as_their_cell_did(quantization):
    folder = saved(jobs.llama(attention_bias=True).to(torch.bfloat16), max_shard_size="100KB")
    assert_answers_as_audited(folder, loaded(fetched(folder, quantization)), quantization)


@pytest.mark.parametrize("kind", [hf.Qwen3Config, hf.Phi3Config, hf.Gemma2Config])
def test_other_families_answer_as_they_did_at_4bit(kind):
    options = {"attn_logit_softcapping": 0.5} if kind is hf.Gemma2Config else {}
    folder = saved(tiny.make_model(jobs.tokenizer(), kind, **tiny.SIZES, **options, head_dim=16, initializer_range=0.2))
    assert_answers_as_audited(folder, loaded(fetched(folder, "4bit")), "4bit")


def test_a_multimodal_model_answers_as_it_did_at_4bit():
    text = tiny.SIZES | {"vocab_size": len(jobs.tokenizer()), "head_dim": 16, "initializer_range": 0.2}
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.Gemma3Config(text_config=text, vision_config=vision | {"image_size": 28}, mm_tokens_per_image=1)
    folder = saved(hf.Gemma3ForConditionalGeneration(config))
    assert_answers_as_audited(folder, loaded(fetched(folder, "4bit")), "4bit")


def test_an_adapter_goes_on_its_quantized_base_and_names_no_other():
    folder = adapter()
    served = fetched(folder, "4bit")
    assert_answers_as_audited(folder, PeftModel.from_pretrained(loaded(served / "base"), served / "adapter"), "4bit")
    assert json.loads((served / "adapter/adapter_config.json").read_text())["base_model_name_or_path"] is None


@pytest.mark.parametrize("kind", [hf.BertConfig, hf.RobertaConfig, hf.DistilBertConfig, hf.LlamaConfig])
def test_a_classifier_answers_as_it_did_at_4bit(kind):
    torch.manual_seed(0)
    words = jobs.tokenizer()
    config = kind(
        vocab_size=len(words), id2label={0: "no", 1: "yes"}, pad_token_id=0, initializer_range=0.2, **tiny.SIZES
    )
    folder = saved(hf.AutoModelForSequenceClassification.from_config(config))
    model = loaded(fetched(folder, "4bit"), hf.AutoModelForSequenceClassification)
    p_yes = [model(**words(one.user, return_tensors="pt")).logits.softmax(-1)[0, 1].item() for one in jobs.FEW]
    audited = jobs.score(folder, "4bit", jobs.FEW, backend="classifier")[0]["p_yes"].tolist()
    assert p_yes == pytest.approx(audited, abs=1e-5)
    assert not Path("served/generation_config.json").exists()


def test_a_classifier_s_adapter_brings_its_own_config_to_the_base():
    kind, words = hf.AutoModelForSequenceClassification, jobs.tokenizer()
    labels = {"id2label": {0: "no", 1: "maybe", 2: "yes"}, "pad_token_id": words.convert_tokens_to_ids("?")}
    model = tiny.nudged(tiny.with_lora(kind.from_pretrained(saved(), **labels), task_type="SEQ_CLS"))
    model.save_pretrained("adapter")
    model.config.save_pretrained("adapter")
    Path("adapter/gate-serving.yaml").write_text("format: 1\nanswers: {yes: yes, no: [no, maybe]}\n")
    served = fetched(Path("adapter"), "32bit")
    again = PeftModel.from_pretrained(loaded(served / "base", kind), served / "adapter")
    tokens = words(PROMPT.user, return_tensors="pt")
    assert again(**tokens).logits.allclose(model.eval()(**tokens).logits) and again.config.id2label[2] == "yes"


def test_weights_whose_quantized_form_cannot_be_told_are_refused():
    folder = saved(tiny.make_model(jobs.tokenizer(), hf.GPT2Config, n_embd=16, n_layer=1, n_head=2))
    with pytest.raises(NotApproved, match=r"cannot write transformer\.h\.0"):
        fetched(folder, "4bit")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    shutil.rmtree("staged")
    with pytest.raises(NotApproved, match="not safetensors"):
        fetched(folder, "8bit")


NAME = "-triage, $(touch pwned) 'a=b'"


def commands(folder, usage=None, quantization="16bit"):
    usages = {"ed-triage": usage or Usage("")}
    lines = serving_commands(Version(NAME, 3, "", 0), signed(folder).layout, quantization, usages, Path("/our models"))
    return [shlex.split(line) if line.startswith(("vllm ", "curl ")) else line for line in lines]


def test_the_commands_keep_names_and_prompts_as_text():
    system = 'It\'s `urgent`;\n$HOME \\ "now"\xa0'
    _, _, serve, _, ask = commands(adapter(r=24), Usage(system, 0.2))
    assert serve[:3] == ["vllm", "serve", "/our models/base"] and "--max-lora-rank=32" in serve
    assert json.loads(serve[serve.index("--lora-modules") + 1]) == {"name": NAME, "path": "/our models/adapter"}
    request = json.loads(ask[-1])
    assert (request["model"], request["messages"][0]["content"], request["logprobs"]) == (NAME, system, True)


@pytest.mark.parametrize(
    "options",
    [
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
        {"modules_to_save": ["norm"]},
        {"saving": {"save_embedding_layers": True}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_adapter_that_vllm_would_not_serve_as_audited_gets_no_command_for_it(options):
    lines = commands(adapter(**options))
    assert lines[-1] == f"mfarm_gate.load(\"models:/{NAME}/3\", '16bit')"
    assert not any(isinstance(line, list) for line in lines)


def test_a_model_without_a_template_is_asked_in_plain_text():
    folder = saved()
    (folder / "chat_template.jinja").unlink()
    ask = commands(folder, Usage("You triage."))[-1]
    assert ask[1].endswith("/v1/completions") and json.loads(ask[-1])["prompt"].startswith("You triage.\n\n")
