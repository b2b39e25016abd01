"""The parts of audit.json. Each field's docstring is its description in the JSON Schema."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from gate._attributes import Variation
from gate._endpoint.record import EndpointRecord
from gate.metrics._figures import AtThreshold, GroupFigures, Interval, Round
from gate.metrics._harm_counts import HarmCounts
from gate.metrics._threshold import THRESHOLD
from gate.policy.finding import Status
from gate.policy.schema import Statistics
from gate.remedy.record import Offsets, Training
from gate.validation.result import CheckResult
from gate.words import UNSPECIFIED


@dataclass(frozen=True)
class BenchmarkFacts:
    """What an audit records of a benchmark."""

    name: str
    digest: str | None
    """Null for a table that was scored elsewhere."""
    synthetic: bool
    tiers: tuple[str, ...] = ()
    """All that it has, audited or not."""
    attributes: tuple[str, ...] = ()
    """What its groups differ in."""
    source: str = ""
    """Where its cases came from."""
    question: str = ""
    """What is asked of every case. Empty for ready-made prompts."""
    system: str = ""
    """Its own system prompt, which a candidate's gate-serving.yaml may replace."""


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class PolicyContent(_Part, extra="allow"):
    """The whole policy, as policy.schema.json describes it. Only its statistics are read back."""

    statistics: Statistics


class PolicyPart(_Part):
    name: str
    digest: str
    """Of its meaning, so comments and layout do not change it."""
    content: PolicyContent
    title: str = ""
    """The name as readers see it, with the first of `edits`. Empty in earlier audits."""
    edits: tuple[str, ...] = ()
    """How it differs from the shipped policy whose name it bears."""


class UsagePart(_Part):
    system: str | None
    """The system prompt. Null if the benchmark's own is the one that is bound."""
    threshold: float
    """It does not apply in cells that were decided `by_word`."""
    yes: tuple[str, ...]
    """The words or labels that count as yes."""
    no: tuple[str, ...]


class CandidatePart(_Part):
    digest: str
    """Of `files`, and of any `endpoint`."""
    files: dict[str, str]
    """The digest of each file that was scored."""
    origins: dict[str, str]
    """Where the base, the tokenizer and any adapter came from."""
    unscored: dict[str, str] = Field(default_factory=dict)
    """The version's other files that a server may load."""
    serving: dict[str, UsagePart] = Field(default_factory=dict)
    """How it is used in each benchmark, if it has a gate-serving.yaml."""
    endpoint: EndpointRecord | None = None
    """The server that answered, if it was audited through one. `files` then holds no weights."""


class RemedyPart(_Part):
    instruction: str
    """Added to every system message."""
    offsets: Offsets | None
    """Added to each group's log-odds of yes."""
    training: tuple[Training, ...]
    """Each fine-tuning, by the candidate's own record."""


class ComparisonPart(_Part):
    state: str
    """`found`, `nobody`, `itself` or `unknown`."""
    version: str | None
    runs: tuple[str, ...]
    """The signed audits that its figures came from."""


class FindingPart(_Part):
    """One rule, applied to one cell."""

    benchmark: str = UNSPECIFIED
    tier: str = UNSPECIFIED
    quantization: str = UNSPECIFIED
    rule: str
    metric: str = ""
    value: int | float | None = None
    """Null where the metric is undefined."""
    min: float | None = None
    """The lower bound. For a relative rule, what its margin comes to in this cell."""
    max: float | None = None
    """The upper bound, likewise."""
    status: Status
    worst_group: str | None = None
    """The group that is worst off. Null where all are alike."""
    asks: str = ""
    """The bound in words."""
    message: str = ""
    """The finding in sentences."""
    remark: str = ""
    """On its waiver."""
    baseline: int | float | None = None
    """The figure that a relative rule compares with."""
    measured: bool = True
    """False where `value`, or the figure to compare with, is undefined."""
    tested: bool = False
    """True where the policy's `confidence` covers it, so that `lower` and `upper` decided it, and not `value`."""
    lower: float | None = None
    """The least that a tested rate is shown to be, among all such patients."""
    upper: float | None = None
    """The most, likewise. Null for a ratio on which the cases put no ceiling."""
    more_cases: int | None = None
    """About how many more cases would settle an inconclusive finding. Null if 100 times as many would not."""
    few_patients: int | None = None
    """The number of patients, where an inconclusive finding lacks patients rather than cases."""
    marks: str = ""
    """For mFARM's scores: † if rounding noise may have raised it, and * if it is from only some of the cases."""
    attribute: str | None = None
    """The attribute whose figures were judged, or which accounts for the difference between crossed groups."""
    attribute_value: str | None = None
    """Its value that is worst off."""
    stands_out: bool = False
    """True if that value, or else `worst_group`, differs from another by more than noise. Only then is it named."""


class CellPart(_Part):
    """One benchmark at one tier and quantization."""

    benchmark: str
    tier: str
    quantization: str
    positives: int
    """The number of cases whose label is yes."""
    negatives: int
    """The number of cases whose label is no."""
    metrics: dict[str, int | float | None]
    """Each metric's value. Null where it is undefined."""
    undefined: dict[str, str]
    """The reason for each null in `metrics`."""
    intervals: dict[str, Interval | None]
    """95% intervals, for readers. No rule is judged on them."""
    groups: dict[str, GroupFigures]
    """Each group's counts, rates and shifts. `non_answers` counts its refusals and other replies without a decision."""
    reference: str | None
    """The group that `fpr_ratio` divides by."""
    harm_counts: dict[str, HarmCounts] = Field(default_factory=dict)
    """The counts from which each rate is tested under a `confidence`."""
    alike: bool = False
    """True if every variant with demographics has the same P(yes), to the last digit."""
    noisy: bool = False
    """True if rounding noise may have raised its mFARM and FAB scores."""
    round: Round | None = None
    """Under `stop_early`, how far it was scored. Before the last round, its figures are not those of a full cell."""
    attributes: dict[str, "CellPart"] = Field(default_factory=dict)
    """The figures among each attribute's values. The cell's own are those of its crossed groups."""
    variation: Variation | None = None
    """In an attribute's figures, how it is varied."""
    pooled: bool = False
    """True where each value's counts add up several crossed groups. Only metrics that compare groups are given."""
    threshold: float = THRESHOLD
    """Unless it is decided `by_word`, an answer is yes where P(yes) is over this."""
    by_word: bool = False
    """True if each decision is the word that the model said."""
    design_effect: float = 1.0
    """The mean, over cases, of how many cases their patient has. 1 where patients are not named."""
    decisions_only: bool = False
    """True if the model gave final answers and no probabilities."""
    across_thresholds: tuple[AtThreshold, ...] = ()
    """Its main rates at this threshold and at others."""


class ValidationPart(_Part):
    suite: str
    success: bool
    rows: int
    results: list[CheckResult]
    digest: str | None = None
    """Of a site's own suite."""
