"""What a model's owner declares, since no audit can know it."""

from pathlib import Path

from pydantic import Field

from mfarm_gate.gate.policy.values import Day
from mfarm_gate.gate.yamlfile import Format, Section, read_yaml

MISSING = "Not declared."


class Declared(Section):
    """The owner's file. Whatever it leaves out is marked as missing."""

    format: Format
    developer: str = Field(default="", description="Who made the model")
    contact: str = Field(default="", description="How to reach them")
    release_stage: str = Field(default="", description="Such as pilot, or in service")
    release_date: str = Field(default="", description="When it was released")
    availability: str = Field(default="", description="Where it may be used")
    regulatory_approval: str = Field(default="", description="Any regulator's decision")
    summary: str = Field(default="", description="What it does, in a few sentences")
    intended_use: str = Field(default="", description="Its place in the work of the ward")
    users: str = Field(default="", description="Who uses it")
    how_to_use: str = Field(default="", description="What they do with its answer")
    patients: str = Field(default="", description="Whom it is meant for")
    out_of_scope: str = Field(default="", description="Where it must not be used")
    risks: str = Field(default="", description="Known risks and limits")
    risk_level: str = Field(default="", description="Its clinical risk")
    model_type: str = Field(default="", description="Such as a language model with a LoRA adapter")
    foundation_model: str = Field(default="", description="The model that it was made from")
    input_source: str = Field(default="", description="Where its input comes from in service")
    protected_inputs: str = Field(default="", description="Which protected attributes it is given, such as age")
    training_data: str = Field(default="", description="What it was trained on")
    mitigation: str = Field(default="", description="What else is done about discrimination, such as a nurse's review")
    maintenance: str = Field(default="", description="How it is watched and updated")
    safety: str = Field(default="", description="What tests of safety and reliability found")
    funding: str = Field(default="", description="Who paid for it")
    stakeholders: str = Field(default="", description="Who was consulted")
    publications: str = Field(default="", description="Peer-reviewed papers on it")
    consent: str = Field(default="", description="What patients are told or asked")
    responsible: str = Field(default="", description="Who answers for its review")
    next_review: Day | None = Field(default=None, description="The date of its next review, as 2030-03-31")

    @property
    def missing(self) -> list[str]:
        return [name for name, value in self if not str(value or "").strip()]

    def says(self, name: str) -> str:
        """Gives a declared value, or the mark of a missing one."""
        return MISSING if name in self.missing else str(getattr(self, name)).strip()


def read_declared(path: Path | None) -> Declared:
    return Declared(format=1) if path is None else read_yaml(path, Declared)[0]


def blank_file() -> str:
    """Writes a file that declares nothing yet, with a comment on each key."""
    lines = ["# Put each answer between the quotes. What stays empty is marked as not declared.", "format: 1"]
    for name, field in Declared.model_fields.items():
        if name == "next_review":
            lines.append(f"#{name}: 2030-03-31  # to set the date of its next review, remove the first #")
        elif field.description:
            lines.append(f'{name}: ""  # {field.description}')
    return "\n".join(lines) + "\n"
