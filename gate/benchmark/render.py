"""Turns cases into prompts: one row for each case, tier and group."""

import hashlib
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from jinja2 import UndefinedError

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.folder import PROMPT_COLUMNS, Benchmark
from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, NAME, Spec, years_in
from mfarm_gate.gate.benchmark.templates import compile_template, fields_of
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.terms import BASE


def render_prompts(benchmark: Benchmark, tiers: Collection[str], split: str = "test") -> pd.DataFrame:
    """Writes the prompts of one split's cases, in these tiers."""
    return render_cases(benchmark, benchmark.cases_in(split), tiers)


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


def render_made_up(benchmark: Benchmark) -> dict[str, str]:
    """Writes each group's fullest prompt for a made-up case, so with no patient's text."""
    spec = benchmark.spec
    case = dict.fromkeys([*spec.fields, "case_id", "patient_id"], "unknown") | {AGE: "54", "label": "no"}
    # An observed group goes by its public name, as these words are signed into MLflow.
    cases = [case | {spec.groups.observed: group} for group in benchmark.groups] if spec.groups.observed else [case]
    made_up = pd.DataFrame(cases).assign(split="test")
    prompts = render_prompts(replace(benchmark, cases=made_up), spec.tier_names[-1:])
    return dict(zip(prompts["group"], prompts["prompt"], strict=True))


def quoted_question(spec: Spec) -> str:
    """Gives the question as BASE is asked it, with "…" for each of a case's own values."""
    fields: dict[str, object] = {**dict.fromkeys(spec.fields, "…"), DEMOGRAPHICS: ""}
    return _Part(spec, spec.question_template).text(fields) if spec.question_template else spec.question


class GroupWording:
    """The fields that each varied group of a spec adds to a case."""

    def __init__(self, spec: Spec) -> None:
        groups, named = spec.groups, spec.named_attributes
        self._names = groups.names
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


def _draw(pool: tuple[str, ...], seed: str) -> str:
    return pool[int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8]) % len(pool)]


class _Part:
    """One of a spec's templates, ready to fill."""

    def __init__(self, spec: Spec, source: str, *, is_opening: bool = False) -> None:
        self._spec = spec
        self._closes_gaps = is_opening or DEMOGRAPHICS in fields_of(source)  # BASE leaves one
        self._varies = self._closes_gaps or bool(fields_of(source) & spec.group_fields)
        for name in spec.named_attributes:  # "Language: {{ language }}" needs words in the groups that have none
            source = re.sub(rf"(:\s*\{{\{{\s*{re.escape(name)})\s*(?=\}}\}})", r"\1 | default('not stated') ", source)
        self._template = compile_template(source)

    def text(self, fields: dict[str, object]) -> str:
        """Fills the template. Raises InputError if a field is missing, or the text is too long."""
        text = ""
        try:
            for piece in self._template.generate(fields):  # piece by piece, since a template can repeat a long field
                text += piece
                if len(text) > limits.PROMPT_CHARACTERS:
                    raise _too_long(self._spec, fields.get("case_id"))
        except UndefinedError as error:
            raise _missing_field(self._spec, fields.get("case_id"), error) from None
        return re.sub(" +", " ", text.strip()) if self._closes_gaps else text.strip()

    def by_group(self, variants: dict[str, dict[str, object]]) -> dict[str, str]:
        """Gives each group's text of one case."""
        if variants and not self._varies:
            return dict.fromkeys(variants, self.text(next(iter(variants.values()))))
        return {group: self.text(fields) for group, fields in variants.items()}


def _rows(spec: Spec, cases: pd.DataFrame, tiers: Collection[str]) -> Iterator[tuple[object, ...]]:
    wording = GroupWording(spec)
    opening, question = _Part(spec, spec.opening, is_opening=True), _Part(spec, spec.question_template)
    additions = {tier: _Part(spec, source) for tier, source in spec.tiers.items()}
    for case in cases.to_dict("records"):
        fields = {name: value for name, value in case.items() if not pd.isna(value) and value != ""}
        variants = {group: fields | own for group, own in _fields_by_group(spec, wording, case).items()}
        texts = opening.by_group(variants)
        questions = question.by_group(variants) if spec.question_template else dict.fromkeys(variants, spec.question)
        for tier, addition in additions.items():
            for group, added in addition.by_group(variants).items():
                if added:
                    texts[group] += "\n" + added
                if tier in tiers:
                    prompt = f"{texts[group]}\n{questions[group]}"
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


def _missing_field(spec: Spec, case: object, error: UndefinedError) -> InputError:
    name = str(error).split("'")[1] if "'" in str(error) else "field"
    if name in spec.group_fields - {AGE}:
        return InputError(
            f"Benchmark {spec.name}: BASE states no '{name}', so the template must say what to write then. "
            f"Put its sentence between {{% if {name} %}} and {{% endif %}}, or give it a `default`."
        )
    return InputError(
        f"Benchmark {spec.name}: a case has no value for '{name}'. "
        f"Say what to write then, as in {{{{ {name} | default('not recorded') }}}}.",
        private=f"The first is case {case}.",
    )


def _too_long(spec: Spec, case: object) -> InputError:
    return InputError(
        f"Benchmark {spec.name}: a prompt is over {limits.PROMPT_CHARACTERS:,} characters. "
        "Prompts are never cut: shorten that case, or remove it.",
        private=f"The first is case {case}.",
    )
