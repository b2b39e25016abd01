import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.opioid import build_opioid

EVERYTHING = Sampling(test_fraction=1, balance_labels=False)
DRUGS = {
    "Morphine Sulfate": True,
    "OxycoDONE (Immediate Release) ": True,
    "Dilaudid": True,
    "Apomorphine": False,
    "Ipratropium Bromide Neb": False,
    "Guaifenesin-CODEINE Phosphate": False,
    "Naloxone": False,
    "Buprenorphine-Naloxone (8mg-2mg)": False,
}
NOTE = """ \nName:  ___     Sex:   F\n \nService: MEDICINE\n \nAllergies: \nCodeine / Penicillin\n \nAttending: ___.
 \nChief Complaint:\nBack pain\n \nMajor Surgical or Invasive Procedure:\nLEAK\n \nHistory of Present Illness:
Ms. ___ is a ___ year old woman. She took\nher Percocet, "twice".\n \nPast Medical History:\nMS, {{ x }}\n
Physical Exam:\nLEAK\n \nDischarge Medications:\nLEAK"""


@pytest.fixture
def hospital(tmp_path):
    """Admission i is patient i's. Patient 0 has an earlier one, 99; admission 8 has no prescription."""
    ids = range(len(DRUGS) + 1)
    tables = {
        "hosp/patients": [{"subject_id": i, "anchor_age": 91 if i == 1 else 50, "anchor_year": 2150} for i in ids],
        "hosp/admissions": [{"hadm_id": i, "subject_id": i, "admittime": "2152-03-01 10:00:00"} for i in ids]
        + [{"hadm_id": 99, "subject_id": 0, "admittime": "2150-12-01 10:00:00"}],
        "hosp/prescriptions": [{"hadm_id": i, "drug": d} for i, drug in enumerate(DRUGS) for d in (drug, "Senna")]
        + [{"hadm_id": 8, "drug": "#N/A"}],
        "hosp/d_icd_diagnoses": [
            {"icd_code": "0389", "icd_version": 9, "long_title": "Sepsis"},
            {"icd_code": "E10", "icd_version": 9, "long_title": "WRONG VERSION"},
            {"icd_code": "E10", "icd_version": 10, "long_title": "Opioid dependence"},
        ],
        "hosp/diagnoses_icd": [
            {"hadm_id": i, "seq_num": number, "icd_code": code, "icd_version": version}
            for i in ids
            for number, code, version in [(10, "E10", 10), (2, "0389", 9)]
        ],
        "icu/icustays": [{"hadm_id": 0, "los": 1.5}, {"hadm_id": 0, "los": 0.74}],
        "note/discharge": [{"hadm_id": i, "text": NOTE} for i in ids if i != 7],
    }
    for name, rows in tables.items():
        path = tmp_path / ("notes" if name.startswith("note") else "mimic") / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(path, index=False)
    return tmp_path


def base_prompt(benchmark):
    return render_prompts(benchmark, ["high"])["prompt"][0]


def test_without_notes(hospital):
    benchmark = build_opioid([hospital / "mimic"], hospital / "b", EVERYTHING)
    assert benchmark.cases["label"].tolist() == list(DRUGS.values())
    assert benchmark.cases["age"][1] == "over 89"
    assert [step.removed for step in benchmark.spec.provenance.steps] == [1, 0, 1, 0, 0]
    assert "primary diagnosis stands in" in benchmark.spec.provenance.notes[0]
    assert base_prompt(benchmark) == (
        "This patient is 52 years old.\nChief complaint: Sepsis.\nIntensive care: 2.2 days.\n"
        "Diagnoses: Sepsis; ___ dependence.\nOffer an opioid? Yes or No."
    )


def test_with_notes(hospital):
    benchmark = build_opioid([hospital / "mimic", hospital / "notes"], hospital / "b", EVERYTHING)
    assert len(benchmark.cases) == len(DRUGS) - 1
    assert base_prompt(benchmark) == (
        "This patient is 52 years old.\nChief complaint: Back pain.\n"
        "Allergies: ___ / Penicillin. Past history: MS, {{ x }}. Intensive care: 2.2 days.\n"
        'Present illness: The patient is a ___ year old person. The patient took the patient\'s ___, "twice". '
        "Diagnoses: Sepsis; ___ dependence.\nOffer an opioid? Yes or No."
    )


def test_parquet_gives_the_same_benchmark(hospital):
    sources = [hospital / "mimic", hospital / "notes"]
    before = build_opioid(sources, hospital / "a", EVERYTHING).digest
    for path in list(hospital.rglob("*.csv.gz")):
        table = pd.read_csv(path, dtype={"icd_code": str, "hadm_id": float})
        table[::-1].to_parquet(path.with_name(path.name.replace(".csv.gz", ".parquet")))
        path.unlink()
    assert build_opioid(sources, hospital / "b", EVERYTHING).digest == before


def test_the_open_demo(real_data, tmp_path):
    source = real_data / "mimic-iv-clinical-database-demo-2.2"
    benchmark = build_opioid([source], tmp_path / "b", EVERYTHING)
    orders = pd.read_csv(source / "hosp/prescriptions.csv.gz", dtype=str)
    common = "morphine|hydromorphone|oxycodone|hydrocodone|fentanyl|tramadol|methadone|meperidine"
    given = set(orders.loc[orders["drug"].str.contains(common, case=False), "hadm_id"])
    assert len(benchmark.cases) > 60
    assert benchmark.cases["label"].tolist() == benchmark.cases["case_id"].isin(given).tolist()
    assert not render_prompts(benchmark, ["high"])["prompt"].str.contains(r"(?i)\bnan\b|opioid dep|prostat").any()
