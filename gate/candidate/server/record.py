"""Where a model is served and how it is asked, and what an audit records and signs of that."""

import json
import re
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from mfarm_gate.gate.candidate.abilities import ABILITIES, Abilities
from mfarm_gate.gate.scoring.words import Level
from mfarm_gate.gate.yamlfile import Section

Reading = Literal["probabilities", "answer"]
ANSWERING_TERMS = ("url", "served_model", "read", "request")  # an endpoint's settings that can change an answer
KEY_VARIABLE = "GATE_ENDPOINT_KEY"
_SET_BY_THE_GATE = {"model", "messages", "stream", "n", "logprobs", "top_logprobs"}
# What was said, or None if rounding could change that; then the listed probabilities of yes and of no.
RecordedAnswer = tuple[Level | None, float, float]


class Endpoint(Section):
    """A model behind an address."""

    url: str = Field(max_length=500)
    served_model: str = Field(min_length=1, max_length=300)
    read: Reading = "probabilities"
    request: dict[str, Any] = {}  # more fields for each request's body; null leaves one out
    key_variable: str = KEY_VARIABLE
    concurrency: int = Field(default=8, ge=1, le=1024)
    timeout_seconds: float = Field(default=300, gt=0)

    def __str__(self) -> str:
        return f"'{self.served_model}' at {self.url}"

    @property
    def terms(self) -> dict[str, Any]:
        """Gives the settings that can change an answer. An approval holds only for these."""
        return self.model_dump(include=set(ANSWERING_TERMS))

    @property
    def abilities(self) -> Abilities:
        return ABILITIES["answers" if self.read == "answer" else "served"]

    @field_validator("url")
    @classmethod
    def _is_a_base_address(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
            raise ValueError("the address must begin with http:// or https://, as in http://localhost:8000/v1.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                f"the address is recorded, so it may hold no login, '?' or '#'. Put a key in {KEY_VARIABLE}."
            )
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return f"{parts.scheme}://{parts.netloc.lower()}{path}"

    @field_validator("key_variable")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,79}", name):
            raise ValueError("'key_variable' is the name of a variable, such as TRIAGE_KEY, and never the key itself.")
        return name

    @field_validator("request")
    @classmethod
    def _is_free_to_set(cls, request: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(request.keys() & _SET_BY_THE_GATE):
            raise ValueError(f"the gate sets '{taken[0]}' in each request itself. Remove it.")
        return {name: _as_json(value) for name, value in request.items()}


def _is_one_version(model: str) -> str:
    if not re.fullmatch(r"models:/[^/]+/[1-9]\d*", model):
        raise ValueError(f"'{model}' is not one version. Give its number, as models:/NAME/3: an alias can move.")
    return model


OneVersion = Annotated[str, AfterValidator(_is_one_version)]


class Binding(Endpoint):
    """The operator's word that an endpoint serves one version."""

    model: OneVersion
    same_model_as: OneVersion | None = None  # an earlier version, from which this one differs only in how it is used
    weights: str | None = None  # the digest of the weights that the version holds, which the server is said to run

    @property
    def terms(self) -> dict[str, Any]:
        return super().terms | ({"weights": self.weights} if self.weights else {})


def _as_json(value: Any) -> Any:
    """Turns YAML's text into the numbers and switches that a server expects."""
    if isinstance(value, dict):
        return {name: _as_json(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower() if value.lower() in ("true", "false") else value, parse_constant=str)
    return value


class GroupAnswers(BaseModel):
    """How a server answered two synthetic cases in each group of one benchmark."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    before: str
    after: str
    """A prompt opens with `before`, a group's wording and `after`. The case and the question follow."""
    question: str
    answers: dict[str, tuple[RecordedAnswer, ...]]
    """By each group's wording."""
    tolerance: float


class Fingerprint(BaseModel):
    """How a server answered a few synthetic prompts."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    reported_model: str
    """The name that its replies gave."""
    top_logprobs: int
    """How many first tokens it was asked for. 0 if its final answers were read."""
    system: str
    answers: dict[str, dict[str, float]]
    """For each prompt, the probability of each likely first token; or its first word, with 1."""
    tolerance: float
    """The most by which such a probability may move before the model counts as another."""
    is_listed: bool = True
    """False if the server's list of models lacked the served name, or it kept no list."""
    groups: dict[str, GroupAnswers] = {}
    """By benchmark."""

    @property
    def has_an_answer(self) -> bool:
        """Tells if it said yes or no to any synthetic case."""
        seen = (one for groups in self.groups.values() for cases in groups.answers.values() for one in cases)
        return any(said != "neither" for said, _, _ in seen)


class EndpointRecord(BaseModel):
    """A server that was audited."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    terms: dict[str, Any]
    """Its `url`, `served_model`, `read` and `request`, and `weights` if the version holds any."""
    settings_files: dict[str, str]
    """The digests of the version's gate-serving.yaml and remedy.json, where it has them."""
    fingerprint: Fingerprint

    def __str__(self) -> str:
        return f"'{self.terms['served_model']}' at {self.terms['url']}"
