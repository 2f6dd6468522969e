"""What people made of outputs: gold sets, and the labels of a run's samples."""

import sqlite3
from collections.abc import Mapping, Sequence

import orjson
import pandas as pd

from evalkit.core.errors import InputError, not_found
from evalkit.core.spec import Form, to_json
from evalkit.readers.gold import JUDGEMENTS, judgement_of, with_earlier_labels
from evalkit.store import files, named
from evalkit.store.database import Row, Store, now
from evalkit.store.datasets import content_hash

type Judgements = Mapping[tuple[str, str | None], Form | None]
"""By item and rater. None clears a judgement."""


def find_gold(store: Store, key: str | int, version: int | None = None) -> Row:
    row = named.find(store, "golds", key)
    if version is None:
        return row
    versions = {each["version"]: each for each in store.rows("SELECT * FROM golds WHERE name = ?", row["name"])}
    if version not in versions:
        raise not_found(f"version of {row['name']!r} numbered", version, versions)
    return versions[version]


def gold_with_hash(store: Store, content: str) -> int:
    return int(store.tuples("SELECT id FROM golds WHERE hash = ?", content)[0][0])


def add_gold(store: Store, name: str, rows: Sequence[Row], read_as: str, *, draft: bool, corrects: int | None) -> int:
    """The id of a new version, unless the same rows made the latest one or began an earlier draft.

    A draft that corrects nothing takes over the latest version's labels of unchanged items.
    """
    origin = f"draft {corrects or ''} {content_hash(rows)}" if draft else content_hash(rows)
    with store.writing() as connection:
        versions = connection.execute("SELECT origin, id FROM golds WHERE name = ? ORDER BY id", (name,)).fetchall()
        if known := dict(versions if draft else versions[-1:]).get(origin):
            return int(known)
        (gold,) = connection.execute(
            "INSERT INTO golds (name, version, origin, read_as, updated) VALUES (?, ?, ?, ?, ?) RETURNING id",
            (name, len(versions) + 1, origin, read_as, now()),
        ).fetchone()
        if draft and versions and not corrects:
            rows = with_earlier_labels(rows, ratings(store, versions[-1][1]))
        _fill(connection, gold, rows, seal=not draft)
        files.keep_gold_images(connection, gold, rows)
        return int(gold)


def seal(store: Store, gold: int, read: Sequence[Row], final: Sequence[Row]) -> None:
    """Replaces a draft's items with their `final` form, provided that they are still as they were `read`."""
    with store.writing() as connection:
        if ratings(store, gold) != read:
            raise InputError("A label was saved while the gold set was being sealed. Seal it again.")
        connection.execute("DELETE FROM gold_items WHERE gold = ?", (gold,))
        _fill(connection, gold, final, seal=True)


def _fill(connection: sqlite3.Connection, gold: int, rows: Sequence[Row], *, seal: bool) -> None:
    for position, row in enumerate(rows):
        judged, texts = judgement_of(row), {column: cell for column, cell in row.items() if column not in JUDGEMENTS}
        values = (gold, position, row["id"], to_json(judged) if judged else None, to_json(texts))
        connection.execute(
            "INSERT INTO gold_items (gold, position, item, judgement, columns) VALUES (?, ?, ?, ?, ?)", values
        )
    if seal:
        connection.execute("UPDATE golds SET hash = ? WHERE id = ?", (content_hash(rows), gold))


def ratings(store: Store, gold: int) -> list[Row]:
    """Each output's texts, with its judgement once it has one."""
    rows = store.tuples("SELECT columns, judgement FROM gold_items WHERE gold = ? ORDER BY position", gold)
    return [orjson.loads(texts) | orjson.loads(judged or "{}") for texts, judged in rows]


def label_gold(connection: sqlite3.Connection, gold: int, judgements: Judgements) -> None:
    """A rater's first judgement of an item adds a row, with the item's texts."""
    for (item, rater), judged in judgements.items():
        stored = connection.execute(
            "SELECT position, columns FROM gold_items INDEXED BY ratings_of_an_item WHERE gold = ? AND item = ?",
            (gold, item),
        )
        rows = {position: orjson.loads(texts) for position, texts in stored}
        first = rows[min(rows)]
        if rater is None and "rater" in first:  # a correction of the judgement that the item came with
            if len(rows) > 1:
                raise InputError("Several raters have judged this item. Say whose label it is, with rater=.")
            rater = first["rater"]
        (unused,) = connection.execute("SELECT max(position) + 1 FROM gold_items WHERE gold = ?", (gold,)).fetchone()
        position = next((position for position, row in rows.items() if row.get("rater") == rater), unused)
        connection.execute(
            """INSERT INTO gold_items (gold, position, item, judgement, columns) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET judgement = excluded.judgement""",
            (gold, position, item, judged and to_json(judged), to_json(first | {"rater": rater})),
        )


def listing(store: Store) -> pd.DataFrame:
    """Every version."""
    return store.frame(
        """SELECT id, name, version, iif(hash IS NULL, 'draft', 'sealed') AS status, count(DISTINCT item) AS items,
                  count(DISTINCT iif(judgement IS NULL, NULL, item)) AS labelled, updated, hash
           FROM golds JOIN gold_items ON gold = id GROUP BY id ORDER BY id"""
    )


def of_run(store: Store, run: int) -> dict[str, list[Row]]:
    """Each item's judgements, with the `rater` of those that have one."""
    rows = store.tuples(
        """SELECT item, NULL, judgement FROM labels WHERE run = ? AND judgement IS NOT NULL UNION ALL
           SELECT item, rater, judgement FROM raters_labels WHERE run = ? AND judgement IS NOT NULL ORDER BY 1, 2""",
        run,
        run,
    )
    found: dict[str, list[Row]] = {}
    for item, rater, judged in rows:
        found.setdefault(item, []).append(orjson.loads(judged) | ({"rater": rater} if rater else {}))
    return found


def label_run(connection: sqlite3.Connection, run: int, judgements: Judgements) -> None:
    if not connection.execute("SELECT 1 FROM runs WHERE id = ?", (run,)).fetchone():
        raise InputError(f"Run {run} has been deleted, so its outputs cannot be labelled.")
    for (item, rater), judged in judgements.items():
        stored = judged and to_json(judged)
        if rater is None:
            connection.execute("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", (run, item, stored))
        else:
            connection.execute("INSERT OR REPLACE INTO raters_labels VALUES (?, ?, ?, ?)", (run, item, rater, stored))


def on_other_screens(store: Store, items: str, viewer: str, since: float) -> set[str]:
    """The ids, among the `items` of one gold set or run, that other people's labellers have turned to lately."""
    rows = store.tuples("SELECT item FROM screens WHERE items = ? AND viewer != ? AND at > ?", items, viewer, since)
    return {item for (item,) in rows}


def put_on_screen(store: Store, items: str, viewer: str, item: str, at: float, forget_before: float) -> None:
    with store.writing() as connection:
        connection.execute("DELETE FROM screens WHERE at <= ?", (forget_before,))
        connection.execute("INSERT OR REPLACE INTO screens VALUES (?, ?, ?, ?)", (items, viewer, item, at))
