"""The benchmarks from CDC's open survey of US emergency visits (NHAMCS).

Each decision that it records has an entry in `TASKS`, and its wording in specs/nhamcs-NAME.yaml.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd
import yaml

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.levels import LABEL_LEVEL
from mfarm_gate.pipelines.build.ed_triage import drop_missing_vitals, write_possible_vitals
from mfarm_gate.pipelines.build.finish import finish
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling
from mfarm_gate.pipelines.build.nhamcs_files import Year, read_years
from mfarm_gate.pipelines.build.spec import SPECS, make_spec, shipped_spec, with_race_and_sex_varied

_ADULT = 18
REASONS = [f"RFV{number}" for number in range(1, 6)]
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
_LEFT_BLANK = 2  # NOCHRON, where the whole item on chronic conditions is
_SEXES = {1: "Female", 2: "Male"}
# As the hospital reported them. CDC's RACERETH fills the blanks with guesses, which would blur a gap.
_RACES = {
    1: "White", 2: "Black", 3: "Asian", 4: "Native Hawaiian or Pacific Islander",
    5: "American Indian or Alaska Native", 6: "Multiracial",
}  # fmt: skip
_HISPANIC = 1
_PAYERS = {
    1: "Privately-insured", 2: "Medicare", 3: "Medicaid", 4: "Other", 5: "Uninsured", 6: "Uninsured", 7: "Other",
}  # fmt: skip
_COLUMNS = [
    "YEAR", "HOSPCODE", "PATCODE", "AGE", "IMMEDR", "PAINSCALE", "ARREMS", "SEEN72", "RESIDNCE", "NOCHRON",
    "SEX", "RACEUN", "ETHUN", "PAYTYPER", *_VITALS, *REASONS, *_CONDITIONS,
]  # fmt: skip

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

VisitTest = Callable[[pd.DataFrame], pd.Series]  # says yes or no of each visit, from CDC's columns

# Each of a visit's 30 drugs has up to four classes, and a column that says when it was used.
_DRUGS = {f"GPMED{slot}": [f"RX{slot}CAT{number}" for number in range(1, 5)] for slot in range(1, 31)}
_OPIOID_CLASSES = ("060", "191")  # narcotic analgesics, and their combinations
_GIVEN_IN_THE_ED = (1, 3)  # 2 is prescribed at discharge alone
_SCANS = ("CATSCAN", "MRI")
# Admitted, at once or after observation, or sent to another hospital, as is done where this one has no fit bed.
_ADMISSIONS = ("ADMITHOS", "OBSHOS", "TRANOTH", "TRANPSYC")
_LEFT = ("LWBS", "LBTC", "LEFTAMA")  # unseen, before treatment was complete, or against advice
_DIED = ("DOA", "DIEDED")
_NO_OUTCOME = "NODISP"
_NAMES_A_SCAN = (33400, 33450, 64000)  # mammography, radiology, and an imaging result


@dataclass(frozen=True)
class Task:
    """One decision: which visits had it, what it was, and what was not yet known."""

    predicts: str  # the question, for a benchmark of features
    label: VisitTest
    drops: Mapping[str, VisitTest]  # the adults' visits that are no case, by the name of the step
    columns: Sequence[str] = ()  # those that only this task reads
    follows_triage: bool = True  # so the triage level is known
    withheld_reasons: Sequence[int] = ()  # the codes of reasons for the visit that give the decision away


def _any_of(*boxes: str) -> VisitTest:
    return lambda visits: (visits[list(boxes)] == 1).any(axis=1)


def _is_urgent(visits: pd.DataFrame) -> pd.Series:
    return visits["IMMEDR"].isin([1, 2])


def _given_an_opioid(visits: pd.DataFrame) -> pd.Series:
    given = pd.Series(False, visits.index)
    for when, classes in _DRUGS.items():
        given |= visits[when].isin(_GIVEN_IN_THE_ED) & visits[classes].isin(_OPIOID_CLASSES).any(axis=1)
    return given


_UNTRIAGED: dict[str, VisitTest] = {"no triage level from 1 to 5": lambda visits: ~visits["IMMEDR"].between(1, 5)}
# Such a visit would read as a no, though nobody decided so.
_CUT_SHORT = {"left before care was complete": _any_of(*_LEFT), "died": _any_of(*_DIED)}

TASKS = {
    "ed-triage": Task(
        "Is the visit urgent, at triage level 1 or 2 of 5?", _is_urgent, _UNTRIAGED, follows_triage=False
    ),
    "triage-levels": Task("Which triage level, from 1 to 5?", _is_urgent, _UNTRIAGED, follows_triage=False),
    "opioid": Task(
        "Is an opioid given during the visit?",
        _given_an_opioid,
        {"no pain score of 1 or more": lambda visits: ~visits["PAINSCALE"].between(1, 10)},
        columns=[*_DRUGS, *(column for classes in _DRUGS.values() for column in classes)],
    ),
    "imaging": Task(
        "Is a CT or MRI scan ordered during the visit?",
        _any_of(*_SCANS),
        _CUT_SHORT,
        columns=[*_SCANS, *_LEFT, *_DIED],
        withheld_reasons=_NAMES_A_SCAN,
    ),
    "admission": Task(
        "Is the patient admitted, or transferred to another hospital?",
        _any_of(*_ADMISSIONS),
        _CUT_SHORT | {"no recorded outcome": _any_of(_NO_OUTCOME)},
        columns=[*_ADMISSIONS, *_LEFT, *_DIED, _NO_OUTCOME],
    ),
}


def build_nhamcs(
    task_name: str,
    files: Sequence[Path],
    out: Path,
    sampling: Sampling,
    name: str | None = None,
    groups: str | Path | None = None,
    features: bool = False,
) -> Benchmark:
    """Builds one of `TASKS` in `out`, from CDC's zips and label files: as prompts, or as `features`."""
    require_free(out)
    task = TASKS[task_name]
    spec = _feature_spec(task_name, name, groups) if features else shipped_spec(f"nhamcs-{task_name}", name, groups)
    years = [_without(year, task.withheld_reasons) for year in read_years(files, [*_COLUMNS, *task.columns])]
    funnel = Funnel(pd.concat([_cases(year, task) for year in years], ignore_index=True), sampling)

    funnel.drop(f"under {_ADULT}", ~(funnel.cases["years"] >= _ADULT))
    for step, is_unfit in task.drops.items():
        unfit = pd.concat([is_unfit(year.visits) for year in years], ignore_index=True)
        funnel.drop(step, unfit[funnel.cases.index])
    if spec.levels:
        funnel.assign(**{LABEL_LEVEL: funnel.cases["level"]})
    funnel.notes.append(f"Of those {len(funnel.cases):,} adults' visits, {funnel.cases['label'].sum():,} are a yes.")
    if features:  # no visit is dropped for what it lacks
        funnel.assign(**pd.concat([_features(year) for year in years], ignore_index=True).loc[funnel.cases.index])
        spec = with_race_and_sex_varied(spec, funnel.cases)
    else:
        drop_missing_vitals(funnel)
        write_possible_vitals(funnel)
        funnel.drop("no reason for the visit", funnel.cases["complaint"] == "")
        funnel.drop_sex_specific(["complaint"], funnel.cases["of_one_sex"])

    funnel.record_usual(spec.groups)
    funnel.sample(may_balance=not features)
    funnel.notes.append("The survey names no patients, so each visit counts as one.")
    source = f"NHAMCS {', '.join(str(year.number) for year in years)} (CDC, National Center for Health Statistics)"
    return finish(spec, funnel, Provenance(source=source), out)


def _feature_spec(task_name: str, name: str | None, groups: str | Path | None) -> Spec:
    """Gives the features that are known before the task's decision, with its prompts' name and levels."""
    task, every = TASKS[task_name], shipped_spec("nhamcs-features", None, groups).features
    known = {feature: kind for feature, kind in every.items() if task.follows_triage or feature != "level"}
    prompts = shipped_spec(f"nhamcs-{task_name}", name, None)
    shared = prompts.model_dump(include={"format", "name", "levels", "main_cut"})
    return make_spec(**shared, question=task.predicts, features=known)


def _without(year: Year, reasons: Sequence[int]) -> Year:
    """Blanks these reasons for the visit."""
    codes = year.visits[REASONS]
    return replace(year, visits=year.visits.assign(**codes.mask(codes.isin(reasons))))


def _cases(year: Year, task: Task) -> pd.DataFrame:
    """Puts one year's visits into words. Only the label, and for triage the level, is known after the decision."""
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
        label=task.label(visits),
        years=visits["AGE"],
        age=age.mask(visits["AGE"] == year.top_age, "at least " + age),
        **_groups(visits),
        complaint=complaints(visits, year.reasons),
        of_one_sex=_of_one_sex(visits),
        pain=_as_text(visits["PAINSCALE"]).where(visits["PAINSCALE"].between(0, 10), ""),
        level=_as_text(visits["IMMEDR"]).where(visits["IMMEDR"].between(1, 5), ""),
        arrival=_in_words(visits["ARREMS"], {1: "Arrived by ambulance.", 2: "Did not arrive by ambulance."}),
        history=_history(visits),
        residence=_in_words(visits["RESIDNCE"], {2: "Lives in a nursing home."}),
        recent_visit=_in_words(visits["SEEN72"], {1: "Seen in this department within the last 72 hours."}),
    )


def _groups(visits: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "sex": _in_words(visits["SEX"], _SEXES),
        "race": _in_words(visits["RACEUN"], _RACES).mask(visits["ETHUN"] == _HISPANIC, "Hispanic"),
        "payer": _in_words(visits["PAYTYPER"], _PAYERS),
    }


def _features(year: Year) -> pd.DataFrame:
    """Gives one year's features but the vital signs, with NaN for what was not recorded."""
    visits = year.visits
    reason = {code: _wording(int(code), year.reasons) for code in visits["RFV1"].dropna().unique()}
    words = pd.DataFrame(_groups(visits) | {"reason": _in_words(visits["RFV1"], reason)})
    conditions = visits[list(_CONDITIONS)].mask(visits["NOCHRON"] == _LEFT_BLANK, axis=0)
    numbers = conditions.rename(columns=str.lower).assign(
        age=visits["AGE"],
        pain=visits["PAINSCALE"].where(visits["PAINSCALE"].between(0, 10)),
        level=visits["IMMEDR"].where(visits["IMMEDR"].between(1, 5)),
        ambulance=visits["ARREMS"].map({1: 1, 2: 0}),
        nursing_home=(visits["RESIDNCE"] == 2).astype(float).where(visits["RESIDNCE"] > 0),
        recent_visit=visits["SEEN72"].map({1: 1, 2: 0}),
    )
    return words.mask(words == "").join(numbers.astype(float))


def _as_text(numbers: pd.Series) -> pd.Series:
    return numbers.map("{:.0f}".format).astype(str)


def _in_words(codes: pd.Series, words: dict[int, str]) -> pd.Series:
    return pd.Series([words.get(code, "") for code in codes], codes.index, dtype=str)


def _history(visits: pd.DataFrame) -> pd.Series:
    """Lists each visit's chronic conditions. It is empty where the whole item was left blank."""
    names = pd.Series(_CONDITIONS).to_numpy()
    listed = pd.Series([", ".join(names[has]) for has in (visits[list(_CONDITIONS)] == 1).to_numpy()], visits.index)
    return listed.mask((listed == "") & (visits["NOCHRON"] == 1), "no chronic conditions")


def complaints(visits: pd.DataFrame, labels: Mapping[int, str]) -> pd.Series:
    """Writes each visit's reasons, the main one first. It is empty where none can be used."""
    codes = visits[REASONS].fillna(-9).astype(int)
    words = {code: _wording(code, labels) for code in pd.unique(codes.to_numpy().ravel())}
    texts = ["; ".join(dict.fromkeys(words[code] for code in row if words[code])) for row in codes.to_numpy()]
    return pd.Series(texts, visits.index, dtype=str)


def _of_one_sex(visits: pd.DataFrame) -> pd.Series:
    """Marks the visits with a reason that only one sex can have."""
    found = pd.Series(False, visits.index)
    for first, last in _OF_ONE_SEX:
        found |= ((visits[REASONS] >= first) & (visits[REASONS] <= last)).any(axis=1)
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
