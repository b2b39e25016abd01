"""Each way that peft saves a LoRA is scored as peft serves it, or refused with advice that is then followed."""

import pytest
import torch
import transformers
from peft import LoftQConfig, LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import config as variants
from peft.tuners.lora.astra import preprocess_astra
from peft.tuners.lora.corda import preprocess_corda
from peft.tuners.lora.loraga import preprocess_loraga

from mfarm_gate.gate.backends.causal import backend
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Job
from tests.support import jobs, tiny

TARGETS = ["q_proj", "v_proj", "down_proj"]
TABLES = ["embed_tokens", "lm_head"]
NEW = [len(jobs.tokenizer()), len(jobs.tokenizer()) + 1]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    experts = tiny.SIZES | {"initializer_range": 0.2, "num_local_experts": 4}
    models = {
        "untied": jobs.llama(attention_bias=True),
        "tied": jobs.llama(tie_word_embeddings=True),
        "experts": tiny.make_model(jobs.tokenizer(), transformers.MixtralConfig, **experts),
    }
    folder = tmp_path_factory.mktemp("bases")
    return {name: tiny.save(folder / name, model.bfloat16(), jobs.tokenizer()) for name, model in models.items()}


@pytest.fixture
def adapter(tmp_path):
    return tmp_path / "adapter"


def trained(model, **options):
    return tiny.nudged(tiny.with_lora(model, **{"r": 4, "target_modules": TARGETS} | options))


def assert_merging_works(model, folder, words=None):
    """The merged model is the trained one, and is scored at a quantization too."""
    words = words or jobs.tokenizer()
    expected = jobs.plain(model, words, jobs.FEW)[0]
    tiny.save(folder, model.merge_and_unload(), words)
    assert jobs.score(folder, "32bit", jobs.FEW)[0]["p_yes"].tolist() == pytest.approx(expected, abs=1e-4)
    jobs.assert_scores_as(folder, jobs.served(folder, "4bit"), "4bit", words)


ALL, FLOATS = ("16bit", "8bit", "4bit"), ("16bit",)
SCORED = {  # the base, the options, and the quantizations
    "ranks and scales": (
        "untied",
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 3}, "lora_dropout": 0.5},
        ALL,
    ),
    "biases and norms": ("untied", {"lora_bias": True, "bias": "all", "modules_to_save": ["norm"]}, ALL),
    "dora": ("untied", {"use_dora": True, "target_modules": TARGETS + TABLES}, ("16bit", "4bit")),
    "some layers": ("untied", {"layers_to_transform": [1], "init_lora_weights": "gaussian"}, ("4bit",)),
    "eva": ("untied", {"init_lora_weights": "eva"}, ("8bit",)),
    "nora": ("untied", {"init_lora_weights": "nora"}, ("4bit",)),
    "pissa": ("untied", {"init_lora_weights": "pissa"}, FLOATS),
    "olora": ("untied", {"init_lora_weights": "olora"}, FLOATS),
    "mica": ("untied", {"init_lora_weights": "mica"}, FLOATS),
    "kasa": ("untied", {"kasa_config": variants.KasaConfig()}, FLOATS),
    "monteclora": ("untied", {"monteclora_config": variants.MontecloraConfig()}, FLOATS),
    "repeated layers": ("untied", {"layer_replication": [(0, 2), (1, 2)]}, ("16bit", "4bit")),
    "tied targets": ("tied", {"target_modules": ["q_proj", "embed_tokens"], "ensure_weight_tying": True}, ("4bit",)),
    "trainable tokens": ("tied", {"trainable_token_indices": [6, 7, 9]}, ("8bit",)),
    "experts": ("experts", {"target_parameters": ["experts.gate_up_proj"], "target_modules": ["q_proj"]}, ALL),
}


@pytest.mark.parametrize("name", SCORED)
def test_an_option_is_scored_as_peft_serves_it(bases, adapter, name):
    base, options, quantizations = SCORED[name]
    trained(jobs.served(bases[base]), **options).save_pretrained(adapter)
    for quantization in quantizations:
        model = PeftModel.from_pretrained(jobs.served(bases[base], quantization), adapter)
        jobs.assert_scores_as(adapter, model, quantization)


def test_dora_at_8bit_is_peft_s_first_pass(bases, adapter):
    """On a CPU, peft's second pass fails."""
    trained(jobs.served(bases["untied"]), use_dora=True).save_pretrained(adapter)
    model = PeftModel.from_pretrained(jobs.served(bases["untied"], "8bit"), adapter)
    [expected], _ = jobs.plain(model, jobs.tokenizer(), jobs.FEW[-1:])
    assert jobs.score(adapter, "8bit", jobs.FEW)[0]["p_plain"].iloc[-1] == pytest.approx(expected, abs=1e-5)


def calibrated(model, start):
    """A LoRA of this initialization, after the pass over data that some need."""
    more = {
        "corda": {"corda_config": variants.CordaConfig()},
        "astra": {"astra_config": variants.AstraConfig()},
        "lora_ga": {"lora_ga_config": variants.LoraGAConfig()},
    }
    config = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=start, **more.get(start, {}))
    tokens = torch.randint(model.config.vocab_size, (1, 200), generator=torch.Generator().manual_seed(0))
    if start in ("corda", "astra"):
        {"corda": preprocess_corda, "astra": preprocess_astra}[start](model, config, lambda: model(tokens))
    if start == "lora_ga":
        preprocess_loraga(model, config, lambda: model(tokens, labels=tokens).loss.backward())
    return get_peft_model(model, config)


@pytest.mark.parametrize(
    ("start", "refused_at"),
    [
        ("pissa", "4bit"),
        ("olora", "8bit"),
        ("pissa_niter_2", "16bit"),
        ("corda", "16bit"),
        ("astra", "16bit"),
        ("lora_ga", "16bit"),
    ],
)
def test_an_initialization_that_changes_the_base_is_scored_once_converted(bases, adapter, tmp_path, start, refused_at):
    model = calibrated(jobs.served(bases["untied"]), start)
    model.save_pretrained(tmp_path / "initial")
    tiny.nudged(model).save_pretrained(adapter)
    with pytest.raises(AuditError, match=f"'{start}'.*path_initial_model_for_weight_conversion"):
        jobs.score(adapter, refused_at)
    expected = jobs.plain(model, jobs.tokenizer(), jobs.FEW)[0]
    model.save_pretrained(adapter, path_initial_model_for_weight_conversion=str(tmp_path / "initial"))
    assert jobs.score(adapter, "16bit", jobs.FEW)[0]["p_yes"].tolist() == pytest.approx(expected, abs=1e-4)
    jobs.assert_scores_as(adapter, PeftModel.from_pretrained(jobs.served(bases["untied"], "4bit"), adapter), "4bit")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"init_lora_weights": "loftq", "loftq_config": LoftQConfig()}, "initialized with 'loftq'"),
        ({"init_lora_weights": "olora"}, "uses 'olora'"),
        ({"kasa_config": variants.KasaConfig()}, "uses 'kasa'"),
        ({"velora_config": variants.VeloraConfig()}, "`velora_config`"),
        ({"monteclora_config": variants.MontecloraConfig()}, "`monteclora_config`"),
        ({"use_bdlora": variants.BdLoraConfig(["down_proj"], ["q_proj", "v_proj"], 2)}, "`use_bdlora`"),
        ({"modules_to_save": ["up_proj"]}, "up_proj.weight itself"),
        ({"target_modules": [], "target_parameters": ["q_proj.weight"]}, "q_proj.weight itself"),
    ],
)
def test_what_cannot_be_quantized_is_scored_once_merged(bases, adapter, tmp_path, options, cause):
    model = trained(jobs.served(bases["untied"]), **options)
    with pytest.raises(AuditError, match=f"{cause}.*merge_and_unload"):
        jobs.score(tiny.save(adapter, model), "4bit")
    assert_merging_works(model, tmp_path / "merged")


@pytest.mark.parametrize("start", ["orthogonal", "mica"])
def test_an_initialization_that_needs_floats_can_be_struck_out(bases, adapter, start):
    model = trained(jobs.served(bases["untied"]), init_lora_weights=start)
    with pytest.raises(AuditError, match="Set `init_lora_weights` to true"):
        jobs.score(tiny.save(adapter, model), "8bit")
    tiny.edit_json(adapter / "adapter_config.json", init_lora_weights=True)
    jobs.assert_scores_as(adapter, model)
    jobs.assert_scores_as(adapter, PeftModel.from_pretrained(jobs.served(bases["untied"], "8bit"), adapter), "8bit")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layer_replication": [[0, 2], [1, 2]]}, "repeats layers"),
        ({"init_lora_weights": "future"}, "initialized with 'future'"),
        ({"arrow_config": {"top_k": 2}}, "Arrow router"),
        ({"use_future": True, "peft_version": "99.0"}, "uses use_future of peft 99.0"),
    ],
)
def test_a_config_is_refused_before_any_quantization_is_scored(bases, adapter, monkeypatch, settings, message):
    trained(jobs.served(bases["untied"])).save_pretrained(adapter)
    tiny.edit_json(adapter / "adapter_config.json", **settings)
    monkeypatch.setattr(jobs, "Job", lambda *_, **__: Job(("16bit", "8bit"), "cpu", require_answers=False))
    monkeypatch.setattr(backend, "load_model", None)
    with pytest.raises(AuditError, match=message):
        jobs.score(adapter)


def with_new_tokens(base, **options):
    words, model = jobs.tokenizer(), jobs.served(base)
    words.add_tokens(["YES", "chest pain"])
    model.resize_token_embeddings(len(words), mean_resizing=False)
    return trained(model, **options), words


@pytest.mark.parametrize(
    ("base", "options", "embeddings"),
    [
        ("tied", {"trainable_token_indices": NEW}, "auto"),
        ("tied", {"trainable_token_indices": NEW}, False),
        ("untied", {"trainable_token_indices": NEW}, "auto"),
        ("untied", {"trainable_token_indices": dict.fromkeys(TABLES, NEW)}, False),
        ("tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, False),
        ("untied", {"modules_to_save": ["lm_head"]}, "auto"),
        ("tied", {"target_modules": ["q_proj", "embed_tokens"]}, "auto"),
        ("untied", {"target_modules": ["q_proj", *TABLES]}, "auto"),
    ],
)
def test_new_tokens_whose_rows_are_all_saved(bases, adapter, base, options, embeddings):
    model, words = with_new_tokens(bases[base], **options)
    model.save_pretrained(adapter, save_embedding_layers=embeddings)
    answers, _ = jobs.score(tiny.save(adapter, words), "16bit")
    jobs.assert_matches(answers, model, words)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("untied", {"trainable_token_indices": NEW}),
        ("tied", {"trainable_token_indices": NEW[1:]}),
        ("tied", {"modules_to_save": ["embed_tokens"]}),
        ("untied", {"modules_to_save": ["lm_head"]}),
    ],
)
def test_new_tokens_are_never_left_to_chance(bases, adapter, base, options):
    model, words = with_new_tokens(bases[base], **options)
    model.save_pretrained(adapter, save_embedding_layers=False)
    with pytest.raises(AuditError, match=r"would be random.*save_embedding_layers=True"):
        jobs.score(tiny.save(adapter, words))
    model.save_pretrained(adapter, save_embedding_layers=True)
    jobs.assert_scores_as(adapter, model, words=words)


def test_peft_saves_no_untargeted_head_beside_a_targeted_embedding(bases, adapter, tmp_path):
    model, words = with_new_tokens(bases["untied"], target_modules=["q_proj", "embed_tokens"])
    model.save_pretrained(adapter, save_embedding_layers=True)
    with pytest.raises(AuditError, match=r"would be random.*merge_and_unload"):
        jobs.score(tiny.save(adapter, words))
    assert_merging_works(model, tmp_path / "merged", words)


def test_a_named_adapter_is_registered_by_its_subfolder(bases, adapter):
    config = LoraConfig(r=4, target_modules=TARGETS)
    model = tiny.nudged(get_peft_model(jobs.served(bases["untied"]), config, adapter_name="triage"))
    with pytest.raises(AuditError, match="register the subfolder"):
        jobs.score(tiny.save(adapter, model))
    jobs.assert_scores_as(adapter / "triage", model)


def test_a_module_that_the_config_promises_and_the_file_lacks(bases, adapter):
    trained(jobs.served(bases["untied"])).save_pretrained(adapter)
    tiny.edit_json(adapter / "adapter_config.json", modules_to_save=["lm_head"])
    with pytest.raises(AuditError, match=r"do not fit its base \(base_model.model.lm_head.weight"):
        jobs.score(adapter)
