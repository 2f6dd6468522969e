"""The grader for answers that are numbers or formulas."""

from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any

from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.spec import check_number
from evalkit.gateway.session import Session
from evalkit.graders.base import Grader, Ungradable
from evalkit.graders.maths.answers import (
    Answer,
    Colons,
    Formula,
    NoAnswer,
    Several,
    in_output,
    in_reference,
    list_in_output,
)
from evalkit.graders.maths.numerals import ARITHMETIC
from evalkit.graders.maths.symbolic import equivalent, worked_out
from evalkit.graders.text import references


@dataclass
class Numeric(Grader):
    """Passes when the output's boxed or last number is within `tolerance` of a reference's.

    A number is read whole, be it `1,50,000`, `3 1/2`, `2.5 million` or a formula in LaTeX. A reference such as
    `3, 5, 7` wants them all, in any order. One that leaves a choice, as `2 or 3` does, is ungradable.

    | Kind | Examples |
    |---|---|
    | Separators and signs | `1,234.5`, `1.234,5`, `1 000`, `-$3` |
    | Fractions and powers | `3/4`, `2½`, `2e3`, `3 × 10⁸`, and repeating decimals in LaTeX |
    | Scales | `12k`, `1.5 lakh`, `1万2千`. Other units, and `%`, are passed over. |
    | Times and ratios | `9:30`, `3:4`. They are compared part by part, so `6:8` is not `3:4`. |
    | Formulas | `π/2`, `2x + 3`, `[1, 2)`, a `pmatrix`, by SymPy and math-verify. Over 10 seconds is an error. |

    An output that ends in a range or in a sum it has not worked out, such as `3-4` or `2 + 3`, fails. A reference
    that is an equation, or has no digit, is ungradable too.

    Args:
        expected: The right number, or a list of them. By default, each case's `expected`.
        tolerance: The greatest absolute difference that passes.
        name: Its name in tables. By default, its type.

    Example:
        lab.run(dataset, candidates, graders=[ek.Numeric(tolerance=0.01)])
    """

    type = "numeric"
    expected: Any = None
    _: KW_ONLY
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("tolerance", self.tolerance)

    def grade(self, case: Case, output: str) -> Grade:
        wanted = self._wanted(case)
        return self._compare(wanted, _given(output, wanted))

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        wanted = self._wanted(case)
        given = _given(output, wanted)
        if any(isinstance(answer, Formula | Several) for answer in (*wanted, given)):
            work = session.gateway.workers.call(Numeric._compare, self, wanted, given, here=True)
            grade: Grade = (await work)[0]
            return grade
        return self._compare(wanted, given)

    def _wanted(self, case: Case) -> list[Answer]:
        wanted, faults = [], []
        for text in references(case, self.expected):
            try:
                wanted.append(in_reference(text))
            except NoAnswer as fault:
                faults.append(fault)
        if not wanted:
            raise Ungradable(f"the reference {faults[0]}")
        return wanted

    def _compare(self, wanted: list[Answer], given: Answer | NoAnswer) -> Grade:
        try:
            values = [_value_of(answer) for answer in wanted]
        except NoAnswer as fault:
            raise Ungradable(f"the reference {fault}") from None
        try:
            found = _value_of(given)
        except NoAnswer as fault:
            return Grade.of(False, f"the output {fault}"[:200])
        return Grade.of(any(self._same(value, found) for value in values), f"expected {wanted[0]}, got {given}"[:200])

    def _same(self, wanted: Answer, given: Answer) -> bool:
        match wanted, given:
            case Decimal(), Decimal():
                return ARITHMETIC.subtract(given, wanted).copy_abs() <= Decimal(str(self.tolerance))
            case Colons(), Colons():
                return wanted.parts == given.parts and {wanted.half_of_day, given.half_of_day} != {"am", "pm"}
            case Formula(), Formula():
                return equivalent(wanted, given)
            case Several(), Several():
                same = [[self._same(one, other) for other in given.parts] for one in wanted.parts]
                return all(map(any, same)) and all(map(any, zip(*same, strict=True)))
            case _, Several():
                return all(self._same(wanted, part) for part in given.parts)
        return False


def _given(output: str, wanted: list[Answer]) -> Answer | NoAnswer:
    """The fault is kept for later, since an ungradable reference comes first."""
    try:
        return list_in_output(output) if any(isinstance(each, Several) for each in wanted) else in_output(output)
    except NoAnswer as fault:
        return fault


def _value_of(answer: Answer | NoAnswer) -> Answer:
    if isinstance(answer, NoAnswer):
        raise answer
    if isinstance(answer, Several):
        return Several(tuple(map(_value_of, answer.parts)))
    return worked_out(answer) if isinstance(answer, Formula) else answer
