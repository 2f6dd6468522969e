"""Differences in a corpus metric such as BLEU, which is a function of summed counts and not a mean."""

from collections.abc import Callable, Sequence

import numpy as np

from evalkit.stats.difference import NOTHING, Codes, Difference, Floats
from evalkit.stats.gate import gate

CorpusScore = Callable[[Floats], Floats]
"""Turns counts of shape (..., k) into scores of shape (...)."""


def corpus_difference(
    counts: Floats, score: CorpusScore, ends: Sequence[float], weights: Floats, clusters: Codes | None = None
) -> Difference:
    """The gate on each segment's jackknife pseudo-value: what it adds to the difference between the corpus scores.

    `counts[side, segment, k]` has the candidate first, then the baseline. `ends` are the worst and the best score.
    """
    if not (n := counts.shape[1]):
        return NOTHING
    worst, best = ends
    weights = weights / weights.mean()
    lengths = counts.sum(axis=(0, 2))
    counts = counts * weights[:, None]
    totals = counts.sum(axis=1)
    levels = score(totals)
    values = np.full(n, levels[0] - levels[1])
    if n > 1:
        left_out = np.subtract(*score(totals[:, None] - counts))
        values += (n - 1) * (left_out.mean() - left_out) / weights
    # A segment that fails outright forfeits about the corpus score times its relative length, not the whole range.
    stretch = float(np.mean(lengths**2) / lengths.mean() ** 2) if lengths.any() else 1.0
    span = max(*stretch * np.abs(levels - worst), abs(best - worst) / 4)
    return gate(np.sign(best - worst) * values, float(span), weights, clusters)
