"""Digests the numbers in weight files, so that metadata, sharding and the way of saving make no difference.

The files are untrusted and torch may be absent, so this only reads bytes.
"""

import hashlib
import json
import re
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np

from gate import limits
from gate.files import file_digest

_CHUNK = 1 << 22  # bytes
_STORAGES = {b"BFloat16": "BF16", b"Half": "F16"}  # torch's names, and safetensors'


def tensor_digests(paths: Iterable[Path]) -> list[str]:
    """Lists the digests of the files' different tensors, sorted. So a tied weight may be saved once or twice."""
    with ThreadPoolExecutor(8) as pool:
        return sorted({digest for digests in pool.map(_of_file, paths) for digest in digests})


def _of_file(path: Path) -> list[str]:
    try:
        return _of_safetensors(path) if path.suffix == ".safetensors" else _of_torch_archive(path)
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile):
        return [file_digest(path)]  # torch's oldest format; or a damaged file, which the scorer reports


def _of_safetensors(path: Path) -> list[str]:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > limits.JSON_BYTES:
            raise ValueError
        header = json.loads(file.read(header_size))
        tensors = sorted((*one["data_offsets"], one["dtype"]) for name, one in header.items() if name != "__metadata__")
        # The format allows no gaps and no overlaps, so each tensor begins where the last one ended.
        return [_of_tensor(file, end - start, dtype) for start, end, dtype in tensors]


def _of_torch_archive(path: Path) -> list[str]:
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


def _of_tensor(file: IO[bytes], size: int, dtype: str) -> str:
    """Digests the next `size` bytes. 16-bit floats count as the float32 that holds the same number."""
    digest = hashlib.sha256()
    for start in range(0, size, _CHUNK):
        chunk = file.read(min(_CHUNK, size - start))
        if not chunk:
            raise EOFError
        if dtype == "BF16":
            digest.update((np.frombuffer(chunk, "<u2").astype("<u4") << 16).data)
        elif dtype == "F16":
            digest.update(np.frombuffer(chunk, "<f2").astype("<f4").data)
        else:
            digest.update(chunk)
    return digest.hexdigest()
