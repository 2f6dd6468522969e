"""Prompt caching where a write costs extra: an opening that cases share is cached, and nothing else is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from evalkit.core.spec import Form, digest
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Request
from evalkit.gateway.protocols.base import Protocol
from evalkit.store.requests import Entry

_FEWEST_CHARACTERS = 1024  # no model caches under 512 tokens
_SYSTEM = ("system", "developer")


def _is_ours_to_mark(model: Model, request: Request) -> bool:
    if not model.charges_for_cache_writes or not request.messages or request.relayed:
        return False
    return {"cache_control", "prompt_cache_options", "system"}.isdisjoint(request.params or ())  # the user's own way


def _opening(model: Model, request: Request) -> bytes | None:
    """A mark of the system prompt, or of a judge's instructions, with all that the provider puts before them."""
    if not _is_ours_to_mark(model, request):
        return None
    first = request.messages[0]
    if not isinstance(text := first.get("content"), str) or "images" in first:
        return None
    if first["role"] not in _SYSTEM:
        text = text[: request.preamble]
    if len(text) < _FEWEST_CHARACTERS:
        return None
    return digest([model.target, text, request.schema, request.tools, request.params])


class Openings:
    """Finds shared openings as a run goes. One request writes each, since a wave of them would all pay to write."""

    def __init__(self) -> None:
        self._first_case: dict[bytes, str] = {}
        self._being_written: set[bytes] = set()
        self._written: set[bytes] = set()

    @contextmanager
    def sending(self, model: Model, request: Request, entry: Entry) -> Iterator[Request]:
        opening = _opening(model, request)
        if opening is None or opening in self._being_written:
            yield request
        elif opening in self._written:
            yield replace(request, cached=True)
        elif self._first_case.setdefault(opening, entry.case_id) == entry.case_id:
            yield request
        else:
            self._being_written.add(opening)
            try:
                yield replace(request, cached=True)
                self._written.add(opening)
            finally:
                self._being_written.remove(opening)


def mark_shared(asked: Sequence[tuple[Model, Request, Entry]]) -> None:
    """For requests that leave together, in a batch."""
    sharing = defaultdict[bytes, list[tuple[Request, str]]](list)
    for model, request, entry in asked:
        if opening := _opening(model, request):
            sharing[opening].append((request, entry.case_id))
    for alike in sharing.values():
        is_shared = len({case_id for _, case_id in alike}) > 1
        for request, _ in alike:
            request.cached = is_shared


def with_cache_marks(body: Form, protocol: Protocol, request: Request) -> Form:
    if not _is_ours_to_mark(protocol.model, request):
        return body
    mark: Form = {"cache_control": {"type": "ephemeral"}}
    if protocol.model.endpoint.provider == "openai":
        mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        if not request.tools:  # by default the whole prompt is written, which only a further turn would read
            body["prompt_cache_options"] = {"mode": "explicit"}
    if not request.cached:
        return body
    if "system" in body:
        return {**body, "system": [{"type": "text", "text": body["system"], **mark}]}
    turns = "input" if "input" in body else "messages"
    first, *rest = body[turns]
    text = first["content"]
    end = len(text) if first["role"] in _SYSTEM else request.preamble
    parts = [{"type": protocol.text_type, "text": text[:end], **mark}]
    if text[end:]:
        parts.append({"type": protocol.text_type, "text": text[end:]})
    return {**body, turns: [{**first, "content": parts}, *rest]}
