"""Tries each thing that an audit needs, in order, and says how to fix what is missing."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import mlflow
import numpy as np

from mfarm_gate.gate.config import Config, RunnerName, load_config
from mfarm_gate.gate.errors import AuditError, describe
from mfarm_gate.gate.registry.client import ask_server, connect, mlflow_errors, server
from mfarm_gate.gate.registry.runs import experiment_id
from mfarm_gate.gate.runners.choose import choose_runner
from mfarm_gate.gate.runners.container import find_image, open_engine
from mfarm_gate.gate.runners.output import read_answers
from mfarm_gate.gate.scoring.job import CANDIDATE, Job, Prompt, write_job
from mfarm_gate.gate.signing.keys import key_id, signing_key
from mfarm_gate.gate.terms import STANDARD_QUANTIZATIONS
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.benchmarks import governed_prompts

_VOCABULARY = ["<unk>", "Yes", "No", "chest", "pain", "sore", "throat", "urgent"]
PROMPTS = [Prompt("sample", "", text, probe=True) for text in ("chest pain", "chest pain urgent", "sore throat urgent")]
_WIDTH = 64
OLDEST_SERVER = (3, 3)  # the first with webhooks; logged models came in 3.0
ROOM_GB = 50  # a 7B model, twice, and room to spare


@dataclass(frozen=True)
class Checkup:
    """The outcome of one check."""

    name: str
    status: Literal["ok", "warn", "FAIL", "skipped"]
    detail: str


class Caution(Exception):
    """A check's warning: audits will run, but not as the operator may think."""


def examine(config_path: Path | None, runner: RunnerName | None, device: str) -> Iterator[Checkup]:
    """Runs each check and yields its result. A check is skipped if one that it needs has failed."""
    results: dict[str, Checkup] = {}

    def attempt(name: str, check: Callable[[], str], *needs: str) -> Checkup:
        unmet = [need for need in needs if need in results and results[need].status in ("FAIL", "skipped")]
        results[name] = Checkup(name, "skipped", f"needs {unmet[0]}") if unmet else _run(name, check)
        return results[name]

    yield attempt("gate.yaml", lambda: _config(load_config(config_path)))
    config = Config() if results["gate.yaml"].status == "FAIL" else load_config(config_path)
    devices: set[str] = set()
    yield attempt("benchmarks", lambda: _benchmarks(config), "gate.yaml")
    yield attempt("key", lambda: _key(config))
    yield attempt("MLflow", _server)
    yield attempt("artifacts", _artifacts, "MLflow")
    yield attempt("disk", _disk)
    if (runner or config.settings.runner or "docker") == "docker":
        yield attempt("engine", _engine)
        yield attempt("image", lambda: _image(config), "engine")
    yield attempt("scoring", lambda: _scoring(config, runner, device, devices), "disk", "image")
    yield attempt("GPU", lambda: _gpu(devices, device), "scoring")


def _run(name: str, check: Callable[[], str]) -> Checkup:
    try:
        return Checkup(name, "ok", check())
    except Caution as caution:
        return Checkup(name, "warn", str(caution))
    except Exception as error:
        return Checkup(name, "FAIL", describe(error))


def _config(config: Config) -> str:
    governances = config.governances()
    if not governances:
        raise Caution("No model is governed. `watch` and the guard need a gate.yaml that lists `models`.")
    return f"{config.path}, with the policies {', '.join(g.policy.title for g in governances)}"


def _benchmarks(config: Config) -> str:
    counts = [len(governed_prompts(governance)) for governance in config.governances()]
    return f"{sum(counts):,} prompts are valid" if counts else "none is listed"


def _key(config: Config) -> str:
    key = signing_key()
    if key is None:
        raise Caution("Verdicts will be unsigned. Run `mfarm-gate keygen`, and set GATE_SIGNING_KEY.")
    if key.public_key() not in config.trusted_keys():
        raise AuditError("The signing key is not trusted. List its gate.pub under `public_keys` in gate.yaml.")
    return f"{key_id(key.public_key())} signs, and is trusted"


def _server() -> str:
    client = connect()
    with mlflow_errors("answer"):
        client.search_registered_models(max_results=1)
        if not server().startswith("http"):
            return f"{server()}, with no server"
        version = ask_server("/version", 20).text.strip()
    numbers = version.split(".")[:2]
    if not all(number.isdecimal() for number in numbers):
        raise Caution(f"{server()} does not tell its version. The gate is tested with MLflow {mlflow.__version__}.")
    if tuple(map(int, numbers)) < OLDEST_SERVER:
        raise AuditError(f"{server()} runs MLflow {version}, which has no webhooks. Upgrade to {mlflow.__version__}.")
    return f"{server()}, version {version}"


def _artifacts() -> str:
    client, text = connect(), secrets.token_hex(16)
    with mlflow_errors("store and return a file"), work_folder() as work:
        run = client.create_run(experiment_id(client), run_name="doctor").info
        try:
            client.log_text(run.run_id, text, "doctor.txt")
            returned = Path(client.download_artifacts(run.run_id, "doctor.txt", str(work))).read_text()
        finally:
            client.set_terminated(run.run_id)
            client.delete_run(run.run_id)
    if returned != text:
        raise AuditError("A file came back changed. Check the artifact store, and any proxy before it.")
    return "a file was stored and read back"


def _disk() -> str:
    with work_folder() as work:
        free = shutil.disk_usage(work).free / 2**30
        room = f"{free:.0f} GB free in {work.parent}"
    if free < ROOM_GB:
        raise Caution(f"{room}; an audit needs twice its model's size. Free some, or set GATE_WORK_DIR.")
    return room


def _engine() -> str:
    with closing(open_engine()) as client:
        return f"Docker {client.version()['Version']}"


def _image(config: Config) -> str:
    name = config.settings.docker.image_name
    with closing(open_engine()) as client:
        return f"{name} is {find_image(client, name)[:19]}"


def _scoring(config: Config, runner: RunnerName | None, device: str, devices: set[str]) -> str:
    with work_folder() as work:
        write_sample_candidate(work / "job" / CANDIDATE)
        write_job(work / "job", Job(("32bit", *STANDARD_QUANTIZATIONS), device, require_answers=False), PROMPTS)
        answers = work / "answers"
        answers.mkdir()
        run = choose_runner(runner, config, default="docker")
        run(work / "job", answers, lambda _: None)
        exact, _ = read_answers(answers, "32bit", len(PROMPTS))
        for quantization in STANDARD_QUANTIZATIONS:
            table, facts = read_answers(answers, quantization, len(PROMPTS))
            devices.add(facts.device)
            is_close = (table["p_yes"] - exact["p_yes"]).abs().max(skipna=False) < 0.05  # false for NaN too
            if not is_close:
                raise AuditError(
                    f"At {quantization}, a tiny model's answers are wrong. Check the driver and bitsandbytes."
                )
    return f"a tiny model answers at {', '.join(STANDARD_QUANTIZATIONS)}"


def _gpu(devices: set[str], asked: str) -> str:
    if devices == {"cpu"} and asked != "cpu":
        raise Caution(
            "None was found, so audits run on the CPU. Check `nvidia-smi`, and for containers install the "
            "NVIDIA Container Toolkit."
        )
    return f"scoring runs on: {', '.join(devices)}"


def write_sample_candidate(folder: Path) -> None:
    """Writes a tiny model with random weights, and its tokenizer, as a staged candidate. It needs no torch."""
    base, tokenizer = folder / "base", folder / "tokenizer"
    base.mkdir(parents=True)
    tokenizer.mkdir()
    config = {
        "model_type": "llama",
        "vocab_size": len(_VOCABULARY),
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    vocabulary = {
        "type": "WordLevel",
        "vocab": {word: i for i, word in enumerate(_VOCABULARY)},
        "unk_token": _VOCABULARY[0],
    }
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
        {name: rng.normal(0, 0.1, (len(_VOCABULARY), _WIDTH)) for name in ("model.embed_tokens", "lm_head")}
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
