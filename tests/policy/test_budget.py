"""The error budget of a model's tries, with no registry."""

from base64 import b64decode, b64encode

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mfarm_gate.gate.explain.decision import finding_of
from mfarm_gate.gate.explain.verdict import try_confidence
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.figures import Round
from mfarm_gate.gate.metrics.measure import measure, measure_some
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.confidence import Alphas
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import assess
from mfarm_gate.gate.registry.ledger import in_pieces, joined
from mfarm_gate.gate.signing.tries import Patients, answers_digest
from tests.support import population
from tests.support.cells import GROUPS, KEY
from tests.support.teams import SIGNING_KEY, Model, Team, patients
from tests.support.verdicts import policy

FIRST = {"a": patients(range(1000))}


def after(tries, benchmarks=FIRST):
    model = Model()
    for number in range(tries):
        model.conclude(model.budget(benchmarks), f"answers {number}", "inconclusive")
    return model


def number(model, benchmarks=FIRST, answers="new"):
    return model.budget(benchmarks).attempt(answers).number


def test_at_most_a_tenth_of_teams_get_a_broken_model_approved():
    """`python -m bench.retries` has more teams. Versions that err independently are the worst case."""
    team = Team(population.KINDS["tpr-worst-699"], "tpr_worst", alike=0.0)
    budgeted, unlimited = zip(*map(team.first_approvals, range(30)), strict=True)
    assert budgeted.count(None) >= 27 and unlimited.count(None) < 18


def test_a_sound_model_s_first_try_passes_as_without_the_budget():
    team = Team(population.Kind(tpr=0.75), "tpr_worst", alike=0.9, weeks=1)
    budgeted, unlimited = zip(*map(team.first_approvals, range(100)), strict=True)
    assert budgeted == unlimited and 65 < budgeted.count(1) < 90


@pytest.mark.parametrize("scored", [None, Round(2, (100, 250, 500)), Round(3, (100, 250, 500))])
def test_only_the_level_for_passing_shrinks_and_its_sum_is_under_twice_the_first(scored):
    plain = Alphas.of(policy(), [KEY])
    tries = [Alphas.of(policy(), [KEY], Attempt(number)) for number in range(1, 500)]
    assert [one.to_hold(scored) / plain.to_hold(scored) for one in tries[:4]] == pytest.approx(
        [1, 1 / 2, 1 / 6, 1 / 12]
    )
    assert sum(one.to_hold(scored) for one in tries) < 2 * plain.to_hold(scored)
    assert {(one.alpha, one.to_break(scored)) for one in tries} == {(plain.alpha, plain.to_break(scored))}


def test_a_stated_confidence_is_never_rounded_up():
    assert [try_confidence(policy(), Attempt(k)) for k in (1, 2, 3, 26)] == ["95%", "97.5%", "99.16%", "99.9923%"]


@pytest.mark.parametrize(
    ("benchmarks", "expected"),
    [
        (FIRST, 4),
        ({"a": patients(range(200))}, 4),
        ({"a": patients(range(700, 1700))}, 4),
        ({"a": patients(range(1999))}, 4),
        ({"a": patients(range(2000))}, 1),
        ({"a": patients(range(1000, 1200))}, 1),
        ({"renamed": patients(range(1000))}, 4),
        ({"a": patients(range(2000)), "b": patients(range(1000))}, 4),
        ({"a": patients(range(1000, 2000), Ed25519PrivateKey.generate())}, 4),  # nothing shows that they are new
        ({"a": patients(range(2000), Ed25519PrivateKey.generate())}, 1),
    ],
)
def test_a_try_counts_until_there_are_none_of_its_patients_or_as_many_others(benchmarks, expected):
    assert number(after(3), benchmarks) == expected


def test_a_stop_notices_any_one_case_that_is_swapped_and_fits_its_tags():
    kept = patients(range(2700)).for_a_stop(2)
    assert patients(range(3000)).includes(kept)
    assert not any(patients([n for n in range(3000) if n != gone]).includes(kept) for gone in range(0, 2700, 300))
    largest = patients(range(30_000)).for_a_stop(1).model_dump_json()
    envelope = b64encode(largest.encode()).decode()
    assert list(joined(in_pieces([envelope])).values()) == [envelope]


def test_patients_are_found_again_by_their_ids_or_by_their_cases():
    def benchmark(ids, texts):
        return {"a": Patients(SIGNING_KEY, 300, *([f"{word}{i}" for i in range(300)] for word in (ids, texts)))}

    model = after(1, benchmark("p", "t"))
    assert [number(model, benchmark(*names)) for names in ("qt", "pu", "qu")] == [2, 2, 1]


@pytest.mark.parametrize("now", [range(1000), range(300), range(400, 1600)])
def test_the_stated_fresh_cases_restore_the_budget_and_one_fewer_does_not(now):
    model = after(2)
    attempt = model.conclude(model.budget({"a": patients(now)}), "third", "inconclusive")
    fresh = range(5000, 5000 + attempt.fresh_cases["a"])
    assert (attempt.number, attempt.next_number, number(model, {"a": patients(now)})) == (3, 4, 4)
    assert number(model, {"a": patients([*now, *fresh])}) == 1 < number(model, {"a": patients([*now, *fresh[1:]])})


def test_only_a_new_model_s_approval_resets_the_count():
    model = Model()
    model.conclude(model.budget(FIRST, "champion"), "sound", "approved")
    for answers in ("first", "second", "first"):
        model.conclude(model.budget(FIRST), answers, "inconclusive")
    model.conclude(model.budget(FIRST), "bad", "blocked")
    assert [number(model, answers=answers) for answers in ("sound", "first", "second", "new")] == [1, 1, 2, 3]
    model.conclude(model.budget(FIRST, "champion"), "sound, on other cases", "approved")
    model.conclude(model.budget(FIRST, "saved in another way"), "sound", "approved")
    assert number(model) == 3
    model.conclude(model.budget(FIRST), "better", "approved")
    assert [number(model, answers=answers) for answers in ("new", "better")] == [1, 3]


def test_a_sample_shares_nothing_with_one_under_another_key():
    own, other = (
        b64decode(patients(range(500), key).sample.marks) for key in (SIGNING_KEY, Ed25519PrivateKey.generate())
    )
    assert len(own) == 512 and not any(own[start : start + 4] in other for start in range(0, 512, 4))


def test_the_same_answers_have_one_digest_in_any_order_of_the_cases():
    p, labels, ids = population.draw("fair-noisy", 120, 0, visits=2)

    def digest(p, order):
        return answers_digest([measure(Cell(KEY, GROUPS, p[order], labels[order], tuple(ids[order].astype(str))))])

    changed = np.vstack([1 - p[:1], p[1:]])
    assert digest(p, np.arange(120)) == digest(p, np.random.default_rng(0).permutation(120))
    assert digest(p, np.arange(120)) != digest(changed, np.arange(120))


@pytest.mark.parametrize(("found", "grows"), [(374, True), (358, False)])
def test_the_advised_cases_allow_for_the_next_try_unless_they_restore_the_budget(found, grows):
    p = np.tile((np.arange(1000) < found)[:, None], len(GROUPS)).astype(float)
    cell = Cell(KEY, GROUPS, p, np.arange(1000) < 500, tuple(map(str, range(1000))))
    figures = measure_some(cell, ["tpr_worst", "patients"])
    rules = tuple(rule for rule in policy().rules if rule.metric == "tpr_worst" and rule.covers(KEY))

    def advised(attempt):
        [one] = assess(policy().model_copy(update={"rules": rules}), [figures], Context(attempt=attempt), [KEY])
        return finding_of(one).more_cases

    plain, second, tenth = (advised(Attempt(26, next_number=number)) for number in (1, 2, 10))
    assert plain < second < tenth <= 1200 if grows else plain == second == tenth > 1000
