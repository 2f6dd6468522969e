"""The connections to one server: certificates, proxies, keep-alive, timeouts and the size of a reply."""

import socket
import ssl
import urllib.request
from collections.abc import Mapping
from functools import partial
from typing import cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
lazy import httpx2

from evalkit.core import __version__
from evalkit.gateway.endpoints import Endpoint
from evalkit.gateway.exchange import Fault, RequestFailed
from evalkit.gateway.protocols.assembly import Assembly
from evalkit.gateway.streaming import read_stream
from evalkit.gateway.timeouts import Heard, Timeouts

USER_AGENT = {"User-Agent": f"evalkit/{__version__}"}
MOST_REPLY_BYTES = 32 * 2**20
CONNECT_TIMEOUT_S = 5.0
_KEEP_ALIVE_S = 4  # many servers close an idle connection at 5 s, and a request sent just then is lost
_PROBE_AFTER_S = 60  # routers forget a connection that is silent for a few minutes
_BROKEN = (httpx.HTTPError, aiohttp.ClientError)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.ConnectionTimeoutError)


class Connection:
    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str], timeouts: Timeouts) -> None:
        self._endpoint, self._timeouts = endpoint, timeouts
        url = httpx.URL(endpoint.url)
        # Loading certificates takes 20 ms, which plain HTTP has no use for.
        tls = url.scheme != "https" or trusted()
        session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json", **USER_AGENT, **headers},
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE_S, ssl=tls, socket_factory=_probed_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # One shared httpx client slows to a crawl with many requests in flight; this transport does not. Its own
        # `verify` goes unused beside a session, whose connector does the verifying.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = AiohttpTransport(client=session, proxy=_proxy_for(url), verify=unused)

    async def post(
        self,
        url: httpx.URL,
        content: bytes,
        headers: Mapping[str, str] | None,
        stream: Assembly | None,
        max_tokens: int,
    ) -> tuple[httpx.Response, bytes]:
        """The response and its whole body. If it comes as events, `stream` puts them together."""
        timeouts = {"timeout": {"connect": CONNECT_TIMEOUT_S}}
        request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content), extensions=timeouts)
        request.read()
        try:
            return await self._timeouts.limit(partial(self._exchange, request, stream, max_tokens))
        except _BROKEN as error:
            if isinstance(error.__cause__, _UNSENT):
                raise RequestFailed(f"{self._endpoint.url} cannot be reached: {error}", Fault.UNREACHABLE) from None
            broken = f"the connection broke ({type(error.__cause__ or error).__name__})"
            raise RequestFailed(broken, Fault.TRANSIENT, billed=True) from None
        except TimeoutError:
            raise RequestFailed(f"no reply in {self._endpoint.timeout:g} s", Fault.TIMED_OUT, billed=True) from None

    async def _exchange(
        self, request: httpx.Request, stream: Assembly | None, max_tokens: int, heard: Heard
    ) -> tuple[httpx.Response, bytes]:
        response = await self._transport.handle_async_request(request)
        # Its own stream is quicker than `aiter_bytes`, which is needed only to unpack.
        body = cast(httpx.AsyncByteStream, response.stream)
        try:
            is_packed = b"content-encoding" in [name.lower() for name, _ in response.headers.raw]
            chunks = response.aiter_bytes() if is_packed else aiter(body)
            if stream and response.is_success and "event-stream" in response.headers.get("content-type", ""):
                return response, await read_stream(chunks, stream, max_tokens, self._endpoint.timeout, heard)
            received = bytearray()
            async for chunk in chunks:
                received += chunk
                if len(received) > MOST_REPLY_BYTES:
                    raise RequestFailed(f"the reply is over {MOST_REPLY_BYTES >> 20} MiB", billed=True)
            return response, bytes(received)
        except _BROKEN:
            if stream and stream.is_whole:  # only its token counts are lost
                return response, stream.content()
            raise
        finally:
            await body.aclose()

    async def close(self) -> None:
        await self._transport.aclose()


def trusted() -> ssl.SSLContext:
    """The system's certificates, or those that SSL_CERT_FILE names, as in the providers' SDKs."""
    return httpx2.create_ssl_context()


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
