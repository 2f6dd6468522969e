"""Runs of new input, outside any dataset. Their spend stays on record, and their texts do not."""

import math
from contextlib import suppress

import pandas as pd

from evalkit.api.run import Run
from evalkit.candidates.base import HELD
from evalkit.candidates.candidate import Candidate
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.engine.estimator import estimate
from evalkit.engine.launch import Launch
from evalkit.engine.plan import Plan
from evalkit.engine.results import StoredRun
from evalkit.gateway.endpoints import Directory
from evalkit.readers.cases import read_cases
from evalkit.store import datasets, runs
from evalkit.store.database import Store
from evalkit.store.records import CALL


def plan_call(store: Store, candidate: Candidate, cases: list[Case]) -> Plan:
    return Plan(
        kind=CALL, dataset=None, hash="", cases=cases, candidates=[candidate], graders=[], directory=Directory.of(store)
    )


def call_once(store: Store, candidate: Candidate, case: dict[str, object], budget: float | None) -> pd.Series:
    """The row of `Run.outputs` for one case, with any `messages`. The budget is by default 3 times the worst case."""
    plan = plan_call(store, candidate, [Case.of(row) for row in read_cases([case]).rows])
    if budget is None and math.isfinite(worst_case := estimate(store, plan, None).worst_case):
        budget = 3 * worst_case
    run = Run(store, Launch(budget=budget, progress=False).start(store, plan))
    output, stop_reason = run.outputs.iloc[0], run.stop_reason
    [whole] = StoredRun.find(store, run.id).whole_outputs()
    runs.delete(store, run.id)
    if output["status"] != "answered" or output["finish_reason"] == HELD:
        raise EvalkitError(f"{candidate.name!r} gave no output: {stop_reason or output['reason']}")
    return pd.Series({**output.to_dict(), "messages": whole.messages}) if whole.messages else output


def forget_abandoned(store: Store) -> None:
    """Deletes the single calls whose process ended first. A document's translation stays, as it can be resumed."""
    for run in runs.records(store, kind=CALL):
        with suppress(EvalkitError):  # another process may be deleting it too
            is_dead = runs.state(store, run.id).stop_reason == runs.DEAD_PROCESS
            if is_dead and datasets.record(store, run.dataset).size == 1:
                runs.delete(store, run.id)
