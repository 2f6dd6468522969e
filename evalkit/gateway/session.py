"""The gateway as one candidate or grader sees it while it works on one case."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Any

from evalkit.core.case import Case, WatchedCase
from evalkit.core.errors import EvalkitError
from evalkit.core.functions import Function, extras_wanted, is_async, name_of
from evalkit.core.image import read_images
from evalkit.core.marks.opened import Opened, call_noting, noting
from evalkit.core.message import Message, all_images, read_messages, with_images
from evalkit.core.output import Output
from evalkit.core.schemas import read_tools
from evalkit.core.spec import Form, digest, to_json
from evalkit.gateway.exchange import Halt, Reply, Request, check_settings, user_message
from evalkit.gateway.gateway import Gateway
from evalkit.gateway.sight import check_seen
from evalkit.store.requests import Entry
lazy from evalkit.gateway.bridge.relay import Relay

_NO_OUTPUT = Output()


class Session:
    """Labels requests for the log, and adds up what their replies cost and how long they took."""

    __slots__ = (
        "_asked",
        "amend",
        "candidate",
        "case_id",
        "cost",
        "gateway",
        "halt",
        "images",
        "messages",
        "opened",
        "output",
        "output_of",
        "repeat",
        "role",
        "seconds",
        "sent",
    )

    def __init__(self, gateway: Gateway, candidate: str, case_id: str, repeat: int, role: str, output_of: Any = None):
        self.gateway, self.candidate, self.case_id, self.repeat, self.role = gateway, candidate, case_id, repeat, role
        self.output_of = output_of
        """For graders: gives another candidate's `Output` for this case by name, or None if it has none."""
        self.output = _NO_OUTPUT
        """For graders: the whole of the output whose text they are given, with its data and messages."""
        self.amend: Callable[[Request], Request] | None = None
        """Changes each request before it is asked."""
        self.images: Sequence[Form] = ()
        """The case's, which every judge is shown."""
        self.cost = self.seconds = 0.0
        self.sent = False
        """Whether it has asked anything that was not answered before."""
        self.halt: Halt | None = None
        """What stopped one of its requests, which ends the job even if a user's code catches it."""
        self.messages: Sequence[Message] = ()
        """The conversation that a function held through `gateway.url`."""
        self.opened: list[Opened] = []
        """The files of each call of a user's function."""
        self._asked: dict[bytes, int] = {}

    def entry(
        self, model: str, place: str | None, asked: Sequence[object], step: str | None = None, prompt: Any = None
    ) -> Entry:
        first = digest([self.case_id, self.repeat, self.role, model, place, asked])
        times = self._asked[first] = self._asked.get(first, 0) + 1
        fingerprint = _counted(first, times)
        entry = Entry(self.candidate, self.case_id, self.repeat, self.role, step, model, place, fingerprint, prompt)
        if self.gateway.ledger.renumbered:
            self.gateway.ledger.carry_over(entry, partial(self._fingerprint_under, entry, asked, times))
        return entry

    def _fingerprint_under(self, entry: Entry, asked: Sequence[object], times: int, case_id: str) -> bytes:
        if entry.endpoint is None:  # a function is asked the case's columns, the id among them
            asked = [
                part | {"case_id": case_id} if isinstance(part, dict) and "case_id" in part else part for part in asked
            ]
        return _counted(digest([case_id, self.repeat, self.role, entry.model, entry.endpoint, asked]), times)

    async def ask(self, target: str, request: Request, *, step: str | None = None, at_once: bool = False) -> Reply:
        """A model's reply. A named `step` has its prompt kept too, as an audit trail.

        `at_once` is for users' functions, which cannot be left and taken up again when a batch has ended.
        """
        model = self.gateway.directory.resolve(target)
        if self.amend:
            request = self.amend(request)
        asked: list[object] = [
            request.messages,
            request.max_tokens,
            request.temperature,
            request.params,
            request.schema,
            request.choices,
        ]
        if request.tools:  # only then, so that stored replies keep their fingerprints
            asked.append(request.tools)
        if request.relayed:
            asked.append([request.relayed.path, request.relayed.body, request.relayed.headers])
        entry = self.entry(model.name, model.place, asked, step, to_json(request.messages) if step else None)
        self.sent = self.sent or not self.gateway.ledger.knows(entry) or entry.fingerprint in self.gateway.ledger.fresh
        if self.gateway.defer and not at_once:
            self.gateway.defer(model, request, entry)
        try:
            reply = await self.gateway.ask(model, request, entry, is_underway=self.role == "judge" or self.cost > 0)
            if all_images(request.messages):
                await check_seen(self.gateway, model, request, reply, entry)
        except Halt as halt:
            self.halt = halt
            raise
        self.cost += reply.cost or 0.0
        self.seconds += reply.latency_s
        return reply

    def is_local(self, target: str) -> bool:
        return self.gateway.directory.resolve(target).is_local


def _counted(fingerprint: bytes, times: int) -> bytes:
    """The same question put twice wants two answers."""
    return fingerprint if times == 1 else digest([fingerprint.hex(), times])


async def together(*work: Awaitable[Any]) -> list[Any]:
    """Like `asyncio.gather`, but a failure waits for the rest, whose replies are being paid for."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for kind in (Halt, BaseException):
        for result in results:
            if isinstance(result, kind):
                raise result
    return list(results)


class GatewayHandle:
    """What a function with a `gateway` parameter is given. Its calls are logged, resumable and inside the budget.

    Example:
        def app(case, gateway):
            client = OpenAI(base_url=gateway.url, api_key=gateway.key)
            return client.responses.create(model="big@gpu", input=case.input).output_text
    """

    def __init__(self, session: Session, url: str, key: str, *, blocking: bool) -> None:
        self.url = url
        """The base URL for any SDK that speaks OpenAI's or Anthropic's API. It is on loopback."""
        self.key = key
        """The API key to use with `url`. It is good until the function returns, and is not the provider's."""
        self._session, self._blocking, self._loop = session, blocking, asyncio.get_running_loop()

    def ask(
        self,
        model: str,
        prompt: str | Sequence[Message],
        *,
        images: Sequence[Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Any:
        """Asks a model, and gives its reply as text. In an `async` function, await it.

        Args:
            model: Such as `"big@gpu"`.
            prompt: One user message, or a list of messages with `role` and `content`.
            images: Such as `case.images`, or paths or bytes. They go with the user's last message.
            max_tokens: The longest reply. Without it, a reply that the default limit cuts off is an error.
            temperature: Left to the server unless given.
            params: Further fields of the request, such as `{"top_p": 0.9}`.

        Example:
            def second_thoughts(case, gateway):
                draft = gateway.ask("small@gpu", case.input)
                return gateway.ask("big@gpu", f"Correct this: {draft}")
        """
        check_settings(max_tokens, temperature, params)
        messages = user_message(prompt) if isinstance(prompt, str) else prompt
        if any("images" in message or not isinstance(message.get("content"), str) for message in messages):
            messages = read_messages(messages, "the prompt", to_send=True)
        messages = with_images(list(messages), read_images(images or ()))
        return self._given(self._text(model, Request(messages, max_tokens, temperature, params)))

    def chat(
        self,
        model: str,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Any:
        """Gives a model's next message in a conversation. In an `async` function, await it.

        The message has `role`, `content` and any `tool_calls`. Append it whole: it also holds the provider's own turn.

        Args:
            model: Such as `"big@gpu"`.
            messages: The conversation so far, in the form of chat completions, whatever the provider.
            tools: The JSON schemas of the tools to offer. Answer each call with a message whose role is "tool".
            max_tokens: The longest reply. Without it, a reply that the default limit cuts off is an error.
            temperature: Left to the server unless given.
            params: Further fields of the request, such as `{"top_p": 0.9}`.

        Example:
            def app(case, gateway):
                messages = [{"role": "user", "content": case.input}]
                messages.append(gateway.chat("big@gpu", messages, tools=case.tools))
                return ek.Output(messages=messages)
        """
        check_settings(max_tokens, temperature, params)
        request = Request(read_messages(messages, "the conversation", to_send=True), max_tokens, temperature, params)
        request.tools = read_tools(tools or ())
        return self._given(self._message(model, request))

    def _given(self, answer: Coroutine[Any, Any, object]) -> object:
        def asked() -> Future[object]:
            with noting(None):  # the task inherits this context, and what the run opens is not the function's
                return asyncio.run_coroutine_threadsafe(answer, self._loop)

        if self._blocking:
            return asked().result()

        async def awaited() -> object:  # on another loop than the run's
            return await asyncio.wrap_future(asked())

        return awaited()

    async def _text(self, model: str, request: Request) -> str:
        return (await self._reply(model, request)).text

    async def _message(self, model: str, request: Request) -> Message:
        return (await self._reply(model, request)).message

    async def _reply(self, model: str, request: Request) -> Reply:
        reply = await self._session.ask(model, request, at_once=True)
        if reply.cut_off and request.max_tokens is None:
            raise EvalkitError(f"{model} was cut off by the default token limit. Give max_tokens.")
        return reply


class UserFunction:
    """A user's function, called the way it was written: sync or async, with or without the gateway."""

    def __init__(self, function: Function, *arguments: str, offered: Sequence[str] = ()) -> None:
        self.function = function
        self.name = name_of(function)
        self.wants = extras_wanted(function, arguments, offered)
        self.uses_gateway = "gateway" in self.wants
        self._is_async = is_async(function)
        self._noted = partial(call_noting, function)

    async def call(self, session: Session, case: Case, *rest: Any, **extras: Any) -> tuple[Any, float]:
        """What it returns, and the seconds it took."""
        alone = self.uses_gateway or isinstance(case, WatchedCase)
        return await self.run(session, (case.isolated(), *rest), extras, alone=alone)

    async def run(
        self, session: Session, arguments: tuple[Any, ...], extras: Form, *, alone: bool
    ) -> tuple[Any, float]:
        """The same for any arguments. `alone` keeps it in this process, and out of any chunk of calls."""
        if not self.uses_gateway:
            return await self._run(session, arguments, extras, alone=alone)
        bridge, relay = (
            session.gateway.open_bridge(),
            Relay(session.gateway.directory, partial(session.ask, at_once=True)),
        )
        url, key = await bridge.url(), bridge.admit(relay)
        extras["gateway"] = GatewayHandle(session, url, key, blocking=not self._is_async)
        try:
            called = await self._run(session, arguments, extras, alone=alone)
        except Exception as error:
            failure = await bridge.dismiss(key)
            raise session.halt or failure or error from None
        failure = await bridge.dismiss(key)
        if swallowed := session.halt or failure:  # what it returned in their place is no answer
            raise swallowed
        session.messages = relay.messages
        return called

    async def _run(
        self, session: Session, arguments: tuple[Any, ...], extras: Form, *, alone: bool
    ) -> tuple[Any, float]:
        if self._is_async:
            (result, opened), seconds = self._noted(arguments, extras), 0.0
        else:
            workers = session.gateway.workers
            (result, opened), seconds = await workers.call(self._noted, arguments, extras, here=alone)
        session.opened.append(opened)
        if inspect.isawaitable(result):
            async with session.gateway.workers.async_slots[id(self.function)]:
                if session.gateway.stop_reason and self._is_async and inspect.iscoroutine(result):
                    result.close()
                    raise Halt
                start = perf_counter()
                work = _awaited(result, opened)
                result = await (session.gateway.workers.aside(work) if self.uses_gateway else work)
                seconds += perf_counter() - start
        return result, seconds


async def _awaited(result: Awaitable[object], opened: Opened) -> object:
    try:
        with noting(opened):
            return await result
    except KeyboardInterrupt:
        raise Halt("interrupted") from None
    except SystemExit as error:
        raise EvalkitError(repr(error)) from None
