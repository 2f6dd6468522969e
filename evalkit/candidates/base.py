"""What every kind of candidate does."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Final

from evalkit.candidates.showing import Shown
from evalkit.core.case import Case
from evalkit.core.output import Output
from evalkit.core.spec import Form, TakesKnownOptions, to_form
from evalkit.gateway.exchange import Foreseen
from evalkit.gateway.session import Session

HELD: Final = "held"
"""The finish reason of an output that a workflow held back. Its text is empty."""


class Producer(TakesKnownOptions, ABC):
    """Turns a case into an output. `shown` holds rules only in an arm that shows them."""

    uses_gateway = False
    """Whether it may make requests that `calls` cannot foresee."""

    @abstractmethod
    async def produce(self, case: Case, session: Session, shown: Shown) -> Output:
        """Its output for the case, with `session` to ask models through."""

    def form(self) -> Form:
        """What it does, as JSON. By default, the fields of a dataclass but for its name."""
        return {field: value for field, value in to_form(self).items() if field != "name"}

    @property
    def default_name(self) -> str:
        """Its name, unless a `Candidate` gives it another."""
        return self.models[0]

    @property
    def code(self) -> object:
        """The user's own code that it runs, if any, which each run marks."""
        return None

    @property
    def models(self) -> list[str]:
        """The models that it asks."""
        return []

    def calls(self, case: Case, shown: Shown) -> list[Foreseen]:
        """The requests that one output takes."""
        return []

    def check(self, columns: Collection[str]) -> None:
        """Refuses, before any spend, a dataset with these columns if it cannot work on it."""
