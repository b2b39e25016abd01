"""A program or a script that was written against a release keeps working."""

import importlib
import json
from functools import reduce

import pytest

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


def broken_name(key, before):
    module, _, path = key.partition(":")
    try:
        value = reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))
    except (ImportError, AttributeError):
        return ["is gone"]
    now = surface.describe(value)
    problems = list(broken_calls(before["parameters"], now.get("parameters", []))) if "parameters" in before else []
    problems += [f"lost the base {base}" for base in before.get("bases", ()) if base not in now["bases"]]
    problems += [f"lost the field {name}" for name in before.get("fields", ()) if name not in now.get("fields", ())]
    if "tuple" in before and before["tuple"] != now.get("tuple"):
        problems.append("unpacks differently")
    if before.get("frozen") is False and now.get("frozen"):
        problems.append("can no longer be assigned to")
    return problems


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


@each_release
def test_every_released_name_is_called_as_it_was(release):
    names = promised(release, "names")
    assert "pipelines.audit:run_audit" in names
    assert [f"{key} {problem}" for key, facts in names.items() for problem in broken_name(key, facts)] == []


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
