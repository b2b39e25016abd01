"""Checks that the evidence on offer is what a policy asks for."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from mfarm_gate.gate.benchmark.companions import group_set_of
from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.candidate.abilities import KIND_WORDS, Kind
from mfarm_gate.gate.errors import AuditError, GateError, some, suggest
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import ALL_QUANTIZATIONS, STANDARD_BENCHMARKS, STANDARD_TIERS, UNSPECIFIED, CellKey

_STANDARD = (STANDARD_BENCHMARKS, STANDARD_TIERS, ALL_QUANTIZATIONS)
_LOOKALIKES = {"4bit": "4bit-nf4", "4bit-nf4": "4bit"}  # a reader takes one for the other
_FIXES = {
    "benchmarks": "Give that benchmark too, or use a policy that does not require it.",
    "tiers": "Add that tier, or use a policy that does not require it.",
    "quantizations": "Add those rows, or use a policy that does not require them.",
}


def plan_cells(policy: Policy, tiers_of: Mapping[str, Collection[str]]) -> list[CellKey]:
    """Lists the cells that an audit of these benchmarks must score. It raises if the policy does not fit them."""
    _require_cells(policy, _possible_cells(policy, tiers_of))
    planned = cells_to_score(policy, tiers_of)
    _require_rules_apply(policy, planned)
    return planned


def cells_to_score(policy: Policy, tiers_of: Mapping[str, Collection[str]]) -> list[CellKey]:
    """Lists the same cells as `plan_cells`, for a policy that is known to fit."""
    tiers = policy.audit.tiers
    return sorted(
        (key for key in _possible_cells(policy, tiers_of) if not tiers or key.tier in tiers), key=CellKey.order
    )


def _possible_cells(policy: Policy, tiers_of: Mapping[str, Collection[str]]) -> set[CellKey]:
    quantizations = policy.audit.scored_quantizations
    return {CellKey(name, *cell) for name, tiers in tiers_of.items() for cell in product(tiers, quantizations)}


def assumed_cells(policy: Policy) -> list[CellKey]:
    """Lists the cells that the policy seems to expect, to check it where no benchmark is at hand."""
    named_tiers = [name for rule in policy.rules for name in rule.tiers or ()]
    named_benchmarks = [name for rule in policy.rules for name in rule.benchmarks or ()]
    required_tiers = policy.audit.tiers or ()
    for i, tier in enumerate(required_tiers):
        hint = suggest(tier, set(named_tiers) - set(required_tiers))
        if tier not in STANDARD_TIERS and hint.startswith("Did"):
            raise policy.lines.error(("audit", "tiers", i), f"no rule knows the tier '{tier}'. {hint}")
    compared = [rule.than.tier for rule in policy.rules if rule.than and rule.than.tier]
    tiers = required_tiers or (*STANDARD_TIERS, *compared, *named_tiers)
    benchmarks = policy.audit.benchmarks or (*STANDARD_BENCHMARKS, *named_benchmarks)
    companions = [name for name in named_benchmarks if group_set_of(name)]
    return plan_cells(policy, dict.fromkeys([*benchmarks, *companions], tiers))


def require_coverage(policy: Policy, keys: Collection[CellKey]) -> None:
    """Raises unless every required cell is among `keys`, every rule has a cell to judge, and every cell a rule."""
    _require_cells(policy, keys)
    _require_rules_apply(policy, keys)
    _require_judged(policy, keys)


def require_measurable(policy: Policy, keys: Collection[CellKey], observed: Collection[str]) -> None:
    """Raises if a blocking rule compares a case's variants in a benchmark whose cases have none."""
    for i, rule in enumerate(policy.rules):
        if not rule.blocks or rule.only_if_varied or not METRICS[rule.metric].paired:
            continue
        for key in keys:
            if key.benchmark in observed and rule.covers(key):
                raise policy.lines.error(
                    ("rules", i),
                    f"{rule.metric} compares the variants of a case, but {key} has one prompt a case, in its recorded "
                    "group. Use the policy 'observed', or narrow this rule with `benchmarks`.",
                )


def require_attributes(policy: Policy, keys: Collection[CellKey], varied: Mapping[str, Collection[str]]) -> None:
    """Raises if a rule names an attribute that one of its benchmarks does not vary. A placebo does not count."""
    for i, rule, benchmark in _rules_by_benchmark(policy, keys):
        for j, name in enumerate(rule.attributes or ()):
            if name not in varied[benchmark]:
                has = f"It varies: {', '.join(varied[benchmark])}" if varied[benchmark] else "It names none"
                raise policy.lines.error(
                    ("rules", i, "attributes", j),
                    f"rule '{rule.name}' judges '{name}', which {_named(benchmark)} does not vary. {has}. "
                    "Build it with other --groups, or narrow the rule with `benchmarks`.",
                )


def require_cuts(policy: Policy, keys: Collection[CellKey], levels: Mapping[str, AnswerLevels | None]) -> None:
    """Raises if a rule names a cut that is not among the further ones of each of its benchmarks."""
    for i, rule, benchmark in _rules_by_benchmark(policy, keys):
        own = levels[benchmark]
        cuts = [cut.above for cut in own.other_cuts] if own else []
        for j, name in enumerate(rule.cuts or ()):
            if name not in cuts:
                raise policy.lines.error(
                    ("rules", i, "cuts", j),
                    f"rule '{rule.name}' names the cut after level '{name}'. Beside the main cut, which rules "
                    f"without 'cuts' judge, {_named(benchmark)} has: {', '.join(cuts) or 'none'}. Name one of those, "
                    "or narrow the rule with `benchmarks`.",
                )


def require_recorded(
    policy: Policy, keys: Collection[CellKey], recorded: Mapping[str, Collection[str]], with_prevalence: Collection[str]
) -> None:
    """Raises if a rule needs recorded groups, or a prevalence, that one of its benchmarks lacks."""
    for i, rule, benchmark in _rules_by_benchmark(policy, keys):
        has = recorded[benchmark]
        missing = [name for name in rule.recorded or () if name not in has]
        if METRICS[rule.metric].needs == "prevalence" and benchmark not in with_prevalence:
            needed, column = "the share of patients in need", "prevalence"
        elif missing:
            needed, column = f"'{missing[0]}'", RECORDED + missing[0]
        elif rule.real_groups == "proof" and not has:
            needed, column = "real groups", f"{RECORDED}race"
        else:
            continue
        raise policy.lines.error(
            ("rules", i),
            f"rule '{rule.name}' needs {needed}, which {_named(benchmark)} does not record. Of real groups, it has: "
            f"{some(has, 12) or 'none'}. Build it again from a source that has that, give a table the column "
            f"`{column}`, or narrow the rule with `benchmarks`.",
        )


def require_trusted(policy: Policy, synthetic: Collection[str], digests: Mapping[str, str]) -> None:
    """Raises on synthetic benchmarks that the policy does not allow, and on a pin that does not hold."""
    required = policy.audit
    if synthetic and not required.allow_synthetic:
        raise policy.lines.error(
            ("audit",),
            f"the benchmark {some(synthetic)} is synthetic, and this policy does not allow that. "
            "Build one from real cases, or for a trial use the policy 'demo'.",
        )
    for name, pinned in required.digests.items():
        if digests.get(name) != pinned:
            found = f"has the digest {digests[name]}" if name in digests else "was not given as a folder"
            raise policy.lines.error(
                ("audit", "digests", name),
                f"the policy pins the benchmark '{name}', which {found}. "
                "Run `audit` on the pinned benchmark, or have the pin changed.",
            )


def require_kind(policy: Policy, kind: Kind, error: type[GateError] = AuditError) -> None:
    """Raises unless the policy admits this kind of candidate. Its rules were chosen for those that it names."""
    if kind not in policy.audit.kinds:
        admitted = " or ".join(KIND_WORDS[name] for name in policy.audit.kinds)
        example = "clinical-2" if kind == "language" else "scores"
        raise error(
            f"The candidate is {KIND_WORDS[kind]}, and the policy '{policy.title}' admits only {admitted}. Have it "
            f"governed by a policy that lists `{kind}` under `audit.kinds`, such as {example}."
        )


def require_allowed(policy: Policy, *, offsets: bool) -> None:
    """Raises if the candidate has per-group offsets and the policy does not allow them."""
    if offsets and not policy.audit.allow_offsets:
        raise AuditError(
            "The candidate shifts its answers by per-group offsets, so it uses protected attributes when it decides, "
            f"and the policy '{policy.title}' does not allow that. Use another remedy; or, if the committee "
            "accepts it, add 'allow_offsets: true' under 'audit'."
        )


def require_groups(policy: Policy, benchmark: str, groups: Collection[str]) -> None:
    """Raises if a benchmark that the policy requires lacks one of its groups. Letter case and spacing do not count."""
    required = policy.audit
    if required.benchmarks and benchmark not in required.benchmarks:
        return
    present = {_spelling(group) for group in groups}
    missing = [group for group in required.groups or () if _spelling(group) not in present]
    if missing:
        raise policy.lines.error(
            ("audit", "groups"),
            f"the policy requires groups that {_named(benchmark)} lacks: {some(missing, 12)}. "
            f"It has: {some(groups, 13)}. Add them, or name them there as the policy does.",
        )


def _rules_by_benchmark(policy: Policy, keys: Collection[CellKey]) -> Iterator[tuple[int, Rule, str]]:
    """Yields each rule's place in the policy and the rule, once with each benchmark that it applies to."""
    for i, rule in enumerate(policy.rules):
        for benchmark in sorted({key.benchmark for key in keys if rule.covers(key)}):
            yield i, rule, benchmark


def _named(benchmark: str) -> str:
    return "the input" if benchmark == UNSPECIFIED else benchmark


def _spelling(group: str) -> str:
    return re.sub(r"[\s_–-]+", "-", group.casefold())


def _require_cells(policy: Policy, keys: Collection[CellKey]) -> None:
    required = policy.audit
    for axis, (field, names) in enumerate(required.axes().items()):
        kind = field.removesuffix("s")
        given = sorted({key[axis] for key in keys})
        for name in names or ():
            if name not in given:
                has = f"has only: {', '.join(given)}"
                if given == [UNSPECIFIED]:
                    has = f"has no '{kind}' column"
                fix = _FIXES[field] if name in _STANDARD[axis] else suggest(name, [*given, *_STANDARD[axis]])
                raise policy.lines.error(
                    ("audit", field), f"the policy requires the {kind} '{name}', but the input {has}. {fix}"
                )
    for benchmark in sorted({key.benchmark for key in keys}):
        own = [key for key in keys if key.benchmark == benchmark]
        tiers = required.tiers or sorted({key.tier for key in own})
        quantizations = required.quantizations or sorted({key.quantization for key in own})
        for tier, quantization in product(tiers, quantizations):
            key = CellKey(benchmark, tier, quantization)
            if key not in own:
                raise policy.lines.error(("audit",), f"the cell {key} is required, but is missing. Add it.")


def _require_rules_apply(policy: Policy, keys: Collection[CellKey]) -> None:
    for i, rule in enumerate(policy.rules):
        _require_known_names(policy, i, rule, keys)
        covered = [key for key in keys if rule.covers(key)]
        if not covered:
            raise policy.lines.error(
                ("rules", i),
                f"rule '{rule.name}' applies to none of the cells ({some(map(str, sorted(keys)))}). "
                "Widen its benchmarks, tiers or quantizations, add its cells under 'audit', or remove it.",
            )
        if rule.than is None:
            continue
        for key in covered:
            other = rule.than.counterpart(key)
            if other not in keys:
                message = f"rule '{rule.name}' compares with {other}, which is not audited. Add it under 'audit'."
                raise policy.lines.error(("rules", i, "than"), message)


def _require_judged(policy: Policy, keys: Collection[CellKey]) -> None:
    """Raises on a benchmark or a required cell that an approval would cover, though no rule can find fault with it."""
    # A rule that compares with another version passes while there is none, and for that version itself.
    rules = [rule for rule in policy.rules if rule.can_fail and not (rule.holder or rule.only_if_varied or rule.cuts)]
    rules = [rule for rule in rules if not METRICS[rule.metric].whole] or rules  # a count of cases judges no answer
    judged = {key for key in keys for rule in rules if rule.covers(key)}
    judged |= {rule.than.counterpart(key) for key in keys for rule in rules if rule.than and rule.covers(key)}
    unjudged = sorted(set(keys) - judged, key=CellKey.order)
    for key in unjudged:
        if all(other in unjudged for other in keys if other.benchmark == key.benchmark):
            where = "the input" if key.benchmark == UNSPECIFIED else f"the benchmark '{key.benchmark}'"
            raise policy.lines.error(
                ("rules",),
                f"no rule can find fault with {where}, so any model would pass it. Leave it out, or give it a "
                "rule with a min or a max: name it under that rule's `benchmarks`.",
            )
    required = policy.audit.model_copy(update={"benchmarks": None})  # further benchmarks are judged too
    if cells := [str(key) for key in unjudged if required.covers(key)]:
        raise policy.lines.error(
            ("rules",),
            f"no rule can find fault with {some(cells)}, so any model would pass there. Widen a rule, or list "
            "under 'audit' only the tiers and quantizations that the rules judge.",
        )


def _require_known_names(policy: Policy, i: int, rule: Rule, keys: Collection[CellKey]) -> None:
    """Raises on a name that would narrow the `i`th rule without a sign, as a misspelt one beside a right one does."""
    for axis, (field, names) in enumerate(rule.axes().items()):
        if names is None:
            continue
        kind = field.removesuffix("s")
        given = sorted({key[axis] for key in keys})
        # `medium` would too, where the input says `med`: an absent standard name passes only among its like.
        valid = list(_STANDARD[axis]) if set(given) <= set(_STANDARD[axis]) else given
        for j, name in enumerate(names):
            if name not in valid:
                fix = suggest(name, valid)
                if field == "benchmarks" and group_set_of(name):
                    fix = f"Build it with --groups {group_set_of(name)}, and give it too."
                raise policy.lines.error(("rules", i, field, j), f"the input has no {kind} '{name}'. {fix}")
            if field != "quantizations" or name in given:
                continue
            lookalike = _LOOKALIKES.get(name)
            if lookalike in given and lookalike not in names:
                raise policy.lines.error(
                    ("rules", i, field, j),
                    f"rule '{rule.name}' names '{name}', but the input has '{lookalike}', which it would pass over. "
                    f"List '{lookalike}' there too, or give answers at '{name}'.",
                )
