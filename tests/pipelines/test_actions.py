"""The table of publishing: every verdict, under every key, on all terms."""

from itertools import product
from typing import get_args

import pytest

from mfarm_gate.gate.terms import VERDICTS, Verdict
from mfarm_gate.pipelines.audit.actions import NO_KEY, TRIAL, UNTRUSTED_KEY, Actions, Key, Terms, actions_for

SETTINGS = {
    "on gate.yaml's terms": (False, "governing"),
    "an ungoverned model": (False, "ungoverned"),
    "the policy was edited meanwhile": (False, "other"),
    "a trial on other cases": (True, "governing"),
    "a trial of another policy": (True, "other"),
}
NOT_TRIALS, TRIALS = list(SETTINGS)[:3], list(SETTINGS)[3:]
BINDING = ["on gate.yaml's terms", "an ungoverned model", "a trial on other cases"]
KEYS, UNSIGNED = get_args(Key), ["inconclusive", "error"]
HELD = "report held"
ROWS = [
    (["approved"], ["trusted"], NOT_TRIALS, Actions(sign=True, alias="move", takes_page=True)),
    (["approved"], ["untrusted"], NOT_TRIALS, Actions(sign=True, why_ignored=UNTRUSTED_KEY)),
    (["approved"], ["missing"], NOT_TRIALS, Actions(why_ignored=NO_KEY)),
    (["approved"], KEYS, TRIALS, Actions(why_ignored=TRIAL)),
    (["blocked"], ["trusted"], BINDING, Actions(sign=True, binds=True, alias=HELD, takes_page=True)),
    (["blocked"], ["trusted"], ["the policy was edited meanwhile"], Actions(sign=True, alias=HELD, takes_page=True)),
    (["blocked"], ["trusted"], ["a trial of another policy"], Actions(sign=True, alias=HELD)),
    (["blocked"], ["untrusted"], SETTINGS, Actions(sign=True, alias=HELD, why_ignored=UNTRUSTED_KEY)),
    (["blocked"], ["missing"], SETTINGS, Actions(alias=HELD, why_ignored=NO_KEY)),
    (UNSIGNED, ["trusted"], NOT_TRIALS, Actions(takes_page=True)),
    (UNSIGNED, ["trusted"], TRIALS, Actions()),
    (UNSIGNED, ["untrusted", "missing"], SETTINGS, Actions()),
]
EXPECTED = {case: actions for *columns, actions in ROWS for case in product(*columns)}
EVERY_TERMS = [Terms(*terms) for terms in product(KEYS, (False, True), ("governing", "other", "ungoverned"))]
EVERY_CASE = list(product(get_args(Verdict), EVERY_TERMS))


@pytest.mark.parametrize(("verdict", "key", "setting"), list(product(get_args(Verdict), KEYS, SETTINGS)))
def test_each_case(verdict, key, setting):
    assert actions_for(verdict, Terms(key, *SETTINGS[setting])) == EXPECTED[verdict, key, setting]


def test_an_alias_moves_only_on_an_approval_that_verify_would_accept():
    moving = {(verdict, t.key, t.is_trial) for verdict, t in EVERY_CASE if actions_for(verdict, t).alias == "move"}
    assert moving == {("approved", "trusted", False)}


def test_a_signature_needs_a_key_and_a_verdict_that_is_signed():
    signing = [(verdict, terms) for verdict, terms in EVERY_CASE if actions_for(verdict, terms).sign]
    assert {terms.key for _, terms in signing} == {"trusted", "untrusted"}
    assert {verdict for verdict, _ in signing} == {one for one in get_args(Verdict) if VERDICTS[one].is_signed}


def test_only_a_trusted_block_is_signed_without_its_report():
    binding = {(verdict, terms.key) for verdict, terms in EVERY_CASE if actions_for(verdict, terms).binds}
    assert binding == {("blocked", "trusted")}


@pytest.mark.parametrize("verdict", ["approved", "blocked"])
def test_a_verdict_that_does_not_count_says_why(verdict):
    for terms in EVERY_TERMS:
        actions = actions_for(verdict, terms)
        assert bool(actions.why_ignored) != (actions.sign and terms.key == "trusted")
