"""Grades a run's stored outputs again, so that both sides of a comparison have the very same graders."""

from dataclasses import dataclass, replace

from evalkit.candidates.base import Producer
from evalkit.candidates.candidate import Candidate
from evalkit.candidates.showing import Shown
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, InputError
from evalkit.core.marks import changes, changes_since, in_words, same_but_for_code
from evalkit.core.output import Output
from evalkit.core.spec import Form, to_form
from evalkit.core.status import COMPLETED
from evalkit.engine.estimator import estimate
from evalkit.engine.execution import Execution
from evalkit.engine.jobs import Terms
from evalkit.engine.launch import remembered
from evalkit.engine.plan import Plan, stored_grader
from evalkit.gateway.endpoints import Directory
from evalkit.gateway.session import Session
from evalkit.store import datasets, results, runs
from evalkit.store.database import Store
from evalkit.store.records import REGRADE, PlanRecord, RunRecord


def doubts(ours: PlanRecord, theirs: PlanRecord) -> dict[str, list[str]] | None:
    """For each grader that may not have done the same in both runs, why not. None if they have other graders."""
    others = {grader.name: grader for grader in theirs.graders}
    if others.keys() != {grader.name for grader in ours.graders}:
        return None
    found = {}
    for grader in ours.graders:
        other = others[grader.name]
        if not same_but_for_code(grader.form, other.form) or grader.judges != other.judges:
            return None
        endpoints = {judge.rpartition("@")[2].partition("/")[0] for judge in grader.judges}
        if grader.uses_gateway:
            endpoints |= ours.servers.keys() & theirs.servers.keys()
        moved = [f"the server of {name!r}" for name in endpoints if ours.servers.get(name) != theirs.servers.get(name)]
        if reasons := changes(grader.form, other.form) + moved:
            found[grader.name] = reasons
    return found


@dataclass
class _Earlier(Producer):
    """Stands for a candidate whose outputs are copied, so that it is never asked."""

    stored: Form

    def form(self) -> Form:
        return self.stored

    async def produce(self, case: Case, session: Session, shown: Shown) -> Output:
        raise EvalkitError("it had no output to grade again")


def graded_like(store: Store, source: RunRecord, model: RunRecord) -> int:
    """The id of a run that has `source`'s outputs and `model`'s graders. It spends nothing."""
    doubted = doubts(model.plan, source.plan)
    if not doubted or source.plan.race or model.plan.race or source.plan.hash != model.plan.hash:
        return source.id
    for earlier in runs.records(store, dataset=source.dataset, kind=REGRADE, status=COMPLETED):
        if earlier.plan.reuse[0] == source.id and doubts(model.plan, earlier.plan) == {}:
            same_outputs = results.output_counts(store, earlier.id) == results.output_counts(store, source.id)
            if same_outputs and earlier.plan.candidates == source.plan.candidates:
                return earlier.id
    name, reasons = next(iter(doubted.items()))

    def refusal(obstacle: str) -> InputError:
        return InputError(
            f"Runs {model.id} and {source.id} have different graders: {name!r} differs in {in_words(reasons)}. "
            f"{obstacle} Run the candidates together, with reuse=[{model.id}, {source.id}] to keep their replies."
        )

    if store.read_only or runs.state(store, source.id).status != COMPLETED:
        raise refusal(f"Run {source.id} can be graded again only once it is complete, in a lab that can be written.")
    try:
        plan = _plan(store, source, model)
    except InputError:
        raise refusal(f"This process does not have the graders of run {model.id}.") from None
    stored = {grader.name: grader.form for grader in model.plan.graders}
    if since := [each for now in plan.record.graders for each in changes_since(stored[now.name], now.form)]:
        raise refusal(f"Since run {model.id}, there has been a change in {in_words(since)}.")
    kept = [at for at, grader in enumerate(source.plan.graders) if grader.name not in doubted]
    record = replace(plan.record, mixed=source.plan.mixed, servers=source.plan.servers | model.plan.servers)
    run, lock = runs.create_regrade(store, source, record, kept, to_form(estimate(store, plan, 0.0)))
    remembered(store)[run] = remembered(store).get(source.id, {}) | plan.functions
    Execution(store, run, lock, plan, Terms(budget=0.0)).follow(None)
    if runs.state(store, run).status != COMPLETED:
        runs.delete(store, run)
        raise refusal(f"Grading run {source.id} again would cost money, and a comparison has no budget.")
    return run


def _plan(store: Store, source: RunRecord, model: RunRecord) -> Plan:
    forms, functions = {grader.name: grader.form for grader in model.plan.graders}, remembered(store).get(model.id, {})
    return Plan(
        kind=REGRADE,
        dataset=source.dataset,
        hash=source.plan.hash,
        cases=datasets.load(store, source.dataset),
        candidates=[Candidate(_Earlier(form), name=form["name"]) for form in source.plan.candidates],
        graders=[stored_grader(forms[grader.name], functions) for grader in source.plan.graders],
        directory=Directory.of(store, model.plan.routes | source.plan.routes),
        repeats=source.plan.repeats,
        seed=source.plan.seed,
        limit=source.plan.limit,
        reuse=[source.id, model.id],
    )
