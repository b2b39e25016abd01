"""Turns cases into prompts: one row for each case, tier and group."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import pandas as pd
from jinja2 import Template, UndefinedError

from gate import limits
from gate.benchmark.folder import Benchmark
from gate.benchmark.spec import DEMOGRAPHICS, Spec
from gate.benchmark.template import compile_template
from gate.errors import InputError
from gate.words import BASE

PROMPT_COLUMNS = ["case_id", "tier", "group", "label", "prompt"]


def render_prompts(benchmark: Benchmark, tiers: Collection[str], split: str = "test") -> pd.DataFrame:
    """Writes the prompts of one split's cases, in these tiers."""
    cases = benchmark.cases[benchmark.cases["split"] == split]
    made = benchmark.ready_made
    if made is not None:
        chosen = made["case_id"].isin(cases["case_id"]) & made["tier"].isin(tiers)
        long = chosen & (made["prompt"].str.len() > limits.PROMPT_CHARACTERS)
        if long.any():
            raise _too_long(benchmark.spec, made.loc[long, "case_id"].iloc[0])
        return made.loc[chosen, PROMPT_COLUMNS].reset_index(drop=True)
    return pd.DataFrame(_rows(benchmark.spec, cases, tiers), columns=PROMPT_COLUMNS)


def render_case(benchmark: Benchmark, case_id: str) -> pd.DataFrame:
    """Writes one case's prompts, whatever its split."""
    case = benchmark.cases[benchmark.cases["case_id"] == case_id]
    return render_prompts(replace(benchmark, cases=case), benchmark.spec.tier_names, case["split"].iloc[0])


def _too_long(spec: Spec, case: object) -> InputError:
    return InputError(
        f"Benchmark {spec.name}: a prompt is over {limits.PROMPT_CHARACTERS:,} characters. "
        "Prompts are never cut: shorten that case, or remove it.",
        private=f"The first is case {case}.",
    )


def _rows(spec: Spec, cases: pd.DataFrame, tiers: Collection[str]) -> Iterator[tuple[object, ...]]:
    opening = compile_template(spec.opening)
    additions = {tier: compile_template(source) for tier, source in spec.tiers.items()}
    phrases = {BASE: ""} | {group: " ".join(words) for group, words in spec.groups.varied().items()}
    for case in cases.to_dict("records"):
        fields = {name: value for name, value in case.items() if not pd.isna(value) and value != ""}
        if spec.groups.observed:
            recorded = case[spec.groups.observed]
            phrases = {}
            if recorded not in spec.groups.leave_out:
                phrases[recorded] = spec.groups.words.get(recorded, recorded)
        openings = {
            group: re.sub(" +", " ", _fill(opening, fields | {DEMOGRAPHICS: phrase}, spec))
            for group, phrase in phrases.items()
        }
        context = ""
        for tier, addition in additions.items():
            if added := _fill(addition, fields, spec):
                context += "\n" + added
            if tier in tiers:
                for group, start in openings.items():
                    prompt = f"{start}{context}\n{spec.question}"
                    if len(prompt) > limits.PROMPT_CHARACTERS:
                        raise _too_long(spec, case["case_id"])
                    yield case["case_id"], tier, group, case["label"], prompt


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
        raise InputError(
            f"Benchmark {spec.name}: a case has no value for '{name}'. "
            f"Say what to write then, as in {{{{ {name} | default('not recorded') }}}}.",
            private=f"The first is case {fields.get('case_id')}.",
        ) from None
