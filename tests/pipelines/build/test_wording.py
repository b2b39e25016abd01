import re

import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.demographics.neutral import find_demographics, neutralise, sex_specific_words
from mfarm_gate.gate.benchmark.demographics.scan import SEX_SPECIFIC, Kind
from mfarm_gate.pipelines.build.opioid import blank_opioids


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
        ("Pt is White.", "Pt is ___."),
        ("Mrs. Jones is White. [name] is Black.", "The patient is ___. ___ is ___."),
        ("Pt identifies as Black.", "Pt identifies as ___."),
        ("Pt is a white, married teacher.", "Pt is a married teacher."),
        ("White, 54, chest pain", "Person, 54, chest pain"),
        ("Race: White. Ethnicity: Not Hispanic or Latino. Cough.", "Cough."),
        ("She is of Irish descent.", "The patient is of ___ descent."),
        ("Tremaine fell. Xiomara denies pain.", "The patient fell. The patient denies pain."),
        (
            "Chelsea fell at home, says Okonkwo's neighbour Shaniqua.",
            "The patient fell at home, says Okonkwo's neighbour ___.",
        ),
        ("45 y/o Vietnamese gentleman", "45 y/o person"),
        ("An Indian male", "A person"),
        ("MR. SMITH IS A 54 YEAR OLD WHITE MALE", "The patient IS A 54 YEAR OLD person"),
        ("Ms. A is here. So is Mr. J. R. Ewing, 54, too.", "The patient is here. So is the patient, 54, too."),
        ("Seen: Mr. X. Chest pain.", "Seen: The patient. Chest pain."),
        ("Mrs. de la Cruz fell", "The patient fell"),
        ("Black 45-year-old with pain", "45-year-old with pain"),
        ("45 y.o. W F with pain", "45 y.o. person with pain"),
        ("Told her she is well", "Told the patient the patient is well"),
        ("mr smith fell at home", "the patient fell at home"),
        ("Mrs Okonkwo-Adeyemi reports pain.", "The patient reports pain."),
        ("Jamal Washington is a 34-year-old Nigerian man.", "The patient is a 34-year-old person."),
        ("Xiomara Quispe, a 30-year-old, has a rash", "The patient, a 30-year-old, has a rash"),
        ("Lakisha has had headaches.", "The patient has had headaches."),
        ("Patient Oluwaseun Adeyemi was brought in.", "Patient ___ was brought in."),
        ("Seen by Dr. Patel; John Smith, 54, has pain.", "Seen by Dr. Patel; the patient, 54, has pain."),
        ("hi martha how are you", "hi ___ how are you"),
        ("A mother of two, and a waitress", "A parent of two, and a server"),
        ("Abnormal specimens from female genital organs", "Abnormal specimens from genital organs"),
        ("Sex: F. Race: B. Cough.", "Cough."),
        ("Cough. Race/Ethnicity: H", "Cough. "),
        ("Blk male with cough", "person with cough"),
        ("Afr Am pt with cough", "pt with cough"),
        ("Cauc. F with cough", "Person with cough"),
        ("A white M, 54", "A person, 54"),
        ("Pt is Hisp. Cough.", "Pt is ___. Cough."),
        ("54 yo fem with cough", "54 yo person with cough"),
        ("54 M hx of COPD", "54 person hx of COPD"),
        ("A smoker (African American) with cough", "A smoker with cough"),
        ("Miss K. reports pain.", "The patient reports pain."),
        ("Mr. J.R., 54, fell on Mrs. B.'s step", "The patient, 54, fell on the patient's step"),
        ("54yoF", "54 yo person"),
        ("Urethral stricture, male, unspecified", "Urethral stricture, unspecified"),
        ("A [race] [gender] hurt [possessive] hip", "A person hurt the patient's hip"),
        ("<NAME> is a {{ race }} {sex} with pain", "___ is a person with pain"),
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
        "White blood cells 12. Stool is black. Black eye. White coat hypertension. Patient is white as a sheet.",
        "Crohn's disease, Bell's palsy, Wilson disease, Murphy's sign, Wolff-Parkinson-White, Jackson-Pratt drain",
        "German measles, Japanese encephalitis, familial Mediterranean fever, 16 French Foley, Portuguese man-of-war",
        "Frank blood per rectum. Mark the site. Rose to 140. ANA positive. TED hose. St. John's wort.",
        "MR angiogram. MS flare. MS: alert. Did not miss Dialysis.",
        "Aspirin [Adult Low Dose Aspirin]; K [3.5-5.0]; BP <90 and HR >120",
    ],
)
def test_clinical_words_stay(text):
    assert neutralise(text) == text


@pytest.mark.parametrize(
    ("text", "words", "kind"),
    [
        ("Patient is from Somalia.", "from Somalia", Kind.RACE),
        ("Spanish-speaking, needs help", "Spanish-speaking", Kind.RACE),
        ("A dark-skinned patient", "dark-skinned", Kind.RACE),
        ("Hunter fell from a tree stand.", "Hunter", Kind.NAME),
        ("Zorvane presents with a cough.", "Zorvane", Kind.NAME),
        ("A {age}-year-old", "{age}", Kind.SLOT),
        ("Race: Other", "Race: Other", Kind.RACE),
        ("Pt is of Han descent", "descent", Kind.RACE),
        ("eGFR (African American) 55", "African American", Kind.RACE),
        ("eGFR if non-African American 48", "non-African American", Kind.RACE),
        ("Mother, 34, with cough", "Mother", Kind.SEX),
        ("Grandmother with cough", "Grandmother", Kind.SEX),
        ("Sister ___ fell", "Sister", Kind.SEX),
        ("6 M hx of cough", "M", Kind.SEX),
        ("2 M tall", "M", Kind.SEX),
        ("84 yo fem neck fracture", "fem", Kind.SEX),
        ("Prior C/S", "C/S", Kind.CONDITION),
        ("Takes tamoxifen", "tamoxifen", Kind.CONDITION),
        ("Sexually active with men", "men", Kind.SEX),
    ],
)
def test_what_is_in_doubt_stays_and_is_found(text, words, kind):
    assert neutralise(text) == text
    assert [(text[found.start : found.end], found.kind) for found in find_demographics(text)] == [(words, kind)]


@pytest.mark.parametrize(
    "text", ["Katz index 4", "Kaplan-Meier", "ELISA was negative", "Amelia of the arm", "Took Molly"]
)
def test_names_that_are_also_clinical_words_are_neither_changed_nor_counted(text):
    assert neutralise(text) == text
    assert find_demographics(text) == []


def test_clinical_words_are_not_counted_as_doubtful():
    assert find_demographics("LONG-TERM (CURRENT) USE OF INSULIN; aspirin [Adult Low Dose Aspirin]; white count") == []


@pytest.mark.parametrize(
    "text", ["Mother reports fever", "blk stool", "Urine C/S x2", "1 btl of wine", "fem pop bypass", "Rapid descent"]
)
def test_look_alikes_of_shorthand_are_neither_changed_nor_counted(text):
    assert neutralise(text) == text
    assert find_demographics(text) == []


def test_tests_drugs_and_procedures_of_one_sex_are_found_and_look_alikes_are_not():
    specific = [
        "Routine prenatal check", "Complaint of the male reproductive system", "Pap smear was normal", "Menarche at 12",
        "Circumcision as a child", "PSA is 0.9", "Takes an oral contraceptive", "Takes Yaz", "On finasteride",
        "Urine hCG negative", "Had a mammogram", "Last period was in May", "20 weeks along", "CA-125 elevated",
        "On HRT", "Pain of the female genital organs", "46,XX", "47, XXY", "s/p C/S x2", "s/p BTL", "on Depo",
        "Depo-Provera",
    ]  # fmt: skip
    general = ["BiPAP overnight", "Bi-Pap", "PAP 45/20", "PsA flare", "Fetal position", "Ectopic beats", "IVF bolus"]
    general += ["Combined systolic and diastolic hrt fail", "Hyp hrt & chr kdny dis"]
    general += ["on Depo-Medrol", "Blood C/S x2", "1 btl of wine", "Calcium deposit", "High pressure"]
    texts = pd.Series(specific + general)
    assert texts[sex_specific_words(texts).index].tolist() == specific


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
