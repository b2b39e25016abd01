"""Turns messages into tokens the way the candidate's own tokenizer and chat template do.

Deploying uses it too, so it imports no torch.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise, product
from typing import Any

import numpy as np
from jinja2 import Environment
from numpy.typing import NDArray

from mfarm_gate.gate.backends import prompt_too_long
from mfarm_gate.gate.errors import AuditError, first_line
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import YES_NO, Words, normalized

Ints = NDArray[np.signedinteger[Any]]  # tokens, or places among them

_TODAY = datetime(2024, 7, 26)  # the date that Llama's templates print when they have no clock
# transformers lets no function in as a variable, but a macro of the same name hides its own `strftime_now`.
_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, value in date_codes.items() %}{% set date.text = date.text.replace(code, value) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_CODES = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcCdDeFgGhHIjklmMpPrRSTuUVwWxXyYzZ"] + ["%f"]
_DATE_CODES = {code: _TODAY.strftime(code) for code in _CODES}
_THINKING_OFF = {"enable_thinking": False, "thinking": False}
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]|◁[^◁▷\s]+▷")  # such as <think>, <|channel|> or [THINK]
REASONING = re.compile("think|thought|reason|analysis|inner_prefix", re.IGNORECASE)
_CLOSING = re.compile("/|end|no_?think", re.IGNORECASE)
_OPEN_CHANNEL = re.compile(r"<\|channel\|?>\s*(analysis|thought)(<\|message\|>)?(?=[^<]*\Z)")
CHAT, FOLDED, PLAIN = "chat template", "chat template, system message folded into the user turn", "plain text"
TRIAL_SYSTEM, TRIAL_USER = "The system message.", "The user message."


class Encoder:
    """Turns prompts into tokens, and knows the tokens of `yes` and `no`."""

    def __init__(self, tokenizer: Any, config: Any = None, words: Words = YES_NO) -> None:
        self._tokenizer = tokenizer
        self.context = config and getattr(config.get_text_config(), "max_position_embeddings", None)
        _require_no_sampling(tokenizer)
        self._template = ""
        self.format, self._in_parts = self._find_format()
        self.reads_clock = _reads_clock(self._template)
        self.needs_thinking_off = False  # for any prompt encoded so far
        self.yes, self.no = self.answer_tokens(words)

    def encode(self, prompts: Sequence[Prompt]) -> list[Ints]:
        """Returns each prompt's tokens. It never truncates: a prompt longer than the model's context is an error."""
        self._refuse_control_tokens(prompts)
        for system in {prompt.system for prompt in prompts}:  # it can turn reasoning on
            _require_no_open_reasoning(self._write(system, TRIAL_USER).rpartition(TRIAL_USER)[2])
        encoded: list[Ints] = []
        for start in range(0, len(prompts), 1024):
            texts = [self._text(prompt) for prompt in prompts[start : start + 1024]]
            # A template writes its own BOS; asking for special tokens too would double it.
            rows = self._tokenizer(texts, add_special_tokens=False, truncation=False, padding=False)["input_ids"]
            encoded += [np.array(row, np.int32) for row in rows]
        bos = self._tokenizer.bos_token_id
        if self.format == PLAIN and self._tokenizer("a")["input_ids"][:1] == [bos]:
            encoded = [np.insert(tokens, 0, bos) for tokens in encoded]
        for prompt, tokens in zip(prompts, encoded, strict=True):
            if self.context and len(tokens) > self.context:
                raise prompt_too_long(prompt, len(tokens), self.context)
        return encoded

    def _text(self, prompt: Prompt) -> str:
        """Renders a prompt, and refuses if a server that reads chat_template.json would render it otherwise.

        It also records whether a server that leaves thinking as it is would do so.
        """
        text = self._write(prompt.system, prompt.user)
        other = getattr(self._tokenizer, "processor_template", None)
        if other and other != self._template and not self._also_renders(other, prompt, text):
            raise AuditError(
                "The model has two chat templates that word the prompts differently: the tokenizer's, and the one in "
                "chat_template.json, which some servers prefer. Delete the one that is not meant, or make them the "
                "same, and register the model again."
            )
        for template in (self._template, other):
            if template and not self.needs_thinking_off and _may_switch_thinking(template):
                self.needs_thinking_off = not self._also_renders(template, prompt, text, by_default=True)
        return text

    def _also_renders(self, template: str, prompt: Prompt, text: str, by_default: bool = False) -> bool:
        system, user = _arranged(prompt.system, prompt.user, self.format)
        for in_parts in (False, True):
            with suppress(Exception):  # a template can raise anything
                if _render(self._tokenizer, template, system, user, in_parts, by_default=by_default) == text:
                    return True
        return False

    def _write(self, system: str, user: str) -> str:
        system, user = _arranged(system, user, self.format)
        if self.format == PLAIN:
            return user
        return _render(self._tokenizer, self._template, system, user, self._in_parts)

    def _find_format(self) -> tuple[str, bool]:
        """Finds the first way to give the messages in which the template keeps both: its name, and if in parts."""
        if not self._tokenizer.chat_template:
            return PLAIN, False
        causes = []
        for in_parts, style in product((False, True), (CHAT, FOLDED)):
            try:
                self._template = self._tokenizer.get_chat_template()
                text = _render(self._tokenizer, self._template, *_arranged(TRIAL_SYSTEM, TRIAL_USER, style), in_parts)
            except Exception as error:  # a template can raise anything
                causes.append(first_line(error))
                continue
            if has_both_messages(text):
                _require_repeatable(self._template)
                return style, in_parts
        cause = causes[0] if causes else "it leaves the messages out"
        raise AuditError(f"The chat template does not work: {cause}. Register the model with a working one.")

    def answer_tokens(self, words: Words) -> tuple[list[int], list[int]]:
        """Finds the tokens that count as yes, and those that count as no."""
        yes = [token for word in words.yes for token in self._tokens_of(word)]
        no = [token for word in words.no for token in self._tokens_of(word)]
        return yes, no

    def _tokens_of(self, word: str) -> list[int]:
        vocabulary = self._tokenizer.get_vocab()
        # A byte-level vocabulary spells other letters in its own way, so such a word could be any of its entries.
        near = sorted(i for token, i in vocabulary.items() if word in token.lower() or not word.isascii())
        found = [i for i in near if normalized(self._tokenizer.decode([i])) == word]
        if found:
            return found
        fix = "Check that the model was saved with its own tokenizer."
        if word not in (*YES_NO.yes, *YES_NO.no):
            fix = "Under `answers` in gate-serving.yaml, give the first token of each answer, or audit its server."
        raise AuditError(f"The tokenizer has no single token for '{word}', so the answer cannot be read. {fix}")

    def _refuse_control_tokens(self, prompts: Sequence[Prompt]) -> None:
        special = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        if not special:
            return
        control = re.compile("|".join(map(re.escape, special)))
        for prompt in prompts:
            if control.search(prompt.user):
                raise AuditError(
                    f"The text of {prompt.case} holds one of the model's control tokens, which would "
                    "end or alter the prompt. Remove it from the case."
                )


def has_both_messages(text: str) -> bool:
    """Tells if a template wrote out both of the trial's messages, and as text rather than as a list of parts."""
    return TRIAL_SYSTEM in text and TRIAL_USER in text and "'type': 'text'" not in text


def with_audit_settings(template: str) -> str:
    """Writes into a template what `_render` passes to it, so that any server has thinking off and the audit's date."""
    settings: dict[str, object] = dict(_THINKING_OFF) if _may_switch_thinking(template) else {}
    if _reads_clock(template):
        settings["date_codes"], template = _DATE_CODES, _CLOCK + template
    return "".join(f"{{% set {name} = {json.dumps(value)} %}}\n" for name, value in settings.items()) + template


def _render(
    tokenizer: Any, template: str, system: str, user: str, in_parts: bool = False, *, by_default: bool = False
) -> str:
    """Writes out one prompt, with thinking off, or else as a server does `by_default`.

    `in_parts` gives each text in a list, as templates that also take images expect.
    """
    texts = {"system": system, "user": user} if system else {"user": user}
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}
        for role, text in texts.items()
    ]
    return str(
        tokenizer.apply_chat_template(
            messages,
            chat_template=_CLOCK + template if _reads_clock(template) else template,
            tokenize=False,
            add_generation_prompt=True,
            date_codes=_DATE_CODES,
            **({} if by_default else _THINKING_OFF),
        )
    )


def _arranged(system: str, user: str, style: str) -> tuple[str, str]:
    """Folds the system message into the user's, unless the template takes one."""
    if system and style != CHAT:
        return "", f"{system}\n\n{user}"
    return system, user


def _reads_clock(template: str) -> bool:
    return "strftime_now" in template


def _may_switch_thinking(template: str) -> bool:
    return any(switch in template for switch in _THINKING_OFF)


def _require_repeatable(template: str) -> None:
    """Refuses a template that uses Jinja's random choices."""
    words = [text for _, kind, text in Environment().lex(template) if kind in ("name", "operator")]
    if {("|", "random"), ("lipsum", "(")} & set(pairwise(words)):
        raise AuditError(
            "The chat template chooses some of its wording at random, so no audit could be repeated. "
            "Take `random` and `lipsum` out of it, and register the model again."
        )


def _require_no_open_reasoning(ending: str) -> None:
    """Refuses a template that opens a block of reasoning in `ending`, which it writes after the user's message."""
    channel, tags = _OPEN_CHANNEL.search(ending), TAG.findall(ending)
    if channel:
        opening = channel[0]
    elif tags and REASONING.search(tags[-1]) and not _CLOSING.search(tags[-1]):
        opening = tags[-1]
    else:
        return
    raise AuditError(
        f"The chat template begins every reply with {opening[:40]!r}, so the model reasons first, and its first word "
        "is not its answer. The gate can audit it only with reasoning off: make the template close that block, as "
        "with '</think>', and register and serve the model with that template."
    )


def _require_no_sampling(tokenizer: Any) -> None:
    splitter = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    sentencepiece_options = getattr(tokenizer, "sp_model_kwargs", None) or {}
    if getattr(splitter, "dropout", None) or sentencepiece_options.get("enable_sampling"):
        raise AuditError(
            "The tokenizer splits words at random, as in training, so no audit could be repeated. Remove `dropout` "
            "from tokenizer.json, or `enable_sampling` from tokenizer_config.json, and register the model again."
        )
