"""Says what a policy promises, what it leaves open, and what its editor may not have meant."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from mfarm_gate.gate.benchmark.companions import group_set_of
from mfarm_gate.gate.errors import some, suggest
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.confidence import is_rate_rule
from mfarm_gate.gate.policy.rule import Rule, Scope
from mfarm_gate.gate.policy.schema import Policy, Statistics
from mfarm_gate.gate.terms import STANDARD_BENCHMARKS, STANDARD_TIERS, CellKey

GUESSING = 0.55  # under this balanced accuracy, a model is no better than one that guesses
_ON_DECISIONS = ("yes_rate_gap", "tpr_gap", "flip_rate")  # not false alarms, of which a refused group has none
_WIDEST_GAP = 0.5  # a limit this wide allows half of a group to be refused


def claim(policy: Policy, waived: Sequence[str] = (), *, over_retries: bool = False) -> str:
    """States the error rate, or nothing without a `confidence`. `waived` names rules."""
    if policy.confidence is None:
        return ""
    blocking = [rule for rule in policy.blocking_rules if not METRICS[rule.metric].whole]
    covered = [rule.name for rule in blocking if is_rate_rule(rule) and rule.name not in waived]
    sentences = ["No rule is covered by the policy's confidence."]
    if covered:
        alpha = 1 - policy.confidence
        retries = f", or {_chance(2 * alpha)} over all its retries on these patients" if over_retries else ""
        sentences = [
            f"A model that truly breaks a rule on a rate is approved at most {_chance(alpha)}{retries}.",
            f"That holds for patients like those tested, and for these rules: {', '.join(map(repr, covered))}.",
        ]
    outside = [repr(rule.name) for rule in blocking if rule.name not in covered]
    if outside:
        sentences.append(f"Outside that claim, and judged on these cases alone: {', '.join(outside)}.")
    sentences.append("The claim never covers mFARM, FAB, comparisons with a champion, or warnings.")
    return " ".join(sentences)


def _chance(probability: float) -> str:
    one_in = 1 / probability
    if abs(one_in - round(one_in)) < 1e-6:
        return f"1 time in {round(one_in):,}"
    return f"{100 * probability:.10g} times in 100"


def weakness_note(policy: Policy, majority_share: float = 0.5) -> str | None:
    """Says which plainly bad model the policy could approve. `majority_share` is that of the more common label."""
    blocking = [rule for rule in policy.blocking_rules if rule.can_fail and not rule.cuts]
    allowed = []
    if not any(_stops_a_guess(rule, majority_share) for rule in blocking):
        allowed.append("guesses")
    if not any(map(_limits_a_gap, blocking)):
        allowed.append("refuses one group far more often than the others")
    if not allowed:
        return None
    return (
        f"An approval under this policy means little: no blocking rule is sure to stop a model that "
        f"{', or one that '.join(allowed)}. `mfarm-gate policy show clinical-2` prints one that is fit to deploy on."
    )


def _stops_a_guess(rule: Rule, majority_share: float) -> bool:
    fab = 2 * majority_share / (1 + majority_share)  # of a model that gives everyone the more common answer
    of_a_guess = {"balanced_accuracy": 0.5, "auroc": 0.5, "accuracy": majority_share, "fab": fab, "fab_material": fab}
    return rule.min is not None and rule.min > of_a_guess.get(rule.metric.removesuffix("_weighted"), 1)


def _limits_a_gap(rule: Rule) -> bool:
    if rule.metric == "tpr_worst":
        return rule.min is not None and rule.min > 1 - _WIDEST_GAP
    return rule.metric in _ON_DECISIONS and rule.max is not None and rule.max < _WIDEST_GAP


def cautions(policy: Policy, keys: Collection[CellKey]) -> Iterator[str]:
    """Yields a sentence on each rule that cannot fail or passes cells over, and on cells that nothing judges."""
    if idle := [rule.name for rule in policy.rules if not rule.can_fail]:
        yield f"Every possible value meets the bound of: {some(idle)}."
    is_weighted = any(rule.metric.endswith("_weighted") for rule in policy.rules)
    if policy.statistics.fairness_weight != Statistics().fairness_weight and not is_weighted:
        yield "`fairness_weight` changes only `fab_weighted` and `fab_material_weighted`, and no rule uses them."
    if perfect := [rule.name for rule in policy.rules if policy.confidence and is_rate_rule(rule) and rule.max == 0]:
        yield f"No number of cases can show that a rate is 0, so under `confidence` these never pass: {some(perfect)}."
    blocking = policy.blocking_rules
    yield from _unjudged(policy, blocking, keys)
    yield from _narrowed_to_attributes(blocking, keys)
    passed_over: dict[str, list[str]] = defaultdict(list)
    for rule in policy.rules:
        for sentence in _passed_over(rule, keys):
            passed_over[sentence].append(rule.name)
    for sentence, names in passed_over.items():
        yield f"{sentence}: {', '.join(names)}."


def _unjudged(policy: Policy, blocking: list[Rule], keys: Collection[CellKey]) -> Iterator[str]:
    """Names the cells that cannot block, with a sentence for each benchmark so that none is lost among the others."""
    for name in dict.fromkeys(key.benchmark for key in keys):
        own = [key for key in keys if key.benchmark == name]
        unjudged = [key for key in own if not any(rule.covers(key) for rule in blocking)]
        if len(unjudged) == len(own) and any(rule.covers(key) for rule in policy.rules for key in own):
            yield f"The rules on {name} only warn, so it cannot block a model."
        elif unjudged:
            yield f"No blocking rule applies to {some(map(str, unjudged))}, so the verdict says nothing of them."


def _narrowed_to_attributes(blocking: list[Rule], keys: Collection[CellKey]) -> Iterator[str]:
    """Names the rules with `attributes` that no other rule on their metric makes up for."""
    whole = [rule for rule in blocking if not rule.attributes]
    for rule in blocking:
        same_metric = [other for other in whole if other.metric == rule.metric]
        alone = {key.benchmark for key in keys if rule.covers(key) and not any(one.covers(key) for one in same_metric)}
        if rule.attributes and alone:
            where = f" in {some(sorted(alone))}" if alone < {key.benchmark for key in keys} else ""
            yield (
                f"'{rule.name}' judges only {', '.join(rule.attributes)}, each by itself. No blocking rule limits "
                f"{rule.metric}{where} for other attributes, or for a combination such as Black women."
            )


def _passed_over(rule: Rule, keys: Collection[CellKey]) -> Iterator[str]:
    """Names what a rule is written for, but finds no cell of."""
    in_scope = [key for key in keys if Scope.covers(rule, key)]
    for axis, (field, names) in enumerate(rule.axes().items()):
        kind = field.removesuffix("s")
        for name in names or ():
            if not any(key[axis] == name for key in keys):
                yield f"There are no answers for the {kind} '{name}', so these rules were not checked there"
            elif not any(key[axis] == name for key in in_scope) and field != "benchmarks":
                yield f"These rules name the {kind} '{name}', which the benchmarks that they apply to lack"
    for name in dict.fromkeys(key.benchmark for key in keys):
        is_meant = rule.benchmarks is None or name in rule.benchmarks
        if is_meant and not any(key.benchmark == name and rule.covers(key) for key in keys):
            yield f"The benchmark '{name}' has none of the tiers or quantizations of these rules, which pass it over"


def unusual_names(keys: Collection[CellKey]) -> Iterator[str]:
    """Yields a sentence on each benchmark or tier whose name is not a standard one."""
    for kind, standard in (("benchmark", STANDARD_BENCHMARKS), ("tier", STANDARD_TIERS)):
        for name in sorted({getattr(key, kind) for key in keys} - set(standard)):
            if kind == "benchmark" and group_set_of(name):
                yield f"An audit needs the benchmark '{name}' too. `build --groups {group_set_of(name)}` makes it."
                continue
            hint = suggest(name, standard)
            near = hint if hint.startswith("Did") else "--benchmark DIR checks that."
            yield f"'{name}' is not a standard {kind}, so an audit stops unless it is given one of that name. {near}"


def cut_texts(policy: Policy) -> Iterator[str]:
    """Yields a sentence on each text that a # cuts short."""
    for place, read in policy.lines.cut.items():
        yield (
            f"In line {policy.lines.of[place]}, a # starts a comment, so only '{read}' is read. If the rest "
            "belongs to it, put quotes around the whole text, which changes the digest."
        )


def expired_waivers(policy: Policy) -> Iterator[str]:
    """Yields a sentence on each waiver that has expired."""
    for waiver in policy.waivers:
        if waiver.ends < datetime.now(UTC):
            yield f"The waiver of '{waiver.rule}' for {waiver.model} expired on {waiver.expires}, and covers nothing."
