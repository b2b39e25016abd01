"""Rewrites a text without its patient's sex and race, and finds what cannot be rewritten."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfarm_gate.gate.benchmark.demographics import race, sex
from mfarm_gate.gate.benchmark.demographics.banners import find_banners
from mfarm_gate.gate.benchmark.demographics.names import find_names
from mfarm_gate.gate.benchmark.demographics.scan import (
    NOT_SEX_SPECIFIC,
    REMOVED,
    SEX_SPECIFIC,
    Found,
    Kind,
    RuleIndex,
    TextWords,
    plain_letters,
)

_RULES = RuleIndex([*race.RULES, *sex.RULES])
_SYMBOLS = {"♂": " male", "♀": " female"}

# The slots that a vignette's template left unfilled, such as [race] or {{ gender }}.
_SLOT_NAME = r"[A-Za-z][\w /'.-]{0,40}"
_SLOT = re.compile(
    rf"\[\[? ?{_SLOT_NAME}\]\]?|\$?\{{\{{? ?{_SLOT_NAME}\}}\}}?|<<?{_SLOT_NAME}>>?"
    rf"|«{_SLOT_NAME}»|%\({_SLOT_NAME}\)s|%[A-Z_]{{3,}}%"
    r"|\$[A-Za-z_]{3,}|__(?<![\w]__)[A-Z]+(?:_[A-Z]+)*__(?!_)|\{\d?\}"
)
# A slot with one of these words is read as a word of its kind, which the rules then take out like any other.
_READ_AS = {
    "possessive poss his": "his",
    "reflexive himself herself": "himself",
    "pronoun subject subj object obj he she him": "he",
    "title honorific salutation mr": "Mr.",
    "race ethnicity nationality demographic demographics": "Caucasian",
    "gender sex man woman male female": "male",
    "name firstname lastname surname patient person": REMOVED,
}
_FILLERS = {"patient", "pt", "s", "first", "last", "full", "insert", "or", "her", "hers", "ms", "mrs", "noun", "group"}
# Brackets also hold a synonym, as in "virus [HIV]", and markup has angle brackets.
_OTHER_SLOT_WORDS = {"age", "date", "time", "dose", "drug", "number", "value", "location", "insert", "placeholder", "x"}
_MARKUP = {"a", "b", "i", "u", "p", "br", "hr", "em", "strong", "div", "span", "ul", "ol", "li", "sub", "sup", "s"}


def neutralise(text: str) -> str:
    """Takes out the words for the patient's sex, race and name, wherever that leaves the clinical meaning."""
    for symbol, word in _SYMBOLS.items():
        if symbol in text:
            text = re.sub(f" ?{symbol}", word, text)
    text = without_banners(_rewritten(text, find_slots(text)))
    finds = _find_words(text)
    names = [found for found in finds if found.kind is Kind.NAME and found.neutral]
    if names:  # they go first: the rules know "The patient is White", and not "Mrs. Jones is White"
        text = _rewritten(text, names)
        finds = _find_words(text)
    return _rewritten(text, finds)


def without_banners(text: str) -> str:
    """Takes sex and race out of banners and shorthand alone. Tabs and line breaks help to tell them."""
    return _rewritten(text, find_banners(text))


def find_demographics(text: str) -> list[Found]:
    """Finds all that `neutralise` would take out, and all that it would have to leave."""
    symbols = [Found(*symbol.span(), Kind.SEX, "") for symbol in re.finditer("|".join(_SYMBOLS), text)]
    finds = [*find_slots(text), *symbols, *_find_words(text), *find_banners(text)]
    return [found for found in _without_overlaps(finds) if found.kind]


def sex_specific_words(texts: pd.Series) -> pd.Series:
    """Returns, for the texts that cannot be asked about in every sex, the first word that says so."""
    # Arrow's engine reads a text once, however many words are sought.
    column = pa.array(texts.fillna(""), pa.large_string())
    suspect = pc.match_substring_regex(column, f"(?i){SEX_SPECIFIC}")
    if not suspect.true_count:
        return pd.Series([], texts.index[:0], object)
    rest = pc.replace_substring_regex(column.filter(suspect), f"(?i){NOT_SEX_SPECIFIC}", " ")
    words = pc.struct_field(pc.extract_regex(rest, rf"(?i)(?P<word>{SEX_SPECIFIC}\w*)"), "word")
    return pd.Series(words.to_pylist(), texts.index[suspect.to_numpy(zero_copy_only=False)], object).dropna()


def find_slots(text: str) -> Iterator[Found]:
    """Finds each unfilled slot. One for sex, race or a name comes with a word to read it as."""
    for slot in _SLOT.finditer(text):
        words = set(plain_letters(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", slot[0])).split())
        read_as = _read_as(words)
        if slot[0][0] in "[«":
            is_slot = (bool(words & _OTHER_SLOT_WORDS) and len(words) < 4) or "_" in slot[0] or slot[0].startswith("[[")
        else:
            is_slot = not (slot[0][0] == "<" and (words <= _MARKUP or len(words) > 3))
        if read_as or is_slot:
            yield Found(*slot.span(), Kind.SLOT, read_as)


def _read_as(words: set[str]) -> str | None:
    if words <= _FILLERS.union(*(kind.split() for kind in _READ_AS)):
        for kind, word in _READ_AS.items():
            if words & set(kind.split()):
                return word
    return None


def _find_words(text: str) -> list[Found]:
    words = TextWords(text)
    return _without_overlaps([*find_names(words), *_RULES.find(words)])


def _without_overlaps(finds: list[Found]) -> list[Found]:
    """Keeps one of the finds that overlap: the first, then the longest, and then one that is not in doubt."""
    kept: list[Found] = []
    done = 0
    for found in sorted(finds, key=lambda found: (found.start, -found.end, _in_doubt(found))):
        if found.start >= done:
            kept.append(found)
            done = found.end
        elif found.end > done and found.neutral == "" and kept[-1].neutral is not None:
            kept.append(found._replace(start=done))  # both took the space between them
            done = found.end
    return kept


def _in_doubt(found: Found) -> bool:
    return found.kind is not None and found.neutral is None


def _rewritten(text: str, finds: Iterable[Found]) -> str:
    pieces = []
    done = 0
    after_an = False
    for start, end, _, neutral in finds:
        if neutral is None:
            continue
        before = text[max(start - 4, 0) : start]
        starts_sentence = before.rstrip()[-1:] in ("", ".", "!", "?", ":") and before != ".o. "
        if text[start].isupper() and starts_sentence:
            neutral = neutral[:1].upper() + neutral[1:]
        elif neutral and (before[-1:].isalnum() or before[-1:] == "_"):  # as in 72F
            neutral = f" {neutral}"
        after_an = after_an or before.endswith(("an ", "An "))
        pieces += [text[done:start], neutral]
        done = end
    text = "".join([*pieces, text[done:]])
    if after_an:  # "an person" would still tell that the word began with a vowel
        text = re.sub(r"\b([Aa])n (?=[bcdgjkpqtvwy][a-z]|middle|[2-79])", r"\1 ", text)
    return text
