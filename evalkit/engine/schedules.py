"""The orders in which a run's jobs are done."""

from collections import defaultdict
from typing import Any

import numpy as np
import orjson
import pandas as pd

from evalkit.core.duplicates import copies_in
from evalkit.core.grade import says_ungradable
from evalkit.core.spec import to_json
from evalkit.engine.jobs import Engine
from evalkit.engine.prices import ListPrices
from evalkit.stats.difference import clusters_of
from evalkit.stats.race import Field, Race
from evalkit.store.records import CHEAPEST, RaceOutcome, RaceQuestion


async def follow(engine: Engine) -> None:
    if engine.plan.race:
        await _race(engine, engine.plan.race)
        return
    while True:
        await engine.batches.collect()
        await _one_at_a_time(engine)
        if not await engine.end_round():
            return


async def _one_at_a_time(engine: Engine) -> None:
    """So that a stop leaves at most one candidate half measured."""
    plan = engine.plan
    rivals = {rival for grader in plan.graders for rival in grader.rivals}
    for candidate in sorted(range(len(plan.candidates)), key=lambda index: plan.names[index] not in rivals):
        await engine.work({candidate: range(len(plan.order))})


async def _race(engine: Engine, question: RaceQuestion) -> None:
    """Nothing is in flight at a look, so no request goes to a candidate that is about to wait."""
    plan, primary, stored = engine.plan, engine.plan.graders[0], engine.stored_outcome
    baseline = plan.names.index(question.baseline)
    indexes = [baseline, *(index for index in range(len(plan.candidates)) if index != baseline)]
    names = [plan.names[index] for index in indexes]
    seen = _Seen(engine, indexes, with_costs=question.goal == CHEAPEST)
    race = Race(
        seen.field,
        given=[stored.planned[index] for index in indexes] if stored else None,
        margin=question.margin,
        confidence=question.confidence,
        earlier_tries=plan.earlier_tries,
        score_range=primary.range,
        lower_is_better=primary.lower_is_better,
        corpus=primary.corpus,
    )

    def record() -> None:
        outcome = RaceOutcome(
            planned=[race.given[indexes.index(index)] for index in range(len(indexes))],
            over=race.over,
            winner=names[race.winner] if race.winner else None,
            boundaries={names[row]: tail for row, tail in race.boundaries.items()},
            dropped={names[row]: why for row, why in race.dropped.items()},
        )
        engine.record_outcome(outcome)

    async def catch_up() -> None:
        engine.total = sum(race.given) * plan.repeats
        await engine.work(seen.lacking(race.given))
        seen.read(race.given)

    if stored and stored.over:  # its verdict stands unless trying its failed jobs again changes a score
        before = _Seen(engine, indexes, with_costs=False)
        before.read(race.given)
        await catch_up()
        if np.array_equal(before.field.scores, seen.field.scores, equal_nan=True):
            return
    while not race.over:
        record()
        await catch_up()
        if engine.gateway.stop_reason or baseline in engine.ended:
            return
        race.look(ended=[indexes.index(index) for index in engine.ended])
    if race.winner or not engine.ended:  # otherwise one that ended might yet win
        record()


class _Seen:
    """Keeps a race's field up with the journal. `indexes` has the candidate of each row."""

    def __init__(self, engine: Engine, indexes: list[int], *, with_costs: bool) -> None:
        plan = engine.plan
        self._engine, self._indexes, self._read = engine, indexes, [0] * len(indexes)
        self._cases = cases = [plan.cases[position] for position in plan.order]
        self._prices = ListPrices(engine.store, engine.run)
        shape = len(indexes), len(cases), plan.repeats
        self.field = Field(
            scores=np.full(shape, np.nan),
            weights=np.array([case.weight for case in cases]),
            clusters=clusters_of(None if (name := case.get("document")) is None else str(name) for case in cases),
            copies=copies_in(pd.DataFrame(map(dict, cases)), to_json(plan.record.candidates)),
            costs=np.full(shape, np.nan) if with_costs else None,
        )

    def lacking(self, given: list[int]) -> dict[int, range]:
        """By candidate, the turns that have not been read."""
        ranges = zip(self._indexes, map(range, self._read, given, strict=True), strict=True)
        return {index: turns for index, turns in ranges if turns}

    def read(self, given: list[int]) -> None:
        engine, costs = self._engine, self.field.costs
        for index, turns in self.lacking(given).items():
            row = self._indexes.index(index)
            self._add_grades(row, engine.journal.primary_grades(engine.run, index, turns))
            if costs is not None and (bills := engine.journal.output_costs(engine.run, index, turns)):
                jobs = ((engine.plan.names[index], self._cases[turn].case_id, repeat) for turn, repeat, _ in bills)
                paid_turns, repeats, billed = zip(*bills, strict=True)
                costs[row, paid_turns, repeats] = self._prices.of(jobs, billed)
        self._read = list(given)

    def _add_grades(self, row: int, grades: list[Any]) -> None:
        field, counts = self.field, defaultdict(list)
        for turn, repeat, score, reason, detail in grades:
            if score is not None:
                field.scores[row, turn, repeat] = score
                if self._engine.plan.graders[0].corpus:
                    counts[turn].append(orjson.loads(detail))
            elif says_ungradable(reason):
                field.weights[turn] = 0
        for turn, repeats in counts.items():
            if field.counts is None:
                field.counts = np.zeros((*field.scores.shape[:2], len(repeats[0])))
            field.counts[row, turn] = np.mean(repeats, axis=0)
