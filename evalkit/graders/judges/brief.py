"""What a judge is told of one output: its rubric with the fields filled, and the conversation."""

from collections.abc import Sequence

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, InputError
from evalkit.core.message import calls_in, transcript
from evalkit.core.output import Output
from evalkit.core.template import as_filling, fields_in, fill
from evalkit.graders.base import Ungradable
from evalkit.graders.matching import ABSENT, value_at

_INSTRUCTING = ("system", "developer")


def _is_of_output(field: str, case: Case) -> bool:
    """A column comes first, if one has the name."""
    return (field == "output" or field.partition(".")[0] == "data") and field not in case.keys()  # noqa: SIM118


def output_fields(rubric: str, case: Case) -> list[str]:
    return [field for field in fields_in(rubric) if _is_of_output(field, case)]


def check_rubric(rubric: str, cases: Sequence[Case], owner: str, *, of_one_output: bool) -> None:
    for field in fields_in(rubric):
        if _is_of_output(field, cases[0]):
            if not of_one_output:
                raise InputError(f"The rubric of {owner} uses {{{field}}}, but it judges two outputs. Use a Judge.")
        elif all(case.get(field) is None for case in cases):
            columns = ", ".join(f"{{{name}}}" for name in cases[0] if name != field)
            raise InputError(
                f"The rubric of {owner} uses {{{field}}}, which no case has. Choose from {columns}; or write "
                f"{{data.{field}}} for what a function returns in data, or {{{{{field}}}}} for the text."
            )


def filled_rubric(rubric: str, case: Case, output: Output | None) -> str:
    """A rubric with no fields is sent as it is written. `output` is None for an estimate, which has none yet."""
    values = {}
    for field in fields_in(rubric):
        if _is_of_output(field, case):
            values[field] = _of_output(field, output) if output else ""
        elif case.get(field) is None:
            if output:
                raise Ungradable(f"the rubric uses {{{field}}}, which is empty in this case")
        elif field == "input":
            values[field] = case.input_text
        else:
            values[field] = as_filling(case[field])
    return fill(rubric, case, values) if values else rubric


def _of_output(field: str, output: Output) -> str:
    value = value_at({"output": output.text or "", "data": output.data}, field)
    if value is ABSENT or value is None:
        # An error, since another candidate may well be graded on this case.
        raise EvalkitError(f"the rubric uses {{{field}}}, which this output lacks; return it in Output(text, data=...)")
    return as_filling(value)


def conversation_shown(case: Case, output: Output) -> str | None:
    """The transcript, if it holds more than the input and one reply. A candidate's own system prompt is left out."""
    if not output.messages:
        return None
    given = case.input_messages
    messages = [each for each in output.messages if each["role"] not in _INSTRUCTING or each in given]
    is_one_reply = len(messages) <= len(given) + 1 and not any(map(calls_in, messages[-1:]))
    return None if is_one_reply and not output.calls(case) else transcript(messages)


def as_material(conversation: str | None) -> dict[str, str]:
    """For `quoted`, whose mark is a hash of the names too, so a conversation is named only where there is one."""
    return {"conversation": conversation} if conversation else {}
