"""The batches that a run has sent, or was about to send, and has not collected."""

from dataclasses import dataclass

from evalkit.core.spec import Form, from_json
from evalkit.store.database import Store


@dataclass(kw_only=True)
class OpenBatch:
    token: str
    """Random. It goes with the batch, which can so be found even if its id was never stored."""
    target: str
    path: str
    tariff: Form
    began: float
    first: int
    """The log's number for its first request. The others follow."""
    lowered: list[int]
    """For each request, the token limit if it was lowered to fit the budget, and otherwise 0."""
    id: str | None = None

    @property
    def size(self) -> int:
        return len(self.lowered)


def still_open(store: Store, run: int) -> list[OpenBatch]:
    [(stored,)] = store.tuples("SELECT batches FROM runs WHERE id = ?", run)
    return [OpenBatch(**form) for form in from_json(stored) or ()]


def awaiting(store: Store) -> list[int]:
    """The runs that have a batch to collect."""
    return [run for (run,) in store.tuples("SELECT id FROM runs WHERE json_array_length(batches)")]
