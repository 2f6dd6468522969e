"""Asks a model over HTTP, and adapts to what its server refuses."""

import dataclasses
import json
import re

import httpx
import orjson

from evalkit.core.message import without_native
from evalkit.core.spec import Form, storable_json
from evalkit.gateway.caching import with_cache_marks
from evalkit.gateway.connection import Connection
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import RELAYED, Fault, Reply, Request, RequestFailed
from evalkit.gateway.faults import failure_in, failure_of, is_near_limit
from evalkit.gateway.keys import key_for
from evalkit.gateway.protocols import protocol_at, protocol_for
from evalkit.gateway.protocols.assembly import ASSEMBLIES
from evalkit.gateway.protocols.base import Protocol
from evalkit.gateway.protocols.chat import Chat
from evalkit.gateway.retry import MOST_ATTEMPTS
from evalkit.gateway.streaming import LONG_REPLY_TOKENS
from evalkit.gateway.tariffs import tariff_asked, tariff_given
from evalkit.gateway.timeouts import Timeouts

_WHOLE = max(len(kind.ways_to_ask) for kind in ASSEMBLIES.values())
_SHORTEST_SECRET = 8  # servers that ignore keys are given words such as "none", which replies may rightly hold
_ADVISES_NEW_NAME = re.compile(r"\buse\b.{1,12}max_completion_tokens", re.IGNORECASE)
_ABOUT_STREAMS = re.compile(r"\bstream", re.IGNORECASE)


class RemoteModel:
    def __init__(self, model: Model, timeouts: Timeouts) -> None:
        self._protocol = protocol_for(model)
        self._key = key_for(model.endpoint)
        self._url = httpx.URL(self._protocol.url())
        self._tools_protocol = protocol_for(model, with_tools=True)
        self._tools_url = httpx.URL(self._tools_protocol.url())
        self._takes_schemas = True
        self._has_tiers = model.endpoint.provider == "openai" or self._url.host.endswith(".api.openai.com")
        self._renames_limit = self._has_tiers
        self._streams_above = LONG_REPLY_TOKENS
        self._way_to_stream = 0
        """The first of an assembly's ways to ask that the server has not failed at."""
        self._has_streamed = False
        self._connection = Connection(model.endpoint, self._protocol.headers(self._key), timeouts)

    async def send(self, request: Request, max_tokens: int) -> Reply:
        way = self._way_to_stream if max_tokens > self._streams_above else None
        try:
            return await self._ask(request, max_tokens, way)
        except RequestFailed as failure:
            if failure.fault is Fault.TIMED_OUT:  # on a slow server, every reply is long
                self._streams_above = 0
            if failure.billed and max_tokens > LONG_REPLY_TOKENS and failure.fault in MOST_ATTEMPTS:
                failure.fault = Fault.LOST
            raise

    async def _ask(self, request: Request, max_tokens: int, way: int | None) -> Reply:
        """`way` is how a stream is asked for. Past the last, or with None, the reply comes whole."""
        protocol, url = (self._tools_protocol, self._tools_url) if request.tools else (self._protocol, self._url)
        may_drop_schema = request.schema and not request.needs_schema
        if may_drop_schema and not self._takes_schemas:
            request = dataclasses.replace(request, schema=None)
        relayed = request.relayed
        if relayed:
            protocol, address = protocol_at(relayed.path, protocol.model)
            url = httpx.URL(address)
        may_rename_limit = not self._renames_limit and protocol.path == Chat.path
        stream, fields = None, {}
        if way is not None and (kind := ASSEMBLIES.get(protocol.path)) and way < len(kind.ways_to_ask):
            stream, fields = kind(), kind.ways_to_ask[way]
        sent = self._content(protocol, request, max_tokens, fields)
        headers = relayed.headers if relayed else None
        response, content = await self._connection.post(url, sent, headers, stream, max_tokens)
        if self._key and len(self._key) >= _SHORTEST_SECRET:
            for echo in (self._key, self._key.replace("/", "\\/")):
                content = content.replace(echo.encode(), b"[key]")
        if response.status_code != 200:
            text = content[:20_000].decode(errors="replace")
            # Not every server says which field it refuses. Asking again is free, and only an answer changes the way.
            may_refuse_streams = stream and (not self._has_streamed or _ABOUT_STREAMS.search(text))
            if may_refuse_streams and way is not None and response.status_code in (400, 422, 501):
                return await self._ask(request, max_tokens, way + 1)
            failure = failure_of(response.status_code, response.headers, text, sent.decode())
            about_schema = any(word in text for word in ("response_format", "output_config", "schema"))
            if may_drop_schema and about_schema and response.status_code in (400, 404, 422, 501):
                self._takes_schemas, failure.fault, failure.wait = False, Fault.TRANSIENT, 0
            # A gateway's name for a model does not say that it is OpenAI's, so only its refusal can.
            if may_rename_limit and _ADVISES_NEW_NAME.search(text):
                self._renames_limit, failure.fault, failure.wait = True, Fault.TRANSIENT, 0
            raise failure
        try:
            # A reply that is cut inside a character is still paid for.
            body = storable_json(json.loads(content.decode(errors="replace")))
            if body.get("error"):
                billed = bool(body.get("usage") or (stream and stream.has_output))
                raise failure_in(body["error"], billed=billed, sent=sent.decode())
            reply = protocol.reply(body)
            if way is not None:
                self._has_streamed |= bool(stream)
                # A stream without token counts is charged at its worst case, so whole replies are cheaper.
                is_uncounted = stream and reply.usage is None
                self._way_to_stream = max(self._way_to_stream, _WHOLE if is_uncounted else way)
            reply.near_limit = is_near_limit(response.headers.raw)
            reply.tariff = tariff_given(body, tariff_asked(protocol.model, request))
            if relayed:
                reply.structure = {**without_native([reply.message])[0], RELAYED: body}
            return reply
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            start = " ".join(content[:200].decode(errors="replace").split())
            is_page = start.startswith("<")  # from a proxy, so no model was reached
            raise RequestFailed(f"the reply is not a model's: {start!r}", Fault.TRANSIENT, billed=not is_page) from None

    def _content(self, protocol: Protocol, request: Request, max_tokens: int, fields: Form) -> bytes:
        try:
            body = protocol.body(request, max_tokens) | (request.relayed.body if request.relayed else {})
            body |= fields
            body = with_cache_marks(body, protocol, request)
            # Left to itself, OpenAI takes the project's tier, which may cost twice as much.
            if self._has_tiers and protocol.path != "/embeddings" and body.get("service_tier", "auto") == "auto":
                body["service_tier"] = "default"
            if self._renames_limit and protocol.path == Chat.path and "max_tokens" in body:
                body["max_completion_tokens"] = body.pop("max_tokens")
            return orjson.dumps(body)
        except Exception as error:
            raise RequestFailed(f"the request could not be written, and was not sent: {error!r:.200}") from error

    async def close(self) -> None:
        await self._connection.close()
