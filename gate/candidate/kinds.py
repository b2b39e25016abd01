"""The one place that chooses a candidate's kind: a server or a table where one is named, and else weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import ValidationError

from mfarm_gate.gate.benchmark.folder import Benchmark, levels_of
from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.candidate.interface import Candidate, ScoringOptions
from mfarm_gate.gate.candidate.server.candidate import Server, require_own_answers
from mfarm_gate.gate.candidate.server.record import Binding, Endpoint, Reading
from mfarm_gate.gate.candidate.sources import ListedSource
from mfarm_gate.gate.candidate.table.candidate import ScoreTable
from mfarm_gate.gate.candidate.table.read import Scores
from mfarm_gate.gate.candidate.target import Target, find_target, is_address
from mfarm_gate.gate.candidate.usage import SERVING, ServingFile
from mfarm_gate.gate.candidate.weights import Weights
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.policy.coverage import require_kind
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import AS_SERVED
from mfarm_gate.gate.yamlfile import explain_error, read_yaml


@dataclass(frozen=True)
class ServerOptions:
    """What a trial says of a server, besides its address."""

    served_model: str | None = None
    read: Reading | None = None
    serving: Path | None = None  # stands for a version's gate-serving.yaml


def find_model(model: str, config: Config, options: ServerOptions) -> Target:
    """Finds what MODEL names, and any server or table that is bound to it. Raises `InputError` if it names nothing."""
    if is_address(model):
        return _at_address(model, options)
    if options != ServerOptions():
        raise InputError(
            "--served-model, --read and --serving go with a server's address. Begin that with http://, or leave "
            "them out: a version's server is named under `endpoints` in gate.yaml."
        )
    target = find_target(model, config)
    if target.version is None:
        return target
    return replace(target, endpoint=config.binding(str(target.version)), table=config.table(str(target.version)))


def open_candidate(
    target: Target,
    options: ScoringOptions,
    work: Path,
    benchmarks: Sequence[Benchmark],
    purpose: object,
    scores: Scores | None = None,
) -> Candidate:
    """Opens the target for scoring on these benchmarks, with its files under `work`.

    `purpose` is whatever else tells this scoring from another, so that only the very same one resumes it. `scores`
    are those of a table, which was read as the audit's cases.
    """
    if scores is not None:
        return ScoreTable.open(target, scores, options.config, work)
    if target.table:
        raise InputError(f"gate.yaml binds {target.version} to a table of scores, so it cannot be run.")
    if target.endpoint:
        _require_readable(target.abilities, benchmarks)  # before the server is asked anything
        return Server(target, target.endpoint, options, work, benchmarks, purpose)
    weights = Weights.open(target, options, work)
    _require_readable(weights.facts.abilities, benchmarks)
    return replace(weights, facts=weights.facts.with_levels(levels_of(benchmarks)))


def _require_readable(abilities: Abilities, benchmarks: Sequence[Benchmark]) -> None:
    for spec in (benchmark.spec for benchmark in benchmarks):
        if abilities.reads_features and not spec.features:
            raise AuditError(
                f"The model reads features, and {spec.name} has prompts. Build a benchmark of features, as "
                "`build nhamcs --features` does, and audit it on that under a policy such as `scores`."
            )
        if spec.features and not abilities.reads_features:
            raise AuditError(f"The model reads text, and {spec.name} has features. Give it a benchmark of prompts.")


def require_fitting_cells(target: Target, policy: Policy) -> None:
    """Raises `InputError` unless the policy admits what is bound, and asks for a server's cell just of a server."""
    if target.endpoint or target.table:
        require_kind(policy, target.abilities.kind, InputError)
    cells = policy.audit.scored_quantizations
    others = [name for name in cells if name != AS_SERVED]
    if target.endpoint and others:
        bound = f"gate.yaml binds {target.version} to a server, which" if target.version else "A server"
        raise policy.lines.error(
            ("audit", "quantizations"),
            f"this policy requires {', '.join(others)}. {bound} has only the cell `{AS_SERVED}`. Use a policy that "
            "names that cell alone, such as clinical-2-served.",
        )
    if AS_SERVED in cells and target.endpoint is None:
        fix = "Give a server's address with --served-model, or a version that gate.yaml binds to one."
        if target.version:
            fix = f"Bind {target.version} to its server, under `endpoints` in gate.yaml."
        raise policy.lines.error(("audit", "quantizations"), f"this policy requires the cell `{AS_SERVED}`. {fix}")


def require_own_model(target: Target, keys: Sequence[Ed25519PublicKey]) -> None:
    """Raises `AuditError` if another version's model may answer in this one's place, as only a server's can."""
    if target.version and isinstance(target.endpoint, Binding):
        require_own_answers(target.endpoint, target.version, keys)


def is_rebound(target: Target, config: Config) -> bool:
    """Tells whether gate.yaml, as `config` has it now, no longer binds the version as it was found."""
    if target.table:
        return config.table(str(target.version)) != target.table
    if target.endpoint is None:
        return False
    binding = config.binding(str(target.version))
    return binding is None or binding.terms != target.endpoint.terms


def _at_address(url: str, options: ServerOptions) -> Target:
    if not options.served_model:
        raise InputError("A server may have several models. Name one with --served-model.")
    try:
        endpoint = Endpoint(url=url, served_model=options.served_model, read=options.read or "probabilities")
    except ValidationError as invalid:
        raise InputError(f"The server cannot be asked: {explain_error(invalid.errors()[0], Endpoint)}") from None
    if options.serving:
        read_yaml(options.serving, ServingFile)  # a mistake in it is the caller's
    files = {SERVING: options.serving} if options.serving else {}
    return Target(str(endpoint), ListedSource(files, str(endpoint)), endpoint)
