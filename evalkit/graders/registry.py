"""Graders from what users give in their place: a function, a JSON form, a list of forms, or a form in each case."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from math import inf
from typing import Any

import numpy as np

from evalkit.core.case import Case
from evalkit.core.errors import InputError
from evalkit.core.functions import Function
from evalkit.core.grade import Grade
from evalkit.core.spec import Form, from_form, listed, to_json
from evalkit.core.status import SCORED
from evalkit.gateway.exchange import Foreseen
from evalkit.gateway.session import Session
from evalkit.gateway.user_function import UserFunction
from evalkit.graders.base import Grader, Ungradable, graded
lazy from evalkit.graders.calls import ToolCalls
lazy from evalkit.graders.choice import Choice
lazy from evalkit.graders.fields import JsonFields
lazy from evalkit.graders.judges.mqm import Mqm
lazy from evalkit.graders.judges.pairwise import Pairwise
lazy from evalkit.graders.judges.rubric import Judge
lazy from evalkit.graders.judges.rules import Rules
lazy from evalkit.graders.labels import Label
lazy from evalkit.graders.maths import Numeric
lazy from evalkit.graders.structured import JsonSchema
lazy from evalkit.graders.text import Contains, Exact, Regex
lazy from evalkit.graders.translation.checks import LengthRatio, Numbers, Placeholders, Tags, Translated
lazy from evalkit.graders.translation.glossary import Glossary
lazy from evalkit.graders.translation.metrics import Bleu, ChrF, Ter


@cache
def grader_types() -> dict[str, type[Grader]]:
    """The only classes that a form can name, so that data never chooses code."""
    general = [Exact, Contains, Regex, Numeric, JsonSchema, Judge, Rules, Pairwise]
    applications = [ToolCalls, JsonFields, Label, Choice]
    translation = [ChrF, Bleu, Ter, Placeholders, Tags, Numbers, Glossary, LengthRatio, Translated, Mqm]
    kinds: list[Any] = [*general, *applications, *translation, All]
    return {kind.type: kind for kind in kinds}


def as_grader(given: Any) -> Grader:
    """A grader from itself, a function, its JSON form or its type's name."""
    if isinstance(given, Grader):
        return given
    if isinstance(given, type) and issubclass(given, Grader):
        raise InputError(f"{given.__name__} is a class. Write {given.__name__}() to make a grader of it.")
    if callable(given):
        return Custom(given)
    form = {"type": given} if isinstance(given, str) else given
    kind = form.get("type") if isinstance(form, Mapping) else form
    if not isinstance(kind, str) or kind not in grader_types():
        raise InputError(f"There is no grader type {kind!r:.80}. Choose from: {', '.join(grader_types())}.")
    fields = {field: value for field, value in form.items() if field != "type"}
    return from_form(grader_types()[kind], fields, f"The {kind} grader")


def _refuse_files(form: object) -> None:
    """A case is stored as it is, so its grader would read the file anew on each run, on whatever machine."""
    if isinstance(form, Mapping):
        if form.get("type") == "glossary" and isinstance(form.get("terms"), str):
            raise InputError(
                f"A case's own glossary cannot name the file {form['terms']!r:.80}. Give its terms, or give "
                "Glossary(file) in graders=."
            )
        for part in listed(form.get("graders")):
            _refuse_files(part)


def why_ungradable(grader: Grader, case: Case) -> str | None:
    """Why no output could be graded on this case, as far as can be told without asking a model or a user's code."""
    if isinstance(grader, OwnGraders) and case.grader:
        return why_ungradable(grader.of(case), case)
    if isinstance(grader, All):
        return next(filter(None, (why_ungradable(part, case) for part in grader.parts)), None)
    if type(grader) in grader_types().values() and not grader.models:
        try:
            grader.grade(case, "0")
        except Ungradable as error:
            return str(error)
        except Exception:  # the run will say, beside the output that it concerns
            return None
    return None


class GraderCache(dict[str, Grader]):
    """Graders by their forms, made once each."""

    def grader(self, form: Form) -> Grader:
        key = to_json(form)
        if key not in self:
            _refuse_files(form)
            self[key] = as_grader(form)
        return self[key]

    def check_case(self, case: Form) -> None:
        """Refuses a case if its grader, or that of one of its rules, cannot be made."""
        for owner in (case, *(case.get("rules") or ())):
            if owner.get("grader"):
                self.grader(owner["grader"])


@dataclass
class Custom(Grader):
    """A function `(case, output)` that returns a bool, a number or a `Grade`, with its range and direction.

    Args:
        function: Takes `(case, output)`, where `output` is the text. It may be `async`, and may add the parameters
            `data` and `messages` for the rest of the output, and `gateway` if it asks a model.
        range: Its lowest and highest score. A score outside them is an error.
        lower_is_better: Whether a lower score is the better one.
        name: Its name in tables. By default, the function's.

    Example:
        words = ek.Custom(lambda case, output: len(output.split()), name="words", lower_is_better=True)
        lab.run(dataset, candidates, graders=[words])
    """

    type = "function"
    function: Function
    _: KW_ONLY
    range: tuple[float, float] | None = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        self._function = UserFunction(self.function, "case", "output", offered=("data", "messages"))
        self.name = self.name or self._function.name
        self.uses_gateway = self._function.uses_gateway
        super().__post_init__()
        if self.range is not None:
            if np.shape(self.range) != (2,) or not -inf < self.range[0] < self.range[1] < inf:
                raise InputError(f"range must be (lowest, highest), both finite, not {self.range!r}.")
            self.range = (float(self.range[0]), float(self.range[1]))

    def form(self) -> Form:
        return {**super().form(), "function": self._function.name}

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        extras: Form = {}  # copies, since the next grader must see them unchanged
        if "data" in self._function.wants:
            extras["data"] = deepcopy(session.output.data)
        if "messages" in self._function.wants:
            extras["messages"] = deepcopy(session.output.conversation(case))
        result, _ = await self._function.call(session, case, output, **extras)
        if isinstance(result, Grade):
            to_json(result.detail)
            passed = None if result.passed is None else bool(result.passed)
            return replace(result, passed=passed, reason=str(result.reason or ""))
        return Grade.of(bool(result)) if isinstance(result, bool | np.bool_) else Grade(result)


@dataclass
class All(Grader):
    """Passes when each of several pass/fail graders does.

    Args:
        graders: Graders or their JSON forms. None may be a function.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.All([ek.Numeric(), ek.Contains("km")])])
    """

    type = "all"
    graders: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.graders, list | tuple) or not self.graders:
            raise InputError("The all grader needs a list of graders in 'graders'.")
        self._parts = [as_grader(part) for part in self.graders]
        if any(isinstance(part, Custom) for part in self._parts):
            raise InputError("The all grader is data, so it cannot hold a function. Give that as a grader of its own.")
        self.graders = [part.form() for part in self._parts]

    @property
    def parts(self) -> Iterable[Grader]:
        return self._parts

    def check(self, cases: Sequence[Case]) -> None:
        for part in self._parts:
            part.check(cases)

    def exempts(self, case: Case) -> str:
        reasons = [part.exempts(case) for part in self._parts]
        return reasons[0] if all(reasons) else ""

    def calls(self, case: Case) -> list[Foreseen]:
        return [call for part in self._parts for call in part.calls(case)]

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        grades = [await graded(part, case, output, session) for part in self._parts]
        if unscored := [grade for grade in grades if grade.status != SCORED]:
            return unscored[0]
        if any(grade.passed is None for grade in grades):
            raise Ungradable("one of the graders gives a score, not a pass or fail")
        return Grade.of(all(g.passed for g in grades), "; ".join(g.reason for g in grades if not g.passed))


class OwnGraders(Grader):
    """Each case's own grader. They share one mean, so they must share a range and a direction."""

    type = "case"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._cache = GraderCache()

    def of(self, case: Case) -> Grader:
        return self._cache.grader(case.grader or {})

    def check(self, cases: Sequence[Case]) -> None:
        served: dict[int, list[Case]] = {}
        for case in cases:
            if case.grader:
                served.setdefault(id(self._cache.grader(case.grader)), []).append(case)
        scales = {(grader.range, grader.lower_is_better): grader.type for grader in self._cache.values()}
        if len(scales) > 1:
            raise InputError(
                f"The cases' graders {' and '.join(scales.values())} score on different scales, and cannot share "
                "a mean. Give one of them in graders= for the whole run."
            )
        self.range, self.lower_is_better = next(iter(scales))
        for grader in self._cache.values():
            grader.check(served[id(grader)])

    @property
    def parts(self) -> Iterable[Grader]:
        return self._cache.values()

    def exempts(self, case: Case) -> str:
        return self.of(case).exempts(case) if case.grader else ""

    def calls(self, case: Case) -> list[Foreseen]:
        return self.of(case).calls(case) if case.grader else []

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        if not case.grader:
            raise Ungradable("the case has no grader of its own")
        return await self.of(case).assess(case, output, session)
