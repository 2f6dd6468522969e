"""From measured differences to a verdict, and whether it supports a promotion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from evalkit.comparison.options import Context, Options
from evalkit.comparison.paired import Measure, Pairing
from evalkit.comparison.slices import Loss

INDICATIVE: Final = "indicative only"
TRADEOFF: Final = "tradeoff"
REGRESSION: Final = "regression"
IMPROVEMENT: Final = "improvement"
TIE: Final = "tie"

BAND_AT_ZERO = 0.05
"""With no margin, differences within this share of the range are a tie."""


@dataclass(frozen=True)
class Verdict:
    """One row of `Comparison.table`."""

    candidate: str
    verdict: str
    promotable: bool
    n: int
    delta: float
    low: float
    high: float
    p_value: float
    note: str
    reason: str


@dataclass(frozen=True, eq=False)
class Finding:
    """Everything measured about one challenger."""

    name: str
    pairing: Pairing
    other_pairings: Sequence[Pairing]
    expenses: Sequence[Measure]
    losses: Sequence[Loss]
    options: Options
    context: Context
    dollars_per_case: float
    few_documents: int
    """The number of documents, when they were too few to be taken as clusters."""

    @cached_property
    def primary(self) -> Measure:
        measure = self.pairing.measure(self.options.confidence)
        tolerated = measure.shown == "worse" and measure.low > self.options.margin
        return replace(measure, shown="") if tolerated else measure

    @cached_property
    def other_graders(self) -> list[Measure]:
        return [pairing.measure(self.options.confidence) for pairing in self.other_pairings]

    @property
    def measures(self) -> list[Measure]:
        expenses = [replace(each, shown="") if each is self.unfair_latency else each for each in self.expenses]
        return [self.primary, *self.other_graders, *expenses]

    @property
    def unfair_latency(self) -> Measure | None:
        """The difference in latency, if the order of the requests could explain it."""
        doubted = self.context.unfair_latency.get(self.name, ())
        return next((each for each in self.expenses if each.measure == "latency" and each.shown in doubted), None)

    @property
    def gains(self) -> list[str]:
        return [measure.measure for measure in self.measures if measure.shown == "better"]

    @property
    def may_be_only_slower(self) -> bool:
        """Whether a fair test of latency could make this a regression."""
        return self.unfair_latency is not None and self.unfair_latency.shown == "worse" and not self.gains

    @property
    def untimed(self) -> bool:
        """Whether latency was asked for, and no case has it on both sides."""
        return self.options.latency and all(each.measure != "latency" for each in self.expenses)

    @property
    def only_cheaper(self) -> bool:
        return self.verdict == IMPROVEMENT and self.gains == ["cost"] and self.primary.low > self.options.margin

    @cached_property
    def own_level(self) -> float:
        return self.pairing.own_level()

    @property
    def reaches_floor(self) -> bool:
        floor = self.options.floor
        if floor is None:
            return True
        return self.own_level <= floor if self.pairing.grid.lower_is_better else self.own_level >= floor

    @cached_property
    def worst_low(self) -> float:
        return self.pairing.at_worst(self.primary.low, self.primary.high)[0]

    @cached_property
    def unchecked(self) -> list[str]:
        """The other graders that lack enough scores to hide a loss larger than a tie's."""
        return [
            measure.measure
            for pairing, measure in zip(self.other_pairings, self.other_graders, strict=True)
            if (pairing.ours.missing.any() or pairing.theirs.missing.any())
            and not pairing.at_worst(measure.low, measure.high)[1] >= -BAND_AT_ZERO * pairing.grid.span
        ]

    @property
    def band(self) -> float:
        """How far a difference may lie from zero and still be a tie."""
        return abs(self.options.margin) or BAND_AT_ZERO * self.pairing.grid.span

    @property
    def too_few(self) -> bool:
        return self.pairing.evidence < self.options.min_cases

    @property
    def verdict(self) -> str:
        shown = {measure.shown for measure in self.measures}
        low, high = self.primary.low, self.primary.high
        if self.too_few:
            return INDICATIVE
        if "worse" in shown:
            return TRADEOFF if "better" in shown else REGRESSION
        if "better" in shown and low > -self.band:
            return IMPROVEMENT
        if low > -self.band and (high < self.band or self.options.margin < 0):
            return TIE
        return INDICATIVE

    @property
    def promotable(self) -> bool:
        margin = self.options.margin
        return (
            self.verdict not in (REGRESSION, INDICATIVE)
            and self.primary.low > margin
            and self.worst_low > margin
            and all(measure.shown != "worse" for measure in self.other_graders)
            and not self.unchecked
            and not any(loss.blocks for loss in self.losses)
            and self.reaches_floor
            and not self.may_be_only_slower
            and not self.untimed
            and self.name not in self.context.barred
            and self.name not in self.context.dropped
        )
