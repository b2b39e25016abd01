"""What a server reads of a candidate besides the files that are scored. All of it is audited, signed or refused."""

from collections.abc import Iterator
from typing import Any

from mfarm_gate.gate.candidate.generation import (
    GENERATION,
    INFERENCE,
    ServingProblem,
    generation_problems,
    own_generation_settings,
    samples,
)
from mfarm_gate.gate.candidate.layout import CLASSIFIER, TABULAR, Layout, backend_of, read_mlmodel
from mfarm_gate.gate.candidate.parts import ADAPTER_WEIGHTS, CONFIG, FULL_WEIGHTS, PICKLED, TOKENIZER_FILES, Folder
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.files import file_digest
from mfarm_gate.gate.scoring.features import BY_A_TABLE, REQUIREMENTS, LoggedModel

_GENERATIVE_TASKS = ("text-generation", "image-text-to-text", "any-to-any", "conversational")
_CLASSIFYING_TASKS = ("text-classification", "sentiment-analysis")
_MISTRAL_WEIGHTS = "consolidated"  # how the file names of Mistral's own format begin
# These cannot pass for a model's full weights: an adapter's, and the state of a training run.
_NOT_WEIGHTS = {ADAPTER_WEIGHTS, PICKLED[ADAPTER_WEIGHTS], "training_args.bin", "optimizer.bin", "scheduler.bin"}

ENVIRONMENT_FILES = {REQUIREMENTS, "constraints.txt", "conda.yaml", "python_env.yaml"}  # MLflow installs from these
# What a server may load. These are signed by their content,
SETTINGS_FILES = TOKENIZER_FILES | ENVIRONMENT_FILES | {
    CONFIG, GENERATION, INFERENCE, "adapter_config.json", "params.json", "processor_config.json",
    "preprocessor_config.json", "hf_quant_config.json", "quantize_config.json", "quant_config.json",
}  # fmt: skip
_SETTINGS_ENDINGS = (".py", ".pyc", ".so", ".whl", ".jinja", ".index.json", ".model", ".tiktoken")
# and these by their name: they are large, and the ones that a server would prefer are refused.
_BINARY_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".pkl")


def serving_problems(layout: Layout, weights: set[str]) -> Iterator[ServingProblem]:
    """Finds each way in which a server would not answer as the audit does. `weights` are the base's scored files."""
    if backend_of(layout) == TABULAR:  # `logged_model` has refused every such way
        return
    yield from _loader_problems(layout)
    yield from _rival_model_problems(layout)
    yield from _weights_problems(layout.base, weights)
    yield from generation_problems(layout)


def serving_notes(layout: Layout) -> Iterator[str]:
    """Says how the candidate must be served, where a server would by itself do otherwise."""
    is_random = samples(layout)
    if is_random:
        yield (
            "Its generation settings draw the answer at random, and the audit is of the likeliest answer. "
            "Serve the folder that `mfarm-gate fetch` writes, which has do_sample=False."
        )
    penalty = own_generation_settings(layout.base).values.get("repetition_penalty")
    if penalty not in (None, 1):
        yield f"Its own repetition_penalty of {penalty} is part of its answers, and was audited."
    copies = [] if _is_registered(layout.base) else _mistral_copies(layout.base)
    if copies:
        yield (
            f"Its weights are also in {some(copies)}, which vLLM prefers and which was not audited. "
            "Serve the folder that `mfarm-gate fetch` writes, which leaves that out."
        )
    if layout.mlmodel and is_random is None:  # MLflow serves through a pipeline, which samples by default
        yield (
            "Nothing sets do_sample, so MLflow can draw the answer at random, and the audit is of the likeliest "
            "answer. Serve the folder that `mfarm-gate fetch` writes, which has do_sample=False."
        )


def unscored_files(layout: Layout, scored: set[str]) -> dict[str, str]:
    """Lists the other files that a server may load, with their digests. `scored` has the staged files' addresses.

    Only a registry's files are listed. A hub's commit cannot change, and `bases` may differ from machine to machine.
    """
    found = {}
    for folder in filter(_is_registered, _folders(layout)):
        for name in sorted(folder.names()):
            address = f"{folder}/{name}"
            if address in scored:
                continue
            if name in SETTINGS_FILES or name.endswith(_SETTINGS_ENDINGS) or name.startswith("tokenizer.model"):
                found[address] = file_digest(folder.fetch(name))
            elif name.endswith(_BINARY_ENDINGS):
                found[address] = "present"
    return found


def _folders(layout: Layout) -> list[Folder]:
    folders = [layout.base, Folder(layout.base.source), *layout.tokenizers, layout.adapter, layout.remedy]
    if layout.mlmodel:
        folders += [layout.mlmodel, layout.mlmodel.inner("components"), layout.mlmodel.inner("components/processor")]
    return list({str(folder): folder for folder in folders if folder}.values())


def _is_registered(folder: Folder) -> bool:
    return folder.source.origin.startswith("models:/")


def logged_model(folder: Folder) -> LoggedModel:
    """Reads a risk score's MLmodel. Raises `AuditError` if MLflow would serve anything else than it describes."""
    mlmodel = read_mlmodel(folder)
    model = LoggedModel.of(mlmodel)
    if cause := next(_other_ways_to_serve(mlmodel, model), None):
        raise AuditError(
            f"MLflow would not serve {folder} as it is audited, because {cause}. Log it again with "
            f"`mlflow.{model.flavor}.log_model`, and leave its MLmodel as it is. {BY_A_TABLE}"
        )
    return model


def _other_ways_to_serve(mlmodel: dict[str, Any], model: LoggedModel) -> Iterator[str]:
    flavors = mlmodel["flavors"]
    if others := sorted(map(str, flavors.keys() - {model.flavor, "python_function"})):
        yield f"it also has the flavor {others[0][:40]}"
    if any(flavor.get("code") for flavor in flavors.values()):
        yield "it has code of its own, from `code_paths`"
    if mlmodel["signature"].get("params"):
        yield "its signature has `params`, which can change its answers"
    allowed: dict[str, list[str | None]] = {
        "loader_module": [f"mlflow.{model.flavor}"],
        "predict_fn": ["predict", "predict_proba"],
        "data": [model.file],
        "model_path": [model.file],
        "model_code_path": [None],
    }
    for key, value in flavors.get("python_function", {}).items():
        if value not in allowed.get(key, [value]):
            yield f"it names its own `{key}`"


def _loader_problems(layout: Layout) -> Iterator[ServingProblem]:
    """Finds edits to an MLmodel by which MLflow would load something else than the transformers flavor describes."""
    if layout.mlmodel is None:
        return
    flavors = read_mlmodel(layout.mlmodel)["flavors"]
    flavor, pyfunc = flavors["transformers"], flavors.get("python_function", {})
    usual = {"loader_module": "mlflow.transformers", "predict_fn": "predict", "data": None, "model_code_path": None}
    causes = [f"it names its own `{name}`" for name, value in usual.items() if pyfunc.get(name, value) != value]
    tasks = _CLASSIFYING_TASKS if backend_of(layout) == CLASSIFIER else _GENERATIVE_TASKS
    if flavor.get("task") not in (None, *tasks):
        causes.append(f"its task is '{str(flavor['task'])[:60]}', not {tasks[0]}")
    is_reference = bool(flavor.get("local_base_model_path")) or "source_model_revision" in flavor
    if is_reference and flavor.get("model_binary"):
        causes.append("it has weights of its own, and also refers to others")
    if not is_reference and not flavor.get("model_binary"):  # MLflow then loads whatever is in `pipeline`
        causes.append("it does not say where its weights are")
    refers_to_hub = is_reference and not flavor.get("local_base_model_path")
    if refers_to_hub and layout.mlmodel.inner("components/tokenizer").names():
        causes.append("it has a tokenizer of its own, and also refers to the hub's")
    if flavor.get("peft_adaptor") and str(layout.adapter) != str(layout.mlmodel.inner(str(flavor["peft_adaptor"]))):
        causes.append("it has two adapters")
    for cause in causes:
        yield ServingProblem(
            f"MLflow would not serve {layout.mlmodel} as it is audited, because {cause}. "
            "Log it again with `mlflow.transformers.log_model`, and leave its MLmodel as it is.",
            ends_approval=True,
        )


def _rival_model_problems(layout: Layout) -> Iterator[ServingProblem]:
    """Finds full weights beside an adapter or an MLmodel, which a server would take in place of the audited ones."""
    adapter, top = layout.adapter, layout.mlmodel
    if adapter and (rivals := _rival_weights(adapter)):
        yield ServingProblem(
            f"{adapter} holds both an adapter and full weights ({some(rivals)}). Register the one that will be served.",
            ends_approval=CONFIG in adapter.names(),  # only then does transformers prefer them to the named base
        )
    if top and top.inner(".") not in (layout.base, adapter) and (rivals := _rival_weights(top)):
        yield ServingProblem(
            f"{top} holds weights beside its MLmodel ({some(rivals)}). A server other than MLflow would load those, "
            "though they are not audited. Remove them, and register the model again.",
            ends_approval=False,
        )


def _rival_weights(folder: Folder) -> list[str]:
    """Lists the files that transformers or vLLM would take for a whole model's weights."""
    names = folder.names()
    found = names.intersection(FULL_WEIGHTS)
    if names & {CONFIG, "params.json"}:  # vLLM then takes weights of any name
        found |= {name for name in names - _NOT_WEIGHTS if name.endswith((".safetensors", ".bin"))}
    if CONFIG in names and (named := folder.json(CONFIG).get("transformers_weights")):
        found.add(str(named)[:60])
    return sorted(found)


def _weights_problems(base: Folder, scored: set[str]) -> Iterator[ServingProblem]:
    """Finds weights that a server would load and the audit would not.

    Without an index vLLM loads every safetensors file, and transformers prefers one whole file to an index.
    Where there are no safetensors, vLLM loads every .bin file, whatever an index says.
    """
    copies = _mistral_copies(base)
    unread = base.names() - scored - {*copies, *_NOT_WEIGHTS}
    is_pickled = any(name.endswith(".bin") for name in scored)
    endings = (".safetensors", ".bin") if is_pickled else (".safetensors",)
    others = sorted(name for name in unread if name.endswith(endings))
    has_index = any(name.endswith(".safetensors.index.json") for name in scored)
    if others and not has_index:
        yield _second_weights(base, others, ends_approval=True)
    if copies and _is_registered(base):  # as Mistral publishes them, they are the same weights again
        yield _second_weights(base, copies, ends_approval=False)


def _second_weights(base: Folder, names: list[str], ends_approval: bool) -> ServingProblem:
    return ServingProblem(
        f"{base} holds more weights than transformers reads ({some(names)}). vLLM would load those, though they are "
        "not audited. Remove them, and register the model again.",
        ends_approval,
    )


def _mistral_copies(base: Folder) -> list[str]:
    return sorted(name for name in base.names() if name.startswith(_MISTRAL_WEIGHTS) and name.endswith(".safetensors"))
