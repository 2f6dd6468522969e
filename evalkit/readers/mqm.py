"""MQM error marks: their weights, and the files in which WMT publishes them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from evalkit.core.errors import InputError
from evalkit.core.files import FilePath
from evalkit.readers.formats.cells import as_text, brief, parse_json
from evalkit.readers.formats.files import open_bytes, read_text, split_lines
from evalkit.readers.formats.table import Row

Mark = dict[str, Any]

SCORE_FILE_COLUMNS = ["system", "mqm_avg_score", "seg_id"]

_WEIGHTS = {"critical": 25.0, "major": 5.0, "minor": 1.0, "neutral": 0.0}
_NO_ERROR = ("no-error", "no error", "hotw-test")  # HOTW rows test the rater, with an error put in on purpose
_FREE = ("source issue", "source error", "accuracy/creative reinterpretation")
_REFERENCE = re.compile(r"ref([-._]?[a-z])?", re.IGNORECASE)
_TAG = re.compile(r"(</?v>)")
_MARK_FIELDS = ("start", "end", "side", "category", "severity")


def weight(category: str | None, severity: str) -> float:
    """The penalty for one error, as WMT counts it."""
    kind, level = (category or "").lower(), severity.lower()
    if kind.startswith(_FREE):
        return 0.0
    if kind.startswith("non-translation"):
        return 25.0
    return 0.1 if (kind, level) == ("fluency/punctuation", "minor") else _WEIGHTS[level]


def score_of(marks: list[Mark]) -> float:
    """The negated penalty, rounded so that the same errors in another order still tie."""
    return 0.0 - round(sum(weight(mark["category"], mark["severity"]) for mark in marks), 6)


def is_serious(marks: list[Mark]) -> bool:
    """Whether there is a major error. A fault in the source is not the output's, however grave."""
    grave = (mark for mark in marks if mark["severity"] in ("major", "critical"))
    return any(weight(mark["category"], mark["severity"]) for mark in grave)


def unmark(text: str) -> tuple[str, tuple[int, int] | None]:
    """The text without its `<v>` tags, and the stretch they enclose. One left open runs to the text's edge."""
    pieces = _TAG.split(text)
    bare = "".join(pieces[::2])
    if len(pieces) == 1:
        return bare, None
    start = len(pieces[0]) if pieces[1] == "<v>" else 0
    return bare, (start, len(bare) - len(pieces[-1]) if pieces[-2] == "</v>" else len(bare))


def read_marks(cell: Any, item: Row) -> list[Mark]:
    """A cell of errors in the item's texts: a list, or its JSON, of dicts or of (start, end) pairs."""
    marks = parse_json(cell) if isinstance(cell, str) else cell
    if not isinstance(marks, list) or not all(isinstance(mark, dict | list) for mark in marks):
        raise InputError(f"errors {brief(cell)} must be a list of dicts with start, end, category and severity")
    fields = ("start", "end", "category", "severity")
    marks = [_checked(mark if isinstance(mark, dict) else dict(zip(fields, mark, strict=False))) for mark in marks]
    for mark in marks:
        text = item.get("input" if mark["side"] == "source" else "output")
        if isinstance(text, str) and (mark["end"] or 0) > len(text):
            raise InputError(f"a span ends at {mark['end']}, but its text has only {len(text)} characters")
    return marks


def _checked(mark: Mark) -> Mark:
    start, end, side, category, severity = map(mark.get, _MARK_FIELDS)
    if (span := mark.get("span")) is not None and (start, end) == (None, None):
        if not (isinstance(span, list) and len(span) == 2):
            raise InputError(f"the span {brief(span)} must be two offsets, such as [0, 4]")
        start, end = span
    if (start, end) != (None, None):
        if not (isinstance(start, int | float) and isinstance(end, int | float) and 0 <= start <= end):
            raise InputError(f"the span from {brief(start)} to {brief(end)} must be two offsets, in order, from 0 up")
        start, end = int(start), int(end)
    if side not in (None, "source", "target"):
        raise InputError(f"the side {brief(side)} must be 'source' or 'target'")
    if severity is not None and (severity := as_text(severity).strip().lower()) not in _WEIGHTS:
        raise InputError(f"the severity {brief(severity)} must be one of {', '.join(_WEIGHTS)}")
    category = None if category is None else as_text(category).strip()
    return dict(zip(_MARK_FIELDS, (start, end, side or "target", category, severity), strict=True))


def add_error_row(item: Row, row: Row) -> None:
    """Adds a file's row, which marks one error, to its item. The item's first row settles the texts."""
    found: Mark = {"category": row.get("category"), "severity": row["severity"]}
    for column, side in (("input", "source"), ("output", "target")):
        text, span = unmark(as_text(row.get(column) or ""))
        kept = item.setdefault(column, text)
        if text != kept and re.sub(r"\W", "", text) != re.sub(r"\W", "", kept):
            raise InputError(f"its {side} text differs from an earlier row's for that system and segment")
        if span and text.strip() == kept.strip():  # raters' copies differ in their outer white space
            shift = len(kept) - len(kept.lstrip()) - len(text) + len(text.lstrip())
            start, end = (min(max(offset + shift, 0), len(kept)) for offset in span)
            found |= {"start": start, "end": end, "side": side}
    marks = item["errors"].setdefault(row.get("rater"), [])
    if row["severity"] is None:
        raise InputError("it has no severity; write No-error for a clean segment")
    if as_text(row["severity"]).strip().lower() not in _NO_ERROR:
        marks.append(_checked(found))


def add_references(rows: Iterable[Row]) -> None:
    """WMT has the human translation rated as one more system. It is the reference for the others."""
    segments: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        segments[row["case_id"]].append(row)
    for outputs in segments.values():
        humans = [row for row in outputs if _REFERENCE.fullmatch(row["system"] or "")]
        if humans:
            reference = min(humans, key=lambda row: row["system"])
            for row in outputs:
                if row["system"] != reference["system"] and row["expected"] is None:
                    row["expected"] = reference["output"]


def score_file_rows(path: FilePath) -> list[Row] | None:
    """The rated rows of an `avg_seg_scores` file, which mixes tabs and spaces. None for any other file."""
    with open_bytes(path) as stream:
        if stream.readline(200).decode("utf-8-sig", "replace").split()[:3] != SCORE_FILE_COLUMNS:
            return None
    rows = []
    for number, line in enumerate(split_lines(read_text(path))[1:], 2):
        cells = line.rsplit(None, 2)
        if cells and len(cells) < 3:
            raise InputError(f"Line {number} of {path}, {brief(line)}, needs a system, a score and a segment.")
        if cells and cells[1] != "None":
            rows.append(dict(zip(SCORE_FILE_COLUMNS, cells, strict=True)))
    return rows
