"""Cells as plain JSON values, as text and as numbers."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from evalkit.core.errors import InputError
from evalkit.core.image import Image, is_picture, read_image

MOST_DEPTH = 100
TOO_DEEP = f"it is nested deeper than the limit of {MOST_DEPTH} levels"

_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")


def plain(value: Any, depth: int = 0) -> Any:
    """The value as JSON holds it. Whatever stands for "missing" in numpy or pandas is None."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeError:
                raise InputError("its text holds half of a surrogate pair, which is no character") from None
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else str(Decimal(value))
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return None if math.isnan(value) else str(value)
    if depth >= MOST_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping) and not isinstance(value, Image):
        return {as_text(plain(key)): plain(item, depth + 1) for key, item in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath):
        return str(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    if is_picture(value):
        return read_image(value)
    raise InputError(f"it holds a value of type {type(value).__name__}; use text, numbers, lists and dicts")


def as_text(value: Any) -> str:
    """A plain value as a person would type it: 7 and 7.0 are both "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    return str(value) if type(value) is int else json.dumps(value, ensure_ascii=False)


def as_names(cells: Sequence[Any]) -> list[str | None]:
    """A column of ids or names as text. One that pandas wrote as 1.0, 2.0 and so on gets its whole numbers back."""
    names = [None if is_blank(cell) else as_text(cell).strip() for cell in cells]
    floats = all(re.fullmatch(r"\d+\.0", name) for name in names if name)
    return [name and name.removesuffix(".0") for name in names] if floats else names


def as_list(value: Any) -> list[Any]:
    """The items of a value that may be a list, one item or missing."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


class RepeatedKey(InputError):
    """An object has a key twice."""


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers keep the last of a repeated key, which would drop a question or case that was copied but not renamed."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(f"an object has the key {brief(twice)} twice; rename or remove one")
    return fields


JSON_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=unique_keys)


def parse_json(text: str) -> Any:
    """JSON that a cell holds, or a list or dict as pandas writes one to a CSV file, as plain values."""
    try:
        return plain(JSON_DECODER.decode(text))
    except RepeatedKey:
        raise
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            value = ast.literal_eval(text)
            if repr(value) == text:  # not numpy's ['a' 'b'], which Python reads as ['ab']
                return plain(value)
        raise InputError(f"{brief(text)} is not valid JSON ({error})") from None


def brief(value: Any) -> str:
    """A value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def read_numbers(cells: Sequence[Any]) -> tuple[list[float | None], dict[int, str]]:
    """A column's numbers, and the faults by position. "1,234" is read only if the other cells show what a comma is."""
    texts = {cell: cell.strip().replace("−", "-") for cell in cells if isinstance(cell, str)}
    digits = {cell: text.removesuffix("%").rstrip() for cell, text in texts.items()}
    marks = {_decimal_mark(text) for text in digits.values() if not _EITHER_WAY.fullmatch(text)} - {""}
    numbers: list[float | None] = [None] * len(cells)
    faults = {}
    read = {cell: _number(text, marks) for cell, text in digits.items() if text.lower() not in _NO_NUMBER}
    for position, cell in enumerate(cells):
        if isinstance(cell, str):
            number = read.get(cell)
            if isinstance(number, str):
                faults[position] = f"{brief(cell)} {number}"
            elif number is not None:
                numbers[position] = number / 100 if texts[cell].endswith("%") else number
        elif isinstance(cell, int | float):
            numbers[position] = float(cell)
        elif cell is not None:
            faults[position] = f"{brief(cell)} is not a number"
    return numbers, faults


def _decimal_mark(text: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped[1] in ",.":
        return "." if grouped[1] == "," else ","
    if grouped or _NUMBER.fullmatch(text):
        return next((mark for mark in ",." if mark in text), "")
    return ""


def _number(text: str, marks: set[str]) -> float | str:
    """The number, or what is wrong with the text."""
    if _EITHER_WAY.fullmatch(text):
        if len(marks) > 1 or ("," in text and not marks):
            whole, fraction = re.sub("[.,]", "", text), text.replace(",", ".")
            return f"could be {whole} or {fraction}; write {whole} or {fraction}0"
        mark = next(iter(marks), ".")
    elif _GROUPED.fullmatch(text) or _NUMBER.fullmatch(text):
        mark = _decimal_mark(text)
    else:
        return "is not a number"
    number = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    return number if math.isfinite(number) else "is too large"
