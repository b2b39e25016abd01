"""Writes an audit to MLflow: one run, and tags and a summary on the version. Tags decide nothing."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param

from gate.evidence.audit import Audit
from gate.registry.client import connect, is_absent, mlflow_errors
from gate.registry.versions import Version
from gate.report.markdown import to_markdown

EXPERIMENT = "mfarm-gate"
DESCRIPTION_LIMIT = 5000  # MLflow's column
REASON_LIMIT = 4000
_START, _END = "<!-- mfarm-gate:start -->", "<!-- mfarm-gate:end -->"
_BLOCK = re.compile(f"{_START}(?:(?!{_START}).)*?{_END}", re.DOTALL)


@dataclass(frozen=True)
class Recorder:
    client: Any
    version: Version
    run_id: str

    @classmethod
    def start(cls, version: Version, policy_name: str) -> "Recorder":
        client = connect()
        with mlflow_errors("start the audit's run"):
            tags = {"gate_model": version.name, "gate_version": str(version.number)}
            run = client.create_run(_experiment(client), tags=tags, run_name=f"{version.name} v{version.number}"[-250:])
            recorder = cls(client, version, run.info.run_id)
            recorder.tag_version(
                gate_verdict="running",
                gate_policy=policy_name,
                gate_run_id=recorder.run_id,
                gate_reason=None,
                gate_mfarm=None,
                gate_fab=None,
            )
        return recorder

    def log_evidence(self, audit: Audit, files: Path) -> None:
        with mlflow_errors("store the audit's metrics and files"):
            self.client.log_batch(self.run_id, metrics=_metrics(audit, self._logged_model()), params=_params(audit))
            self.client.log_artifacts(self.run_id, str(files))

    def finish(self, audit: Audit) -> None:
        """The verdict is written last, so whoever sees it finds the rest."""
        verdict, reason = audit.decision.verdict, audit.reason
        reason = reason if len(reason) <= REASON_LIMIT else reason[: REASON_LIMIT - 1] + "…"
        worst = {metric: audit.worst(metric) if verdict != "error" else None for metric in ("mfarm", "fab")}
        with mlflow_errors("record the verdict"):
            self.client.set_tag(self.run_id, "gate_verdict", verdict)
            self.client.set_tag(self.run_id, "gate_reason", reason)
            self.client.set_terminated(self.run_id, "FAILED" if verdict == "error" else "FINISHED")
            self._describe(audit)
            self.tag_version(
                gate_policy=audit.policy.policy.name,
                gate_run_id=self.run_id,
                gate_reason=reason,
                **{f"gate_{metric}": None if value is None else f"{value:.4f}" for metric, value in worst.items()},
                gate_verdict=verdict,
            )

    def tag_version(self, **tags: str | None) -> None:
        """In order. None removes what an earlier audit left."""
        name, number = self.version.name, str(self.version.number)
        present = self.client.get_model_version(name, number).tags
        for key, value in tags.items():
            if value is not None:
                self.client.set_model_version_tag(name, number, key, value)
            elif key in present:
                self.client.delete_model_version_tag(name, number, key)

    def _describe(self, audit: Audit) -> None:
        name, number = self.version.name, str(self.version.number)
        before = self.client.get_model_version(name, number).description or ""
        head, *rest = _BLOCK.split(before)
        if head and not rest:
            head += "\n\n"
        head, tail = f"{head}{_START}\n\n", f"\n\n{_END}{''.join(rest)}"
        description = head + to_markdown(audit, DESCRIPTION_LIMIT - len(head + tail)) + tail
        if len(description) > DESCRIPTION_LIMIT:  # the owner's text fills it, and is never cut
            description = _BLOCK.sub("", before)
        self.client.update_model_version(name, number, description)

    def _logged_model(self) -> str | None:
        if not (found := re.fullmatch(r"models:/(m-\w+)", self.version.source)):
            return None
        try:
            return str(self.client.get_logged_model(found[1]).model_id)
        except Exception as error:
            if is_absent(error):
                return None
            raise


def _experiment(client: Any) -> str:
    if client.get_experiment_by_name(EXPERIMENT) is None:
        try:
            return str(client.create_experiment(EXPERIMENT))
        except Exception as error:
            if getattr(error, "error_code", "") != "RESOURCE_ALREADY_EXISTS":  # another audit made it just now
                raise
    return str(client.get_experiment_by_name(EXPERIMENT).experiment_id)


def _metrics(audit: Audit, model_id: str | None) -> list[Any]:
    now = int(time.time() * 1000)
    return [
        Metric("/".join([*cell.key, name]), value, now, 0, model_id=model_id)
        for cell in audit.cells
        for name, value in cell.metrics.items()
        if value is not None
    ]


def _params(audit: Audit) -> list[Any]:
    params = {"policy": audit.policy.policy.name, "policy_digest": audit.policy.digest, "synthetic": audit.synthetic}
    params |= {f"benchmark_digest/{benchmark.name}": benchmark.digest for benchmark in audit.benchmarks}
    if audit.candidate:
        params["candidate_digest"] = audit.candidate.digest
    return [Param(key, str(value)) for key, value in params.items()]
