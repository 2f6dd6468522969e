"""Runs from their first row to their deletion, and the request log."""

import sqlite3
import time
from collections.abc import Iterable

import orjson
import pandas as pd

from evalkit.core.errors import EvalkitError, RunRefused
from evalkit.core.spec import Form, to_json
from evalkit.core.status import RUNNING, STOPPED
from evalkit.store import locks, named
from evalkit.store.database import Row, Store, now
from evalkit.store.journal import BATCHED, IN_FLIGHT, INSERT_OUTPUT, REUSED, UNCERTAIN, UNSENT
from evalkit.store.records import META, REGRADE, PlanRecord, RaceOutcome, RunRecord, RunState

DEAD_PROCESS = "Its process ended before it finished."

_SENT = f"requests WHERE run = ? AND status != '{UNSENT}'"
_SPEND = "(SELECT total(cost) FROM requests WHERE run = runs.id)"
_KNOWN = "(SELECT total(cost) FROM requests WHERE run = runs.id AND NOT estimated)"
_AT_RISK = "(SELECT total(cost) FROM requests WHERE run = runs.id AND estimated)"
_STATE = f"""status, stop_reason, budget, iif(status = '{RUNNING}', {_SPEND}, cost) AS cost,
             coalesce(spent, {_KNOWN}) AS spent, coalesce(at_risk, {_AT_RISK}) AS at_risk"""
_RECORD = "id, name, kind, dataset, started_at, notes, plan, outcome"


def create(
    store: Store,
    plan: PlanRecord,
    outputs: Iterable[tuple[object, ...]],
    *,
    name: str | None,
    kind: str,
    dataset: int,
    budget: float | None,
    estimate: Form,
) -> tuple[int, locks.RunLock]:
    """Stores a new run, with the outputs that exist already, and takes its lock."""
    with store.writing() as connection:
        if connection.execute("SELECT 1 FROM runs WHERE name = ?", (name,)).fetchone():
            raise RunRefused(f"Another process has just started a run named {name!r}. Wait for it.")
        (run_id,) = connection.execute(
            """INSERT INTO runs (name, kind, dataset, budget, plan, estimate, status, started_at)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            (name, kind, dataset, budget, to_json(plan.form()), to_json(estimate), RUNNING, now()),
        ).fetchone()
        connection.executemany(INSERT_OUTPUT, ((run_id, *output) for output in outputs))
        return run_id, locks.RunLock(store, run_id)


def set_notes(store: Store, run: int, notes: str) -> None:
    with store.writing() as connection:
        connection.execute("UPDATE runs SET notes = ? WHERE id = ?", (notes, run))


def create_regrade(
    store: Store, source: RunRecord, plan: PlanRecord, kept: Iterable[int], estimate: Form
) -> tuple[int, locks.RunLock]:
    """A new run with another's outputs, and with the grades of the graders whose indexes are in `kept`."""
    run, lock = create(store, plan, (), name=None, kind=REGRADE, dataset=source.dataset, budget=0.0, estimate=estimate)
    with store.writing() as connection:
        for table, which in (("outputs", "true"), ("grades", f"grader IN ({', '.join(map(str, kept))})")):
            _, *columns = (name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,)))
            rows = f"SELECT ?, {', '.join(columns)} FROM {table} WHERE run = ? AND {which}"
            connection.execute(f"INSERT INTO {table} {rows}", (run, source.id))
    return run, lock


def exists(store: Store, run: int) -> bool:
    return bool(store.tuples("SELECT 1 FROM runs WHERE id = ?", run))


def named_run(store: Store, name: str | None) -> RunRecord | None:
    return next(iter(records(store, name=name)), None)


def record(store: Store, key: object) -> RunRecord:
    """The run with that name or id."""
    return _record(named.find(store, "runs", key, _RECORD))


def records(store: Store, **equal: object) -> list[RunRecord]:
    """The runs whose columns have these values, the latest first."""
    conditions = " AND ".join(f"{column} = ?" for column in equal) or "1"
    rows = store.rows(f"SELECT {_RECORD} FROM runs WHERE {conditions} ORDER BY id DESC", *equal.values())
    return list(map(_record, rows))


def _record(row: Row) -> RunRecord:
    plan, outcome = orjson.loads(row.pop("plan")), orjson.loads(row.pop("outcome") or "null")
    return RunRecord(**row, plan=PlanRecord.read(plan), outcome=outcome and RaceOutcome(**outcome))


def estimate(store: Store, run: int) -> Form:
    return dict(orjson.loads(named.find(store, "runs", run, "estimate")["estimate"]))


def reopen(store: Store, run: int, budget: float | None, plan: PlanRecord, regrade: Iterable[int]) -> locks.RunLock:
    """Takes the run's lock again, and forgets the grades of the graders whose indexes are in `regrade`."""
    with store.writing() as connection:
        if locks.is_held(store, run):
            raise RunRefused(f"Run {run} is already running, here or in another process. Wait for it, or stop it.")
        _write_off_in_flight(connection, run)
        connection.executemany("DELETE FROM grades WHERE run = ? AND grader = ?", ((run, at) for at in regrade))
        # Most of an open batch's worst case comes back, so it must not raise the budget.
        gone = f"(SELECT total(cost) FROM requests WHERE run = runs.id AND status != '{BATCHED}')"
        connection.execute(
            f"""UPDATE runs SET status = ?, stop_reason = NULL, finished_at = NULL, budget = max(?, {gone}), plan = ?,
                spent = NULL, at_risk = NULL WHERE id = ?""",
            (RUNNING, budget, to_json(plan.form()), run),
        )
        return locks.RunLock(store, run)


def finish(store: Store, run: int, lock: locks.RunLock, status: str, reason: str | None) -> None:
    try:
        with store.writing() as connection:
            _write_off_in_flight(connection, run)
            connection.execute(
                f"""UPDATE runs SET status = ?, stop_reason = ?, finished_at = ?, cost = {_SPEND}, spent = {_KNOWN},
                    at_risk = {_AT_RISK} WHERE id = ?""",
                (status, reason, now(), run),
            )
            connection.execute(
                """INSERT OR IGNORE INTO served (endpoint, model)
                   SELECT DISTINCT endpoint, model FROM requests WHERE run = ? AND status = 'ok'""",
                (run,),
            )
            lock.release()
    finally:
        lock.abandon()


def _write_off_in_flight(connection: sqlite3.Connection, run: int) -> None:
    connection.execute("UPDATE requests SET status = ? WHERE run = ? AND status = ?", (UNCERTAIN, run, IN_FLIGHT))


def state(store: Store, run: int) -> RunState:
    """A run whose process has died is stopped, whatever its row says."""
    row = named.find(store, "runs", run, _STATE)
    if row["status"] == RUNNING and not locks.is_held(store, run):
        _wait_for_end(store, run)
        row = named.find(store, "runs", run, _STATE)
        if row["status"] == RUNNING and not locks.is_held(store, run):
            row.update(status=STOPPED, stop_reason=DEAD_PROCESS)
    return RunState(**row)


def _wait_for_end(store: Store, run: int) -> None:
    """Waits for a run that is just now storing its end. A reader cannot queue behind it, so it polls."""
    if not store.read_only:
        store.wait_for_writer()
        return
    for _ in range(100):
        if locks.was_left(store, run) or named.find(store, "runs", run, "status")["status"] != RUNNING:
            return
        time.sleep(0.01)


def listing(store: Store) -> pd.DataFrame:
    runs = store.frame(
        f"""SELECT runs.id, runs.name, kind, datasets.name AS dataset, datasets.id AS dataset_id, {_STATE},
                   started_at, finished_at, notes
            FROM runs JOIN datasets ON datasets.id = runs.dataset ORDER BY runs.id"""
    )
    for at in runs.index[runs["status"] == RUNNING]:
        current = state(store, runs["id"][at])
        runs.loc[at, ["status", "stop_reason"]] = current.status, current.stop_reason
    return runs.astype({"budget": float, "cost": float, "spent": float, "at_risk": float})


def total_spend(store: Store) -> tuple[float, float]:
    """What is known to be spent, and what is at risk."""
    query = "SELECT total(cost) FILTER (WHERE NOT estimated), total(cost) FILTER (WHERE estimated) FROM requests"
    [(spent, at_risk)] = store.tuples(query)
    return spent, at_risk


def reply_lengths(store: Store) -> dict[tuple[str, bool], float]:
    """How many tokens each model has lately answered with in this lab, as a judge and otherwise."""
    recent = "SELECT model, endpoint, role, output_tokens FROM requests ORDER BY run DESC, number DESC LIMIT 5000"
    means = f"SELECT model || '@' || endpoint, role = 'judge', avg(output_tokens) FROM ({recent}) GROUP BY 1, 2"
    return {(target, bool(is_judge)): tokens for target, is_judge, tokens in store.tuples(means)}


def latest_outputs(store: Store, label: str) -> list[tuple[str, str | None, str | None]]:
    """The text, data and messages of some of the outputs that a function gave when it last gave any."""
    query = """SELECT output, data, messages FROM outputs WHERE status IS NULL AND (run, candidate) = (
                   SELECT runs.id, entrant.key FROM runs, json_each(runs.plan, '$.candidates') AS entrant
                   WHERE entrant.value ->> 'label' = ? AND EXISTS (
                       SELECT 1 FROM outputs WHERE (run, candidate) = (runs.id, entrant.key) AND status IS NULL)
                   ORDER BY runs.id DESC LIMIT 1)
               LIMIT 200"""
    return store.tuples(query, label)


def requests(store: Store, run: int | None = None, *, texts: bool = False) -> pd.DataFrame:
    """Every attempt. With `texts`, prompts and replies too, and the replies that were reused."""
    conditions = ["endpoint IS NOT NULL", "1" if texts else f"status != '{REUSED}'", "1" if run is None else "run = ?"]
    log = store.frame(
        f"""SELECT run AS run_id, candidate, case_id, repeat, role, step, model, endpoint, started_at, status,
                   input_tokens, output_tokens, cost, estimated, latency_s, finish_reason, answered_by, error
                   {", prompt, reply" if texts else ""}
            FROM requests WHERE {" AND ".join(conditions)} ORDER BY run, number""",
        *([] if run is None else [run]),
    )
    unanswered = log["status"] == IN_FLIGHT
    dead = [run_id for run_id in log["run_id"][unanswered].unique() if not locks.is_held(store, run_id)]
    log.loc[unanswered & log["run_id"].isin(dead), "status"] = UNCERTAIN
    numbers = dict.fromkeys(["input_tokens", "output_tokens", "cost", "latency_s"], float)
    return log.astype({**numbers, "estimated": bool})


def attempts(store: Store, run: int) -> int:
    return int(store.tuples(f"SELECT count(*) FROM {_SENT}", run)[0][0])


def retries(store: Store, run: int) -> pd.DataFrame:
    every = f"""SELECT number, case_id, row_number() OVER same AS attempt, status, cost,
                       coalesce(lag(error) OVER same, 'it was interrupted') AS reason
                FROM {_SENT} WINDOW same AS (PARTITION BY fingerprint ORDER BY number)"""
    return store.frame(f"SELECT * FROM ({every}) WHERE attempt > 1 ORDER BY number", run).drop(columns="number")


def uncertain(store: Store, run: int, *, running: bool) -> pd.DataFrame:
    """Those that a checkpoint left in the run's cases, and then its own. Once it has ended, none is in flight."""
    carried = """SELECT case_id, json_extract(value, '$.possible_cost'), json_extract(value, '$.reason')
                 FROM cases, json_each(columns, '$.uncertain')
                 WHERE dataset = (SELECT dataset FROM runs WHERE runs.id = ?1) AND case_id NOT IN (
                     SELECT case_id FROM requests WHERE run = ?1 AND reply IS NOT NULL
                 ) ORDER BY position"""
    own = """SELECT case_id, cost, coalesce(error, 'it was interrupted') FROM requests
             WHERE run = ?1 AND status IN (?2, ?3) AND fingerprint NOT IN (
                 SELECT fingerprint FROM requests WHERE run = ?1 AND reply IS NOT NULL
             ) ORDER BY number"""
    rows = store.tuples(carried, run) + store.tuples(own, run, UNCERTAIN, UNCERTAIN if running else IN_FLIGHT)
    return pd.DataFrame(rows, columns=["case_id", "possible_cost", "reason"]).astype({"possible_cost": float})


def answered_by(store: Store, run: int) -> dict[str, list[str]]:
    """For each `model@endpoint`, the models that its replies named. An alias can move, even during a run."""
    sql = """SELECT DISTINCT model || '@' || endpoint, answered_by FROM requests
             WHERE run = ? AND answered_by IS NOT NULL AND endpoint IS NOT NULL ORDER BY 1, 2"""
    named_by: dict[str, list[str]] = {}
    for asked, name in store.tuples(sql, run):
        named_by.setdefault(asked, []).append(name)
    return named_by


def delete_dataset(store: Store, name: str) -> None:
    """Deletes every version with its runs. Spend stays on record, without its texts."""
    with store.writing() as connection:
        versions = "SELECT id FROM datasets WHERE name = ?"
        for (run,) in connection.execute(f"SELECT id FROM runs WHERE dataset IN ({versions})", (name,)).fetchall():
            _delete_run(store, connection, run)
        connection.execute(f"DELETE FROM cases WHERE dataset IN ({versions})", (name,))
        connection.execute("DELETE FROM datasets WHERE name = ?", (name,))
    store.compact()


def delete_gold(store: Store, name: str) -> None:
    """Deletes every version, with the runs that measured checkers against it, unless another set has its content."""
    with store.writing() as connection:
        gone = "SELECT hash FROM golds WHERE name = ?1 EXCEPT SELECT hash FROM golds WHERE name != ?1"
        measuring = f"SELECT id FROM runs WHERE kind = ?2 AND json_extract(plan, '$.hash') IN ({gone})"
        for (run,) in connection.execute(measuring, (name, META)).fetchall():
            _delete_with_own_cases(store, connection, run)
        # The guards of sealed sets are lifted inside this transaction alone, so nobody else sees them gone.
        guards = connection.execute("SELECT name, sql FROM sqlite_schema WHERE name GLOB 'sealed_*_delete'").fetchall()
        for guard, _ in guards:
            connection.execute(f"DROP TRIGGER {guard}")
        connection.execute("DELETE FROM gold_items WHERE gold IN (SELECT id FROM golds WHERE name = ?)", (name,))
        connection.execute("DELETE FROM golds WHERE name = ?", (name,))
        for _, definition in guards:
            connection.execute(definition)
    store.compact()


def delete(store: Store, run: int) -> None:
    """Deletes a run, and the runs that hold its outputs graded again. It does not take the time to compact the file."""
    with store.writing() as connection:
        connection.execute("PRAGMA secure_delete = ON")
        regrades = "SELECT id FROM runs WHERE kind = ? AND json_extract(plan, '$.reuse[0]') = ?"
        for (regrade,) in connection.execute(regrades, (REGRADE, run)).fetchall():
            _delete_run(store, connection, regrade)
        _delete_with_own_cases(store, connection, run)


def _delete_with_own_cases(store: Store, connection: sqlite3.Connection, run: int) -> None:
    own = "SELECT id FROM datasets WHERE name IS NULL AND id = (SELECT dataset FROM runs WHERE id = ?)"
    connection.execute(f"DELETE FROM cases WHERE dataset IN ({own})", (run,))
    connection.execute(f"DELETE FROM datasets WHERE id IN ({own})", (run,))
    _delete_run(store, connection, run)


def _delete_run(store: Store, connection: sqlite3.Connection, run: int) -> None:
    if locks.is_held(store, run):
        raise EvalkitError(f"Run {run} is still running. Stop it first; nothing was deleted.")
    connection.execute("DELETE FROM runs WHERE id = ?", (run,))
    connection.execute("DELETE FROM outputs WHERE run = ?", (run,))
    connection.execute("DELETE FROM grades WHERE run = ?", (run,))
    connection.execute("UPDATE requests SET status = ? WHERE run = ? AND status = ?", (UNCERTAIN, run, BATCHED))
    connection.execute(
        """UPDATE requests SET fingerprint = NULL, error = NULL, prompt = NULL, reply = NULL, reasoning = NULL,
           structure = NULL WHERE run = ?""",
        (run,),
    )
