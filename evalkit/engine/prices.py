"""The one measure of cost by which candidates are ranked, in a race and in a comparison."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from evalkit.core.errors import EvalkitError
from evalkit.gateway.endpoints import Directory, Model
from evalkit.gateway.exchange import Usage
from evalkit.stats.difference import Floats
from evalkit.store import expenses
from evalkit.store.database import Store

type _Job = tuple[str, str, int]
"""The candidate's name, the case's id, and the repeat."""


class ListPrices:
    """What a run's outputs would cost at today's prices, with nothing from a provider's cache."""

    def __init__(self, store: Store, run: int) -> None:
        self._store, self._run, self._directory = store, run, Directory.of(store)
        self._model = cache(self._resolve)
        self._surcharges = defaultdict[_Job, float](float)
        self._last_read = 0

    def of(self, jobs: Iterable[_Job], billed: ArrayLike) -> Floats:
        """The cost of each job that was `billed` so much. To ask again, wait until no request is in flight."""
        self._read_new_replies()
        costs: Floats = np.asarray(billed, dtype=float)
        if not self._surcharges:
            return costs
        costs = costs + np.array([self._surcharges.get(job, 0.0) for job in jobs])
        return costs.round(12).clip(min=0)

    def _read_new_replies(self) -> None:
        last = expenses.last_request(self._store, self._run)
        for reply in expenses.replies(self._store, self._run, self._last_read + 1, last):
            if model := self._model(reply.target):
                usage = Usage(reply.input_tokens, reply.output_tokens)
                if surcharge := model.price(usage.input).cost(usage) - reply.cost:
                    self._surcharges[reply.candidate, reply.case_id, reply.repeat] += surcharge
        self._last_read = last

    def _resolve(self, target: str) -> Model | None:
        try:
            return self._directory.resolve(target)
        except EvalkitError:  # its endpoint has been deleted
            return None
