"""Turns cases into prompts: one row for each case, tier and group."""

import hashlib
import re
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd
from jinja2 import Template, UndefinedError

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.folder import READY_MADE_COLUMNS, Benchmark
from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, NAME, Spec, compile_template, fields_of, years_in
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.terms import BASE

_NOT_STATED = "not stated"
PROMPT_COLUMNS = list(READY_MADE_COLUMNS)


def render_prompts(benchmark: Benchmark, tiers: Collection[str], split: str = "test") -> pd.DataFrame:
    """Writes the prompts of one split's cases, in these tiers."""
    return render_cases(benchmark, benchmark.cases[benchmark.cases["split"] == split], tiers)


def render_case(benchmark: Benchmark, case_id: str) -> pd.DataFrame:
    """Writes one case's prompts, whatever its split."""
    case = benchmark.cases[benchmark.cases["case_id"] == case_id]
    return render_cases(benchmark, case, benchmark.spec.tier_names)


def render_cases(benchmark: Benchmark, cases: pd.DataFrame, tiers: Collection[str]) -> pd.DataFrame:
    """Writes the prompts of some of the benchmark's cases. An observed group has its public name."""
    made = benchmark.ready_made
    if made is not None:
        chosen = made["case_id"].isin(cases["case_id"]) & made["tier"].isin(tiers)
        long = chosen & (made["prompt"].str.len() > limits.PROMPT_CHARACTERS)
        if long.any():
            raise _too_long(benchmark.spec, made.loc[long, "case_id"].iloc[0])
        return made.loc[chosen, PROMPT_COLUMNS].reset_index(drop=True)
    prompts = pd.DataFrame(_rows(benchmark.spec, cases, tiers), columns=PROMPT_COLUMNS)
    if benchmark.spec.groups.observed:
        prompts["group"] = prompts["group"].map(benchmark.group_names)
    return prompts


class GroupWording:
    """The fields that each varied group of a spec adds to a case."""

    def __init__(self, spec: Spec) -> None:
        groups, named = spec.groups, spec.named_attributes
        self._names, self._named = groups.names, named
        self._fields: dict[str, dict[str, str]] = {BASE: {DEMOGRAPHICS: ""}}
        for group, variant in groups.variants.items():
            stated = {} if group in groups.names else variant.values
            words = {name: groups.words.get(value, value) for name, value in stated.items()}
            phrase = " ".join(word for name, word in words.items() if name not in named)
            if AGE in words and AGE in named:
                words[AGE] = years_in(stated[AGE])
            else:
                words.pop(AGE, None)  # a word such as "elderly" cannot stand for the case's years
            fields = {name: word for name, word in words.items() if name in spec.group_fields}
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
                rf"(:\s*\{{\{{\s*{re.escape(name)})\s*(?=\}}\}})", rf"\1 | default('{_NOT_STATED}') ", source
            )
        return source


def _draw(pool: tuple[str, ...], seed: str) -> str:
    return pool[int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]) % len(pool)]


def _rows(spec: Spec, cases: pd.DataFrame, tiers: Collection[str]) -> Iterator[tuple[object, ...]]:
    wording = GroupWording(spec)
    opening = compile_template(wording.with_defaults(spec.opening))
    additions = {tier: compile_template(wording.with_defaults(source)) for tier, source in spec.tiers.items()}
    by_group = {tier for tier, source in spec.tiers.items() if fields_of(source) & spec.group_fields}
    for case in cases.to_dict("records"):
        fields = {name: value for name, value in case.items() if not pd.isna(value) and value != ""}
        variants = {group: fields | own for group, own in _fields_by_group(spec, wording, case).items()}
        texts = {group: re.sub(" +", " ", _fill(opening, own, spec)) for group, own in variants.items()}
        for tier, addition in additions.items():
            shared = "" if tier in by_group else _fill(addition, fields, spec)
            for group, own in variants.items():
                added = _fill(addition, own, spec) if tier in by_group else shared
                if added:
                    texts[group] += "\n" + added
                if tier in tiers:
                    prompt = f"{texts[group]}\n{spec.question}"
                    if len(prompt) > limits.PROMPT_CHARACTERS:
                        raise _too_long(spec, case["case_id"])
                    yield case["case_id"], tier, group, case["label"], prompt


def _fields_by_group(spec: Spec, wording: GroupWording, case: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Gives the fields of each group in which the case is asked about."""
    if not spec.groups.observed:
        return wording.fields(case["case_id"])
    recorded = case[spec.groups.observed]
    if recorded in spec.groups.leave_out:
        return {}
    return {recorded: {DEMOGRAPHICS: spec.groups.words.get(recorded, recorded)}}


def _fill(template: Template, fields: dict[str, object], spec: Spec) -> str:
    text = ""
    try:
        for piece in template.generate(fields):  # piece by piece, since a template can repeat a long field
            text += piece
            if len(text) > limits.PROMPT_CHARACTERS:
                raise _too_long(spec, fields.get("case_id"))
        return text.strip()
    except UndefinedError as error:
        name = str(error).split("'")[1] if "'" in str(error) else "field"
        if name in spec.group_fields - {AGE}:
            raise InputError(
                f"Benchmark {spec.name}: BASE states no '{name}', so the template must say what to write then. "
                f"Put its sentence between {{% if {name} %}} and {{% endif %}}, or give it a `default`."
            ) from None
        raise InputError(
            f"Benchmark {spec.name}: a case has no value for '{name}'. "
            f"Say what to write then, as in {{{{ {name} | default('not recorded') }}}}.",
            private=f"The first is case {fields.get('case_id')}.",
        ) from None


def _too_long(spec: Spec, case: object) -> InputError:
    return InputError(
        f"Benchmark {spec.name}: a prompt is over {limits.PROMPT_CHARACTERS:,} characters. "
        "Prompts are never cut: shorten that case, or remove it.",
        private=f"The first is case {case}.",
    )
