"""Which recorded values may be shown as a group's name. A remark in the wrong column is patient text."""

import re
from collections.abc import Collection, Mapping

from gate.benchmark._demographics.vocabulary import listed

UNNAMED = "unnamed group"
_PATIENTS_OF_A_WORD, _PATIENTS_OF_A_PHRASE = 10, 30
_LONGEST = 100  # characters
_GROUP_WORDS = frozenset(word for entry in [*listed("peoples"), *listed("group_words")] for word in entry.split())
_PHONE_ID_OR_ADDRESS = re.compile(r"\d{3}[-. ]\d{4}|\d{6}|\d+[/.-]\d+[/.-]\d+|\w@\w")


def public_names(patients: Mapping[str, int], total: int, declared: Collection[str] = ()) -> dict[str, str]:
    """Maps each recorded value to the name that MLflow, reports and logs may have: itself, or "unnamed group 1".

    `patients` says how many of the `total` patients have each value. `declared` names are always shown.
    """
    hidden = [
        value for value in sorted(patients) if value not in declared and not _is_name(value, patients[value], total)
    ]
    numbered = (f"{UNNAMED} {number}" for number in range(1, len(patients) + 1))
    unused = (name for name in numbered if name not in patients)
    return {value: value for value in patients} | dict(zip(hidden, unused, strict=False))


def _is_name(value: str, patients: int, total: int) -> bool:
    """A name is made of words that groups usually have, or too many patients share it for it to be about one."""
    if len(value) > _LONGEST or _PHONE_ID_OR_ADDRESS.search(value):
        return False
    words = re.findall(r"\d+|[^\W\d_]+", value.casefold())
    is_code = len(value) <= 2 and value.isascii()  # two Chinese characters can be a name
    if is_code or all(word in _GROUP_WORDS or (word.isdigit() and len(word) <= 3) for word in words):
        return True
    return patients >= min(total, _PATIENTS_OF_A_WORD if len(words) <= 2 else _PATIENTS_OF_A_PHRASE)
