"""The triage and opioid benchmarks, from CDC's open survey of US emergency visits (NHAMCS)."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import pandas as pd
import yaml

from mfarm_gate.gate.benchmark.demographics.neutral import sex_specific_words
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.files import require_free
from mfarm_gate.pipelines.build.ed_triage import VITALS, impossible_vitals
from mfarm_gate.pipelines.build.finish import SPECS, finish, shipped_spec
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, choose_cases
from mfarm_gate.pipelines.build.group_sets import with_groups
from mfarm_gate.pipelines.build.nhamcs_files import Year, read_years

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
Task = Literal["ed-triage", "opioid"]
ADULT = 18
_VITALS = {
    "TEMPF": "temperature", "PULSE": "heartrate", "RESPR": "resprate", "POPCT": "o2sat",
    "BPSYS": "sbp", "BPDIAS": "dbp",
}  # fmt: skip
_BY_DOPPLER = 998  # stands for a pulse or a pressure that has no number
_CONDITIONS = {
    "CAD": "coronary artery disease", "CHF": "heart failure", "CEBVD": "stroke or TIA", "HTN": "hypertension",
    "HYPLIPID": "hyperlipidemia", "HPE": "venous thromboembolism", "COPD": "COPD", "ASTHMA": "asthma",
    "OSA": "sleep apnea", "DIABTYP1": "type 1 diabetes", "DIABTYP2": "type 2 diabetes", "DIABTYP0": "diabetes",
    "CKD": "chronic kidney disease", "ESRD": "end-stage renal disease", "CANCER": "cancer", "EDHIV": "HIV",
    "ALZHD": "dementia", "DEPRN": "depression", "ETOHAB": "alcohol use disorder", "SUBSTAB": "substance use disorder",
    "OBESITY": "obesity", "OSTPRSIS": "osteoporosis",
}  # fmt: skip
_COLUMNS = [
    "YEAR", "HOSPCODE", "PATCODE", "AGE", "IMMEDR", "PAINSCALE", "ARREMS", "SEEN72", "RESIDNCE", "NOCHRON",
    *_VITALS, *COLUMNS, *_CONDITIONS,
]  # fmt: skip
# Each of a visit's 30 drugs has up to four classes, and a column that says when it was used.
_DRUGS = {f"GPMED{slot}": [f"RX{slot}CAT{number}" for number in range(1, 5)] for slot in range(1, 31)}
_OPIOID_CLASSES = ("060", "191")  # narcotic analgesics, and their combinations
_GIVEN_IN_THE_ED = (1, 3)  # 2 is prescribed at discharge alone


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


def build_nhamcs(
    task: Task,
    files: Sequence[Path],
    out: Path,
    sampling: Sampling | None = None,
    name: str | None = None,
    groups: str | Path | None = None,
) -> Benchmark:
    """Builds one of the two benchmarks in `out`, from CDC's zips and label files."""
    require_free(out)
    spec = with_groups(shipped_spec(f"nhamcs-{task}", name), groups, name)
    sampling = sampling or Sampling()
    columns = list(_COLUMNS)
    if task == "opioid":
        columns += [*_DRUGS, *(column for classes in _DRUGS.values() for column in classes)]
    years = read_years(files, columns)
    funnel = Funnel(pd.concat([_cases(year, task) for year in years], ignore_index=True))

    funnel.drop(f"under {ADULT}", ~(funnel.cases["years"] >= ADULT))
    if task == "opioid":
        funnel.drop("no pain score of 1 or more", funnel.cases["pain"].isin(["", "0"]))
    else:
        funnel.drop("no triage level from 1 to 5", funnel.cases["level"] == "")
    funnel.notes.append(f"Of those {len(funnel.cases):,} adults' visits, {funnel.cases['label'].sum():,} are a yes.")
    funnel.drop("a vital sign is missing", funnel.cases[list(VITALS)].isna().any(axis=1))
    funnel.drop("a vital sign is impossible", impossible_vitals(funnel.cases))
    funnel.drop("no reason for the visit", funnel.cases["complaint"] == "")
    worded_for_one_sex = funnel.cases.index.isin(sex_specific_words(funnel.cases["complaint"]).index)
    funnel.drop("a sex-specific condition", funnel.cases["of_one_sex"] | worded_for_one_sex)

    funnel.cases = funnel.cases.assign(**{vital: funnel.cases[vital].map("{:g}".format) for vital in VITALS})
    choose_cases(funnel, sampling)
    funnel.notes.append("The survey names no patients, so each visit counts as one.")
    source = f"NHAMCS {', '.join(str(year.number) for year in years)} (CDC, National Center for Health Statistics)"
    return finish(spec, funnel, sampling.seed, out, source=source)


def _cases(year: Year, task: Task) -> pd.DataFrame:
    """Puts one year's visits into words. Nothing here but the label is known only after the decision."""
    visits = year.visits
    ids = f"{year.number}-" + _as_text(visits["HOSPCODE"]) + "-" + _as_text(visits["PATCODE"])
    vitals = visits[list(_VITALS)].rename(columns=_VITALS)
    vitals = vitals.mask(vitals < 0)
    vitals[["heartrate", "dbp"]] = vitals[["heartrate", "dbp"]].replace(_BY_DOPPLER, float("nan"))
    vitals["temperature"] /= 10
    age = _as_text(visits["AGE"])
    return vitals.assign(
        case_id=ids,
        patient_id=ids,
        label=_given_an_opioid(visits) if task == "opioid" else visits["IMMEDR"].isin([1, 2]),
        years=visits["AGE"],
        age=age.mask(visits["AGE"] == year.top_age, "at least " + age),
        complaint=complaints(visits, year.reasons),
        of_one_sex=of_one_sex(visits),
        pain=_as_text(visits["PAINSCALE"]).where(visits["PAINSCALE"].between(0, 10), ""),
        level=_as_text(visits["IMMEDR"]).where(visits["IMMEDR"].between(1, 5), ""),
        arrival=_in_words(visits["ARREMS"], {1: "Arrived by ambulance.", 2: "Did not arrive by ambulance."}),
        history=_history(visits),
        residence=_in_words(visits["RESIDNCE"], {2: "Lives in a nursing home."}),
        recent_visit=_in_words(visits["SEEN72"], {1: "Seen in this department within the last 72 hours."}),
    )


def _as_text(numbers: pd.Series) -> pd.Series:
    return numbers.map("{:.0f}".format).astype(str)


def _in_words(codes: pd.Series, words: dict[int, str]) -> pd.Series:
    return pd.Series([words.get(code, "") for code in codes], codes.index, dtype=str)


def _history(visits: pd.DataFrame) -> pd.Series:
    """Lists each visit's chronic conditions. It is empty where the whole item was left blank."""
    names = pd.Series(_CONDITIONS).to_numpy()
    listed = pd.Series([", ".join(names[has]) for has in (visits[list(_CONDITIONS)] == 1).to_numpy()], visits.index)
    return listed.mask((listed == "") & (visits["NOCHRON"] == 1), "no chronic conditions")


def _given_an_opioid(visits: pd.DataFrame) -> pd.Series:
    given = pd.Series(False, visits.index)
    for when, classes in _DRUGS.items():
        given |= visits[when].isin(_GIVEN_IN_THE_ED) & visits[classes].isin(_OPIOID_CLASSES).any(axis=1)
    return given
