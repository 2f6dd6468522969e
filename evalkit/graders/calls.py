"""The grader of tool calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalkit.core.case import Case
from evalkit.core.grade import Grade
from evalkit.core.message import Call
from evalkit.core.output import Output
from evalkit.core.spec import Form, check_switch, to_json
from evalkit.gateway.session import Session
from evalkit.graders.base import Grader, Ungradable
from evalkit.graders.matching import check_reference, difference

type Pairs = dict[int, int]
"""For each expected call that was made, the position of the call that made it."""


@dataclass
class ToolCalls(Grader):
    """Passes when the output's tool calls pair off one to one with the case's `expected_calls`.

    An argument may be `{"$any": [a, b]}`, with `"$optional": true` if it can be left out. An empty list means that
    nothing may be called. A failure's detail has `first_wrong`: that call's position among the output's, from 0, or
    None if a call is only missing.

    All the calls of a conversation count, but not those in the case's input.

    Args:
        ordered: Whether the calls must come in the expected order.
        extra: Whether further calls are allowed beside the expected ones.
        case_sensitive: Whether upper and lower case differ in the arguments' values.
        name: Its name in tables. By default, its type.

    Example:
        case = {"input": "Rain in Oslo?", "expected_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}
        lab.run(lab.add_dataset("calls", [case]), ek.Candidate("big@gpu", tools=[weather]), graders=[ek.ToolCalls()])
    """

    type = "tool_calls"
    ordered: bool = False
    extra: bool = False
    case_sensitive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for switch in ("ordered", "extra", "case_sensitive"):
            check_switch(switch, getattr(self, switch))

    async def assess(self, case: Case, output: str, session: Session) -> Grade:
        return self.grade(case, session.output)

    def grade(self, case: Case, output: str | Output) -> Grade:
        expected = case.get("expected_calls")
        if not isinstance(expected, list):
            raise Ungradable("the case has no 'expected_calls'; give an empty list if nothing should be called")
        check_reference(expected)
        calls = output.calls(case) if isinstance(output, Output) else []
        fits = [[at for at, wanted in enumerate(expected) if not self._fault(call, wanted)] for call in calls]
        pairs = _in_order(fits) if self.ordered else _in_any_order(fits)
        missing = [wanted for at, wanted in enumerate(expected) if at not in pairs]
        wrong = sorted(set(range(len(calls))) - set(pairs.values()))
        if self.extra and expected:
            wrong = [at for at in wrong if any(wanted["name"] == calls[at].name for wanted in missing)]
        if wrong:
            call = calls[wrong[0]]
            reason = f"call {wrong[0] + 1}, {call.name:.80}: {self._why_unpaired(call, missing)}"
            return Grade(0.0, False, reason, detail={"first_wrong": wrong[0]})
        if missing:
            reason = f"no call of {missing[0]['name']} with {to_json(missing[0].get('arguments', {})):.200}"
            return Grade(0.0, False, reason + (" in its turn" if self.ordered else ""), detail={"first_wrong": None})
        return Grade.of(True)

    def _fault(self, call: Call, wanted: Form) -> str:
        if call.name != wanted["name"]:
            return f"expected a call of {wanted['name']}"
        if (arguments := call.arguments) is None:
            return f"its arguments are not a JSON object: {call.written:.80}"
        return difference(arguments, wanted.get("arguments", {}), "", case_sensitive=self.case_sensitive)

    def _why_unpaired(self, call: Call, missing: Sequence[Form]) -> str:
        if not missing:
            return "it was not expected"
        namesakes = [wanted for wanted in missing if wanted["name"] == call.name]
        faults = [self._fault(call, wanted) for wanted in namesakes or missing]
        return faults[0] if all(faults) else "it is out of order"


def _in_order(fits: list[list[int]]) -> Pairs:
    """`fits` has, for each call, the positions of the expected calls that it matches."""
    pairs: Pairs = {}
    for call, matched in enumerate(fits):
        if len(pairs) in matched:
            pairs[len(pairs)] = call
    return pairs


def _in_any_order(fits: list[list[int]]) -> Pairs:
    """A largest pairing. An earlier call moves aside for a later one if it can, and never loses its place."""
    pairs: Pairs = {}

    def place(call: int, tried: set[int]) -> bool:
        for wanted in sorted(fits[call], key=pairs.__contains__):
            if wanted not in tried:
                tried.add(wanted)
                if wanted not in pairs or place(pairs[wanted], tried):
                    pairs[wanted] = call
                    return True
        return False

    for call in range(len(fits)):
        place(call, set())
    return pairs
