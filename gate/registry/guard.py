"""Inside the MLflow server: refuses to put a governed version in service without a valid approval."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from gate.config import Config, load_config
from gate.errors import GateError
from gate.evidence.standing import standing
from gate.evidence.statement import Version

log = logging.getLogger("mlflow.mfarm_gate")  # under MLflow's, so that it reaches the server's log
log.setLevel(logging.INFO)

_OUT_OF_SERVICE = ("none", "archived")

if TYPE_CHECKING:
    _Store = Any
else:
    _Store = object


class Guard(_Store):  # type: ignore[misc]
    """Goes before MLflow's SQL store among a class's bases."""

    def set_registered_model_alias(self, name: str, alias: str, version: str) -> Any:
        _enforce(f"the alias '{alias}'", lambda config: self._objection(config, name, version, alias))
        return super().set_registered_model_alias(name, alias, version)

    def transition_model_version_stage(
        self, name: str, version: str, stage: str, archive_existing_versions: bool
    ) -> Any:
        if stage.lower() not in _OUT_OF_SERVICE:
            _enforce(f"the stage '{stage}'", lambda config: self._objection(config, name, version, None))
        return super().transition_model_version_stage(name, version, stage, archive_existing_versions)

    def rename_registered_model(self, name: str, new_name: str) -> Any:
        _enforce(f"the name '{new_name}'", lambda config: self._objection_to_name(config, name, new_name))
        return super().rename_registered_model(name, new_name)

    def _objection(self, config: Config, name: str, number: str, alias: str | None) -> str | None:
        governance = config.governance(name)
        if governance is None or (alias is not None and not governance.policy.policy.promotion.protects(alias)):
            return None
        entity = self.get_model_version(name, number)
        version = Version.of(entity)
        found = standing(version, entity.tags, governance, config.trusted_keys())
        return None if found.approved else f"{version} has no valid approval. {found.reason}"

    def _objection_to_name(self, config: Config, name: str, new_name: str) -> str | None:
        """Otherwise a model could take its alias under a free name, and then take a governed one."""
        if (governance := config.governance(new_name)) is None:
            return None
        model = self.get_registered_model(name)
        held = [alias for alias in model.aliases if governance.policy.policy.promotion.protects(alias)]
        held += [v.current_stage for v in model.latest_versions if v.current_stage.lower() not in _OUT_OF_SERVICE]
        return f"An approval does not follow a new name. First remove: {', '.join(held)}." if held else None


def _enforce(change: str, objection: Callable[[Config], str | None]) -> None:
    """gate.yaml is read each time, so an edit needs no restart. If it cannot be read, the answer is no."""
    config = None
    try:
        reason = objection(config := load_config())
    except GateError as error:
        reason = f"The guard cannot tell whether that is allowed. {error}"
    if reason is None:
        return
    reason = " ".join(f"{change}: {reason}".split())[:700]
    if config is not None and config.settings.guard == "report-only":
        log.warning("mfarm-gate would refuse %s", reason)
        return
    log.warning("mfarm-gate refuses %s", reason)
    # Any other code becomes a 500, which clients retry and the UI does not show.
    raise MlflowException(f"mfarm-gate refuses {reason}", PERMISSION_DENIED)
