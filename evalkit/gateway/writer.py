"""Writes a request as one model's server takes it, and learns from what that server refuses."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

import orjson

from evalkit.core.spec import Form
from evalkit.gateway.caching import with_cache_marks
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Request, RequestFailed
from evalkit.gateway.protocols.base import Protocol
from evalkit.gateway.protocols.chat import Chat
from evalkit.gateway.protocols.embeddings import Embeddings

_ABOUT_SCHEMA = re.compile("response_format|output_config|schema")
_ADVISES_NEW_NAME = re.compile(r"\buse\b.{1,12}max_completion_tokens", re.IGNORECASE)


class RequestWriter:
    def __init__(self, model: Model) -> None:
        host = urlsplit(model.endpoint.url).hostname or ""
        self._has_tiers = model.endpoint.provider == "openai" or host.endswith(".api.openai.com")
        self._renames_limit = self._has_tiers
        self._takes_schemas = True

    def fitted(self, request: Request) -> Request:
        """Without a schema that the server would refuse, if the prompt can do without it."""
        return request if self._takes_schemas or request.needs_schema else replace(request, schema=None)

    def written(self, protocol: Protocol, request: Request, max_tokens: int, extra: Form | None = None) -> bytes:
        try:
            body = protocol.body(request, max_tokens)
            if request.relayed:
                body |= request.relayed.body
            if extra:
                body |= extra
            body = with_cache_marks(body, protocol, request)
            # Left to itself, OpenAI takes the project's tier, which may cost twice as much.
            has_tier = self._has_tiers and protocol.path != Embeddings.path and not request.batched
            if has_tier and body.get("service_tier", "auto") == "auto":
                body["service_tier"] = "default"
            if self._renames_limit and protocol.path == Chat.path and "max_tokens" in body:
                body["max_completion_tokens"] = body.pop("max_tokens")
            return orjson.dumps(body)
        except Exception as error:
            raise RequestFailed(f"the request could not be written, and was not sent: {error!r:.200}") from error

    def drops_schemas_after(self, refusal: str) -> bool:
        """Whether the refusal is about a schema. If so, later requests go without."""
        if not _ABOUT_SCHEMA.search(refusal):
            return False
        self._takes_schemas = False
        return True

    def renames_limit_after(self, refusal: str) -> bool:
        """The same for `max_tokens`. A gateway's name for a model does not say that it is OpenAI's; a refusal does."""
        if not _ADVISES_NEW_NAME.search(refusal):
            return False
        self._renames_limit = True
        return True
