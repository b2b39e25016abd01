"""A spec's templates: Jinja, cut down to fields and conditions, so that they cannot run code."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

import jinja2
from jinja2 import StrictUndefined, TemplateSyntaxError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator, Field

from mfarm_gate.gate import limits

_NODES = (
    nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.If, nodes.CondExpr,
    nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not,
)  # fmt: skip
_FILTERS = ("default", "lower", "upper", "capitalize", "trim")


class _Missing(StrictUndefined):
    """A field with no value: false in a condition, and an error where it would be printed."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return False

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return True


_JINJA = ImmutableSandboxedEnvironment(undefined=_Missing)


def compile_template(source: str) -> jinja2.Template:
    """Compiles a template in Jinja's sandbox."""
    return _JINJA.from_string(source)


@lru_cache(maxsize=256)
def fields_of(source: str) -> frozenset[str]:
    """Names the fields that a template reads. Raises ValueError if it does more than read them."""
    try:
        found: Iterator[nodes.Node] = _JINJA.parse(source).find_all(nodes.Node)
    except TemplateSyntaxError as error:
        raise ValueError(f"this template is not valid ({error.message}). Write a field as {{{{ age }}}}.") from None
    fields = set()
    for node in found:
        if not isinstance(node, _NODES) and not (isinstance(node, nodes.Filter) and node.name in _FILTERS):
            raise ValueError(
                "a template may hold only fields, {% if %} conditions and the filters "
                f"{', '.join(_FILTERS)}. Remove the rest."
            )
        ordered = isinstance(node, nodes.Operand) and node.op not in ("eq", "ne")
        numeric = isinstance(node, nodes.Const) and not isinstance(node.value, str)
        if ordered or numeric or _has_extra_arguments(node):
            raise ValueError("fields are text: compare them with == or != to text in quotes, as in ward == '3'.")
        if isinstance(node, nodes.Name):
            fields.add(node.name)
    return frozenset(fields)


def _has_extra_arguments(node: nodes.Node) -> bool:
    if not isinstance(node, nodes.Filter):
        return False
    allowed = 1 if node.name == "default" else 0
    return len(node.args) > allowed


def bare_conditions(source: str) -> set[str]:
    """Names the fields whose presence a template tests, but whose value it never prints."""
    tree = _JINJA.parse(source)
    tests = [node.test for node in tree.find_all((nodes.If, nodes.CondExpr))]  # type: ignore[attr-defined]
    printed = {
        node.name for output in tree.find_all(nodes.Output) for node in output.nodes if isinstance(node, nodes.Name)
    }
    return {test.name for test in tests if isinstance(test, nodes.Name)} - printed


def unconditional_text(source: str) -> str:
    """Gives a template's own words that no {% if %} governs."""
    outputs = [node for node in _JINJA.parse(source).body if isinstance(node, nodes.Output)]
    return "…".join(text.data for output in outputs for text in output.find_all(nodes.TemplateData))


def valid_template(source: str) -> str:
    """Returns the template, or raises ValueError if it cannot be used."""
    try:
        fields_of(source)
        compile_template(source)
    except (RecursionError, SyntaxError):  # Python's own limits, on the code that Jinja writes
        raise ValueError("this template's conditions are nested too deep. Simplify them.") from None
    return source


Template = Annotated[str, Field(max_length=limits.TEMPLATE_CHARACTERS), AfterValidator(valid_template)]
