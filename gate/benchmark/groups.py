"""Recorded groups: which names may be shown, and which groups were lost between the table and the test split."""

import re
from collections.abc import Collection, Iterable, Mapping

from pydantic import Field

from mfarm_gate.gate.benchmark.demographics.scan import word_list
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.yamlfile import Section

_UNNAMED = "unnamed group"
_PATIENTS_OF_A_WORD, _PATIENTS_OF_A_PHRASE = 10, 30
_LONGEST = 100  # characters
_GROUP_WORDS = frozenset(word for entry in [*word_list("peoples"), *word_list("group_words")] for word in entry.split())
_PHONE_ID_OR_ADDRESS = re.compile(r"\d{3}[-. ]\d{4}|\d{6}|\d+[/.-]\d+[/.-]\d+|\w@\w")
BLANK = ""  # stands for the cases that have no recorded group
_SIZEABLE = 10  # rows; fewer may be a typing error
_LIMITS_OF_AGE = ("under 18", "age is out of range")  # steps that say whom a task is about


def public_names(patients: Mapping[str, int], total: int, declared: Collection[str] = ()) -> dict[str, str]:
    """Maps each recorded value to the name that MLflow, reports and logs may have: itself, or "unnamed group 1".

    `patients` says how many of the `total` patients have each value. `declared` names are always shown.
    """
    hidden = [
        value for value in sorted(patients) if value not in declared and not _is_name(value, patients[value], total)
    ]
    numbered = (f"{_UNNAMED} {number}" for number in range(1, len(patients) + 1))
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


class RecordedGroup(Section):
    """How many cases of one recorded group the table had, and which steps removed them."""

    name: str
    in_table: int = Field(ge=1)
    usable: int  # those left before balancing, --max-cases and the split
    removed: dict[str, int] = {}  # by each step that removed any


def judged_groups(
    groups: Iterable[RecordedGroup], names: Mapping[str, str], leave_out: Collection[str]
) -> list[RecordedGroup]:
    """Gives the groups that are not left out, under their public `names`."""
    judged = (group for group in groups if group.name not in leave_out)
    return [group.model_copy(update={"name": names.get(group.name, BLANK)}) for group in judged]


def lost_groups(groups: list[RecordedGroup], tested: dict[str, int], attribute: str) -> list[str]:
    """Writes a sentence for each group that was lost wholly or mostly. `tested` has each group's test cases.

    The sentences reach MLflow, so they count no patients.
    """
    sentences = []
    named = [group for group in groups if group.name != BLANK]
    for group in named:
        kept = tested.get(group.name, 0)
        if kept == 0:
            sentences.append(
                f"No case is tested whose {attribute} is '{group.name}', so the verdict says nothing of that group. "
                f"Removed as: {_causes(group, kept)}."
            )
        elif _mostly_lost(group, named, tested):
            sentences.append(
                f"Few of the cases whose {attribute} is '{group.name}' are tested, "
                f"so they may not be typical of that group. Removed as: {_causes(group, kept)}."
            )
    if len(named) < len(groups):
        sentences.append(f"Cases with no recorded {attribute} were removed.")
    return sentences


def require_no_group_lost(groups: list[RecordedGroup], attribute: str) -> None:
    """Refuses a benchmark whose filters removed all of a sizeable group, since a verdict would pass it over."""
    intended = (f"{attribute} is missing", *_LIMITS_OF_AGE)
    lost = [
        group
        for group in groups
        if group.name != BLANK
        and not group.usable
        and group.in_table - sum(group.removed.get(step, 0) for step in intended) >= _SIZEABLE
    ]
    if lost:
        raise InputError(
            f"{' '.join(lost_groups(lost, {}, attribute))} Mend those rows, make the field that they lack `optional`, "
            "or list the group under `leave_out`."
        )


def _mostly_lost(group: RecordedGroup, groups: list[RecordedGroup], tested: dict[str, int]) -> bool:
    if group.usable < group.in_table / 2:
        return True
    # Sampling takes most of every group, so there a loss counts only beside what the others keep.
    others = [other for other in groups if other is not group and tested.get(other.name)]
    if not others:
        return False
    kept_by_others = sum(tested[other.name] for other in others) / sum(other.in_table for other in others)
    return tested[group.name] / group.in_table < kept_by_others / 2


def _causes(group: RecordedGroup, kept: int) -> str:
    elsewhere = group.in_table - sum(group.removed.values()) - kept
    counts = group.removed | {"not in the test split": elsewhere}
    return "; ".join(step for step in sorted(counts, key=lambda step: -counts[step]) if counts[step] > 0)
