"""Replies at half price, through a provider's batch API.

A run goes in rounds. Its jobs leave their requests here and end; the requests are sent in batches; the replies go
into the log; and the jobs are done again, and find them there as they would on resuming.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from math import nan
from secrets import token_hex
from typing import NamedTuple

from evalkit.core.spec import Form, to_json
from evalkit.core.words import counted
from evalkit.gateway.allowance import Allowance, Billing
from evalkit.gateway.caching import mark_shared
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import BATCH, Deferred, Fault, Halt, Reply, Request, RequestFailed, Tariff
from evalkit.gateway.faults import MALFORMED
from evalkit.gateway.gateway import Gateway
from evalkit.gateway.protocols import protocol_at, protocol_for
from evalkit.gateway.tariffs import can_batch, tariff_asked, tariff_given
from evalkit.gateway.writer import RequestWriter
from evalkit.store.batches import OpenBatch
from evalkit.store.journal import BATCHED, SET_BATCHES
from evalkit.store.requests import Entry, Settlement
lazy from evalkit.gateway.batch_apis import BatchApi, Ended, NotFound, batch_api

FIRST_WAIT_S = 2.0
LONGEST_WAIT_S = 60.0
APPEARS_WITHIN_S = 120.0
"""How long a batch that may have been made is looked for, before it is taken never to have arrived."""

_KEPT_S = 29 * 86_400  # by the provider
_MOST_ATTEMPTS = 3
_WRAPPING_BYTES = 128  # around each request's body
_LASTING = (Fault.REJECTED, Fault.FATAL, Fault.NO_CREDIT)

type _Asked = tuple[bytes, str]
"""A fingerprint, and the candidate that it is asked for."""


@dataclass(slots=True)
class _Item:
    model: Model
    request: Request
    entry: Entry
    body: bytes = b""
    worst_case: float = 0.0
    limit: int = 0
    is_lowered: bool = False
    """Whether its token limit has given way to the budget."""


class _Kind(NamedTuple):
    """What the requests of one batch have in common."""

    target: str
    path: str
    tariff: Tariff


class Batches:
    def __init__(self, gateway: Gateway, still_open: list[OpenBatch]) -> None:
        self._gateway, self._ledger, self._budget = gateway, gateway.ledger, gateway.budget
        self.open = still_open
        self._queue: list[_Item] = []
        self._apis: dict[str, BatchApi] = {}
        self._writers: dict[str, RequestWriter] = {}
        self._attempts = Counter[_Asked]()
        self._given_up: dict[_Asked, RequestFailed] = {}
        self._room: dict[str, int] = {}
        """By model, the requests that a round may have, once the provider's queue has proved too short."""
        self._never_arrived = 0
        self._trouble = ""

    @property
    def note(self) -> str:
        """For the progress bar."""
        requests = counted(sum(batch.size for batch in self.open), "request")
        batches = "a batch" if len(self.open) == 1 else f"{len(self.open)} batches"
        return f"waiting for {batches} of {requests}{self._trouble}"

    def defer(self, model: Model, request: Request, entry: Entry) -> None:
        """Takes a request for the next batch and ends its job, unless it is to be answered now."""
        if self._ledger.knows(entry) or not can_batch(model, request):
            return
        if not self._gateway.replay_uncertain and entry.fingerprint in self._ledger.uncertain:
            return
        if failure := self._given_up.get((entry.fingerprint, entry.candidate)):
            if entry.role == "judge" and failure.fault is Fault.FATAL:
                self._gateway.fail_for_judge(model, str(failure))
            raise RequestFailed(f"{model.target}: {failure}", failure.fault)
        request = self._writer(model).fitted(replace(request, batched=True))
        self._queue.append(_Item(model, request, entry))
        raise Deferred

    async def submit(self) -> bool:
        """Sends what the budget covers of the round's requests. Says whether another round is to come."""
        queue, self._queue = self._queue, []
        kinds = defaultdict[_Kind, list[_Item]](list)
        with suppress(Halt):
            items = await self._affordable(queue)
            mark_shared([(item.model, item.request, item.entry) for item in items])
            for item in items:
                protocol = protocol_for(item.model, with_tools=bool(item.request.tools))
                try:
                    item.body = self._writer(item.model).written(protocol, item.request, item.limit)
                except RequestFailed as failure:
                    self._given_up[item.entry.fingerprint, item.entry.candidate] = failure
                else:
                    kinds[_Kind(item.model.target, protocol.path, tariff_asked(item.model, item.request))].append(item)
        for kind, alike in kinds.items():
            for part in _parts(alike, self._api(kind.target)):
                if not self._gateway.stop_reason:
                    await self._send(kind, part)
        return bool(queue) and not self._gateway.stop_reason

    async def _affordable(self, queue: list[_Item]) -> list[_Item]:
        """The first requests, as far as their worst cases fit the budget together, each with its token limit."""
        lengths_of, taken = self._gateway.lengths_of, Counter[str]()
        allowances = [
            Allowance(item.model, item.request, Billing(), lengths_of(item.model, item.entry)) for item in queue
        ]
        free = left = self._budget.free
        is_ample = sum(allowance.need().full for allowance in allowances) <= free
        items: list[_Item] = []
        for item, allowance in zip(queue, allowances, strict=True):
            taken[item.model.target] += 1
            if taken[item.model.target] > self._room.get(item.model.target, len(queue)):
                continue
            amount = allowance.need().full if is_ample else allowance.in_crowd(free)
            if amount > left:
                if items:
                    break
                amount = await self._gateway.reserve(allowance.need)  # all that is left, or the run stops
                self._budget.release(amount)
            item.limit = allowance.limit_for(amount)
            item.worst_case, item.is_lowered = allowance.worst_case(item.limit), item.limit < allowance.full_limit
            left -= item.worst_case
            items.append(item)
        return items

    async def _send(self, kind: _Kind, items: list[_Item]) -> None:
        """The intent is in the lab before the batch leaves, so that no kill can lose track of it."""
        numbers = [self._ledger.open(item.entry, item.worst_case) for item in items]
        for number, item in zip(numbers, items, strict=True):
            self._ledger.settle(number, Settlement(BATCHED, item.worst_case, estimated=True))
            self._budget.risk(item.worst_case)
        batch = OpenBatch(
            token=token_hex(12),
            target=kind.target,
            path=kind.path,
            tariff=kind.tariff._asdict(),
            began=time.time(),
            first=numbers[0],
            lowered=[item.limit if item.is_lowered else 0 for item in items],
        )
        self.open.append(batch)
        await self._save()
        for attempt in count(1):
            if self._gateway.stop_reason:
                await self._withdraw(batch)
                return
            try:
                batch.id = await self._api(kind.target).create(batch, [item.body for item in items])
            except RequestFailed as failure:
                if failure.billed:  # it is looked for, and never just sent again
                    return
                if failure.fault in _LASTING or attempt > 2 * _MOST_ATTEMPTS:
                    self._gateway.fail(f"A batch for {kind.target} was not taken: {failure}")
                await self._gateway.pause(min(LONGEST_WAIT_S, failure.wait or FIRST_WAIT_S * 2**attempt))
            else:
                await self._save()
                return

    async def collect(self) -> None:
        """Waits for the open batches, and logs their replies. A stop leaves them with the provider."""
        began, wait = time.monotonic(), FIRST_WAIT_S
        while self.open and not self._gateway.stop_reason:
            self._trouble = ""
            for batch in list(self.open):
                try:
                    await self._look_at(batch, has_had_time=time.monotonic() - began >= APPEARS_WITHIN_S)
                except RequestFailed as failure:
                    if isinstance(failure, NotFound) and time.time() - batch.began > _KEPT_S:
                        lost = RequestFailed("its batch is no longer kept", Fault.TRANSIENT, billed=True)
                        await self._take(batch, Ended(rest=lost))
                    elif failure.fault in _LASTING:
                        self._gateway.fail(f"A batch for {batch.target} cannot be read with this key: {failure}")
                    else:  # the laptop may be offline for hours
                        self._trouble = f"; {failure}"
            if self.open:
                await self._gateway.pause(wait)
                wait = min(LONGEST_WAIT_S, 1.5 * wait)
        self._ledger.catch_up()

    async def _look_at(self, batch: OpenBatch, *, has_had_time: bool) -> None:
        api = self._api(batch.target)
        if batch.id is None:
            batch.id, is_over = await api.find(batch)
            if batch.id:
                await self._save()
            elif is_over and has_had_time:
                await self._withdraw(batch)
                self._never_arrived += 1
                if self._never_arrived >= _MOST_ATTEMPTS:
                    self._gateway.fail(f"Batches for {batch.target} keep failing to arrive")
        if batch.id and (ended := await api.outcome(batch)):
            await self._take(batch, ended)

    async def _withdraw(self, batch: OpenBatch) -> None:
        for number, _, worst_case in self._ledger.stretch(batch.first, batch.size):
            self._ledger.unsent(number)
            self._budget.risk(-worst_case)
        self.open.remove(batch)
        await self._save()

    async def _take(self, batch: OpenBatch, ended: Ended) -> None:
        """All of it is one commit, so a batch is either open or in the log."""
        model = self._gateway.directory.resolve(batch.target)
        is_too_large = ended.overfilled_queue and batch.size > 1
        if is_too_large:
            self._room[batch.target] = batch.size // 2
        for number, entry, worst_case in self._ledger.stretch(batch.first, batch.size):
            self._budget.risk(-worst_case)
            result = _read(batch, model, ended.results.get(number - batch.first, ended.rest))
            if isinstance(result, Reply):
                self._log_reply(model, number, entry, result, worst_case, batch.lowered[number - batch.first])
                continue
            cost = worst_case if result.billed else 0.0
            self._ledger.failed(number, result, cost)
            self._budget.risk(cost)
            if not is_too_large:
                self._note_failure(model, entry, result)
        self.open.remove(batch)
        await self._save()
        if ended.was_cancelled:
            self._gateway.stop(f"Batch {batch.id} was cancelled at the provider. Resume to ask for the rest again.")

    def _log_reply(
        self, model: Model, number: int, entry: Entry, reply: Reply, worst_case: float, lowered_to: int
    ) -> None:
        cost = model.cost_of(reply)
        reply.cost = worst_case if cost is None else cost
        if cost is None:
            self._budget.risk(worst_case)
        else:
            self._budget.charge(cost)
        if reply.usage:
            self._gateway.lengths_of(model, entry).note(reply.usage.output)
        self._ledger.answered(number, reply, reply.cost, estimated=cost is None, lowered_to=lowered_to)

    def _note_failure(self, model: Model, entry: Entry, failure: RequestFailed) -> None:
        asked = entry.fingerprint, entry.candidate
        self._attempts[asked] += 1
        is_first_refusal = failure.fault is Fault.REJECTED and self._attempts[asked] == 1
        if is_first_refusal and self._writer(model).drops_schemas_after(str(failure)):
            return
        if failure.fault is Fault.NO_CREDIT:
            self._gateway.stop_for_credit(model, failure)
        elif failure.fault in _LASTING or self._attempts[asked] >= _MOST_ATTEMPTS:
            self._given_up[asked] = failure

    async def _save(self) -> None:
        self._ledger.journal.write(SET_BATCHES, (to_json(list(map(asdict, self.open))), self._ledger.run))
        await self._ledger.journal.committed()

    def _writer(self, model: Model) -> RequestWriter:
        if model.target not in self._writers:
            self._writers[model.target] = RequestWriter(model)
        return self._writers[model.target]

    def _api(self, target: str) -> BatchApi:
        if target not in self._apis:
            self._apis[target] = batch_api(self._gateway.directory.resolve(target))
        return self._apis[target]

    async def close(self) -> None:
        for api in self._apis.values():
            await api.close()


def _read(batch: OpenBatch, model: Model, result: Form | RequestFailed) -> Reply | RequestFailed:
    if isinstance(result, RequestFailed):
        return result
    try:
        reply = protocol_at(batch.path, model)[0].reply(result)
        reply.tariff = tariff_given(result, Tariff(**batch.tariff))._replace(tier=BATCH)
    except RequestFailed as failure:
        return failure
    except MALFORMED:
        return RequestFailed("the reply is not a model's", Fault.TRANSIENT, billed=True)
    reply.latency_s = nan  # the wait says nothing of the model
    return reply


def _parts(items: list[_Item], api: BatchApi) -> Iterator[list[_Item]]:
    """Within the provider's limits on a batch."""
    part: list[_Item] = []
    size = 0
    for item in items:
        length = len(item.body) + _WRAPPING_BYTES
        if part and (len(part) == api.most_requests or size + length > api.most_bytes):
            yield part
            part, size = [], 0
        part.append(item)
        size += length
    yield part
