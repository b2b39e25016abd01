"""Decodes a text file in UTF-8, UTF-16 or one code page, and offers its two line-by-line readers."""

import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from gate import limits
from gate.errors import InputError
from gate.tables._delimited import delimited as delimited
from gate.tables._packed import open_bytes as open_bytes

SNIFFED_BYTES = 32 << 20  # a larger file must show its encoding within these
_NAME_IT = "Save it as UTF-8; or, for `build table`, name its code page under `encoding` in the spec, such as cp1251."
_MOST_CHAOS = 0.4  # the library's own 0.2 refuses French in capitals; at 0.7 Greek passes for Western text
_UTF_16 = ["utf_16", "utf_16_le", "utf_16_be"]
# Cutting these short lets the library meet even a rare row. It splits no character, in UTF-8 or UTF-16.
_ASCII_RUN = re.compile(rb"(?<![\0-\x7f])([\0-\x7f]{16})(?:[\0-\x7f]{16})++")
# UTF-16 read as bytes begins with NULs, and bytes read as UTF-16 have no ASCII.
_NO_TABLE = re.compile(r".{0,15}\0|[^\t-~]+\Z", re.DOTALL)


def sniff(path: Path, encoding: str | None) -> tuple[str, str]:
    """Returns the file's encoding, and the start of its text. `encoding` is the code page, should it not be Unicode."""
    with open_bytes(path) as file:
        raw = file.read(SNIFFED_BYTES)
    if len(raw) == SNIFFED_BYTES:
        raw = raw[: _between_characters(raw)]
    code_page = encoding or "cp1252"
    matches = charset_normalizer.from_bytes(
        _ASCII_RUN.sub(rb"\1", raw),
        steps=1,
        chunk_size=4096,
        threshold=math.inf,  # arrows and ticks look like a mess to the library
        cp_isolation=["utf_8", *_UTF_16, code_page],  # left free, it misreads "fièvre"
        preemptive_behaviour=False,
    )
    tables = [match for match in matches if not _NO_TABLE.match(str(match))]
    match = min(tables, key=lambda match: match.encoding != "utf_8", default=None)  # UTF-8, or else the likeliest
    if match is None or (not encoding and match.encoding == code_page and match.chaos >= _MOST_CHAOS):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or {code_page}. {_NAME_IT}")
    return match.encoding, raw.decode(match.encoding).removeprefix("\ufeff")


def _between_characters(raw: bytes) -> int:
    """Finds the last place at which no encoding has half a character."""
    for end in range(len(raw), 0, -2):
        if raw[end - 2 : end].isascii():
            return end
    return len(raw)


def json_lines(path: Path, encoding: str) -> Iterator[dict[str, Any]]:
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
