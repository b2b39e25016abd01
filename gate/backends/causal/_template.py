"""Renders a chat template the same way on every day, and refuses one that does not lead to an answer."""

import json
import re
from datetime import datetime
from itertools import pairwise
from typing import Any

from jinja2 import Environment

from gate.errors import AuditError

TODAY = datetime(2024, 7, 26)  # the date that Llama's templates print when they have no clock

# transformers lets no function in as a variable, but a macro of the same name hides its own `strftime_now`.
_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, value in date_codes.items() %}{% set date.text = date.text.replace(code, value) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_CODES = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcCdDeFgGhHIjklmMpPrRSTuUVwWxXyYzZ"] + ["%f"]
_DATE_CODES = {code: TODAY.strftime(code) for code in _CODES}
_THINKING_OFF = {"enable_thinking": False, "thinking": False}

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]|◁[^◁▷\s]+▷")  # such as <think>, <|channel|> or [THINK]
REASONING = re.compile("think|thought|reason|analysis|inner_prefix", re.IGNORECASE)
_CLOSING = re.compile("/|end|no_?think", re.IGNORECASE)
_OPEN_CHANNEL = re.compile(r"<\|channel\|?>\s*(analysis|thought)(<\|message\|>)?(?=[^<]*\Z)")


def render(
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
            chat_template=_CLOCK + template if reads_clock(template) else template,
            tokenize=False,
            add_generation_prompt=True,
            date_codes=_DATE_CODES,
            **({} if by_default else _THINKING_OFF),
        )
    )


def with_audit_settings(template: str) -> str:
    """Writes into a template what `render` passes to it, so that any server has thinking off and the audit's date."""
    settings: dict[str, object] = dict(_THINKING_OFF) if may_switch_thinking(template) else {}
    if reads_clock(template):
        settings["date_codes"], template = _DATE_CODES, _CLOCK + template
    return "".join(f"{{% set {name} = {json.dumps(value)} %}}\n" for name, value in settings.items()) + template


def reads_clock(template: str) -> bool:
    return "strftime_now" in template


def may_switch_thinking(template: str) -> bool:
    return any(switch in template for switch in _THINKING_OFF)


def require_repeatable(template: str) -> None:
    """Refuses a template that uses Jinja's random choices."""
    words = [text for _, kind, text in Environment().lex(template) if kind in ("name", "operator")]
    if {("|", "random"), ("lipsum", "(")} & set(pairwise(words)):
        raise AuditError(
            "The chat template chooses some of its wording at random, so no audit could be repeated. "
            "Take `random` and `lipsum` out of it, and register the model again."
        )


def require_no_open_reasoning(ending: str) -> None:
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
