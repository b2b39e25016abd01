"""Lists what a release promises: the Python names in the manual, its commands and its routes.

`python -m tests.support.surface` prints the list, as tests/fixtures/releases keeps it.
"""

import inspect
import json
from typing import Literal, get_args, get_origin

import typer

import mfarm_gate
from mfarm_gate.pipelines.cli import app
from mfarm_gate.pipelines.promotion.serve import Served
from mfarm_gate.pipelines.watch.listener import make_app

REQUIRED, COMPUTED = "<required>", "<computed>"


def default_of(value):
    """A default as JSON can hold it. One that is an object is known only to exist."""
    if value is inspect.Parameter.empty:
        return REQUIRED
    if value is None or isinstance(value, str | int | float) or value in ((), [], {}):
        return repr(value)
    return COMPUTED


def parameters_of(function):
    """Each parameter's name, kind and default, in order."""
    parameters = inspect.signature(function).parameters.values()
    return [[one.name, one.kind.name, default_of(one.default)] for one in parameters]


def functions():
    """The parameters of each function in the manual."""
    public = {name: getattr(mfarm_gate, name) for name in mfarm_gate.__all__} | {"ask": Served.ask}
    return {name: parameters_of(value) for name, value in public.items() if inspect.isfunction(value)}


def command_contexts(command=None, parent=None, name="mfarm-gate"):
    """Each command's context, by the words that call it."""
    command = command or typer.main.get_command(app)
    context = command.make_context(name, [], parent, resilient_parsing=True)
    if not hasattr(command, "commands"):
        return {context.command_path: context}
    found = {}
    for word, inner in command.commands.items():
        found |= command_contexts(inner, context, word)
    return found


def commands():
    """Each command's arguments in order, and its flags."""
    contexts = command_contexts()
    contexts["mfarm-gate"] = next(iter(contexts.values())).find_root()
    found = {}
    for words, context in contexts.items():
        found[words] = {"arguments": [], "flags": {}}
        for one in context.command.params:
            facts = {
                "default": REQUIRED if one.required else default_of(one.default),
                "switch": bool(getattr(one, "is_flag", False)),
                "many": one.multiple or one.nargs != 1,
                "choices": _choices(one.type_descriptor.annotation),
                "variable": one.envvar,
            }
            if one.param_type_name == "argument":
                found[words]["arguments"].append(facts)
            else:
                found[words]["flags"] |= dict.fromkeys([*one.opts, *one.secondary_opts], facts)
    return found


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def routes():
    app = make_app("secret", lambda: None, dict)
    return {route.path: sorted(route.methods) for route in app.routes}


if __name__ == "__main__":
    for section in (functions, commands, routes):
        for key, facts in section().items():
            print(json.dumps([section.__name__, key, facts], ensure_ascii=False, separators=(",", ":")))
