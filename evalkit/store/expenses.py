"""What candidates' own requests cost, and when they were made."""

from typing import NamedTuple

from evalkit.store.database import Store
from evalkit.store.journal import OK, REUSED

_ANSWERED = f"requests WHERE run = ? AND role = 'candidate' AND status IN ('{OK}', '{REUSED}') AND endpoint IS NOT NULL"


class Bought(NamedTuple):
    """A reply, with what it cost when it was first bought."""

    candidate: str
    case_id: str
    repeat: int
    target: str
    input_tokens: int
    output_tokens: int
    cost: float


class Asked(NamedTuple):
    """The models that one candidate asked, when it began, and whether it took replies from an earlier run."""

    targets: set[str]
    began: float
    reused: bool


def last_request(store: Store, run: int) -> int:
    return int(store.tuples("SELECT coalesce(max(number), 0) FROM requests WHERE run = ?", run)[0][0])


def replies(store: Store, run: int, first: int, last: int) -> list[Bought]:
    """To the requests numbered `first` to `last`, where their tokens are known.

    A function's reused output rests on the replies that it was first made from.
    """
    tokens = "input_tokens, coalesce(output_tokens, 0), coalesce(list_cost, 0)"
    these = "number BETWEEN ?2 AND ?3"
    own = f"SELECT candidate, case_id, repeat, model || '@' || endpoint, {tokens} FROM {_ANSWERED} AND {these}"
    inherited = f"""
        WITH again AS MATERIALIZED (
            SELECT candidate AS name, case_id AS id, fingerprint FROM requests
            WHERE run = ? AND {these} AND role = 'candidate' AND status = '{REUSED}'
                AND endpoint IS NULL AND list_cost > 0
        ), made AS MATERIALIZED (
            SELECT name, id, max(run) AS run, candidate, case_id, repeat FROM requests JOIN again USING (fingerprint)
            WHERE EXISTS (SELECT 1 FROM again) AND status = '{OK}' AND run < ?1 GROUP BY name, id, fingerprint
        )
        SELECT name, id, repeat, model || '@' || endpoint, {tokens}
        FROM made JOIN requests USING (run, candidate, case_id, repeat)
        WHERE role = 'candidate' AND endpoint IS NOT NULL"""
    rows = (store.tuples(f"{query} AND input_tokens IS NOT NULL", run, first, last) for query in (own, inherited))
    return [Bought(*row) for found in rows for row in found]


def asked(store: Store, run: int, candidate: str) -> Asked:
    query = f"""SELECT model || '@' || endpoint AS target, min(started_at) AS began, max(status = '{REUSED}') AS reused
                FROM {_ANSWERED} AND candidate = ? GROUP BY 1"""
    rows = store.rows(query, run, candidate)
    began = min((row["began"] for row in rows), default=0.0)
    return Asked({row["target"] for row in rows}, began, any(row["reused"] for row in rows))
