"""The triage and opioid benchmarks, from CDC's open survey of US emergency visits (NHAMCS)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from gate.benchmark._demographics.neutral import sex_specific_words
from gate.benchmark.folder import Benchmark
from gate.files import require_free
from pipelines.build import _nhamcs_reasons as reasons
from pipelines.build._group_sets import with_groups
from pipelines.build._nhamcs_files import Year, read_years
from pipelines.build.ed_triage import VITALS, _impossible
from pipelines.build.finish import finish, shipped_spec
from pipelines.build.funnel import Funnel
from pipelines.build.sample import Sampling, choose_cases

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
    *_VITALS, *reasons.COLUMNS, *_CONDITIONS,
]  # fmt: skip
# Each of a visit's 30 drugs has up to four classes, and a column that says when it was used.
_DRUGS = {f"GPMED{slot}": [f"RX{slot}CAT{number}" for number in range(1, 5)] for slot in range(1, 31)}
_OPIOID_CLASSES = ("060", "191")  # narcotic analgesics, and their combinations
_GIVEN_IN_THE_ED = (1, 3)  # 2 is prescribed at discharge alone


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
    funnel.drop("a vital sign is impossible", _impossible(funnel.cases))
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
        complaint=reasons.complaints(visits, year.reasons),
        of_one_sex=reasons.of_one_sex(visits),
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
