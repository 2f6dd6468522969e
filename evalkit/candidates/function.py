"""A user's function as a candidate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from evalkit.candidates.base import Producer
from evalkit.candidates.prompts import with_rules
from evalkit.candidates.showing import Shown
from evalkit.core.case import Case, WatchedCase
from evalkit.core.errors import EvalkitError
from evalkit.core.functions import Function
from evalkit.core.message import (
    Message,
    after_history,
    assistant_message,
    last_text,
    read_messages,
    text_in,
    without_native,
)
from evalkit.core.output import Output
from evalkit.core.spec import Form, check_number, from_json, storable, to_json
from evalkit.gateway.exchange import Reply, Request
from evalkit.gateway.reported import ReportedCosts
from evalkit.gateway.session import Session
from evalkit.gateway.user_function import UserFunction
from evalkit.graders.judges.rules import rule_text


class FunctionProducer(Producer):
    """Only with a `version` can its outputs be reused, since it may depend on a service that no mark covers."""

    def __init__(self, function: Function, version: object = None, label: str | None = None) -> None:
        self.function = function
        self._function = UserFunction(function, "case")
        self.uses_gateway = self._function.uses_gateway
        self.label = label or self._function.name  # tells apart the functions that one factory makes
        version = getattr(function, "version", None) if version is None else version
        self.version = None if version is None else str(version)

    @property
    def default_name(self) -> str:
        return self.label

    @property
    def code(self) -> object:
        return self.function

    def form(self) -> Form:
        return {
            "function": self._function.name,
            "label": self.label,
            "version": self.version,
        }

    async def produce(self, case: Case, session: Session, shown: Shown) -> Output:
        columns = dict(case.blind(), **({"rules": list(shown.rules)} if shown.rules else {}))
        ledger, entry = session.gateway.ledger, None
        if self.version is not None:
            asked: list[object] = [self.label, self.version, columns]
            if shown.rules and self.uses_gateway:  # its requests, and so its output, depend on the wording too
                asked.append(shown.wording)
            entry = session.entry(self._function.name, None, asked)
        reply = entry and ledger.recall(entry)
        if not reply:
            if shown.rules:
                call = partial(self._call_showing, WatchedCase.around(columns), session, shown)
            else:
                call = partial(self._call, Case(columns), session)
            reply = await _reported(session, self.uses_gateway).within_budget(call)
            if entry:
                ledger.answered(ledger.open(entry, 0.0), reply, 0.0)
        return Output(reply.text, cost=reply.cost, latency_s=reply.latency_s, **(reply.structure or {}))

    async def _call_showing(self, case: WatchedCase, session: Session, shown: Shown) -> Reply:
        """An output counts only if the rules reached a model, or the function itself."""
        session.amend = showing = _Showing(shown)
        reply = await self._call(case, session)
        if case.rules_were_read or showing.does_it_itself:
            return reply
        if showing.passed_by:
            raise EvalkitError(
                f"{self._function.name} was not shown the rules: its requests through gateway.url are sent as they "
                "are, and lack them. Put case.rules in its prompt, or give arms=['hidden']."
            )
        if not showing.amended:
            raise EvalkitError(
                f"{self._function.name} was not shown the rules: it neither read case.rules nor asked a model through "
                "gateway.ask or gateway.chat. Do one of those, or give arms=['hidden']."
            )
        return reply

    async def _call(self, case: Case, session: Session) -> Reply:
        result, seconds = await self._function.call(session, case)
        text, cost = (result.text, result.cost) if isinstance(result, Output) else (result, None)
        check_number("The cost that a function reports", cost, optional=True)
        if cost:  # spent, whatever is wrong with the output
            _reported(session, self.uses_gateway).charge(session.entry(self._function.name, None, ()), float(cost))
        if isinstance(result, Output) and result.status is not None:
            raise EvalkitError(f"{self._function.name} reported {result.status}: {result.reason}")
        structure = _structure(result) if isinstance(result, Output) else {}
        if text is None and "messages" in structure:
            text = last_text(after_history(structure["messages"], case.input))
        if text is None:
            text = ""
        if not isinstance(text, str):
            raise EvalkitError(f"{self._function.name} returned {text!r:.80}, not text")
        if session.messages and "messages" not in structure:
            structure["messages"] = _ending_in(storable(text), session.messages)
        if cost is not None or self.uses_gateway:
            cost = float(cost or 0) + session.cost
        return Reply(storable(text), cost=cost, latency_s=seconds, structure=structure)


def _reported(session: Session, uses_gateway: bool) -> ReportedCosts:
    gateway, candidate = session.gateway, session.candidate
    if candidate not in gateway.reported:
        gateway.reported[candidate] = ReportedCosts(gateway, candidate, uses_gateway=uses_gateway)
    return gateway.reported[candidate]


def _ending_in(text: str, messages: Sequence[Message]) -> list[Message]:
    """A judge reads the conversation, so its last word must be what the function returned."""
    ending = [] if last_text(messages) == text else [assistant_message(text)]
    return [*without_native(messages), *ending]


class _Showing:
    """Puts the rules into a function's requests, until the function is seen to do that itself."""

    def __init__(self, shown: Shown) -> None:
        self._shown = shown
        self.does_it_itself = self.amended = False
        self.passed_by = False
        """Whether an SDK asked a model, whose request cannot be amended."""

    def __call__(self, request: Request) -> Request:
        messages = list(request.messages)
        from_user = [at for at, message in enumerate(messages) if message["role"] == "user"]
        self.does_it_itself |= self._holds_the_rules(request)
        if request.relayed and request.relayed.path != "/embeddings":
            self.passed_by = True
        if self.does_it_itself or not from_user:
            return request
        self.amended = True
        last = messages[from_user[-1]]
        content = last["content"]
        if isinstance(content, str):
            content = with_rules(content, self._shown)
        else:
            content = [{"type": "text", "text": with_rules("", self._shown)}, *content]
        messages[from_user[-1]] = {**last, "content": content}
        return replace(request, messages=messages)

    def _holds_the_rules(self, request: Request) -> bool:
        """Compares JSON, which is all that an SDK's request is here."""
        said = to_json(request.relayed.body if request.relayed else list(map(text_in, request.messages)))
        worded = [rule["text"] for rule in self._shown.rules if rule.get("text")]
        return all(to_json(text)[1:-1] in said for text in worded or map(rule_text, self._shown.rules))


def _structure(output: Output) -> Form:
    """Its data and messages as a lab gives them back, so that graders see the same before and after a resume."""
    structure = {}
    if output.data is not None:
        structure["data"] = from_json(to_json(output.data))
    if output.messages:
        structure["messages"] = without_native(read_messages(output.messages, "its conversation", to_send=False))
    return structure
