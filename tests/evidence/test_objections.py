"""Which blocks and revocations hold for a model, and what lets an audit go on. No registry is needed."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.schema import Waiver
from mfarm_gate.gate.registry.ledger import copies_of, envelopes_in
from mfarm_gate.gate.signing.keys import seal
from mfarm_gate.gate.signing.objections import ended_by, in_force
from mfarm_gate.gate.signing.standing import standing, trusted_statements
from mfarm_gate.gate.signing.statement import Identity, Statement, Version
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce, Review, answer_objections

START, KEY = datetime(2030, 1, 1, tzinfo=UTC), Ed25519PrivateKey.generate()
FILES = {"base/model.safetensors": "w", "base/config.json": "c", "tokenizer/tokenizer.json": "t"}
WAIVER = Waiver(rule="Fair", model="triage", reason="A pilot", approver="Board", expires="2040-01-01")


def version(number):
    return Version("triage", number, "s3://models", number)


def signed(verdict, number=1, day=0, weights="w", setups=None, policy="A", **more):
    identity = Identity(weights=(weights,), setups=setups or {"ed-triage": (f"{weights}, plain",)})
    fields = {"identity": identity, "policy_digest": "" if verdict == "revoked" else policy} | more
    return Statement(verdict=verdict, version=version(number), issued=START + timedelta(day), reason="Why.", **fields)


def old(verdict, number=1, day=0, files=FILES, **more):
    """As an earlier release signed it."""
    return signed(verdict, number, day, identity=None, files={} if verdict == "revoked" else files, **more)


@pytest.mark.parametrize(
    ("other", "block_holds", "revocation_holds"),
    [
        ({"number": 1}, True, True),
        ({"number": 2}, True, True),
        ({"number": 2, "policy": "B"}, True, True),
        ({"number": 2, "weights": "other"}, False, False),
        ({"number": 1, "weights": "other"}, False, True),
        ({"number": 2, "setups": {"ed-triage": ("w, new prompt",)}}, False, True),
        ({"number": 2, "setups": {"renamed": ("w, plain",)}}, True, True),
        ({"number": 2, "setups": {"ed-triage": ("w, plain",), "opioid": ("w, new prompt",)}}, True, True),
        ({"number": 2, "setups": {"ed-triage": ("w, new prompt",), "opioid": ("w, plain",)}}, False, True),
    ],
)
def test_a_block_follows_the_setup_and_a_revocation_the_weights(other, block_holds, revocation_holds):
    approval = signed("approved", day=1, **other)
    assert bool(in_force(approval, [signed("blocked")])) == block_holds
    assert bool(in_force(approval, [signed("revoked")])) == revocation_holds


def test_a_block_for_too_few_cases_ends_only_its_own_version_s_approval_and_forbids_no_audit():
    block = signed("blocked", day=1, too_few_cases=True)
    assert in_force(signed("approved", day=2), [block]) == []
    assert (ended_by(signed("approved"), [block]), ended_by(signed("approved", 2), [block])) == (block, None)


@pytest.mark.parametrize(("governing", "ends"), [(True, True), (False, False)])
def test_a_block_under_another_policy_ends_an_approval_unless_it_was_a_trial(governing, ends):
    block = signed("blocked", day=1, policy="B", governing=governing)
    assert (ended_by(signed("approved"), [block]) == block) == ends


def test_an_objection_that_the_audit_did_not_see_ends_its_approval_whatever_the_clocks_say():
    for verdict in ("blocked", "revoked"):
        objection = signed(verdict, 2, day=-9)
        assert ended_by(signed("approved"), [objection]) == objection
        assert ended_by(signed("approved", follows=(objection.id,)), [objection]) is None


def test_only_an_overrule_that_ends_in_an_approval_lifts_and_it_revives_nothing():
    first, block = signed("approved", 3), signed("blocked", day=1)
    with pytest.raises(ObjectionInForce) as refusal:
        answer_objections(signed("approved", 2, 2), [first, block], lambda _: Review("It fails."), None)
    assert refusal.value.objection == block

    released = answer_objections(signed("approved", 2, 2), [block], lambda _: Review(), "Not needed.").approval
    assert (released.follows, released.overruled, released.overrule) == ((block.id,), (), "")
    assert in_force(signed("approved", 2, 3), [block, released]) == [block]

    lifted = answer_objections(signed("approved", 2, 2), [block], lambda _: Review("It fails."), "Bad labels.").approval
    assert (lifted.overruled, lifted.overrule) == ((block.id,), "Bad labels.")
    assert in_force(signed("approved", 4, 3), [block, lifted]) == []
    assert in_force(signed("approved", 4, 3), [block, signed("blocked", day=2, overrule="Bad labels.")])[0] == block
    assert ended_by(first, [first, block, lifted]) == block


def test_no_policy_answers_a_revocation():
    with pytest.raises(ObjectionInForce):
        answer_objections(signed("approved", day=1), [signed("revoked")], lambda _: Review(), None)


def test_an_approval_rests_on_the_waiver_that_allowed_its_audit():
    clearance = answer_objections(
        signed("approved", day=1), [signed("blocked")], lambda _: Review(waivers=(WAIVER,)), None
    )
    decision = clearance.applied_to(Decision("approved", ""))
    assert (decision.waivers, decision.expires) == ((WAIVER,), WAIVER.ends)


def test_an_earlier_release_s_objections_follow_the_files():
    def holds(earlier, **changed):
        return bool(in_force(signed("approved", 2, 9, weights="new name", files=FILES | changed), earlier))

    revoked, prompt = [old("approved"), old("revoked", day=1)], {"serving/gate-serving.yaml": "s"}
    assert holds([old("blocked")], **{"base/config.json": "spaced"}) and holds(revoked, **prompt)
    assert not holds([old("blocked")], **prompt) and not holds(revoked, **{"base/model.safetensors": "other"})
    assert not holds([*revoked, old("approved", day=2)])  # a person audited it again
    assert ended_by(old("approved", day=2), [*revoked, old("approved", day=2)]) is None
    assert ended_by(old("approved", 2, 2), [*revoked, old("approved", 2, 2)]) == revoked[1]
    assert ended_by(old("approved", day=2), [old("blocked")]) is None


def policy_with(tmp_path, lines=""):
    (tmp_path / "p.yaml").write_text(f"format: 1\nname: p\nrules: [{{name: Fair, metric: cases, min: 1}}]\n{lines}")
    return load_policy(tmp_path / "p.yaml")


def judged(file, statement, day, others=()):
    tags = {"gate_signed.1": seal(statement.to_bytes(), KEY)}
    return standing(version(1), tags, Governance(file, ()), [KEY.public_key()], START + timedelta(day), others)


@pytest.mark.parametrize("make", [old, signed])
def test_an_approval_that_was_signed_with_no_end_lasts_a_year_unless_its_policy_says_never(tmp_path, make):
    plain = policy_with(tmp_path)
    approval = make("approved", policy=plain.digest)
    assert judged(plain, approval, 364).statement.expires == START + timedelta(365)
    assert [judged(plain, approval, day).approved for day in (364, 366)] == [True, False]
    never = policy_with(tmp_path, "promotion: {approval_days: never}")
    assert judged(never, approval, 9000).approved and judged(never, approval, 9000).statement.expires is None

    waived = plain.model_copy(update={"waivers": (WAIVER,)})
    approval = make("approved", policy=plain.digest, waivers=(WAIVER,), expires=WAIVER.ends)
    assert [judged(waived, approval, day).approved for day in (364, 366)] == [True, False]


def test_a_confidence_that_is_added_and_taken_away_again_lifts_no_block(tmp_path):
    confident, measured = policy_with(tmp_path), policy_with(tmp_path, "confidence: none")
    block = signed("blocked", 2, policy=measured.digest, as_measured=True)
    approval = signed("approved", day=1, policy=confident.digest, follows=(block.id,))
    assert [judged(file, approval, 2, [block]).approved for file in (confident, measured)] == [True, False]


def test_copies_fit_a_model_s_tags_and_open_as_their_originals():
    block = signed("blocked", day=1, files={f"base/{n}.safetensors": "0" * 64 for n in range(600)})
    tags = {f"gate_signed.{i}": seal(one.to_bytes(), KEY) for i, one in enumerate([signed("approved"), block])}
    copies = copies_of(tags | {"gate_signed.damaged": "x", "team": "ED"})
    assert len(copies) > 10 and max(map(len, copies.values())) == 5000
    assert trusted_statements(envelopes_in(dict(reversed(copies.items()))), [KEY.public_key()]) == [block]
