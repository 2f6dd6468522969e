"""A finding in plain sentences: what differed, what follows from it, and what the verdict does not cover."""

from collections.abc import Iterator
from math import ceil, inf, isfinite, isnan

import numpy as np

from evalkit.comparison.paired import Measure
from evalkit.comparison.verdict import INDICATIVE, REGRESSION, Finding
from evalkit.core.rounding import Rounding, contrasted, dollars, percent
from evalkit.core.status import RUNNING
from evalkit.core.words import counted
from evalkit.stats.difference import Tries, tail_of

_MOST_LOSSES = 5
_ONLY_CHEAPER = "cheaper, and within the margin"
_DROPPED = {
    "futile": "it was too unlikely to clear the margin",
    "trailing": "it was unlikely to beat the leader by over a point",
    "dearer": "it cost no less than the baseline or the winner",
    "unpriced": "its cost could not be compared with the baseline's",
}


def explain(finding: Finding) -> str:
    parts = _differences, _expenses, _decision, _losses, _floor, _missing, _tries, _next_step, _limits
    return " ".join(sentence for part in parts for sentence in part(finding))


def note(finding: Finding) -> str:
    """The few words that must stand beside the verdict."""
    parts = [_ONLY_CHEAPER] if finding.only_cheaper else []
    if finding.losses:
        names = [str(loss.slice) for loss in finding.losses]
        more = f" and {len(names) - _MOST_LOSSES} more" if len(names) > _MOST_LOSSES else ""
        parts.append(f"worse on {', '.join(names[:_MOST_LOSSES])}{more}")
    if not finding.reaches_floor:
        parts.append("not shown to reach the floor")
    return "; ".join(parts)


def rounding_of(measure: Measure, margin: float = 0.0) -> Rounding:
    """One rounding for all that is said of a measure. It keeps each end of the interval on its side of the margin."""
    levels, ends = (measure.candidate_value, measure.baseline_value), (measure.low, measure.high)
    return Rounding.of(*levels, measure.delta, *ends, apart=[levels, *((end, margin) for end in ends)])


def _interval(measure: Measure, rounding: Rounding) -> str:
    return f"{rounding.signed(measure.low)} to {rounding.signed(measure.high)}"


def _bound(value: float, margin: float) -> str:
    return Rounding.of(value, apart=[(value, margin)]).signed(value)


def _differences(finding: Finding) -> Iterator[str]:
    primary, pairing = finding.primary, finding.pairing
    if not primary.n:
        yield f"No case has a {primary.measure!r} score for both this candidate and the baseline."
        return
    won, lost = (pairing.differences > 0).sum(), (pairing.differences < 0).sum()
    rounding = rounding_of(primary, finding.options.margin)
    grader = "the cases' own graders" if primary.measure == "case" else primary.measure
    yield (
        f"On {'corpus ' if pairing.grid.corpus else ''}{grader} it has "
        f"{rounding.plain(primary.candidate_value)} against the baseline's {rounding.plain(primary.baseline_value)}"
        f"{' (lower is better)' if pairing.grid.lower_is_better else ''}; "
        f"of {counted(primary.n, 'paired case')} it won {won:,} and lost {lost:,}."
    )
    if not isnan(primary.delta):
        corrected = f", corrected by the labels on {counted(pairing.evidence, 'case')},"
        yield (
            f"The difference{'' if pairing.human is None else corrected} is {rounding.signed(primary.delta)} "
            f"({100 * finding.options.confidence:g}% interval {_interval(primary, rounding)})."
        )
    for other in finding.other_graders:
        if other.shown:
            side = 1 if other.shown == "better" else -1
            ends = sorted([side * other.low, side * other.high])
            gap, least, most = map(rounding_of(other).plain, [side * other.delta, *ends])
            yield f"It is {other.shown} on {other.measure} by {gap} ({least} to {most})."


def _expenses(finding: Finding) -> Iterator[str]:
    if finding.untimed:
        yield (
            "Latency was to count, but no case has it on both sides, so it is not promotable. Batched and recorded "
            "outputs have none: run both without batches, or leave latency out."
        )
    for expense in finding.expenses:
        cost, levels = expense.measure == "cost", (expense.candidate_value, expense.baseline_value)
        ours, theirs = map(dollars, levels) if cost else (f"{seconds} s" for seconds in contrasted(*levels))
        if expense is finding.unfair_latency:
            yield (
                f"It took {ours} an output against {theirs}, but a warm "
                "cache or the time of asking could explain that. A race of the two times them side by side."
            )
            if finding.may_be_only_slower:
                yield "With nothing shown better, it is not promotable until then."
        elif expense.shown:
            share = f"{percent(abs(expense.delta) / expense.baseline_value)} " if expense.baseline_value else ""
            change = "less" if expense.shown == "better" else "more"
            yield f"It {'costs' if cost else 'takes'} {share}{change}: {ours} an output against {theirs}."


def _decision(finding: Finding) -> Iterator[str]:
    primary, options, name = finding.primary, finding.options, finding.name
    margin = f"the margin of {options.margin:+g}" if options.margin else "the margin of 0"
    if finding.too_few:
        kind = "pair" if finding.pairing.human is None else "labelled pair"
        yield f"A verdict needs at least {counted(options.min_cases, kind)}, and it has {finding.pairing.evidence:,}."
    elif primary.low > options.margin:
        yield f"The whole interval is above {margin}."
        if finding.only_cheaper:
            yield f"So it is {_ONLY_CHEAPER}: its scores are not shown to be better."
        if worse := [measure.measure for measure in finding.other_graders if measure.shown == "worse"]:
            yield f"Being worse on {' and '.join(worse)} rules out promotion."
        elif finding.verdict == REGRESSION:
            yield "With nothing shown better to make up for the expense, it is not promotable."
    elif primary.high < options.margin:
        yield f"The whole interval is below {margin}, so it is not promotable."
    else:
        yield f"The interval does not clear {margin}, so it is not promotable."
    if name in finding.context.dropped:
        yield f"The race dropped it, as {_DROPPED[finding.context.dropped[name]]}, so it cannot be promoted from here."
    if name in finding.context.barred:
        yield finding.context.barred[name]


def _losses(finding: Finding) -> Iterator[str]:
    for loss in finding.losses[:_MOST_LOSSES]:
        measure, rounding = loss.measure, rounding_of(loss.measure)
        yield (
            f"It is worse on {loss.slice}: {rounding.plain(measure.candidate_value)} against "
            f"{rounding.plain(measure.baseline_value)} on {counted(measure.n, 'case')} "
            f"({_interval(measure, rounding)})."
        )
    if rest := finding.losses[_MOST_LOSSES:]:
        columns = ", ".join(dict.fromkeys(repr(loss.slice.column) for loss in rest))
        yield f"It is worse on {counted(len(rest), 'more slice')} of {columns}; by(column) has their figures."
    if any(loss.blocks for loss in finding.losses):
        column = finding.losses[0].slice.column
        yield f"{column!r} is guarded, and the loss there is more than the margin allows, so it is not promotable."
    elif finding.losses and finding.promotable and not finding.losses[0].slice.guarded:
        yield f"To refuse such a loss, give guard={finding.losses[0].slice.column!r}."


def _floor(finding: Finding) -> Iterator[str]:
    if (floor := finding.options.floor) is not None:
        bound = "at most" if finding.pairing.grid.lower_is_better else "at least"
        level, _ = contrasted(finding.own_level, floor)
        shown = f"Its own score is shown to be {bound} {level}"
        if finding.reaches_floor:
            yield f"{shown}, which reaches the floor of {floor:g}."
        else:
            yield f"{shown}, which falls short of the floor of {floor:g}, so it is not promotable."


def _tries(finding: Finding) -> Iterator[str]:
    tries = finding.context.tries.get(finding.name)
    if tries and (tries.before or finding.pairing.luck < 1):
        others = counted(tries.before + tries.together - 1, "other time")
        yield f"Candidates have been tried on these cases {others}, and the interval allows for the luck in that."
        if finding.primary.low <= finding.options.margin < finding.primary.delta:
            yield "Confirm it on fresh cases, where the count of tries starts again."


def _missing(finding: Finding) -> Iterator[str]:
    primary, pairing, margin = finding.primary, finding.pairing, finding.options.margin
    if aside := pairing.grid.ungradable.sum():
        yield f"Nobody could be graded on {counted(aside, 'case')}, set aside here."
    ours, theirs = int(pairing.ours.missing.sum()), int(pairing.theirs.missing.sum())
    if ours or theirs:
        lacking = f"It is missing {counted(ours, 'score')} and the baseline {theirs:,}"
        at_worst = f"at their worst the interval starts at {_bound(finding.worst_low, margin)}"
        if not finding.too_few and (best_high := pairing.best_high(primary.low, primary.high)) < margin:
            at_best = f"at their best the interval ends at {_bound(best_high, margin)}"
            yield f"{lacking}, too few to overturn this: {at_best}."
        elif finding.too_few or not primary.low > margin:
            yield f"{lacking}; these count neither way, and could change the result."
        elif finding.worst_low > margin:
            yield f"{lacking}, too few to overturn this: {at_worst}."
        else:
            yield f"{lacking}, which could overturn this ({at_worst}), so it is not promotable until they are scored."
        for run, status in finding.context.unfinished.items():
            yield (
                f"Run {run} is still going." if status == RUNNING else f"Run {run} {status} before its end; resume it."
            )
    for other in finding.other_pairings:
        if unpaired := (~other.paired).sum():
            yield f"On {other.grid.name}, a missing score leaves {counted(unpaired, 'case')} uncompared."
    if finding.unchecked:
        graders = " and ".join(finding.unchecked)
        yield f"A loss on {graders} could hide there, so it is not promotable until they are scored."
    costs = [expense.n for expense in finding.expenses if expense.measure == "cost"]
    if costs and costs[0] < primary.n:
        yield f"Both costs are known for only {counted(costs[0], 'case')}."


def _next_step(finding: Finding) -> Iterator[str]:
    """How many more cases would settle an open question, if the difference stays as it is."""
    primary, pairing, margin, band = finding.primary, finding.pairing, finding.options.margin, finding.band
    undecided = finding.verdict == INDICATIVE
    open_question = undecided or (primary.low <= margin <= primary.high and finding.verdict != REGRESSION)
    if not open_question or finding.name in finding.context.dropped or finding.name in finding.context.barred:
        return
    if 2 * primary.n < len(pairing.cases):
        side = "the baseline" if pairing.theirs.missing.sum() > pairing.ours.missing.sum() else "this candidate"
        yield f"Most cases lack a score for {side}. Get those scores before adding cases."
        return
    goals = {"give a verdict": 0.0}
    if pairing.difference.units > 1:
        pilot, tail = pairing.pilot, pairing.tail
        if (tries := finding.context.tries.get(finding.name)) and primary.delta > margin:
            tail = tail_of(finding.options.confidence) * Tries(tries.before + tries.together).share  # it is one more
        side = "clears" if primary.delta > margin else "falls short of"
        goals = {f"probably show that it {side} the margin": pilot.cases_to_tell(margin, tail)}
        if undecided and margin >= 0 and abs(primary.delta) < band:
            goals["probably show a tie"] = max(pilot.cases_to_tell(end, pairing.tail) for end in (-band, band))
    goal = min(goals, key=goals.__getitem__)
    if goals[goal] == inf:
        if undecided:
            yield "The difference lies on the margin itself, where more cases are unlikely to settle it."
        return
    more = max(goals[goal], finding.options.min_cases) - pairing.evidence
    if more <= 0:
        return
    step = 10 ** max(len(str(int(more))) - 2, 0)
    more = ceil(more / step) * step
    cost = more * finding.dollars_per_case
    price = f" ({dollars(cost)})" if pairing.human is None and isfinite(cost) and cost else ""
    kind = "more case" if pairing.human is None else "more labelled case"
    fresh = " from new clusters" if pairing.difference.clustered else ""
    yield f"About {counted(more, kind)}{fresh}{price} would {goal}."
    if (
        primary.delta > margin
        and not fresh
        and pairing.difference.error(margin) > 1.25 * pairing.difference.standard_error
    ):
        yield f"The differences vary little, but {pairing.evidence:,} cases cannot rule out a rare total failure."


def _limits(finding: Finding) -> Iterator[str]:
    pairing, context, grid = finding.pairing, finding.context, finding.pairing.grid
    if pairing.copies is not None and pairing.human is None and pairing.evidence < finding.primary.n:
        yield f"Duplicates are one piece of evidence, which leaves {counted(pairing.evidence, 'distinct case')}."
    if pairing.difference.clustered and pairing.clusters is not None:
        count = len(np.unique(pairing.clusters[pairing.paired]))
        yield (
            f"The cases come from {count:,} clusters; a failure of whole clusters rarer than about "
            f"{min(3, count)} in {count:,} could have been missed."
        )
    elif documents := finding.few_documents:
        covered = "this one document" if documents == 1 else f"these {documents} documents"
        yield f"The verdict covers {covered} only."
    if grid.assumed and not grid.corpus:
        yield f"The score range was assumed to be {grid.bounds[0]:g} to {grid.bounds[1]:g}."
    if grid.name in context.judges and grid.human is None:
        yield "This rests on a judge that has not been measured against people; labels= corrects for its bias."
