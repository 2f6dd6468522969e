"""A challenger against the baseline, case by case, on one measure."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np
import pandas as pd

from evalkit.comparison.options import Options
from evalkit.comparison.score_grid import ResultsTable, ScoreGrid, numbers
from evalkit.core.status import NOT_RUN, REQUEST_ERROR
from evalkit.stats.corrected import corrected_difference
from evalkit.stats.difference import NOTHING, Codes, Difference, Floats, Mask, merged, plain_mean, tail_of
from evalkit.stats.gate import bounded_mean, conclude, corpus_difference, gate, pseudo_values
from evalkit.stats.means import CaseMeans, Range, gains, interval_at_worst
from evalkit.stats.power import Pilot

SMALLEST_SAVING = 0.1
"""A difference in cost or latency counts from this share of the baseline's."""


@dataclass(frozen=True)
class Measure:
    """`delta`, `low` and `high` are signed so that positive is better; the two levels are as measured."""

    measure: str
    n: int
    baseline_value: float
    candidate_value: float
    delta: float
    low: float
    high: float
    p_value: float
    shown: str
    """The word better or worse, or blank when neither is shown."""


@dataclass(frozen=True, eq=False)
class Pairing:
    """`cases` are the positions of the cases that count, scored or not. `tail` is this test's share of the error."""

    grid: ScoreGrid
    candidate: int
    baseline: int
    cases: Codes
    weights: Floats
    clusters: Codes | None
    tail: float
    sequential: bool
    copies: Codes | None
    """Equal for cases that are duplicates."""
    luck: float = 1.0
    """What earlier tries leave of `tail` for showing a gain. They make a loss no harder to show."""

    @property
    def gain_tail(self) -> float:
        return self.tail * self.luck

    def within(self, chosen: Codes, tests: int) -> Pairing:
        """On some positions of `cases`, as one of several tests. Inside a single cluster, cases stand alone."""
        clusters = None if self.clusters is None or np.ptp(self.clusters[chosen]) == 0 else self.clusters[chosen]
        cases, weights = self.cases[chosen], self.weights[chosen]
        copies = _part(self.copies, chosen)
        return replace(self, cases=cases, weights=weights, clusters=clusters, copies=copies, tail=self.tail / tests)

    @cached_property
    def ours(self) -> CaseMeans:
        return self.grid.repeats.of(self.candidate, self.cases)

    @cached_property
    def theirs(self) -> CaseMeans:
        return self.grid.repeats.of(self.baseline, self.cases)

    @cached_property
    def differences(self) -> Floats:
        """Positive where the candidate did better, and NaN where either has no score."""
        return gains(self.ours.means, self.theirs.means, self.grid.ends)

    @cached_property
    def paired(self) -> Mask:
        return ~np.isnan(self.differences)

    @cached_property
    def human(self) -> Floats | None:
        """People's differences on the paired cases, NaN where either output has no label."""
        if self.grid.human is None:
            return None
        labels = self.grid.human[:, self.cases[self.paired]]
        return gains(labels[self.candidate], labels[self.baseline], self.grid.ends)

    @property
    def evidence(self) -> int:
        """The distinct pairs that the interval rests on."""
        pairs = (self.cases if self.copies is None else self.copies)[self.paired]
        return len(np.unique(pairs if self.human is None else pairs[~np.isnan(self.human)]))

    @cached_property
    def difference(self) -> Difference:
        grid, weights = self.grid, self.weights[self.paired]
        clusters, copies = _part(self.clusters, self.paired), _part(self.copies, self.paired)
        if not self.paired.any():
            return NOTHING
        if self.human is not None:
            return corrected_difference(self.differences[self.paired], self.human, grid.span, weights, clusters, copies)
        if grid.corpus is not None:
            counts = np.stack([self._counts(self.candidate), self._counts(self.baseline)])
            return corpus_difference(counts, grid.corpus, grid.ends, weights, clusters, copies)
        return gate(self.differences[self.paired], grid.span, weights, clusters, copies)

    @property
    def pilot(self) -> Pilot:
        return Pilot(self.difference, self.evidence)

    def measure(self, confidence: float) -> Measure:
        low, high, p_value = conclude(self.difference, self.tail, exact=not self.sequential)
        if self.luck < 1:
            low, _, _ = conclude(self.difference, self.gain_tail, exact=not self.sequential)
        levels = self._level(self.baseline), self._level(self.candidate)
        adjusted = _adjusted(p_value, self.gain_tail if self.difference.delta > 0 else self.tail, confidence)
        n, delta = int(self.paired.sum()), self.difference.delta
        return Measure(self.grid.name, n, *levels, delta, low, high, adjusted, _shown(low, high))

    def at_worst(self, low: float, high: float) -> Range:
        """The interval if each missing score were the worst for the candidate and the best for the baseline."""
        return interval_at_worst(
            (low, high),
            self.ours,
            self.theirs,
            ends=self.grid.ends,
            weights=self.weights,
            clusters=self.clusters,
            copies=self.copies,
            tail=self.gain_tail,
            plain=self.grid.corpus is None and self.grid.human is None,
            exact=not self.sequential,
        )

    def best_high(self, low: float, high: float) -> float:
        """The reverse: what `high` becomes when every missing score favours the candidate."""
        swapped = replace(self, candidate=self.baseline, baseline=self.candidate, luck=1.0)
        swapped_low, _ = swapped.at_worst(-high, -low)
        return -swapped_low

    def own_level(self) -> float:
        """The score that the candidate is shown to reach, with its missing scores at their worst."""
        grid, (worst, _) = self.grid, self.grid.ends
        counted, lacking = np.ones(len(self.cases), dtype=bool), 0.0
        if grid.human is None and grid.corpus is None:
            values = self.ours.filled(worst)
        else:
            counted = ~np.isnan(self.ours.means if grid.human is None else grid.human[self.candidate, self.cases])
            if not counted.any():
                return worst
            lacking = float(np.average(self.ours.missing > 0, weights=self.weights))
            if grid.human is not None:
                values = grid.human[self.candidate, self.cases[counted]]
            else:
                assert grid.corpus is not None and grid.counts is not None
                counts = grid.counts[self.candidate, self.cases[counted]]
                values = pseudo_values(counts, grid.corpus, self.weights[counted])
        groups = _part(self.clusters, counted), _part(self.copies, counted)
        values, weights, clusters = merged(values, self.weights[counted], *groups)
        low, high = bounded_mean(values, grid.bounds, weights, clusters).interval(self.gain_tail)
        return (1 - lacking) * (high if grid.lower_is_better else low) + lacking * worst

    def _counts(self, side: int) -> Floats:
        assert self.grid.counts is not None
        return np.asarray(self.grid.counts[side, self.cases[self.paired]])

    def _level(self, side: int) -> float:
        if not self.paired.any():
            return nan
        weights = self.weights[self.paired]
        if self.grid.corpus is not None:
            return float(self.grid.corpus(weights @ self._counts(side) / weights.mean()))
        return float(np.average(self.grid.scores[side, self.cases[self.paired]], weights=weights))


def _part(codes: Codes | None, chosen: Codes | Mask) -> Codes | None:
    return None if codes is None else codes[chosen]


def read_expense(results: ResultsTable, column: str) -> Floats:
    """The mean cost or latency of an output, by candidate and case. Failing to answer is not a saving."""
    values = numbers(results.frame, column)
    if column == "cost" and "list_cost" in results.frame:  # a batch's discount is not the candidate's doing
        listed = numbers(results.frame, "list_cost")
        values = np.where(np.isnan(listed), values, listed)
    known = np.flatnonzero(~np.isnan(values) & ~results.has_status(NOT_RUN, REQUEST_ERROR))
    return results.average(known[~pd.Index(results.output[known]).duplicated()], values).means


def expense_measure(
    name: str, ours: Floats, theirs: Floats, clusters: Codes | None, copies: Codes | None, tail: float, options: Options
) -> Measure | None:
    """Costs have no range to guard against, so this is a paired t test. None when no case has both costs."""
    paired = ~np.isnan(ours - theirs)
    if not paired.any():
        return None
    n, before, after = int(paired.sum()), float(theirs[paired].mean()), float(ours[paired].mean())
    saving = plain_mean(*merged((theirs - ours)[paired], None, _part(clusters, paired), _part(copies, paired)))
    low, high, p_value = conclude(saving, tail)
    counts = n >= options.min_cases and abs(saving.delta) >= SMALLEST_SAVING * before * (1 - 1e-9)
    adjusted = _adjusted(p_value, tail, options.confidence)
    return Measure(name, n, before, after, saving.delta, low, high, adjusted, _shown(low, high) if counts else "")


def _adjusted(p_value: float, tail: float, confidence: float) -> float:
    """Scaled so that it is below 1 - confidence just when the interval leaves out zero."""
    return min(p_value * (tail_of(confidence) / tail), 1.0)


def _shown(low: float, high: float) -> str:
    return "better" if low > 0 else "worse" if high < 0 else ""
