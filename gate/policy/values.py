"""The values of a policy, as people type them. Each means what its editor meant, or is refused."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from mfarm_gate.gate.errors import suggest
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.terms import ALL_QUANTIZATIONS, STANDARD_BENCHMARKS, STANDARD_TIERS
from mfarm_gate.gate.yamlfile import Name

_TYPED_NUMBER = r"^(\d+[.,]?\d*|\.\d+)\s*(%?)$"
_MOST_DAYS = 36_500


def tidied(text: str) -> str:
    """Undoes a word processor: to YAML its quotes are plain characters, and its no-break spaces are not spaces."""
    text = unicodedata.normalize("NFC", re.sub("[\u00a0\u202f]", " ", text)).strip()
    return re.sub(r"^[“”„\u2018’«]([^“”„\u2018«»]*)[“”\u2018’»]$", r"\1", text).strip()


def spelt_as(words: Iterable[str]) -> BeforeValidator:
    """Takes `High` for `high`, and `4-bit` for `4bit`."""
    standard = {_letters(word): word for word in words}
    return BeforeValidator(lambda word: standard.get(_letters(word), word) if isinstance(word, str) else word)


def valid_alias(word: str) -> str:
    """Gives the word back, or raises if MLflow would refuse it as an alias."""
    if not re.fullmatch(r"[\w-]{1,255}", word, re.ASCII) or re.fullmatch(r"latest|v\d+", word, re.I):
        raise ValueError(f"MLflow refuses the alias '{word}'. Use a plain word, such as 'approved'.")
    return word


def _letters(word: str) -> str:
    return re.sub(r"[\s_–-]", "", word).lower()


def _one_of(kind: str, words: Iterable[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"unknown {kind} '{word}'. {suggest(word, words)}")
        return word

    return AfterValidator(check)


def _number(value: object) -> object:
    typed = re.fullmatch(_TYPED_NUMBER, value) if isinstance(value, str) else None
    if typed is None:
        return value
    digits, percent_sign = typed.groups()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
        raise ValueError(f"'{value}' could be thousands or a fraction. Write it as 1500, or as 1.5.")
    number = Decimal(digits.replace(",", "."))
    return float(number / 100 if percent_sign else number)


def _confidence(value: object, as_number: ValidatorFunctionWrapHandler) -> float | None:
    if str(value).lower() == "none":
        return None
    try:
        confidence: float = as_number(value)
    except ValidationError:
        raise ValueError(f"'confidence' cannot be '{value}'. Write 0.95, or none for no error rate.") from None
    if not 0.5 < confidence < 1:
        raise ValueError(
            f"'confidence' must be over 0.5 and under 1, and is {confidence:g}. For a wrong approval at most "
            "one time in twenty, write 0.95 or 95%."
        )
    return confidence


def _days(value: object) -> int | str:
    if str(value).lower() == "never":
        return "never"
    with suppress(ValidationError):
        if 1 <= (days := TypeAdapter(int).validate_python(value)) <= _MOST_DAYS:
            return days
    raise ValueError(f"'approval_days' must be a whole number from 1 to {_MOST_DAYS}, such as 90, or never.")


def _day(value: object) -> object:
    if isinstance(value, date):
        return value
    with suppress(ValueError):
        if re.fullmatch(r"2\d{3}-\d\d-\d\d", str(value)):
            return date.fromisoformat(str(value))
    raise ValueError(f"'{value}' is not a date in the form year-month-day. Write it as 2030-03-31.")


def _digest(text: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", text):
        raise ValueError("this is not a digest. Copy the whole 'sha256:…' line that `build` prints.")
    return text


def _one_model(text: str) -> str:
    if not re.fullmatch(r"[^/:*]+|models:/[^/:]+/[1-9]\d*", text):
        raise ValueError(f"'{text}' is not one model. Write its name in MLflow, or models:/NAME/3 for one version.")
    return text


def _one_version(text: str) -> str:
    if not re.fullmatch(r"models:/[^/:]+/[1-9]\d*", text):
        raise ValueError(f"'{text}' is not one version. Write it with its model's name, as models:/triage/3.")
    return text


def _suggesting(words: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "examples": list(words)})


Number = Annotated[
    float,
    BeforeValidator(_number),
    WithJsonSchema({"type": ["number", "string"], "pattern": rf"{_TYPED_NUMBER}|^[\d.]+[eE]-?\d+$"}),
]
Confidence = Annotated[
    Number | None,
    WrapValidator(_confidence),
    WithJsonSchema({"type": ["number", "string"], "pattern": rf"{_TYPED_NUMBER}|^none$"}),
]
Days = Annotated[
    int | Literal["never"],
    PlainValidator(_days),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1, "maximum": _MOST_DAYS}, {"const": "never"}]}),
]
Word = Annotated[str, Field(min_length=1, max_length=100)]  # names a group or an attribute
Day = Annotated[date, BeforeValidator(_day)]
Digest = Annotated[str, AfterValidator(_digest)]
Alias = Annotated[str, AfterValidator(valid_alias)]
OneModel = Annotated[str, AfterValidator(_one_model)]
OneVersion = Annotated[str, AfterValidator(_one_version)]
BenchmarkName = Annotated[Name, _suggesting(STANDARD_BENCHMARKS)]
Tier = Annotated[Name, spelt_as(STANDARD_TIERS), _suggesting(STANDARD_TIERS)]
Quantization = Annotated[
    str,
    spelt_as(ALL_QUANTIZATIONS),
    _one_of("quantization", ALL_QUANTIZATIONS),
    WithJsonSchema({"enum": list(ALL_QUANTIZATIONS)}),
]
MetricName = Annotated[
    str,
    spelt_as(METRICS),
    _one_of("metric", METRICS),
    WithJsonSchema({"enum": list(METRICS), "enumDescriptions": [metric.words for metric in METRICS.values()]}),
]
