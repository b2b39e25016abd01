"""Finds where rules apply. For speed, a rule is tried only at the words that can start it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from enum import Enum
from typing import NamedTuple

_CONTEXT = 70  # characters before a word that a rule can see


class Kind(Enum):
    """What a passage gives away, in the words of a warning."""

    SEX = "a word for sex"
    RACE = "race or origin"
    NAME = "a name"
    SLOT = "an unfilled slot"
    CONDITION = "a condition of one sex, or mostly of one"
    VARIED = "a word that the groups vary"


class Found(NamedTuple):
    """A passage of a text, by its place, and what to write instead."""

    start: int
    end: int
    kind: Kind | None  # None for a clinical phrase that only looks like one of them
    neutral: str | None = None  # what to write instead; None where that could change the meaning


class Rule:
    """One kind of passage to find: the words that start it, its pattern, and its neutral wording."""

    def __init__(
        self, words: str, kind: Kind | None, neutral: str | None = None, *, match: str = "", after: str = ""
    ) -> None:
        """Makes a rule for any of `words`, where `match` holds from there on and `after` just before.

        By default, `match` is the word alone.
        Both ignore case, but within (?-i:…). Where `after` has a group `also`, what is found starts there.
        """
        self.words, self._kind, self._neutral = words.split(), kind, neutral
        self._match = re.compile(match or r"[^\W\d_]+\b", re.IGNORECASE)
        self._after = before(after) if after else None

    def find(self, text: str, place: int) -> Found | None:
        found = self._match.match(text, place)
        if found is None:
            return None
        if self._after is not None:
            context = preceded_by(self._after, text, place)
            if context is None:
                return None
            if context.groupdict().get("also") is not None:
                place = context.start("also")
        return Found(place, found.end(), self._kind, self._neutral)


class Words:
    """A text's words, in lower case and without accents, each at the place that it has in the text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._plain = f" {plain_letters(text)} "
        self._present = set(self._plain.split())

    def places(self, wanted: Set[str]) -> Iterator[tuple[int, str]]:
        """Yields the place of each occurrence of a wanted word, and the word."""
        for word in self._present & wanted:
            sought = f" {word} "
            place = self._plain.find(sought)
            while place >= 0:
                yield place, word
                place = self._plain.find(sought, place + 1)


class Rules:
    """Rules by the words that start them. At each place, the first that applies wins."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_word: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            for word in rule.words:
                self._by_word[word].append(rule)
        self._words = frozenset(self._by_word)

    def find(self, words: Words) -> Iterator[Found]:
        for place, word in words.places(self._words):
            for rule in self._by_word[word]:
                found = rule.find(words.text, place)
                if found:
                    yield found
                    break


def before(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern for `preceded_by`."""
    return re.compile(rf"(?:{pattern})\Z", re.IGNORECASE)


def preceded_by(pattern: re.Pattern[str], text: str, place: int) -> re.Match[str] | None:
    """Matches a pattern from `before` against the text just before `place`."""
    return pattern.search(text, max(place - _CONTEXT, 0), place)


def _plain_letter(code: int) -> int:
    letter = unicodedata.normalize("NFD", chr(code))[0].lower()
    return ord(letter if letter.isascii() and letter.isalpha() else " ")


_PLAIN_LETTERS = bytes(map(_plain_letter, range(256)))


def plain_letters(text: str) -> str:
    """Turns each character into a letter from a to z, or a space."""
    return text.encode("latin-1", "replace").translate(_PLAIN_LETTERS).decode()
