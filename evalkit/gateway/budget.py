"""The hard cap on a run's spend."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple


class Need(NamedTuple):
    """The USD that a request would have set aside."""

    full: float
    modest: float
    """What it takes while others wait for money too."""
    least: float
    """What it can go with, once nothing more is coming back."""
    is_underway: bool = False
    """Whether its case has been begun. It then goes first, so that the last money is not spent on unfinished cases."""


class Budget:
    """Money is set aside before a request is sent, so the cap holds however many are in flight."""

    def __init__(self, cap: float | None, spent: float, at_risk: float) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = spent
        self.at_risk = at_risk
        """The part of `spent` that is a worst case, for requests whose cost is not known."""
        self._reserved = 0.0
        self._holders = 0
        self._queue: deque[tuple[Callable[[], Need], asyncio.Future[float | None]]] = deque()

    @property
    def surely_spent(self) -> float:
        return max(0.0, self.spent - self.at_risk)

    @property
    def free(self) -> float:
        return self.cap - self.spent - self._reserved

    @property
    def is_tight(self) -> bool:
        return bool(self._queue)

    async def reserve(self, need: Callable[[], Need]) -> float | None:
        """Waits for requests in flight to return what they did not use. Gives the amount, or None if none can fit.

        The need is asked for afresh, since replies that arrive in the meantime change it.
        """
        if not self._queue and (amount := self._take(need())) is not None:
            return amount
        turn: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._queue.insert(0 if need().is_underway else len(self._queue), (need, turn))
        self._serve_queue()
        return await turn

    def charge(self, cost: float) -> None:
        self.spent += cost

    def risk(self, worst_case: float) -> None:
        """Charges for a request whose cost is not known. A negative amount takes that back."""
        self.spent += worst_case
        self.at_risk = round(self.at_risk + worst_case, 14)

    def release(self, reserved: float) -> None:
        """Comes after the charge, since it lets others take what is free."""
        self._holders -= 1
        self._reserved = self._reserved - reserved if self._holders else 0.0  # sheds rounding errors
        self._serve_queue()

    def refuse_waiting(self) -> None:
        while self._queue:
            if not (turn := self._queue.popleft()[1]).cancelled():
                turn.set_result(None)

    def _take(self, need: Need) -> float | None:
        free = self.free
        if need.full * max(1, len(self._queue)) <= free:
            amount = need.full
        elif need.modest <= free:
            amount = need.modest
        elif need.least <= free and not self._holders:
            amount = free
        else:
            return None
        self._reserved += amount
        self._holders += 1
        return amount

    def _serve_queue(self) -> None:
        while self._queue:
            need, turn = self._queue[0]
            if not turn.cancelled():
                amount = self._take(need())
                if amount is None and self._holders:
                    return
                turn.set_result(amount)
            self._queue.popleft()
