"""The error budget that a registered model's inconclusive tries share, where their test patients overlap.

An earlier try counts against an audit unless the audit has none of its patients, or as many others as it had. So a
benchmark that is rebuilt, cut down or drawn again restores nothing, and one that is doubled does.

A try also keeps what the screen of real groups stopped. Fewer or other cases could hide that gap, so the same model
is audited again only on cases that include the try's, in the same groups. That holds for a waived gap too.

To tell the overlap, a try keeps a few of its patients' marks. A mark is four bytes of a hash under the gate's private
key, so without that key it says nothing, even to someone who has the benchmark. Marks that were made under another
key cannot be compared, and then all of that try's patients are taken to be here again.
"""

import heapq
import hmac
import math
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.screen import judged_attributes
from mfarm_gate.gate.signing.attestation import Attestation
from mfarm_gate.gate.signing.keys import key_id
from mfarm_gate.gate.signing.objections import weights_of
from mfarm_gate.gate.signing.statement import Identity, Statement, Version

_SAMPLED = 64  # patients of each benchmark. An overlap of a tenth goes unseen once in 800 times
_MOST_STOPPED = 10_000  # cases of a try's stops that it keeps, which take about 30 of the 100 tags that it may have
_MARK = 4  # bytes


class Sample(BaseModel):
    """What a try keeps of one benchmark's patients."""

    model_config = ConfigDict(frozen=True)

    cases: int = Field(ge=0, le=10**9)
    patients: int = Field(ge=0, le=10**9)
    key_id: str
    marks: str = Field(pattern="^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")


class Try(Attestation):
    """An inconclusive audit, or one that a waiver took past the screen."""

    KIND = "try:v1"

    version: Version
    run_id: str
    issued: AwareDatetime
    number: int = Field(ge=1)
    spends: bool = True  # False if it is kept only for its stops
    answers: tuple[str, ...] = Field(min_length=1)  # `answers_digest` after each round of scoring
    samples: dict[str, Sample]  # by benchmark
    stops: dict[str, tuple[str, ...]] = {}  # by benchmark, the recorded attributes in which the screen found a gap
    stopped_cases: dict[str, Sample] = {}  # of those benchmarks, each case with its groups in those attributes
    stopped: Identity = Identity()  # the model, as it was set up for those benchmarks

    @property
    def subject(self) -> tuple[str, str]:
        return str(self.version), value_digest(self.answers)


@dataclass(frozen=True)
class Patients:
    """The patients of one benchmark in this audit, as the host alone knows them. They are marked only on need."""

    key: Ed25519PrivateKey = field(repr=False)
    cases: int
    ids: Collection[str] = field(repr=False)  # the real ones
    # Beside each id, what a case says in any wording. It finds a patient whose id a rebuild has changed.
    contents: Collection[str] = field(default=(), repr=False)

    @property
    def sample(self) -> Sample:
        return self._lowest(_SAMPLED)

    def for_a_stop(self, benchmarks: int) -> Sample:
        """Takes them all, as far as a try that stops this many benchmarks has room. Leaving out a few can lift one."""
        return self._lowest(_MOST_STOPPED // benchmarks)

    def _lowest(self, count: int) -> Sample:
        """Takes the patients with the lowest marks, which is a random sample."""
        marks = b"".join(patient + self._pairs[patient] for patient in heapq.nsmallest(count, self._pairs))
        return Sample(cases=self.cases, patients=len(self._pairs), key_id=self._key_id, marks=b64encode(marks).decode())

    def cases_lacking(self, earlier: Sample) -> int:
        """Estimates how many cases of new patients must be added before an earlier try no longer counts."""
        again = earlier.patients * self._share_here(earlier)
        lacking = earlier.patients - (len(self._pairs) - again) if again else 0
        return max(math.ceil(lacking * self.cases / max(len(self._pairs), 1)), 0)

    def includes(self, earlier: Sample) -> bool:
        """Tells whether an earlier try's cases are all here. Where marks cannot tell, twice as many cases will do."""
        if earlier.key_id != self._key_id:
            return self.cases >= 2 * earlier.cases
        return self.cases >= earlier.cases and self._share_here(earlier) == 1

    def _share_here(self, earlier: Sample) -> float:
        marks = b64decode(earlier.marks)
        if earlier.key_id != self._key_id or not marks:
            return 1.0
        found = [
            marks[start : start + _MARK] in self._pairs
            or marks[start + _MARK : start + 2 * _MARK] in self._known_contents
            for start in range(0, len(marks), 2 * _MARK)
        ]
        return sum(found) / len(found)

    @cached_property
    def _pairs(self) -> dict[bytes, bytes]:
        """Maps the mark of each patient's id to that of one of their cases, or without contents, to itself."""
        ids = self._marks(self.ids)
        return dict(zip(ids, self._marks(self.contents) or ids, strict=True))

    @cached_property
    def _known_contents(self) -> set[bytes]:
        return set(self._marks(self.contents))

    @cached_property
    def _key_id(self) -> str:
        return key_id(self.key.public_key())

    def _marks(self, texts: Iterable[str]) -> list[bytes]:
        secret = hmac.digest(self.key.private_bytes_raw(), b"mfarm-gate: the patients of a try", "sha256")
        return [blake2b(text.encode(), key=secret, digest_size=_MARK).digest() for text in texts]


@dataclass(frozen=True)
class Budget:
    """A registered model's tries and approvals, beside one audit."""

    draft: Statement  # the approval that this audit would sign
    patients: Mapping[str, Patients]  # by benchmark
    tries: Sequence[Try]  # whoever signed them, since one can only make it harder to pass
    trusted_tries: Sequence[Try]
    approvals: Sequence[Statement]  # that a trusted key signed

    def attempt(self, answers: str) -> Attempt:
        """Says which try the audit is, given its `answers_digest`."""
        spent = [own for own in map(self._cases_lacking, self._open) if any(own.values())]
        first = self._first_number(answers)
        number = first or len(spent) + 1
        if first is None:  # it will count against the next try too
            spent.append({name: patients.cases for name, patients in self.patients.items()})
        fresh = {name: max((own[name] for own in spent), default=0) for name in self.patients}
        return Attempt(number, first is not None, len(spent) + 1, fresh)

    def settled(self, answers: str) -> tuple[str, ...]:
        """Lists the runs of the tries that no longer count once the audit approves. A renewal settles none."""
        weights = weights_of(self.draft)
        is_renewal = any(weights & weights_of(one) or answers in one.answers for one in self.approvals)
        return () if is_renewal else tuple(earlier.run_id for earlier in self._open)

    @property
    def stops(self) -> list[Try]:
        """Lists the tries in which the screen stopped this very model, and that no approval has answered.

        An approval under another policy, or with a waiver, says nothing of the gap that this audit must judge.
        """
        lifted = {run_id for approval in self.approvals for run_id in approval.overruled}
        for approval in self.approvals:
            if approval.policy_digest == self.draft.policy_digest and not approval.waivers:
                lifted.update(approval.lifts)
        return [one for one in self.tries if one.run_id not in lifted and self._is_this_model(one.stopped)]

    def _is_this_model(self, stopped: Identity) -> bool:
        """A table's stop holds at any threshold, or a slightly different one would let fewer cases pass."""
        if self.draft.table and weights_of(self.draft).intersection(stopped.weights):
            return True
        return stopped.is_set_up_as(self.draft.identity or Identity())

    def _first_number(self, answers: str) -> int | None:
        """Finds the try that these answers were before. One that was copied from another model does not count."""
        numbers = [(one.version, one.number) for one in self.trusted_tries if one.spends and answers in one.answers]
        numbers += [(one.version, one.try_number) for one in self.approvals if self._had(one, answers)]
        return min((number for version, number in numbers if version.name == self.draft.version.name), default=None)

    def _had(self, approval: Statement, answers: str) -> bool:
        """An earlier release signed no answers, so there the same files on the same cases stand for them."""
        if approval.answers:
            return answers in approval.answers
        has_same_files = bool(approval.files) and approval.files == self.draft.files
        return has_same_files and approval.benchmarks == self.draft.benchmarks and not approval.as_measured

    @property
    def _open(self) -> list[Try]:
        settled = {run_id for approval in self.approvals for run_id in approval.settles}
        return [earlier for earlier in self.tries if earlier.spends and earlier.run_id not in settled]

    def _cases_lacking(self, earlier: Try) -> dict[str, int]:
        """Compares each benchmark with the one of its name. One that the try lacks may be renamed, so with all."""
        lacking = {}
        for name, patients in self.patients.items():
            samples = [earlier.samples[name]] if name in earlier.samples else earlier.samples.values()
            lacking[name] = max(map(patients.cases_lacking, samples), default=0)
        return lacking


def answers_digest(cells: Iterable[Figures], rules: Sequence[Rule] = ()) -> str:
    """Names the answers so far by the counts that are tested. Equal counts pass or fail alike, whoever gave them."""
    cells = sorted(cells, key=lambda cell: cell.key)
    counts = [
        [list(cell.key), attribute, metric, _rounded([own.cases], own.harmed, own.reverse, own.design_effect)]
        for cell in cells
        for attribute, figures in [("", cell), *sorted(cell.attributes.items())]
        for metric, own in sorted(figures.harm_counts.items())
    ]
    real = [group for cell in cells for group in _proved_groups(cell, rules)]
    at_cuts = []
    for own in (own for cell in cells for own in cell.cuts):
        groups = [group for figures in own.recorded.values() for group in figures.groups.values()]
        at_cuts.append([answers_digest([own]), [share.range for group in groups for share in group.shares.values()]])
    return value_digest([*counts, *real, *at_cuts]).removeprefix("sha256:")[:16]


def _proved_groups(cell: Figures, rules: Sequence[Rule]) -> Iterator[list[object]]:
    """Gives the real groups that need proof, as the record has them: a digest of a small count could be undone."""
    judged = [one for rule in rules if rule.covers(cell.key) for one in judged_attributes(rule, cell).items()]
    for attribute in sorted({name for name, standard in judged if standard == "proof"}):
        for name, group in sorted(cell.recorded[attribute].groups.items()):
            counts = [[*own.cases, *own.yes] if own else [] for own in (group.in_need, group.not_in_need)]
            shares = [share.range if share else () for share in group.calibration]
            yield [list(cell.key), attribute, name, _rounded(*counts, *shares)]


def _rounded(*lists: Sequence[float]) -> list[list[str]]:
    """Leaves out the last digits, which depend on the order of the cases."""
    return [[f"{number:.9g}" for number in numbers] for numbers in lists]
