"""A run's record of requests, and the checkpoint that it makes for `resume` and `reuse`."""

from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import NamedTuple

from evalkit.core.spec import from_json, storable, to_json
from evalkit.gateway.exchange import Reply, RequestFailed, Usage
from evalkit.gateway.renumbering import former_ids, numbered_by_row
from evalkit.store import datasets, requests, runs
from evalkit.store.database import Store
from evalkit.store.journal import ERROR, OK, REUSED, UNCERTAIN, UNSENT, Journal
from evalkit.store.requests import Answered, Entry, RequestLog, Settlement

type _Replies = dict[tuple[bytes, str | None], Answered]
"""By fingerprint and the candidate that asked, or None for any."""


class _Renumbered(NamedTuple):
    """A run to reuse, whose cases had other ids."""

    ids: Mapping[str, str]
    by_row: bool
    replies: _Replies


class Ledger(RequestLog):
    def __init__(
        self,
        store: Store,
        journal: Journal,
        run: int,
        reuse: Sequence[int],
        servers: Mapping[str, str],
        heirs: Mapping[tuple[int, str], list[str]],
    ) -> None:
        """`heirs` names the candidates that may take a function's outputs, by its run and its name there."""
        super().__init__(journal, run)
        # Twins in one run are asked separately, so only an earlier run's replies are open to any candidate.
        self._recorded: _Replies = {}
        self.renumbered: list[_Renumbered] = []
        self.uncertain: set[bytes] = set()
        self.fresh: set[bytes] = set()  # known, but bought in an earlier round of this start
        self.failed_alone: set[bytes] = set()  # if one of these fails again, that says nothing about its model
        for source in (*reuse, run):
            self.uncertain |= requests.uncertain(store, source)
            self.failed_alone |= requests.failed_alone(store, source)
            moved = runs.record(store, source).plan.moved(servers)
            outdated = requests.answered_from(store, source, moved)
            replies = self._replies_of(store, source)
            for request in requests.answered(store, source):
                if request.endpoint is None:
                    if request.candidate in outdated:  # a function's outputs are as old as the replies behind them
                        continue
                    for heir in heirs.get((source, request.candidate), ()):
                        replies[request.fingerprint, heir] = request
                    continue
                if request.endpoint.partition("/")[0] in moved:
                    continue
                replies[request.fingerprint, request.candidate] = request
                if source != run:
                    replies.setdefault((request.fingerprint, None), request)

    def _replies_of(self, store: Store, source: int) -> _Replies:
        """Where to keep a run's replies: apart, if an id there may mean another case here."""
        ours, theirs = runs.record(store, self.run), runs.record(store, source)
        if ours.plan.hash == theirs.plan.hash:
            return self._recorded
        cases, earlier = datasets.load(store, ours.dataset), datasets.load(store, theirs.dataset)
        ids = former_ids(cases, earlier)
        if all(now == then for now, then in ids.items()):
            return self._recorded
        self.renumbered.append(_Renumbered(ids, numbered_by_row(cases) and numbered_by_row(earlier), {}))
        return self.renumbered[-1].replies

    def carry_over(self, entry: Entry, fingerprint_under: Callable[[str], bytes]) -> None:
        """Lets `recall` find a reply that this request got when its case had another id."""
        for source in self.renumbered:
            former = source.ids.get(entry.case_id)
            # A function is given the id, and may look things up by it, unless it is a mere row number.
            if former is None or (entry.endpoint is None and former != entry.case_id and not source.by_row):
                continue
            fingerprint = fingerprint_under(former)
            for asker in (entry.candidate, None):
                if request := source.replies.get((fingerprint, asker)):
                    self._recorded.setdefault((entry.fingerprint, asker), request)

    def catch_up(self) -> None:
        """Lets `recall` find the replies of this start too."""
        for request in self.newly_answered():
            self._recorded[request.fingerprint, request.candidate] = request
            self.fresh.add(request.fingerprint)

    def knows(self, entry: Entry) -> bool:
        return (entry.fingerprint, entry.candidate) in self._recorded or (entry.fingerprint, None) in self._recorded

    def recall(self, entry: Entry) -> Reply | None:
        """The recorded reply to this very request, at its original cost."""
        own = self._recorded.get((entry.fingerprint, entry.candidate))
        request = own or self._recorded.get((entry.fingerprint, None))
        kept = self.read(request) if request else None
        if request is None or kept is None or kept.reply is None:  # a deleted run loses its texts
            return None
        if request.run != self.run:
            self.settle(self.open(entry, 0.0), kept._replace(status=REUSED, cost=0.0, estimated=False))
        usage = None if kept.input_tokens is None else Usage(kept.input_tokens, kept.output_tokens or 0)
        latency_s = nan if kept.latency_s is None else kept.latency_s  # from a batch
        reply = Reply(
            kept.reply, kept.finish_reason, kept.reasoning, usage, kept.list_cost, kept.answered_by, latency_s
        )
        reply.structure = from_json(kept.structure)
        return reply

    def answered(self, number: int, reply: Reply, cost: float, *, estimated: bool = False, lowered_to: int = 0) -> bool:
        """Says whether the reply is kept. One that a lowered token limit cut off is paid for, and asked again."""
        read, written = (reply.usage.input, reply.usage.output) if reply.usage else (None, None)
        if lowered_to and reply.cut_off:
            why = f"it was cut off at {lowered_to:,} tokens, a limit that was lowered to fit the budget"
            self.settle(number, Settlement(ERROR, cost, estimated, why, None, read, written, reply.latency_s))
            return False
        structure = to_json(reply.structure) if reply.structure else None
        answer = (reply.latency_s, reply.finish_reason, reply.answered_by, reply.text, reply.reasoning, structure)
        self.settle(number, Settlement(OK, cost, estimated, None, reply.cost, read, written, *answer))
        return True

    def unsent(self, number: int) -> None:
        self.settle(number, Settlement(UNSENT, 0.0))

    def failed(self, number: int, failure: RequestFailed, cost: float) -> None:
        status = UNCERTAIN if failure.billed else ERROR
        self.settle(number, Settlement(status, cost, estimated=failure.billed, error=storable(str(failure))))
