"""The rows of a JSON file: one object on each line, or one document in any layout that pandas writes."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables.header import column_name
from mfarm_gate.gate.tables.packed import open_bytes

Record = dict[str, Any]


def is_json(start: str) -> bool:
    """Tells JSON from CSV, even below a comment or a code fence. A title such as `[Confidential]` is not JSON."""
    return bool(re.match(r'\s*((```|//|#).*\n\s*)?(\{\s*["\'}]|\[\s*[{\[\]])', start))


def records(path: Path, encoding: str, start: str, columns: Collection[str]) -> Callable[[], Iterable[Record]]:
    """Returns a way to go through the rows, which may be called again. `start` is the start of the file's text."""
    second_object = re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", start)
    plain_value_first = re.match(r'\s*\{ *"[^"]*": *[^ {\[]', start)
    if second_object or (plain_value_first and len(start) > limits.ROW_BYTES):
        return lambda: _lines(path, encoding)
    rows = _rows(_document(path, encoding), columns)
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} is JSON, but not a table. Write a list of objects, one for each row.")
    return lambda: rows


def _lines(path: Path, encoding: str) -> Iterator[Record]:
    """Yields the object on each line, and an empty one for a blank line."""
    with io.TextIOWrapper(open_bytes(path), encoding=encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.ROW_BYTES + 1), ""), 1):
            if len(line) > limits.ROW_BYTES:
                raise InputError(f"{path}, row {number}: it is over {limits.ROW_BYTES:,} characters. Shorten it.")
            try:
                record = json.loads(line.removeprefix("\ufeff")) if line.strip() else {}
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {number}: this is not a JSON object. Put one object on each line.")
            yield record


def _document(path: Path, encoding: str) -> Any:
    with io.TextIOWrapper(open_bytes(path), encoding=encoding) as file:
        text = file.read(limits.JSON_BYTES + 1)
    if len(text) > limits.JSON_BYTES:
        raise InputError(
            f"{path} is one JSON document of over {limits.JSON_BYTES:,} characters. Save it as JSON Lines or Parquet."
        )
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Export it again."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} has a number too long, or is nested too deep. Export it again.") from None


def _rows(document: Any, columns: Collection[str]) -> list[Any]:
    if isinstance(document, list):
        if document and _all_are(list, document):  # the first is the header
            return _named(document[0], document[1:])
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _named(document["columns"], document["data"])
    values = list(document.values())
    if not set(map(column_name, document)) & set(columns):
        tables = [value for value in values if isinstance(value, list) and _all_are(dict, value)]
        return tables[0] if len(tables) == 1 else values  # a list under a key such as "data", or rows by their index
    if _all_are(dict, values):  # each column by the rows' index
        index = dict.fromkeys(chain.from_iterable(values))
        return [{name: column.get(row) for name, column in document.items()} for row in index]
    if _all_are(list, values) and len(set(map(len, values))) == 1:
        return _named(list(document), [list(row) for row in zip(*values, strict=True)])
    return [document]


def _named(names: list[Any], rows: list[Any]) -> list[Record | None]:
    """Pairs each row's values with `names`. A row that does not fit them becomes None."""
    named: list[Record | None] = []
    for row in rows:
        if isinstance(row, list) and len(row) == len(names):
            named.append(dict(zip(map(str, names), row, strict=True)))
        else:
            named.append(None)
    return named


def _all_are(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)
