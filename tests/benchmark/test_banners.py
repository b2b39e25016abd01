"""Sex and race in a chart's banner, or in a patient's shorthand, go. What only looks like them stays."""

import pytest

from mfarm_gate.gate.benchmark.demographics.neutral import find_demographics, neutralise


@pytest.mark.parametrize(
    ("text", "neutral"),
    [
        ("Chest pain | F | Black", "Chest pain | ___"),
        ("Chest pain|m|white", "Chest pain|___"),
        ("Blood in stool | M | Black | MRN 4", "Blood in stool | ___ | MRN 4"),
        ("F | 45 | W | cough", "___ | 45 | ___ | cough"),
        ("Cough | 45 | F | B |", "Cough | 45 | ___ |"),
        ("Cough | Hispanic | Female", "Cough | ___"),
        ("Cough | Black or African American | bed 2", "Cough | ___ | bed 2"),
        ("Cough | F | bed 2 | WHITE", "Cough | ___ | bed 2 | ___"),
        ("Cough / F / Black", "Cough / ___"),
        ("Cough - M - White", "Cough - ___"),
        ("Cough\tF\tBlack\tbed 2", "Cough\t___\tbed 2"),
        ("Cough\nF\nSeen today\nblack\n", "Cough\n___\nSeen today\n___\n"),
        ("Cough, F, Black", "Cough, person"),
        ("Cough; white; m", "Cough; person"),
        ("Cough F Black Seen today", "Cough person Seen today"),
        ("[F/AA] cough", "[___] cough"),
        ("Cough (F)", "Cough (___)"),
        ("Cough (Black)", "Cough (___)"),
        ("Cough | WF", "Cough | ___"),
        ("Cough | 45 | BM", "Cough | 45 | ___"),
        ("Cough | NHW", "Cough | ___"),
        ("Cough | Hisp | Cauc", "Cough | ___ | ___"),
        ("Cough | AI/AN", "Cough | ___"),
        ("NHB, with cough", "___, with cough"),
        ("Cough,45,m,W", "Cough,45,person"),
        ("Cough. F. AA", "Cough. Person"),
        ("Cough | Fem | Af-Am", "Cough | ___"),
        ("Cough \uff5c \uff26", "Cough \uff5c ___"),
        ("45Y/F cough", "45Y/person cough"),
        ("WF with cough", "Person with cough"),
        ("Hispanic: Y. Cough", "Cough"),
        ("Race: B. Cough", "Cough"),
        ("Race B Sex F Cough", "Cough"),
        ("Sex/Race: F/AA. Cough", "Cough"),
        ("Race/Sex: BF. Cough", "Cough"),
        ("race=black; sex=f; cough", "cough"),
        ("Age/Sex: 45/F. Cough", "Age/Sex: 45/person. Cough"),
        ('{"sex": "F", "race": "W"}', '{"sex": "___", "race": "___"}'),
        ("45F cough", "45 person cough"),
        ("Cough, 45F", "Cough, 45 person"),
        ("45 y/o WM", "45 y/o person"),
        ("67yo AAF", "67yo person"),
        ("45 BM c/o cough", "45 person c/o cough"),
        ("M, 54, cough", "Person, 54, cough"),
        ("45 H F with cough", "45 person with cough"),
        ("45 A M with cough", "45 person with cough"),
        ("45/F/W cough", "45/person cough"),
        ("W/F 45, cough", "Person 45, cough"),
        ("45F, black stools", "45 person, black stools"),
        ("62 M, white count 14", "62 person, white count 14"),
        ("45 F W/ COUGH", "45 person W/ COUGH"),
        ("I (32F) have a cough", "I (32 person) have a cough"),
        ("I [32m] have a cough", "I [32 person] have a cough"),
        ("Me (F32) again", "Me (___ 32) again"),
        ("32/m cough", "32/person cough"),
        ("f32 cough", "___ 32 cough"),
        ("F32 here, cough", "___ 32 here, cough"),
        ("M45, my chest hurts", "___ 45, my chest hurts"),
        ("m/45 cough", "person/45 cough"),
        ("32f, cough", "32 person, cough"),
        ("Hi, 28m here", "Hi, 28 person here"),
        ("im 19 f and dizzy", "im 19 person and dizzy"),
        ("My chest hurts (45m)", "My chest hurts (45 person)"),
        ("I'm a guy with a cough", "I'm a person with a cough"),
        ("Dude here, cough", "Person here, cough"),
        ("As a mum I worry", "As a parent I worry"),
        ("My skin itches, im black btw", "My skin itches, im ___ btw"),
        ("I (12f) have a cough", "I (12 person) have a cough"),
        ("32fem cough", "32 person cough"),
        ("Cough - Fem - Black", "Cough - ___"),
        ("45yo Black Fem c/o cough", "45yo person c/o cough"),
        ("45 yo bm c/o cough", "45 yo person c/o cough"),
        ("{'sex': 'F', 'race': 'Black'}", "{'sex': '___', 'race': '___'}"),
        ("Cough > F > Black", "Cough > person > ___"),
        ("Cough_Female_Black", "Cough_ person"),
        ("Female45 cough", "___ 45 cough"),
        ("Cough | CAU | F", "Cough | ___"),
        ("Wh | M | cough", "___ | cough"),
        ("Sex f Race black Cough", "Cough"),
        ("Ethnic origin: B. Cough", "Cough"),
    ],
)
def test_sex_and_race_go(text, neutral):
    assert find_demographics(text)
    assert neutralise(text) == neutral
    assert find_demographics(neutral) == []


@pytest.mark.parametrize(
    "text",
    [
        "101 F", "Fever to 101F, chills", "T 98.6 F | HR 80", "Temp (F): 99", "Temp 99 F, white count 14",
        "38 C (100.4 F)", "16F Foley", "Foley 16F", "Foley catheter (18F) placed", "28F chest tube", "black stools",
        "Stools: black, tarry", "Stool: Black", "Sputum (white)", "Cough | black stools | white count 14",
        "white/yellow sputum", "Toe turned black.", "AF", "Hx: HTN, AF, HF", "AF with RVR | HF", "Last BM today",
        "2 BM, loose", "WBC 12 H", "Fell 5 m", "5 m fall", "Walks 50 m", "I walked 50m today", "Height 1.8 m",
        "Fell from a roof (15 m)", "BMI 30 kg/m2", "10 AM, cough", "Depression (F32)", "M54.5 Low back pain", "F32",
        "F32, I10", "f/u in a week", "No M/R/G", "Denies F/C/N/V", "No F/C", "Dialysis M/W/F", "Dialysis M, W, F",
        "Works M-F", "GCS E4 V5 M6", "M protein", "Hemoglobin F", "Hep B, Hep C", "Blood group | B |", "H. pylori",
        "Attends AA", "Changes in the white matter (WM)", "Smith M.D.", "Race: unknown", "Pain after sex, black stools",
        "Speed 20 m/s", "A cough", "Every 30 m",
        "I'm 32 and dizzy", "Takes [Thera-M]", "F/H of stroke", "BM with blood", "R fem line", "S/p fem-pop bypass",
        "45 person, BL leg pain", "Constipated for 2 years, BM with straining", "Worried by the stool being black",
    ],
)  # fmt: skip
def test_clinical_look_alikes_are_neither_changed_nor_counted(text):
    assert neutralise(text) == text
    assert find_demographics(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "CHEST PAIN BLACK", "chest pain, white", "Cough F Seen today", "Cough Black Seen today",
        "Blood in stool | Black", "67 AF with cough", "Sex: 2", "Cough since Monday 32f", "Pt is F",
        "Cough, m", "Cough/F/W", "45 Black chest pain", "Race - Other", "Sore toe (Black)", "Eye pain - White",
        "Sore toe | 45 | black", "patientSex: F patientRace: Black cough", "Cough | BlackFemale", "45 yo LF with cough",
        "32 AFAB with cough", "F 01/02/1970 Black cough", "Sore toe | Black, bed 2",
    ],
)  # fmt: skip
def test_what_is_in_doubt_is_left_and_found(text):
    assert neutralise(text) == text
    assert find_demographics(text)
