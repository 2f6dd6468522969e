"""The counts behind BLEU and chrF, and their scores, for many segments at once.

sacreBLEU counts in Python, a segment at a time. These give the same numbers from a few array operations.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Group = Sequence[Sequence[str]]
"""An output and then its references: all strings of characters, or all lists of words."""

BLEU_ORDER = 4
CHRF_ORDER = 6


def _symbols(texts: Group) -> Integers:
    if isinstance(texts[0], str):
        return np.frombuffer("".join(map(str, texts)).encode("utf-32-le"), np.uint32).astype(np.int64)
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(word, len(numbers)) for word in chain(*texts)], dtype=np.int64)


def matches(groups: Sequence[Group], order: int) -> Integers:
    """By group and n: the output's n-grams that a reference has too, each no more often than one reference has it."""
    texts, sizes = list(chain(*groups)), list(map(len, groups))
    symbols, lengths = _symbols(texts), list(map(len, texts))
    alphabet, width = symbols.max(initial=0) + 1, max(sizes)
    side = np.repeat([at for size in sizes for at in range(size)], lengths)
    end = np.repeat(np.cumsum(lengths), lengths)
    # An n-gram is numbered by its (n-1)-gram and last symbol. The empty one is numbered by its group.
    starts, owner = np.arange(len(symbols)), np.arange(len(groups))
    gram = np.repeat(np.repeat(owner, sizes), lengths)
    found = np.zeros((len(groups), order), dtype=np.int64)
    for n in range(order):
        distinct, gram = np.unique(gram * alphabet + symbols[starts + n], return_inverse=True)
        counts = np.bincount(side[starts] * len(distinct) + gram, minlength=width * len(distinct)).reshape(width, -1)
        shared, owner = np.minimum(counts[0], counts[1:].max(axis=0)), owner[distinct // alphabet]
        found[:, n] = np.bincount(owner, shared, minlength=len(groups))
        can_grow = (shared[gram] > 0) & (starts + n + 1 < end[starts])
        starts, gram = starts[can_grow], gram[can_grow]
    return found


def _totals(groups: Sequence[Group], side: int, order: int) -> Integers:
    lengths: Integers = np.array([[len(group[side])] for group in groups])
    return (lengths - np.arange(order)).clip(0)


def bleu_counts(groups: Sequence[Group]) -> Integers:
    """The output's length, the nearest reference length, then the matches and the totals for each n."""
    lengths = [
        (len(output), min((abs(len(reference) - len(output)), len(reference)) for reference in references)[1])
        for output, *references in groups
    ]
    return np.hstack([np.array(lengths), matches(groups, BLEU_ORDER), _totals(groups, 0, BLEU_ORDER)])


def chrf_counts(pairs: Sequence[Group], order: int) -> Integers:
    """For each n in turn: the output's n-grams, the reference's, and their matches."""
    given, wanted = _totals(pairs, 0, order), _totals(pairs, 1, order)
    return np.stack([given * (wanted > 0), wanted, matches(pairs, order)], axis=-1).reshape(len(pairs), -1)


def _ratio(part: Floats, whole: NDArray[Any]) -> Floats:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), 0.0)


def bleu(counts: Floats, *, sentence: bool = False) -> Floats:
    """With exponential smoothing. A `sentence` too short for an n is scored on the lower ones."""
    given, wanted, matched, total = counts[..., 0], counts[..., 1], *np.split(counts[..., 2:], 2, axis=-1)
    smoothed = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched <= 0, axis=-1))
    present = total > 0
    logs = np.log(np.where(present, _ratio(smoothed, total), 1.0))
    brevity = np.minimum(1 - _ratio(wanted, given), 0)
    scores = 100 * np.exp(np.add(brevity, _ratio(logs.sum(axis=-1), present.sum(axis=-1))))
    return np.where((matched[..., 0] > 0) & (sentence | present[..., -1]), scores, 0.0)


def chrf(counts: Floats) -> Floats:
    """Recall counts twice as much as precision."""
    given, wanted, matched = counts[..., 0::3], counts[..., 1::3], counts[..., 2::3]
    orders = ((given > 0) & (wanted > 0)).sum(axis=-1)
    precision, recall = (_ratio(_ratio(matched, whole).cumsum(axis=-1)[..., -1], orders) for whole in (given, wanted))
    return np.minimum(100 * _ratio(5 * precision * recall, 4 * precision + recall), 100)


def ter(counts: Floats) -> Floats:
    """Edits for each 100 words of the references."""
    return 100 * _ratio(counts[..., 0], counts[..., 1])
