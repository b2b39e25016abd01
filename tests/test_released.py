"""A program or a script that was written by a release's manual keeps working."""

import json
from dataclasses import fields

import pytest

import mfarm_gate
from mfarm_gate.pipelines.promotion.serve import Reply
from tests.support import ROOT, surface
from tests.support.surface import REQUIRED

RELEASES = sorted((ROOT / "tests/fixtures/releases").glob("*.jsonl"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


def promised(release, section):
    lines = map(json.loads, release.read_text().splitlines())
    return {key: facts for kind, key, facts in lines if kind == section}


def broken_calls(before, now):
    """How a call that fitted the parameters `before` could fail, or mean something else, with those of `now`."""
    present = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(before):
        if name not in present:
            yield f"lost the parameter {name}"
            continue
        new_place, new_kind, new_default = present.pop(name)
        if kind != "KEYWORD_ONLY" and (new_kind != kind or (new_place != place and kind != "VAR_KEYWORD")):
            yield f"moved the parameter {name}"
        if default not in (REQUIRED, new_default):
            yield f"changed the default of {name}"
    for name, (_, kind, default) in present.items():
        if default == REQUIRED and not kind.startswith("VAR"):
            yield f"requires the new parameter {name}"


def broken_option(before, now):
    if now is None:
        return ["is gone"]
    problems = [f"lost the choice {one}" for one in before["choices"] if now["choices"] and one not in now["choices"]]
    if before["default"] not in (REQUIRED, now["default"]):
        problems.append("changed its default")
    if before["switch"] != now["switch"] or (before["many"] and not now["many"]):
        problems.append("takes other values")
    if before["variable"] not in (None, now["variable"]):
        problems.append("lost its variable")
    return problems


def broken_command(before, now):
    if now is None:
        return ["is gone"]
    before, now = (dict(enumerate(command["arguments"])) | command["flags"] for command in (before, now))
    problems = [f"{name} {one}" for name, facts in before.items() for one in broken_option(facts, now.get(name))]
    return problems + [f"requires the new {name}" for name in now.keys() - before if now[name]["default"] == REQUIRED]


def test_every_function_in_the_manual_is_called_as_it_was():
    before = {name: facts for release in RELEASES for name, facts in promised(release, "functions").items()}
    assert set(before) == {"audit", "check", "verify", "promote", "revoke", "load", "ask"}
    now = surface.functions()
    assert [f"{name} {problem}" for name in before for problem in broken_calls(before[name], now[name])] == []


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (mfarm_gate.Result, "verdict reason model findings cells attributes signed run_id expires notes actions"),
        (mfarm_gate.Result, "exit_code split to_json __bool__"),
        (mfarm_gate.Verification, "verdict reason model approved expires __bool__"),
        (mfarm_gate.Revocation, "verdict reason model aliases __bool__"),
        (Reply, "yes p_yes answer_mass"),
    ],
)
def test_every_result_has_what_the_manual_shows(kind, names):
    assert set(names.split()) <= {*dir(kind), *(field.name for field in fields(kind))}


def test_the_errors_are_related_as_the_manual_says():
    assert issubclass(mfarm_gate.NotApproved, mfarm_gate.AuditError)
    assert issubclass(mfarm_gate.AuditError, mfarm_gate.GateError)
    assert issubclass(mfarm_gate.InputError, mfarm_gate.GateError)
    assert not issubclass(mfarm_gate.InputError, mfarm_gate.AuditError)


@each_release
def test_every_released_command_takes_its_arguments_and_flags(release):
    before, now = promised(release, "commands"), surface.commands()
    assert "--policy" in before["mfarm-gate audit"]["flags"]
    assert [f"{words}: {one}" for words in before for one in broken_command(before[words], now.get(words))] == []


@each_release
def test_every_released_route_takes_its_methods(release):
    before, now = promised(release, "routes"), surface.routes()
    assert before and all(set(methods) <= set(now.get(path, ())) for path, methods in before.items())


@pytest.mark.parametrize(
    ("changed", "problems"),
    [
        (lambda model, out=None, more=1, *, key=1, other=2: 0, []),
        (lambda model, out=None, key=1: 0, []),
        (lambda model, *, key=1: 0, ["lost the parameter out"]),
        (lambda model, more=1, out=None, *, key=1: 0, ["moved the parameter out"]),
        (lambda model, *, out=None, key=1: 0, ["moved the parameter out"]),
        (lambda model, out=None, *, key=2: 0, ["changed the default of key"]),
        (lambda model, out=None, *, key=1, more: 0, ["requires the new parameter more"]),
    ],
)
def test_a_changed_call_is_told_from_a_wider_one(changed, problems):
    released = surface.parameters_of(lambda model, out=None, *, key=1: 0)
    assert list(broken_calls(released, surface.parameters_of(changed))) == problems
