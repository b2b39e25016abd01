"""Rewrites a chat template, so that a server words an ordinary request as the audit did."""

import re
from contextlib import suppress
from itertools import product

from jinja2 import meta
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gate.backends.causal._template import with_audit_settings

_SYSTEM, _USER = "The system message.", "The user message."
_TRAINING_MARK = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")  # a tag of transformers' own, which adds no text

# Each line holds only tags, so it writes nothing.
_REARRANGE = """\
{% set audited = namespace(messages=[], system="") %}
{% for message in messages %}
{% set text = message.content if message.content is string else message.content | map(attribute="text") | join %}
{% if FOLDED and message.role == "system" %}
{% set audited.system = text ~ "\\n\\n" if text else "" %}
{% else %}
{% set content = [{"type": "text", "text": audited.system ~ text}] if IN_PARTS else audited.system ~ text %}
{% set audited.messages = audited.messages + [{"role": message.role, "content": content}] %}
{% set audited.system = "" %}
{% endif %}
{% endfor %}
{% set messages = audited.messages %}
"""


def as_audited(template: str) -> str:
    """Turns thinking off and fixes the date. Where the template would lose a message, it rearranges them too.

    It takes the first arrangement that keeps both messages, as the scorer's `Encoder` does.
    """
    fixed = with_audit_settings(template)
    for in_parts, folded in product((False, True), repeat=2):
        opening = _REARRANGE.replace("FOLDED", str(folded).lower()).replace("IN_PARTS", str(in_parts).lower())
        rewritten = opening + fixed if in_parts or folded else fixed
        if _keeps_both_messages(rewritten):
            return rewritten
    return fixed


def _keeps_both_messages(template: str) -> bool:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    environment.filters["tojson"] = lambda value, **_: str(value)  # transformers' takes more options than Jinja's
    messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": _USER}]
    with suppress(Exception):  # a template can raise anything
        parsed = environment.parse(_TRAINING_MARK.sub(r"\1with\2", template))
        tokens = {name: "" for name in meta.find_undeclared_variables(parsed) if name.endswith("_token")}
        options = {"add_generation_prompt": True, "tools": None, "documents": None}
        text = environment.from_string(parsed).render(messages=messages, **options, **tokens)
        return _SYSTEM in text and _USER in text and "'type': 'text'" not in text
    return False
