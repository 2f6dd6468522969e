"""Results from a tool's logs, or from a long or wide table of scores, as the long table that `compare` takes."""

import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.core.errors import EvalkitError, InputError, refusal
from evalkit.core.files import expanded
from evalkit.core.status import ERRORS, EXEMPT, NOT_RUN, REQUEST_ERROR, SCORED
from evalkit.readers.formats.any_format import read_table
from evalkit.readers.formats.cells import as_names, as_text, brief, read_numbers
from evalkit.readers.formats.table import Row, Synonyms, Table, names_in
from evalkit.readers.tool_logs import read_log

COLUMNS = ["candidate", "case_id", "repeat", "grader", "status", "score", "passed", "reason", "output"]
_KEY = COLUMNS[:4]

_SYNONYMS: Synonyms = {
    "candidate": ("model system",),
    "case_id": ("id case item item_id sample_id question_id seg_id",),
    "score": ("value passed pass correct is_correct",),
    "grader": ("metric scorer",),
    "repeat": ("epoch trial",),
}
_NUMERIC = ("repeat", "weight", "cost", "latency_s")
_DESCRIPTIVE = ("status", "error", "reason", "output", "input", "expected", "document", "lower_is_better")
KNOWN = (*names_in(_SYNONYMS), *_NUMERIC, *_DESCRIPTIVE)

_WORDS = dict.fromkeys(("true", "pass", "passed", "yes", "correct"), 1)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "no", "incorrect"), 0)
_STATUSES = {status: status for status in (SCORED, NOT_RUN, EXEMPT, *ERRORS)}
_STATUSES |= dict.fromkeys(("", "ok", "success", "completed", "pass", "passed", "fail"), SCORED)
_STATUSES |= {"error": REQUEST_ERROR, "timeout": REQUEST_ERROR, "skipped": NOT_RUN}


def read_results(source: Any, *, sheet: str | int | None = None) -> pd.DataFrame:
    """Read Inspect logs, promptfoo's JSON output, lm-eval's samples, or a long or wide table of scores.

    Whatever the other tool recorded as an error has an error status here, and no score.

    Inspect's C, P, I and N are 1, 0.5, 0 and 0, and its cost and latency are those of all of a sample's model calls
    before scoring. In tables, pass, true and yes are 1, and their opposites 0.

    lm-eval's corpus metrics, such as BLEU, have no score for each case and are left out with a warning. Its samples
    do not mark failed requests. Keep its results file beside them, for it says where lower is better. `perplexity`
    is read as each case's negative log-likelihood.

    Args:
        source: A path, a folder of logs, a DataFrame, a list of those, or a dict of them by candidate name.
        sheet: The name or position (from 0) of the sheet to read in an Excel workbook.

    Returns:
        The table that `compare` takes, with a row for each candidate, case, repeat and grader. Further columns of
        the source, such as `task`, `cost` and `latency_s`, follow these:

        - `candidate`: the model or system. Two runs of one model are named after their files.
        - `case_id`: the case, after its task's name where tasks share ids.
        - `repeat`: which try this was; 0 where there is only one.
        - `grader`: the scorer or metric, or "score" where the source names none.
        - `status`: "scored", or why there is no score.
        - `score`, `passed`: the grade. `passed` is missing where the source does not say.
        - `reason`: the grader's explanation, or the error.
        - `output`: what the candidate answered.

    Example:
        >>> results = ek.read_results({"old": "logs/old.eval", "new": "logs/new.eval"})
        >>> ek.compare(results, baseline="old")
    """
    if isinstance(source, Mapping):
        parts = [(str(name), _renamed(_read(one, sheet), str(name))) for name, one in source.items()]
    else:
        several = isinstance(source, list | tuple) or hasattr(source, "__next__")
        given = list(source) if several else [source]
        sources = [given] if given and isinstance(given[0], Mapping) else chain.from_iterable(map(_files, given))
        parts = [(str(one) if isinstance(one, Path) else "", _read(one, sheet)) for one in sources]
        _tell_apart(parts)
    if not parts:
        raise InputError("There are no result files in what was given. Give the path of at least one.")
    table = pd.concat([part for _, part in parts], ignore_index=True)
    if "task" in table and table["task"].nunique() > 1 and _ids_repeat_across_tasks(table):
        table["case_id"] = (table["task"].map(str, na_action="ignore") + "/").fillna("") + table["case_id"]
    twice = table.duplicated(_KEY)
    if twice.any():
        faults = [f"{row.candidate!r} on case {row.case_id!r}" for row in table[twice].itertuples()]
        raise refusal("These have more than one score. Remove the copies, or number them in a 'repeat' column:", faults)
    return table


def _files(source: Any) -> list[Any]:
    if not isinstance(source, str | os.PathLike):
        return [source]
    source = expanded(source)
    if not os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises on an overlong name
        return [source]
    patterns = ("*.eval", "????-??-??T*.json", "samples_*.jsonl")
    return sorted(file for pattern in patterns for file in source.rglob(pattern))


def _read(source: Any, sheet: str | int | None) -> pd.DataFrame:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        rows = read_log(path) if path else None
        if rows is None:
            table = read_table(source, known=KNOWN, sheet=sheet)
            rows = _read_scores(table, Path(table.name.removesuffix(".gz")).stem if path else "candidate")
        if not rows:
            raise InputError(f"{source} holds no score for any case. Run the tool again with its samples logged.")
        return _as_frame(rows)
    except EvalkitError, MemoryError, Warning:
        raise
    except Exception as error:  # a missing field, a field of another type, or a broken archive
        name = path.name if path else "The table"
        raise InputError(f"{name} is damaged, or its layout is unknown ({error!r}). Export it again.") from error


def _as_frame(rows: list[Row]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=[*COLUMNS, *frame.columns.difference(COLUMNS, sort=False)])
    scored = frame["status"] == SCORED
    numeric = {name: frame[name].astype(float) for name in ("cost", "latency_s", "weight") if name in frame}
    return frame.assign(
        candidate=frame["candidate"].map(str),
        repeat=frame["repeat"].fillna(0).astype(int),
        grader=frame["grader"].astype(object).fillna("score").astype(str),
        score=frame["score"].astype(float).where(scored),
        passed=frame["passed"].astype("boolean").where(scored),
        reason=frame["reason"].astype(object).fillna("").astype(str),
        **numeric,
    )


def _renamed(part: pd.DataFrame, name: str) -> pd.DataFrame:
    return part.assign(candidate=name if part["candidate"].nunique() == 1 else name + ": " + part["candidate"])


def _tell_apart(parts: list[tuple[str, pd.DataFrame]]) -> None:
    """Two runs of one model on the same cases are two candidates, named after their files."""
    if len(parts) < 2:
        return
    keys = pd.concat([part.reindex(columns=[*_KEY, "task"]).drop_duplicates() for _, part in parts])
    clashing = set(keys["candidate"][keys.duplicated()])
    stems = [Path(path).stem for path, _ in parts]
    for (path, part), stem in zip(parts, stems, strict=True):
        label = stem if stems.count(stem) == 1 else path
        if label:
            part["candidate"] = [f"{name} ({label})" if name in clashing else name for name in part["candidate"]]


def _ids_repeat_across_tasks(table: pd.DataFrame) -> bool:
    return bool(table.drop_duplicates(["task", "case_id"])["case_id"].duplicated().any())


def _read_scores(table: Table, default_candidate: str) -> list[Row]:
    if not table.rows:
        raise InputError(f"There are no results in {table.name}. Check that it is the right file.")
    cells = {name: [row[name] for row in table.rows] for name in table.columns}
    for part, name in table.find_columns(_SYNONYMS).items():
        if name != part:
            cells[part] = cells.pop(name)
    if "candidate" in cells and "case_id" not in cells:
        raise InputError(f"{table.name} has no 'case_id' column, so its scores cannot be paired. Add one.")
    table.refuse_totals(cells.get("case_id", next(iter(cells.values())))[-1])
    cells.setdefault("case_id", list(range(1, len(table) + 1)))
    cells |= {name: table.numbers(name) for name in _NUMERIC if name in table.columns}
    if "repeat" in cells:
        cells["repeat"] = [int(number or 0) for number in read_numbers(cells["repeat"])[0]]
    faults = []
    for part in cells.keys() & {"candidate", "case_id", "grader"}:
        cells[part] = as_names(cells[part])
        faults += [(index, f"{part} is empty") for index, cell in enumerate(cells[part]) if cell is None]
    if "passed" in cells:
        cells["passed"] = [None if number is None else bool(number) for number in _scores(cells["passed"])[0]]

    names = ["score"] if "score" in cells else [n for n in cells if n not in KNOWN and _holds_scores(cells[n])]
    if not names:
        raise InputError(
            f"{table.name} has no 'score' column and no columns of scores. It has: {table.listed_columns()}."
        )
    columns = {name: _scores(cells.pop(name)) for name in names}
    shared = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    statuses = [_status(row) for row in shared]
    faults += [
        (index, f"the status {brief(shared[index]['status'])} is none of {', '.join((SCORED, *ERRORS, NOT_RUN))}")
        for index, status in enumerate(statuses)
        if status is None
    ]
    rows = []
    role = "grader" if "candidate" in cells else "candidate"  # what the columns of a wide table are
    for name, (scores, unread) in columns.items():
        faults += [(index, f"under {name!r}, {why}") for index, why in unread.items() if statuses[index] == SCORED]
        label = {} if name == "score" else {role: name}
        for row, score, status in zip(shared, scores, statuses, strict=True):
            status = NOT_RUN if status == SCORED and score is None else status
            rows.append({"candidate": default_candidate, **row, **label, "status": status, "score": score})
    if faults:
        listed = [f"{table.where(index)}: {fault}" for index, fault in sorted(faults)]
        raise refusal(f"{table.name} cannot be read as results. Mend these:", listed)
    return rows


def _status(row: Row) -> str | None:
    status, error = row.get("status"), row.get("error")
    known = _STATUSES.get("" if status is None else as_text(status).strip().lower())
    failed = error and as_text(error).strip().lower() not in ("", "0", "false", "no", "none", "null", "nan", "na")
    return REQUEST_ERROR if known == SCORED and failed else known


def _scores(cells: list[Any]) -> tuple[list[float | None], dict[int, str]]:
    return read_numbers([_WORDS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell for cell in cells])


def _holds_scores(cells: list[Any]) -> bool:
    """Mostly numbers: a typing error in a candidate's column must be refused, and must not hide the candidate."""
    numbers, unread = _scores(cells)
    words = sum(why.endswith("is not a number") for why in unread.values())
    return len(numbers) - numbers.count(None) + len(unread) - words >= words
