"""Asks a model over HTTP, and reads its reply or its refusal."""

import httpx

from evalkit.core.message import without_native
from evalkit.gateway.connection import Connection
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import RELAYED, Fault, Reply, Request, RequestFailed
from evalkit.gateway.faults import MALFORMED, body_of, failure_in, failure_of, is_near_limit
from evalkit.gateway.keys import key_for, without_key
from evalkit.gateway.protocols import protocol_at, protocol_for
from evalkit.gateway.protocols.assembly import ASSEMBLIES, Assembly
from evalkit.gateway.protocols.base import Protocol
from evalkit.gateway.protocols.chat import Chat
from evalkit.gateway.retry import MOST_ATTEMPTS
from evalkit.gateway.streaming import LONG_REPLY_TOKENS, Streaming
from evalkit.gateway.tariffs import tariff_asked, tariff_given
from evalkit.gateway.timeouts import Timeouts
from evalkit.gateway.writer import RequestWriter


class RemoteModel:
    def __init__(self, model: Model, timeouts: Timeouts) -> None:
        plain, with_tools = protocol_for(model), protocol_for(model, with_tools=True)
        self._plain_route = plain, httpx.URL(plain.url())
        self._tools_route = with_tools, httpx.URL(with_tools.url())
        self._writer, self._streaming = RequestWriter(model), Streaming()
        self._key = key_for(model.endpoint)
        self._connection = Connection(model.endpoint, plain.headers(self._key), timeouts)

    async def send(self, request: Request, max_tokens: int) -> Reply:
        try:
            return await self._ask(self._writer.fitted(request), max_tokens)
        except RequestFailed as failure:
            if failure.fault is Fault.TIMED_OUT:  # on a slow server, every reply is long
                self._streaming.above_tokens = 0
            if failure.billed and max_tokens > LONG_REPLY_TOKENS and failure.fault in MOST_ATTEMPTS:
                failure.fault = Fault.LOST
            raise

    async def _ask(self, request: Request, max_tokens: int) -> Reply:
        protocol, url = self._tools_route if request.tools else self._plain_route
        headers = None
        if request.relayed:
            protocol, address = protocol_at(request.relayed.path, protocol.model)
            url, headers = httpx.URL(address), request.relayed.headers
        ways = self._streaming.ways_to_ask(protocol.path, max_tokens)
        for way in (*ways, None):  # failing all those, the reply comes whole
            stream = ASSEMBLIES[protocol.path]() if way else None
            sent = self._writer.written(protocol, request, max_tokens, way)
            response, content = await self._connection.post(url, sent, headers, stream, max_tokens)
            if not stream or not self._streaming.may_be_refused(response.status_code, content):
                break
        content = without_key(content, self._key)
        if response.status_code != 200:
            raise self._failure(protocol, request, sent, response, content[:20_000].decode(errors="replace"))
        reply = _read(protocol, request, sent, content, stream)
        reply.near_limit = is_near_limit(response.headers.raw)
        if ways:
            self._streaming.answered(protocol.path, way, reply)
        return reply

    def _failure(
        self, protocol: Protocol, request: Request, sent: bytes, response: httpx.Response, text: str
    ) -> RequestFailed:
        """One that the next attempt will not meet is tried again at once."""
        failure = failure_of(response.status_code, response.headers, text, sent.decode())
        may_drop_schema = request.schema and not request.needs_schema and response.status_code in (400, 404, 422, 501)
        if may_drop_schema and self._writer.drops_schemas_after(text):
            failure.fault, failure.wait = Fault.TRANSIENT, 0
        if protocol.path == Chat.path and b'"max_tokens":' in sent and self._writer.renames_limit_after(text):
            failure.fault, failure.wait = Fault.TRANSIENT, 0
        return failure

    async def close(self) -> None:
        await self._connection.close()


def _read(protocol: Protocol, request: Request, sent: bytes, content: bytes, stream: Assembly | None) -> Reply:
    try:
        body = body_of(content)
        if body.get("error"):
            billed = bool(body.get("usage") or (stream and stream.has_output))
            raise failure_in(body["error"], billed=billed, sent=sent.decode())
        reply = protocol.reply(body)
        reply.tariff = tariff_given(body, tariff_asked(protocol.model, request))
        if request.relayed:
            reply.structure = {**without_native([reply.message])[0], RELAYED: body}
        return reply
    except MALFORMED:
        start = " ".join(content[:200].decode(errors="replace").split())
        is_page = start.startswith("<")  # from a proxy, so no model was reached
        raise RequestFailed(f"the reply is not a model's: {start!r}", Fault.TRANSIENT, billed=not is_page) from None
