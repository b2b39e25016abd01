"""Lets several commands share a run of flags, which Typer would have each of them spell out."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads each parameter whose default is a dataclass into one parameter for each of its fields.

    Typer, and any other caller, sees the fields, with that default's values. The command gets them as a dataclass.
    """
    groups: dict[str, Any] = {}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if not is_dataclass(parameter.default):
            parameters.append(parameter)
            continue
        groups[name] = parameter.default
        for field in fields(parameter.default):
            default = getattr(parameter.default, field.name)
            parameters.append(parameter.replace(name=field.name, annotation=field.type, default=default))
    signature = inspect.Signature(parameters, return_annotation=None)

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        given = dict(call.arguments)
        for name, group in groups.items():
            given[name] = type(group)(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
