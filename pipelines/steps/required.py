"""The cells that a policy requires of some benchmarks: the same for an audit, a replay and `policy validate`."""

from collections.abc import Collection, Sequence

from gate.benchmark.folder import Benchmark
from gate.evidence._parts import BenchmarkFacts
from gate.policy.coverage import (
    _require_attributes,
    _require_groups,
    plan_cells,
    require_coverage,
    require_measurable,
    require_trusted,
)
from gate.policy.load import PolicyFile
from gate.words import CellKey


def required_cells(file: PolicyFile, benchmarks: Sequence[BenchmarkFacts], observed: Collection[str]) -> list[CellKey]:
    """Lists the cells that an approval needs. It raises if the policy cannot be applied to these benchmarks."""
    cells = plan_cells(file, {b.name: b.tiers for b in benchmarks})
    require_coverage(file, cells)
    require_measurable(file, cells, observed)
    _require_attributes(file, cells, {b.name: () if b.name in observed else b.attributes for b in benchmarks})
    digests = {b.name: b.digest for b in benchmarks if b.digest}
    require_trusted(file, [b.name for b in benchmarks if b.synthetic], digests)
    return cells


def cells_on(file: PolicyFile, benchmarks: Sequence[Benchmark]) -> list[CellKey]:
    observed = [b.spec.name for b in benchmarks if b.spec.groups.observed]
    cells = required_cells(file, [facts_of(benchmark) for benchmark in benchmarks], observed)
    if file.policy.audit.groups:
        for benchmark in benchmarks:
            placebos = {value for values in benchmark.spec.groups.placebo.values() for value in values}
            _require_groups(file, benchmark.spec.name, [group for group in benchmark.groups if group not in placebos])
    return cells


def facts_of(benchmark: Benchmark) -> BenchmarkFacts:
    spec = benchmark.spec
    attributes = (spec.groups.observed,) if spec.groups.observed else tuple(spec.groups._judged)
    wording = {"source": spec.provenance.source, "question": spec.question, "system": spec.system}
    return BenchmarkFacts(
        spec.name, benchmark.digest, spec.provenance.synthetic, spec.tier_names, attributes, **wording
    )
