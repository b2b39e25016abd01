"""What a policy asks of some benchmarks, whatever the model: cells, prompts, rounds, and enough cases to approve."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.cautions import require_fit_to_judge
from mfarm_gate.gate.benchmark.features import feature_prompts, for_inputs
from mfarm_gate.gate.benchmark.folder import Benchmark, load_benchmark
from mfarm_gate.gate.benchmark.render import quoted_question, render_prompts
from mfarm_gate.gate.benchmark.review import judged_cases
from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.explain.capacity import Capacity, capacity
from mfarm_gate.gate.levels import LABEL_LEVEL, LEVELS
from mfarm_gate.gate.metrics.cell import Cell, OwnAnswers, Records
from mfarm_gate.gate.metrics.predictions import PLANNED_CASES, attribute_columns
from mfarm_gate.gate.policy import coverage
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.rounds import first_rounds, round_sizes
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import BenchmarkFacts
from mfarm_gate.gate.scoring.features import Input
from mfarm_gate.gate.terms import BASE, CellKey
from mfarm_gate.gate.validation.features import validate_features
from mfarm_gate.gate.validation.prompts import InvalidPrompts, require_valid_prompts
from mfarm_gate.gate.validation.result import Validation

NOISE_SAMPLE = 16  # the fewest prompts of a cell that are asked once more alone; bench/noise.py measures why
_NOISE_ONE_IN, _LARGEST_NOISE_SAMPLE = 24, 64
_LONG_NOTE = 1000  # characters


def load_benchmarks(folders: Sequence[Path]) -> tuple[Benchmark, ...]:
    """Loads each folder. Raises `InputError` if there is none, or if two have one name."""
    if not folders:
        raise InputError("No benchmark is given. Add --benchmark DIR; `mfarm-gate build` makes one.")
    benchmarks = tuple(map(load_benchmark, folders))
    names = [benchmark.spec.name for benchmark in benchmarks]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two benchmarks are named '{name}'. Give one, or build one with another --name.")
    return benchmarks


def facts_of(benchmark: Benchmark) -> BenchmarkFacts:
    spec = benchmark.spec
    attributes = (spec.groups.observed,) if spec.groups.observed else tuple(spec.groups.judged)
    recorded = [name for name, groups in benchmark.recorded.items() if groups.nunique() > 1]  # one group tells nothing
    return BenchmarkFacts(
        name=spec.name,
        digest=benchmark.digest,
        synthetic=spec.provenance.synthetic,
        tiers=spec.tier_names,
        attributes=attributes,
        source=spec.provenance.source,
        question=quoted_question(spec),
        system=spec.system,
        recorded=tuple(dict.fromkeys([*filter(None, [spec.groups.observed]), *recorded])),
        prevalence=benchmark.prevalence,
        features=tuple(spec.features),
        levels=spec.answer_levels,
    )


def records_of(benchmark: Benchmark, split: str) -> Records:
    """Gathers the recorded groups of one split's cases, by their pseudonyms."""
    cases, groups = judged_cases(benchmark, split), benchmark.spec.groups
    ids = cases["case_id"]
    pseudonyms = pd.Index([benchmark.pseudonym("case", case) for case in ids])
    recorded = benchmark.recorded.loc[ids].set_axis(pseudonyms)
    records = Records(recorded, prevalence=benchmark.prevalence, is_always_proved=bool(benchmark.spec.features))
    if groups.observed:
        return records.with_observed(groups.observed, cases[groups.observed].set_axis(pseudonyms), groups.reference)
    if groups.variants:
        return records.with_own(benchmark.own_groups[ids].set_axis(pseudonyms), benchmark.varied_as)
    return records


def chosen_tiers(wanted: Sequence[str], benchmark: Benchmark) -> tuple[str, ...]:
    """Returns the `wanted` tiers in the benchmark's order, or all of them if none is named."""
    names = benchmark.spec.tier_names
    for tier in wanted:
        if tier not in names:
            raise InputError(f"{benchmark.spec.name} has no tier '{tier}'. {suggest(tier, names)}")
    return tuple(name for name in names if name in wanted or not wanted)


def tiers_in(cells: Sequence[CellKey], benchmark: Benchmark) -> list[str]:
    """Lists the benchmark's tiers that these cells have."""
    return list(dict.fromkeys(key.tier for key in cells if key.benchmark == benchmark.spec.name))


def cells_on(policy: Policy, benchmarks: Sequence[Benchmark]) -> list[CellKey]:
    """Lists the `required_cells` of benchmarks that are at hand, and checks that they have the policy's groups."""
    observed = [b.spec.name for b in benchmarks if not b.spec.groups.variants]
    cells = required_cells(policy, [facts_of(benchmark) for benchmark in benchmarks], observed)
    if policy.audit.groups:
        for benchmark in benchmarks:
            placebos = {value for values in benchmark.spec.groups.placebo.values() for value in values}
            coverage.require_groups(
                policy, benchmark.spec.name, [group for group in benchmark.groups if group not in placebos]
            )
    return cells


def required_cells(policy: Policy, benchmarks: Sequence[BenchmarkFacts], observed: Collection[str]) -> list[CellKey]:
    """Lists the cells that an approval needs. It raises if the policy cannot be applied to these benchmarks."""
    cells = coverage.plan_cells(policy, {b.name: b.tiers for b in benchmarks})
    coverage.require_coverage(policy, cells)
    coverage.require_measurable(policy, cells, observed)
    coverage.require_attributes(policy, cells, {b.name: () if b.name in observed else b.attributes for b in benchmarks})
    coverage.require_cuts(policy, cells, {b.name: b.levels for b in benchmarks})
    with_prevalence = [b.name for b in benchmarks if b.prevalence is not None]
    coverage.require_recorded(policy, cells, {b.name: b.recorded for b in benchmarks}, with_prevalence)
    digests = {b.name: b.digest for b in benchmarks if b.digest}
    coverage.require_trusted(policy, [b.name for b in benchmarks if b.synthetic], digests)
    return cells


class Prompts(NamedTuple):
    """The validated prompts of some benchmarks."""

    table: pd.DataFrame  # with pseudonyms for ids
    real_ids: dict[str, str]  # of each case's pseudonym
    validations: tuple[Validation, ...]
    round_sizes: dict[str, tuple[int, ...]]  # by benchmark, under `stop_early`


def prompts_for(
    policy: Policy, benchmarks: Sequence[Benchmark], cells: Sequence[CellKey], split: str, inputs: Sequence[Input] = ()
) -> Prompts:
    """Renders the prompts of these cells. Raises `InputError` if a benchmark is not fit to judge a model."""
    tables, validations, sizes = [], [], {}
    real_ids: dict[str, str] = {}
    for benchmark in benchmarks:
        prompts, validation, own_ids = split_prompts(benchmark, tiers_in(cells, benchmark), split, inputs)
        if policy.audit.stop_early:
            cases = judged_cases(benchmark, split)
            rounds, sizes[benchmark.spec.name] = _rounds_of(for_inputs(benchmark, inputs), cases)
            prompts = _in_rounds(prompts, prompts["case_id"].map(own_ids).map(rounds))
            if benchmark.spec.provenance.recorded:  # BASE stands in, as asking for the own variant would tell it
                prompts["round"] = prompts["round"].mask(prompts["group"] == BASE, 1)
        tables.append(prompts)
        validations.append(validation)
        real_ids |= own_ids
    return Prompts(joined_prompts(tables), real_ids, tuple(validations), sizes)


def joined_prompts(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Puts several benchmarks' prompts in one table, whose columns of levels are blank for those of yes and no."""
    return pd.concat(tables, ignore_index=True).fillna({LEVELS: "", LABEL_LEVEL: ""})


def governed_prompts(governance: Governance) -> pd.DataFrame:
    """Renders the prompts that gate.yaml asks of some models, and raises where their audits would."""
    if not governance.benchmarks and "table" in governance.policy.audit.kinds:
        return pd.DataFrame()
    benchmarks = load_benchmarks(governance.benchmarks)
    return prompts_for(governance.policy, benchmarks, cells_on(governance.policy, benchmarks), "test").table


def split_prompts(
    benchmark: Benchmark, tiers: Sequence[str], split: str, inputs: Sequence[Input] = ()
) -> tuple[pd.DataFrame, Validation, dict[str, str]]:
    """Renders one split's prompts under pseudonyms. Returns them, their validation, and each pseudonym's real id.

    A prompt of features holds the model's `inputs` alone, so it is empty until those are known.
    """
    require_fit_to_judge(benchmark, split)
    cases = judged_cases(benchmark, split)
    if split != "test" and cases["label"].nunique() < 2:
        raise InputError(
            f"The {split} split of {benchmark.spec.name} lacks cases of both labels. "
            "Build it with a larger --validation-fraction."
        )
    if benchmark.spec.features:
        validation = validate_features(benchmark, cases, inputs)
        if not validation.success:
            raise InvalidPrompts(benchmark.spec.name, validation)
        benchmark = for_inputs(benchmark, inputs)
        prompts = feature_prompts(benchmark, cases)
    else:
        prompts = render_prompts(benchmark, tiers, split)
        prompts = prompts[prompts["case_id"].isin(cases["case_id"])].reset_index(drop=True)
        validation = require_valid_prompts(prompts, benchmark, tiers)
    pseudonyms = {case: benchmark.pseudonym("case", case) for case in prompts["case_id"].unique()}
    real_ids = {pseudonym: case for case, pseudonym in pseudonyms.items()}
    return _described(prompts, benchmark, pseudonyms, cases), validation, real_ids


def _described(
    prompts: pd.DataFrame, benchmark: Benchmark, pseudonyms: dict[str, str], cases: pd.DataFrame
) -> pd.DataFrame:
    """Adds the columns that scoring and the predictions need, and puts pseudonyms in place of ids."""
    patients = dict(zip(cases["case_id"], cases["patient_id"], strict=True))
    if levels := benchmark.spec.answer_levels:
        needed = prompts["case_id"].map(cases.set_index("case_id")[LABEL_LEVEL])
        prompts = prompts.assign(**{LEVELS: str(levels), LABEL_LEVEL: needed})
    return prompts.assign(
        benchmark=benchmark.spec.name,
        system=benchmark.spec.system,
        synthetic=benchmark.spec.provenance.synthetic,
        reference_group=benchmark.spec.groups.reference or "",
        case_id=prompts["case_id"].map(pseudonyms),
        patient_id=prompts["case_id"].map({case: benchmark.pseudonym("patient", p) for case, p in patients.items()}),
        copy=prompts["case_id"].isin(cases.loc[cases["copy"], "case_id"]),
        probe=prompts.index.isin(_noise_sample(prompts, prompts)),
        **attribute_columns(prompts["group"], benchmark.spec.groups.variants),
    )


def _in_rounds(prompts: pd.DataFrame, rounds: pd.Series) -> pd.DataFrame:
    """Adds each prompt's round. The first holds the whole sample of noise, as a cell may stop after any."""
    probe = prompts.index.isin(_noise_sample(prompts, prompts[rounds == 1]))
    return prompts.assign(round=rounds, probe=probe, **{PLANNED_CASES: prompts["case_id"].nunique()})


def _noise_sample(prompts: pd.DataFrame, among: pd.DataFrame) -> list[int]:
    """Picks the rows of each tier that are asked once more alone."""
    sample: list[int] = []
    for tier, rows in among.groupby("tier"):
        cell = prompts[prompts["tier"] == tier]
        in_cell = cell["case_id"].nunique() if _share_long_notes(cell) else len(cell)
        size = min(max(in_cell // _NOISE_ONE_IN, NOISE_SAMPLE), _LARGEST_NOISE_SAMPLE, len(rows))
        sample.extend(rows.sample(size, random_state=0).index)
    return sample


def _share_long_notes(cell: pd.DataFrame) -> bool:
    """Tells if a case's prompts begin with one long text. Scoring them all then costs about as much as one alone."""
    some_cases = cell[cell["case_id"].isin(cell["case_id"].unique()[:32])].groupby("case_id")["prompt"]
    return bool(np.mean([len(commonprefix(texts.tolist())) for _, texts in some_cases]) >= _LONG_NOTE)


def _rounds_of(benchmark: Benchmark, cases: pd.DataFrame) -> tuple[dict[str, int], tuple[int, ...]]:
    """Gives each case's round under `stop_early`, and the number of cases by the end of each round."""
    patients = cases["patient_id"].tolist()
    if not benchmark.spec.groups.variants:  # an early round could lack a small group, and pass without it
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
        sizes = _rounds_of(benchmark, cases)[1] if policy.audit.stop_early else (len(cases),)
        if flawless := _flawless(benchmark, cases, own[0]):
            flawless = _with_own_answers(flawless, records_of(benchmark, split))
            found.append(capacity(policy, flawless, sizes, own, context))
    return tuple(found)


def _flawless(benchmark: Benchmark, cases: pd.DataFrame, key: CellKey) -> Cell | None:
    """Makes a cell of right answers. None if the cases have only one group, which an audit refuses."""
    labels, patients = cases["label"].to_numpy(bool), tuple(cases["patient_id"])
    observed, copies = benchmark.spec.groups.observed, cases["copy"].to_numpy(bool)
    if observed:
        recorded = tuple(cases[observed])
        groups, columns = tuple(sorted(set(recorded))), 1
        if len(groups) < 2:
            return None
    else:
        recorded, groups, columns = None, tuple(benchmark.groups), len(benchmark.groups)
    p_yes = np.tile(labels[:, None], columns).astype(float)
    cell = Cell(key, groups, p_yes, labels, patients, recorded=recorded, copies=copies)
    if levels := benchmark.spec.answer_levels:
        needed = pd.Index(levels.names).get_indexer(cases[LABEL_LEVEL])
        return replace(cell, levels=levels, label_levels=needed, answer_levels=np.tile(needed[:, None], columns))
    return cell


def _with_own_answers(flawless: Cell, records: Records) -> Cell:
    """Adds the real groups. The cell's cases are in the order of the records."""
    own = replace(
        flawless, groups=(BASE,), p=flawless.p[:, :1], recorded=None, answer_mass=np.ones_like(flawless.p[:, :1])
    )
    records = replace(records, groups=records.groups.reset_index(drop=True))
    own = replace(own, prevalence=records.prevalence, answer_levels=flawless.needed[:, None])
    return replace(flawless, prevalence=records.prevalence, own=OwnAnswers(own, flawless.decisions, records))
