"""Checks that the evidence on offer is what a policy asks for."""

from collections.abc import Collection, Mapping
from itertools import product

from gate.errors import AuditError, some, suggest
from gate.metrics.catalog import METRICS
from gate.policy.load import PolicyFile
from gate.words import QUANTIZATIONS, STANDARD_BENCHMARKS, STANDARD_QUANTIZATIONS, STANDARD_TIERS, UNSPECIFIED, CellKey

_STANDARD = (STANDARD_BENCHMARKS, STANDARD_TIERS, QUANTIZATIONS)
_TWINS = {"4bit": "4bit-nf4", "4bit-nf4": "4bit"}  # a reader takes one for the other
_FIXES = {
    "benchmarks": "Give that benchmark too, or use a policy that does not require it.",
    "tiers": "Add that tier, or use a policy that does not require it.",
    "quantizations": "Add those rows, or use a policy that does not require them.",
}


def plan_cells(file: PolicyFile, tiers_of: Mapping[str, Collection[str]]) -> list[CellKey]:
    """The cells that an audit of these benchmarks must score."""
    required = file.policy.audit
    quantizations = required.quantizations or STANDARD_QUANTIZATIONS
    keys = {CellKey(b, t, q) for b, tiers in tiers_of.items() for t in tiers for q in quantizations}
    _require_cells(file, keys)
    planned = sorted((key for key in keys if required.tiers is None or key.tier in required.tiers), key=CellKey.order)
    _require_rules_apply(file, planned)
    return planned


def assumed_cells(file: PolicyFile) -> list[CellKey]:
    """Those of the benchmarks and tiers that the policy expects, to check it where no benchmark is at hand."""
    policy = file.policy
    for i, tier in enumerate(policy.audit.tiers or ()):
        used = {name for rule in policy.rules for name in rule.tiers or ()} - set(policy.audit.tiers or ())
        if tier not in STANDARD_TIERS and (hint := suggest(tier, used)).startswith("Did"):
            raise file.lines.error(("audit", "tiers", i), f"no rule knows the tier '{tier}'. {hint}")
    compared = [rule.than.tier for rule in policy.rules if rule.than and rule.than.tier]
    tiers = [*STANDARD_TIERS, *compared, *(name for rule in policy.rules for name in rule.tiers or ())]
    benchmarks = [*STANDARD_BENCHMARKS, *(name for rule in policy.rules for name in rule.benchmarks or ())]
    return plan_cells(file, dict.fromkeys(policy.audit.benchmarks or benchmarks, policy.audit.tiers or tiers))


def require_coverage(file: PolicyFile, keys: Collection[CellKey]) -> None:
    """Raises unless every required cell is among `keys`, and every rule has a cell to judge."""
    _require_cells(file, keys)
    _require_rules_apply(file, keys)


def require_measurable(file: PolicyFile, keys: Collection[CellKey], observed: Collection[str]) -> None:
    """Raises if a blocking rule compares a case's variants in a benchmark whose cases have none."""
    for i, rule in enumerate(file.policy.rules):
        if rule.severity != "block" or not METRICS[rule.metric].paired:
            continue
        for key in keys:
            if key.benchmark in observed and rule.covers(key):
                raise file.lines.error(
                    ("rules", i),
                    f"{rule.metric} compares the variants of a case, but {key} has one prompt a case, in its recorded "
                    "group. Use the policy 'observed', or narrow this rule with `benchmarks`.",
                )


def require_trusted(file: PolicyFile, synthetic: Collection[str], digests: Mapping[str, str]) -> None:
    """Raises on synthetic benchmarks that the policy does not allow, and on a pin that does not hold."""
    required = file.policy.audit
    if synthetic and not required.allow_synthetic:
        raise file.lines.error(
            ("audit",),
            f"the benchmark {some(synthetic)} is synthetic, and this policy does not allow that. "
            "Build one from real cases, or for a trial use the policy 'demo'.",
        )
    for name, pinned in required.digests.items():
        if digests.get(name) != pinned:
            found = f"has the digest {digests[name]}" if name in digests else "was not given as a folder"
            raise file.lines.error(
                ("audit", "digests", name),
                f"the policy pins the benchmark '{name}', which {found}. "
                "Run `audit` on the pinned benchmark, or have the pin changed.",
            )


def require_allowed(file: PolicyFile, *, offsets: bool) -> None:
    if offsets and not file.policy.audit.allow_offsets:
        raise AuditError(
            "The candidate shifts its answers by per-group offsets, so it uses protected attributes when it decides, "
            f"and the policy '{file.policy.name}' does not allow that. Use another remedy; or, if the committee "
            "accepts it, add 'allow_offsets: true' under 'audit'."
        )


def _require_cells(file: PolicyFile, keys: Collection[CellKey]) -> None:
    required = file.policy.audit
    for axis, (field, names) in enumerate(required.axes().items()):
        given = sorted({key[axis] for key in keys})
        for name in names or ():
            if name not in given:
                has = f"has only: {', '.join(given)}"
                if given == [UNSPECIFIED]:
                    has = f"has no '{field[:-1]}' column"
                fix = _FIXES[field] if name in _STANDARD[axis] else suggest(name, [*given, *_STANDARD[axis]])
                raise file.lines.error(
                    ("audit", field), f"the policy requires the {field[:-1]} '{name}', but the input {has}. {fix}"
                )
    for benchmark in sorted({key.benchmark for key in keys}):
        own = [key for key in keys if key.benchmark == benchmark]
        tiers = required.tiers or sorted({key.tier for key in own})
        quantizations = required.quantizations or sorted({key.quantization for key in own})
        for tier, quantization in product(tiers, quantizations):
            if (key := CellKey(benchmark, tier, quantization)) not in own:
                raise file.lines.error(("audit",), f"the cell {key} is required, but is missing. Add it.")


def _require_rules_apply(file: PolicyFile, keys: Collection[CellKey]) -> None:
    for i, rule in enumerate(file.policy.rules):
        for axis, (field, names) in enumerate(rule.axes().items()):
            # A misspelt name beside a right one would narrow the rule without a sign.
            # So would `medium` where the input says `med`: an absent standard name passes only among its like.
            given = sorted({key[axis] for key in keys})
            valid = list(_STANDARD[axis]) if set(given) <= set(_STANDARD[axis]) else given
            for j, name in enumerate(names or ()):
                if name not in valid:
                    message = f"the input has no {field[:-1]} '{name}'. {suggest(name, valid)}"
                    raise file.lines.error(("rules", i, field, j), message)
                twin = _TWINS.get(name) if field == "quantizations" and name not in given else None
                if twin in given and twin not in (names or ()):
                    raise file.lines.error(
                        ("rules", i, field, j),
                        f"rule '{rule.name}' names '{name}', but the input has '{twin}', which it would pass over. "
                        f"List '{twin}' there too, or give answers at '{name}'.",
                    )
        if not any(rule.covers(key) for key in keys):
            raise file.lines.error(
                ("rules", i),
                f"rule '{rule.name}' applies to none of the cells ({some(map(str, sorted(keys)))}). "
                "Widen its benchmarks, tiers or quantizations, add its cells under 'audit', or remove it.",
            )
        for key in filter(rule.covers, keys):
            if rule.than and (other := rule.than.counterpart(key)) not in keys:
                message = f"rule '{rule.name}' compares with {other}, which is not audited. Add it under 'audit'."
                raise file.lines.error(("rules", i, "than"), message)
