"""Digests the numbers that a model has learned, so that saving it again, in any format, gives the same digest.

The files are untrusted and their libraries may be absent, so this only reads bytes.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import file_digest, value_digest

_CHUNK = 1 << 22  # bytes
_STORAGES = {b"BFloat16": "BF16", b"Half": "F16", b"Float": "F32"}  # torch's names, and safetensors'
_SCHEMA = "schema.json"  # in a skops archive, all but the arrays
# XGBoost's numbers are a tree's splits and leaves, or a linear booster's weights. UBJSON counts the floats that follow.
_IN_JSON = re.compile(rb'"(?:split_conditions|weights)"\s*:\s*\[([^\[\]"]+)\]')
_IN_UBJSON = re.compile(rb"(?:split_conditions|\x07weights)\[\$d#L(.{8})", re.DOTALL)
_CLASSES = 2  # an array of so few labels is not learned, and a bare booster has none
_DAMAGED = (ValueError, KeyError, EOFError, OverflowError, RuntimeError, zipfile.BadZipFile)  # which the scorer reports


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
    rounded: NDArray[np.uint32] = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # to the nearest, and a tie to even
    return rounded.astype("<u2").tobytes()


def _to_float16(floats: NDArray[np.float32]) -> bytes:
    with np.errstate(all="ignore"):
        return floats.astype("<f2").tobytes()


def numbers_digest(path: Path) -> str:
    """Digests what a risk score has learned. Saving it again keeps this, in any format and with any flavor."""
    try:
        learned = _in_skops(path) if path.suffix == ".skops" else _trees(path.read_bytes())
    except _DAMAGED:
        learned = []
    return value_digest(sorted({hashlib.sha256(one).hexdigest() for one in learned})) if learned else file_digest(path)


def thresholds_in(path: Path) -> list[str]:
    """Finds the thresholds that were set within a model, as FixedThresholdClassifier's is. They decide its answers."""
    with suppress(*_DAMAGED), zipfile.ZipFile(path) as archive:
        return re.findall(r'"threshold": \{[^{}]*?"content": "([^"]*)"', archive.read(_SCHEMA).decode())
    return []


def _in_skops(path: Path) -> list[bytes]:
    """Gives an archive's arrays and boosters."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.TABLE_BYTES:
            raise AuditError(f"{path.name} unpacks to over {limits.TABLE_BYTES:,} bytes. Train a smaller model.")
        learned = []
        for name in archive.namelist():
            content = archive.read(name)
            if name == _SCHEMA:
                learned += _trees(content)
            elif name.endswith(".npy"):
                array = np.load(io.BytesIO(content))
                if array.dtype.kind in "biuU" and array.size <= _CLASSES:
                    continue
                fields = [array[field] for field in array.dtype.names] if array.dtype.names else [array]
                learned.append(b"".join(field.tobytes() for field in fields))  # the padding between fields is random
            else:
                learned += _trees(content) or [content]
    return learned


def _trees(content: bytes) -> list[bytes]:
    """Gives the numbers of each tree: in LightGBM's text, and in XGBoost's JSON and UBJSON, which must agree."""
    trees = [np.array(text.split(b","), float).astype(">f4") for text in _IN_JSON.findall(content)]
    end = 0
    while found := _IN_UBJSON.search(content, end):
        trees.append(np.frombuffer(content, ">f4", int.from_bytes(found[1]), found.end()))
        end = found.end() + trees[-1].nbytes
    return [np.nan_to_num(tree).tobytes() for tree in trees] + re.findall(rb"leaf_value=([-+.\de ]+)", content)
