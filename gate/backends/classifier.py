"""The back end for sequence classifiers, such as a clinical BERT. It reads their labels as yes and no."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.attention import sdpa_kernel
from transformers import AutoModelForSequenceClassification

from mfarm_gate.gate.backends import Backend, adapter, arithmetic, int8, loading, prompt_too_long, unknown_levels
from mfarm_gate.gate.backends.products import Products, fastest_on_cpu, multiplying
from mfarm_gate.gate.backends.quantization import (
    COMPRESSED,
    loading_options,
    prepare_for_adapter,
    require_loadable,
    rounds_activations,
    speed_up,
)
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.scoring.shards import NO_MASS, Answer, Shard, ShardResult, rows_of
from mfarm_gate.gate.scoring.sweep import Advance, Setting
from mfarm_gate.gate.scoring.words import Level, Words, normalized

Inputs = dict[str, list[int]]  # one prompt's, as its tokenizer gives them
_BATCH_TOKENS = 8192
_HEADS = ("classifier", "score")  # as transformers names them
_READ_THE_FIRST_TOKEN = ("bert", "roberta", "xlm-roberta")
_INHERITED_SETTINGS = ("quantization_config", "auto_map", "transformers_weights")


class Classification(NamedTuple):
    """A classifier's answer to one prompt."""

    p_yes: float  # given that the label is a yes or a no
    said: Level  # of its likeliest label


@dataclass(frozen=True)
class Classifier:
    """A loaded classifier."""

    model: Any
    takes_batches: bool  # false where a prompt's answer would depend on the others in its pass
    products: Products = Products.PLAIN
    skips_tokens: bool = False  # that its head never reads. Not where they decide how the others are rounded

    def ask(self, inputs: Sequence[Inputs], words: Words) -> list[Classification]:
        """Returns each prompt's answer."""
        loading.require_vocabulary(self.model, (one["input_ids"] for one in inputs))
        levels = levels_of_labels(self.model.config, words)
        answers: dict[int, Classification] = {}
        for rows in self._batches(inputs):
            logits = self.logits([inputs[row] for row in rows])
            answers.update(zip(rows, _classify(logits, levels, words), strict=True))
        return [answers[row] for row in range(len(inputs))]

    def _batches(self, inputs: Sequence[Inputs]) -> Iterator[list[int]]:
        """Puts only prompts of one length together, so that none is padded."""
        by_length = defaultdict(list)
        for row, one in enumerate(inputs):
            by_length[len(one["input_ids"])].append(row)
        for length, rows in by_length.items():
            size = max(1, _BATCH_TOKENS // length) if self.takes_batches else 1
            for start in range(0, len(rows), size):
                yield rows[start : start + size]

    @torch.inference_mode()
    def logits(self, batch: list[Inputs]) -> torch.Tensor:
        """Makes one pass over prompts of one length."""
        tensors = {name: torch.tensor([one[name] for one in batch], device=self.model.device) for name in batch[0]}
        with (
            sdpa_kernel(arithmetic.KERNELS),
            arithmetic.repeated_heads(self.model),
            multiplying(arithmetic.layers_of(self.model), self.products),
            int8.in_packs(len(batch)),
            first_token_only(self.model) if self.skips_tokens else nullcontext(),
        ):
            logits: torch.Tensor = self.model(**tensors).logits.double().cpu()
        if not logits.isfinite().all():
            raise AuditError("The classifier's output is not a number. Check its weights for NaN or overflow.")
        return logits


@contextmanager
def first_token_only(model: Any) -> Iterator[None]:
    """Leaves out three quarters of a BERT's last layer: after its attention, the head needs only the first token."""
    config = model.config
    if config.model_type not in _READ_THE_FIRST_TOKEN or config.chunk_size_feed_forward or loading.allows_own_code():
        yield
        return
    after_attention = model.base_model.encoder.layer[-1].attention.output
    with after_attention.register_forward_pre_hook(lambda _, inputs: tuple(x[:, :1].contiguous() for x in inputs)):
        yield


def _with_a_no(logits: torch.Tensor, sides: Sequence[Level]) -> tuple[torch.Tensor, Sequence[Level]]:
    """Gives a lone output, which is the log-odds of yes, its other side."""
    return (torch.cat([torch.zeros_like(logits), logits], 1), ["no", "yes"]) if len(sides) == 1 else (logits, sides)


def yes_and_no(logits: torch.Tensor, sides: Sequence[Level]) -> torch.Tensor:
    """Returns each row's log-probabilities of a yes and of a no."""
    logits, sides = _with_a_no(logits, sides)
    log_probs = logits.log_softmax(-1)
    return torch.stack([log_probs[:, [side == wanted for side in sides]].logsumexp(-1) for wanted in ("yes", "no")], 1)


def _classify(logits: torch.Tensor, levels: Sequence[Level], words: Words) -> list[Classification]:
    logits, levels = _with_a_no(logits, levels)
    yes, no = yes_and_no(logits, [words.side_of(level) for level in levels]).T
    likeliest = logits.argmax(-1).tolist()
    return [Classification(p, levels[label]) for p, label in zip((yes - no).sigmoid().tolist(), likeliest, strict=True)]


def levels_of_labels(config: Any, words: Words) -> list[Level]:
    """Classes each label, by its name or else as `LABEL_` and its number. It never guesses what `LABEL_1` means."""
    numbered = [f"label_{number}" for number in range(config.num_labels)]
    names = [normalized(str(config.id2label[number])) for number in range(config.num_labels)]
    levels = [
        words.level_of(name if name in (*words.yes, *words.no) else number)
        for name, number in zip(names, numbered, strict=True)
    ]
    sides = [words.side_of(level) for level in levels]
    if words.ordered and set(sides) != {"yes", "no"}:
        raise unknown_levels("The classifier's labels", list(map(str, config.id2label.values())))
    if sides == ["yes"]:
        return levels
    if len(sides) == 1:
        raise AuditError(
            "The classifier has one output, which must stand for yes. If it does, register a gate-serving.yaml with "
            f"`answers: {{yes: {names[0][:40]}, no: none}}` beside the weights."
        )
    is_unexplained = any(side == "neither" and name in numbered for name, side in zip(names, sides, strict=True))
    if is_unexplained or not {"yes", "no"} <= set(sides):
        shown = ", ".join(str(name)[:40] for name in list(config.id2label.values())[:20])
        raise AuditError(
            f"The classifier's labels are {shown}. Say of each whether it is a yes or a no, in a gate-serving.yaml "
            "beside the weights, as in `answers: {yes: [LABEL_1], no: [LABEL_0]}`."
        )
    return levels


def tokenize(tokenizer: Any, config: Any, prompts: Sequence[Prompt]) -> list[Inputs]:
    """Tokenizes each prompt's case alone, as a classifier takes no system prompt. It never truncates."""
    positions = getattr(config, "max_position_embeddings", None) or 0  # XLNet's -1 means no limit
    limit = positions if positions > 0 else tokenizer.model_max_length
    if "roberta" in config.model_type:  # its positions start after the pad token's number
        limit -= config.pad_token_id + 1
    encoded = tokenizer([prompt.user for prompt in prompts], truncation=False, padding=False)
    for prompt, tokens in zip(prompts, encoded["input_ids"], strict=True):
        if len(tokens) > limit:
            raise prompt_too_long(prompt, len(tokens), limit)
    return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]


class ClassifierScorer:
    """Scores shards with a sequence classifier, which it holds at one quantization at a time."""

    def __init__(
        self, candidate: Path, prompts: Sequence[Prompt], device: str, require_answers: bool, words: Words
    ) -> None:
        loading.silence_libraries()
        self._candidate, self._prompts, self._words = candidate, prompts, words
        self._device = arithmetic.choose_device(device)
        self._device_name = arithmetic.device_name(self._device)
        self._config = _load_config(candidate)
        self._loaded: dict[str, Classifier] = {}

    def setting(self, quantization: str) -> Setting:
        require_loadable(self._candidate, quantization)
        levels_of_labels(self._config, self._words)
        return Setting(quantization, self._device, "float32", loading.library_versions(quantization))

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        for shard in shards:
            started = time.perf_counter()
            classifier = self._load(quantization)
            load_seconds = time.perf_counter() - started
            alone = Classifier(classifier.model, takes_batches=False)
            rows = rows_of(shard)
            inputs = self._encode(rows)
            answers = []
            for row, one, answer in zip(rows, inputs, classifier.ask(inputs, self._words), strict=True):
                plain = alone.ask([one], self._words)[0].p_yes if self._prompts[row].probe else None
                answers.append(Answer(answer.p_yes, NO_MASS, plain, len(one["input_ids"]), answer.said))
            method = "classifier" if classifier.takes_batches else "single"
            result = ShardResult(
                answers, self._device_name, method, "the case alone", load_seconds, arithmetic=classifier.products
            )
            yield shard, result

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        model = loading.build_empty(AutoModelForSequenceClassification, self._config)
        in_layers = sum(module.weight.numel() for module in model.modules() if isinstance(module, torch.nn.Linear))
        tokens = sum(len(one["input_ids"]) for shard in shards for case in shard for one in self._encode(case))
        rate = arithmetic.scoring_rate(
            self._config.get_text_config().hidden_size, self._device, quantization, may_round=False
        )
        seconds = 2 * in_layers * tokens / rate + arithmetic.loading_seconds(model, self._device) if tokens else 0
        return Estimate(quantization, self._device_name, 1, 0, tokens, tokens, 4 * model.num_parameters(), seconds)

    def _load(self, quantization: str) -> Classifier:
        if quantization not in self._loaded:
            self._loaded.clear()
            arithmetic.free_memory()
            model, _ = load_parts(self._candidate, quantization, self._device)
            rounds = rounds_activations(self._candidate) or quantization == "8bit"
            products = Products.PLAIN
            if self._device == "cpu" and not rounds:
                products = fastest_on_cpu(arithmetic.layers_of(model))
            # Without a pad token, a classifier that is built on a causal model refuses a batch.
            has_pad_token = model.config.get_text_config().pad_token_id is not None
            takes_batches = has_pad_token and (not rounds or _rounds_each_alone(model, self._encode([0])[0]))
            skips_tokens = not rounds and _needs_first_token_only(model, self._encode([0])[0])
            self._loaded[quantization] = Classifier(model, takes_batches, products, skips_tokens)
        return self._loaded[quantization]

    def _encode(self, rows: Sequence[int]) -> list[Inputs]:
        return tokenize(self._tokenizer, self._config, [self._prompts[row] for row in rows])

    @cached_property
    def _tokenizer(self) -> Any:
        return loading.load_tokenizer(self._candidate)


@dataclass(frozen=True)
class ClassifierPredictor:
    """A loaded classifier that answers one prompt at a time."""

    tokenizer: Any
    classifier: Classifier

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Level]:
        inputs = tokenize(self.tokenizer, self.classifier.model.config, [prompt])
        [answer] = self.classifier.ask(inputs, words)
        return answer.p_yes, math.nan, answer.said


def load_predictor(candidate: Path, quantization: str, device: str, tasks: Sequence[Words]) -> ClassifierPredictor:
    model, _ = load_parts(candidate, quantization, arithmetic.choose_device(device))
    return ClassifierPredictor(loading.load_tokenizer(candidate), Classifier(model, takes_batches=False))


def _rounds_each_alone(model: Any, prompt: Inputs) -> bool:
    """Tells if LLM.int8 can round each prompt of a batch as if it were alone, so that no group's length matters."""
    if not int8.takes_packs(model):
        return False
    loading.require_vocabulary(model, [prompt["input_ids"]])
    try:
        # Not as many as it has tokens, so that a model that puts the tokens first shows it.
        Classifier(model, takes_batches=True).logits([prompt] * (3 if len(prompt["input_ids"]) == 2 else 2))
    except int8.PacksUnknown:
        return False
    return True


def _needs_first_token_only(model: Any, prompt: Inputs) -> bool:
    """Tells if `first_token_only` gives the plain answer."""
    loading.require_vocabulary(model, [prompt["input_ids"]])
    plain, short = (Classifier(model, False, skips_tokens=skips).logits([prompt]) for skips in (False, True))
    return torch.allclose(plain, short, rtol=0, atol=1e-5)


def load_parts(candidate: Path, quantization: str, device: str, trainable: bool = False) -> tuple[Any, Any]:
    """Loads the model, and returns it with peft's wrapper, or with None if it has no adapter.

    Its weights keep the cell's precision, and are multiplied in float32.
    """
    folder, wrapper = candidate / "adapter", None
    loading.require_only_tensors(candidate)
    form = require_loadable(candidate, quantization)
    with loading.without_hub_code(), loading.explaining_failure(candidate):
        shapes = adapter.read_shapes(folder)
        model = _load_base(candidate, shapes, quantization, form, device, trainable)
        prepare_for_adapter(model, form, torch.float32)
        arithmetic.restore_constants(model)
        # An adapter may change the base's weights, or replace whole layers, in float32.
        is_adapted = bool(shapes) or trainable
        narrow = arithmetic.layers_of(model) if device == "cuda" and quantization == "16bit" and not is_adapted else []
        arithmetic.widen(model, except_in=narrow)
        for layer in narrow:
            arithmetic.widen_while_running(layer)
        if folder.is_dir():
            vocabulary = len(model.get_input_embeddings().weight)
            wrapper = adapter.wrap(model, folder, shapes, trainable=trainable, is_classifier=True)
            adapter.fill(wrapper, folder, shapes, trainable=trainable)
            adapter.require_new_tokens_filled(model, vocabulary)
        speed_up(model, form, device, torch.float32)
        if form == "8bit" and device == "cuda":
            int8.expose_overflow(model)
    return model.eval(), wrapper


def _load_base(
    candidate: Path, shapes: adapter.Shapes, quantization: str, form: str, device: str, trainable: bool
) -> Any:
    """Loads the base weights, and refuses a model that would be partly random even with its adapter."""
    config = _load_config(candidate)
    replaced = {name for name in adapter.saved_tensors(shapes) if "lora_" not in name}  # it has whole copies
    # peft cannot write a trained head over a quantized one.
    skipped = [*sorted({name.rpartition(".")[0] for name in replaced}), *_HEADS] if replaced or trainable else None
    if skipped and (saved := getattr(config, "quantization_config", None)):
        key = "ignore" if saved.get("quant_method") == COMPRESSED else "llm_int8_skip_modules"
        saved[key] = [*(saved.get(key) or ()), *skipped]
    text_config = config.get_text_config()
    pad_token = getattr(text_config, "pad_token_id", None)
    if pad_token is not None and pad_token >= text_config.vocab_size:  # the adapter's, which the base has no row for
        text_config.pad_token_id = None
    model, report = AutoModelForSequenceClassification.from_pretrained(
        candidate / "base",
        config=config,
        dtype=torch.bfloat16 if quantization == "16bit" else torch.float32,
        device_map=device,
        ignore_mismatched_sizes=True,  # they count as missing below
        **loading_options(quantization, form, torch.float32, skipped),
        **loading.weights_options(),
    )
    model.config.get_text_config().pad_token_id = pad_token
    missing = sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])} - replaced)
    # A base that an adapter made a classifier of still holds the head of its pretraining.
    unexpected = sorted(key for key in report["unexpected_keys"] if not shapes or ".base_layer." in key)
    if shapes and missing and not unexpected:
        raise AuditError(
            f"The base and the adapter both lack {some(missing)}, which would be random. Train the adapter with "
            '`task_type="SEQ_CLS"` and any other new layer in `modules_to_save`; or, in the program that trains it, '
            "merge it with `merge_and_unload()`, and register the full weights."
        )
    loading.require_whole(missing, unexpected)
    return model


def _load_config(candidate: Path) -> Any:
    """Loads the config that is beside the adapter, or else the base's, with as many labels as the adapter's head."""
    config = loading.read_config(candidate)
    with loading.explaining_failure(candidate):
        if (candidate / "adapter/config.json").exists():
            config = _adapter_config(candidate, config)
        shapes = adapter.saved_tensors(adapter.read_shapes(candidate / "adapter"))
    for head in (*_HEADS, "classifier.out_proj"):
        if shape := shapes.get(f"{head}.weight"):
            config.num_labels = shape[0]  # another number also resets the labels' names
    # With one output, `multi_label_classification` is how transformers trains the log-odds of yes.
    has_several_labels = config.problem_type == "multi_label_classification" and config.num_labels > 1
    if has_several_labels or config.problem_type == "regression":
        raise AuditError(
            f"The classifier's `problem_type` is {config.problem_type}, so its outputs are not the chances of one "
            "answer. Register one that chooses a single label, or score it elsewhere and use `mfarm-gate check`."
        )
    return config


def _adapter_config(candidate: Path, base: Any) -> Any:
    own, inherited = (json.loads((candidate / part / "config.json").read_bytes()) for part in ("adapter", "base"))
    if own.get("model_type") != base.model_type:
        raise AuditError(
            f"The config.json beside the adapter is not of a {base.model_type} model, as its base is. Save the "
            "trained model's own with `model.config.save_pretrained`, or check `base_model_name_or_path`."
        )
    settings = {name: value for name, value in own.items() if name not in _INHERITED_SETTINGS}
    settings |= {name: inherited[name] for name in _INHERITED_SETTINGS if name in inherited}
    config = type(base).from_dict(settings, **loading.BUILT_IN_KERNELS)
    config.get_text_config().vocab_size = base.get_text_config().vocab_size  # the adapter's tensors add any tokens
    return config


BACKEND = Backend(make_scorer=ClassifierScorer, load_predictor=load_predictor)
