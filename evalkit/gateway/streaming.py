"""Reads a streamed reply, with a limit on its silences rather than on the whole of it."""

import time
from collections.abc import AsyncIterator, Callable

lazy import httpx2

from evalkit.gateway.exchange import Fault, RequestFailed
from evalkit.gateway.protocols.assembly import Assembly

LONG_REPLY_TOKENS = 4096
"""A request whose limit is above this is streamed."""

_MOST_EVENT_BYTES = 32 * 2**20
_BYTES_PER_TOKEN = 1024  # each token may come in an event of its own
_TIMEOUTS_OF_PINGS = 6  # pings are all that a model which thinks in private sends, and also all that a hung one does


async def read_stream(
    chunks: AsyncIterator[bytes], assembly: Assembly, max_tokens: int, timeout: float, heard: Callable[[], None]
) -> bytes:
    """The reply as it would have come whole. `heard` is called at each sign of life."""
    last_event = time.monotonic()

    async def watched() -> AsyncIterator[bytes]:
        room = _MOST_EVENT_BYTES + _BYTES_PER_TOKEN * max_tokens
        async for chunk in chunks:
            room -= len(chunk)
            if room < 0:
                raise RequestFailed("the stream goes on far beyond its token limit", billed=True)
            if time.monotonic() - last_event < _TIMEOUTS_OF_PINGS * timeout:
                heard()
            yield chunk

    headers = {"content-type": "text/event-stream"}
    response = httpx2.Response(200, headers=headers, content=watched(), request=httpx2.Request("POST", ""))
    try:
        async for event in httpx2.EventSource(response, _MOST_EVENT_BYTES):
            if event.data and event.event not in ("ping", "keepalive"):
                last_event = time.monotonic()
                assembly.take(event.data)
            if assembly.is_over:
                break
        if not assembly.is_whole:
            raise RequestFailed("the stream ended before the reply did", Fault.TRANSIENT, billed=True)
        return assembly.content()
    except httpx2.SSEError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise RequestFailed("the stream is not a model's", Fault.TRANSIENT, billed=True) from None
