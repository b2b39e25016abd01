"""Writes weights as bitsandbytes saves them at 8 or 4 bits, with the values that it gives them on a CPU.

No setting in config.json makes transformers quantize as it loads, and the machine that fetches has no torch.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mfarm_gate.gate import limits

FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}  # the format's names, and torch's
_WIDTHS = {"F32": 4, "I64": 8, "I32": 4, "I8": 1, "U8": 1, "BOOL": 1}  # of the types that are written
_LENGTH_BYTES = 8  # a file begins with the length of its JSON header
_TypeAndShape = tuple[str, Sequence[int]]
QUANTIZED = ("8bit", "4bit-nf4", "4bit")
_BLOCK = 64  # weights that share a scale at 4 bits
_OUTLIER_THRESHOLD = 6.0
# The sixteen values that four bits stand for, which are part of the saved format.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3, 0, -0.0625, -8, -12, -4, -6, -2, -3], np.float32) / np.float32(12)
_NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
], np.float32)  # fmt: skip
_LEVELS = {"4bit": ("fp4", _FP4), "4bit-nf4": ("nf4", _NF4)}
# transformers quantizes by a layer's class, which only its name tells of here: in Llama's kin, and in BERT's.
_LINEAR = re.compile(
    r"(language_model\.|model\.language_model\.)?(model\.)?layers\.\d+\.(self_attn|mlp)\."
    r"((q|k|v|o|qkv|gate|up|gate_up|down)_proj|dense|fc[12])\.weight"
    r"|((bert|roberta|distilbert)\..*\.(query|key|value|dense|[a-z]+_lin|lin[12])"
    r"|pre_classifier|classifier(\.dense|\.out_proj)?)\.weight"
)
# A head that is not quantized, and the parts for images, which a prompt of text never reaches.
_SKIPPED = ("lm_head", "score", r"(model\.)?vision_tower", r"(model\.)?multi_modal_projector")
_KEPT = re.compile(rf"({'|'.join(_SKIPPED)})\..*|.*(embed_tokens|_embeddings|\.lm_head)\.weight")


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


def _header(entries: Mapping[str, _TypeAndShape]) -> Iterator[bytes]:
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


def unknown_matrices(tensors: Mapping[str, Tensor]) -> list[str]:
    """Names the tensors of which it cannot be told whether transformers quantizes them."""
    return [
        name
        for name, tensor in tensors.items()
        if tensor.dtype in FLOATS and len(tensor.shape) > 1 and not (_LINEAR.fullmatch(name) or _KEPT.fullmatch(name))
    ]


def quantized_matrices(names: Iterable[str]) -> list[str]:
    return [name for name in names if _LINEAR.fullmatch(name)]


def settings(quantization: str) -> dict[str, object]:
    """Gives config.json its `quantization_config`."""
    common = {"quant_method": "bitsandbytes", "llm_int8_skip_modules": list(_SKIPPED)}
    if quantization == "8bit":
        return common | {"load_in_8bit": True, "load_in_4bit": False, "llm_int8_threshold": _OUTLIER_THRESHOLD}
    return common | {
        "load_in_8bit": False,
        "load_in_4bit": True,
        "bnb_4bit_quant_type": _LEVELS[quantization][0],
        "bnb_4bit_use_double_quant": False,
        "bnb_4bit_compute_dtype": "float32",
    }


def quantized_entries(path: Path, quantization: str) -> dict[str, _TypeAndShape]:
    """Lists the tensors that `quantized_file` writes."""
    entries: dict[str, _TypeAndShape] = {}
    for name, tensor in read_tensors(path).items():
        size = math.prod(tensor.shape)
        if not _LINEAR.fullmatch(name):
            entries[name] = ("F32" if tensor.dtype in FLOATS else tensor.dtype, tensor.shape)
        elif quantization == "8bit":
            entries[name] = ("I8", tensor.shape)
            entries[name.removesuffix("weight") + "SCB"] = ("F32", tensor.shape[:1])
        else:
            kind, levels = _LEVELS[quantization]
            entries[name] = ("U8", (math.ceil(size / 2), 1))
            entries[f"{name}.absmax"] = ("F32", (math.ceil(size / _BLOCK),))
            entries[f"{name}.quant_map"] = ("F32", levels.shape)
            entries[f"{name}.quant_state.bitsandbytes__{kind}"] = ("U8", (len(_state(tensor, kind)),))
    return entries


def quantized_file(path: Path, quantization: str) -> Iterator[bytes]:
    """Yields a safetensors file with its linear layers quantized, and its other weights in the audit's float32."""
    yield from _header(quantized_entries(path, quantization))
    for name, tensor in read_tensors(path).items():
        if not _LINEAR.fullmatch(name):
            yield tensor.read_floats().tobytes() if tensor.dtype in FLOATS else tensor.read_bytes()
        elif quantization == "8bit":
            yield from _in_8_bits(tensor.read_floats())
        else:
            kind, levels = _LEVELS[quantization]
            yield from _in_4_bits(tensor.read_floats(), levels)
            yield levels.tobytes()
            yield _state(tensor, kind)


def _in_8_bits(weights: NDArray[np.float32]) -> tuple[bytes, bytes]:
    """Returns each weight in 127ths of its row's largest, and those largest."""
    weights = weights.astype(np.float16).astype(np.float32)
    largest = np.abs(weights).max(axis=1, keepdims=True)
    scales = np.reciprocal(np.where(largest, largest, np.float32(1))) * np.float32(127)
    return np.rint(weights * scales).astype(np.int8).tobytes(), largest.tobytes()


def _in_4_bits(weights: NDArray[np.float32], levels: NDArray[np.float32]) -> tuple[bytes, bytes]:
    """Returns the number of each weight's nearest level, two to a byte, and each block's scale. Ties go down."""
    blocks = np.pad(weights.ravel(), (0, -weights.size % _BLOCK)).reshape(-1, _BLOCK)
    largest = np.abs(blocks).max(axis=1, keepdims=True)
    blocks *= np.reciprocal(np.maximum(largest, np.float32(1e-38)))
    order = np.argsort(levels, kind="stable").astype(np.uint8)
    ranks = np.zeros(blocks.shape, np.uint8)
    for midpoint in (levels[order[:-1]] + levels[order[1:]]) / 2:
        ranks += blocks > midpoint
    codes = order[ranks].ravel()
    packed = codes[::2] << 4 | codes[1::2]
    return packed[: math.ceil(weights.size / 2)].tobytes(), largest.tobytes()


def _state(tensor: Tensor, kind: str) -> bytes:
    text = json.dumps({"quant_type": kind, "blocksize": _BLOCK, "dtype": "float32", "shape": tensor.shape})
    return text.encode() + b" " * (-len(text) % 8)  # so that the next tensor is aligned
