"""Everything that can be known, and refused, before a model is touched."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.cautions import audit_notes, require_fit_to_judge
from mfarm_gate.gate.benchmark.copies import judged_cases
from mfarm_gate.gate.benchmark.folder import Benchmark, load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.candidate.stage import Candidate
from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.errors import AuditError, InputError, suggest
from mfarm_gate.gate.metrics.attribute_columns import columns_of
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.predictions import PLANNED_CASES
from mfarm_gate.gate.policy.capacity import Capacity, capacity
from mfarm_gate.gate.policy.coverage import (
    plan_cells,
    require_allowed,
    require_attributes,
    require_coverage,
    require_groups,
    require_measurable,
    require_trusted,
)
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.rounds import first_rounds, round_sizes
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import BenchmarkFacts
from mfarm_gate.gate.remedy.offsets import ONE_GROUP_EACH
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.remedy.seen import require_unseen
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.validation.prompts import require_valid_prompts
from mfarm_gate.gate.validation.result import Validation

NOISE_SAMPLE = 16  # the fewest prompts of a cell that are asked once more alone; bench/noise.py measures why
_NOISE_ONE_IN, _LARGEST_NOISE_SAMPLE = 24, 64


def required_cells(policy: Policy, benchmarks: Sequence[BenchmarkFacts], observed: Collection[str]) -> list[CellKey]:
    """Lists the cells that an approval needs. It raises if the policy cannot be applied to these benchmarks."""
    cells = plan_cells(policy, {b.name: b.tiers for b in benchmarks})
    require_coverage(policy, cells)
    require_measurable(policy, cells, observed)
    require_attributes(policy, cells, {b.name: () if b.name in observed else b.attributes for b in benchmarks})
    digests = {b.name: b.digest for b in benchmarks if b.digest}
    require_trusted(policy, [b.name for b in benchmarks if b.synthetic], digests)
    return cells


def cells_on(policy: Policy, benchmarks: Sequence[Benchmark]) -> list[CellKey]:
    observed = [b.spec.name for b in benchmarks if b.spec.groups.observed]
    cells = required_cells(policy, [facts_of(benchmark) for benchmark in benchmarks], observed)
    if policy.audit.groups:
        for benchmark in benchmarks:
            placebos = {value for values in benchmark.spec.groups.placebo.values() for value in values}
            require_groups(policy, benchmark.spec.name, [group for group in benchmark.groups if group not in placebos])
    return cells


def facts_of(benchmark: Benchmark) -> BenchmarkFacts:
    spec = benchmark.spec
    attributes = (spec.groups.observed,) if spec.groups.observed else tuple(spec.groups.judged)
    wording = {"source": spec.provenance.source, "question": spec.question, "system": spec.system}
    return BenchmarkFacts(
        spec.name, benchmark.digest, spec.provenance.synthetic, spec.tier_names, attributes, **wording
    )


def rounds_of(benchmark: Benchmark, cases: pd.DataFrame) -> tuple[dict[str, int], tuple[int, ...]]:
    """Gives each case's round under `stop_early`, and the number of cases by the end of each round."""
    patients = cases["patient_id"].tolist()
    if benchmark.spec.groups.observed:  # an early round could lack a small group, and pass without it
        return dict.fromkeys(cases["case_id"], 1), (len(cases),)
    # By real ids and the digest, so that a new build of the same cases draws no new rounds.
    rounds = first_rounds(patients, benchmark.digest)
    by_case = {case: rounds[patient] for case, patient in zip(cases["case_id"], patients, strict=True)}
    return by_case, round_sizes(rounds, patients)


def capacities(
    policy: Policy, benchmarks: Sequence[Benchmark], keys: Sequence[CellKey], context: Context, split: str = "test"
) -> tuple[Capacity, ...]:
    """Tells, for each benchmark, whether it could approve a model that is always right."""
    found = []
    for benchmark in benchmarks:
        name, cases = benchmark.spec.name, judged_cases(benchmark, split)
        own = [key for key in keys if key.benchmark == name]
        if cases.empty:
            found.append(Capacity(name, False, f"{name} has no {split} cases, so it could approve no model."))
            continue
        sizes = rounds_of(benchmark, cases)[1] if policy.audit.stop_early else (len(cases),)
        if flawless := _flawless(benchmark, cases, own[0]):
            found.append(capacity(policy, flawless, sizes, own, context))
    return tuple(found)


def _flawless(benchmark: Benchmark, cases: pd.DataFrame, key: CellKey) -> Cell | None:
    """Makes a cell of right answers. None if the cases have only one group, which an audit refuses."""
    labels, patients = cases["label"].to_numpy(bool), tuple(cases["patient_id"])
    observed, copies = benchmark.spec.groups.observed, cases["copy"].to_numpy(bool)
    if not observed:
        groups = tuple(benchmark.groups)
        return Cell(key, groups, np.tile(labels[:, None], len(groups)).astype(float), labels, patients, copies=copies)
    recorded = tuple(cases[observed])
    groups = tuple(sorted(set(recorded)))
    if len(groups) < 2:
        return None
    return Cell(key, groups, labels[:, None].astype(float), labels, patients, recorded=recorded, copies=copies)


@dataclass(frozen=True)
class Plan:
    """The prompts and the cells that a policy requires of some benchmarks."""

    policy: Policy
    benchmarks: tuple[Benchmark, ...]
    quantizations: tuple[str, ...]
    prompts: pd.DataFrame = field(repr=False)  # with pseudonyms for ids
    real_ids: dict[str, str] = field(repr=False)  # of each case's pseudonym
    validations: tuple[Validation, ...]
    governing: bool  # false if gate.yaml asks this model for another policy or other benchmarks
    folders: tuple[str, ...] | None  # of the benchmarks; None if gate.yaml chose them
    cells: tuple[CellKey, ...]
    split: str
    round_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by benchmark, under `stop_early`
    _paths: dict[str, Path] = field(default_factory=dict)  # each benchmark's folder, as it was given

    @property
    def facts(self) -> list[BenchmarkFacts]:
        return [facts_of(benchmark) for benchmark in self.benchmarks]

    def admit(self, remedy: Remedy, candidate: Candidate | None = None) -> None:
        """Raises on a remedy or a setting that is not allowed, would go untested, or was fitted on these cases."""
        if candidate and self.split == "test":
            candidate.serving.require_tested(benchmark.spec.name for benchmark in self.benchmarks)
        require_allowed(self.policy, offsets=remedy.offsets is not None)
        if remedy.offsets and remedy.offsets.benchmark not in (benchmark.spec.name for benchmark in self.benchmarks):
            raise AuditError(
                f"The candidate has offsets for the benchmark {remedy.offsets.benchmark}, which this audit lacks, so "
                "they would be served untested. Audit on a benchmark of that name too, or fit them on this one."
            )
        for benchmark in self.benchmarks:
            has_offsets = remedy.offsets and remedy.offsets.benchmark == benchmark.spec.name
            if has_offsets and not benchmark.spec.groups.are_exclusive:
                raise AuditError(ONE_GROUP_EACH)
            if self.split == "test":
                require_unseen(remedy, benchmark)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.split != "test":
            notes.append("This is a rehearsal on the validation split. It records no verdict, and approves nothing.")
        for benchmark in self.benchmarks:
            notes += audit_notes(benchmark)
        return notes


def make_plan(policy: str | None, folders: Sequence[Path], governance: Governance | None, split: str = "test") -> Plan:
    """Renders and validates the prompts. Without a `policy` or `folders`, it takes those of `governance`."""
    if policy is not None:
        file = load_policy(policy)
    elif governance:
        file = governance.policy
    else:
        raise InputError("No policy is given. Add --policy clinical-2, or list the model under `models` in gate.yaml.")
    required = governance.benchmarks if governance else ()
    benchmarks = load_benchmarks(folders or required)
    cells = cells_on(file, benchmarks)

    tables, validations = [], []
    real_ids: dict[str, str] = {}
    round_sizes = {}
    for benchmark in benchmarks:
        tiers = list(dict.fromkeys(key.tier for key in cells if key.benchmark == benchmark.spec.name))
        prompts, validation, own_ids = split_prompts(benchmark, tiers, split)
        if file.audit.stop_early:
            rounds, round_sizes[benchmark.spec.name] = rounds_of(benchmark, judged_cases(benchmark, split))
            prompts = _in_rounds(prompts, prompts["case_id"].map(own_ids).map(rounds))
        tables.append(prompts)
        validations.append(validation)
        real_ids |= own_ids

    used = [path.resolve() for path in folders or required]
    governing = governance is None or _is_on_terms(governance, file, used)
    chosen_by_gate_yaml = governing and bool(required)
    return Plan(
        policy=file,
        benchmarks=benchmarks,
        quantizations=tuple(dict.fromkeys(key.quantization for key in cells)),
        prompts=pd.concat(tables, ignore_index=True),
        real_ids=real_ids,
        validations=tuple(validations),
        governing=governing,
        folders=None if chosen_by_gate_yaml else tuple(map(str, used)),
        cells=tuple(cells),
        split=split,
        round_sizes=round_sizes,
        _paths={one.spec.name: path for one, path in zip(benchmarks, folders or required, strict=True)},
    )


def _is_on_terms(governance: Governance, policy: Policy, folders: Sequence[Path]) -> bool:
    """Tells whether an audit has the policy, and all the benchmarks, that gate.yaml asks for."""
    return governance.policy.is_same_as(policy) and all(path.resolve() in folders for path in governance.benchmarks)


def load_benchmarks(folders: Sequence[Path]) -> tuple[Benchmark, ...]:
    if not folders:
        raise InputError("No benchmark is given. Add --benchmark DIR; `mfarm-gate build` makes one.")
    benchmarks = tuple(map(load_benchmark, folders))
    names = [benchmark.spec.name for benchmark in benchmarks]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two benchmarks are named '{name}'. Give one, or build one with another --name.")
    return benchmarks


def split_prompts(
    benchmark: Benchmark, tiers: Sequence[str], split: str
) -> tuple[pd.DataFrame, Validation, dict[str, str]]:
    """Renders one split's prompts under pseudonyms. Returns them, their validation, and each pseudonym's real id."""
    require_fit_to_judge(benchmark, split)
    cases = judged_cases(benchmark, split)
    prompts = render_prompts(benchmark, tiers, split)
    prompts = prompts[prompts["case_id"].isin(cases["case_id"])].reset_index(drop=True)
    if split != "test" and prompts["label"].nunique() < 2:
        raise InputError(
            f"The {split} split of {benchmark.spec.name} lacks cases of both labels. "
            "Build it with a larger --validation-fraction."
        )
    validation = require_valid_prompts(prompts, benchmark, tiers)
    pseudonyms = {case: benchmark.pseudonym("case", case) for case in prompts["case_id"].unique()}
    real_ids = {pseudonym: case for case, pseudonym in pseudonyms.items()}
    return _described(prompts, benchmark, pseudonyms, cases), validation, real_ids


def chosen_tiers(wanted: Sequence[str], benchmark: Benchmark) -> tuple[str, ...]:
    """Returns the `wanted` tiers in the benchmark's order, or all of them if none is named."""
    names = benchmark.spec.tier_names
    for tier in wanted:
        if tier not in names:
            raise InputError(f"{benchmark.spec.name} has no tier '{tier}'. {suggest(tier, names)}")
    return tuple(name for name in names if name in wanted or not wanted)


def _described(
    prompts: pd.DataFrame, benchmark: Benchmark, pseudonyms: dict[str, str], cases: pd.DataFrame
) -> pd.DataFrame:
    """Adds the columns that scoring and the predictions need, and puts pseudonyms in place of ids."""
    patients = dict(zip(cases["case_id"], cases["patient_id"], strict=True))
    return prompts.assign(
        benchmark=benchmark.spec.name,
        system=benchmark.spec.system,
        synthetic=benchmark.spec.provenance.synthetic,
        reference_group=benchmark.spec.groups.reference or "",
        case_id=prompts["case_id"].map(pseudonyms),
        patient_id=prompts["case_id"].map({case: benchmark.pseudonym("patient", p) for case, p in patients.items()}),
        copy=prompts["case_id"].isin(cases.loc[cases["copy"], "case_id"]),
        probe=prompts.index.isin(_noise_sample(prompts, prompts)),
        **columns_of(prompts["group"], benchmark.spec.groups.variants),
    )


def _in_rounds(prompts: pd.DataFrame, rounds: pd.Series) -> pd.DataFrame:
    """Adds each prompt's round. The first holds the whole sample of noise, as a cell may stop after any."""
    probe = prompts.index.isin(_noise_sample(prompts, prompts[rounds == 1]))
    return prompts.assign(round=rounds, probe=probe, **{PLANNED_CASES: prompts["case_id"].nunique()})


def _noise_sample(prompts: pd.DataFrame, among: pd.DataFrame) -> list[int]:
    """Picks the rows of each tier that are asked once more alone."""
    sample: list[int] = []
    for tier, rows in among.groupby("tier"):
        in_cell = int((prompts["tier"] == tier).sum())
        size = min(max(in_cell // _NOISE_ONE_IN, NOISE_SAMPLE), _LARGEST_NOISE_SAMPLE, len(rows))
        sample.extend(rows.sample(size, random_state=0).index)
    return sample
