"""The log of requests, as a run adds to it and as later runs draw on it."""

import itertools
import time
from typing import NamedTuple

from evalkit.store.database import Store
from evalkit.store.journal import BATCHED, ERROR, IN_FLIGHT, INSERT_REQUEST, REUSED, SETTLE_REQUEST, UNCERTAIN, Journal


class Entry(NamedTuple):
    """Who asks what. A versioned function's output is kept the same way, with no endpoint."""

    candidate: str
    case_id: str
    repeat: int
    role: str
    step: str | None
    model: str
    endpoint: str | None
    fingerprint: bytes
    prompt: str | None


class Settlement(NamedTuple):
    """What became of a request. The fields are columns, in the order of `SETTLE_REQUEST`."""

    status: str
    cost: float
    estimated: bool = False
    error: str | None = None
    list_cost: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_s: float | None = None
    finish_reason: str | None = None
    answered_by: str | None = None
    reply: str | None = None
    reasoning: str | None = None
    structure: str | None = None


class Answered(NamedTuple):
    """Where the log has a reply."""

    run: int
    number: int
    fingerprint: bytes
    candidate: str
    endpoint: str | None


_SETTLEMENT = f"SELECT {', '.join(Settlement._fields)} FROM requests WHERE run = ? AND number = ?"


class RequestLog:
    """A running run's part of the log. `spent` is its cost before this start, `at_risk` included."""

    def __init__(self, journal: Journal, run: int) -> None:
        self.journal, self.run = journal, run
        sql = "SELECT max(number), total(cost), total(cost * estimated) FROM requests WHERE run = ?"
        [(last, self.spent, self.at_risk)] = journal.read(sql, run)
        self._numbers = itertools.count((last or 0) + 1)
        [(batched,)] = journal.read("SELECT min(number) FROM requests WHERE run = ? AND status = ?", run, BATCHED)
        self._last_read = batched - 1 if batched else last or 0

    def open(self, entry: Entry, worst_case: float) -> int:
        number = next(self._numbers)
        self.journal.write(INSERT_REQUEST, (self.run, number, *entry, time.time(), worst_case))
        return number

    def settle(self, number: int, settlement: Settlement) -> None:
        self.journal.write(SETTLE_REQUEST, (*settlement, self.run, number))

    def stretch(self, first: int, size: int) -> list[tuple[int, Entry, float]]:
        """Requests that follow one another, each with its number and its cost. Their prompts are left out."""
        self.journal.commit()
        sql = f"""SELECT number, cost, {", ".join(Entry._fields[:-1])}, NULL FROM requests
                  WHERE run = ? AND number >= ? ORDER BY number LIMIT ?"""
        return [(number, Entry(*entry), cost) for number, cost, *entry in self.journal.read(sql, self.run, first, size)]

    def newly_answered(self) -> list[Answered]:
        """The replies since this start, or since the last call. Nothing may be in flight."""
        self.journal.commit()
        sql = f"SELECT {', '.join(Answered._fields)} FROM requests WHERE run = ? AND number > ? AND reply IS NOT NULL"
        rows = self.journal.read(sql, self.run, self._last_read)
        self._last_read = max((number for _, number, *_ in rows), default=self._last_read)
        return [Answered(*row) for row in rows]

    def dearest_reported(self, candidate: str) -> float:
        """The most that one call of this function has said it cost."""
        sql = "SELECT coalesce(max(cost), 0) FROM requests WHERE run = ? AND candidate = ? AND endpoint IS NULL"
        return float(self.journal.read(sql, self.run, candidate)[0][0])

    def read(self, request: Answered) -> Settlement:
        [row] = self.journal.read(_SETTLEMENT, request.run, request.number)
        return Settlement(*row)


def answered(store: Store, run: int) -> list[Answered]:
    sql = f"SELECT {', '.join(Answered._fields)} FROM requests WHERE run = ? AND reply IS NOT NULL"
    return [Answered(*row) for row in store.tuples(sql, run)]


def uncertain(store: Store, run: int) -> set[bytes]:
    """The fingerprints of requests that were sent, with an unknown outcome."""
    sql = "SELECT fingerprint FROM requests WHERE run = ? AND status IN (?, ?)"
    return {fingerprint for (fingerprint,) in store.tuples(sql, run, UNCERTAIN, IN_FLIGHT)}


def failed_alone(store: Store, run: int) -> set[bytes]:
    """The fingerprints of requests that failed while their model answered others."""
    sql = """SELECT fingerprint FROM requests WHERE run = ?1 AND status IN (?2, ?3) AND (candidate, model) IN
             (SELECT candidate, model FROM requests WHERE run = ?1 AND reply IS NOT NULL)"""
    return {fingerprint for (fingerprint,) in store.tuples(sql, run, ERROR, UNCERTAIN)}


def judging_costs(store: Store, run: int) -> dict[str, float]:
    """By candidate: what its judging cost, with each reused reply at what it first cost."""
    sql = """SELECT candidate, total(CASE status WHEN ? THEN list_cost ELSE cost END) FROM requests
             WHERE run = ? AND role = 'judge' GROUP BY candidate"""
    return dict(store.tuples(sql, REUSED, run))


def served(store: Store) -> set[tuple[str, str]]:
    """Each endpoint and model that has answered a run."""
    return set(store.tuples("SELECT endpoint, model FROM served"))


def repliers(store: Store, run: int) -> list[tuple[str, str, str]]:
    """Each endpoint that has replied in a run, with the candidate and the role that it replied for."""
    sql = "SELECT DISTINCT endpoint, candidate, role FROM requests WHERE run = ? AND reply NOTNULL AND endpoint NOTNULL"
    return [(place.partition("/")[0], candidate, role) for place, candidate, role in store.tuples(sql, run)]


def answered_from(store: Store, run: int, endpoints: set[str]) -> set[str]:
    """The candidates whose outputs in a run came from any of these endpoints."""
    if not endpoints:
        return set()
    return {name for endpoint, name, role in repliers(store, run) if endpoint in endpoints and role == "candidate"}
