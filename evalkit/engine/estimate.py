"""What a plan will cost, and what its cases can settle."""

import math
from dataclasses import dataclass, field

import pandas as pd

from evalkit.core.rounding import dollars, rounded
from evalkit.core.spec import Form
from evalkit.core.words import counted
from evalkit.display.view import Displayed, View
from evalkit.stats.difference import tail_of
from evalkit.stats.power import DISAGREEMENT, Pilot, assumed

_FEWEST_CASES = 30


@dataclass(repr=False)
class Estimate(Displayed):
    """What a run would cost, in USD, and what its cases could settle. `Lab.estimate` makes one.

    Attributes:
        cases: How many the run has.
        candidates: The rows of `table`, as dicts.
        open_ended: Whether a function takes `gateway` or gives a judge data, which makes the worst case infinite.
        guessed: The models and functions that have not replied in this lab, so that their lengths are guesses.
        set_aside: What must be left of the budget for the dearest request to be sent.
        batch_saving: How much less it is likely to cost with `batch=True` than without.
        unbatched: With `batch=True`, what is still asked at once and at the full price.
        batch, budget, margin, pilot, span: What it was planned with. `span` is the width of the primary grader's range.
    """

    cases: int
    span: float
    candidates: list[Form]
    open_ended: bool = False
    budget: float | None = None
    margin: float | None = None
    pilot: Pilot | None = field(default=None, compare=False)
    set_aside: float = 0.0
    guessed: list[str] = field(default_factory=list)
    batch: bool = False
    batch_saving: float = 0.0
    unbatched: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """Each `candidate`'s `requests`, and their `expected` and `worst_case` USD, with its judging."""
        return pd.DataFrame(self.candidates)

    @property
    def expected(self) -> float:
        """The likely cost, going by the length of the replies that this lab has seen."""
        return math.fsum(row["expected"] for row in self.candidates)

    @property
    def worst_case(self) -> float:
        """The cost with every reply as long as allowed, none reused, and no retries."""
        return math.inf if self.open_ended else math.fsum(row["worst_case"] for row in self.candidates)

    @property
    def cases_affordable(self) -> int:
        """The cases that the budget is likely to cover for every candidate."""
        if self.budget is None or not self.expected:
            return self.cases
        if self.budget < self.set_aside:
            return 0
        last = self.expected / max(1, sum(row["requests"] for row in self.candidates))
        spendable = min(self.budget, self.budget - self.set_aside + last)
        return min(self.cases, int(self.cases * spendable / self.expected + 1e-9))

    @property
    def smallest_margin(self) -> float:
        """The strictest margin that the affordable cases clear, four times in five."""
        return self._expectation.margin_settled(self.cases_affordable, self._tail)

    @property
    def cases_needed(self) -> float | None:
        """The cases that clear `margin` four times in five. With no pilot, a margin from 0 up is a win to detect."""
        if self.margin is None:
            return None
        if self.pilot or self.margin < 0:
            return max(_FEWEST_CASES, self._expectation.cases_needed(self.margin, self._tail))
        winner = assumed(delta=min(self._gain, self.span), span=self.span)
        return max(_FEWEST_CASES, winner.cases_needed(self.margin, self._tail))

    @property
    def _gain(self) -> float:
        return (self.margin or 0) + 0.05 * self.span

    @property
    def _expectation(self) -> Pilot:
        return self.pilot or assumed(span=self.span)

    @property
    def _tail(self) -> float:
        return tail_of(0.95, max(1, len(self.candidates) - 1))

    @property
    def _other_way(self) -> str:
        return "without batches" if self.batch else "in batches"

    @property
    def _other_price(self) -> float:
        return self.expected + self.batch_saving if self.batch else self.expected - self.batch_saving

    def summary(self) -> str:
        """The size and the cost in one line."""
        most = "or more, as your functions decide" if self.open_ended else f"at most {dollars(self.worst_case)}"
        cost = f"about {dollars(self.expected)}, {most}" if self.worst_case else "no paid requests"
        if self.batch_saving:
            cost += f"; about {dollars(self._other_price)} {self._other_way}"
        if self.unbatched:
            cost += f"; full price for {', '.join(self.unbatched)}"
        if self.cases_affordable < self.cases:
            basis = "by a guess at the replies' length, " if self.guessed else ""
            cost += f"; {basis}the budget is likely to cover {counted(self.cases_affordable, 'case')}"
        return f"{counted(self.cases, 'case')} x {counted(len(self.candidates), 'candidate')}: {cost}"

    def _view(self) -> View:
        basis = (
            "Going by the pilot"
            if self.pilot
            else f"For equally good candidates that differ on {DISAGREEMENT:.0%} of cases"
        )
        notes = [f"{basis}, {self.cases_affordable:,} cases can show a margin of {rounded(self.smallest_margin)}."]
        if self.cases_affordable < _FEWEST_CASES:
            notes = [f"With fewer than {_FEWEST_CASES} cases, any verdict is indicative only."]
        if self.cases_affordable < self.cases:
            notes.insert(0, f"The budget is likely to cover {self.cases_affordable:,} cases for every candidate.")
        if self.guessed:
            names = ", ".join(self.guessed[:3]) + (" and others" if len(self.guessed) > 3 else "")
            notes.insert(0, f"The length of replies is a guess for {names}. A run of a few cases measures it.")
        if self.budget is not None and self.set_aside > self.budget / 10:
            notes.insert(0, f"A request needs {dollars(self.set_aside)} of the budget to be left before it is sent.")
        if (needed := self.cases_needed) == math.inf:
            notes.append(f"No number of cases would clear a margin of {self.margin:g}.")
        elif needed:
            gain = "" if self.pilot or (self.margin or 0) < 0 else f" with a true gain of {rounded(self._gain)}"
            cost = f", or {dollars(needed * self.expected / self.cases)}" if self.expected else ""
            notes.append(f"A margin of {self.margin:g}{gain} takes about {needed:,.0f} cases{cost}.")
            notes.append("However alike the scores are, few cases cannot rule out a rare total failure.")
        facts = {"cases": f"{self.cases:,}", "expected": dollars(self.expected), "worst case": dollars(self.worst_case)}
        if self.batch_saving:
            facts[f"expected {self._other_way}"] = dollars(self._other_price)
        if self.batch and self.batch_saving and self.budget is not None and self.budget < self.worst_case:
            notes.insert(0, "The budget is below the worst case, so smaller batches may have to wait for each other.")
        if self.unbatched:
            notes.insert(0, f"Asked at once, at the full price: {', '.join(self.unbatched)}.")
        table = self.table.rename(columns={"expected": "expected_cost"})
        return View("Estimate", "", facts, {"By candidate": table}, notes)
