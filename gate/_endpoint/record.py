"""What an audit records of an endpoint, and signs."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from gate.scoring._words import Said

# What was said, or None if rounding could change that; then the listed probabilities of yes and of no.
Seen = tuple[Said | None, float, float]


class GroupAnswers(BaseModel):
    """How a server answered two synthetic cases in each group of one benchmark."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    before: str
    after: str
    """A prompt opens with `before`, a group's wording and `after`. The case and the question follow."""
    question: str
    answers: dict[str, tuple[Seen, ...]]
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
