"""Puts a streamed reply together as the body that would have come whole, so that both are read in one way."""

import json
from abc import ABC, abstractmethod
from io import StringIO
from typing import Any

from evalkit.core.spec import Form

_LABELS = frozenset("id type role name format signature finish_reason native_finish_reason".split())
"""Fields that come whole, and that some servers repeat in every event."""


class Assembly(ABC):
    ways_to_ask: tuple[Form, ...] = ({"stream": True},)
    """The fields that ask for a stream, the best first."""

    def __init__(self) -> None:
        self.body: Form = {}
        self.has_output = False
        """Whether the model has begun to write, and so to charge."""
        self.is_whole = False
        self.is_over = False
        """Whether nothing more is to come. Token counts may follow a reply that is whole."""

    def take(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.is_over = True
            self.is_whole |= "choices" in self.body and "usage" in self.body  # some give no finish reason
            return
        event = json.loads(data)
        if event.get("error") or event.get("type") == "error":
            self.body = {"error": event.get("error") or event, "usage": event.get("usage")}
            self.is_whole = self.is_over = True
        else:
            self._add(event)

    @abstractmethod
    def _add(self, event: Form) -> None: ...

    def content(self) -> bytes:
        return json.dumps(self.body, default=StringIO.getvalue).encode()


class ChatAssembly(Assembly):
    # Most servers count tokens only if asked. Mistral's always does, and refuses to be asked.
    ways_to_ask = ({"stream": True, "stream_options": {"include_usage": True}}, {"stream": True})

    def _add(self, event: Form) -> None:
        for piece in event.pop("choices", None) or ():
            choice = self.body.setdefault("choices", [{"message": {"role": "assistant"}}])[0]
            delta = piece.pop("delta", None) or {}
            self.has_output |= any(value for field, value in delta.items() if field != "role")
            self.is_whole |= bool(piece.get("finish_reason"))
            _merge(choice, {**piece, "message": delta})
        self.body |= {field: value for field, value in event.items() if value}

    def content(self) -> bytes:
        for choice in self.body.get("choices", ()):
            self.body["object"] = "chat.completion"
            for call in choice["message"].get("tool_calls") or ():
                call.pop("index", None)
        return super().content()


class ResponsesAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Form] = []

    def _add(self, event: Form) -> None:
        match event.get("type"):
            case "response.output_item.added":
                self.has_output = True
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.body = {**event["response"], "output": event["response"].get("output") or self._items}
                self.is_whole = self.is_over = True


class MessagesAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Form] = {}

    def _add(self, event: Form) -> None:
        match event.get("type"):
            case "message_start":
                self.body = event["message"]
                self.body["usage"] = {**(self.body.get("usage") or {}), "output_tokens": None}  # not known yet
            case "content_block_start":
                self.has_output = True
                _merge(self._blocks.setdefault(event["index"], {}), event["content_block"])
            case "content_block_delta":
                delta = {field: value for field, value in event["delta"].items() if field != "type"}
                _merge(
                    self._blocks[event["index"]], {"citations": [delta["citation"]]} if "citation" in delta else delta
                )
            case "message_delta":
                self.body |= event["delta"] | {"content": list(self._blocks.values())}
                totals = event.get("usage") or {}
                self.body["usage"] |= {field: count for field, count in totals.items() if count is not None}
                self.is_whole = bool(self.body.get("stop_reason"))
            case "message_stop":
                self.is_over = True

    def content(self) -> bytes:
        for block in self._blocks.values():
            written = block.pop("partial_json", StringIO()).getvalue()
            try:
                block |= {"input": json.loads(written)} if written else {}
            except ValueError:
                if self.body.get("stop_reason") == "tool_use":  # else it was cut off, and is not run
                    raise
        return super().content()


ASSEMBLIES: dict[str, type[Assembly]]
ASSEMBLIES = {"/chat/completions": ChatAssembly, "/responses": ResponsesAssembly, "/messages": MessagesAssembly}


def _merge(whole: Form, piece: Form) -> None:
    for field, value in piece.items():
        held = whole.get(field)
        if not value and held is not None:
            continue
        if isinstance(value, dict):
            whole[field] = held or {}
            _merge(whole[field], value)
        elif isinstance(value, list) or isinstance(held, list):
            whole[field] = _parts(held)
            for part in _parts(value):
                _extend(whole[field], part, field)
        elif isinstance(value, str) and field not in _LABELS:
            whole[field] = held or StringIO()  # adding to a string would copy it for each token
            whole[field].write(value)
        else:
            whole[field] = value


def _parts(value: Any) -> list[Any]:
    """Mistral's content is parts while it thinks, and text before and after."""
    if isinstance(value, list):
        return value
    has_text = value.tell() if isinstance(value, StringIO) else value
    return [{"type": "text", "text": value}] if has_text else []


def _extend(parts: list[Any], part: Any, field: str) -> None:
    """Adds a piece to the part that it continues, or else as a new part."""
    if field == "tool_calls":
        earlier = [each for each in parts if each.get("index") == part.get("index")]
    elif isinstance(part, dict) and part.get("type") in ("text", "thinking", "reasoning.text", "reasoning.summary"):
        earlier = [
            each for each in parts[-1:] if (each["type"], each.get("index")) == (part["type"], part.get("index"))
        ]
    else:
        parts.append(part)
        return
    # Gemini tells parallel calls apart by their ids alone.
    if not earlier or (part.get("id") and earlier[-1].get("id") not in (None, "", part["id"])):
        parts.append({})
        earlier = parts
    _merge(earlier[-1], part)
