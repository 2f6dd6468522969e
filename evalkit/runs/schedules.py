"""The orders in which a run's jobs are done."""

import numpy as np
import pandas as pd

from evalkit.runs.engine import Engine
from evalkit.runs.plan import RACE
from evalkit.stats.race import Race


async def follow(engine: Engine) -> None:
    await (_race if engine.plan.kind == RACE else _one_at_a_time)(engine)


async def _one_at_a_time(engine: Engine) -> None:
    """So that a stop leaves at most one candidate half measured."""
    plan = engine.plan
    rivals = {grader.rival for grader in plan.graders}
    for candidate in sorted(range(len(plan.candidates)), key=lambda index: plan.names[index] not in rivals):
        await engine.work([candidate], range(len(plan.cases)))


async def _race(engine: Engine) -> None:
    """Nothing is in flight at a look, so no request goes to a candidate that is about to be dropped."""
    from evalkit.analysis.rows import clusters_of

    plan, primary = engine.plan, engine.plan.graders[0]
    baseline = plan.names.index(plan.options["baseline"])
    rows = [baseline, *(index for index in range(len(plan.candidates)) if index != baseline)]
    names = [plan.names[index] for index in rows]
    race = Race(
        len(plan.cases),
        len(rows) - 1,
        margin=plan.options["margin"],
        confidence=plan.options["confidence"],
        score_range=primary.range,
        lower_is_better=primary.lower_is_better,
    )
    cases = [plan.cases[position] for position in plan.order]
    weights = np.array([case.weight for case in cases])
    clusters = clusters_of(pd.Series([case.get("document") for case in cases]))
    planned = [0] * len(rows)

    def record() -> None:
        engine.total = sum(planned) * plan.repeats
        outcome = {
            "planned": planned,
            "over": race.over,
            "winner": race.winner and names[race.winner],
            "boundaries": {names[row]: tail for row, tail in race.boundaries.items()},
            "dropped": {names[row]: why for row, why in race.dropped.items()},
        }
        engine.record_outcome(outcome)

    while not race.over:
        running, turns = [baseline, *(rows[row] for row in race.alive)], range(planned[baseline], race.next_look)
        for index in running:
            planned[index] = turns.stop
        record()
        await engine.work(running, turns)
        if engine.gateway.stop_reason or baseline in engine.ended or engine.ended.keys() >= set(running[1:]):
            return
        race.look(engine.primary[rows, : turns.stop], weights * ~engine.ungradable, clusters)
    record()
