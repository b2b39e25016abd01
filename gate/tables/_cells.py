"""Turns the typed values of Parquet, JSON and xlsx into the text that a CSV file would hold."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import pyarrow as pa


def cell_text(value: object) -> str:
    """Writes one value as text: "" for a missing one, and a list with semicolons."""
    if isinstance(value, str):
        # JSON can spell half a character, which nothing else can store.
        return value if value.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", value)
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, list):
        return "; ".join(filter(None, map(cell_text, value)))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def column_text(values: pa.Array, *, shown: bool) -> pa.Array:
    """Writes a column as text. With `shown`, a float32 is 36.6 as it was typed, and not 36.599998474121094."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if shown and pa.types.is_floating(kind) and kind.bit_width < 64:
        typed = [float(str(number)) for number in values.to_numpy(zero_copy_only=False)]
        return pa.array(map(cell_text, typed), pa.string())
    if pa.types.is_floating(kind) or pa.types.is_nested(kind) or pa.types.is_duration(kind):
        return pa.array(map(cell_text, values.to_pylist()), pa.string())
    text = values.cast(pa.string()).fill_null("")
    if shown and pa.types.is_temporal(kind):
        return pa.array([re.sub(r"\.0+(?!\d)", "", moment) for moment in text.to_pylist()], pa.string())
    return text


def in_batches(rows: Iterable[Sequence[str]], places: Mapping[str, int], size: int) -> Iterator[pa.RecordBatch]:
    """Gathers rows into Arrow batches of `size`. `places` has each column's position in a row."""
    remaining = iter(rows)
    while block := list(islice(remaining, size)):
        columns = {name: [row[i] if i < len(row) else "" for row in block] for name, i in places.items()}
        yield pa.record_batch({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
