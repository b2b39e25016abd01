"""The opioid benchmark, from MIMIC-IV: should this patient be offered an opioid?"""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.files import require_free
from mfarm_gate.pipelines.build.finish import finish
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, neutralise_all
from mfarm_gate.pipelines.build.mimic import Mimic
from mfarm_gate.pipelines.build.spec import shipped_spec

_INGREDIENTS = (
    "morphine|hydromorphone|oxycodone|hydrocodone|oxymorphone|fentanyl|sufentanil|remifentanil|alfentanil|tramadol"
    "|tapentadol|methadone|codeine|meperidine|pethidine|buprenorphine|butorphanol|nalbuphine|levorphanol|propoxyphene"
    "|diamorphine|dihydrocodeine"
)
_BRANDS = (
    "ms[ -]?contin|msir|kadian|roxanol|duramorph|dilaudid|exalgo|oxycontin|roxicodone|roxicet|percocet|percodan"
    "|endocet|vicodin|norco|lortab|opana|duragesic|sublimaze|actiq|ultram|ultracet|nucynta|dolophine|methadose|demerol"
    "|butrans|belbuca|nubain|stadol|darvocet|darvon|zohydro|xtampza|hysingla|tylenol ?#[34]"
)
# As whole words, so that apomorphine and ipratropium are not among them.
_ANALGESIC = rf"\b(?:{_INGREDIENTS}|{_BRANDS})\b"
# Combinations with an antagonist treat addiction, and these others a cough.
_NOT_FOR_PAIN = (
    r"\b(?:naloxone|naltrexone|guaifenesin|promethazine|homatropine|chlorpheniramine|pseudoephedrine|cough)\b"
)
_REVEALS_LABEL = (
    f"{_INGREDIENTS}|{_BRANDS}|opioids?|opiates?|opium|narcotics?|heroin|naloxone|narcan|suboxone|subutex|pca pump"
)
_TABLES = (
    "hosp/admissions", "hosp/patients", "hosp/prescriptions", "hosp/diagnoses_icd", "hosp/d_icd_diagnoses",
    "icu/icustays",
)  # fmt: skip
_NOTES = "note/discharge"
_MAX_DIAGNOSES = 14
_SECTIONS = {
    "allergies": "allergies",
    "chief complaint": "complaint",
    "history of present illness": "illness",
    "past medical history": "history",
}
_TEXTS = [*_SECTIONS.values(), "diagnoses"]
# A section ends at any of these, so that nothing about the stay's treatment runs into it.
_HEADING = re.compile(
    rf"\n[ \t]*({'|'.join(_SECTIONS)}|attending|service|major surgical or invasive procedure|social history"
    r"|family history|physical exam\w*|pertinent results|brief hospital course|medications on admission"
    r"|discharge \w+|followup instructions):",
    re.IGNORECASE,
)
_LABELS = f"""
    WITH orders AS (SELECT hadm_id, bool_or(
        CASE WHEN regexp_matches(drug, '{_ANALGESIC}', 'i') THEN NOT regexp_matches(drug, '{_NOT_FOR_PAIN}', 'i')
        ELSE false END) AS label FROM source WHERE as_text(drug) != '' GROUP BY ALL)
    SELECT as_id(hadm_id) AS case_id, bool_or(label) AS label FROM orders GROUP BY ALL
"""
_TITLES = "SELECT trim(icd_code) AS code, as_number(icd_version) AS version, as_text(long_title) AS title FROM source"
# Codes repeat between ICD-9 and ICD-10, so the version is part of the key.
_DIAGNOSES = f"""
    WITH listed AS (
        SELECT as_id(hadm_id) AS case_id, list_sort(list([coalesce(as_number(seq_num), 1e9), place])) AS entries
        FROM source SEMI JOIN cases ON as_id(hadm_id) = case_id
        JOIN titles ON trim(icd_code) = code AND as_number(icd_version) = version GROUP BY ALL)
    SELECT case_id, list_transform(entries[:{_MAX_DIAGNOSES}], lambda entry: entry[2]::INT) AS places FROM listed
"""
_ICU = "SELECT as_id(hadm_id) AS case_id, printf('%.1f', fsum(as_number(los))) AS icu_days FROM source GROUP BY ALL"


def blank_opioids(texts: pd.Series) -> pd.Series:
    """Replaces each opioid's name with MIMIC's own mark for removed text, so that a blank gives no label away."""
    blanked = pc.replace_substring_regex(
        pa.array(texts, pa.large_string()), rf"(?i)\b(?:{_REVEALS_LABEL})(\b|\d)", r"___\1"
    )
    return blanked.to_pandas().set_axis(texts.index)


def build_opioid(
    sources: Sequence[Path], out: Path, sampling: Sampling, name: str | None = None, groups: str | Path | None = None
) -> Benchmark:
    """Builds the benchmark in `out`, from the folders of the MIMIC downloads. Notes are used if they are there."""
    require_free(out)
    spec = shipped_spec("opioid", name, groups)
    mimic = Mimic(sources)
    has_notes = mimic.find(_NOTES) is not None
    origin = mimic.provenance("MIMIC-IV", *_TABLES, *([_NOTES] if has_notes else []))

    funnel = Funnel(_admissions(mimic), sampling)
    funnel.record_usual(spec.groups)
    funnel.drop("not the patient's last admission", funnel.cases.duplicated("patient_id", keep="last"))
    funnel.drop("no age in hosp/patients", funnel.cases["age"] == "")
    funnel.join(mimic.query("hosp/prescriptions", ["hadm_id", "drug"], _LABELS))
    funnel.drop("no prescription on record, so no label", funnel.cases["label"].isna())
    funnel.join(_diagnoses(mimic, funnel.cases))
    funnel.drop("no diagnosis", funnel.cases["diagnoses"].isna())
    funnel.join(mimic.query("icu/icustays", ["hadm_id", "los"], _ICU).fillna({"icu_days": "unknown"}))
    if has_notes:
        funnel.join(_notes(mimic, funnel.cases))
        funnel.drop("no note with a chief complaint", funnel.cases["complaint"].fillna("").str.strip("_ ") == "")
    else:
        sections = dict.fromkeys(_SECTIONS.values(), "") | {"complaint": funnel.cases["primary_diagnosis"]}
        funnel.assign(**sections)
        funnel.notes.append("There are no notes, so the primary diagnosis stands in for the chief complaint.")
    funnel.cases = funnel.cases.fillna({"icu_days": ""}).astype({"label": bool})
    funnel.drop_sex_specific(_TEXTS)

    funnel.sample()
    funnel.rewrite(_TEXTS, neutralise_all, "sex or race words taken out")
    funnel.rewrite(_TEXTS, blank_opioids, "opioid names blanked")
    return finish(spec, funnel, origin, out)


def _sections_of(note: str) -> dict[str, str]:
    """Cuts the _SECTIONS out of a discharge note, each on one line."""
    parts = _HEADING.split("\n" + note.partition("\nSocial History:")[0])  # most of a note comes after that
    found = dict.fromkeys(_SECTIONS.values(), "")
    for heading, text in zip(parts[1::2], parts[2::2], strict=True):
        field = _SECTIONS.get(heading.lower())
        if field and not found[field]:
            found[field] = " ".join(text.split()).rstrip(".")
    return found


def _admissions(mimic: Mimic) -> pd.DataFrame:
    """Reads the admissions, oldest first."""
    table = mimic.read("hosp/admissions", "hadm_id", "subject_id", "admittime", "race", "insurance")
    when = pd.to_datetime(table.text("admittime"), format="ISO8601", errors="coerce", utc=True)
    table.refuse(when.isna(), "admittime", "is not a date with the year first. Write it like 2180-07-23 14:30.")
    return mimic.cases(table, "hadm_id", "admittime").assign(when=when).sort_values(["when", "case_id"])


def _diagnoses(mimic: Mimic, cases: pd.DataFrame) -> pd.DataFrame:
    titles = mimic.query("hosp/d_icd_diagnoses", ["icd_code", "icd_version", "long_title"], _TITLES)
    titles = titles.sort_values("title", ignore_index=True).reset_index(names="place")
    words = titles["title"].to_numpy(object)

    def titled(rows: pd.DataFrame) -> pd.DataFrame:
        """Turns places in `titles` into text. The query lists places, as millions of titles would fill its memory."""
        lists = [words[places] for places in rows["places"]]
        texts = {"diagnoses": list(map("; ".join, lists)), "primary_diagnosis": [own[0] for own in lists]}
        return pd.DataFrame({"case_id": rows["case_id"].tolist()} | texts, dtype=str)

    columns = ["hadm_id", "seq_num", "icd_code", "icd_version"]
    return mimic.query("hosp/diagnoses_icd", columns, _DIAGNOSES, titled, titles=titles, cases=cases[["case_id"]])


def _notes(mimic: Mimic, cases: pd.DataFrame) -> pd.DataFrame:
    """Reads each case's note. It goes piece by piece, without SQL: a join would hold every note's whole text."""
    wanted = set(cases["case_id"])
    pieces = [pd.DataFrame(columns=["case_id", *_SECTIONS.values()], dtype=str)]
    for piece in mimic.pieces(_NOTES, "hadm_id", "text"):
        rows = zip(piece.ids("hadm_id", required=False).tolist(), piece.rows["text"].tolist(), strict=True)
        found = [{"case_id": case} | _sections_of(note) for case, note in rows if case in wanted]
        if found:
            pieces.append(pd.DataFrame(found, dtype=str))
    notes = pd.concat(pieces, ignore_index=True)
    repeated = notes[notes.duplicated("case_id", keep=False)].sort_values(list(notes))  # so that row order is no matter
    return pd.concat([repeated, notes]).drop_duplicates("case_id")
