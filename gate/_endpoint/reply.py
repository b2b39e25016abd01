"""What a server said to one prompt, parsed from a chat completion."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

Listed = list[tuple[str, float]]  # tokens, each with its probability
_SPACE_AND_MARKUP = ' \t\r\n▁ĠĊ*`"“”#'  # some servers show a tokenizer's own signs for a space and a line break


class Chosen(NamedTuple):
    """The token that a list of probabilities says was written, and its probability if that is given."""

    token: str
    probability: float | None


@dataclass(frozen=True)
class Reply:
    """A reply. Its probabilities are those of the first token that is not space or markup, and are not yet checked."""

    text: str
    first_tokens: Listed  # the likeliest
    chosen: Chosen | None = None
    finish_reason: str | None = None
    has_reasoning: bool = False
    model: str = ""
    prompt_tokens: int = 0  # 0 if the server does not count them
    is_prompt_cut: bool = False  # by the server's own account


class _Token(BaseModel):
    token: str
    logprob: float | None  # JSON has no minus infinity, so some servers write null


class _Position(BaseModel):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None  # some hosts give reasoning and text as parts
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    message: _Message = _Message()
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    truncated: bool | None = None


def parse_reply(content: bytes) -> Reply:
    """Parses a response's body. Raises pydantic's `ValidationError` unless it is a chat completion."""
    completion = _Completion.model_validate_json(content)
    choice = completion.choices[0]
    message = choice.message
    positions = (choice.logprobs.content if choice.logprobs else None) or [_Position()]
    first = next((one for one in positions if one.token is None or bare(one.token)), positions[0])
    chosen = None
    if first.token is not None:
        chosen = Chosen(first.token, None if first.logprob is None else _probability(first.logprob))
    parts = message.content if isinstance(message.content, list) else [_Part(type="text", text=message.content or "")]
    has_thoughts = any(part.type in ("thinking", "reasoning") for part in parts)
    return Reply(
        text="" if message.refusal else "".join(part.text for part in parts if part.type == "text"),
        first_tokens=[(one.token, _probability(one.logprob)) for one in first.top_logprobs or ()],
        chosen=chosen,
        finish_reason=choice.finish_reason,
        has_reasoning=has_thoughts or bool(message.reasoning or message.reasoning_content),
        model=(completion.model or "")[:300],
        prompt_tokens=(completion.usage and completion.usage.prompt_tokens) or 0,
        is_prompt_cut=bool(completion.truncated),
    )


def bare(token: str) -> str:
    """Gives a token in lower case, without the space and the markup around it."""
    return token.strip(_SPACE_AND_MARKUP).lower()


def _probability(logprob: float | None) -> float:
    return 0.0 if logprob is None else math.exp(min(logprob, 100))  # NaN stays NaN
