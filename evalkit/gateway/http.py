"""Sends one request over HTTP."""

import dataclasses
import json
import re
import socket
import ssl
import urllib.request
from collections.abc import Mapping
from functools import partial
from typing import cast

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport
lazy import httpx2

from evalkit.core import __version__
from evalkit.core.message import without_native
from evalkit.core.spec import Form, storable_json
from evalkit.gateway.caching import with_cache_marks
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import RELAYED, Fault, Reply, Request, RequestFailed
from evalkit.gateway.faults import failure_in, failure_of, is_near_limit
from evalkit.gateway.keys import key_for
from evalkit.gateway.protocols import protocol_at, protocol_for
from evalkit.gateway.protocols.assembly import ASSEMBLIES, Assembly
from evalkit.gateway.protocols.base import Protocol
from evalkit.gateway.protocols.chat import Chat
from evalkit.gateway.retry import MOST_ATTEMPTS
from evalkit.gateway.streaming import LONG_REPLY_TOKENS, read_stream
from evalkit.gateway.tariffs import tariff_asked, tariff_given
from evalkit.gateway.timeouts import Timeouts

MOST_REPLY_BYTES = 32 * 2**20
CONNECT_TIMEOUT_S = 5.0
_KEEP_ALIVE_S = 4  # many servers close an idle connection at 5 s, and a request sent just then is lost
_PROBE_AFTER_S = 60  # routers forget a connection that is silent for a few minutes
_WHOLE = max(len(kind.ways_to_ask) for kind in ASSEMBLIES.values())
_SHORTEST_SECRET = 8  # servers that ignore keys are given words such as "none", which replies may rightly hold
_ADVISES_NEW_NAME = re.compile(r"\buse\b.{1,12}max_completion_tokens", re.IGNORECASE)
_ABOUT_STREAMS = re.compile(r"\bstream", re.IGNORECASE)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.ConnectionTimeoutError)


class RemoteModel:
    def __init__(self, model: Model, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._endpoint = model.endpoint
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
        headers = {"Content-Type": "application/json", "User-Agent": f"evalkit/{__version__}"}
        # Loading certificates takes 20 ms, which plain HTTP has no use for.
        tls = self._url.scheme != "https" or httpx2.create_ssl_context()  # the system's store, as in the SDKs
        session = aiohttp.ClientSession(
            headers=headers | self._protocol.headers(self._key),
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE_S, ssl=tls, socket_factory=_probed_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # One shared httpx client slows to a crawl with many requests in flight; this transport does not. Its own
        # `verify` goes unused beside a session, whose connector does the verifying.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = AiohttpTransport(client=session, proxy=_proxy_for(self._url), verify=unused)

    async def send(self, request: Request, max_tokens: int) -> Reply:
        try:
            return await self._ask(
                request, max_tokens, self._way_to_stream if max_tokens > self._streams_above else None
            )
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
        response, content = await self._post(url, sent, relayed.headers if relayed else None, stream, max_tokens)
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

    async def _post(
        self,
        url: httpx.URL,
        content: bytes,
        headers: Mapping[str, str] | None,
        stream: Assembly | None,
        max_tokens: int,
    ) -> tuple[httpx.Response, bytes]:
        timeouts = {"timeout": {"connect": CONNECT_TIMEOUT_S}}
        request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content), extensions=timeouts)
        request.read()
        try:
            async with self._timeouts.start() as timeout:
                response = await self._transport.handle_async_request(request)
                try:
                    received = bytearray()
                    packed = any(name.lower() == b"content-encoding" for name, _ in response.headers.raw)
                    chunks = response.aiter_bytes() if packed else cast(httpx.AsyncByteStream, response.stream)
                    if stream and response.is_success and "event-stream" in response.headers.get("content-type", ""):
                        heard = partial(self._timeouts.heard, timeout)
                        return response, await read_stream(
                            aiter(chunks), stream, max_tokens, self._endpoint.timeout, heard
                        )
                    async for chunk in chunks:
                        received += chunk
                        if len(received) > MOST_REPLY_BYTES:
                            raise RequestFailed(f"the reply is over {MOST_REPLY_BYTES >> 20} MiB", billed=True)
                    return response, bytes(received)
                finally:
                    await response.aclose()
        except (httpx.HTTPError, aiohttp.ClientError) as error:
            if stream and stream.is_whole:  # only its token counts are lost
                return response, stream.content()
            if isinstance(error.__cause__, _UNSENT):
                raise RequestFailed(f"{self._endpoint.url} cannot be reached: {error}", Fault.UNREACHABLE) from None
            broken = f"the connection broke ({type(error.__cause__ or error).__name__})"
            raise RequestFailed(broken, Fault.TRANSIENT, billed=True) from None
        except TimeoutError:
            raise RequestFailed(f"no reply in {self._endpoint.timeout:g} s", Fault.TIMED_OUT, billed=True) from None

    async def close(self) -> None:
        await self._transport.aclose()


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """With TCP keep-alive, which holds a silent connection open and finds out a dead one."""
    probed = socket.socket(*address[:3])
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is macOS's name for the first
        if hasattr(socket, name):
            probed.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBE_AFTER_S)
    return probed


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")
