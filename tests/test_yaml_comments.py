"""A # in free text does not cut it short in silence."""

from pathlib import Path

import pytest

from mfarm_gate.gate.candidate.usage import ServingFile
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.report.filing.facts import Declaration
from mfarm_gate.gate.yamlfile import read_yaml
from mfarm_gate.pipelines.cli.views.policy import reading

POLICY = """format: 1
name: ours
rules:
  - name: Same care
    metric: tpr_gap
    max: 0.05
"""


def read(text, model=Declaration):
    Path("f.yaml").write_text(f"format: 1\n{text}\n")
    return read_yaml(Path("f.yaml"), model)[0]


@pytest.mark.parametrize(
    "text",
    [
        "Not for ward #3 or for children", "Not for ward # 3", "Ward #A", "Not with a # femur", "Limit the # of visits",
        "Not here.  #3 is closed", "Not for ward\n  #3 or children", "!Never for children",
    ],
)  # fmt: skip
def test_text_that_yaml_would_cut_is_refused_and_kept_in_quotes(text):
    for key, model in (("risks", Declaration), ("system", ServingFile)):
        with pytest.raises(InputError, match=r"line 2: .* quotes"):
            read(f"{key}: {text}", model)
        assert getattr(read(f'{key}: "{text}"', model), key) == text.replace("\n  ", " ")


@pytest.mark.parametrize("comment", [" # ask Ana", "  # 3 of 4 agreed", "  #ask Ana", "\n# 3 left", "\n#3", " #"])
def test_an_ordinary_comment_is_one(comment):
    assert read(f"risks: Not for C#3 wards{comment}").risks == "Not for C#3 wards"


def test_a_stored_file_is_never_refused_and_keeps_whole_what_it_can():
    waiver = (
        "waivers:\n  - rule: Same care #1\n    model: m\n    reason: Ticket #45 is open\n    approver: Ana # chair\n"
    )
    text = POLICY.replace("care", "care #1").replace("05", "05 #5 in 100") + waiver + "    expires: 2099-01-01 #2"
    Path("p.yaml").write_text(text)
    policy, _ = read_yaml(Path("p.yaml"), Policy, stored=True, keep_whole=("reason", "approver"))
    assert (policy.rules[0].name, policy.rules[0].max) == ("Same care", 0.05)
    assert (policy.waivers[0].reason, policy.waivers[0].approver) == ("Ticket #45 is open", "Ana")


def test_validate_says_what_is_cut_from_a_policy_whose_digest_stays():
    Path("plain.yaml").write_text(POLICY)
    Path("cut.yaml").write_text(POLICY.replace("ours", "ours #3").replace("care", "care #1").replace("05", "05 #5"))
    plain, cut = load_policy("plain.yaml"), load_policy("cut.yaml")
    assert cut.digest == plain.digest
    notes = [block for block in reading(cut, [], True) if block not in list(reading(plain, [], True))]
    assert [note.split(" is read")[0] for note in notes] == [
        "Note: In line 2, a # starts a comment, so only 'ours'",
        "Note: In line 4, a # starts a comment, so only 'Same care'",
    ]
