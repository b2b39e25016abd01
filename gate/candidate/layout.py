"""Works out where a candidate's base, adapter and tokenizer are, and which back end answers for it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from mfarm_gate.gate.candidate.abilities import ABILITIES, Abilities
from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG, CONFIG, VOCABULARIES, Folder
from mfarm_gate.gate.candidate.sources import HUB_ID, FolderSource, Source, open_hub
from mfarm_gate.gate.candidate.usage import find_serving_file
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.remedy.record import REMEDY, read_remedy
from mfarm_gate.gate.scoring.features import BY_A_TABLE, FLAVORS, MLMODEL
from mfarm_gate.gate.scoring.job import DEFAULT_BACKEND
from mfarm_gate.gate.yamlfile import compose

CLASSIFIER, TABULAR = "classifier", "tabular"


@dataclass(frozen=True)
class Layout:
    """The folder that holds each part of a candidate."""

    base: Folder
    tokenizers: tuple[Folder, ...]  # a later one's files replace an earlier one's. A risk score has none
    adapter: Folder | None = None
    mlmodel: Folder | None = None  # of the transformers flavor. A risk score's is part of its base
    remedy: Folder | None = None
    serving: Folder | None = None  # holds gate-serving.yaml


@dataclass(frozen=True)
class Locator:
    """Finds a candidate's parts, following its references to a base or a tokenizer elsewhere."""

    bases: Mapping[str, str]  # from gate.yaml
    open_version: Callable[[str], Source]  # for models:/…

    def layout(self, source: Source) -> Layout:
        """Finds the parts of the candidate in `source`."""
        top = Folder(source)
        layout = self._weights(top)
        others = list(filter(None, (layout.adapter, layout.base, Folder(layout.base.source))))
        layout = replace(layout, serving=find_serving_file(top, [*others, others[-1].inner("extra_files")]))
        if REMEDY in top.names():
            return replace(layout, remedy=top)
        for folder in others:
            if REMEDY in folder.names():
                raise AuditError(
                    f"{folder} has a {REMEDY}, which would be passed over. Put it at the top of the candidate too."
                )
        return layout

    def _weights(self, top: Folder) -> Layout:
        names = top.names()
        if _is_tabular(top):
            return Layout(top, ())
        if MLMODEL in names:
            return replace(self._logged(top), mlmodel=top)
        if ADAPTER_CONFIG in names:
            return _with_adapter(self._base_of(top), top)
        if REMEDY in names and CONFIG not in names:
            base = self._base(read_remedy(top.fetch(REMEDY)).base, None)
            return Layout(base.base, (top,) if names & VOCABULARIES else base.tokenizers)
        return Layout(top, (top,))

    def _logged(self, top: Folder) -> Layout:
        flavor = _transformers_flavor(top)
        adapter = top.inner(str(flavor["peft_adaptor"])) if flavor.get("peft_adaptor") else None
        if flavor.get("model_binary"):
            base = Layout(top.inner(str(flavor["model_binary"])), ())
            if ADAPTER_CONFIG in base.base.names():  # as transformers saves a model with an adapter loaded
                base, adapter = self._base_of(base.base), base.base
        elif flavor.get("local_base_model_path"):
            base = self._base(flavor["local_base_model_path"], None)
        else:
            base = self._base(flavor.get("source_model_name"), flavor.get("source_model_revision"))
        layout = _with_adapter(base, adapter) if adapter else base
        saved = top.inner("components/tokenizer")
        if saved.names():
            return replace(layout, tokenizers=(saved,))
        if flavor.get("tokenizer_name") not in (None, flavor.get("source_model_name")):
            tokenizer = self._source(flavor["tokenizer_name"], flavor.get("tokenizer_revision"))
            return replace(layout, tokenizers=(Folder(tokenizer),))
        return layout

    def _base_of(self, adapter: Folder) -> Layout:
        config = adapter.json(ADAPTER_CONFIG)
        return self._base(config.get("base_model_name_or_path"), config.get("revision"))

    def _base(self, name: object, revision: object) -> Layout:
        top = Folder(self._source(name, revision))
        names = top.names()
        flavor = _transformers_flavor(top) if MLMODEL in names else {}
        if ADAPTER_CONFIG in names or flavor.get("peft_adaptor") or (flavor and not flavor.get("model_binary")):
            raise AuditError(f"The base '{name}' is not full weights. Name those under `bases` in gate.yaml.")
        return self._logged(top) if flavor else Layout(top, (top,))

    def _source(self, name: object, revision: object) -> Source:
        if not isinstance(name, str) or not name:
            raise AuditError(
                "The candidate does not name its base. Set `base_model_name_or_path`, and register it again."
            )
        place = self.bases.get(f"{name}@{revision}") or self.bases.get(name)
        where = place or name
        # gate.yaml may name any version. The candidate itself must give a number, as an alias can move.
        is_version = place.startswith("models:/") if place else re.fullmatch(r"models:/[^/]+/\d+", name)
        if is_version:
            return self.open_version(where)
        # Only an absolute path: a relative one would depend on where the gate happens to run.
        if Path(where).is_absolute() and Path(where).is_dir():
            return FolderSource(Path(where))
        if hub := HUB_ID.fullmatch(where):
            own_revision = str(revision) if revision and not place else None
            return open_hub(hub["repo"], hub["revision"] or own_revision)
        raise AuditError(
            f"The base '{where}' is not a folder on this machine. "
            f'Say where it is under `bases` in gate.yaml, as in "{name}": /models/base.'
        )


def _with_adapter(base: Layout, adapter: Folder) -> Layout:
    own_vocabulary = adapter.names() & VOCABULARIES
    return Layout(base.base, (adapter,) if own_vocabulary else (*base.tokenizers, adapter), adapter)


def read_mlmodel(top: Folder) -> dict[str, Any]:
    """Reads the MLmodel of a model that MLflow logged."""
    path = top.fetch(MLMODEL)
    try:
        logged = yaml.SafeLoader("").construct_document(compose(path))
        flavors = {name: dict(flavor or {}) for name, flavor in logged["flavors"].items()}
        return dict(logged, flavors=flavors, metadata=dict(logged.get("metadata") or {}))
    except InputError as error:
        raise AuditError(f"{top} cannot be read: {str(error).replace(str(path), MLMODEL)}") from None
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        raise _other_flavor(top) from None


def _other_flavor(top: Folder) -> AuditError:
    return AuditError(
        f"{top} was not logged with MLflow's transformers, sklearn, xgboost or lightgbm flavor, and the gate runs no "
        "model's own code, such as a custom pyfunc. Log the model itself, as with `mlflow.sklearn.log_model`, or "
        f"register the folder that `save_pretrained` wrote. {BY_A_TABLE}"
    )


def _is_tabular(folder: Folder) -> bool:
    flavors = set(read_mlmodel(folder)["flavors"] if MLMODEL in folder.names() else ())
    return "transformers" not in flavors and not flavors.isdisjoint(FLAVORS)


def _transformers_flavor(top: Folder) -> dict[str, Any]:
    logged = read_mlmodel(top)
    if "transformers" not in logged["flavors"]:
        raise _other_flavor(top)
    if any(one.get("code") for one in logged["flavors"].values()):
        raise AuditError(
            f"{top} was logged with its own code, which the gate does not run. Log it without `code_paths`."
        )
    if logged["metadata"].get("prompt_template"):
        raise AuditError(
            f"{top} was logged with a `prompt_template`, so it would be served other prompts than it is audited on. "
            "Put that wording in its chat template instead."
        )
    return dict(logged["flavors"]["transformers"])


def backend_of(layout: Layout) -> str:
    """Names the back end, as the table in gate/backends does."""
    if _is_tabular(layout.base):
        return TABULAR
    adapter = layout.adapter.json(ADAPTER_CONFIG) if layout.adapter else {}
    classes: Any = _config(layout).get("architectures")
    names = list(classes) if isinstance(classes, list) else []
    if isinstance(trained_as := adapter.get("auto_mapping"), dict):  # peft's record, where it was given no task
        names.append(trained_as.get("base_model_class"))
    if adapter.get("task_type") == "SEQ_CLS" or any(str(name).endswith("ForSequenceClassification") for name in names):
        return CLASSIFIER
    return DEFAULT_BACKEND


def abilities_of(layout: Layout) -> Abilities:
    """Says what the model in these folders can do."""
    abilities = ABILITIES[backend_of(layout)]
    return abilities.saved_quantized() if abilities.only_cell is None and is_quantized(layout) else abilities


def is_quantized(layout: Layout) -> bool:
    return bool(_config(layout).get("quantization_config"))


def _config(layout: Layout) -> dict[str, Any]:
    """It is empty where the file is missing: staging refuses that, and says what the folder lacks."""
    return layout.base.json(CONFIG) if CONFIG in layout.base.names() else {}
