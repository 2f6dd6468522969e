"""The one way to a model: checkpoint, reserve budget, record intent, send with retries, record reply and cost."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from evalkit.core.rounding import dollars
from evalkit.gateway.allowance import Allowance, Billing, Lengths
from evalkit.gateway.budget import Budget, Need
from evalkit.gateway.caching import Openings
from evalkit.gateway.endpoints import Directory, Model
from evalkit.gateway.exchange import Fault, Halt, Reply, Request, RequestFailed, Uncertain
from evalkit.gateway.ledger import Ledger
from evalkit.gateway.local import LocalModel
from evalkit.gateway.retry import LONGEST_WAIT_S, Health
from evalkit.gateway.throttle import Throttle
from evalkit.gateway.timeouts import Timeouts
from evalkit.gateway.workers import Workers
from evalkit.store.requests import Entry
lazy from evalkit.gateway.bridge.server import Bridge
lazy from evalkit.gateway.http import RemoteModel  # HTTP libraries take 0.2 s to import
lazy from evalkit.gateway.reported import ReportedCosts


class Sender(Protocol):
    async def send(self, request: Request, max_tokens: int) -> Reply: ...
    async def close(self) -> None: ...


class Gateway:
    def __init__(
        self, directory: Directory, ledger: Ledger, cap: float | None, workers: Workers, concurrency: int | None
    ):
        self.directory, self.ledger, self.workers = directory, ledger, workers
        self.budget = Budget(cap, ledger.spent, ledger.at_risk)
        self.paid_in_flight: dict[int, float] = {}
        """The worst case of each, by its number in the log."""
        self.stop_reason: str | None = None
        self.has_failed = False
        """Whether it was stopped by a fault that must be mended."""
        self.health: defaultdict[str, Health] = defaultdict(Health)
        self.replay_uncertain = True
        """Whether a request that may have been billed without an answer is sent again."""
        self.waiting = 0
        """How many requests are waiting to be tried again."""
        self.reported: dict[str, ReportedCosts] = {}
        """By candidate, for functions."""
        self.bridge: Bridge | None = None
        """The server behind `gateway.url`, once a function takes the gateway."""
        self.sight: dict[str, asyncio.Task[bool]] = {}
        """By model, whether it has been found to read images."""
        self.on_wider: Callable[[], None] = lambda: None
        """Called when an endpoint has room for more requests at once."""
        self.defer: Callable[[Model, Request, Entry], None] | None = None
        """In a run that goes in batches, it is offered each request first."""
        self._openings = Openings()
        self._concurrency = concurrency
        self._stopping = asyncio.Event()
        self._senders: dict[str, Sender] = {}
        self._throttles: dict[str, Throttle] = {}
        self._timeouts: dict[str, Timeouts] = {}
        self._billing: defaultdict[str, Billing] = defaultdict(Billing)
        self._lengths: defaultdict[tuple[str | None, ...], Lengths] = defaultdict(Lengths)

    def begin(self) -> None:
        """Before each stretch of work, with nothing in flight."""
        self.health.clear()  # a judge that was down for one candidate may be back for the next
        for throttle in self._throttles.values():
            throttle.begin()

    @property
    def width(self) -> int:
        """How many requests the endpoints in use take at once, together."""
        return int(sum(throttle.limit for throttle in self._throttles.values() if throttle.peak))

    def stop(self, reason: str) -> None:
        """Sends nothing more. Requests in flight go on, since they are paid for."""
        self.stop_reason = self.stop_reason or reason
        self._stopping.set()
        self.budget.refuse_waiting()
        self.workers.drop_waiting()

    def fail(self, fault: str) -> None:
        self.has_failed |= not self.stop_reason
        self.stop(f"{fault.rstrip('.')}. Mend that, then resume.")

    def stop_for_credit(self, model: Model, failure: RequestFailed) -> None:
        self.stop(f"{model.place} is out of credit ({failure}). Add credit, then resume.")

    def fail_for_judge(self, model: Model, why: str) -> None:
        """Without a judge, outputs are bought for nothing."""
        self.fail(f"The judge {model.target} cannot be used: {why}")

    def lengths_of(self, model: Model, entry: Entry) -> Lengths:
        return self._lengths[model.target, entry.candidate, entry.role, entry.step]

    async def ask(self, model: Model, request: Request, entry: Entry, *, is_underway: bool = False) -> Reply:
        if recorded := self.ledger.recall(entry):
            return recorded
        if not self.replay_uncertain and entry.fingerprint in self.ledger.uncertain:
            raise Uncertain
        health, began = self.health[model.target], time.monotonic()
        allowance = Allowance(model, request, self._billing[model.target], self.lengths_of(model, entry))
        allowance.is_underway = is_underway
        attempts: Counter[Fault] | None = None
        while True:
            try:
                reply = await self._attempt(model, request, entry, health, allowance)
            except RequestFailed as failure:
                if failure.fault is Fault.NO_CREDIT:
                    self.stop_for_credit(model, failure)
                elif (failure.wait or 0) > LONGEST_WAIT_S:
                    self.stop(f"{model.place} asks for a wait of {failure.wait:,.0f} s ({failure}). Resume after it.")
                if self.stop_reason:
                    raise Halt from None
                expected = entry.fingerprint in self.ledger.failed_alone
                attempts = attempts or Counter()
                was_usable = not health.fatal
                wait = health.wait_before_retry(failure, attempts, began, expected=expected)
                # A judge that rejects this candidate's outputs may take the next's.
                if entry.role == "judge" and was_usable and health.fatal and failure.fault is not Fault.REJECTED:
                    self.fail_for_judge(model, health.fatal)
                if wait is None or (failure.billed and not self.replay_uncertain):
                    fault = Fault.FATAL if health.fatal else Fault.REJECTED
                    raise RequestFailed(f"{model.target}: {failure}", fault) from None
                await self.pause(wait)
            else:
                health.answered()
                if reply:
                    return reply

    async def _attempt(
        self, model: Model, request: Request, entry: Entry, health: Health, allowance: Allowance
    ) -> Reply | None:
        if model.target not in self._senders:
            self._connect(model)
        if model.is_local:  # it has a queue of its own
            return await self._send(model, request, entry, health, allowance)
        throttle = self._throttles[model.endpoint.name]
        cohort = await throttle.enter((entry.role, entry.step), first=allowance.is_underway and self.budget.is_tight)
        try:
            if delay := throttle.delay(allowance.input_tokens // 3 + allowance.full_limit):
                await self.pause(delay)
            reply = await self._send(model, request, entry, health, allowance)
        except RequestFailed as failure:
            throttle.failed(failure)
            raise
        else:
            if reply:
                was_held = bool(delay) or (self.budget.is_tight and not model.is_free)
                throttle.answered(cohort, reply.latency_s, near_limit=reply.near_limit, was_held=was_held)
            return reply
        finally:
            throttle.leave()

    async def reserve(self, need: Callable[[], Need]) -> float:
        """Sets money aside and says how much, or stops the run if there is too little."""
        amount = None if self.stop_reason else await self.budget.reserve(need)
        if amount is None:
            at_risk = f", {dollars(self.budget.at_risk)} is at risk" if self.budget.at_risk else ""
            self.stop(
                f"The budget of {dollars(self.budget.cap)} does not cover the next request, which needs "
                f"{dollars(need().least)} set aside: {dollars(self.budget.surely_spent)} is spent{at_risk}. "
                "Resume with a higher budget."
            )
        if amount is None or self.stop_reason:
            raise Halt
        return amount

    def open_bridge(self) -> Bridge:
        self.bridge = self.bridge or Bridge()
        return self.bridge

    async def _send(
        self, model: Model, request: Request, entry: Entry, health: Health, allowance: Allowance
    ) -> Reply | None:
        """Gives None for a reply that was cut off by a lowered limit, which is no answer."""
        if health.fatal:
            raise RequestFailed(health.fatal, Fault.FATAL)
        if self.stop_reason:
            raise Halt
        reserved = 0.0 if model.is_free else await self.reserve(allowance.need)
        limit = allowance.limit_for(reserved)
        worst_case = allowance.worst_case(limit)
        number = self.ledger.open(entry, worst_case)
        if worst_case:
            self.paid_in_flight[number] = worst_case
        cost: float | None = 0.0  # None while it is unknown
        try:
            await self._log_intent(number)
            cost, start = None, time.perf_counter()
            if model.charges_for_cache_writes:
                with self._openings.sending(model, request, entry) as marked:
                    reply = await self._senders[model.target].send(marked, limit)
            else:
                reply = await self._senders[model.target].send(request, limit)
        except Halt:
            self.ledger.unsent(number)
            cost = 0.0
            raise
        except RequestFailed as failure:
            cost = None if failure.billed else 0.0
            self.ledger.failed(number, failure, worst_case if failure.billed else 0.0)
            raise
        else:
            reply.latency_s = reply.latency_s or time.perf_counter() - start
            cost = model.cost_of(reply)
            reply.cost = worst_case if cost is None else cost
            allowance.learn(reply, reply.cost, limit)
            lowered_to = limit if limit < allowance.full_limit else 0
            is_kept = self.ledger.answered(number, reply, reply.cost, estimated=cost is None, lowered_to=lowered_to)
            return reply if is_kept else None
        finally:
            self.paid_in_flight.pop(number, None)
            if not model.is_free:
                if cost is None:
                    self.budget.risk(worst_case)
                else:
                    self.budget.charge(cost)
                self.budget.release(reserved)

    async def _log_intent(self, number: int) -> None:
        try:
            await self.ledger.journal.committed()
        except asyncio.CancelledError:
            self.ledger.unsent(number)
            raise
        if self.stop_reason:
            raise Halt

    def _connect(self, model: Model) -> None:
        if model.is_local:
            self._senders[model.target] = LocalModel(model, self.workers)
            return
        endpoint = model.endpoint
        if endpoint.name not in self._throttles:
            self._throttles[endpoint.name] = Throttle(endpoint, self._concurrency, lambda: self.on_wider())
            self._timeouts[endpoint.name] = Timeouts(endpoint.timeout)
        self._senders[model.target] = RemoteModel(model, self._timeouts[endpoint.name])

    async def pause(self, seconds: float) -> None:
        self.waiting += 1
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        self.waiting -= 1

    async def close(self) -> None:
        if self.bridge:
            await self.bridge.close()
        for sender in self._senders.values():
            await sender.close()
        self.workers.close()
