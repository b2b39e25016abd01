"""Listing what is in the registry, page by page."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from gate.evidence.statement import Version
from gate.registry.client import connect, mlflow_errors

PAGE = 200


def pages(search: Callable[..., Any], **options: Any) -> Iterator[Any]:
    """Yields every result of one of MLflow's searches."""
    token = None
    while True:
        page = search(max_results=PAGE, page_token=token, **options)
        yield from page
        token = page.token
        if not token:
            return


def versions_since(created: int) -> list[Version]:
    """Lists the versions made since then, newest first. MLflow can sort by creation time, but not filter by it."""
    with mlflow_errors("list its versions"):
        newest_first = map(Version.of, pages(connect().search_model_versions, order_by=["creation_timestamp DESC"]))
        return list(takewhile(lambda version: version.created >= created, newest_first))


def versions_tagged(name: str, value: str) -> list[Version]:
    with mlflow_errors("list its versions"):
        return list(map(Version.of, pages(connect().search_model_versions, filter_string=f"tags.{name} = '{value}'")))


def newest_creation() -> int:
    """Returns when the newest version was made, by the server's clock; 0 in an empty registry."""
    with mlflow_errors("list its versions"):
        found = connect().search_model_versions(max_results=1, order_by=["creation_timestamp DESC"])
    return int(found[0].creation_timestamp) if found else 0


def model_names() -> list[str]:
    with mlflow_errors("list its models"):
        return [model.name for model in pages(connect().search_registered_models)]


def _equals(field: str, value: str | None) -> str:
    """Makes a search filter. MLflow's cannot escape, so an unusual name is left for the caller to filter."""
    return "" if value is None or set(value) & set("'\"\\`") else f"{field} = '{value}'"
