"""The one engine. A job is a candidate, a case and a repeat; a schedule says which jobs to do, and when."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from evalkit.candidates.recorded import Recorded
from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.output import Output
from evalkit.core.spec import storable, to_json
from evalkit.core.status import EXEMPT, REQUEST_ERROR, SCORED
from evalkit.engine.grader_faults import GraderFaults
from evalkit.engine.plan import Plan
from evalkit.engine.watch import Watch
from evalkit.gateway.batches import Batches
from evalkit.gateway.exchange import Deferred, Fault, Halt, RequestFailed, Uncertain
from evalkit.gateway.gateway import Gateway
from evalkit.gateway.ledger import Ledger
from evalkit.gateway.session import Session
from evalkit.gateway.throttle import FIRST_LIMIT, most_connections
from evalkit.gateway.workers import Workers
from evalkit.graders.base import describe, graded
from evalkit.readers.hidden import without_hidden
from evalkit.store import batches, results, runs
from evalkit.store.database import Store
from evalkit.store.journal import INSERT_GRADE, INSERT_OUTPUT, SET_OUTCOME, Journal
from evalkit.store.records import ASK, RaceOutcome

Job = tuple[int, int, int]
"""The candidate's index, the case's turn, and the repeat."""

_FUNCTIONS_AT_ONCE = 32
_JOBS_PER_REQUEST = 1.25  # the spare ones take the room of those that wait to retry
_BATCHING_SLOTS = 256
_LONGEST_STRETCH_S = 0.02


@dataclass(kw_only=True)
class Terms:
    """What may differ between a run and its resumption."""

    budget: float | None = None
    executor: Any = None
    replay_uncertain: bool = True
    wait: bool = True


def output_row(job: Job, output: Output) -> tuple[Any, ...]:
    made = (output.finish_reason, output.cost, output.latency_s, output.text, output.reasoning)
    data = None if output.data is None else to_json(output.data)
    messages = to_json(output.messages) if output.messages else None
    return (*job, output.status, output.reason and storable(output.reason), *made, data, messages)


def _grade_row(grade: Grade) -> tuple[object, ...]:
    detail = None if grade.detail is None else to_json(grade.detail)
    return grade.status, grade.score, grade.passed, storable(grade.table_reason), detail


class Engine:
    def __init__(self, store: Store, run: int, plan: Plan, terms: Terms) -> None:
        self.store, self.plan, self.run, self._has_executor = store, plan, run, terms.executor is not None
        self.journal = Journal(store, run, lambda error: self.gateway.stop(str(error)))
        self._watch = Watch(store, run, plan, self.journal, unattended=not terms.wait)
        ledger = Ledger(store, self.journal, run, plan.reuse, plan.directory.servers, self._watch.heirs)
        workers = Workers(plan.concurrency or _FUNCTIONS_AT_ONCE, terms.executor)
        self.gateway = Gateway(plan.directory, ledger, terms.budget, workers, plan.concurrency)
        self.gateway.replay_uncertain = terms.replay_uncertain
        self.batches = Batches(self.gateway, batches.still_open(store, run))
        self.gateway.defer = self.batches.defer if plan.batch else None
        self._deferred: set[Job] = set()
        self.ended: dict[int, str] = {}
        """The candidates that a fatal error ended, and why."""
        self.interrupted = False
        self.stored_outcome = runs.record(store, run).outcome
        """How far a race had come when it was taken up."""

        shape = len(plan.candidates), len(plan.order), plan.repeats
        self._answered = np.zeros(shape, dtype=bool)
        self._settled = np.zeros((*shape, len(plan.graders)), dtype=bool)
        self._load(store)
        self._faults = GraderFaults(plan, self.gateway, results.working_graders(store, run))
        self._complete = self._answered & self._settled.all(axis=-1)
        self.total, self.done, self.errors = math.prod(shape), int(self._complete.sum()), 0
        self.done_before = self.done
        self._open = 0
        self._rested = perf_counter()

    def _load(self, store: Store) -> None:
        """Marks what is not to be done again."""
        # An unreadable answer to a typed question is final. A committee's verifier is asked again.
        jobs = results.answered_jobs(store, self.run, unreadable_too=self.plan.kind == ASK)
        *answered, gradable = _indexes(jobs, 4)
        self._answered[*answered] = True
        self._settled[*answered] = (gradable == 0)[:, None]
        self._settled[_indexes(results.settled_grades(store, self.run), 4)] = True

    async def work(self, turns: Mapping[int, range]) -> None:
        """Does each candidate's unfinished jobs on its turns, case by case."""
        self.gateway.begin()
        jobs, fewest = self._jobs(turns), self._slots(turns)
        most = self.plan.concurrency or max(fewest, most_connections())

        def wanted() -> int:
            """Enough open jobs to fill every endpoint, so that candidates and judges do not wait on each other."""
            return min(most, max(fewest, int(_JOBS_PER_REQUEST * self.gateway.width)))

        def open_jobs() -> None:
            while self._open < wanted() and (job := next(jobs, None)):
                self._open += 1
                group.create_task(self._work_through(chain([job], jobs), wanted))

        async with asyncio.TaskGroup() as group:
            self.gateway.on_wider = open_jobs
            open_jobs()

    async def end_round(self) -> bool:
        """Sends the batches that jobs are waiting for, and says whether those jobs are to be done again."""
        if not await self.batches.submit():
            return False
        self._complete[:] = True
        self._complete[_indexes(list(self._deferred), 3)] = False
        self._deferred.clear()
        return True

    def record_outcome(self, outcome: RaceOutcome) -> None:
        self.journal.write(SET_OUTCOME, (to_json(outcome), self.run))

    def _slots(self, candidates: Iterable[int]) -> int:
        """Work that goes in chunks needs many jobs open at once. The gateway still limits requests."""

        def is_chunked(index: int) -> bool:
            producer = self.plan.candidates[index].producer
            if producer.models:
                return all(self.plan.directory.resolve(target).is_local for target in producer.models)
            return isinstance(producer, Recorded) or self._has_executor

        return self.plan.concurrency or (_BATCHING_SLOTS if all(map(is_chunked, candidates)) else FIRST_LIMIT)

    def _jobs(self, turns: Mapping[int, range]) -> Iterator[Job]:
        for turn in sorted(set().union(*turns.values())):
            candidates = [candidate for candidate, own in turns.items() if turn in own]
            first = turn % len(candidates)  # each goes first in turn, since whoever follows may find a cache warm
            for candidate in candidates[first:] + candidates[:first]:
                for repeat in range(self.plan.repeats):
                    if self.gateway.stop_reason:
                        return
                    if candidate not in self.ended and not self._complete[candidate, turn, repeat]:
                        yield candidate, turn, repeat

    async def _work_through(self, jobs: Iterator[Job], wanted: Callable[[], int]) -> None:
        for job in jobs:
            if self.gateway.stop_reason or job[0] in self.ended:  # since its first job was drawn
                continue
            try:
                await self._do(job)
            except Deferred:
                self._deferred.add(job)
            except Uncertain:
                self.done += 1
            except Halt as halt:
                self.interrupted |= halt.args == ("interrupted",)
                self.gateway.stop("It was interrupted." if self.interrupted else str(halt))
            if perf_counter() - self._rested > _LONGEST_STRETCH_S:  # jobs that never wait would hold everything up
                self._watch.look()
                self.journal.commit()
                self._rested = perf_counter()
                await asyncio.sleep(0)
            if self._open > wanted():
                break
        self._open -= 1

    async def _do(self, job: Job) -> None:
        case = self.plan.cases[self.plan.order[job[1]]]
        output = await self._output(job, case)
        has_failed = output.status not in (None, EXEMPT)
        if not has_failed and self.plan.graders:
            grades = await self._grades(job, case, output)
            has_failed = any(grade.status not in (SCORED, EXEMPT) for grade in grades)
        self.done += 1
        self.errors += has_failed

    async def _grades(self, job: Job, case: Case, output: Output) -> list[Grade]:
        """Makes and stores those that the output lacks."""
        index, turn, repeat = job
        output_of = partial(self._output_of, turn, repeat)
        session = Session(self.gateway, self.plan.candidates[index].name, case.case_id, repeat, "judge", output_of)
        session.output, session.images = output, case.input_images
        grades, waiting = [], []
        for position, grader in enumerate(self.plan.graders):
            if self._settled[index, turn, repeat, position]:
                continue
            if exemption := grader.exempts(case):
                grade = Grade.exempt(exemption)
            else:
                try:
                    grade = await graded(grader, case, output.text or "", session)
                except Deferred:  # the other judges' requests go in the same round
                    waiting.append(position)
                    continue
                self._faults.note(position, grade, is_bought=not self._answered[job])
            while session.opened:
                self._watch.graders[position].note(session.opened.pop())
            self.journal.write(INSERT_GRADE, (self.run, *job, position, *_grade_row(grade)))
            grades.append(grade)
        if waiting:
            self._answered[job] = self._settled[job] = True
            self._settled[job][waiting] = False
            raise Deferred
        return grades

    async def _output(self, job: Job, case: Case) -> Output:
        candidate = self.plan.candidates[job[0]]
        if isinstance(candidate.producer, Recorded):  # stored when the run was made
            return candidate.producer.output(case, job[2])
        if self._answered[job]:
            return self.journal.output(self.run, *job) or Output()
        session = Session(self.gateway, candidate.name, case.case_id, job[2], "candidate")
        session.images = case.input_images
        try:
            if exemption := self.plan.skips(case):
                output = Output(None, status=EXEMPT, reason=exemption)
            else:
                output = await candidate.producer.produce(without_hidden(case), session, candidate.shown(case))
        except Exception as error:
            output = Output(None, cost=session.cost or None, status=REQUEST_ERROR, reason=describe(error))
            if isinstance(error, RequestFailed) and error.fault is Fault.FATAL:
                self.ended.setdefault(job[0], str(error))
        for opened in session.opened:
            self._watch.candidates[job[0]].note(opened)
        self.journal.write(INSERT_OUTPUT, (self.run, *output_row(job, output)))
        return output

    def _output_of(self, turn: int, repeat: int, candidate: str) -> Output | None:
        job = self.plan.names.index(candidate), turn, repeat
        if job in self._deferred and not self._answered[job]:
            raise Deferred
        output = self.journal.output(self.run, *job)
        return output if output and output.text is not None else None

    async def close(self) -> None:
        try:
            self._faults.conclude()
            await self.batches.close()
            await self.gateway.close()
            self._watch.look(last=True)
        finally:
            self.journal.close()


def _indexes(rows: Any, width: int) -> tuple[Any, ...]:
    return tuple(np.asarray(rows, dtype=np.intp).reshape(-1, width).T)
