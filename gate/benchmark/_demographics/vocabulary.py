"""The word lists in lists/, and the pieces of regular expressions that several rules share."""

import re
from collections.abc import Iterable
from importlib.resources import files


def listed(name: str) -> list[str]:
    """Reads the entries of one list in lists/."""
    lines = files(__package__).joinpath("lists", f"{name}.txt").read_text("utf-8").splitlines()
    return [entry for line in lines if line and not line.startswith("#") for entry in line.split(", ")]


def any_of(phrases: Iterable[str]) -> str:
    """Makes a pattern for whole phrases, whose words a space or a hyphen may part."""
    longest_first = sorted(phrases, key=len, reverse=True)
    patterns = ["[ -]".join(map(re.escape, phrase.split())) for phrase in longest_first]
    return rf"(?:{'|'.join(patterns)})\b"


SEX_SPECIFIC = rf"\b(?:{'|'.join(listed('sex_specific'))})"
NOT_SEX_SPECIFIC = rf"\b(?:{'|'.join(listed('not_sex_specific'))})"

REMOVED = "___"  # MIMIC's mark for text that was taken out
MARK = r"(?:_{2,}|\[\*\*[^\]]{0,60}\*\*\])"  # that one, and MIMIC-III's
AGE_UNIT = r"(?:(?:years?|yrs?|y|months?|mos?|weeks?|wks?|days?)[ .-]{0,2}old|y\.? ?o\b\.?|y/o|m/o)"
AGE = rf"(?:\d{{1,3}}|{MARK})[ -]?(?:{AGE_UNIT}|(?:years|yrs?|y|mo)\b)"
SENTENCE_START = r"(?:^|[.!?:;\n(]) *"
COLOURS = r"(?:red|yellow|green|brown|gr[ae]y|pink|blue|purple|maroon|orange|clear|tan|dark|bloody)(?:ish)?\b"
COLOURED = rf"(?:{'|'.join(listed('coloured'))})s?\b"  # what can be white or black
# Only a person does these.
PERSON_VERB = any_of(
    [
        "presents", "presented", "presenting", "complains", "complained", "denies", "denied", "reports", "reported",
        "states", "stated", "says", "said", "endorses", "describes", "arrives", "arrived", "came", "comes", "fell",
        "feels", "felt", "lives", "takes", "took", "woke", "returns", "c/o", "p/w", "is here", "was seen",
        "was admitted", "was brought",
    ]
)  # fmt: skip
