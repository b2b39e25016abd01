"""Checks the settings with which servers turn a model's probabilities into its answer.

An audit reads the likeliest first word, after the model's own `repetition_penalty`. A setting that would make a server
give another word is refused.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from mfarm_gate.gate.candidate.layout import Layout, read_mlmodel
from mfarm_gate.gate.candidate.parts import CONFIG, Folder
from mfarm_gate.gate.candidate.usage import read_serving_file
from mfarm_gate.gate.errors import AuditError

GENERATION, INFERENCE = "generation_config.json", "inference_config.txt"
_SPACES = " \t\r\n▁ĠĊĉč"  # as SentencePiece and byte-level vocabularies write them too
# Each of these can change the first word, unless it is unset or has this value.
_NEUTRAL: dict[str, object] = {
    "sequence_bias": None, "force_words_ids": None, "constraints": None, "prefix": None, "token_healing": False,
    "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "guidance_scale": 1,
    "watermarking_config": None, "num_beams": 1, "num_beam_groups": 1, "penalty_alpha": 0, "dola_layers": None,
    "assistant_ensemble_weight": None, "truncation": False, "handle_long_generation": None,
}  # fmt: skip
# These are certain to act on the answer. Of the rest it cannot be told without generating.
_CERTAIN = {"sequence_bias", "force_words_ids", "constraints", "prefix"}
# These ban or force tokens, which matters only for the tokens of yes and no.
_TOKEN_LISTS = {
    "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "forced_bos_token_id", "forced_eos_token_id",
}  # fmt: skip
# These decide where an answer ends, how it is returned, or how fast; or they only narrow sampling to the likeliest.
# A few do act on the first word when they meet another: see `_pair_problems`.
_HARMLESS = {
    "max_length", "max_new_tokens", "max_tokens", "min_length", "min_new_tokens", "max_time", "early_stopping",
    "length_penalty", "exponential_decay_length_penalty", "stop", "stop_strings", "stop_sequence",
    "bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "padding", "padding_side",
    "return_full_text", "return_text", "return_tensors", "return_type", "return_dict_in_generate", "output_scores",
    "output_logits", "output_attentions", "output_hidden_states", "num_return_sequences", "n", "stream",
    "clean_up_tokenization_spaces", "skip_special_tokens", "include_prompt", "collapse_whitespace",
    "use_cache", "cache_implementation", "batch_size", "num_workers", "low_memory", "disable_compile",
    "renormalize_logits", "remove_invalid_values", "diversity_penalty", "transformers_version", "_from_model_config",
    "cache_config", "max_cache_len", "compile_config", "continuous_batching_config", "prefill_chunk_size", "use_mtp",
    "is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold",
    "assistant_early_exit", "assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens",
    "max_matching_ngram_size", "speculation_type",
    "do_sample", "temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff",
}  # fmt: skip
_AnswerTokens = Callable[[], set[int] | None]  # finds the answers' ids, or None if they cannot be told


@dataclass(frozen=True)
class GenerationSettings:
    """The generation settings in one place."""

    place: str  # as a message names it
    values: Mapping[str, Any]
    is_call: bool = False  # MLflow passes them to the pipeline, where any key acts. In a config, an unknown key is idle
    is_signed: bool = True  # False where an approval may lack the file's digest, so that it can have come later


@dataclass(frozen=True)
class ServingProblem:
    """A way in which a server would, or might, not answer as the audit did."""

    message: str
    ends_approval: bool  # False where it is only a doubt, which stops a new approval but not an earlier one


@dataclass(frozen=True)
class _PlacedSetting:
    """One setting, and the place that sets it."""

    settings: GenerationSettings
    name: str
    value: object


def generation_problems(layout: Layout) -> Iterator[ServingProblem]:
    """Finds each setting with which a server would, or might, give another first word than the audit reads."""
    return _problems(_all_settings(layout), cache(lambda: _answer_tokens(layout)))


def names_tokens(layout: Layout) -> bool:
    """Tells if a setting acts on certain tokens, so that it is harmless only for the answers that it was checked on."""
    all_settings = _all_settings(layout)
    return list(_problems(all_settings, lambda: None)) != list(_problems(all_settings, set))


def samples(layout: Layout) -> bool | None:
    """Tells whether the last setting asks for an answer drawn at random. None if no setting says."""
    chosen = [one.values["do_sample"] for one in _all_settings(layout) if one.values.get("do_sample") is not None]
    return bool(chosen[-1]) if chosen else None


def own_generation_settings(base: Folder) -> GenerationSettings:
    """Reads the settings with which transformers loads a model."""
    if GENERATION in base.names():
        return GenerationSettings(f"{GENERATION} in {base}", base.json(GENERATION))
    config = base.json(CONFIG)
    outer = {name: value for name, value in config.items() if value is not None}  # a null hides no inner value
    return GenerationSettings(f"{CONFIG} in {base}", _mapping(config.get("text_config")) | outer)


def _all_settings(layout: Layout) -> list[GenerationSettings]:
    """Gathers the model's own settings, and then those that a pipeline and MLflow lay over them."""
    base, config = layout.base, layout.base.json(CONFIG)
    found = [own_generation_settings(base)]
    for_task = _mapping(_mapping(config.get("task_specific_params")).get("text-generation"))
    found.append(GenerationSettings(f"{CONFIG} in {base}", {"prefix": config.get("prefix")} | for_task))
    if layout.mlmodel:
        found += _mlflow_settings(layout.mlmodel)
    return found


def _mlflow_settings(top: Folder) -> list[GenerationSettings]:
    logged = read_mlmodel(top)
    model_config = _mapping(logged["flavors"].get("python_function", {}).get("config"))
    found = [GenerationSettings(f"The `model_config` of {top}", model_config, is_call=True)]
    components = top.inner("components")
    if INFERENCE in components.names():
        values = components.json(INFERENCE)
        found.append(GenerationSettings(f"{INFERENCE} in {components}", values, is_call=True, is_signed=False))
    return [*found, GenerationSettings(f"The signature of {top}", _parameter_defaults(logged), is_call=True)]


def _parameter_defaults(logged: dict[str, Any]) -> dict[str, Any]:
    """Reads the signature's defaults, which MLflow passes whenever a request leaves them out."""
    try:
        parameters = json.loads(_mapping(logged.get("signature")).get("params") or "[]")
        return {parameter["name"]: parameter.get("default") for parameter in parameters}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise AuditError("The signature in the candidate's MLmodel cannot be read. Log the model again.") from None


def _answer_tokens(layout: Layout) -> set[int] | None:
    """Finds the ids of the answers in tokenizer.json, as the host may lack transformers. None if that cannot tell."""
    words = {word for usage in read_serving_file(layout.serving).usages for word in (*usage.words.yes, *usage.words.no)}
    if not all(word.isascii() for word in words):  # a byte-level vocabulary spells those in its own way
        return None
    for folder in reversed(layout.tokenizers):
        if "tokenizer.json" in folder.names():
            content = folder.json("tokenizer.json")
            try:
                vocabulary = content["model"]["vocab"]
                if isinstance(vocabulary, list):  # Unigram lists each piece with its score
                    vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
                vocabulary |= {token["content"]: token["id"] for token in content.get("added_tokens", ())}
                return {number for token, number in vocabulary.items() if token.strip(_SPACES).lower() in words}
            except (KeyError, TypeError, ValueError, AttributeError):
                return None
    return None


def _problems(all_settings: list[GenerationSettings], answer_tokens: _AnswerTokens) -> Iterator[ServingProblem]:
    """Checks the model's own settings, and then those that a server lays over them."""
    own = all_settings[0]
    in_force = dict(own.values)
    for settings in all_settings:
        in_force |= {name: value for name, value in settings.values.items() if value is not None}
        for name, value in settings.values.items():
            if _is_unset(value):
                continue
            if name == "repetition_penalty":
                yield from _penalty_problems(settings, own)
            elif name == "max_length" and settings.is_call:
                yield _cutting_problem(settings)
            elif name in _TOKEN_LISTS:
                answers = answer_tokens()
                if answers is None or answers & set(_numbers_in(value)):
                    yield _problem(settings, name, is_certain=answers is not None)
            elif name in _NEUTRAL:
                if value != _NEUTRAL[name]:
                    yield _problem(settings, name, is_certain=name in _CERTAIN)
            elif settings.is_call and name not in _HARMLESS and value is not False:
                yield _problem(settings, name, is_certain=False)
        if in_force.get("do_sample") is not False:  # a pipeline samples unless it is told not to
            yield from _sampling_problems(replace(settings, values=in_force))
    yield from _pair_problems(all_settings, answer_tokens)


def _pair_problems(all_settings: list[GenerationSettings], answer_tokens: _AnswerTokens) -> Iterator[ServingProblem]:
    """Finds two settings that change the first word only together. Any two places count, as servers merge them."""
    entries = [
        _PlacedSetting(settings, name, value)
        for settings in all_settings
        for name, value in settings.values.items()
        if (name in _HARMLESS or name in _TOKEN_LISTS) and not _is_unset(value)
    ]
    for one, other in product(entries, entries):
        if _weighs_the_end(one) and other.name == "eos_token_id":
            answers = answer_tokens()
            if answers is None or answers & set(_numbers_in(other.value)):
                yield _pair_problem(one, other, is_certain=answers is not None)
        elif one.name == "forced_eos_token_id" and other.name in ("max_new_tokens", "max_tokens") and other.value == 1:
            yield _pair_problem(one, other, is_certain=True)  # the forced last word is also the first
        elif one.name == "prefill_chunk_size" and (other.name, other.value) == ("cache_implementation", "quantized"):
            yield _pair_problem(one, other, is_certain=False)  # the prompt is then read through the rounded cache


def _weighs_the_end(entry: _PlacedSetting) -> bool:
    """Tells if a setting bans or favours the tokens of `eos_token_id` as the first word."""
    number = next(_numbers_in(entry.value), 0)
    if entry.name == "exponential_decay_length_penalty":
        return number < 0  # it starts after that many words
    return entry.name in ("min_new_tokens", "min_length") and number > 0


def _pair_problem(one: _PlacedSetting, other: _PlacedSetting, is_certain: bool) -> ServingProblem:
    where = "" if other.settings is one.settings else f" ({other.settings.place})"
    return ServingProblem(
        f"{one.settings.place} sets `{one.name}`. Together with `{other.name}`{where}, a server "
        f"{'would' if is_certain else 'could'} then give other answers than the audit reads. "
        f"Remove `{one.name}`, and register the model again.",
        ends_approval=is_certain or not (one.settings.is_signed and other.settings.is_signed),
    )


def _penalty_problems(settings: GenerationSettings, own: GenerationSettings) -> Iterator[ServingProblem]:
    penalty = settings.values["repetition_penalty"]
    if not isinstance(penalty, int | float) or penalty <= 0:
        yield _problem(settings, "repetition_penalty", is_certain=True)
    elif penalty != (own.values.get("repetition_penalty") or 1):
        yield ServingProblem(
            f"{settings.place} sets a `repetition_penalty` of its own, which can change the answer and which only "
            "some servers apply. Move it to the model's generation_config.json, where it is audited.",
            ends_approval=not settings.is_signed,
        )


def _cutting_problem(settings: GenerationSettings) -> ServingProblem:
    return ServingProblem(
        f"{settings.place} sets `max_length`, to which MLflow cuts a longer prompt, so a server could answer on part "
        "of a case. Use `max_new_tokens` in its place, and register the model again.",
        ends_approval=not settings.is_signed,
    )


def _sampling_problems(settings: GenerationSettings) -> Iterator[ServingProblem]:
    """Finds a temperature over 1, which flattens the answer, and a `typical_p`, which can drop the likeliest word."""
    temperature, typical = settings.values.get("temperature"), settings.values.get("typical_p")
    if isinstance(temperature, int | float) and temperature > 1:
        yield _problem(settings, "temperature", is_certain=False)
    if isinstance(typical, int | float) and typical < 1:
        yield _problem(settings, "typical_p", is_certain=False)


def _problem(settings: GenerationSettings, name: str, is_certain: bool) -> ServingProblem:
    return ServingProblem(
        f"{settings.place} sets `{str(name)[:60]}`, with which a server {'would' if is_certain else 'could'} give "
        "other answers than the audit reads. Remove that setting, and register the model again.",
        ends_approval=is_certain or not settings.is_signed,
    )


def _is_unset(value: object) -> bool:
    return value is None or value in ("", [], {})


def _numbers_in(value: object) -> Iterator[float]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers_in(item)
    elif isinstance(value, int | float):
        yield value


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
