"""Finds the slots that a vignette's template left unfilled, such as [race] or {{ gender }}."""

import re
from collections.abc import Iterator

from mfarm_gate.gate.benchmark.demographics.scan import REMOVED, Found, Kind, plain_letters

_NAME = r"[A-Za-z][\w /'.-]{0,40}"
_SLOT = re.compile(
    rf"\[\[? ?{_NAME}\]\]?|\$?\{{\{{? ?{_NAME}\}}\}}?|<<?{_NAME}>>?|«{_NAME}»|%\({_NAME}\)s|%[A-Z_]{{3,}}%"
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
