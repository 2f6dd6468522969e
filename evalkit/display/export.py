"""Tables as CSV or Excel files, in which text stays text."""

import csv
import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import closing
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from openpyxl import Workbook, load_workbook
lazy from openpyxl.cell import WriteOnlyCell

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath, destination, write_file
from evalkit.core.spec import takes_known_options
from evalkit.display.format import flat, text_of

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_DIGITS = 1_048_576, 16_384, 15
_EXCEL_CELL = 32_767
_SHEET = "Table"
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)[\s\0]*[=+\-@＝＋－＠]")
# What XML cannot hold or would change, and text that looks like the escape for it (ECMA-376, ST_Xstring).
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


@takes_known_options
def export(frame: pd.DataFrame, path: FilePath) -> Path:
    """Writes a table as a CSV or Excel file, in which no cell becomes a formula.

    In CSV, text that a spreadsheet would run starts with an apostrophe. In Excel, text too long for one cell goes on
    in further columns: `output`, `output (2)` and so on.

    Lists and dicts become JSON. CSV is UTF-8 with a byte order mark, and the apostrophe goes before `=`, `+`, `-` or
    `@` unless the text is a plain number. Excel gets its own escapes for control characters, such as `_x001B_`. It
    holds 32,767 characters a cell, and over 1,048,575 rows are refused.

    Args:
        frame: Any table, such as `run.results`. Its index is written too, unless it only numbers the rows.
        path: A name that ends in `.csv` or `.xlsx`. Missing folders are made. An earlier CSV file or export is
            replaced, and any other workbook is refused.

    Returns:
        The file that was written.

    Example:
        ek.export(run.results, "results.xlsx")
    """
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise InputError(f"export takes a table such as run.results, not a {type(frame).__name__}.")
    target, table = destination(path, (".csv", ".xlsx")), flat(pd.DataFrame(frame))
    columns = [[text_of(name), *map(_plain, column.tolist())] for name, column in table.items()]
    if target.suffix.lower() == ".csv":
        return write_file(target, _csv(columns))
    if os.path.isfile(target) and target.stat().st_size and not _is_an_export(target):  # noqa: PTH113 - never raises
        raise InputError(f"{target} holds more than an export, and its sheets would be lost. Give another name.")
    return write_file(target, _excel(columns))


def _is_an_export(path: Path) -> bool:
    try:
        with closing(load_workbook(path, read_only=True)) as book:
            return bool(book.sheetnames == [_SHEET])
    except Exception:  # what cannot be read, such as a workbook with a password, may hold anything
        return False


def _plain(value: Any) -> str | float | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) < 10**_EXCEL_DIGITS else str(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    return text_of(value) or None


def _csv(columns: list[list[Any]]) -> bytes:
    file = io.StringIO()
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in zip(*columns, strict=True)
    )
    return file.getvalue().encode("utf-8-sig", "backslashreplace")  # without the mark, Excel guesses the encoding


def _excel(columns: list[list[Any]]) -> bytes:
    columns = [part for column in columns for part in _within_cells(column)]
    if len(columns) > _EXCEL_COLUMNS or any(len(column) > _EXCEL_ROWS for column in columns):
        raise InputError(f"Excel holds {_EXCEL_ROWS:,} rows of {_EXCEL_COLUMNS:,} columns. Export this table as .csv.")
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet(_SHEET)
    sheet.freeze_panes = "A2"

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    for row in zip(*columns, strict=True):
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(file)
    return file.getvalue()


def _within_cells(column: list[Any]) -> Iterator[list[Any]]:
    """The column, then as many more as its longest text needs."""
    split = [list(_pieces(cell)) if isinstance(cell, str) else [cell] for cell in column]
    for at in range(max(map(len, split))):
        heading = f"{split[0][0]} ({at + 1})" if at else split[0][0]
        yield [heading, *(pieces[at] if at < len(pieces) else None for pieces in split[1:])]


def _pieces(text: str) -> Iterator[str]:
    """Escaped parts that each fit a cell, whose limit counts UTF-16 units."""
    start, size = 0, _EXCEL_CELL
    while start < len(text) or not start:
        piece = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text[start : start + size])
        if len(piece.encode("utf-16-le")) > 2 * _EXCEL_CELL:
            size //= 2
        else:
            yield piece
            start += size
