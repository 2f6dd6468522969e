"""A table made ready to show, in a page or a terminal."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evalkit.core.rounding import Rounding
from evalkit.display.format import flat, formatted, is_number, short, text_of

_MOST_CHARACTERS = 400
_NARROWEST = 16
_GAP = "  "


@dataclass
class Column:
    name: str
    cells: list[str]
    numeric: bool = False
    bars: list[dict[str, float] | None] | None = None
    """Each row's interval as percentages of the way along an axis: `low`, `middle`, `high` and perhaps `zero`."""


class Grid:
    """Columns of text. `low` and `high` become one interval, around the number in the column before them."""

    def __init__(self, frame: pd.DataFrame, most_rows: int | None = None) -> None:
        shown = flat(frame.iloc[:most_rows])
        self.rows, self.left_out = len(shown), len(frame) - len(shown)
        self.columns = [
            Column(short(name, 60), [short(cell, _MOST_CHARACTERS) for cell in formatted(name, each)], is_number(each))
            for name, each in ((text_of(label), each) for label, each in shown.items())
        ]
        names = [column.name if column.numeric else None for column in self.columns]
        at = names.index("low") if "low" in names else 0
        if at and names[at - 1] and names[at + 1 : at + 2] == ["high"]:
            self.columns[at : at + 2] = [_interval(shown, at)]

    def text(self, width: int) -> str:
        """Long texts are shortened to fit `width`. Columns that still do not fit go on below, beside the first."""
        widths = [max(map(_width, [column.name, *column.cells])) for column in self.columns]
        loose = [at for at, column in enumerate(self.columns) if not column.numeric]
        # Candidates' names may differ only at the end, so they are shortened last.
        least = {at: 2 * width // 3 if self.columns[at].name == "candidate" else _NARROWEST for at in loose}
        while loose and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
            widest = max(loose, key=lambda at: widths[at] - least[at])
            if widths[widest] <= least[widest]:
                break
            widths[widest] -= 1
        blocks: list[list[str]] = []
        for column, room in zip(self.columns, widths, strict=True):
            cells = [_fitted(cell, room, right=column.numeric) for cell in [column.name, *column.cells]]
            if not blocks:
                blocks, first = [cells], cells
                continue
            if _width(blocks[-1][0]) + len(_GAP) + room > width:
                blocks.append(first)
            blocks[-1] = [line + _GAP + cell for line, cell in zip(blocks[-1], cells, strict=True)]
        more = f"\nand {self.left_out:,} more rows" if self.left_out else ""
        return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks) + more


def _interval(table: pd.DataFrame, at: int) -> Column:
    numbers, signed = table.iloc[:, at - 1 : at + 2].astype(float), table.columns[at - 1] == "delta"
    known = numbers.abs().lt(np.inf).all(axis=1)
    cells = [_span(low, high, signed=signed) for _, low, high in numbers.to_numpy().tolist()]
    # Graders have scales of their own, so each gets its own axis.
    scales: Any = table["grader"] if "grader" in table else np.zeros(len(table))
    start = numbers.min(axis=1).where(known).groupby(scales).transform("min").clip(upper=0)
    end = numbers.max(axis=1).where(known).groupby(scales).transform("max").clip(lower=0 if signed else 1)
    places = numbers.set_axis(["middle", "low", "high"], axis=1)
    if signed:
        places["zero"] = 0.0
    places = (100 * places.sub(start, axis=0).div((end - start).replace(0, 1), axis=0)).round(1)
    bars: Any = [bar if drawn else None for bar, drawn in zip(places.to_dict("records"), known, strict=True)]
    return Column("interval", cells, True, bars)


def _span(low: float, high: float, *, signed: bool) -> str:
    rounding = Rounding.of(low, high, apart=[(low, high)])
    start, end = map(rounding.signed if signed else rounding.plain, (low, high))
    return start if start == end else f"{start} to {end}"


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return wide + sum(not unicodedata.combining(character) for character in text)


def _fitted(text: str, room: int, *, right: bool) -> str:
    keep = room
    while _width(text) > room:
        keep -= 1
        text = text[:keep] + "…"
    padding = " " * (room - _width(text))
    return padding + text if right else text + padding
