"""A list that is searched and paged in the kernel, so that the browser holds one page of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import ipywidgets as w
import pandas as pd
import traitlets

from evalkit.display.view import table_html
from evalkit.widgets.controls import Column, button, note, row, show, styled, watch
from evalkit.widgets.scripted import Scripted, source_of

_PAGE = 10


class Rows(Scripted):
    """A click sends the name of its row's opener, since the rows may have moved by the time that it is heard."""

    script = source_of("rows.js")
    page = traitlets.Dict().tag(sync=True)


class Listing(Column):
    """A table's first column tells its rows apart. `present` gives a page's columns as they are shown."""

    def __init__(
        self,
        noun: str,
        present: Callable[[pd.DataFrame], pd.DataFrame],
        on_open: Callable[[Any], object],
        *tools: Any,
        empty: str = "",
    ) -> None:
        self._noun, self._present, self._on_open, self._empty = noun, present, on_open, empty
        self._all = self._found = pd.DataFrame()
        self._start = 0
        self._by_opener: dict[str, pd.Series] = {}
        self._search = w.Text(placeholder=f"Search {noun}s")
        self._rows, self._count = styled(Rows(), "rows"), w.HTML()
        self._back = button("‹", lambda: self._turn(-_PAGE), "square")
        self._on = button("›", lambda: self._turn(_PAGE), "square")
        self._back.tooltip, self._on.tooltip = "Previous page", "Next page"
        self._pager = styled(row(self._count, self._back, self._on), "end")
        super().__init__(row(self._search, *tools, self._pager), self._rows)
        watch([self._search], lambda: self._find(0))
        self._rows.on_msg(lambda _widget, opener, _buffers: self._open(opener))

    def hold(self, table: pd.DataFrame) -> None:
        self._all = table
        self.__dict__.pop("_texts", None)
        self._find(self._start)

    def reset(self) -> None:
        self.hold(pd.DataFrame())
        self._search.value = ""

    @cached_property
    def _texts(self) -> list[pd.Series]:
        return [values.astype("string[pyarrow]").str.lower() for _, values in self._all.items()]

    def _open(self, opener: str) -> None:
        if (found := self._by_opener.get(opener)) is not None:
            self._on_open(found)

    def _find(self, start: int) -> None:
        """Keeps the rows that have every word, each in any column."""
        kept = pd.Series(data=True, index=self._all.index)
        for word in self._search.value.lower().split() if len(kept) else ():
            hits = [texts.str.contains(word, regex=False, na=False) for texts in self._texts]
            kept &= pd.concat(hits, axis=1).any(axis=1)
        self._found = self._all[kept]
        self._start = start if start < len(self._found) else 0
        self._turn(0)

    def _turn(self, step: int) -> None:
        self._start += step
        page = self._found.iloc[self._start : self._start + _PAGE]
        end = self._start + len(page)
        nothing = f"No {self._noun} matches." if len(self._all) or not self._empty else self._empty
        html = table_html(self._present(page)) if len(page) else note(nothing, "empty")
        self._by_opener = {f"Open {self._noun} {each.iloc[0]!s}": each for _, each in page.astype(object).iterrows()}
        self._rows.page = {"html": html, "openers": list(self._by_opener)}
        self._count.value = note(f"{self._start + 1:,}–{end:,} of {len(self._found):,}")
        self._back.disabled, self._on.disabled = not self._start, end >= len(self._found)
        show(self._pager, len(page))
