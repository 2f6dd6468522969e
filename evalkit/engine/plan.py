"""What a run will do, checked before anything is sent, and stored so that it can be taken up again."""

import copy
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from evalkit.candidates.base import Producer
from evalkit.candidates.candidate import Candidate, read_candidate, supplied
from evalkit.candidates.function import FunctionProducer
from evalkit.candidates.recorded import Recorded
from evalkit.candidates.workflow import Workflow
from evalkit.core import __version__
from evalkit.core.case import Case
from evalkit.core.errors import InputError, RunRefused, not_found
from evalkit.core.functions import name_of
from evalkit.core.marks import Mark
from evalkit.core.marks.values import is_own
from evalkit.core.output import Output
from evalkit.core.spec import Form, check_number, listed
from evalkit.gateway.endpoints import Directory, Model
from evalkit.graders.base import Grader
from evalkit.graders.choice import asks_for_choices
from evalkit.graders.registry import Custom, OwnGraders, as_grader
from evalkit.readers.hidden import without_hidden
from evalkit.store import datasets, results, runs
from evalkit.store.database import Store
from evalkit.store.records import PLAIN, RULES, GraderRecord, PlanRecord, RaceQuestion, RunRecord
lazy from evalkit.graders.translation.glossary import terms_of


def shuffled(size: int, seed: int) -> NDArray[np.intp]:
    """The position of the case that has each turn. Stored runs rely on it, and NumPy has frozen this generator."""
    return np.random.RandomState(seed).permutation(size)


class Planning(TypedDict):
    """What every kind of run gives its plan."""

    directory: Directory
    repeats: int
    seed: int
    concurrency: int | None
    reuse: Sequence[int]
    limit: int | None
    batch: bool


@dataclass(kw_only=True)
class Plan:
    """`dataset` is None for cases that are stored with the run."""

    kind: str = PLAIN
    dataset: int | None
    hash: str
    cases: Sequence[Case]
    candidates: Sequence[Candidate]
    graders: Sequence[Grader]
    directory: Directory
    repeats: int = 1
    seed: int = 0
    concurrency: int | None = None
    reuse: Sequence[int] = ()
    limit: int | None = None
    batch: bool = False
    race: RaceQuestion | None = None
    earlier_tries: int = 0

    def __post_init__(self) -> None:
        check_number("repeats", self.repeats, 1, 10_000, whole=True)
        check_number("concurrency", self.concurrency, 1, 10_000, whole=True, optional=True)
        check_number("seed", self.seed, 0, 2**32 - 1, whole=True)
        check_number("limit", self.limit, 1, whole=True, optional=True)
        if not isinstance(self.batch, bool):
            raise InputError(f"batch must be True or False, not {self.batch!r:.80}.")
        if self.limit is not None:
            self.limit = int(self.limit) if self.limit < len(self.cases) else None
        if not self.candidates:
            raise InputError("A run needs at least one candidate, such as 'model@endpoint'.")
        for kind, parts in (("candidates", self.candidates), ("graders", self.graders)):
            if twice := [name for name, count in Counter(part.name for part in parts).items() if count > 1]:
                raise InputError(f"Two {kind} are named {twice[0]!r}. Give one of them another name=.")
        if shared := [g.name for g in self.graders if isinstance(g, Custom) and g.name in self.names]:
            raise InputError(f"A candidate and a grader function are both named {shared[0]!r}. Give one another name=.")
        columns = list(self.cases[0])
        for grader in self.graders:
            grader.check(self.cases)
            if absent := [rival for rival in grader.rivals if rival not in self.names]:
                raise not_found(f"candidate for {grader.name} to be against, named", absent[0], self.names)
        self.candidates = [copy.copy(candidate) for candidate in self.candidates]
        for candidate in self.candidates:
            if isinstance(workflow := candidate.producer, Workflow) and workflow.lacks_glossary(columns):
                candidate.producer = replace(workflow, glossary=terms_of(self.graders) or None)
            if (
                isinstance(workflow := candidate.producer, Workflow)
                and "choices" in columns
                and asks_for_choices(self.graders)
            ):
                candidate.producer = replace(workflow, letters_choices=True)
            candidate.producer.check(list(without_hidden(self.cases[0])))
            candidate.draw_rules(self.cases, self.seed)
            if isinstance(recorded := candidate.producer, Recorded) and recorded.source is not None:
                candidate.producer = recorded.read(self.cases, columns, self.repeats)
        workers: list[Producer | Grader] = [*(candidate.producer for candidate in self.candidates), *self.graders]
        self.models: list[Model] = [self.directory.resolve(target) for part in workers for target in part.models]
        self.uses_gateway = any(part.uses_gateway for part in workers)
        if self.race:
            self._check_race(self.race)

    def _check_race(self, race: RaceQuestion) -> None:
        if len(self.names) < 2:
            raise InputError("A race needs a challenger beside its baseline.")
        low, high = self.graders[0].range or (-np.inf, np.inf)
        check_number("margin", race.margin, low - high, high - low)
        check_number("confidence", race.confidence, 0.5, 0.99999)
        if any(grader.rivals for grader in self.graders):
            raise InputError(
                "A race runs its candidates side by side, so it cannot use a pairwise grader. Use lab.run."
            )

    @property
    def names(self) -> list[str]:
        return [candidate.name for candidate in self.candidates]

    @cached_property
    def order(self) -> list[int]:
        """The positions of the cases that it takes, by turn."""
        return shuffled(len(self.cases), self.seed)[: self.limit].tolist()  # type: ignore[no-any-return]

    def skips(self, case: Case) -> str:
        """Why the case is not even put to the candidates, if so: a rules run wants nothing of one without rules."""
        return self.graders[0].exempts(case) if self.kind == RULES else ""

    @property
    def could_cost(self) -> bool:
        return self.uses_gateway or not all(model.is_free for model in self.models)

    @property
    def functions(self) -> dict[str, Any]:
        """The code in this plan, by the name of its candidate or grader."""
        found = {name: function for candidate in self.candidates for name, function in candidate.functions.items()}
        return found | {grader.name: code for grader in self.graders if (code := _code_of(grader)) is not None}

    @cached_property
    def candidate_marks(self) -> dict[int, Mark]:
        """By index. They are made for each plan, since a function's globals may have changed since it was wrapped."""
        code = (candidate.producer.code for candidate in self.candidates)
        columns = cache(lambda: {column for case in self.cases for column in case})
        return {index: Mark(each, columns()) for index, each in enumerate(code) if each is not None}

    @cached_property
    def grader_marks(self) -> dict[int, Mark]:
        return {index: Mark(code) for index, code in enumerate(map(_code_of, self.graders)) if code is not None}

    @cached_property
    def record(self) -> PlanRecord:
        graders = [
            GraderRecord(
                name=grader.name,
                form=_marked(grader.form(), self.grader_marks.get(index)),
                range=grader.range,
                lower_is_better=grader.lower_is_better,
                judges=sorted({self.directory.routes[target] for target in grader.models}),
                uses_gateway=grader.uses_gateway,
                signature=grader.signature(self.cases),
            )
            for index, grader in enumerate(self.graders)
        ]
        used = {model.endpoint.name for model in self.models}
        return PlanRecord(
            hash=self.hash,
            candidates=[_marked(each.form(), self.candidate_marks.get(at)) for at, each in enumerate(self.candidates)],
            graders=graders,
            routes=self.directory.routes,
            servers={name: mark for name, mark in self.directory.servers.items() if name in used or self.uses_gateway},
            versions={"evalkit": __version__, "python": platform.python_version()},
            repeats=self.repeats,
            seed=self.seed,
            concurrency=self.concurrency,
            reuse=list(self.reuse),
            limit=self.limit,
            batch=self.batch,
            race=self.race,
            earlier_tries=self.earlier_tries,
        )


def _code_of(grader: Grader) -> object:
    if isinstance(grader, Custom):
        return grader.function
    return grader if is_own(type(grader)) else None


def _marked(form: Form, mark: Mark | None) -> Form:
    return form if mark is None else {**form, "code": mark.form()}


def graders_for(given: Any, cases: Sequence[Case]) -> list[Grader]:
    """The cases' own graders first, then those given. With neither, translations have defaults."""
    graders = [copy.copy(as_grader(grader)) for grader in listed(given)]
    if any(case.grader for case in cases):
        return [OwnGraders(), *graders]
    if not graders and any(case.get("target_lang") for case in cases):
        has_references = any(case.references for case in cases)
        checks = ["translated", "placeholders", "tags", "numbers", "length_ratio"]
        return [as_grader(kind) for kind in (["chrf"] if has_references else checks)]
    if not graders:
        raise RunRefused("There is nothing to grade with. Give graders=[ek.Exact()], say, or give the cases graders.")
    return graders


def functions_by_name(functions: Any) -> dict[str, Any]:
    """From a dict by name, or a list of functions and of the candidates and graders that wrap them."""
    found: dict[str, Any] = {}
    for name, given in functions.items() if isinstance(functions, Mapping) else ((None, f) for f in listed(functions)):
        if isinstance(given, Custom):
            found[name or given.name] = given.function
        elif isinstance(given, Grader):
            found[name or given.name] = given
        elif isinstance(given, Candidate):
            if isinstance(given.producer, FunctionProducer):
                found[name or given.name] = given.producer.function
            else:  # its tools, also under their own names, for a production that has another
                found = {name_of(tool): tool for tool in given.functions.values()} | found | given.functions
        elif given is not None:
            found[name or name_of(given)] = given
    return found


def stored_plan(
    store: Store, run: RunRecord, given: Mapping[str, Any], remembered: Mapping[str, Any], concurrency: int | None
) -> Plan:
    """A run's plan, with the functions that are `given` now in place of those `remembered` from its start."""
    kept = {name: function for name, function in remembered.items() if name_of(function) not in given}
    functions, stored = {**kept, **given}, run.plan
    cases = datasets.load(store, run.dataset)
    candidates = [read_candidate(candidate, functions) for candidate in stored.candidates]
    order = shuffled(len(cases), stored.seed)
    for index, candidate in enumerate(candidates):
        if isinstance(candidate.producer, Recorded):
            rows = results.page(store, "outputs", ["output", "data", "messages"], run.id, index, range(len(cases)))
            takes = [dict.fromkeys((case.case_id for case in cases), Output()) for _ in range(stored.repeats)]
            for turn, repeat, _, *kept in rows:
                takes[repeat][cases[order[turn]].case_id] = Output.stored(*kept)
            candidate.producer.hold(takes)
    return Plan(
        kind=run.kind,
        dataset=run.dataset,
        hash=stored.hash,
        cases=cases,
        candidates=candidates,
        graders=[stored_grader(grader.form, functions) for grader in stored.graders],
        directory=Directory.of(store, stored.routes),
        repeats=stored.repeats,
        seed=stored.seed,
        concurrency=stored.concurrency if concurrency is None else concurrency,
        reuse=[source for source in stored.reuse if runs.exists(store, source)],
        limit=stored.limit,
        batch=stored.batch,
        race=stored.race,
        earlier_tries=stored.earlier_tries,
    )


def stored_grader(form: Form, functions: Mapping[str, Any]) -> Grader:
    if form["type"] == OwnGraders.type:
        return OwnGraders()
    if form["type"] != Custom.type:
        return as_grader(supplied({"function": form["name"], **form}, functions) if "code" in form else form)
    return Custom(
        supplied(form, functions), name=form["name"], range=form.get("range"), lower_is_better=form["lower_is_better"]
    )
