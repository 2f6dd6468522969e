"""One job's SDK requests: it puts them to the gateway, and keeps their conversation and what went wrong."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile

from evalkit.core.errors import EvalkitError, InputError
from evalkit.core.message import Message, all_images, calls_in, text_in
from evalkit.core.spec import Form, check_number, check_text
from evalkit.gateway.bridge.bounds import check_bounded, holds_sealed_reasoning, images_of
from evalkit.gateway.bridge.dialects import Dialect
from evalkit.gateway.endpoints import Directory, Model
from evalkit.gateway.exchange import RELAYED, TOOLS_PROMPT_TOKENS, Relayed, Reply, Request, RequestFailed
from evalkit.gateway.faults import MALFORMED

_OUR_FIELDS = ("model", "stream", "stream_options")
_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class Relay:
    def __init__(self, directory: Directory, ask: Callable[[str, Request], Awaitable[Reply]]) -> None:
        self._directory, self._ask = directory, ask
        self.messages: list[Message] = []
        self._turns: dict[Hashable, Message] = {}  # the assistant's, by `_mark`
        self._output_tokens = 0
        self._refusal: EvalkitError | None = None
        self._last_failure: RequestFailed | None = None
        self._working: set[asyncio.Future[None]] = set()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Around one request. Its error is kept, since the caller gets only an SDK's, which it may swallow."""
        done = asyncio.get_running_loop().create_future()
        self._working.add(done)
        try:
            yield
            self._last_failure = None
        except RequestFailed as failure:
            self._last_failure = failure
            raise
        except EvalkitError as refusal:
            self._refusal = self._refusal or refusal
            raise
        except MALFORMED as error:
            self._refusal = InputError(f"A request through gateway.url is not in its API's form: {error!r:.200}")
            raise self._refusal from None
        finally:
            self._working.remove(done)
            done.set_result(None)

    async def finish(self) -> EvalkitError | None:
        """Waits for replies that are being paid for. Gives the error, if the job's result is not the models' work."""
        if self._working:
            await asyncio.wait(self._working)
        return self._refusal or self._last_failure

    async def answer(self, dialect: Dialect, asked: Form, headers: Mapping[str, str]) -> Form:
        """The body of the reply. The provider is asked for it whole, so that it can be retried, priced and kept."""
        check_text("A request's model", asked.get("model"))
        model = self._directory.resolve(asked["model"])
        limit = _limit(asked)
        body = {name: value for name, value in asked.items() if name not in _OUR_FIELDS + _LIMITS and value is not None}
        check_bounded(body)
        messages = dialect.messages(body)
        if model.endpoint.protocol in dialect.spoken_by:
            reply = await self._ask(asked["model"], self._as_it_is(dialect, body, headers, limit))
            answer: Form = reply.message[RELAYED]
        else:
            signed = [self._turns.get(_mark(message), message) for message in messages]  # as the provider gave them
            reply = await self._ask(asked["model"], _translated(dialect, body, signed, limit, model))
            answer = dialect.body(reply, model.name)
        if reply.cut_off and limit is None:
            raise EvalkitError(f"{model.target} was cut off by the default token limit. Give the request a limit.")
        if messages:
            self._output_tokens += reply.usage.output if reply.usage else limit or model.default_max_tokens
            self._record(messages, {name: value for name, value in reply.message.items() if name != RELAYED})
        return answer

    def _as_it_is(self, dialect: Dialect, body: Form, headers: Mapping[str, str], limit: int | None) -> Request:
        unseen_tokens = TOOLS_PROMPT_TOKENS if body.get("tools") or body.get("functions") else 0
        if holds_sealed_reasoning(body):
            unseen_tokens += self._output_tokens
        relayed = Relayed(dialect.path, body, headers, unseen_tokens, images_of(body))
        return Request([], limit or dialect.fixed_limit, relayed=relayed)

    def _record(self, messages: list[Message], reply: Message) -> None:
        """Each request repeats the conversation so far, so only what follows the last known turn is new."""
        new = list(takewhile(lambda message: _mark(message) not in self._turns, reversed(messages)))
        for message in [*reversed(new), reply]:
            self.messages.append(message)
            if message["role"] == "assistant":
                self._turns[_mark(message)] = message


def _mark(message: Message) -> Hashable:
    """What stays the same in a turn that a framework has rewritten to send back."""
    calls = tuple((call.id, call.name, repr(call.arguments)) for call in calls_in(message))
    return message["role"], calls or text_in(message).strip()


def _limit(asked: Form) -> int | None:
    for name in _LIMITS:
        check_number(name, asked.get(name), 1, 10_000_000, whole=True, optional=True)
    return min((asked[name] for name in _LIMITS if asked.get(name)), default=None)


def _translated(dialect: Dialect, body: Form, messages: list[Message], limit: int | None, model: Model) -> Request:
    """For an endpoint of another protocol. What cannot be carried over is refused, never dropped."""
    if len(images_of(body)) > len(all_images(messages)):
        raise InputError(f"Only a user's images can be carried over to {model.target}. Use the endpoint's own SDK.")
    rest = dict(body)
    tools, schema = dialect.take_tools_and_schema(rest)
    temperature, top_p = rest.pop("temperature", None), rest.pop("top_p", None)
    for name, value in rest.items():
        is_default = value in ("auto", {"type": "auto"}, [], {}) or (name, value) == ("parallel_tool_calls", True)
        if name not in dialect.needless and not is_default:
            raise InputError(
                f"{model.target} does not speak {dialect.path}, and {name!r} cannot be carried over to its protocol. "
                "Leave that out, or use the endpoint's own SDK."
            )
    params = None if top_p is None else {"top_p": top_p}
    return Request(messages, limit, temperature, params, schema, tools=tools, needs_schema=schema is not None)
