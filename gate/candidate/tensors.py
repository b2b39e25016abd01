"""Digests the numbers in weight files, so that metadata, sharding and the precision of saving make no difference.

The files are untrusted and torch may be absent, so this only reads bytes.
"""

import hashlib
import json
import re
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gate import limits
from gate.files import file_digest, value_digest

_CHUNK = 1 << 22  # bytes
_STORAGES = {b"BFloat16": "BF16", b"Half": "F16", b"Float": "F32"}  # torch's names, and safetensors'


class Digests(NamedTuple):
    """Of the same numbers in each 16-bit type. A copy that was saved in either type shares that digest."""

    bfloat16: str
    float16: str


def tensor_digests(paths: Iterable[Path]) -> Digests:
    """Digests the set of the files' tensors. So a tied weight may be saved once or twice."""
    with ThreadPoolExecutor(8) as pool:
        tensors = [tensor for own in pool.map(_of_file, paths) for tensor in own]
    return Digests(
        value_digest(sorted({tensor.bfloat16 for tensor in tensors})),
        value_digest(sorted({tensor.float16 for tensor in tensors})),
    )


def _of_file(path: Path) -> list[Digests]:
    try:
        return _of_safetensors(path) if path.suffix == ".safetensors" else _of_torch_archive(path)
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile):
        digest = file_digest(path)  # torch's oldest format; or a damaged file, which the scorer reports
        return [Digests(digest, digest)]


def _of_safetensors(path: Path) -> list[Digests]:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > limits.JSON_BYTES:
            raise ValueError
        header = json.loads(file.read(header_size))
        tensors = sorted((*one["data_offsets"], one["dtype"]) for name, one in header.items() if name != "__metadata__")
        # The format allows no gaps and no overlaps, so each tensor begins where the last one ended.
        return [_of_tensor(file, end - start, dtype) for start, end, dtype in tensors]


def _of_torch_archive(path: Path) -> list[Digests]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > path.stat().st_size:  # torch compresses nothing
            raise ValueError
        [index] = [member for member in members if member.filename.endswith("/data.pkl")]
        kinds = set(re.findall(rb"(BFloat16|Half|Float)Storage", archive.read(index)))
        dtype = _STORAGES.get(kinds.pop(), "") if len(kinds) == 1 else ""
        digests = []
        for member in members:
            if re.search(r"/data/\d+$", member.filename):
                with archive.open(member) as file:
                    digests.append(_of_tensor(file, member.file_size, dtype))
        return digests


def _of_tensor(file: IO[bytes], size: int, dtype: str) -> Digests:
    """Digests the next `size` bytes."""
    as_bfloat16, as_float16 = hashlib.sha256(), hashlib.sha256()
    for start in range(0, size, _CHUNK):
        chunk = file.read(min(_CHUNK, size - start))
        if not chunk:
            raise EOFError
        first, second = _rounded(chunk, dtype)
        as_bfloat16.update(first)
        as_float16.update(second)
    return Digests(as_bfloat16.hexdigest(), as_float16.hexdigest())


def _rounded(chunk: bytes, dtype: str) -> tuple[bytes, bytes]:
    """Gives floats as bfloat16 and as float16, rounded as torch does. Other numbers stay as they are."""
    if dtype == "BF16":  # the upper half of a float32
        return chunk, _to_float16((np.frombuffer(chunk, "<u2").astype("<u4") << 16).view("<f4"))
    if dtype == "F16":
        return _to_bfloat16(np.frombuffer(chunk, "<f2").astype("<f4")), chunk
    if dtype == "F32":
        floats = np.frombuffer(chunk, "<f4")
        return _to_bfloat16(floats), _to_float16(floats)
    return chunk, chunk


def _to_bfloat16(floats: NDArray[np.float32]) -> bytes:
    bits = floats.view("<u4")
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").tobytes()  # to the nearest, and a tie to even


def _to_float16(floats: NDArray[np.float32]) -> bytes:
    with np.errstate(all="ignore"):
        return floats.astype("<f2").tobytes()
