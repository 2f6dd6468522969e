"""What the lab already knows of a plan's outputs, for its estimate: which will be reused, and how large they are."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalkit.candidates.candidate import Candidate, identity
from evalkit.candidates.function import FunctionProducer
from evalkit.candidates.recorded import Recorded
from evalkit.core.case import Case
from evalkit.core.output import Output
from evalkit.core.spec import to_json
from evalkit.core.template import as_filling
from evalkit.engine.plan import Plan, shuffled
from evalkit.gateway.renumbering import former_ids
from evalkit.graders.matching import ABSENT, value_at
from evalkit.store import datasets, results, runs
from evalkit.store.database import Store


class Size(NamedTuple):
    """In bytes."""

    usual: float
    longest: float


class KnownOutputs:
    """A candidate's recorded outputs, or those that a function gave when it last ran."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._outputs = outputs
        self._sizes: dict[str, Size] = {}

    @classmethod
    def of(cls, store: Store, candidate: Candidate, cases: Sequence[Case]) -> KnownOutputs | None:
        producer, outputs = candidate.producer, []
        if isinstance(producer, Recorded):
            outputs = [producer.output(case, 0) for case in cases]
        elif isinstance(producer, FunctionProducer):
            outputs = [Output.stored(*row) for row in runs.latest_outputs(store, producer.label)]
        return cls(outputs) if outputs else None

    @property
    def size(self) -> Size:
        return self._measured(lambda output: to_json(output.messages) if output.messages else output.text or "")

    def size_of(self, path: str) -> Size:
        """Of a part of their data, such as `data.context`, written into a rubric."""

        def filling(output: Output) -> str:
            value = value_at({"data": output.data}, path)
            return "" if value is ABSENT or value is None else as_filling(value)

        if path not in self._sizes:
            self._sizes[path] = self._measured(filling)
        return self._sizes[path]

    def _measured(self, text_of: Callable[[Output], str]) -> Size:
        sizes = [len(text_of(output).encode()) for output in self._outputs]
        return Size(fmean(sizes), max(sizes))


class Reusable:
    """The runs that a plan reuses."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self._plan = plan
        self._sources = [_Source(store, plan, run) for run in plan.reuse]

    def shares_to_buy(self, candidate: Candidate) -> NDArray[np.float64]:
        """The share of each turn's repeats that those runs lack: a row for its outputs, then one for each grader."""
        plan = self._plan
        held = np.zeros((1 + len(plan.graders), len(plan.order), plan.repeats), dtype=bool)
        ours = identity(candidate.form(), plan.directory.routes)
        for source in self._sources:
            for index, theirs in enumerate(source.identities):
                if theirs == ours:
                    source.mark(held, candidate, index)
        return np.asarray(1 - held.mean(axis=2))


class _Source:
    def __init__(self, store: Store, plan: Plan, run: int) -> None:
        record = runs.record(store, run)
        earlier, self._plan = record.plan, plan
        has_moved = earlier.moved(plan.directory.servers)
        self.identities = [] if has_moved else [identity(form, earlier.routes) for form in earlier.candidates]
        self._answered = {job[:3] for job in results.answered_jobs(store, run, unreadable_too=True)}
        self._graded = set(results.settled_grades(store, run))
        theirs = [grader.form for grader in earlier.graders]
        self._twins = [theirs.index(each.form) if each.form in theirs else None for each in plan.record.graders]
        cases, self._former_ids = plan.cases, {case.case_id: case.case_id for case in plan.cases}
        if earlier.hash != plan.hash:
            cases = datasets.load(store, record.dataset)
            self._former_ids = former_ids(plan.cases, cases)
        order = shuffled(len(cases), earlier.seed).tolist()
        self._turns = {cases[position].case_id: (turn, cases[position]) for turn, position in enumerate(order)}

    def mark(self, held: NDArray[np.bool], candidate: Candidate, index: int) -> None:
        """Marks the outputs and grades that it got as its candidate `index`, and that would be asked for alike now."""
        plan = self._plan
        for turn, position in enumerate(plan.order):
            case = plan.cases[position]
            if case.case_id not in self._former_ids:
                continue
            former_turn, former = self._turns[self._former_ids[case.case_id]]
            repeats = [repeat for repeat in range(plan.repeats) if (index, former_turn, repeat) in self._answered]
            is_same = case is former
            if not repeats or not (is_same or _given(candidate, case) == _given(candidate, former)):
                continue
            held[0, turn, repeats] = True
            for row, (grader, twin) in enumerate(zip(plan.graders, self._twins, strict=True), 1):
                kept = [repeat for repeat in repeats if (index, former_turn, repeat, twin) in self._graded]
                if kept and (is_same or grader.calls(case) == grader.calls(former)):
                    held[row, turn, kept] = True


def _given(candidate: Candidate, case: Case) -> object:
    """What its output depends on: a model's requests, or the columns that a function may read."""
    if isinstance(candidate.producer, Recorded):
        return case.case_id
    if calls := candidate.producer.calls(case, candidate.shown(case)):
        return calls, case.input_images
    return {name: value for name, value in case.blind().items() if name != "case_id"}
