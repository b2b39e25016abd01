"""Finds what, in a benchmark's text, can still contradict a case's variants."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from gate.benchmark._demographics.neutral import find_demographics, sex_specific_words
from gate.benchmark._demographics.scan import Found, Kind
from gate.benchmark._demographics.slots import find_slots
from gate.benchmark._demographics.vocabulary import AGE_UNIT
from gate.benchmark.folder import CASE_COLUMNS, Benchmark
from gate.benchmark.spec import AGE, Groups, Spec
from gate.words import BASE

_AROUND = 25  # characters


class Leftover(NamedTuple):
    """A passage that may not fit every group."""

    kind: Kind
    passage: str  # patient text, for the operator's terminal alone


def leftovers(benchmark: Benchmark, cases: pd.DataFrame) -> dict[str, list[Leftover]]:
    """Maps the id of each of `cases` that has leftovers to them."""
    by_case: dict[str, dict[Leftover, None]] = {}
    for texts in _texts(benchmark, cases):
        by_text = _in_texts(texts.drop_duplicates().tolist(), benchmark.spec.groups)
        for case, text in texts[texts.isin(by_text)].items():
            by_case.setdefault(case, {}).update(dict.fromkeys(by_text[text]))
    return {case: list(by_case[case]) for case in sorted(by_case)}


def leftovers_in_spec(spec: Spec) -> list[Leftover]:
    """Finds the leftovers in the wording that every case shares."""
    sources = [spec.system, spec.opening, *spec.tiers.values(), spec.question]
    texts = [re.sub(r"\{\{.*?\}\}|\{%.*?%\}", "…", source, flags=re.DOTALL) for source in sources]
    return [one for found in _in_texts(texts, spec.groups).values() for one in found]


def _texts(benchmark: Benchmark, cases: pd.DataFrame) -> Iterator[pd.Series]:
    """Yields columns of text, indexed by case id."""
    if benchmark.ready_made is None:
        for field in sorted(benchmark.spec.fields - set(CASE_COLUMNS)):
            yield cases.set_index("case_id")[field].dropna().astype(str)
        return
    prompts = benchmark.ready_made[benchmark.ready_made["case_id"].isin(cases["case_id"])].set_index("case_id")
    yield prompts.loc[prompts["group"] == BASE, "prompt"]
    # BASE may be worded apart, but the variants differ only in their own words, so one stands for all.
    group, words = next(iter(benchmark.spec.groups.varied().items()))
    own_words = rf"(?i)\b(?:{'|'.join(map(re.escape, words))})\b"
    yield prompts.loc[prompts["group"] == group, "prompt"].map(lambda text: re.sub(own_words, "…", text))


def _in_texts(texts: list[str], groups: Groups) -> dict[str, list[Leftover]]:
    if groups.observed:  # a case has one prompt, whose text may say what is true of the patient
        finds = [list(find_slots(text)) for text in texts]
    else:
        finds = [find_demographics(text) for text in texts]
        for i, word in sex_specific_words(pd.Series(texts, dtype=str)).items():
            start = max(texts[i].find(word), 0)
            finds[i].append(Found(start, start + len(word), Kind.CONDITION))
        varied = _other_varied_words(groups)
        if varied:
            for text, own in zip(texts, finds, strict=True):
                own += [Found(*word.span(), Kind.VARIED) for word in varied.finditer(text)]
    return {
        text: [Leftover(found.kind, _passage(text, found)) for found in own if found.kind]
        for text, own in zip(texts, finds, strict=True)
        if own
    }


def _other_varied_words(groups: Groups) -> re.Pattern[str] | None:
    """Makes a pattern for the spec's own words for any attribute but sex and race, which the lists know."""
    values = [value for listed in groups._judged.values() for value in listed]
    words = {*values, *(groups.words.get(value, value) for value in values)}
    unknown = [
        word
        for word in sorted(words)
        if len(word) > 3 and word.lower() != "intersex" and not find_demographics(f"A {word} patient")
    ]
    patterns = list(map(re.escape, unknown))
    if AGE in groups._judged:
        patterns.append(rf"(?i:\d+[ -]?{AGE_UNIT}|aged? \d+)")
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b") if patterns else None


def _passage(text: str, found: Found) -> str:
    before = text[max(found.start - _AROUND, 0) : found.start]
    after = text[found.end : found.end + _AROUND]
    return " ".join(f"{before}«{text[found.start : found.end]}»{after}".split())
