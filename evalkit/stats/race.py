"""The rule of a race: whom to ask next, and when a winner is known. It sends nothing.

The error bound rests on one thing. Every candidate takes a prefix of one shuffled order, and a challenger wins only by
crossing its own boundary at a planned look. The rest only chooses whom to ask, and may be wrong at no risk to it.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log, sqrt
from statistics import NormalDist

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import ndtr

from evalkit.stats.difference import Codes, Difference, Floats, Tries, tail_of
from evalkit.stats.gate import CorpusScore, corpus_difference, gate
from evalkit.stats.means import CaseMeans, Range, average_repeats, gains, interval_at_worst, range_of

OPENING = 20
FIRST_LOOK = 40
SHORTEST_STEP = 20
FUTILE = -2.33
"""Give up on a challenger that would have under a 1% chance to win even if it were as good as the race can detect."""
NEAR_TIE = 0.005
"""A rival matters only if it could beat the leader by this share of the range."""
EARLY_DOUBT, LATE_DOUBT = 2.35, 1.75
"""A rival waits while it is this many standard errors short of that. Doubt is cheap to settle on few cases."""
FADE = 200
"""The number of cases at which the doubt allowed is halfway between the two."""
CROWDING = 0.1
"""The doubt allowed falls by this times the log of the number of challengers: in a crowd, another is about as good."""
PRIOR = 4
"""Cases of ordinary disagreement that are added to those seen, so that a short run of agreement settles nothing."""
SIDE_BY_SIDE = 0.25
"""The share of the rivals that advance at once. One at a time would save a few calls, and take far longer."""


@dataclass(eq=False)
class Field:
    """What a race has seen. Row 0 is the baseline, cases come in the race's order, and NaN is a missing value."""

    scores: Floats
    """By row, case and repeat."""
    weights: Floats
    """0 for a case that nobody can be graded on."""
    clusters: Codes | None = None
    copies: Codes | None = None
    counts: Floats | None = None
    """For a corpus metric: by row, case and count, averaged over repeats."""
    costs: Floats | None = None
    """Like `scores`. With these, the race is for the cheapest challenger that clears the margin, not the best."""


class Race:
    """Until it is `over`: score each row of the field on its first `given[row]` cases, then call `look`.

    A look depends only on `given` and the field, so a race resumes from `given`, whatever rule chose that.
    """

    def __init__(
        self,
        field: Field,
        *,
        given: Sequence[int] | None = None,
        margin: float = 0.0,
        score_range: Range | None = None,
        lower_is_better: bool = False,
        confidence: float = 0.95,
        min_cases: int = 30,
        earlier_tries: int = 0,
        corpus: CorpusScore | None = None,
    ) -> None:
        rows, self._cases, _ = field.scores.shape
        self._field, self._looks = field, look_sizes(self._cases)
        self.given = list(given or [OPENING if len(self._looks) > 1 else self._cases] * rows)
        self.over = False
        self.winner: int | None = None
        self.dropped: dict[int, str] = {}
        """Once it is over, why each challenger was left behind: "futile", "trailing", "dearer" or "unpriced"."""
        self._tails = look_tails(self._looks, tail_of(confidence) * Tries(earlier_tries, rows - 1).share)
        self._margin, self._range, self._min_cases, self._corpus = margin, score_range, min_cases, corpus
        self._sign = -1 if lower_is_better else 1
        self._ends: Range = (0.0, 1.0)
        """The worst and the best score."""
        self._futile: dict[tuple[int, int], bool] = {}

    @property
    def boundaries(self) -> dict[int, float]:
        """For each challenger, the tail at which the race's comparison must test it."""
        return {row: self._tail(row) for row in range(1, len(self.given))}

    def look(self, ended: Collection[int] = ()) -> None:
        """Ends the race, or gives some rows more cases. The `ended` rows can answer no more."""
        low, high = range_of(self._field.scores[:, : max(self.given)], self._range)
        self._ends = (low, high) if self._sign > 0 else (high, low)
        challengers = [row for row in range(1, len(self.given)) if row not in ended]
        standings = _Standings(self._field, self.given, self._ends)
        out = {row: "futile" for row in challengers if self._is_futile(row)}
        if self._field.costs is None:
            leader, rivals = standings.best(challengers, out)
            behind = "trailing"
        else:
            out |= standings.no_saving(challengers)
            leader, rivals = standings.cheapest([row for row in challengers if row not in out]), []
            behind = "dearer"

        asked = set(rivals[: ceil(SIDE_BY_SIDE * len(rivals))])
        if leader is not None:
            if any(self.given[row] == self.given[leader] for row in asked):
                asked.add(leader)
            if not self._wins(leader):
                if self.given[0] < self.given[leader]:
                    asked.add(0)
                elif not rivals:
                    asked |= {row for row in (0, leader) if self.given[row] == self.given[leader]}
        for row in asked:
            self.given[row] = self._looks[bisect_left(self._looks, self.given[row] + 1)]
        if not asked:
            self.over, self.winner = True, leader
            # One that went the whole way beside the winner has been tested in full, and may be promoted in its place.
            finished = [row for row in challengers if leader and self._paired(row) == self._cases]
            self.dropped = {row: out.get(row, behind) for row in self.boundaries if row not in (leader, *finished)}

    def _paired(self, row: int) -> int:
        return min(self.given[row], self.given[0])

    def _tail(self, row: int) -> float:
        return self._tails[bisect_left(self._looks, self._paired(row))]

    def _is_futile(self, row: int) -> bool:
        size = self._paired(row)
        if size == self._cases:
            return not self._wins(row)
        if (row, size) not in self._futile:
            done = size / self._cases
            hopeless = -NormalDist().inv_cdf(self._tails[-1]) * sqrt(done) + FUTILE * sqrt(1 - done)
            self._futile[row, size] = size >= FIRST_LOOK and self._test(row).difference.t(self._margin) < hopeless
        return self._futile[row, size]

    def _wins(self, row: int) -> bool:
        if self._paired(row) not in self._looks:
            return False
        test, tail = self._test(row), self._tail(row)
        if test.evidence < self._min_cases or not test.difference.clears(self._margin, tail):
            return False
        if not (test.ours.missing.any() or test.theirs.missing.any()):
            return True
        worst_low, _ = interval_at_worst(
            test.difference.interval(tail),
            test.ours,
            test.theirs,
            ends=self._ends,
            weights=self._field.weights[test.cases],
            clusters=_at(self._field.clusters, test.cases),
            tail=tail,
            plain=self._corpus is None,
            exact=False,
            copies=_at(self._field.copies, test.cases),
        )
        return worst_low > self._margin

    def _test(self, row: int) -> _Test:
        field, (worst, best) = self._field, self._ends
        cases = np.flatnonzero(field.weights[: self._paired(row)])
        ours, theirs = (average_repeats(field.scores[side, cases], cases.shape) for side in (row, 0))
        gained = gains(ours.means, theirs.means, self._ends)
        both = ~np.isnan(gained)
        paired = cases[both]
        weights, clusters, copies = field.weights[paired], _at(field.clusters, paired), _at(field.copies, paired)
        if self._corpus is None or field.counts is None:
            difference = gate(gained[both], abs(best - worst), weights, clusters, copies)
        else:
            counts = field.counts[[row, 0]][:, paired]
            difference = corpus_difference(counts, self._corpus, self._ends, weights, clusters, copies)
        return _Test(cases, ours, theirs, difference, len(paired if copies is None else np.unique(copies)))


@dataclass(frozen=True, eq=False)
class _Test:
    """A challenger against the baseline, on the cases that both have been given."""

    cases: Codes
    ours: CaseMeans
    theirs: CaseMeans
    difference: Difference
    evidence: int
    """The distinct cases on which both have a score."""


class _Standings:
    """How the challengers stand against each other."""

    def __init__(self, field: Field, given: Sequence[int], ends: Range) -> None:
        self._field, self._given = field, given
        worst, best = ends
        # From 0 to 1. Missing scores count against a challenger here, as they will when it is up for promotion.
        self._scores = np.nan_to_num((field.scores[:, : max(given)] - worst) / (best - worst)).mean(axis=2)
        opening = self._scores[:, :OPENING]
        self._spread = sqrt(opening.var() + 1 / opening.size)

    def best(self, challengers: Sequence[int], futile: Collection[int]) -> tuple[int | None, list[int]]:
        """The leader, and the rivals that could still overtake it, likeliest first."""
        if not challengers:
            return None, []
        leader = self._furthest(challengers)
        hopeful = [row for row in challengers if row not in futile]
        if leader in futile:  # whoever cannot beat it cannot win either
            hopeful = self._rivals(leader, hopeful)
            if not hopeful:
                return None, []
            leader = self._furthest(hopeful)
        return leader, self._rivals(leader, hopeful)

    def cheapest(self, rows: Sequence[int]) -> int | None:
        """Of those that cost the same, such as free ones, the one with the best score."""
        return min(rows, key=lambda row: (round(self._cost_share(row), 9), -self._mean(row)), default=None)

    def no_saving(self, rows: Sequence[int]) -> dict[int, str]:
        shares = {row: self._cost_share(row) for row in rows}
        return {row: "unpriced" if np.isnan(share) else "dearer" for row, share in shares.items() if not share < 1}

    def _cost_share(self, row: int) -> float:
        """Of the baseline's cost on the same cases, since long cases cost everyone more."""
        assert self._field.costs is not None
        ours, theirs = self._field.costs[[row, 0], : min(self._given[row], self._given[0])]
        known = ~np.isnan(ours + theirs)
        return float(ours[known].sum() / theirs[known].sum()) if theirs[known].any() else np.nan

    def _furthest(self, rows: Sequence[int]) -> int:
        """The best of those that have had the most cases."""
        most = max(self._given[row] for row in rows)
        return max((row for row in rows if self._given[row] == most), key=self._mean)

    def _mean(self, row: int) -> float:
        weights = self._field.weights[: self._given[row]]
        return float(weights @ self._scores[row, : len(weights)] / weights.sum()) if weights.any() else 0.0

    def _rivals(self, leader: int, rows: Sequence[int]) -> list[int]:
        level = self._mean(leader)
        threats = {row: self._threat(row, leader, level) for row in rows if row != leader}
        return sorted((row for row, threat in threats.items() if threat > 0), key=lambda row: -threats[row])

    def _threat(self, row: int, leader: int, level: float) -> float:
        """By how many standard errors a row is within reach of beating the leader, whose mean is `level`."""
        size, cases = self._given[row], len(self._field.weights)
        weights = self._field.weights[:size]
        if size == cases:
            return 0.0
        if not weights.any():
            return EARLY_DOUBT
        shares = weights / weights.sum()
        ours, theirs = self._scores[row, :size], self._scores[leader, :size]
        our_mean, their_mean = shares @ ours, shares @ theirs
        ours, theirs = ours - our_mean, theirs - their_mean
        # The leader's later cases show how lucky it was on these, and the row shared `slope` of that luck.
        prior = PRIOR * self._spread**2 / size
        slope = min(max((shares @ (ours * theirs) + prior / 2) / (shares @ theirs**2 + prior), 0.0), 1.0)
        gap = our_mean - slope * (their_mean - level) - level
        seen = size / self._given[leader]
        own, shared = self._variance(shares * (ours - slope * theirs)), self._variance(shares * (ours - theirs))
        variance = (1 - seen) * own + (seen - size / cases) * shared + (1 - size / cases) * prior / size
        doubt = LATE_DOUBT + (EARLY_DOUBT - LATE_DOUBT) * FADE / (FADE + size)
        doubt -= CROWDING * log(len(self._given) - 1)
        reach = (gap - min(NEAR_TIE, self._spread / 60)) / sqrt(variance)
        return round(float(reach + doubt), 9)  # or rounding errors would order equal rivals

    def _variance(self, parts: Floats) -> float:
        """Of the sum of the first cases' `parts`. Those of one cluster, or else duplicates, move together."""
        groups = self._field.copies if self._field.clusters is None else self._field.clusters
        totals = parts if groups is None else np.bincount(groups[: len(parts)], parts)
        return float(totals @ totals)


def _at(codes: Codes | None, cases: Codes) -> Codes | None:
    return None if codes is None else codes[cases]


def look_sizes(cases: int) -> tuple[int, ...]:
    """The number of cases behind each look. Steps grow with the race, so a large one needs few looks."""
    sizes, size = [], FIRST_LOOK
    while size + (step := max(SHORTEST_STEP, size // 20)) // 2 <= cases:
        sizes.append(size)
        size += step
    return (*sizes, cases)


@lru_cache(maxsize=32)
def look_tails(sizes: tuple[int, ...], total: float) -> tuple[float, ...]:
    """The tail to test at on each look, so that `total` is spent evenly over the cases (Lan and DeMets, 1983)."""

    def overspend(boundary: float, centres: Floats, mass: Floats, spread: float, allowed: float) -> float:
        return float(mass @ ndtr((centres - boundary) / spread)) - allowed

    # `mass` is the chance that the statistic stands at each of `points` and has not crossed a boundary yet.
    points, mass = np.zeros(1), np.ones(1)
    tails = []
    for before, size in zip((0, *sizes), sizes, strict=False):
        centres, spread = points * sqrt(before / size), sqrt(1 - before / size)
        boundary = brentq(overspend, -6, 12, args=(centres, mass, spread, total * (size - before) / sizes[-1]))
        tails.append(float(ndtr(-boundary)))
        edges = np.linspace(-6, boundary, 301)
        points = (edges[1:] + edges[:-1]) / 2
        density = np.exp(-(((points[:, None] - centres) / spread) ** 2) / 2) @ mass / (spread * sqrt(2 * np.pi))
        mass = density * (edges[1] - edges[0])
    return tuple(tails)
