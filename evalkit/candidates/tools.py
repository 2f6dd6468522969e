"""Typed Python functions as tools: their schemas, and their calls."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Final, NotRequired, TypedDict

lazy import pydantic
lazy from pydantic_core import to_json

from evalkit.core.errors import InputError
from evalkit.core.functions import Function, name_of
from evalkit.core.message import Call, Message, tool_message
from evalkit.core.schemas import read_tools
from evalkit.core.spec import Form, listed, storable
from evalkit.gateway.exchange import Halt, Reply
from evalkit.gateway.session import Session
from evalkit.gateway.user_function import UserFunction

RUNS: Final = "runs"
"""In a tool's stored form: that it is a function."""

_FAILED = "error"


class Tool:
    """A function, with the schema that its types and its docstring make."""

    def __init__(self, function: Function) -> None:
        self.function, self.name = function, name_of(function)
        try:
            self._arguments = _arguments_of(function)
            parameters = self._arguments.json_schema()
        except (NameError, ValueError, pydantic.PydanticUserError) as error:
            fault = str(error).partition("\n")[0]
            raise InputError(f"The tool {self.name!r} needs parameters of types that JSON can hold: {fault}") from None
        for part in (parameters, *parameters["properties"].values()):
            part.pop("title", None)  # it only repeats the name
        description = inspect.getdoc(function.func if isinstance(function, partial) else function)
        self.schema: Form = {"name": self.name, "description": description, "parameters": parameters}
        self._function = UserFunction(partial(_call_by_keywords, function), "arguments")

    async def run(self, call: Call, session: Session) -> Reply:
        """Its result, or what went wrong, in words for the model."""
        try:
            arguments = self._arguments.validate_json(call.written.strip() or "{}")
        except pydantic.ValidationError as error:
            faults = [
                f"{'.'.join(map(str, each['loc'])) or call.written[:200]}: {each['msg']}" for each in error.errors()
            ]
            return Reply(f"Error: the arguments do not fit. {'; '.join(faults)}", _FAILED)
        try:
            result, seconds = await self._function.run(session, (arguments,), {}, alone=True)
        except Exception as error:
            return Reply(storable(f"Error: {type(error).__name__}: {error}"), _FAILED)
        if not isinstance(result, str):
            result = to_json(result, fallback=_as_json).decode()
        return Reply(storable(result), latency_s=seconds)


def _call_by_keywords(function: Function, arguments: Form) -> object:
    return function(**arguments)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _arguments_of(function: Function) -> pydantic.TypeAdapter[Form]:
    """What checks a call's JSON and turns it into the function's types. What a `partial` binds is not offered."""
    bound = function.keywords if isinstance(function, partial) else {}
    fields: Form = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if name in bound:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"a model names each argument, so it cannot give {parameter}.")
        if parameter.annotation is parameter.empty:
            raise ValueError(f"{name!r} has no type. Give it one, as in `{name}: str`.")
        is_optional = parameter.default is not parameter.empty
        fields[name] = NotRequired[parameter.annotation] if is_optional else parameter.annotation
    typed_dict: Any = TypedDict  # called with fields that only a run can know
    return pydantic.TypeAdapter(pydantic.with_config(extra="forbid")(typed_dict("Arguments", fields)))


class Toolbox:
    """A candidate's tools: the schemas of them all, and the functions of those that can be run."""

    def __init__(self, given: object) -> None:
        tools = [Tool(each) if callable(each) else each for each in listed(given)]
        if stored := [tool.get("name") for tool in tools if isinstance(tool, Mapping) and tool.get(RUNS)]:
            raise InputError(f"The tool {stored[0]!r} is a function, which JSON cannot hold. Give the function itself.")
        self.runnable = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
        try:
            self.schemas = read_tools(tool.schema if isinstance(tool, Tool) else tool for tool in tools)
        except InputError as error:
            raise InputError(f"tools= cannot be used: {error}.") from None

    def form(self) -> list[Form]:
        return [{**tool, RUNS: True} if tool["name"] in self.runnable else tool for tool in self.schemas]

    def offered(self, own: Sequence[Mapping[str, Any]]) -> list[Form]:
        """These tools and a case's `own`. Where both have a name, the candidate's is the one."""
        return list({tool["name"]: dict(tool) for tool in (*own, *self.schemas)}.values())

    async def answer(self, call: Call, session: Session) -> Message:
        """A call's result. It is kept for this run alone, so that resuming does not repeat what the call did."""
        tool = self.runnable.get(call.name)
        if tool is None:
            known = ", ".join(self.runnable)
            return tool_message(call, f"Error: there is no tool {call.name!r}. Choose from: {known}.", is_error=True)
        ledger = session.gateway.ledger
        entry = session.entry(call.name, None, [ledger.run, call.id, call.written])
        result = ledger.recall(entry)
        if result is None:
            if session.gateway.stop_reason:
                raise Halt
            number = ledger.open(entry, 0.0)
            await ledger.journal.committed()  # with it go the reply that asks for this call, and earlier results
            result = await tool.run(call, session)
            ledger.answered(number, result, 0.0)
        session.seconds += result.latency_s
        return tool_message(call, result.text, is_error=result.finish_reason == _FAILED)
