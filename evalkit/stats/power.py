"""What a number of cases can settle. Each answer puts the sample that bad luck would give to the gate itself."""

from dataclasses import dataclass, replace
from math import ceil, exp, inf, log, sqrt
from statistics import NormalDist

import numpy as np

from evalkit.core.errors import InputError
from evalkit.stats.difference import Difference, Floats
from evalkit.stats.gate import Gate

DISAGREEMENT = 0.2
"""The share of cases on which two candidates are taken to differ, when nothing is known of them."""

MOST_CASES = 10**9


@dataclass(frozen=True)
class Pilot:
    """A difference, seen or assumed, and the number of cases behind it."""

    difference: Difference
    cases: int

    def cases_needed(self, margin: float, tail: float, power: float = 0.8) -> float:
        """The cases with which `low > margin` has the chance `power`: a whole number, or infinity."""
        from scipy.optimize import brentq

        def surplus(log_cases: float) -> float:
            sample = self._unlucky(exp(log_cases), power)
            # At a margin of zero the exact test decides, and it asks for about one more win.
            exact = margin == 0 and isinstance(sample, Gate) and sample.pass_fail
            value = sample.bounds[1] / exp(log_cases) if exact else margin
            return float(np.clip(sample.t(value), -1e3, 1e3)) - min(sample.critical(tail), 1e4)

        if not self.difference.delta > margin or self.difference.units <= 1 or surplus(log(MOST_CASES)) < 0:
            return inf
        return 2 if surplus(log(2)) > 0 else ceil(exp(brentq(surplus, log(2), log(MOST_CASES), xtol=1e-9)))

    def margin_settled(self, cases: int, tail: float, power: float = 0.8) -> float:
        """The highest margin that `cases` cases clear with the chance `power`. For equal candidates it is negative."""
        sample = self._unlucky(max(cases, 1), power)
        return sample.end(sample.bounds[0], tail)

    def _unlucky(self, cases: float, power: float) -> Difference:
        return self.difference.projected(cases / self.cases, NormalDist().inv_cdf(power))


def assumed(
    *, delta: float = 0.0, disagreement: float | None = None, sd: float | None = None, span: float = 1.0
) -> Pilot:
    """A pilot made of assumptions: the true difference, and how often pass/fail scores disagree or the standard
    deviation of graded differences."""
    if sd is not None and disagreement is not None:
        raise InputError("Give disagreement= for pass/fail scores or sd= for graded ones, not both.")
    if not abs(delta) <= span:
        raise InputError(f"delta={delta!r} does not fit a score range {span:g} wide. Give it in the score's units.")
    if sd is not None:
        if not 0 <= sd <= span:
            raise InputError(f"sd={sd!r} must lie between 0 and {span:g}, the width of the score range.")
        normal = np.array([NormalDist().inv_cdf((step + 0.5) / 200) for step in range(200)])
        return _pilot(delta + sd * normal / normal.std(), np.full(200, 1 / 200), span)
    net = delta / span
    share = max(DISAGREEMENT, abs(net)) if disagreement is None else disagreement
    if not abs(net) <= share <= 1:
        raise InputError(f"disagreement={share!r} is a share of cases, so with this delta it is {abs(net):g} to 1.")
    return _pilot(np.array([-span, 0, span]), np.array([(share - net) / 2, 1 - share, (share + net) / 2]), span)


def _pilot(values: Floats, shares: Floats, span: float) -> Pilot:
    cases, delta = 100, float(shares @ values)
    error = sqrt(shares @ (values - delta) ** 2 / cases)
    values, counts = values[shares > 0], cases * shares[shares > 0]
    sample = Gate(delta=delta, standard_error=error, units=cases, values=values, counts=counts, weights=values * 0 + 1)
    return Pilot(replace(sample, bounds=(-span, span)), cases)
