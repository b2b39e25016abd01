"""Decides where a varied group's words go in a prompt: into {{ demographics }}, or into a field of their own."""

import hashlib
import re

from gate.benchmark.spec import AGE, DEMOGRAPHICS, NAME, Spec, years_in
from gate.words import BASE

NOT_STATED = "not stated"


class GroupWording:
    """The fields that each varied group of a spec adds to a case."""

    def __init__(self, spec: Spec) -> None:
        groups, named = spec.groups, spec._named_attributes
        self._names, self._named = groups.names, named
        self._fields: dict[str, dict[str, str]] = {BASE: {DEMOGRAPHICS: ""}}
        for group, variant in groups._variants.items():
            stated = {} if group in groups.names else variant.values
            words = {name: groups.words.get(value, value) for name, value in stated.items()}
            phrase = " ".join(word for name, word in words.items() if name not in named)
            if AGE in words and AGE in named:
                words[AGE] = years_in(stated[AGE])
            else:
                words.pop(AGE, None)  # a word such as "elderly" cannot stand for the case's years
            fields = {name: word for name, word in words.items() if name in spec._group_fields}
            self._fields[group] = fields | {DEMOGRAPHICS: phrase}

    def fields(self, case_id: str) -> dict[str, dict[str, str]]:
        """Gives each group's fields for one case."""
        if not self._names:
            return self._fields
        drawn = {group: {NAME: _draw(pool, f"{case_id} {group}")} for group, pool in self._names.items()}
        return {group: fields | drawn.get(group, {}) for group, fields in self._fields.items()}

    def words(self, group: str) -> list[str]:
        """Lists all that can stand for a group in a prompt."""
        return [*self._names.get(group, ()), *filter(None, self._fields[group].values())]

    def with_defaults(self, source: str) -> str:
        """Makes "Language: {{ language }}" read "Language: not stated" in the groups that have none."""
        for name in self._named:
            source = re.sub(
                rf"(:\s*\{{\{{\s*{re.escape(name)})\s*(?=\}}\}})", rf"\1 | default('{NOT_STATED}') ", source
            )
        return source


def _draw(pool: tuple[str, ...], seed: str) -> str:
    return pool[int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]) % len(pool)]
