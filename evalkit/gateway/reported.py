"""Costs that a function reports. They are known only once spent, so each call is taken to be as dear as any yet."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from evalkit.gateway.budget import Need
from evalkit.gateway.exchange import Halt
from evalkit.gateway.gateway import Gateway
from evalkit.store.journal import OK
from evalkit.store.requests import Entry, Settlement


class ReportedCosts:
    """Those of one candidate, in one run."""

    def __init__(self, gateway: Gateway, candidate: str, *, uses_gateway: bool) -> None:
        self.gateway, self._uses_gateway = gateway, uses_gateway
        self._dearest = gateway.ledger.dearest_reported(candidate)
        # With a cap, the first call goes alone, to learn the price. The gateway prices its own requests.
        self._is_priced = uses_gateway or self._dearest > 0 or gateway.budget.cap == math.inf
        self._first = asyncio.Lock()

    async def within_budget[T](self, call: Callable[[], Awaitable[T]]) -> T:
        if not self._is_priced:
            async with self._first:
                if not self._is_priced and not self.gateway.stop_reason:
                    result = await call()  # one that raises has told no price, so the next goes alone too
                    self._is_priced = True
                    return result
            if self.gateway.stop_reason:
                raise Halt
        reserved = self._dearest
        if not reserved:
            return await call()
        await self.gateway.reserve(lambda: Need(reserved, reserved, reserved))
        if self._uses_gateway:  # its own requests would wait for what it holds, for ever
            self.gateway.budget.release(reserved)
            return await call()
        try:
            return await call()
        finally:
            self.gateway.budget.release(reserved)

    def charge(self, entry: Entry, cost: float) -> None:
        self._dearest = max(self._dearest, cost)
        self.gateway.budget.charge(cost)
        self.gateway.ledger.settle(self.gateway.ledger.open(entry, cost), Settlement(OK, cost))
