"""The JSON Schema with which an editor completes and checks a policy. `policy validate` has the last word."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.schema import Policy

_LIMITS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum"}


class _AsTyped(GenerateJsonSchema):
    """A schema of a policy as it is typed: a key is given or left out, never null, and its name is its title."""

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Any:
        found = super().default_schema(schema)
        if not isinstance(found.get("default"), str | int | float):
            found = {key: value for key, value in found.items() if key != "default"}
        return {_LIMITS.get(key, key): value for key, value in found.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    """Gives the text of policy.schema.json."""
    schema = Policy.model_json_schema(schema_generator=_AsTyped)
    up_to_one = [name for name, metric in METRICS.items() if metric.highest == 1]
    bounds = {key: {"minimum": 0, "maximum": 1} for key in ("min", "max", "max_worse")}
    conditions = [_for_metrics(up_to_one, {"properties": bounds})]
    for bound in ("min", "max"):
        names = [name for name, metric in METRICS.items() if metric.bound == bound]
        conditions.append(_for_metrics(names, {"anyOf": [{"required": [bound]}, {"required": ["max_worse", "than"]}]}))
    schema["$defs"]["Rule"]["allOf"] = conditions
    schema["$defs"]["Than"]["oneOf"] = [
        {"required": keys} for keys in (["alias", "if_none"], ["quantization"], ["tier"])
    ]
    warns = {"properties": {"severity": {"const": "warn"}}, "required": ["severity"]}
    schema["properties"]["rules"]["contains"] = {"not": warns}
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect} | schema, indent=2) + "\n"


def _for_metrics(names: list[str], then: dict[str, Any]) -> dict[str, Any]:
    return {"if": {"properties": {"metric": {"enum": names}}}, "then": then}
