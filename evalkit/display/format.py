"""Values as people read them: rounded, shortened, and with nothing that a terminal would obey."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from evalkit.core.case import Case
from evalkit.core.rounding import BLANK, Rounding, dollars, rounded

_UTC = re.compile(r"^([\d-]{10})[T ](\d\d:\d\d)[:.\d]*\+00:00$")
_MONEY = {"cost", "spent", "at_risk", "budget", "cost_per_example", "expected_cost", "worst_case"}
_COUNTS = set(
    "n rows cases items total passed failed errors not_run scored requests input_tokens output_tokens".split()
)
# Control characters become their Unicode pictures. Those that reorder a line, and lone surrogates, become a mark.
_VISIBLE = (
    {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"}
    | {0x7F: 0x2421}
    | dict.fromkeys(
        [*range(0x80, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)], 0xFFFD
    )
)


def spending(spent: float, at_risk: float, budget: float | None) -> str:
    """Known spend, with what else may be billed told apart from it."""
    known = dollars(spent) + (f" of {dollars(budget)}" if budget else "")
    return f"{known}, and {dollars(at_risk)} at risk" if at_risk else known


def text_of(value: Any) -> str:
    """The whole value. Lists and dicts are JSON, and what is missing is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False, default=str)
    return "" if pd.isna(value) is True else str(value)


def transcript(given: Any) -> str:
    """A case's input, which may be chat messages."""
    return Case(input=given).input_text if isinstance(given, list) else text_of(given)


def rule_in_words(rule: Mapping[str, Any]) -> str:
    """A rule's own text, or else the check that it stands for."""
    check = rule.get("grader")
    if rule.get("text") or not isinstance(check, Mapping):
        return text_of(rule.get("text") or check)
    settings = [
        f"{name.replace('_', ' ')} {', '.join(map(text_of, value)) if isinstance(value, list) else text_of(value)}"
        for name, value in check.items()
        if name not in ("type", "name") and value is not None
    ]
    return f"Passes the {str(check.get('type')).replace('_', ' ')} check" + (
        f": {'; '.join(settings)}" if settings else ""
    )


def local_time(stamps: pd.Series[Any]) -> list[str]:
    return [f"{pd.Timestamp(stamp).to_pydatetime().astimezone():%Y-%m-%d %H:%M}" for stamp in stamps]


def visible(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def short(text: str, most: int) -> str:
    """On one line."""
    line = " ".join(visible(text[: 4 * most]).split())
    return line if len(line) <= most and len(text) <= 4 * most else line[: most - 1] + "…"


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns, unless it only numbers the rows."""
    numbered = frame.index.names == [None] and (frame.empty or pd.api.types.is_integer_dtype(frame.index))
    return frame.reset_index(drop=numbered, allow_duplicates=True)


def is_number(column: pd.Series[Any]) -> bool:
    return column.dtype.kind in "iuf"


def _signed(value: float) -> str:
    return Rounding.of(value).signed(value)


def formatted(name: str, column: pd.Series[Any]) -> list[str]:
    """A column's name says what its numbers are, and each is rounded by its own size, as graders' scales differ."""
    values = column.tolist()
    if name.endswith("_at") or name in ("at", "updated"):
        return [_UTC.sub(r"\1 \2 UTC", text_of(value)) for value in values]
    if not is_number(column):
        return [("yes" if value else "no") if isinstance(value, bool) else text_of(value) for value in values]
    write: Callable[[float], str]
    if name in _MONEY:
        write = dollars
    elif name in _COUNTS and (column.dropna() % 1 == 0).all():
        write = "{:,.0f}".format
    elif column.dtype.kind != "f":
        write = "{}".format
    else:
        write = _signed if name == "delta" else rounded

    def cell(value: Any) -> str:
        if pd.isna(value):
            return BLANK
        if name == "p_value":
            return "<0.001" if value < 0.001 else Rounding.of(value, apart=[(value, 0.05)]).plain(value)
        return write(value)

    return [cell(value) for value in values]
