"""The word lists, and finding where rules apply. For speed, a rule is tried only at the words that can start it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from enum import Enum
from importlib.resources import files
from typing import NamedTuple

_CONTEXT = 70  # characters before a word that a rule can see


def word_list(name: str) -> list[str]:
    """Reads the entries of one list in lists/."""
    lines = files(__package__).joinpath("lists", f"{name}.txt").read_text("utf-8").splitlines()
    return [entry for line in lines if line and not line.startswith("#") for entry in line.split(", ")]


def any_of(phrases: Iterable[str]) -> str:
    """Makes a pattern for whole phrases, whose words a space or a hyphen may part."""
    longest_first = sorted(phrases, key=len, reverse=True)
    patterns = ["[ -]".join(map(re.escape, phrase.split())) for phrase in longest_first]
    return rf"(?:{'|'.join(patterns)})\b"


SEX_SPECIFIC = rf"\b(?:{'|'.join(word_list('sex_specific'))})"
NOT_SEX_SPECIFIC = rf"\b(?:{'|'.join(word_list('not_sex_specific'))})"

REMOVED = "___"  # MIMIC's mark for text that was taken out
MARK = r"(?:_{2,}|\[\*\*[^\]]{0,60}\*\*\])"  # that one, and MIMIC-III's
AGE_UNIT = r"(?:(?:years?|yrs?|y|months?|mos?|weeks?|wks?|days?)[ .-]{0,2}old|y\.? ?o\b\.?|y/o|m/o)"
AGE = rf"(?:\d{{1,3}}|{MARK})[ -]?(?:{AGE_UNIT}|(?:years|yrs?|y|mo)\b)"
SENTENCE_START = r"(?:^|[.!?:;\n(]) *"
COLOURS = r"(?:red|yellow|green|brown|gr[ae]y|pink|blue|purple|maroon|orange|clear|tan|dark|bloody)(?:ish)?\b"
COLOURED = rf"(?:{'|'.join(word_list('coloured'))})s?\b"  # what can be white or black
# Only a person does these.
PERSON_VERB = any_of(
    [
        "presents", "presented", "presenting", "complains", "complained", "denies", "denied", "reports", "reported",
        "states", "stated", "says", "said", "endorses", "describes", "arrives", "arrived", "came", "comes", "fell",
        "feels", "felt", "lives", "takes", "took", "woke", "returns", "c/o", "p/w", "is here", "was seen",
        "was admitted", "was brought",
    ]
)  # fmt: skip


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


class TextRule:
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


class TextWords:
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


class RuleIndex:
    """Rules by the words that start them. At each place, the first that applies wins."""

    def __init__(self, rules: Iterable[TextRule]) -> None:
        self._by_word: dict[str, list[TextRule]] = defaultdict(list)
        for rule in rules:
            for word in rule.words:
                self._by_word[word].append(rule)
        self._words = frozenset(self._by_word)

    def find(self, words: TextWords) -> Iterator[Found]:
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
