"""One description of an object, shown as HTML in a notebook and as plain text in a terminal."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import pandas as pd


@dataclass(frozen=True)
class View:
    """A title with a status word, then short facts, tables by caption, and sentences. All of it is plain text."""

    title: str
    status: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def text(self) -> str:
        heading = f"{self.title}: {self.status}" if self.status else self.title
        facts = ", ".join(f"{name} {value}" for name, value in self.facts.items())
        tables = [table.to_string(index=False, float_format="{:.4g}".format) for table in self.tables.values()]
        return "\n".join(filter(None, [heading, facts, *tables, *self.notes]))

    def html(self) -> str:
        return f"<pre>{escape(self.text())}</pre>"


class Displayed(ABC):
    """Gives a class its displays, drawn afresh from `_view` each time."""

    @abstractmethod
    def _view(self) -> View: ...

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


def dollars(amount: float) -> str:
    if pd.isna(amount) or amount == float("inf"):
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.6f}".rstrip("0").ljust(5, "0")
