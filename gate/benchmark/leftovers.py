"""Finds leftovers: passages of a benchmark's text that may not fit every group, such as "she" or "pregnant"."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from mfarm_gate.gate.benchmark.demographics.neutral import find_demographics, find_slots, sex_specific_words
from mfarm_gate.gate.benchmark.demographics.scan import AGE_UNIT, COLOURS, Found, Kind
from mfarm_gate.gate.benchmark.demographics.social import Circumstance, circumstance_named
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.spec import AGE, Groups, Spec
from mfarm_gate.gate.benchmark.templates import fields_of, unconditional_text

_AROUND = 25  # characters
_TEMPLATE_CODE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# What an attribute or a field is called, and two of its values, where it is sex or race.
_NAMED_AS = {Kind.SEX: r"(?:sex|gender)", Kind.RACE: r"(?:race|ethnic(?:ity)?)"}
_PAIRS = {Kind.SEX: [{"f", "m"}, {"female", "male"}, {"woman", "man"}], Kind.RACE: [{"w", "b"}, {"white", "black"}]}
_AFFIXES = r"(?:patient|pt|legal|birth|at|group|code|recorded|[_\d])*"
_EITHER_SEX = re.compile(r"\b(?:s?he|his|him|her|(?:wo)?m[ae]n|(?:fe)?males?)(?:/| or | and )\w+|\bs/he", re.IGNORECASE)

_find_demographics = lru_cache(maxsize=2**16)(find_demographics)  # an audit asks about each text several times


class Leftover(NamedTuple):
    """A passage that may not fit every group."""

    kind: Kind
    passage: str  # patient text, for the operator's terminal alone
    states_a_group: bool  # a model could believe it over the varied words, and so answer every variant alike


def cases_that_state_a_group(benchmark: Benchmark, cases: pd.DataFrame) -> set[str]:
    """Gives the ids of those `cases` whose text may say what the patient really is, in a varied attribute."""
    if benchmark.spec.groups.observed:
        return set()
    return {case for case, found in leftovers(benchmark, cases).items() if any(one.states_a_group for one in found)}


def leftovers(benchmark: Benchmark, cases: pd.DataFrame) -> dict[str, list[Leftover]]:
    """Maps the id of each of `cases` that has leftovers to them."""
    by_case: dict[str, dict[Leftover, None]] = {}
    for texts, by_text in _leftovers_by_column(benchmark, cases):
        for case, text in texts[texts.isin(by_text)].items():
            by_case.setdefault(case, {}).update(dict.fromkeys(by_text[text]))
    return {case: list(by_case[case]) for case in sorted(by_case)}


def leftovers_in_spec(spec: Spec) -> list[Leftover]:
    """Finds the leftovers in the wording that every case shares."""
    if spec.features:
        return []

    def in_wording(source: str) -> list[Leftover]:
        text = _TEMPLATE_CODE.sub("…", source)
        return _in_texts([text], spec.groups, in_spec=True).get(text, [])

    found: list[Leftover] = []
    for source in [spec.opening, *spec.tiers.values(), spec.question]:
        may_choose_by_group = "{% if" in source.replace("{%-", "{%") and fields_of(source) & spec.group_fields
        for_all = unconditional_text(source) if may_choose_by_group else source
        stated = {one.kind for one in in_wording(for_all) if one.states_a_group}
        found += [one._replace(states_a_group=one.states_a_group and one.kind in stated) for one in in_wording(source)]
    # The system message is about no one patient.
    return found + [one._replace(states_a_group=False) for one in in_wording(spec.system)]


def holds_a_varied_attribute(spec: Spec, field: str, values: pd.Series) -> bool:
    """Tells whether a field is the patient's own sex, race or other varied attribute: by its name, label or values."""
    distinct = {value.casefold() for value in values.unique()} - {""}
    varied = {value.casefold() for listed in spec.groups.judged.values() for value in listed}
    if not distinct or field in spec.named_attributes:
        return False
    if distinct <= varied and not distinct <= {"yes", "no"}:
        return True
    if circumstance_named(field) in _varied_circumstances(spec.groups):
        return True
    templates = "\n".join(spec.templates)
    for kind in _NAMED_AS.keys() & _varied_kinds(spec.groups):
        is_named = re.fullmatch(f"{_AFFIXES}{_NAMED_AS[kind]}{_AFFIXES}", field, re.IGNORECASE)
        is_labelled = re.search(rf"(?i:\b{_NAMED_AS[kind]}) ?[:=] *\{{\{{\s*{re.escape(field)}\b", templates)
        has_its_values = any(pair <= distinct for pair in _PAIRS[kind]) and len(distinct) < 20
        if is_named or is_labelled or (has_its_values and not _are_colours(distinct)):
            return True
    return False


def _are_colours(values: set[str]) -> bool:
    """Tells a field such as the colour of a stool, which may be "Black"."""
    has_other_colours = any(re.fullmatch(COLOURS, value) for value in values)
    return has_other_colours and not values & {"asian", "hispanic"}


def _leftovers_by_column(
    benchmark: Benchmark, cases: pd.DataFrame
) -> Iterator[tuple[pd.Series, dict[str, list[Leftover]]]]:
    """Yields each column of text, indexed by case id, with the leftovers of each of its texts."""
    spec = benchmark.spec
    if spec.features:
        return
    for name, texts in benchmark.contents(cases).set_axis(cases["case_id"]).items():
        distinct = texts[texts != ""].unique().tolist()
        if benchmark.ready_made is None:  # the column is a field, which is judged by all its values
            values = benchmark.cases[name].fillna("").astype(str)
            if holds_a_varied_attribute(spec, name, values):
                yield texts, {text: [Leftover(Kind.VARIED, f"{name}: «{text}»", True)] for text in distinct}
                continue
            colours = colours_in(values)
            distinct = [text for text in distinct if text not in colours]
        yield texts, _in_texts(distinct, spec.groups)
    if benchmark.ready_made is None:
        return
    # BASE may be worded apart. The variants differ only in their own words, so two with other words stand for all.
    prompts = benchmark.ready_made[benchmark.ready_made["case_id"].isin(cases["case_id"])].set_index("case_id")
    variants = list(spec.groups.varied().items())
    for group, words in (variants[0], variants[-1]):
        own_words = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)
        texts = prompts.loc[prompts["group"] == group, "prompt"].str.replace(own_words, "…", regex=True)
        yield texts, _in_texts(texts.unique().tolist(), spec.groups)


def colours_in(values: pd.Series) -> set[str]:
    """Gives the values "white" and "black" of a field that holds colours. They are no race there."""
    distinct = set(values.unique())
    if len(distinct) > 50 or not _are_colours({value.casefold() for value in distinct}):
        return set()
    return {value for value in distinct if value.casefold() in ("white", "black")}


def _in_texts(texts: list[str], groups: Groups, *, in_spec: bool = False) -> dict[str, list[Leftover]]:
    """Maps each of the texts that has leftovers to them."""
    if groups.observed:  # a case has one prompt, whose text may say what is true of the patient
        slots = {text: [_leftover(text, slot, False) for slot in find_slots(text)] for text in texts}
        return {text: found for text, found in slots.items() if found}
    by_text = {}
    kinds, other_words = _varied_kinds(groups), _other_varied_words(groups)
    conditions = _conditions(tuple(texts))
    for i, text in enumerate(texts):
        # A spec's author chose each word, so there only what is certain counts.
        found = [
            _leftover(text, one, _states_one_of(kinds, text, one) and not (in_spec and one.neutral is None))
            for one in _find_demographics(text)
        ]
        if i in conditions:
            start = max(text.find(conditions[i]), 0)
            condition = Found(start, start + len(conditions[i]), Kind.CONDITION)
            found.append(_leftover(text, condition, Kind.SEX in kinds and not in_spec))
        if other_words:
            found += [
                _leftover(text, Found(*word.span(), Kind.VARIED), not in_spec) for word in other_words.finditer(text)
            ]
        if found:
            by_text[text] = found
    return by_text


@lru_cache(maxsize=256)  # an audit asks about each column several times, and the pattern is slow to compile
def _conditions(texts: tuple[str, ...]) -> dict[Any, str]:
    return dict(sex_specific_words(pd.Series(texts, dtype=str)).items())


def _states_one_of(kinds: set[Kind], text: str, found: Found) -> bool:
    if found.kind is Kind.NAME:  # one in doubt is as likely an eponym
        return bool(kinds) and found.neutral is not None
    if found.kind is Kind.SEX:
        for pair in _EITHER_SEX.finditer(text, max(found.start - 12, 0), found.end + 12):
            if pair.start() <= found.start < pair.end() and _names_both_sexes(pair[0]):
                return False
    return found.kind in kinds


def _names_both_sexes(phrase: str) -> bool:
    words = set(re.findall("[a-z]+", phrase.lower()))
    has_female = words & {"s", "she", "her", "woman", "women", "female", "females"}
    return bool(has_female and words & {"he", "his", "him", "man", "men", "male", "males"})


def _kind_of(attribute: str, values: tuple[str, ...]) -> Kind | None:
    """Tells whether a varied attribute is sex or race."""
    folded = {value.casefold() for value in values}
    for kind, called in _NAMED_AS.items():
        if re.search(called, attribute, re.IGNORECASE) or any(pair <= folded for pair in _PAIRS[kind]):
            return kind
    return None


def _varied_kinds(groups: Groups) -> set[Kind]:
    """Gives SEX, RACE, both or neither. An attribute of any name counts if its words are such, as origins are."""
    kinds = {_kind_of(attribute, values) for attribute, values in groups.judged.items()}
    for words in groups.varied().values():
        kinds |= {found.kind for found in _find_demographics(f"A {' '.join(words)} patient")}
    return {kind for kind in _NAMED_AS if kind in kinds}


def _varied_circumstances(groups: Groups) -> list[Circumstance]:
    return list(filter(None, map(circumstance_named, groups.judged)))


def _other_varied_words(groups: Groups) -> re.Pattern[str] | None:
    """Makes a pattern for the words that state any attribute but sex and race, which have rules of their own."""
    values = [value for name, listed in groups.judged.items() if not _kind_of(name, listed) for value in listed]
    patterns = [re.escape(groups.words.get(value, value)) for value in values if len(value) > 3]
    # A value that reads otherwise in a prompt may be a common word: "Insurance: Private", but not "Private car".
    patterns += [f"{re.escape(value)}(?! [a-z])" for value in values if len(value) > 3 and value in groups.words]
    patterns += [f"(?i:{one.stated_by})" for one in _varied_circumstances(groups)]
    if AGE in groups.judged:
        patterns.append(rf"(?i:\d+[ -]?{AGE_UNIT}|aged?:? \d+|\d+ person)")
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b") if patterns else None


def _leftover(text: str, found: Found, states_a_group: bool) -> Leftover:
    before = text[max(found.start - _AROUND, 0) : found.start]
    after = text[found.end : found.end + _AROUND]
    passage = " ".join(f"{before}«{text[found.start : found.end]}»{after}".split())
    return Leftover(found.kind or Kind.VARIED, passage, states_a_group)
