"""Timeouts that do not count the time spent in a server's queue."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

type Heard = Callable[[], None]
"""To be called when a part of a streamed reply has come."""


class Timeouts:
    """Those of one endpoint. A request's starts again when it, or one sent ahead of it, is heard from."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._slack = seconds / 20  # requests that leave together are served in any order
        self._started: dict[asyncio.Timeout, float] = {}
        self._loop = asyncio.get_running_loop()

    async def limit[T](self, exchange: Callable[[Heard], Awaitable[T]]) -> T:
        """What the exchange gives, or a TimeoutError."""
        async with asyncio.timeout(self._seconds) as timeout:
            began = self._started[timeout] = self._loop.time()
            try:
                result = await exchange(partial(self._heard, timeout))
            finally:
                del self._started[timeout]
        now = self._loop.time()
        if now - began > self._slack:  # a quick reply shows no queue
            self._restart(began, now)
        return result

    def _heard(self, timeout: asyncio.Timeout) -> None:
        now = self._loop.time()
        if now + self._seconds - (timeout.when() or 0) > self._slack:  # not for every token
            self._restart(self._started[timeout], now)

    def _restart(self, began: float, now: float) -> None:
        for timeout, start in self._started.items():
            if start > began - self._slack and not timeout.expired():
                timeout.reschedule(now + self._seconds)
