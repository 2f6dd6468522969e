"""OpenAI's chat completions, and Azure's and OpenRouter's variants of it."""

from urllib.parse import urlsplit

from evalkit.core.message import NATIVE, Call, Message, calls_in
from evalkit.core.schemas import is_closed
from evalkit.core.spec import Form
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import REFUSAL, Reply, Request, Usage, split_reasoning
from evalkit.gateway.faults import failure_in
from evalkit.gateway.protocols.base import Protocol, text_of, usage_of


class Chat(Protocol):
    """Chat completions, which most servers speak."""

    path = "/chat/completions"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        # OpenAI's reasoning models refuse the old name. Ollama and others drop the new one, leaving no limit at all.
        self.limit_field = "max_completion_tokens" if model.endpoint.provider == "openai" else "max_tokens"

    def body(self, request: Request, max_tokens: int) -> Form:
        messages = [self._turn(message) for message in request.messages]
        body: Form = {"model": self.model.name, "messages": messages, self.limit_field: max_tokens}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.schema:
            wanted = {"name": "answer", "schema": request.schema, "strict": is_closed(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        body.update(request.params or {})
        if request.tools:
            tools = [{"type": "function", "function": tool} for tool in request.tools]
            body["tools"] = [*body.get("tools", ()), *tools]
        return body

    def _turn(self, message: Message) -> Form:
        if "images" in message:
            rest = {field: value for field, value in message.items() if field != "images"}
            return {**rest, "content": self.content(message)}
        if message["role"] not in ("assistant", "tool"):
            return message
        turn: Form = self.own_turn(message) or {
            field: value for field, value in message.items() if field not in (NATIVE, "is_error")
        }
        if not turn.get("tool_calls"):
            return turn
        calls = [self._call(sent, call) for sent, call in zip(turn["tool_calls"], calls_in(message), strict=True)]
        return {**turn, "tool_calls": calls}

    def _call(self, sent: Form, call: Call) -> Form:
        """Servers that parse a history's arguments refuse broken ones, which would make the model's fault an error."""
        if call.arguments is None or not call.written.strip():
            return {**sent, "function": {"name": call.name, "arguments": "{}"}}
        return sent

    def reply(self, body: Form) -> Reply:
        choice = body["choices"][0]
        finish_reason = choice.get("finish_reason")
        if choice.get("error") or finish_reason in ("error", "abort", "insufficient_system_resource"):
            raise failure_in(choice.get("error") or f"the server ended its reply with {finish_reason!r}", billed=True)
        message = choice.get("message") or {}  # Gemini leaves it out when it filters
        if not message and not finish_reason:
            raise KeyError("message")
        content = message.get("content") or message.get("refusal") or ""
        if message.get("refusal"):
            finish_reason = REFUSAL
        thinking = None
        if isinstance(content, list):  # as Mistral gives it
            thinking = _text([each for part in content if part.get("type") == "thinking" for each in part["thinking"]])
            content = _text(content)
        text, reasoning = split_reasoning(content)
        reasoning = message.get("reasoning") or message.get("reasoning_content") or thinking or reasoning
        calls = []
        for at, call in enumerate(message.get("tool_calls") or ()):
            call["id"] = call.get("id") or f"call_{at}"  # some servers give none, and a result needs one
            function = call.get("function") or call.get("custom") or call
            calls.append(Call.of(call["id"], function["name"], function.get("arguments", function.get("input"))))
        reply = Reply(
            text, text_of(finish_reason), text_of(reasoning), self.usage(body), None, text_of(body.get("model"))
        )
        filled = {field: value for field, value in message.items() if value}
        is_plain = not thinking and filled.keys() <= {"role", "content"}
        return self.with_turn(
            reply, calls, None if is_plain else {"role": "assistant", "content": message.get("content"), **filled}
        )

    def usage(self, body: Form) -> Usage | None:
        usage = body.get("usage") or {}
        details = usage.get("prompt_tokens_details") or {}
        prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
        total = usage.get("total_tokens")
        if type(prompt) is type(total) is int:  # Gemini bills thinking, but counts it in the total alone
            completion = max(completion or 0, total - prompt)
        return usage_of(prompt, completion, details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0)


def _text(parts: list[Form]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


class Gemini(Chat):
    def _turn(self, message: Message) -> Form:
        turn = super()._turn(message)
        if turn.get("tool_calls") and not self.own_turn(message):  # it refuses calls that it has not signed
            unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
            turn["tool_calls"][0] = {**turn["tool_calls"][0], "extra_content": unsigned}
        return turn


class Azure(Chat):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.limit_field = "max_tokens" if "stral" in model.name.lower() else "max_completion_tokens"  # Mistral's
        self._dated = "api-version=" in model.endpoint.url

    def url(self) -> str:
        url = urlsplit(self.model.endpoint.url)
        if url.path.strip("/") not in ("", "openai"):
            return super().url()
        base = f"/openai/deployments/{self.model.name}" if self._dated else "/openai/v1"
        return url._replace(path=base + self.path).geturl()

    def headers(self, key: str | None) -> dict[str, str]:
        is_entra_token = (key or "").startswith("eyJ")
        return {"api-key": key} if key and self._dated and not is_entra_token else super().headers(key)


class OpenRouter(Chat):
    def body(self, request: Request, max_tokens: int) -> Form:
        body = super().body(request, max_tokens)
        # Its providers' prices differ, so the price that the budget reserves is made a condition.
        price = self.model.price(request.most_input_tokens())
        most = dict(body.get("provider", {}).get("max_price", {}))
        for part, ours in (("prompt", price.input), ("completion", price.output)):
            most[part] = str(min(ours, float(most.get(part, ours))))
        routing: Form = {"max_price": most}
        if self.model.pin:
            routing.update(only=[self.model.pin], allow_fallbacks=False, require_parameters=True)
        body["provider"] = {**body.get("provider", {}), **routing}
        body["plugins"] = [{"id": "context-compression", "enabled": False}]  # else long prompts are cut silently
        return body

    def reply(self, body: Form) -> Reply:
        reply = super().reply(body)
        usage = body.get("usage") or {}
        parts = [usage.get("cost")]
        if usage.get("is_byok"):  # the cost is then OpenRouter's fee alone
            parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        charges = [part for part in parts if isinstance(part, int | float) and 0 <= part < 1e9]
        reply.cost = float(sum(charges)) if len(charges) == len(parts) else None
        return reply
