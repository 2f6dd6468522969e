"""The one form of a message, whatever the provider: that of chat completions.

It has a `role` and `content`. An assistant's may have `tool_calls`, and a tool's has `tool_call_id`, with `is_error`
if the call failed. A user's may have `images`.
Under `native`, a model's reply keeps the provider's own turn, which is sent back as it came.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import orjson

from evalkit.core.errors import InputError
from evalkit.core.image import images_in, read_image, read_images
from evalkit.core.spec import Form, storable, to_json

Message = dict[str, Any]

ROLES: Final = ("system", "developer", "user", "assistant", "tool")
NATIVE: Final = "native"


class Call(NamedTuple):
    """A tool call, with its arguments as the model wrote them."""

    id: str
    name: str
    written: str

    @property
    def arguments(self) -> Form | None:
        """None unless they are a JSON object. Some models write nothing for a tool that takes none."""
        try:
            arguments = orjson.loads(self.written.strip() or "{}")
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) else None

    @classmethod
    def of(cls, id: object, name: object, arguments: object) -> Call:
        """From arguments that are JSON in a string, or an object."""
        if not isinstance(arguments, str):
            arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
        return cls(str(id), str(name), storable(arguments))

    def form(self) -> Form:
        """As it stands in a message."""
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.written}}


def assistant_message(text: str, calls: Sequence[Call] = ()) -> Message:
    if not calls:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": text or None, "tool_calls": [call.form() for call in calls]}


def tool_message(call: Call, result: str, *, is_error: bool = False) -> Message:
    message: Message = {"role": "tool", "tool_call_id": call.id, "content": result}
    if is_error:
        message["is_error"] = True
    return message


def text_in(message: Message) -> str:
    return message.get("content") or ""


def calls_in(message: Message) -> list[Call]:
    calls = message.get("tool_calls") or ()
    return [Call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]


def with_images(messages: list[Message], images: Sequence[Form]) -> list[Message]:
    """The messages with these images added to the user's last one."""
    if not images:
        return messages
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    if not users:
        return [*messages, {"role": "user", "content": "", "images": list(images)}]
    last = messages[users[-1]]
    return [*messages[: users[-1]], {**last, "images": [*images_in(last), *images]}, *messages[users[-1] + 1 :]]


def all_images(messages: Sequence[Message]) -> list[Any]:
    return [image for message in messages if "images" in message for image in images_in(message)]


def without_native(messages: Sequence[Message]) -> list[Message]:
    return [{field: value for field, value in message.items() if field != NATIVE} for message in messages]


def last_text(messages: Sequence[Message]) -> str:
    """A conversation's output: the assistant's last turn, passing over those that only call tools."""
    for message in reversed(messages):
        if message["role"] == "assistant" and (text_in(message) or not message.get("tool_calls")):
            return text_in(message)
    return ""


def ends_in_answer(given: str | Sequence[Message]) -> bool:
    """Whether an input's last turn is the assistant's, as in fine-tuning files and chat logs."""
    return not isinstance(given, str) and given[-1]["role"] == "assistant"


def after_history(messages: Sequence[Message], history: str | Sequence[Message]) -> Sequence[Message]:
    """The messages less the assistant turns of a case's input, and all before those, if they start with them."""
    if isinstance(history, str):
        return messages
    given = [_said(message) for message in history if message["role"] == "assistant"]
    places = [at for at, message in enumerate(messages) if message["role"] == "assistant"][: len(given)]
    repeats_history = given and len(messages) > len(given) and [_said(messages[at]) for at in places] == given
    return messages[places[-1] + 1 :] if repeats_history else messages


def _said(message: Message) -> tuple[str, list[Call]]:
    return text_in(message), calls_in(message)


def transcript(messages: Sequence[Message]) -> str:
    """A conversation as one text, for a judge or a reader."""
    parts = []
    for message in messages:
        calls = calls_in(message)
        parts += [f"{message['role']} shows an image" for _ in images_in(message)]
        if text_in(message) or not calls:
            parts.append(f"{message['role']}: {text_in(message)}")
        parts += [f"{message['role']} calls {call.name}({call.written})" for call in calls]
    return "\n\n".join(parts)


def read_messages(given: object, of: str, *, to_send: bool) -> list[Message]:
    """Checked messages in the one form. In those that are to be sent, every call must have its result."""
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"{of} must be a list of chat messages, not {given!r:.60}")
    messages, waiting = [], list[str]()
    for number, each in enumerate(given, 1):
        where = f"message {number} of {of}"
        messages.append(message := _read_message(each, where, number, to_send=to_send))
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise InputError(f"{where} is a result with no call: none before it awaits {message['tool_call_id']!r}")
            waiting.remove(message["tool_call_id"])
        elif waiting and to_send:
            break
        else:
            waiting += [call.id for call in calls_in(message)]
    if waiting and to_send:
        raise InputError(f"the call {waiting[0]!r} in {of} has no result; put a tool message with that id after it")
    return messages


def _read_message(given: Any, where: str, number: int, *, to_send: bool) -> Message:
    if hasattr(given, "model_dump"):  # an SDK's own object
        given = given.model_dump()
    if isinstance(given, list | tuple):
        raise InputError(f"{where} is itself a list; give one flat list, and put later user messages in 'turns'")
    if not isinstance(given, Mapping) or given.get("role") not in ROLES:
        raise InputError(f"{where}, {given!r:.60}, needs a role from {', '.join(ROLES)}")
    role, content, listed = given["role"], given.get("content"), given.get("tool_calls") or []
    if not isinstance(listed, list) or (listed and role != "assistant"):
        raise InputError(f"{where} has tool_calls, which must be a list, in an assistant's message")
    calls = [_read_call(call, where, f"call_{number}_{at}") for at, call in enumerate(listed)]
    images = given.get("images") or []
    if to_send or not images_in(given):  # one that is only recorded needs no bytes
        images = read_images(images)
    if isinstance(content, list) and role == "user":
        sources = [inline_image(part) for part in content]
        images = [*images, *(read_image(source) for source in sources if source)]
        content = [part for part, source in zip(content, sources, strict=True) if not source]
        if linked := [part for part in content if isinstance(part, dict) and "image_url" in part]:
            raise InputError(
                f"{where} has the image_url {linked[0]['image_url']!r:.80}, which must be a data: URL; "
                "put a file's path in an 'images' column"
            )
    if images and role != "user":
        raise InputError(f"{where} has images, which only a user's message can")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str) and (
        content is not None or role != "assistant" or (not calls and "content" not in given)
    ):
        raise InputError(f"{where} must hold text only, or a user's images, and it is {given!r:.60}")
    text = storable(content or "")
    message = assistant_message(text, calls) if role == "assistant" else {"role": role, "content": text}
    if images:
        message["images"] = images
    if given.get("name"):
        message["name"] = str(given["name"])
    if role == "tool":
        message["tool_call_id"] = str(given.get("tool_call_id"))
        if given.get("is_error"):
            message["is_error"] = True
    if isinstance(given.get(NATIVE), dict):
        message[NATIVE] = given[NATIVE]
    return message


def inline_image(part: object) -> str | None:
    """The `data:` URL of a part of a message's content, in any protocol's form, if it is an image given that way."""
    match part:
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return f"data:;base64,{data}"
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}}:
            return url if url.startswith("data:") else None
    return None


def _read_call(given: object, where: str, default_id: str) -> Call:
    function = (given.get("function") or given) if isinstance(given, Mapping) else None
    if not isinstance(given, Mapping) or not isinstance(function, Mapping) or not function.get("name"):
        raise InputError(f"{where} has a call with no name: {given!r:.60}")
    arguments = function.get("arguments")
    written = arguments if isinstance(arguments, str | None) else to_json(arguments)
    return Call.of(given.get("id") or default_id, function["name"], written)
