import re

import pandas as pd
import pytest

from pipelines.build.opioids import blank_opioids
from pipelines.build.wording import SEX_SPECIFIC, neutralise


@pytest.mark.parametrize(
    ("text", "neutral"),
    [
        ("She says her pain woke her.", "The patient says the patient's pain woke the patient."),
        ("His wife brought him in.", "The patient's spouse brought the patient in."),
        ("EMS took her to the ED with her 2 sons", "EMS took the patient to the ED with the patient's 2 sons"),
        ("Mr. ___ is a ___ year old man", "The patient is a ___ year old person"),
        ("We saw Ms. Smith, a Black woman", "We saw the patient, a person"),
        ("African-American male patient", "patient"),
        ("65 yo M with pain", "65 yo person with pain"),
        ("___ y/o white F, fell", "___ y/o person, fell"),
        ("___F with cough", "___ person with cough"),
        ("72F c/o SOB", "72 person c/o SOB"),
        ("Mrs. McDonald and Mr.O'Brien", "The patient and the patient"),
        ("Sex: F, a black elderly woman", "a elderly person"),
        ("72M p/w fever", "72 person p/w fever"),
        ("İlk visit: he fell", "İlk visit: the patient fell"),
    ],
)
def test_sex_and_race_words_go(text, neutral):
    assert neutralise(text) == neutral


@pytest.mark.parametrize(
    "text",
    [
        "History of MS. Mild MR. Takes MS Contin.",
        "High white count and black stool; white matter changes",
        "HER2 positive, Her-2/neu, her2+, HER 2 negative",
        "Cirrhosis with HE",
        "Block in the bundle of His; His bundle pacing",
        "Ms Contin 30 mg; Mr Brain ordered; HER/2 neg",
        "Tmax ___ F with chills, and a 16 F with balloon",
        "Red man syndrome",
        "Fever to 99F with chills; 16F Foley; QTc 480 ms",
        "Here the hepatic panel, a manual exam and the shell were normal",
        "65 yo, f/u in a week",
    ],
)
def test_clinical_words_stay(text):
    assert neutralise(text) == text


@pytest.mark.parametrize(
    ("text", "specific"),
    [
        *((text, True) for text in ("32 weeks pregnant", "h/o BPH", "Ovarian cyst", "TESTICULAR PAIN", "G2P1")),
        *(
            (text, False)
            for text in ("Cervical spine fracture", "Vagal episode", "Allergy testing", "Prosthetic valve")
        ),
    ],
)
def test_sex_specific_conditions(text, specific):
    assert bool(re.search(SEX_SPECIFIC, text, re.IGNORECASE)) == specific


def test_opioids_are_blanked_and_look_alikes_are_not():
    text = "OxyCODONE5mg, MS-Contin and apomorphine; Opioid dependence; ipratropium"
    assert blank_opioids(pd.Series([text]))[0] == "___5mg, ___ and apomorphine; ___ dependence; ipratropium"
