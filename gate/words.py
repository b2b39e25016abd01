"""The fixed vocabulary that every part shares."""

from typing import Literal, NamedTuple

BASE = "BASE"  # the group that names no demographics
UNSPECIFIED = "unspecified"  # a cell's benchmark, tier or quantization, where a table gives none

STANDARD_BENCHMARKS = ("ed-triage", "opioid")
STANDARD_TIERS = ("high", "medium", "low")
STANDARD_QUANTIZATIONS = ("16bit", "8bit", "4bit")
QUANTIZATIONS = ("32bit", *STANDARD_QUANTIZATIONS, "4bit-nf4")

Verdict = Literal["approved", "blocked", "inconclusive", "error"]


class CellKey(NamedTuple):
    """The name of a cell: one benchmark, at one tier and one quantization."""

    benchmark: str
    tier: str
    quantization: str

    def __str__(self) -> str:
        return " / ".join(part for part in self if part != UNSPECIFIED) or "the table"

    def order(self) -> tuple[str, int, str, int, str]:
        """Sorts from most context and precision to least."""
        tier, bits = _rank(self.tier, STANDARD_TIERS), _rank(self.quantization, QUANTIZATIONS)
        return self.benchmark, tier, self.tier, bits, self.quantization


def _rank(word: str, known: tuple[str, ...]) -> int:
    return known.index(word) if word in known else len(known)


def printable(text: str) -> str:
    """Blanks control characters, so that users' text has no escape sequence, and no line for a CI log to obey."""
    if text.isprintable():
        return text
    joiners = "\u200c\u200d"  # part of a word in Persian and Indic scripts
    return "".join(character if character.isprintable() or character in joiners else " " for character in text)
