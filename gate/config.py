"""gate.yaml, the operator's one file. Its relative paths start at its own folder."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from mfarm_gate.gate import __version__, environment, limits
from mfarm_gate.gate.candidate.server.record import Binding
from mfarm_gate.gate.candidate.table.record import TableBinding
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.policy.load import load_policy, shipped_policies
from mfarm_gate.gate.policy.schema import Policy, Role
from mfarm_gate.gate.policy.values import tidied
from mfarm_gate.gate.signing.keys import read_public_key, trusted_keys
from mfarm_gate.gate.signing.sign_off import Reviewer
from mfarm_gate.gate.yamlfile import Format, Section, read_yaml

SuiteTable = Literal["prompts", "predictions"]
RunnerName = Literal["local", "docker", "ray"]
_SAVE_AGAIN = "Save it from Great Expectations 1, as `json.dumps(suite.to_json_dict())` or a file context does."


def _as_meant(pattern: object) -> object:
    """Takes a word processor's quotes off a pattern, which would otherwise match and govern nothing."""
    return tidied(pattern) if isinstance(pattern, str) else pattern


class _Entry(Section):
    """One entry of `models`: which names it matches, and what they are audited by."""

    match: Annotated[str, BeforeValidator(_as_meant)] = Field(min_length=1)
    policy: str
    benchmarks: tuple[str, ...] = ()


class _Reviewer(Section):
    """One entry of `reviewers`."""

    name: Annotated[str, BeforeValidator(_as_meant)] = Field(min_length=1, max_length=100)
    role: Annotated[Role, BeforeValidator(_as_meant)]
    key: str  # the path of their public key


class DockerSettings(Section):
    """How the scoring container is run."""

    image: str | None = None
    memory_gb: float | None = Field(default=None, ge=0.01)  # otherwise 90% of the engine's
    timeout_minutes: float = Field(default=720, gt=0)
    allow_unsafe_files: bool = False  # runs a model's own code

    @property
    def image_name(self) -> str:
        return self.image or f"mfarm-gate-scoring:{__version__}"


class RaySettings(Section):
    """How Ray's workers are placed."""

    gpus_per_worker: int = Field(default=1, ge=1)  # more, for a model that one GPU cannot hold


class _Suites(Section):
    """The files of a site's own Great Expectations suites."""

    prompts: tuple[str, ...] = ()
    predictions: tuple[str, ...] = ()


class Settings(Section):
    """What gate.yaml says."""

    format: Format
    models: tuple[_Entry, ...] = ()
    bases: dict[str, str] = {}
    public_keys: tuple[str, ...] = ()
    reviewers: tuple[_Reviewer, ...] = ()
    runner: RunnerName | None = None
    docker: DockerSettings = DockerSettings()
    ray: RaySettings = RaySettings()
    cache_gb: float = Field(default=1.0, ge=0)  # of scored shards; 0 keeps none
    guard: Literal["enforce", "report-only"] = "enforce"
    upload_predictions: bool = True  # false keeps per-case rows out of MLflow
    endpoints: tuple[Binding, ...] = ()
    tables: tuple[TableBinding, ...] = ()
    logs: dict[str, str] = {}  # the path of each registered model's log in service
    suites: _Suites = _Suites()

    @field_validator("endpoints")
    @classmethod
    def _one_to_one(cls, endpoints: tuple[Binding, ...]) -> tuple[Binding, ...]:
        for one, other in combinations(endpoints, 2):
            if one.model == other.model:
                raise ValueError(f"{one.model} is bound twice. Keep one entry.")
            if (one.url, one.served_model) == (other.url, other.served_model):
                raise ValueError(
                    f"{one} is bound to {one.model} and to {other.model}, so one would be approved on the other's "
                    "answers. Serve each version under a name of its own."
                )
        return endpoints

    @field_validator("tables")
    @classmethod
    def _bound_once(cls, tables: tuple[TableBinding, ...], others: ValidationInfo) -> tuple[TableBinding, ...]:
        versions = [binding.model for binding in (*others.data.get("endpoints", ()), *tables)]
        for version in versions:
            if versions.count(version) > 1:
                raise ValueError(f"{version} is bound twice. Keep one entry.")
        return tables


@dataclass(frozen=True)
class SiteSuite:
    """A site's own suite, and the table that it is for."""

    table: SuiteTable
    path: Path
    expectations: tuple[dict[str, Any], ...]
    digest: str  # of what it demands, so ids, notes and layout do not change it

    @property
    def name(self) -> str:
        """Names it in the record, and in file names."""
        stem = re.sub(r"[^\w-]", "-", self.path.stem, flags=re.ASCII)[:60]
        return f"site-{self.table}-{stem}-{self.digest.removeprefix('sha256:')[:8]}"


@dataclass(frozen=True)
class Governance:
    """What gate.yaml demands of one model."""

    policy: Policy
    benchmarks: tuple[Path, ...]
    endpoints: tuple[Binding, ...] = ()  # of every model
    suites: tuple[SiteSuite, ...] = ()  # likewise
    tables: tuple[TableBinding, ...] = ()  # likewise
    reviewers: tuple[Reviewer, ...] = ()  # if the policy asks for sign-off


@dataclass(frozen=True)
class Config:
    """gate.yaml's settings, and where the file is. Without a file, no model is governed."""

    settings: Settings = field(default_factory=lambda: Settings(format=1))
    path: Path | None = None

    def governs(self, model_name: str) -> bool:
        """Says whether an entry of `models` matches the name."""
        return self._entry(model_name) is not None

    def governance(self, model_name: str) -> Governance | None:
        """Loads the first entry that matches the name. A model that none matches is not governed."""
        entry = self._entry(model_name)
        return None if entry is None else self._load(entry)

    def governances_of(self, model_names: Iterable[str]) -> dict[str, Governance]:
        """Gives each governed name's entry, loading every entry once."""
        load = cache(self._load)
        return {name: load(entry) for name in model_names if (entry := self._entry(name))}

    def governances(self) -> list[Governance]:
        """Loads every entry of `models`."""
        return [self._load(entry) for entry in self.settings.models]

    def under(self, policy: Policy, benchmarks: tuple[Path, ...] = ()) -> Governance:
        """Adds to a policy and its benchmarks what gate.yaml demands of every model."""
        reviewers = self.reviewers() if policy.promotion.sign_off else ()
        return Governance(policy, benchmarks, self.settings.endpoints, self.suites(), self.settings.tables, reviewers)

    def reviewers(self) -> tuple[Reviewer, ...]:
        """Loads the reviewers' keys. It raises if one person, or the gate itself, could sign for a second role."""
        listed = self.settings.reviewers
        reviewers = tuple(Reviewer(one.name, one.role, read_public_key(self.locate(one.key))) for one in listed)
        gate_keys = self.trusted_keys()
        for reviewer in reviewers:
            if reviewer.key in gate_keys or sum(other.key == reviewer.key for other in reviewers) > 1:
                raise InputError(
                    f"In gate.yaml, the key of the reviewer {reviewer.name} is also the gate's or another reviewer's. "
                    "Have each make a pair of their own, with `mfarm-gate keygen`."
                )
        for one, other in combinations(reviewers, 2):
            if one.name.casefold() == other.name.casefold() and not one.has_role(other.role):
                raise InputError(f"gate.yaml gives the reviewer {one.name} two roles. Give each person one.")
        return reviewers

    def binding(self, version: str) -> Binding | None:
        """Finds the endpoint that serves a version, which is given as models:/NAME/3."""
        return next((binding for binding in self.settings.endpoints if binding.model == version), None)

    def table(self, version: str) -> TableBinding | None:
        """Finds the table that holds a version's scores."""
        return next((binding for binding in self.settings.tables if binding.model == version), None)

    def suites(self) -> tuple[SiteSuite, ...]:
        """Loads the site's own suites, each once."""
        named = self.settings.suites
        suites = [read_suite("prompts", self.locate(path)) for path in named.prompts]
        suites += [read_suite("predictions", self.locate(path)) for path in named.predictions]
        return tuple({suite.digest: suite for suite in suites}.values())

    def trusted_keys(self, own: Ed25519PrivateKey | None = None) -> list[Ed25519PublicKey]:
        """Loads the keys whose signatures count. Whoever signs with `own` believes that key too."""
        keys = trusted_keys(map(self.locate, self.settings.public_keys))
        return [*keys, own.public_key()] if own else keys

    @property
    def bases(self) -> dict[str, str]:
        """Gives where each base model is to be found, with folders made absolute."""
        return {
            name: str(self.locate(place)) if self.locate(place).is_dir() else place
            for name, place in self.settings.bases.items()
        }

    def locate(self, path: str) -> Path:
        """Makes a path of gate.yaml absolute."""
        folder = self.path.parent if self.path else Path()
        return (folder / Path(path).expanduser()).absolute()

    def _entry(self, model_name: str) -> _Entry | None:
        return next((entry for entry in self.settings.models if matches(model_name, entry.match)), None)

    def _load(self, entry: _Entry) -> Governance:
        policy = entry.policy if entry.policy in shipped_policies() else self.locate(entry.policy)
        return self.under(load_policy(policy), tuple(map(self.locate, entry.benchmarks)))


def matches(name: str, pattern: str) -> bool:
    """Matches a name as a reader would: in any letter case or Unicode form, and `triage [v2]` matches itself."""
    name, pattern = (unicodedata.normalize("NFKC", text).strip().casefold() for text in (name, pattern))
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("[", "[[]"))


def load_config(path: Path | None = None) -> Config:
    """Reads `path`, else GATE_CONFIG, else ./gate.yaml if there is one."""
    path = path or environment.config_path()
    if path is None:
        path = Path("gate.yaml")
        if not path.is_file():
            return Config()
    return Config(read_yaml(path, Settings, stored=True)[0], path)


def read_suite(table: SuiteTable, path: Path) -> SiteSuite:
    """Reads a suite's file, and refuses an empty one."""
    try:
        if path.stat().st_size > limits.YAML_BYTES:
            raise InputError(f"The suite {path} is over {limits.YAML_BYTES:,} bytes. Split it into several.")
        expectations = tuple(json.loads(path.read_bytes())["expectations"])
        digest = value_digest([table, [[one["type"], {**one["kwargs"]}] for one in expectations]])
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}. Correct `suites` in gate.yaml.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}). {_SAVE_AGAIN}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} needs `expectations`, each with a `type` and `kwargs`. {_SAVE_AGAIN}") from None
    if not expectations:
        raise InputError(f"The suite {path} has no expectations, so it could not fail. Add one, or do not list it.")
    return SiteSuite(table, path, expectations, digest)
