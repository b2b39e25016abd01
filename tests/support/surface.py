"""Lists what a release promises: its public names, how each is called, its commands and its routes.

`python -m tests.support.surface` prints the list, as tests/fixtures/releases keeps it.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import pkgutil
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from pipelines.watch.listener import make_app
from tests.support import reference

PACKAGES = ("gate", "mfarm_gate", "pipelines")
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


def describe(value):
    """What a program may rely on in one function, class, method or constant."""
    if inspect.isclass(value):
        return _describe_class(value)
    if callable(value) and (inspect.isroutine(value) or hasattr(value, "__wrapped__")):
        return {"parameters": parameters_of(value)}
    return {}


def _describe_class(kind):
    facts = {"bases": [base.__name__ for base in kind.__mro__[1:-1] if not base.__name__.startswith("_")]}
    if hasattr(kind, "_fields"):
        facts["tuple"] = list(kind._fields)
    if issubclass(kind, BaseModel):
        facts["fields"] = list(kind.model_fields)
    elif dataclasses.is_dataclass(kind):
        facts["fields"] = [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]
        facts["frozen"] = kind.__dataclass_params__.frozen
    if "fields" in facts or "tuple" in facts or ("__init__" in vars(kind) and not getattr(kind, "_is_protocol", False)):
        facts["parameters"] = parameters_of(kind)
    return facts


def _public_names(body):
    """Those that a module or a class defines itself, or lists in `__all__`."""
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names = [node.name]
        elif isinstance(node, ast.Assign):
            names = [name.id for target in node.targets for name in ast.walk(target) if isinstance(name, ast.Name)]
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            names = [node.target.id]
        else:
            continue
        if names == ["__all__"]:
            names = ast.literal_eval(node.value)
        for name in names:
            if not name.startswith("_") or name == "__call__":
                yield name, node


def names():
    """By `module:name` or `module:Class.method`."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        inner = [one.name for one in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
        for module in [package, *(importlib.import_module(name) for name in inner if "._" not in name)]:
            found[f"{module.__name__}:"] = {}
            for name, node in _public_names(ast.parse(Path(module.__file__).read_text()).body):
                found[f"{module.__name__}:{name}"] = describe(value := getattr(module, name))
                if isinstance(node, ast.ClassDef):
                    for member, definition in _public_names(node.body):
                        if isinstance(definition, ast.FunctionDef):
                            found[f"{module.__name__}:{name}.{member}"] = describe(getattr(value, member))
    return found


def commands():
    """Each command's arguments in order, and its flags."""
    contexts = reference.commands()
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
    for section in (names, commands, routes):
        for key, facts in section().items():
            print(json.dumps([section.__name__, key, facts], ensure_ascii=False, separators=(",", ":")))
