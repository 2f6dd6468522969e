"""A running run's writes. Whatever is written in one turn of the event loop shares one commit."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, Final

from evalkit.core.errors import EvalkitError
from evalkit.core.output import Output
from evalkit.core.status import REQUEST_ERROR
from evalkit.store.database import Store
from evalkit.store.safeguard import Batch, Safeguard

# What became of a request.
IN_FLIGHT: Final = "in_flight"
BATCHED: Final = "batched"  # unlike one in flight, it outlives its process
OK: Final = "ok"
ERROR: Final = "error"
UNCERTAIN: Final = "uncertain"
REUSED: Final = "reused"
UNSENT: Final = "unsent"  # a request is logged before it goes, and a stop can come in between

INSERT_OUTPUT = """INSERT OR REPLACE INTO outputs (run, candidate, turn, repeat, status, reason, finish_reason, cost,
    latency_s, output, reasoning, data, messages) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
INSERT_GRADE = """INSERT OR REPLACE INTO grades (run, candidate, turn, repeat, grader, status, score, passed, reason,
    detail) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
INSERT_REQUEST = f"""INSERT OR REPLACE INTO requests (run, number, candidate, case_id, repeat, role, step, model,
    endpoint, fingerprint, prompt, started_at, cost, status, estimated)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, '{IN_FLIGHT}', 1)"""
SETTLE_REQUEST = """UPDATE requests SET status = ?, cost = ?, estimated = ?, error = ?, list_cost = ?, input_tokens = ?,
    output_tokens = ?, latency_s = ?, finish_reason = ?, answered_by = ?, reply = ?, reasoning = ?, structure = ?
    WHERE run = ? AND number = ?"""
SET_PLAN = "UPDATE runs SET plan = ? WHERE id = ?"
SET_BATCHES = "UPDATE runs SET batches = ? WHERE id = ?"
SET_OUTCOME = "UPDATE runs SET outcome = ? WHERE id = ?"


class Journal:
    def __init__(self, store: Store, run: int, on_failure: Callable[[EvalkitError], None]) -> None:
        self._store = store
        self._open = ExitStack()
        with store.explained():
            self._connection = self._open.enter_context(store.staying_open())
            self._safeguard = Safeguard(store, run, self._connection)
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        # In the order of execution: a request is inserted before it is settled.
        statements = (INSERT_REQUEST, SETTLE_REQUEST, INSERT_OUTPUT, INSERT_GRADE, SET_OUTCOME, SET_PLAN, SET_BATCHES)
        self._pending: dict[str, list[Sequence[Any]]] = {statement: [] for statement in statements}
        self._waiting: list[asyncio.Future[None]] = []
        self._scheduled = False

    def write(self, statement: str, row: Sequence[Any]) -> None:
        self._pending[statement].append(row)
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self.commit)

    def committed(self) -> asyncio.Future[None]:
        """Done once the last write is in the file, or `on_failure` has been told that it is not."""
        self._waiting.append(waiter := self._loop.create_future())
        return waiter

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def output(self, run: int, candidate: int, turn: int, repeat: int) -> Output | None:
        """A job's output, if it has one that can be graded."""
        self.commit()
        query = """SELECT output, data, messages FROM outputs
                   WHERE (run, candidate, turn, repeat) = (?, ?, ?, ?) AND status IS NULL"""
        rows = self.read(query, run, candidate, turn, repeat)
        return Output.stored(*rows[0]) if rows else None

    def primary_grades(self, run: int, candidate: int, turns: range) -> list[Any]:
        """`turn, repeat, score, reason, detail`."""
        self.commit()
        query = """SELECT turn, repeat, score, reason, detail FROM grades
                   WHERE run = ? AND candidate = ? AND turn BETWEEN ? AND ? AND grader = 0"""
        return self.read(query, run, candidate, turns[0], turns[-1])

    def output_costs(self, run: int, candidate: int, turns: range) -> list[Any]:
        """`turn, repeat, cost` of the outputs whose bill is known. A reused one has what it first cost."""
        self.commit()
        query = """SELECT turn, repeat, cost FROM outputs
                   WHERE run = ? AND candidate = ? AND turn BETWEEN ? AND ? AND status IS NOT ? AND cost IS NOT NULL"""
        return self.read(query, run, candidate, turns[0], turns[-1], REQUEST_ERROR)

    def commit(self) -> None:
        self._scheduled = False
        if any(self._pending.values()):
            try:
                self._store_pending()
            except EvalkitError as error:  # the rows stay pending, in case the disk has room again
                self._on_failure(error)
        for waiter in self._waiting:
            if not waiter.done():
                waiter.set_result(None)
        self._waiting.clear()

    def _store_pending(self) -> None:
        with self._store.explained():
            try:
                self._safeguard.check()
                with self._store.transaction(self._connection):
                    for statement, rows in self._pending.items():
                        if rows:
                            self._connection.executemany(statement, rows)
            except sqlite3.DatabaseError as error:
                self._safeguard.blame(error)
                if self._safeguard.is_replaced:
                    self._safeguard.check()
                raise
            self._safeguard.keep(self._take_pending())

    def _take_pending(self) -> Batch:
        taken = {statement: rows for statement, rows in self._pending.items() if rows}
        self._pending.update({statement: [] for statement in taken})
        return taken

    def close(self) -> None:
        """Raises `RunDisplaced` if the lab's files were replaced by ones that cannot take the run back."""
        self.commit()
        unwritten, rescued = self._take_pending(), None
        with closing(self._safeguard):
            with self._open:
                try:
                    with self._store.explained():
                        self._safeguard.check()
                except EvalkitError as error:
                    self._on_failure(error)
                if self._safeguard.is_replaced:
                    self._safeguard.keep(unwritten)
                    rescued = self._safeguard.rescue()
            if self._safeguard.is_replaced:
                self._safeguard.put_back(rescued)
