"""Works out what a plan will cost. Nothing is sent."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from evalkit.candidates.candidate import Candidate, identity
from evalkit.candidates.function import FunctionProducer
from evalkit.core.spec import Form, to_json
from evalkit.engine.estimate import Estimate
from evalkit.engine.foresight import KnownOutputs, Reusable
from evalkit.engine.plan import Plan
from evalkit.engine.tally import GUESSED_SIZE, Alike, Tally, by_size
from evalkit.stats.difference import Floats
from evalkit.store import runs
from evalkit.store.database import Store
from evalkit.store.records import META, PLAIN, RULES


def estimate(store: Store, plan: Plan, budget: float | None) -> Estimate:
    estimator = _Estimator(store, plan)
    costs = [estimator.cost_of(candidate) for candidate in plan.candidates]
    tallies = [tally for cost in costs for tally in cost.tallies]
    guessed = {cost.row["candidate"] for cost in costs if cost.is_guess}
    unbatched = {"functions' own requests"} if plan.batch and plan.uses_gateway else set()
    low, high = (plan.graders and plan.graders[0].range) or (0, 1)
    return Estimate(
        cases=len(estimator.turns),
        span=high - low if math.isfinite(high - low) else 100.0,
        candidates=[cost.row for cost in costs],
        open_ended=plan.uses_gateway or any(cost.is_open_ended for cost in costs),
        budget=budget,
        guessed=sorted(guessed.union(*(tally.guessed for tally in tallies))),
        set_aside=max((tally.set_aside for tally in tallies), default=0.0),
        batch=plan.batch,
        batch_saving=math.fsum(cost.batch_saving for cost in costs) if plan.kind in (PLAIN, RULES, META) else 0.0,
        unbatched=sorted(unbatched.union(*(tally.unbatched for tally in tallies))),
    )


class _Cost(NamedTuple):
    """One candidate's, with its judging."""

    row: Form
    tallies: list[Tally]
    batch_saving: float
    is_open_ended: bool
    is_guess: bool
    """Whether it is a function that has yet to show how much its judges will have to read."""


class _Estimator:
    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan, self._reusable = store, plan, Reusable(store, plan)
        self.turns = [turn for turn, position in enumerate(plan.order) if not plan.skips(plan.cases[position])]
        self._cases, self._scale = [plan.cases[plan.order[turn]] for turn in self.turns], plan.repeats
        if not plan.could_cost:  # one case stands for all, as only the number of requests is wanted
            self._cases, self._scale = self._cases[:1], plan.repeats * len(self.turns)
        self._tally = partial(Tally, plan, runs.reply_lengths(store) if plan.could_cost else {})
        self._grading = [by_size(grader.calls, self._cases) for grader in plan.graders]
        self._usual_judging = [self._tally(work) for work in self._grading]
        self._by_wording: dict[str, list[Alike]] = {}

    def cost_of(self, candidate: Candidate) -> _Cost:
        own_share, *shares = self._shares_to_buy(candidate)
        known = KnownOutputs.of(self._store, candidate, self._cases) if self._plan.could_cost else None
        own, judging = self._tally(self._calls_of(candidate), own_share), self._usual_judging
        if self._plan.reuse or known:
            judging = [self._tally(work, share, known) for work, share in zip(self._grading, shares, strict=True)]
        usual, longest = own.reply_size or (known.size if known else GUESSED_SIZE)
        is_function = isinstance(candidate.producer, FunctionProducer)
        if is_function:  # nothing limits what it returns
            longest = max(longest, GUESSED_SIZE.longest)
        tallies = [own, *judging]
        row = {
            "candidate": candidate.name,
            "requests": round(self._scale * sum(tally.requests for tally in tallies)),
            "expected": self._scale * sum(tally.expected.given(usual) for tally in tallies),
            "worst_case": self._scale * sum(tally.worst_case.given(longest) for tally in tallies),
        }
        return _Cost(
            row,
            tallies,
            batch_saving=self._scale * sum(tally.batch_saving.given(usual) for tally in tallies),
            is_open_ended=is_function and any(tally.reads_data for tally in judging),
            is_guess=is_function and not known and any(tally.set_aside for tally in judging),
        )

    def _shares_to_buy(self, candidate: Candidate) -> Sequence[Floats | None]:
        """By case, for its outputs and then for each grader. None is all of it."""
        if not self._plan.reuse or not self.turns:
            return [None] * (1 + len(self._grading))
        by_turn = self._reusable.shares_to_buy(candidate)[:, self.turns]
        return list(by_turn if self._plan.could_cost else by_turn.mean(axis=1, keepdims=True))

    def _calls_of(self, candidate: Candidate) -> list[Alike]:
        """Workflows that differ only in their one model send the same requests, so those are made once."""
        producer, form = candidate.producer, candidate.form()

        def made() -> list[Alike]:
            return by_size(lambda case: producer.calls(case, candidate.shown(case)), self._cases)

        if "steps" not in form or len(set(producer.models)) > 1:
            return made()
        [model] = set(producer.models)
        wording = to_json(identity(form, {model: ""}))
        if wording not in self._by_wording:
            self._by_wording[wording] = made()
        return [
            Alike([call._replace(model=model) for call in calls], positions)
            for calls, positions in self._by_wording[wording]
        ]
