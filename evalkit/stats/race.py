"""The rule of a race: when to look, whom to drop, and when a winner is known. It holds no scores and sends nothing."""

from functools import lru_cache
from math import sqrt
from statistics import NormalDist

import numpy as np

from evalkit.stats.difference import Codes, Floats, tail_of
from evalkit.stats.gate import gate
from evalkit.stats.means import Range, range_of

FIRST_LOOK = 40
SHORTEST_STEP = 20
FUTILE = -2.33
"""Drop a challenger that would have under a 1% chance to win even if it were as good as the race can detect."""
TRAILING = 2.3
"""Drop a challenger this many standard errors behind the leader."""


class Race:
    """Challengers are numbered from 1, as rows of the scores; row 0 is the baseline.

    Until it is `over`: score the baseline and those `alive` on the first `next_look` cases, then call `look`. The same
    scores give the same decisions, so a race resumes by going through its looks again.
    """

    def __init__(
        self,
        cases: int,
        challengers: int,
        *,
        margin: float = 0.0,
        score_range: Range | None = None,
        lower_is_better: bool = False,
        confidence: float = 0.95,
        min_cases: int = 30,
    ) -> None:
        self.looks = look_sizes(cases)
        self.alive = list(range(1, challengers + 1))
        self.dropped: dict[int, str] = {}
        """Why each dropped challenger went: "futile" or "trailing"."""
        self.winner: int | None = None
        self.over = False
        self._tails = look_tails(self.looks, tail_of(confidence, challengers))
        self.boundaries = dict.fromkeys(self.alive, self._tails[0])
        """For each challenger, the tail of its latest look, at which the race's comparison must test it."""
        self._margin, self._range, self._min_cases = margin, score_range, min_cases
        self._sign = -1 if lower_is_better else 1
        self._taken = 0

    @property
    def next_look(self) -> int:
        return self.looks[self._taken]

    def look(self, scores: Floats, weights: Floats | None = None, clusters: Codes | None = None) -> None:
        """Decide on `scores[candidate, case]` or `scores[candidate, case, repeat]`, with NaN where there is none.

        Cases come in the race's order, and those past `next_look` are ignored. A case that nobody can be graded on
        takes a weight of 0.
        """
        size, tail = self.next_look, self._tails[self._taken]
        self._taken += 1
        self.boundaries.update(dict.fromkeys(self.alive, tail))
        scores = np.atleast_3d(scores)[:, :size]
        worst, best = sorted(self._sign * end for end in range_of(scores, self._range))
        kept = slice(size) if weights is None else np.flatnonzero(weights[:size])
        weights = None if weights is None else weights[kept]
        clusters = None if clusters is None else clusters[kept]
        rows = {row: self._sign * scores[row, kept] for row in (0, *self.alive)}
        seen = {row: _mean_of_known(repeats) for row, repeats in rows.items()}
        gates = {row: gate(seen[row] - seen[0], best - worst, weights, clusters) for row in self.alive}

        if size < self.looks[-1]:
            done, last = size / self.looks[-1], -NormalDist().inv_cdf(self._tails[-1])
            floor = last * sqrt(done) + FUTILE * sqrt(1 - done)
            self._drop([row for row in self.alive if gates[row].t(self._margin) < floor], "futile")
        # Missing scores count against a challenger from here on, as they will when it is up for promotion.
        floors = {row: _filled(rows[row], worst) for row in self.alive}
        ranked = sorted(self.alive, key=lambda row: -(floors[row] if weights is None else weights * floors[row]).sum())
        if size < self.looks[-1]:
            leads = {row: _lead(floors[ranked[0]] - floors[row], weights, clusters) for row in ranked[1:]}
            self._drop([row for row, lead in leads.items() if lead > TRAILING], "trailing")

        def wins(row: int) -> bool:
            return (
                gates[row].clears(self._margin, tail)
                and np.count_nonzero(~np.isnan(seen[row] - seen[0])) >= self._min_cases
                and gate(floors[row] - _filled(rows[0], best), best - worst, weights, clusters).clears(
                    self._margin, tail
                )
            )

        if size == self.looks[-1] or len(self.alive) == 1:
            self.winner = next((row for row in ranked if row in self.alive and wins(row)), None)
        self.over = self.winner is not None or not self.alive or size == self.looks[-1]

    def _drop(self, rows: list[int], why: str) -> None:
        self.dropped.update(dict.fromkeys(rows, why))
        self.alive = [row for row in self.alive if row not in rows]


def _mean_of_known(repeats: Floats) -> Floats:
    if repeats.shape[1] == 1:
        return repeats[:, 0]
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(repeats, axis=1) / (~np.isnan(repeats)).sum(axis=1))


def _filled(repeats: Floats, value: float) -> Floats:
    return _mean_of_known(np.where(np.isnan(repeats), value, repeats))


def _lead(differences: Floats, weights: Floats | None, clusters: Codes | None) -> float:
    weighted = differences if weights is None else weights * differences
    totals = weighted if clusters is None else np.bincount(clusters, weighted).astype(float)
    return float(totals.sum() / sqrt(totals @ totals)) if totals.any() else 0.0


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
    from scipy.optimize import brentq
    from scipy.special import ndtr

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
