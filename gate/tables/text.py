"""Decodes a text file in UTF-8, UTF-16 or one code page, and offers its two line-by-line readers."""

import io
import json
import math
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
_BLOCK_BYTES = 64  # even, for UTF-16; smaller blocks cut so many words that UTF-8 looks wrong


def sniff(path: Path, encoding: str | None) -> tuple[str, str]:
    """Returns the file's encoding, and the start of its text. `encoding` is the code page, should it not be Unicode."""
    with open_bytes(path) as file:
        raw = file.read(SNIFFED_BYTES)
    if len(raw) == SNIFFED_BYTES:
        raw = raw[: _between_characters(raw)]
    code_page = encoding or "cp1252"
    # Left free to choose among all code pages, the library misreads "fièvre".
    # It prefers sound UTF-8 to a code page only if it may try ASCII too.
    allowed = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", code_page]
    match = charset_normalizer.from_bytes(
        raw if encoding else _without_ascii_blocks(raw),
        steps=1,
        chunk_size=4096,
        threshold=math.inf if encoding else _MOST_CHAOS,  # a stated code page is believed, however odd its text looks
        cp_isolation=allowed,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or {code_page}. {_NAME_IT}")
    found = "utf_8" if match.encoding == "ascii" else match.encoding  # for what lies beyond SNIFFED_BYTES
    return found, raw.decode(found).removeprefix("\ufeff")


def _without_ascii_blocks(raw: bytes) -> bytes:
    """Keeps each block with a byte beyond ASCII, so that the library's sample meets even a rare row."""
    if raw.isascii():
        return raw
    blocks = [raw[start : start + _BLOCK_BYTES] for start in range(0, len(raw), _BLOCK_BYTES)]
    # The last two always stay: a sample of a few bytes would fit any encoding.
    return b"".join([block for block in blocks[:-2] if not block.isascii()] + blocks[-2:])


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
