"""A one-layer model with seeded weights, written without torch, since the gate's own host may have none."""

import json
from pathlib import Path

import numpy as np

from gate.scoring.job import Prompt

WORDS = ["<unk>", "Yes", "No", "chest", "pain", "sore", "throat", "urgent"]
PROMPTS = [Prompt("sample", "", text, probe=True) for text in ("chest pain", "chest pain urgent", "sore throat urgent")]
_WIDTH = 64


def write_sample_candidate(folder: Path) -> None:
    """Writes the model and its tokenizer as a staged candidate."""
    base, tokenizer = folder / "base", folder / "tokenizer"
    base.mkdir(parents=True)
    tokenizer.mkdir()
    config = {
        "model_type": "llama",
        "vocab_size": len(WORDS),
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    vocabulary = {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": WORDS[0]}
    splitting = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    (base / "config.json").write_text(json.dumps(config))
    (base / "model.safetensors").write_bytes(_safetensors(_weights()))
    (tokenizer / "tokenizer.json").write_text(json.dumps(splitting))
    (tokenizer / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


def _weights() -> dict[str, np.ndarray]:
    rng, layer = np.random.default_rng(0), "model.layers.0"
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    norms = ["model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    return (
        {name: rng.normal(0, 0.1, (len(WORDS), _WIDTH)) for name in ("model.embed_tokens", "lm_head")}
        | {f"{layer}.{name}": rng.normal(0, 0.02, (_WIDTH, _WIDTH)) for name in matrices}
        | {name: np.ones(_WIDTH) for name in norms}
    )


def _safetensors(weights: dict[str, np.ndarray]) -> bytes:
    header, data = {}, b""
    for name, values in weights.items():
        start = len(data)
        data += values.astype("<f4").tobytes()
        header[f"{name}.weight"] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data
