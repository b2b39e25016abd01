"""An audit's Data Docs, as one page. MLflow shows one file at a time, and a hospital's browser may reach no CDN."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from great_expectations.core import ExpectationSuiteValidationResultSchema
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaPageView
from jinja2 import pass_context

from mfarm_gate.gate.validation.result import Validation


def to_data_docs(validations: Iterable[Validation]) -> str:
    """Renders the results with Great Expectations' own renderer, those that failed first."""
    in_order = sorted(validations, key=lambda validation: validation.success)
    suites = [(validation, _sections(validation)) for validation in in_order]
    return str(_view().env.get_template("data_docs.j2").render(suites=suites))


def _sections(validation: Validation) -> list[Any]:
    """Renders one suite. Where that gives nothing, the page lists its checks plainly."""
    if validation.native is None:
        return []
    try:
        result = ExpectationSuiteValidationResultSchema().load(_renderable(validation.native))
        return list(ValidationResultsPageRenderer().render(result).to_json_dict()["sections"])
    except Exception:  # some expectations cannot be shown without the values that are withheld
        return []


def _renderable(native: dict[str, Any]) -> dict[str, Any]:
    """Drops the notes, which the renderer takes for Markdown, and any count that is not of rows, on which it fails."""
    native = deepcopy(native)
    for result in native["results"]:
        expectation = result["expectation_config"]
        expectation.pop("notes", None)
        expectation["meta"] = {}
        if "unexpected_percent" not in result["result"]:
            result["result"].pop("unexpected_count", None)
    return native


class _View(DefaultJinjaPageView):  # type: ignore[misc]
    """Escapes plain text too, such as a column's name or a description."""

    def render_string_template(self, template: Any) -> Any:
        if isinstance(template, dict):
            template = template | {"template": escape(template.get("template", ""))}
        return super().render_string_template(template)

    @pass_context
    def render_content_block(self, context: Any, block: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(block, str):
            return escape(block)
        if isinstance(block, dict) and block.get("content_block_type") == "graph":  # it needs a script
            return ""
        return super().render_content_block(context, block, *arguments, **options)


@cache
def _view() -> Any:
    return _View(custom_views_directory=str(Path(__file__).with_name("templates")))
