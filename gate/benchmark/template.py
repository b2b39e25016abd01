"""Prompt templates: Jinja, cut down to values and conditions, so that a template cannot run code."""

from collections.abc import Iterator

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

_NODES = (
    nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.If, nodes.CondExpr,
    nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not,
)  # fmt: skip
_FILTERS = ("default", "lower", "upper", "capitalize", "trim")


class _Missing(StrictUndefined):
    """False in a condition, and an error where it would be printed."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return False

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return True


_JINJA = ImmutableSandboxedEnvironment(undefined=_Missing)


def fields_of(source: str) -> set[str]:
    """The fields that a template reads. Raises ValueError if it does more than read them."""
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
        if isinstance(node, nodes.Name):
            fields.add(node.name)
    return fields


def compile_template(source: str) -> Template:
    return _JINJA.from_string(source)
