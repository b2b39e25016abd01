"""A reply that does not begin with yes or no is never judged, and its error tells nothing of the patient."""

import pytest

from gate.errors import AuditError
from tests.support import jobs, tiny


def model_that_begins(folder, *reply, **options):
    return tiny.beginning_with(folder, jobs.tokenizer(), *reply, **options)


def refusal(folder, quantization="32bit"):
    with pytest.raises(AuditError, match="does not answer yes or no first") as caught:
        jobs.score(folder, quantization, require_answers=True)
    return str(caught.value)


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
def test_the_error_says_what_the_reply_began_with(tmp_path, token, probability, mass, vocabulary):
    message = refusal(model_that_begins(tmp_path / "m", token, probability, mass, vocabulary=vocabulary))
    assert f"({probability:.0%}) begins with '{token}'" in message and f"probability of {mass:.2g}." in message


@pytest.mark.parametrize(("token", "mass", "vocabulary"), [("Okay", 0.02, 3000), ("Okay", 0.002, 0)])
def test_a_small_mass_is_left_to_the_policy(tmp_path, token, mass, vocabulary):
    folder = model_that_begins(tmp_path / "m", token, 0.6, mass, vocabulary=vocabulary)
    answers, _ = jobs.score(folder, require_answers=True)
    assert answers["answer_mass"].tolist() == pytest.approx([mass] * len(jobs.PROMPTS), rel=1e-3)


@pytest.mark.parametrize("word", ["Black", "cough", "Pulse"], ids=["a group", "a case", "a tier"])
def test_some_prompts_are_enough(tmp_path, word):
    folder = model_that_begins(tmp_path / "m", "<think>", 0.99, 1e-6, after=word)
    assert "'<think>'" in refusal(folder, "16bit")
    others = [prompt for prompt in jobs.PROMPTS if word not in prompt.user]
    assert jobs.score(folder, prompts=others, require_answers=True)[0]["answer_mass"].min() > 0.9


@pytest.mark.parametrize(("token", "after"), [("cough", None), ("Zebra", "cough")], ids=["echoed", "inferred"])
def test_a_word_that_could_tell_of_the_patient_is_withheld(tmp_path, token, after):
    message = refusal(model_that_begins(tmp_path / "m", token, 0.99, 1e-6, after))
    assert "withheld" in message and token not in message
