"""The gateway as a user's function sees it."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.image import read_images
from evalkit.core.marks.opened import noting
from evalkit.core.message import Message, read_messages, with_images
from evalkit.core.schemas import read_tools
from evalkit.gateway.exchange import Reply, Request, check_settings, user_message
from evalkit.gateway.session import Session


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
