"""Reads and writes safetensors files a tensor at a time, with numpy alone."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gate import limits

FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}  # the format's names, and torch's
_WIDTHS = {"F32": 4, "I64": 8, "I32": 4, "I8": 1, "U8": 1, "BOOL": 1}  # of the types that are written
_LENGTH_BYTES = 8  # a file begins with the length of its JSON header

Entry = tuple[str, Sequence[int]]  # a tensor's type and shape


@dataclass(frozen=True)
class Tensor:
    """Where a tensor lies in a file."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    def read_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.end - self.start)

    def read_floats(self) -> NDArray[np.float32]:
        """Reads a tensor whose type is one of `FLOATS`."""
        if self.dtype == "BF16":  # the upper half of a float32
            return (
                (np.frombuffer(self.read_bytes(), "<u2").astype(np.uint32) << 16).view(np.float32).reshape(self.shape)
            )
        stored = np.frombuffer(self.read_bytes(), FLOATS[self.dtype])
        return stored.astype(np.float32).reshape(self.shape)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Lists a file's tensors, and reads none of them. A file in another format lists none."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        text = file.read(min(length, limits.JSON_BYTES))
    data = _LENGTH_BYTES + length
    try:
        return {
            name: Tensor(path, one["dtype"], tuple(one["shape"]), *(data + offset for offset in one["data_offsets"]))
            for name, one in json.loads(text).items()
            if name != "__metadata__"
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}


def header(entries: Mapping[str, Entry]) -> Iterator[bytes]:
    """Yields the start of a file. The tensors' bytes must follow in the same order."""
    listed: dict[str, object] = {"__metadata__": {"format": "pt"}}
    start = 0
    for name, (dtype, shape) in entries.items():
        end = start + _WIDTHS[dtype] * math.prod(shape)
        listed[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
        start = end
    text = json.dumps(listed, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(_LENGTH_BYTES, "little")
    yield text
