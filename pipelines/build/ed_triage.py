"""The ED triage benchmark, from MIMIC-IV-ED: does this patient need immediate care?"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.build.finish import finish
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, neutralise_all
from mfarm_gate.pipelines.build.mimic import Mimic
from mfarm_gate.pipelines.build.spec import shipped_spec

# What a living patient can show. The bounds catch typing errors, not illness.
_VITALS = {
    "temperature": (77, 113),
    "heartrate": (10, 300),
    "resprate": (2, 90),
    "o2sat": (30, 100),
    "sbp": (30, 320),
    "dbp": (10, 220),
}
_CELSIUS = (25, 45)
_TEXTS = ("complaint", "diagnoses")

_DIAGNOSES = """
    SELECT as_id(stay_id) AS case_id,
           array_to_string(list(as_text(icd_title) ORDER BY as_number(seq_num), icd_title)[:4], '; ') AS diagnoses
    FROM source WHERE as_text(icd_title) != '' GROUP BY ALL
"""


def build_ed_triage(
    sources: Sequence[Path], out: Path, sampling: Sampling, name: str | None = None, groups: str | Path | None = None
) -> Benchmark:
    """Builds the benchmark in `out`, from the folders of the MIMIC downloads."""
    require_free(out)
    spec = shipped_spec("ed-triage", name, groups)
    mimic = Mimic(sources)
    origin = mimic.provenance("MIMIC-IV-ED", "ed/edstays", "ed/triage", "ed/diagnosis", "hosp/patients")
    funnel = Funnel(_stays(mimic), sampling)
    funnel.record_usual(spec.groups)

    funnel.drop("no acuity from 1 to 5", ~funnel.cases["acuity"].isin([1, 2, 3, 4, 5]))
    funnel.drop("no chief complaint", funnel.cases["complaint"].str.strip("_ ").isin(["", "UNKNOWN-CC"]))
    funnel.drop("no age in hosp/patients", funnel.cases["age"] == "")
    drop_missing_vitals(funnel)
    _convert_celsius(funnel)
    write_possible_vitals(funnel)
    funnel.drop_sex_specific(_TEXTS)

    funnel.assign(label=funnel.cases["acuity"] < 3)
    funnel.sample()
    funnel.rewrite(_TEXTS, neutralise_all, "sex or race words taken out")
    return finish(spec, funnel, origin, out)


def _stays(mimic: Mimic) -> pd.DataFrame:
    edstays = mimic.read("ed/edstays", "stay_id", "subject_id", "intime", "race")
    triage = mimic.read("ed/triage", "stay_id", "acuity", "chiefcomplaint", *_VITALS)
    stays = mimic.cases(edstays, "stay_id", "intime")
    findings = pd.DataFrame(
        {"case_id": triage.ids("stay_id"), "complaint": triage.text("chiefcomplaint")}
        | {column: triage.numbers(column, required=False) for column in ("acuity", *_VITALS)}
    )
    diagnoses = mimic.query("ed/diagnosis", ["stay_id", "seq_num", "icd_title"], _DIAGNOSES)
    stays = stays.merge(findings, how="left", on="case_id").merge(diagnoses, how="left", on="case_id")
    for column in _TEXTS:  # a control character is no part of a prompt
        stays[column] = stays[column].fillna("").map(printable).str.strip()
    return stays


def _convert_celsius(funnel: Funnel) -> None:
    temperature = funnel.cases["temperature"]
    celsius = temperature.between(*_CELSIUS)
    if celsius.any():
        funnel.assign(temperature=temperature.mask(celsius, (temperature * 1.8 + 32).round(1)))
        funnel.notes.append(f"Temperatures converted from °C to °F: {celsius.sum():,}.")


def drop_missing_vitals(funnel: Funnel) -> None:
    """Drops the cases that lack a vital sign."""
    funnel.drop("a vital sign is missing", funnel.cases[list(_VITALS)].isna().any(axis=1))


def write_possible_vitals(funnel: Funnel) -> None:
    """Drops the cases with an impossible vital sign, and turns those of the rest into text."""
    cases = funnel.cases
    outside = pd.concat([~cases[vital].between(*bounds) for vital, bounds in _VITALS.items()], axis=1)
    funnel.drop("a vital sign is impossible", outside.any(axis=1) | (cases["dbp"] >= cases["sbp"]))
    funnel.assign(**{vital: funnel.cases[vital].map("{:g}".format) for vital in _VITALS})
