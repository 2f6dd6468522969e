"""Groups of related cases, numbered for the gate."""

from collections.abc import Hashable, Iterable

import numpy as np

from evalkit.stats.difference import Codes

FEWEST_DOCUMENTS = 10


def clusters_of(documents: Iterable[Hashable | None], *, fewest: int = FEWEST_DOCUMENTS) -> Codes | None:
    """Each case's cluster, or None with too few of them. A case with no document is a cluster of its own."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([-1 if name is None else numbers.setdefault(name, len(numbers)) for name in documents])
    return np.where(codes < 0, len(numbers) + np.arange(len(codes)), codes) if len(numbers) >= fewest else None
