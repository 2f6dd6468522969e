"""Streamed replies: when and how they are asked for, and how they are read."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable

lazy import httpx2

from evalkit.core.spec import Form
from evalkit.gateway.exchange import Fault, Reply, RequestFailed
from evalkit.gateway.faults import MALFORMED
from evalkit.gateway.protocols.assembly import ASSEMBLIES, Assembly

LONG_REPLY_TOKENS = 4096
"""A request whose limit is above this is streamed."""

_MOST_EVENT_BYTES = 32 * 2**20
_BYTES_PER_TOKEN = 1024  # each token may come in an event of its own
_TIMEOUTS_OF_PINGS = 6  # pings are all that a model which thinks in private sends, and also all that a hung one does
_ABOUT_STREAMS = re.compile(rb"\bstream", re.IGNORECASE)


class Streaming:
    """How one model's server is asked for a stream. Asking again is free, so only an answer changes the way."""

    def __init__(self) -> None:
        self.above_tokens = LONG_REPLY_TOKENS
        self._ways = {path: kind.ways_to_ask for path, kind in ASSEMBLIES.items()}
        self._has_streamed = False

    def ways_to_ask(self, path: str, max_tokens: int) -> tuple[Form, ...]:
        """Those to try in turn. With none, the reply comes whole."""
        return self._ways.get(path, ()) if max_tokens > self.above_tokens else ()

    def may_be_refused(self, status: int, content: bytes) -> bool:
        """Not every server says which field it refuses."""
        return status in (400, 422, 501) and (not self._has_streamed or bool(_ABOUT_STREAMS.search(content)))

    def answered(self, path: str, way: Form | None, reply: Reply) -> None:
        """Gives up the ways that come before the one that worked."""
        self._has_streamed |= way is not None
        ways = self._ways[path]
        # A stream without token counts is charged at its worst case, so whole replies are cheaper.
        if way is None or reply.usage is None:
            self._ways[path] = ()
        elif way in ways:
            self._ways[path] = ways[ways.index(way) :]


async def read_stream(
    chunks: AsyncIterator[bytes], assembly: Assembly, max_tokens: int, timeout: float, heard: Callable[[], None]
) -> bytes:
    """The reply as it would have come whole. Only its silences are timed: `heard` is called at each sign of life."""
    last_event = time.monotonic()

    async def watched() -> AsyncIterator[bytes]:
        room = whole = _MOST_EVENT_BYTES + _BYTES_PER_TOKEN * max_tokens
        async for chunk in chunks:
            if room == whole:  # the parser would take it for part of a field's name, and lose the first event
                chunk = chunk.removeprefix(BOM_UTF8)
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
    except (httpx2.SSEError, *MALFORMED):
        raise RequestFailed("the stream is not a model's", Fault.TRANSIENT, billed=True) from None
