"""The commands as functions. Each imports its work when it is called, so that `import mfarm_gate` is quick."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from mfarm_gate._results import Result, Revocation, Verification
from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import AuditError, GateError, InputError, NotApproved, describe, suggest

if TYPE_CHECKING:
    import pandas as pd

    from mfarm_gate.gate.config import Config
    from mfarm_gate.gate.registry.ledger import Standing
    from mfarm_gate.gate.report.files import Outcome
    from mfarm_gate.gate.signing.statement import Version
    from mfarm_gate.pipelines.promotion.serve import Served

PathLike = str | os.PathLike[str]
Device = Literal["auto", "cpu", "cuda"]


def audit(
    model: PathLike,
    policy: PathLike | None = None,
    benchmarks: PathLike | Iterable[PathLike] | None = None,
    *,
    config: PathLike | None = None,
    out: PathLike | None = None,
    runner: Literal["local", "docker", "ray"] | None = None,
    device: Device = "auto",
    as_model: str | None = None,
    fail_fast: bool = False,
    resume: bool = True,
    split: Literal["test", "validation"] = "test",
    served_model: str | None = None,
    read: Literal["probabilities", "answer"] | None = None,
    serving: PathLike | None = None,
    overrule: str | None = None,
) -> Result:
    """Scores a model in every cell, judges it, and records the verdict.

    `model` is models:/NAME/3, models:/NAME@ALIAS, a folder or a hub id; or a server's address, with `served_model`,
    `read` and `serving`. `policy` and `benchmarks` default to gate.yaml's. `overrule` is a person's reason to audit a
    model in spite of a block or a revocation; it is signed, and shown.

    A wrong call raises `InputError`, and so does a block or a revocation that holds. A later failure is the verdict
    `error`.
    """
    with _like_a_command():
        from mfarm_gate.gate.candidate.kinds import ServerOptions
        from mfarm_gate.gate.runners.choose import choose_runner
        from mfarm_gate.pipelines.audit.plan import AuditRequest
        from mfarm_gate.pipelines.audit.run import run_audit

        _require_one_of("device", device, get_args(Device))
        _require_one_of("split", split, ("test", "validation"))
        if runner is not None:
            _require_one_of("runner", runner, ("local", "docker", "ray"))
        settings = _config(config)
        request = AuditRequest(
            model=_text("model", model),
            policy=_policy(policy),
            benchmarks=_folders(benchmarks),
            config=settings,
            out=_path("out", out),
            device=device,
            runner=choose_runner(runner, settings, device=device),
            overrule=None if overrule is None else _text("overrule", overrule),
            as_model=as_model,
            resume=resume,
            fail_fast=fail_fast,
            split=split,
            server=ServerOptions(served_model, read, _path("serving", serving)),
        )
        finished = run_audit(request)
    if finished.failure is KeyboardInterrupt:  # it is on record as an error, and the caller's loop must stop too
        raise KeyboardInterrupt
    return _result(finished)


def check(
    table_or_path: "pd.DataFrame | PathLike",
    policy: PathLike,
    *,
    out: PathLike | None = None,
    as_model: str | None = None,
    threshold: float | str | None = None,
    levels: Sequence[str | int] | str | None = None,
    main_cut: str | int | None = None,
    config: PathLike | None = None,
) -> Result:
    """Judges predictions that were scored elsewhere, with case_id, group, label and p_yes. It records nothing."""
    with _like_a_command():
        from mfarm_gate.pipelines.audit.check import run_check

        name = _policy(policy)
        if not name:
            raise InputError("No policy is given. Add policy='clinical-2', or a policy file's path.")
        if not isinstance(threshold, int | float | str | None):
            raise InputError(f"`threshold` is of the type {type(threshold).__name__}. Give 0.2, or 'top 10%'.")
        if not isinstance(levels, Sequence | None):
            raise InputError(f"`levels` is of the type {type(levels).__name__}. Give a list, the most urgent first.")
        names = levels.split(",") if isinstance(levels, str) else list(map(str, levels or ()))
        table, folder, cut = _table(table_or_path), _path("out", out), None if main_cut is None else str(main_cut)
        return _result(run_check(table, name, folder, as_model, threshold, _config(config), names, cut))


def verify(model: str, *, policy: PathLike | None = None, config: PathLike | None = None) -> Verification:
    """Tells whether a registered version has a valid, signed approval of its files as they are now."""
    with _like_a_command():
        from mfarm_gate.pipelines import promotion

        return _verification(*promotion.verify(_text("model", model), _config(config), _policy(policy)))


def sign_off(
    model: str,
    key: PathLike,
    reason: str,
    *,
    run: str | None = None,
    policy: PathLike | None = None,
    config: PathLike | None = None,
) -> Verification:
    """Signs a version's approval with a reviewer's own key, and then tells what `verify` does."""
    with _like_a_command():
        from mfarm_gate.pipelines.promotion.sign_off import sign_off

        model, path, reason = _text("model", model), _path("key", key), _text("reason", reason)
        if path is None:
            raise InputError("`key` must be the path of the reviewer's gate.key.")
        signed = sign_off(model, path, reason, _config(config), run, _policy(policy))
    return verify(str(signed.version), policy=policy, config=config)


def promote(model: str, alias: str, *, policy: PathLike | None = None, config: PathLike | None = None) -> Verification:
    """Moves an alias to a version that passes `verify`. Otherwise it moves nothing, and raises `NotApproved`."""
    with _like_a_command():
        from mfarm_gate.pipelines import promotion

        model, alias = _text("model", model), _text("alias", alias)
        verification = _verification(*promotion.promote(model, alias, _config(config), _policy(policy)))
    if not verification.approved:
        raise NotApproved(f"{verification.model} has no valid approval. {verification.reason}")
    return verification


def revoke(model: str, reason: str, *, config: PathLike | None = None) -> Revocation:
    """Withdraws a version's approval, with the key in GATE_SIGNING_KEY. The reason is shown in MLflow."""
    with _like_a_command():
        from mfarm_gate.pipelines import promotion

        version, _, aliases = promotion.revoke(_text("model", model), _text("reason", reason), _config(config))
        return Revocation("revoked", reason.strip(), str(version), tuple(aliases))


def load(
    model: PathLike,
    quantization: str = "16bit",
    *,
    policy: PathLike | None = None,
    config: PathLike | None = None,
    device: Device = "auto",
    require_approval: bool = True,
) -> "Served":
    """Loads a model for serving, as it was audited. Ask it with `.ask(prompt)`.

    It raises `NotApproved` unless the very files that it loads are approved, at this quantization.
    A risk score needs none.
    """
    with _like_a_command():
        from mfarm_gate.pipelines.promotion.serve import load_candidate

        _require_one_of("device", device, get_args(Device))
        return load_candidate(
            _text("model", model),
            _text("quantization", quantization),
            device=device,
            config=_config(config),
            policy=_policy(policy),
            require_approval=require_approval,
        )


@contextmanager
def _like_a_command() -> Iterator[None]:
    """Lets only the gate's own errors out, since another's text could quote a patient. GATE_DEBUG lets all out."""
    try:
        yield
    except GateError:
        raise
    except Exception as error:
        if environment.debug():
            raise
        raise AuditError(describe(error)) from None


def _table(table: "pd.DataFrame | PathLike") -> "pd.DataFrame | Path":
    import pandas as pd

    if isinstance(table, str | os.PathLike):
        return Path(table)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table is a {type(table).__name__}. Give a pandas DataFrame, or a file's path.")
    return table


def _require_one_of(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} '{value}'. {suggest(str(value), choices)}")


def _config(path: PathLike | None) -> "Config":
    from mfarm_gate.gate.config import load_config

    return load_config(_path("config", path))


def _policy(policy: PathLike | None) -> str | None:
    """Keeps a path from being taken for a shipped policy's name."""
    if isinstance(policy, os.PathLike):
        return str(Path(policy).absolute())
    return None if policy is None else _text("policy", policy)


def _text(name: str, value: object) -> str:
    """Returns an argument as text, or raises if it is neither text nor a path."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{name}` is of the type {type(value).__name__}. Give it as text.")
    return os.fsdecode(value)


def _path(name: str, path: PathLike | None) -> Path | None:
    return None if path is None else Path(_text(name, path))


def _folders(benchmarks: PathLike | Iterable[PathLike] | None) -> list[Path]:
    if benchmarks is None:
        return []
    if isinstance(benchmarks, str) or not isinstance(benchmarks, Iterable):
        benchmarks = [benchmarks]
    return [Path(_text("benchmarks", folder)) for folder in benchmarks]


def _result(outcome: "Outcome") -> Result:
    record = outcome.audit
    return Result(
        verdict=record.verdict,
        reason=record.reason,
        model=record.subject,
        signed=outcome.signed,
        run_id=record.run_id,
        expires=record.expires,
        notes=record.notes,
        actions=outcome.actions,
        exit_code=record.exit_code,
        split="test" if record.split == "test" else "validation",
        _audit_json=record.to_json(),
    )


def _verification(version: "Version", standing: "Standing") -> Verification:
    statement = standing.statement
    if statement and standing.approved:
        return Verification("approved", standing.reason, str(version), statement.expires, standing.waits_for)
    if statement and statement.verdict != "approved":
        return Verification(statement.verdict, standing.reason, str(version), None)
    return Verification("unapproved", standing.reason, str(version), None, standing.waits_for)
