"""Numbers as people read them: rounded, but never into something false."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

BLANK = "–"
_ENDS = (-1.0, 0.0, 1.0, 100.0)
"""Numbers that say "all" or "none", so that nothing else may be rounded to them."""
_NOISE = 12
"""Decimals beyond this many are left over from floating-point sums."""


@dataclass(frozen=True)
class Rounding:
    """Writes numbers that are read together with the same decimals."""

    places: int

    @classmethod
    def of(cls, *values: float, apart: Iterable[tuple[float, float]] = ()) -> Rounding:
        """With enough decimals that no value becomes an end of the scale, and that each pair in `apart` differs."""
        known = [value for value in values if math.isfinite(value)]
        largest = max(map(abs, known), default=0)
        pairs = [*apart, *((value, end) for value in known for end in _ENDS)]
        least = 3 if largest < 10 else 2 if largest < 100 else 1
        if 10**-_NOISE < largest < 0.001:
            least = 1 - math.floor(math.log10(largest))  # two significant digits
        return cls(_places_apart(pairs, least))

    def plain(self, value: float) -> str:
        return BLANK if math.isnan(value) else f"{value:z,.{self.places}f}"

    def signed(self, value: float) -> str:
        return ("+" if round(value, self.places) > 0 else "") + self.plain(value)


def _places_apart(pairs: Iterable[tuple[float, float]], least: int) -> int:
    close = [(one, other) for one, other in pairs if 10**-_NOISE < abs(one - other) < 1]
    enough = (n for n in range(least, _NOISE) if all(round(one, n) != round(other, n) for one, other in close))
    return next(enough, _NOISE)


def rounded(value: float) -> str:
    return Rounding.of(value).plain(value)


def contrasted(one: float, other: float) -> tuple[str, str]:
    """Two numbers that look equal only if they are."""
    rounding = Rounding.of(one, other, apart=[(one, other)])
    return rounding.plain(one), rounding.plain(other)


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{share:z,.{_places_apart([(100 * share, 0), (100 * share, 100)], 0)}%}"


def dollars(amount: float | None) -> str:
    """In cents, or under a dollar to three digits."""
    if amount is None or not math.isfinite(amount):
        return "unknown"
    if 0 < amount < 1e-6:
        return "<$0.000001"
    if amount >= 1 or amount <= 0:
        return f"${amount:z,.2f}"
    return f"${amount:.{2 - math.floor(math.log10(amount))}f}".rstrip("0").ljust(5, "0")
