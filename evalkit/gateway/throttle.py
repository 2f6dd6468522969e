"""How many requests an endpoint is sent at once, and how fast."""

import asyncio
import os
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from evalkit.gateway.endpoints import Endpoint
from evalkit.gateway.exchange import Fault, RequestFailed

FIRST_LIMIT = 32
_FAST_GAIN = 2.0  # for each reply, so the limit triples with each round
_LONGEST_STEP = 192  # in one round, since all that a step takes past a server's edge is refused
_SLOW_GAIN = 1 / 24  # each refusal takes one off the limit, so 4% of requests are refused at a server's edge
_TRICKLE_GAIN = 2 / 3
_CALM_REPLIES = 48
_COHORT = 32
_QUEUED = 2.0  # times the first latency
_LONG_WAIT_S = 5


def most_connections() -> int:
    """Each is an open file, and so are idle ones, the lab, and whatever the user has open."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return 1024 if files < 0 else max(FIRST_LIMIT, min(1024, files // 2 - 32))


@dataclass(slots=True)
class Cohort:
    """Like requests that left one after another. Replies in order of arrival would favour the quick ones."""

    kind: Hashable
    size: int = 0
    last_start: float = 0.0
    limit: float = 0.0
    latencies: list[float] = field(default_factory=list)
    is_judged: bool = False

    def median(self, now: float) -> float | None:
        """None while a request that is still out could change it."""
        if self.is_judged or self.size < _COHORT or len(self.latencies) < _COHORT // 2:
            return None
        middle = sorted(self.latencies)[_COHORT // 2 - 1]
        self.is_judged = now - self.last_start >= middle or len(self.latencies) == _COHORT
        return middle if self.is_judged else None


class Throttle:
    """Keeps to an endpoint's stated rates, and finds its unstated limit.

    The limit triples with each round of replies, by at most `_LONGEST_STEP`, until the endpoint pushes back: by
    refusing, by saying in its headers that little is left, or by queueing. From then on it creeps up, and triples
    again only after a calm spell.
    """

    def __init__(self, endpoint: Endpoint, fixed: int | None, on_wider: Callable[[], None]) -> None:
        self._endpoint, self._on_wider, self._is_fixed = endpoint, on_wider, fixed is not None
        self.limit = float(fixed or FIRST_LIMIT)
        self._most = fixed or most_connections()
        self._loop = asyncio.get_running_loop()
        self._queue: deque[asyncio.Future[None]] = deque()
        self._in_flight = self.peak = 0
        self._next_start = 0.0
        self._slow_replies = 0  # those to come before the limit triples again
        self._outcomes = self._refusals = self._trickling = 0
        self._cohorts: dict[Hashable, Cohort] = {}
        self._first_latency: dict[Hashable, float] = {}
        self._queued = Counter[Hashable]()  # the requests in a row that have been slow

    def begin(self) -> None:
        """With nothing in flight, before work whose requests may take longer than the last did."""
        self.peak = 0
        self._cohorts.clear()
        self._first_latency.clear()
        self._queued.clear()

    def delay(self, tokens: int) -> float:
        """Books the next start that the stated rates allow, and gives the seconds until then."""
        requests_limit, tokens_limit = self._endpoint.requests_per_minute, self._endpoint.tokens_per_minute
        now = self._loop.time()
        start = max(now, self._next_start)
        minutes = max(1 / requests_limit if requests_limit else 0, tokens / tokens_limit if tokens_limit else 0)
        self._next_start = start + 60 * minutes
        return start - now

    async def enter(self, kind: Hashable, *, first: bool = False) -> Cohort:
        """Requests of one `kind` are expected to take about as long. `first` goes ahead of those that wait."""
        if self._in_flight + 1 <= self.limit:
            self._in_flight += 1
        else:
            turn = self._loop.create_future()
            self._queue.insert(0 if first else len(self._queue), turn)
            await turn
        if self._in_flight > self.peak:
            self.peak = self._in_flight
        cohort = self._cohorts.get(kind)
        if cohort is None or cohort.size == _COHORT:
            cohort = self._cohorts[kind] = Cohort(kind)
        cohort.size += 1
        cohort.last_start, cohort.limit = self._loop.time(), self.limit
        return cohort

    def answered(self, cohort: Cohort, latency_s: float, *, near_limit: bool, was_held: bool) -> None:
        """`was_held` says that the budget or a stated rate sets the pace, so that more room would go unused."""
        self._note(refused=False)
        self._slow_replies -= 1
        if not self._is_fixed:
            cohort.latencies.append(latency_s)
            self._look_for_queue(cohort)
        if was_held or self.limit >= min(self._most, (1 + _FAST_GAIN) * self.peak):
            return
        gain = _FAST_GAIN
        if near_limit or self._queued or self._slow_replies > 0:
            gain = _TRICKLE_GAIN if self._trickling >= 2 and not near_limit else _SLOW_GAIN
        self.limit = min(self._most, self.limit + min(gain, _LONGEST_STEP / self.limit))
        self._on_wider()

    def failed(self, failure: RequestFailed) -> None:
        if failure.fault is Fault.RATE_LIMITED:
            self._note(refused=True)
            if self.limit < 2 and failure.wait:  # nothing is left to take off, and the next would fare no better
                self._next_start = max(self._next_start, self._loop.time() + failure.wait)
            self._retreat(max(1, self.limit - 1))
            if (failure.wait or 0) > _LONG_WAIT_S:  # a quota has run out, and will be whole again after the wait
                self._slow_replies = 0
        elif failure.fault in (Fault.TRANSIENT, Fault.TIMED_OUT, Fault.UNREACHABLE) and not self._is_fixed:
            self._retreat(max(FIRST_LIMIT, self.limit - 1))  # it may be overloaded, or just unreliable

    def leave(self) -> None:
        self._in_flight -= 1
        while self._queue and self._in_flight + 1 <= self.limit:
            if not (turn := self._queue.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)

    def _retreat(self, limit: float) -> None:
        self.limit = min(self.limit, limit)
        self._slow_replies = max(_CALM_REPLIES, round(2 * self.limit))

    def _look_for_queue(self, cohort: Cohort) -> None:
        median = cohort.median(self._loop.time())
        if median is None:
            return
        if median <= _QUEUED * self._first_latency.setdefault(cohort.kind, median):
            self._queued.pop(cohort.kind, None)
            return
        self._queued[cohort.kind] += _COHORT
        if self._queued[cohort.kind] > self.limit:  # for more than a round, so it is neither chance nor a hiccup
            self._retreat(max(FIRST_LIMIT, 0.6 * cohort.limit))

    def _note(self, *, refused: bool) -> None:
        """A trickle of refusals that fewer requests do not cure must not throttle the run to nothing."""
        self._outcomes += 1
        self._refusals += refused
        if self._outcomes >= max(_CALM_REPLIES, self.limit):
            self._trickling = self._trickling + 1 if 0.08 < self._refusals / self._outcomes < 0.35 else 0
            self._outcomes = self._refusals = 0
