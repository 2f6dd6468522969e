"""What a plan will cost, and what its cases can settle. Nothing is sent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.candidates.candidate import Candidate, identity
from evalkit.candidates.function import FunctionProducer
from evalkit.core.case import Case
from evalkit.core.message import all_images
from evalkit.core.rounding import dollars, rounded
from evalkit.core.spec import Form, to_json
from evalkit.core.words import counted
from evalkit.display.view import Displayed, View
from evalkit.engine.foresight import KnownOutputs, Reusable, Size
from evalkit.engine.plan import Plan
from evalkit.gateway.allowance import Allowance, Billing, Lengths
from evalkit.gateway.exchange import BATCH, Foreseen, Usage
from evalkit.gateway.tariffs import can_batch, tariff_asked
from evalkit.stats.difference import tail_of
from evalkit.stats.power import DISAGREEMENT, Pilot, assumed
from evalkit.store import runs
from evalkit.store.database import Store
from evalkit.store.records import META, PLAIN, RULES

_GUESSED_REPLY_TOKENS = 200
_BYTES_PER_TOKEN = 4
_GUESSED_SIZE = Size(_GUESSED_REPLY_TOKENS * _BYTES_PER_TOKEN, 4096 * _BYTES_PER_TOKEN)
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
    """The width of the primary grader's range."""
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


def estimate(store: Store, plan: Plan, budget: float | None) -> Estimate:
    lengths = runs.reply_lengths(store) if plan.could_cost else {}
    turns = [turn for turn, position in enumerate(plan.order) if not plan.skips(plan.cases[position])]
    taken = [plan.cases[plan.order[turn]] for turn in turns]
    # With nothing to pay, one case stands for all, as only the number of requests is wanted.
    cases, scale = (taken, plan.repeats) if plan.could_cost else (taken[:1], plan.repeats * len(taken))
    tally_of = partial(_Tally, plan, lengths)
    grading = [_by_size(grader.calls, cases) for grader in plan.graders]
    usual_judging = [tally_of(work) for work in grading]
    reusable = Reusable(store, plan)
    built: dict[str, list[_Alike]] = {}
    rows, tallies, guessed, open_ended = [], [], set[str](), plan.uses_gateway
    saving = 0.0
    for candidate in plan.candidates:
        shares: Sequence[Any] = [None] * (1 + len(grading))
        if plan.reuse and taken:
            by_turn = reusable.shares_to_buy(candidate)[:, turns]
            shares = list(by_turn if plan.could_cost else by_turn.mean(axis=1, keepdims=True))
        known = KnownOutputs.of(store, candidate, cases) if plan.could_cost else None
        own, judging = tally_of(_calls_of(candidate, cases, built), shares[0]), usual_judging
        if plan.reuse or known:
            judging = [tally_of(work, share, known) for work, share in zip(grading, shares[1:], strict=True)]
        usual, longest = own.reply_bytes or (known.size if known else _GUESSED_SIZE)
        if isinstance(candidate.producer, FunctionProducer):  # nothing limits what it returns
            longest = max(longest, _GUESSED_SIZE.longest)
            open_ended |= any(tally.reads_data for tally in judging)
            if not known and any(tally.set_aside for tally in judging):
                guessed.add(candidate.name)
        parts = [own, *judging]
        tallies += parts
        saving += scale * sum(tally.saving_with(usual) for tally in parts)
        rows.append(
            {
                "candidate": candidate.name,
                "requests": round(scale * sum(tally.requests for tally in parts)),
                "expected": scale * sum(tally.expected_with(usual) for tally in parts),
                "worst_case": scale * sum(tally.worst_with(longest) for tally in parts),
            }
        )
    set_aside = max((tally.set_aside for tally in tallies), default=0.0)
    guessed.update(*(tally.guessed for tally in tallies))
    unbatched = {"functions' own requests"} if plan.batch and plan.uses_gateway else set()
    unbatched.update(*(tally.unbatched for tally in tallies))
    low, high = (plan.graders and plan.graders[0].range) or (0, 1)
    span = high - low if math.isfinite(high - low) else 100.0
    return Estimate(
        len(taken),
        span,
        rows,
        open_ended,
        budget,
        guessed=sorted(guessed),
        set_aside=set_aside,
        batch=plan.batch,
        batch_saving=saving if plan.kind in (PLAIN, RULES, META) else 0.0,
        unbatched=sorted(unbatched),
    )


@dataclass(frozen=True)
class _Alike:
    """The calls of one case, which stand for those of the cases at these `positions`."""

    calls: list[Foreseen]
    positions: list[int]


def _by_size(calls_of: Callable[[Case], Sequence[Foreseen]], cases: Sequence[Case]) -> list[_Alike]:
    """Requests of one size cost the same, so each size is priced once."""
    found: dict[tuple[object, ...], _Alike] = {}
    for position, case in enumerate(cases):
        calls = [call._replace(request=call.request.showing(case.input_images)) for call in calls_of(case)]
        found.setdefault(tuple(map(_size, calls)), _Alike(calls, [])).positions.append(position)
    return list(found.values())


def _size(call: Foreseen) -> tuple[object, ...]:
    request = call.request
    tokens = request.usual_input_tokens(), request.most_input_tokens(), request.max_tokens
    images = tuple(map(to_json, all_images(request.messages)))  # each model counts these in its own way
    return call.model, call.reads, call.chance, call.results_bytes, tuple(call.data), tokens, images


def _calls_of(candidate: Candidate, cases: Sequence[Case], built: dict[str, list[_Alike]]) -> list[_Alike]:
    """Workflows that differ only in their one model send the same requests, which `built` keeps."""
    producer, form = candidate.producer, candidate.form()

    def build() -> list[_Alike]:
        return _by_size(lambda case: producer.calls(case, candidate.shown(case)), cases)

    if "steps" not in form or len(set(producer.models)) > 1:
        return build()
    [model] = set(producer.models)
    wording = to_json(identity(form, {model: ""}))
    if wording not in built:
        built[wording] = build()
    return [_Alike([call._replace(model=model) for call in each.calls], each.positions) for each in built[wording]]


class _Tally:
    """Adds up calls. Earlier replies that they read are priced last, when their length is known."""

    def __init__(
        self,
        plan: Plan,
        lengths: dict[tuple[str, bool], float],
        work: Sequence[_Alike],
        shares: NDArray[np.float64] | None = None,
        known: KnownOutputs | None = None,
    ) -> None:
        """`shares` says how much of each case is to be bought, if not all."""
        self._directory, self._batch, self._lengths, self._known = plan.directory, plan.batch, lengths, known
        self.guessed: set[str] = set()
        self.reads_data = False
        self.requests = self._expected = self._worst = self._per_usual_byte = self._per_longest_byte = 0.0
        self._usual_reply = self._longest_reply = self.set_aside = 0.0
        self._saving = self._saving_per_byte = 0.0
        self.unbatched: set[str] = set()
        for alike in work:
            times = len(alike.positions)
            self._add(alike.calls, times, times if shares is None else float(shares[alike.positions].sum()))

    def _add(self, calls: Sequence[Foreseen], times: int, bought: float) -> None:
        for target, request, reads, chance, results_bytes, data in calls:
            model = self._directory.resolve(target)
            most_out = request.max_tokens or model.default_max_tokens
            usual_data = round(sum(self._size_of(path).usual for path in data))
            longest_data = sum(self._size_of(path).longest for path in data)
            usual_in = request.usual_input_tokens() + usual_data // _BYTES_PER_TOKEN
            seen = self._lengths.get((model.target, request.schema is not None and not request.needs_schema))
            usual_out = min(most_out, seen or max(_GUESSED_REPLY_TOKENS, 0 if request.schema else usual_in / 2))
            usage, tariff = Usage(usual_in, round(usual_out)), tariff_asked(model, request)
            if can_batch(model, request):
                full, batched = model.price(usual_in, tariff), model.price(usual_in, tariff._replace(tier=BATCH))
                self._saving += bought * chance * (full.cost(usage) - batched.cost(usage))
                self._saving_per_byte += bought * chance * reads * (full.input - batched.input) / 1e6 / _BYTES_PER_TOKEN
                if self._batch:
                    request, tariff = replace(request, batched=True), tariff._replace(tier=BATCH)
            elif self._batch and not model.is_free:
                self.unbatched.add(model.target)
            allowance = Allowance(
                model, request, Billing(), Lengths(longest=round(usual_out)), results_bytes + usual_data
            )
            price = model.price(allowance.input_tokens, tariff)
            if bought and not model.is_free:
                self.set_aside = max(self.set_aside, allowance.need().least)
                self.reads_data |= bool(data)
                if seen is None:
                    self.guessed.add(model.target)
            self.requests += bought * chance
            self._expected += bought * chance * price.cost(usage)
            self._worst += times * (
                allowance.worst_case(most_out) + allowance.price.worst_case(max(0, round(longest_data) - usual_data), 0)
            )
            if reads:
                self._per_usual_byte += bought * chance * reads * price.input / 1e6 / _BYTES_PER_TOKEN
                self._per_longest_byte += times * allowance.price.worst_case(reads, 0)
            self._usual_reply, self._longest_reply = usual_out, max(self._longest_reply, most_out)

    def _size_of(self, path: str) -> Size:
        return self._known.size_of(path) if self._known else _GUESSED_SIZE

    @property
    def reply_bytes(self) -> tuple[float, float] | None:
        """The usual and the longest reply."""
        return (
            (self._usual_reply * _BYTES_PER_TOKEN, self._longest_reply * _BYTES_PER_TOKEN)
            if self._longest_reply
            else None
        )

    def expected_with(self, reply_bytes: float) -> float:
        return self._expected + self._per_usual_byte * reply_bytes

    def saving_with(self, reply_bytes: float) -> float:
        return self._saving + self._saving_per_byte * reply_bytes

    def worst_with(self, reply_bytes: float) -> float:
        return self._worst + self._per_longest_byte * reply_bytes
