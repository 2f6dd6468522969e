"""Differences in a corpus metric such as BLEU, which is a function of summed counts and not a mean."""

from collections.abc import Callable
from math import inf

import numpy as np

from evalkit.stats.difference import NOTHING, Codes, Difference, Floats, effective_count, jackknife_error, numbered

CorpusScore = Callable[[Floats], Floats]
"""Turns counts of shape (..., k) into scores of shape (...)."""


def corpus_difference(
    candidate: Floats, baseline: Floats, score: CorpusScore, weights: Floats, clusters: Codes | None = None
) -> Difference:
    """From each side's counts, one row a segment. The error comes from leaving out one segment or cluster at a time."""
    if not len(candidate):
        return NOTHING
    sizes = weights / weights.mean()
    counts = np.stack([candidate, baseline], axis=1) * sizes[:, None, None]
    if (clusters := numbered(clusters)) is not None:
        segments, counts = counts, np.zeros((clusters.max() + 1, *counts.shape[1:]))
        np.add.at(counts, clusters, segments)
        sizes = np.bincount(clusters, sizes).astype(float)
    totals = counts.sum(axis=0)
    ours, theirs = score(totals)
    left_out = score(totals - counts)
    return Difference(
        delta=float(ours - theirs),
        standard_error=jackknife_error(left_out[:, 0] - left_out[:, 1]) if len(sizes) > 1 else inf,
        units=effective_count(sizes),
        clustered=clusters is not None,
    )
