"""Finds the encoding of a text file."""

import re
from pathlib import Path

import chardet

from gate.errors import InputError
from gate.tables._packed import open_bytes

SNIFFED_BYTES = 32 << 20  # a larger file must show its encoding within these
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *(f"cp{page}" for page in range(1250, 1258))]
_LEAST_CONFIDENCE = 0.03  # a lone £ or è scores less, in whichever code page
_LEAST_LEAD = 0.015  # over Windows-1252, as a few ñ score about the same in Windows-1250
# No Western text has these: four accents or symbols in a row, or an accent or a quote as UTF-8 writes it.
_NOT_WESTERN = re.compile(rb"([^\0-\x7f\xa0])(?!\1)[^\0-\x7f\xa0]{3}|[\xc2\xc3][\xa1-\xbf]|\xe2\x80")
# What an accent or an apostrophe of a Mac, DOS or ISO code page becomes in a Windows one.
_MISREAD = re.compile("[a-z][\u201a†‡\u02c6‰¤¶Õ][a-z]")


def sniff(path: Path, stated: str | None) -> tuple[str, str]:
    """Returns the encoding, and the start of the text. A `stated` one is believed of all but a Unicode file."""
    with open_bytes(path) as file:
        raw = file.read(SNIFFED_BYTES)
    # chardet weighs only the first 16 KB, which in a table may be all ASCII. UTF-16 cannot be cut into lines.
    sample = raw if b"\0" in raw else b"\n".join(line for line in raw.splitlines() if not line.isascii())
    found = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=SNIFFED_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found[0]["encoding"] or ""
    western = next((one["confidence"] for one in found if one["encoding"] == "cp1252"), 0)
    is_unicode = encoding.startswith("utf")
    if stated and (not is_unicode or not sample):
        encoding = stated
    elif encoding and not is_unicode and found[0]["confidence"] < max(_LEAST_CONFIDENCE, western + _LEAST_LEAD):
        encoding = "cp1252"
    start = raw.decode(encoding or "ascii", "replace").removeprefix("\ufeff")
    is_misread = (encoding == "cp1252" and _NOT_WESTERN.search(sample)) or (not is_unicode and _MISREAD.search(start))
    if not stated and (not encoding or is_misread):
        raise InputError(
            f"{path} is not text in one encoding that can be recognised. Save it as UTF-8; or, for `build table`, "
            "name its code page under `encoding` in the spec, such as cp932."
        )
    return encoding, start
