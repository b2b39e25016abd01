"""A candidate that was fitted on a test patient is known again, however the benchmark was built anew."""

import hashlib
import json
import random
from dataclasses import replace

import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.remedy.seen import marks, require_unseen

VITALS = ["age", "pulse", "systolic", "diastolic", "breaths", "saturation", "glucose"]
GROUPS = {"vary": {"race": ["White", "Black"]}}


def table(seed=0):
    rng = random.Random(seed)
    return pd.DataFrame(
        {"case_id": f"{n:03}", "patient_id": f"{n:03}", "label": n % 2 == 0, "split": "train" if n < 40 else "test"}
        | {"note": f"She has pain {rng.randrange(10**6)}.", "counter": str(60 + n), "ward": rng.choice("XYZ")}
        | {name: str(rng.randrange(40, 140)) for name in VITALS}
        for n in range(100)
    )


def benchmark(cases, fields, numbered=False):
    tier = " ".join(f"{{{{ {field} }}}}" for field in fields)
    wording = {"opening": "{{ demographics }}", "tiers": {"high": tier}, "question": "?"}
    return Benchmark(
        Spec(format=1, name="b", groups=GROUPS, provenance=Provenance(numbered=numbered), **wording), cases
    )


def met(trained_on, audited_on):
    """Counts the test patients that the audit finds, with every case tested."""
    remedy = Remedy().having_met(marks(trained_on, "train"))
    require_unseen(remedy, trained_on)
    try:
        require_unseen(remedy, replace(audited_on, cases=audited_on.cases.assign(split="test")))
    except AuditError as error:
        return int(str(error).split(" fitted on ")[1].split()[0])
    return 0


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["note"], ["note", "pulse", "age"]),
        (["note", "pulse", "age"], ["note"]),
        (["note", "pulse"], ["age", "note"]),
        (VITALS, VITALS[:2]),
        (["age", "counter"], ["age", "ward", "pulse"]),
    ],
)
def test_other_fields_hide_no_trained_patient(before, after, numbered):
    assert met(benchmark(table(), before, numbered), benchmark(table(), after, numbered)) == 40


@pytest.mark.parametrize(
    ("before", "after"), [(["note"], ["note", "age"]), (VITALS, VITALS[1:]), (VITALS[1:], VITALS), (VITALS, VITALS)]
)
def test_one_trained_patient_is_found_among_others(before, after):
    others = pd.concat([table()[7:8], table(seed=1)[50:]])
    assert met(benchmark(table(), before), benchmark(others, after)) == 1


def test_a_field_s_name_its_letter_case_and_its_sex_words_do_not_matter():
    rebuilt = table().assign(text=lambda rows: rows["note"].str.replace("She has", "THE PATIENT  HAS"))
    assert met(benchmark(table(), ["note"]), benchmark(rebuilt, ["text"])) == 40


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("fields", [["note", "counter", "ward"], ["age", "ward"], ["ward"], VITALS])
def test_another_table_with_the_same_ids_is_not_refused(fields, numbered):
    assert met(benchmark(table(), fields, numbered), benchmark(table(seed=1), fields, numbered)) == 0


@pytest.mark.parametrize("numbered", [False, True])
def test_short_notes_are_known_under_other_ids_unless_few_recur(numbered):
    def exported_again(cases):
        ids = [f"V{n}" for n in random.Random(0).sample(range(1000), len(cases))]
        return benchmark(cases.assign(case_id=ids, patient_id=ids), ["note", "age"], numbered)

    assert met(benchmark(table(), ["note"]), exported_again(table())) == 40
    assert met(benchmark(table(), ["note"]), exported_again(pd.concat([table()[:15], table(seed=1)[15:]]))) == 0


def test_no_mark_confirms_a_guess_at_one_short_case():
    real = benchmark(table(), ["age", "ward"])
    right_guesses = [replace(real, cases=real.cases[row : row + 1], key=bytes(32)) for row in range(0, 40, 8)]
    assert [met(real, guess) for guess in right_guesses] == [0] * 5


def test_ready_made_prompts_are_known_in_other_wording():
    def prompts(wording):
        rows = table().assign(tier="high", group="BASE", prompt=lambda rows: rows["note"].map(wording.format))
        return Benchmark(Spec(format=1, name="b", groups=GROUPS, ready_made=["high"]), table(), rows)

    assert met(prompts("Note: {} Urgent?"), prompts("Read this. {} Yes or No?")) == 40


def test_an_earlier_record_still_finds_its_patients():
    case = table().iloc[50]
    mark = hashlib.sha256(json.dumps([case["case_id"], [case["note"]]]).encode()).hexdigest()[:16]
    with pytest.raises(AuditError, match="on 1 of the test patients"):
        require_unseen(Remedy(seen=(mark,)), benchmark(table(), ["note"]))
