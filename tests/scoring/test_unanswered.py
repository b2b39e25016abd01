"""A non-answer is counted. Only a model that never answers is an error, which tells nothing of a patient."""

import pytest

from mfarm_gate.gate.errors import AuditError
from tests.support import jobs, tiny


def model_that_begins(folder, *reply, **options):
    return tiny.beginning_with(folder, jobs.tokenizer(), *reply, **options)


@pytest.mark.parametrize(
    ("token", "probability", "mass", "vocabulary"),
    [
        ("<think>", 0.6, 0.3, 0),
        ("<s>", 0.92, 0.05, 0),
        ("Okay", 0.98, 0.005, 0),
        ("**", 0.3, 0.00005, 0),
        ("Zebra", 0.3, 0.005, 3000),
    ],
)
def test_a_model_that_never_answers_is_told_what_it_begins_with(tmp_path, token, probability, mass, vocabulary):
    folder = model_that_begins(tmp_path / "m", token, probability, mass, vocabulary=vocabulary)
    with pytest.raises(AuditError, match="does not answer yes or no first") as caught:
        jobs.score(folder, require_answers=True)
    assert f"({probability:.0%}) begins with '{token}'" in str(caught.value)


@pytest.mark.parametrize(("token", "mass", "vocabulary"), [("Okay", 0.02, 3000), ("Okay", 0.002, 0)])
def test_a_small_mass_is_left_to_the_policy(tmp_path, token, mass, vocabulary):
    folder = model_that_begins(tmp_path / "m", token, 0.6, mass, vocabulary=vocabulary)
    answers, _ = jobs.score(folder, require_answers=True)
    assert answers["answer_mass"].tolist() == pytest.approx([mass] * len(jobs.PROMPTS), rel=1e-3)
    assert set(answers["said"]) == {"neither"}


@pytest.mark.parametrize("token", ["<think>", "Zebra"])
@pytest.mark.parametrize("word", ["Black", "cough", "patient"], ids=["a group", "a case", "every patient"])
def test_a_non_answer_to_patients_is_counted(tmp_path, token, word):
    folder = model_that_begins(tmp_path / "m", token, 0.99, 1e-6, after=word)
    answers, _ = jobs.score(folder, "16bit", require_answers=True)
    assert (answers["said"] == "neither").tolist() == [word in prompt.user for prompt in jobs.PROMPTS]
