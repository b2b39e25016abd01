"""What an audit records of an endpoint, and signs."""

from typing import Any

from pydantic import BaseModel, ConfigDict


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


class EndpointRecord(BaseModel):
    """A server that was audited."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    terms: dict[str, Any]
    """Its `url`, `served_model`, `read` and `request`."""
    settings_files: dict[str, str]
    """The digests of the version's gate-serving.yaml and remedy.json, where it has them."""
    fingerprint: Fingerprint

    def __str__(self) -> str:
        return f"'{self.terms['served_model']}' at {self.terms['url']}"
