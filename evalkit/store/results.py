"""Reading runs' outputs and grades. `candidate` and `grader` are indexes into the plan's lists."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from evalkit.core.status import ERRORS, REQUEST_ERROR, SCORED, UNREADABLE
from evalkit.store.database import Store


def page(store: Store, table: str, fields: Sequence[str], run: int, candidate: int, turns: range) -> list[Any]:
    """Rows of `outputs` or `grades`: the turn, the repeat and the grader (0 for an output), then the fields."""
    query = f"""SELECT turn, repeat, {"grader" if table == "grades" else 0}, {", ".join(fields)} FROM {table}
                WHERE run = ? AND candidate = ? AND turn BETWEEN ? AND ?"""
    return store.tuples(query, run, candidate, turns.start, turns.stop - 1)


def answered_jobs(store: Store, run: int, *, unreadable_too: bool) -> list[tuple[int, int, int, bool]]:
    """The jobs that are not to be asked again, and whether each output can be graded. A cut-off one cannot."""
    query = "SELECT candidate, turn, repeat, status IS NULL FROM outputs WHERE run = ? AND status IS NOT ?"
    if unreadable_too:
        return store.tuples(query, run, REQUEST_ERROR)
    return store.tuples(f"{query} AND status IS NOT ?", run, REQUEST_ERROR, UNREADABLE)


def settled_grades(store: Store, run: int) -> list[tuple[int, int, int, int]]:
    """The jobs and graders that have a grade. An unreadable verdict is one, and is not bought twice."""
    query = "SELECT candidate, turn, repeat, grader FROM grades WHERE run = ? AND status IN (?, ?)"
    return store.tuples(query, run, SCORED, UNREADABLE)


def working_graders(store: Store, run: int) -> set[int]:
    """The graders that have given a grade."""
    query = "SELECT DISTINCT grader FROM grades WHERE run = ? AND status IN (?, ?)"
    return {grader for (grader,) in store.tuples(query, run, SCORED, UNREADABLE)}


def output_counts(store: Store, run: int) -> Counter[int]:
    query = "SELECT candidate, count(*) FROM outputs WHERE run = ? AND status IS NOT ? GROUP BY candidate"
    return Counter(dict(store.tuples(query, run, REQUEST_ERROR)))


def cases_scored(store: Store, run: int, grader: int) -> int:
    query = "SELECT count(DISTINCT turn) FROM grades WHERE run = ? AND grader = ? AND status = ?"
    return int(store.tuples(query, run, grader, SCORED)[0][0])


def has_errors(store: Store, run: int) -> bool:
    query = f"SELECT 1 FROM {{}} WHERE run = ? AND status IN ({', '.join('?' * len(ERRORS))}) LIMIT 1"
    return any(store.tuples(query.format(table), run, *ERRORS) for table in ("outputs", "grades"))


def has_messages(store: Store, run: int) -> bool:
    return bool(store.tuples("SELECT 1 FROM outputs WHERE run = ? AND messages IS NOT NULL LIMIT 1", run))
