"""A comparison's first screen: which candidate to switch to, what that saves and what it risks."""

from dataclasses import replace
from math import inf

from evalkit.comparison import Findings
from evalkit.comparison.explanation import rounding_of
from evalkit.comparison.paired import Measure
from evalkit.comparison.verdict import REGRESSION, Finding
from evalkit.core.rounding import dollars, percent
from evalkit.core.words import counted

_MOST_NAMED = 3


def cost_of(finding: Finding) -> Measure | None:
    return next((each for each in finding.expenses if each.measure == "cost"), None)


def ranked(findings: Findings) -> list[Finding]:
    """The first is the cheapest that may be as good as the best, among the promotable ones that lose on no slice."""
    found = sorted(findings.challengers.values(), key=lambda each: -each.primary.delta if each.primary.n else inf)
    found.sort(key=lambda each: (not each.promotable, bool(each.losses)))
    best = found[0]
    if not best.promotable:
        return found
    peers = [each for each in found if each.promotable and (best.losses or not each.losses)]
    close = [each for each in peers if each.primary.high >= best.primary.delta]
    chosen = min(close, key=lambda each: cost.candidate_value if (cost := cost_of(each)) else inf, default=best)
    return [chosen, *(each for each in found if each is not chosen)]


def headline(findings: Findings) -> str:
    baseline, (first, *others) = findings.options.baseline, ranked(findings)
    if not first.promotable:
        return f"Keep {baseline}: {'no candidate is' if others else f'{first.name} is not'} promotable"
    note = findings.verdicts[first.name].note if first.losses else ""
    return f"Switch from {baseline} to {first.name}" + (f", but mind: {note}" if note else "")


def answer(findings: Findings) -> dict[str, str]:
    first, *others = found = ranked(findings)
    if not first.promotable:
        return {f"Why not {each.name}": _obstacle(each) for each in found[:_MOST_NAMED]}
    parts = {"Cost": _cost(first), "Quality": _quality(first), "Risk": _risk(first)}
    if runner_up := next((each for each in others if each.promotable), None):
        loss = f" It is worse on {runner_up.losses[0].slice}." if runner_up.losses else ""
        parts[f"Or {runner_up.name}"] = f"{_cost(runner_up)} {_quality(runner_up)}{loss}"
    return parts


def _cost(finding: Finding) -> str:
    cost = cost_of(finding)
    if cost is None:
        return "No saving is known."
    ours, theirs = cost.candidate_value, cost.baseline_value
    amounts = f"{dollars(1000 * ours)} for 1,000 outputs, against {dollars(1000 * theirs)}"
    if not cost.shown:
        return f"No clear change: {amounts}."
    if ours < theirs:
        return f"It saves {percent(1 - ours / theirs)}: {amounts}."
    return f"It costs {percent(ours / theirs - 1)} more: {amounts}." if theirs else f"It costs more: {amounts}."


def _quality(finding: Finding) -> str:
    primary, write = finding.primary, rounding_of(finding.primary, finding.options.margin).plain
    levels = f"{write(primary.candidate_value)} against {write(primary.baseline_value)}"
    if finding.pairing.human is not None:
        levels += ", before the labels correct the judge"
    if primary.shown == "better":
        return f"It scores better: {levels}."
    if primary.high < 0:
        return f"It scores {'a little ' if finding.promotable else ''}worse: {levels}."
    return f"It is not clearly better or worse: {levels}."


def _risk(finding: Finding) -> str:
    pairing, worst = finding.pairing, min(finding.primary.low, finding.worst_low)
    lost = f"It did worse on {(pairing.differences < 0).sum():,} of {counted(finding.primary.n, 'case')}."
    write = rounding_of(replace(finding.primary, low=worst), finding.options.margin).plain
    sentences = [
        lost,
        f"Overall it could be up to {write(-worst)} worse." if worst < 0 else "Overall, a loss is unlikely.",
    ]
    if finding.losses:
        sentences.append(f"It is clearly worse on {finding.losses[0].slice}.")
    if any(each.measure == "latency" and each.shown == "worse" for each in finding.measures):
        sentences.append("It is slower.")
    if pairing.grid.name in finding.context.judges and pairing.human is None:
        sentences.append("The judge has not been checked against people.")
    return " ".join(sentences)


def _obstacle(finding: Finding) -> str:
    """The weightiest thing that stands in the way of a promotion. The verdict's reason has them all."""
    primary, margin = finding.primary, finding.options.margin
    worse = [each.measure for each in finding.other_graders if each.shown == "worse"]
    if finding.name in finding.context.barred:
        return finding.context.barred[finding.name]
    if finding.too_few:
        return f"Only {finding.pairing.evidence:,} of the {finding.options.min_cases:,} cases needed can be compared."
    if primary.shown == "worse":
        return _quality(finding)
    if worse:
        return f"It is worse on {' and '.join(worse)}."
    if finding.losses and finding.losses[0].blocks:
        return f"It is worse on {finding.losses[0].slice}."
    if not primary.low > margin:
        return "It may be worse than is allowed." if margin < 0 else "It is not shown to be better by enough."
    if not finding.worst_low > margin or finding.unchecked:
        return "Scores are missing, and they could hide a loss."
    if not finding.reaches_floor:
        return f"It is not shown to reach the score of {finding.options.floor:g} that was asked for."
    if finding.untimed:
        return "Latency was to count, but no case has it on both sides."
    if finding.verdict == REGRESSION or finding.may_be_only_slower:
        return "It is dearer or slower, and not shown to be better."
    return "The race dropped it." if finding.name in finding.context.dropped else "There is too little evidence."
