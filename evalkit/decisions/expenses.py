"""Cost and latency, like with like: neither side gains by when it ran."""

from collections.abc import Iterable

import pandas as pd

from evalkit.decisions.tries import source_of
from evalkit.engine.prices import ListPrices
from evalkit.engine.results import StoredRun
from evalkit.stats.difference import Floats
from evalkit.store import expenses
from evalkit.store.records import RACE


def at_list_prices(run: StoredRun, results: pd.DataFrame) -> Floats:
    """What each row's output would cost at today's prices, with nothing from a provider's cache."""
    jobs = zip(results["candidate"].tolist(), results["case_id"].tolist(), results["repeat"].tolist(), strict=True)
    return ListPrices(run.store, source_of(run)).of(jobs, results["cost"])


def unfair_latency(run: StoredRun, name: str, baseline_run: StoredRun, baseline: str) -> set[str]:
    """Which of "better" and "worse" the order of the two candidates' requests could explain."""
    ours, theirs = (
        expenses.asked(run.store, source_of(run), name),
        expenses.asked(run.store, source_of(baseline_run), baseline),
    )
    if not (ours.targets or theirs.targets):
        return set()
    reused = ours.reused or theirs.reused
    if run.kind == RACE and len(run.candidates) == 2 and not reused:  # the two took turns to go first
        return set()
    doubts = {"better"} if reused or run.id != baseline_run.id else set()
    if run.kind == RACE and ours.targets & theirs.targets:  # either may have been ahead, and filled the cache
        return {"better", "worse"}
    if ours.began > theirs.began:
        if _servers(ours.targets) & _servers(theirs.targets):  # it found the connections open and the server warm
            doubts.add("better")
    elif ours.targets & theirs.targets:  # it filled the cache for the baseline
        doubts.add("worse")
    return doubts


def _servers(targets: Iterable[str]) -> set[str]:
    return {target.rpartition("@")[2] for target in targets}
