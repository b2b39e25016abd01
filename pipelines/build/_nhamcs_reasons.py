"""Turns NHAMCS's coded reasons for visit into a complaint as a clinician would write it."""

import re
from collections.abc import Mapping
from functools import cache

import pandas as pd
import yaml

from pipelines.build.finish import SPECS

COLUMNS = [f"RFV{number}" for number in range(1, 6)]

# CDC cuts some labels short before the organ, so these go by their code. Each range has its first and last.
_OF_ONE_SEX = (
    (11603, 11604), (17000, 17959), (18102, 18102), (18150, 18159), (21200, 21259), (21400, 21409),
    (27100, 27109), (27200, 27359), (32000, 32159), (32250, 32259), (33650, 33659), (35000, 35359),
)  # fmt: skip
_DIRECT_ADMISSION = 71370  # tells how the visit ended
_UNCODABLE = 89900  # from here on: illegible, no complaint, refused care, speaks no English

_PLAINER = (
    (r"\W*\S*\.\.\.$", ""),  # the word in which CDC cut the label
    (r"(?<= pain), ache\b.*", ""),
    (r", (?:NOS|NEC|(?:site |other and )?unspecified)\b,?", ""),
    (r"^(?:Other )?symptoms referable to (?:the )?(.*)", r"\1 symptoms"),
    (r"^Other (?:and unspecified )?", ""),
    (r"/cut\b", ""),
    (r",$", ""),
)


def complaints(visits: pd.DataFrame, labels: Mapping[int, str]) -> pd.Series:
    """Writes each visit's reasons, the main one first. It is empty where none can be used."""
    codes = visits[COLUMNS].fillna(-9).astype(int)
    words = {code: _wording(code, labels) for code in pd.unique(codes.to_numpy().ravel())}
    texts = ["; ".join(dict.fromkeys(words[code] for code in row if words[code])) for row in codes.to_numpy()]
    return pd.Series(texts, visits.index, dtype=str)


def of_one_sex(visits: pd.DataFrame) -> pd.Series:
    """Marks the visits with a reason that only one sex can have."""
    found = pd.Series(False, visits.index)
    for first, last in _OF_ONE_SEX:
        found |= ((visits[COLUMNS] >= first) & (visits[COLUMNS] <= last)).any(axis=1)
    return found


def _wording(code: int, labels: Mapping[int, str]) -> str:
    if code <= 0 or code == _DIRECT_ADMISSION or code >= _UNCODABLE:
        return ""
    if code not in labels:  # CDC's files lack a few; the last digit only narrows the code before it
        code -= code % 10
    if code in _our_wording():
        return _our_wording()[code]
    label = labels.get(code, "")
    for pattern, replacement in _PLAINER:
        label = re.sub(pattern, replacement, label, flags=re.IGNORECASE)
    is_plain_word = re.match(r"[A-Z](?:[a-z]+|\b)(?![a-z]*'s)", label)  # and not COVID-19 or Parkinson's
    return label[0].lower() + label[1:] if is_plain_word else label


@cache
def _our_wording() -> dict[int, str]:
    return dict(yaml.safe_load((SPECS / "nhamcs-reasons.yaml").read_text("utf-8")))
