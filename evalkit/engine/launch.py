"""Starts a plan as a new run, or takes up a stored one."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from evalkit.candidates.candidate import identity
from evalkit.candidates.recorded import Recorded
from evalkit.core.case import Case
from evalkit.core.errors import InputError, RunRefused
from evalkit.core.marks import same_but_for_code
from evalkit.core.spec import check_number, check_text, digest, storable, to_form
from evalkit.core.status import COMPLETED
from evalkit.display.progress import ProgressBar
from evalkit.engine.estimator import estimate
from evalkit.engine.execution import Execution, active
from evalkit.engine.jobs import Terms, output_row
from evalkit.engine.plan import Plan
from evalkit.engine.sameness import check_unchanged, taking_over
from evalkit.gateway.keys import key_for
from evalkit.gateway.local import require_local
from evalkit.graders.registry import why_ungradable
from evalkit.store import batches, datasets, runs
from evalkit.store.database import Store
from evalkit.store.records import RunRecord

_functions = WeakKeyDictionary[Store, dict[int, dict[str, Any]]]()


def remembered(store: Store) -> dict[int, dict[str, Any]]:
    """The functions of the runs that this `Lab` has been given, by run and name. The store has only their marks."""
    return _functions.setdefault(store, {})


@dataclass(kw_only=True)
class Launch(Terms):
    """How a plan is to be run."""

    name: str | None = None
    notes: str | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        check_number("budget", self.budget, optional=True)
        check_text("A run's name", self.name, optional=True)
        if self.notes != "":
            check_text("notes", self.notes, optional=True)
        self.budget = None if self.budget is None else float(self.budget)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError(f"executor={self.executor!r} must be a Dask Client or a concurrent.futures.Executor.")

    def start(self, store: Store, plan: Plan, on_start: Callable[[int], object] = id) -> int:
        """The id of a new run, or of the one that has this name. `on_start` is told it if there is work to do."""
        store.require_writable("run")
        if earlier := runs.named_run(store, self.name):
            run = earlier.id
            if plan.race:  # its own run is not one of the tries before it
                plan = replace(plan, earlier_tries=earlier.plan.earlier_tries)
            check_unchanged(store, plan, earlier)
            self._note(store, run)
            if execution := active.get((store.path, run)):
                self._watch(run, execution, f"Run {run} is still going")
            elif runs.state(store, run).status != COMPLETED:
                on_start(run)
                self.resume(store, run, plan)
            else:
                print(f"Run {run}, {self.name!r}, is complete: these are its stored results.", file=sys.stderr)
            return run
        _check_gradable(plan)
        _check_batches(store, plan)
        foreseen = estimate(store, plan, self.budget)
        if plan.could_cost and self.budget is None:
            raise RunRefused(
                f"This run could cost money, and has no budget. The estimate is {foreseen.summary()}. "
                "Give budget=, in USD, to confirm."
            )
        _check_access(plan)
        run, lock = runs.create(
            store,
            plan.record,
            _recorded_outputs(plan),
            name=self.name,
            kind=plan.kind,
            dataset=plan.dataset or datasets.add(store, None, [dict(case) for case in plan.cases]),
            budget=self.budget,
            estimate=to_form(foreseen),
        )
        self._note(store, run)
        on_start(run)
        self._watch(run, Execution(store, run, lock, plan, self), f"Run {run}: {foreseen.summary()}")
        return run

    def resume(self, store: Store, run: int, plan: Plan) -> None:
        budget = runs.state(store, run).budget if self.budget is None else self.budget
        if plan.could_cost and budget is None:
            raise RunRefused(f"Run {run} could now cost money, and has no budget. Give budget=, in USD, to confirm.")
        _check_access(plan)
        record, regrade = taking_over(store, plan, runs.record(store, run))
        lock = runs.reopen(store, run, budget, record, regrade)
        self._watch(run, Execution(store, run, lock, plan, replace(self, budget=budget)), f"Run {run}: resuming")

    def _note(self, store: Store, run: int) -> None:
        if self.notes:
            runs.set_notes(store, run, storable(self.notes))

    def _watch(self, run: int, execution: Execution, heading: str) -> None:
        def follow(bar: ProgressBar | None) -> None:
            execution.follow(bar)
            if execution.stop_reason and (self.wait or bar):
                print(f"Run {run} did not complete. {execution.stop_reason}", file=sys.stderr)

        bar = ProgressBar(heading, execution.progress()) if self.progress else None
        if self.wait:
            follow(bar)
        elif bar:
            threading.Thread(target=follow, args=(bar,), daemon=True).start()


def _check_gradable(plan: Plan) -> None:
    if all(isinstance(candidate.producer, Recorded) for candidate in plan.candidates):
        return  # nothing would be bought, and the results say why
    if plan.graders and all(why_ungradable(grader, case) for grader in plan.graders for case in plan.cases):
        primary, first = plan.graders[0], plan.cases[0]
        raise RunRefused(
            f"No case can be graded. For {primary.name}, on case {first.case_id!r}, {why_ungradable(primary, first)}. "
            "Mend the cases or the grader, or choose another grader."
        )


def _check_batches(store: Store, plan: Plan) -> None:
    if plan.batch and plan.could_cost and not any(model.has_batch_rate for model in plan.models):
        raise RunRefused(
            "batch=True would save nothing here: it takes a candidate or a judge that is a model with a batch rate, "
            "on OpenAI or Anthropic. Leave it out to pay the full price."
        )
    for run in batches.awaiting(store):
        if run in plan.reuse or _buys_the_same(store, plan, runs.record(store, run)):
            raise RunRefused(
                f"Run {run} has a batch to collect, which this run would pay for again. Resume it first, with "
                f"lab.resume({run}) or `evalkit run resume {run}`, or delete it to give up its replies."
            )


def _buys_the_same(store: Store, plan: Plan, run: RunRecord) -> bool:
    """Whether both put some case to one model candidate, or have one judge grade one candidate, under any names."""
    ours, earlier = plan.record, run.plan
    judges = [grader.form for grader in ours.graders if grader.judges]
    shares_a_judge = any(same_but_for_code(judge, grader.form) for judge in judges for grader in earlier.graders)
    shares_a_candidate = any(
        same_but_for_code(identity(form, ours.routes), identity(theirs, earlier.routes))
        for candidate, form in zip(plan.candidates, ours.candidates, strict=True)
        if shares_a_judge or candidate.producer.models
        for theirs in earlier.candidates
    )
    return shares_a_candidate and not _inputs(plan.cases).isdisjoint(_inputs(datasets.load(store, run.dataset)))


def _inputs(cases: Iterable[Case]) -> set[bytes]:
    return {digest([case.get("input"), case.get("images")]) for case in cases}


def _check_access(plan: Plan) -> None:
    for model in set(plan.models):
        key_for(model.endpoint)
        if model.is_local:
            require_local()


def _recorded_outputs(plan: Plan) -> Iterator[tuple[Any, ...]]:
    """Stored at the start, so that a resumed run does not need the file they came from."""
    for index, candidate in enumerate(plan.candidates):
        if isinstance(recorded := candidate.producer, Recorded):
            for turn, position in enumerate(plan.order):
                for repeat in range(plan.repeats):
                    yield output_row((index, turn, repeat), recorded.output(plan.cases[position], repeat))
