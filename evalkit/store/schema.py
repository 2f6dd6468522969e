"""The lab's format. Its version is the number of migrations applied; a released one is never edited."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from evalkit.core.errors import EvalkitError

APPLICATION_ID = int.from_bytes(b"evkt")
HEADER = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"

_SEALED = "SELECT 1 FROM golds WHERE hash IS NOT NULL AND "
# REPLACE deletes the row that is in its way without firing a delete trigger, so new keys are guarded too.
_TAKEN = "id = NEW.id OR (name, version) = (NEW.name, NEW.version)"
_GOLD_GUARDS = (
    ("INSERT", "golds", _TAKEN),
    ("UPDATE", "golds", f"id = OLD.id OR {_TAKEN}"),
    ("DELETE", "golds", "id = OLD.id"),
    ("INSERT", "gold_items", "id = NEW.gold"),
    ("UPDATE", "gold_items", "id IN (OLD.gold, NEW.gold)"),
    ("DELETE", "gold_items", "id = OLD.gold"),
)

_FIRST = (
    # Endpoints, candidates and workflows: JSON forms saved under a name.
    *(
        f"""CREATE TABLE {table} (
            id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, form TEXT NOT NULL, updated TEXT NOT NULL
        )"""
        for table in ("endpoints", "candidates", "workflows")
    ),
    "CREATE TABLE served (endpoint TEXT NOT NULL, model TEXT NOT NULL, PRIMARY KEY (endpoint, model))",
    # A dataset without a name belongs to one run, such as the evidence given to typed questions.
    """CREATE TABLE datasets (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, version INTEGER NOT NULL, hash TEXT NOT NULL,
        size INTEGER NOT NULL, columns TEXT NOT NULL, read_as TEXT NOT NULL, updated TEXT NOT NULL,
        UNIQUE (name, version)
    )""",
    """CREATE TABLE cases (
        dataset INTEGER NOT NULL, position INTEGER NOT NULL, case_id TEXT NOT NULL, weight REAL NOT NULL,
        columns TEXT NOT NULL, PRIMARY KEY (dataset, position)
    )""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, kind TEXT NOT NULL, dataset INTEGER NOT NULL,
        status TEXT NOT NULL, stop_reason TEXT, budget REAL, cost REAL NOT NULL DEFAULT 0,
        started_at TEXT NOT NULL, finished_at TEXT, plan TEXT NOT NULL, estimate TEXT NOT NULL, outcome TEXT
    )""",
    # `candidate` and `grader` index the plan's lists. `turn` is the case's place in the run's shuffled order,
    # so that rows arrive in key order and a commit touches few pages. Long texts come last, and are read last.
    """CREATE TABLE outputs (
        run INTEGER NOT NULL, candidate INTEGER NOT NULL, turn INTEGER NOT NULL, repeat INTEGER NOT NULL,
        status TEXT, reason TEXT, finish_reason TEXT, cost REAL, latency_s REAL, output TEXT, reasoning TEXT,
        PRIMARY KEY (run, candidate, turn, repeat)
    )""",
    """CREATE TABLE grades (
        run INTEGER NOT NULL, candidate INTEGER NOT NULL, turn INTEGER NOT NULL, repeat INTEGER NOT NULL,
        grader INTEGER NOT NULL, status TEXT NOT NULL, score REAL, passed INTEGER, reason TEXT, detail TEXT,
        PRIMARY KEY (run, candidate, turn, repeat, grader)
    ) WITHOUT ROWID""",
    # One row per attempt, written with its worst-case cost before it is sent. `list_cost` is what the reply
    # cost when it was first bought, which differs from `cost` once it is reused.
    """CREATE TABLE requests (
        run INTEGER NOT NULL, number INTEGER NOT NULL, candidate TEXT, case_id TEXT, repeat INTEGER, role TEXT,
        step TEXT, model TEXT, endpoint TEXT, fingerprint BLOB, started_at REAL, status TEXT NOT NULL,
        cost REAL NOT NULL, estimated INTEGER NOT NULL, list_cost REAL, input_tokens INTEGER, output_tokens INTEGER,
        latency_s REAL, finish_reason TEXT, answered_by TEXT, error TEXT, prompt TEXT, reply TEXT, reasoning TEXT,
        PRIMARY KEY (run, number)
    )""",
    # Only ever added to. A name's last row gives its current version.
    """CREATE TABLE promotions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, version INTEGER NOT NULL, action TEXT NOT NULL,
        at TEXT NOT NULL, form TEXT NOT NULL, evidence TEXT NOT NULL
    )""",
    # A gold set is sealed once it has a `hash`. `origin` identifies what it was made from.
    """CREATE TABLE golds (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, version INTEGER NOT NULL, hash TEXT,
        origin TEXT NOT NULL, read_as TEXT NOT NULL, updated TEXT NOT NULL, UNIQUE (name, version)
    )""",
    """CREATE TABLE gold_items (
        gold INTEGER NOT NULL, position INTEGER NOT NULL, item TEXT NOT NULL, judgement TEXT, columns TEXT NOT NULL,
        PRIMARY KEY (gold, position)
    ) WITHOUT ROWID""",
    *(
        f"""CREATE TRIGGER sealed_{table}_{change.lower()} BEFORE {change} ON {table} WHEN EXISTS ({_SEALED}({which}))
            BEGIN SELECT RAISE(ABORT, 'a sealed gold set cannot be changed'); END"""
        for change, table, which in _GOLD_GUARDS
    ),
    "CREATE TABLE labels (run INTEGER NOT NULL, item TEXT NOT NULL, judgement TEXT, PRIMARY KEY (run, item))",
    "CREATE TRIGGER labels_go_with_their_run AFTER DELETE ON runs BEGIN DELETE FROM labels WHERE run = OLD.id; END",
)

# A migration may add tables, columns, indexes and triggers, but not rewrite rows: see `present_as_current`.
_SECOND = (
    # The two parts of `cost`, once a run has ended. While they are NULL, its requests are added up.
    "ALTER TABLE runs ADD COLUMN spent REAL",
    "ALTER TABLE runs ADD COLUMN at_risk REAL",
    "ALTER TABLE runs ADD COLUMN notes TEXT",  # the user's own words on what a run tries
    "ALTER TABLE runs ADD COLUMN batches TEXT",  # as JSON, those that are still with a provider
    # The candidates that deleted runs scored, as hashes. `cases` has a 32-bit checksum of each case.
    """CREATE TABLE tries (
        run INTEGER NOT NULL, candidate INTEGER NOT NULL, identity TEXT NOT NULL, cases BLOB NOT NULL,
        outputs INTEGER NOT NULL, PRIMARY KEY (run, candidate)
    )""",
    "CREATE TABLE files (hash TEXT PRIMARY KEY, content BLOB NOT NULL)",
    """CREATE TABLE dataset_files (
        dataset INTEGER NOT NULL, name TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (dataset, name, hash)
    ) WITHOUT ROWID""",
    "CREATE INDEX datasets_of_a_file ON dataset_files (hash)",
    "CREATE TABLE gold_files (hash TEXT NOT NULL, gold INTEGER NOT NULL, PRIMARY KEY (hash, gold)) WITHOUT ROWID",
    "CREATE VIEW used_files AS SELECT hash FROM dataset_files UNION ALL SELECT hash FROM gold_files",
    """CREATE TRIGGER files_go_with_their_dataset AFTER DELETE ON datasets
       BEGIN DELETE FROM dataset_files WHERE dataset = OLD.id; END""",
    """CREATE TRIGGER unused_files_go AFTER DELETE ON dataset_files
       WHEN NOT EXISTS (SELECT 1 FROM used_files WHERE hash = OLD.hash)
       BEGIN DELETE FROM files WHERE hash = OLD.hash; END""",
    """CREATE TRIGGER files_go_with_their_gold AFTER DELETE ON golds
       BEGIN DELETE FROM gold_files WHERE gold = OLD.id; END""",
    """CREATE TRIGGER unused_gold_files_go AFTER DELETE ON gold_files
       WHEN NOT EXISTS (SELECT 1 FROM used_files WHERE hash = OLD.hash)
       BEGIN DELETE FROM files WHERE hash = OLD.hash; END""",
    # As JSON. A request keeps only its own reply, so that storage grows with a conversation's length.
    "ALTER TABLE outputs ADD COLUMN data TEXT",
    "ALTER TABLE outputs ADD COLUMN messages TEXT",
    "ALTER TABLE requests ADD COLUMN structure TEXT",
    "CREATE INDEX ratings_of_an_item ON gold_items (gold, item)",
    # `labels` keeps those that were given without a name.
    """CREATE TABLE raters_labels (
        run INTEGER NOT NULL, item TEXT NOT NULL, rater TEXT NOT NULL, judgement TEXT, PRIMARY KEY (run, item, rater)
    ) WITHOUT ROWID""",
    """CREATE TRIGGER raters_labels_go_with_their_run AFTER DELETE ON runs
       BEGIN DELETE FROM raters_labels WHERE run = OLD.id; END""",
    # The item that each open labeller shows, so that the others can keep away from it.
    """CREATE TABLE screens (
        items TEXT NOT NULL, viewer TEXT NOT NULL, item TEXT NOT NULL, at REAL NOT NULL, PRIMARY KEY (items, viewer)
    ) WITHOUT ROWID""",
)

MIGRATIONS: list[tuple[str, ...]] = [_FIRST, _SECOND]


def version_of(header: tuple[int, int, int], path: Path) -> int:
    """The file's format version, 0 for an empty file. Refuses other programs' files and newer formats."""
    application, version, tables = header
    if tables and application != APPLICATION_ID:
        raise EvalkitError(f"{path} is not an evalkit lab. Choose another folder.")
    if version > len(MIGRATIONS):
        raise EvalkitError(
            f"{path} has format version {version}, which is newer than this evalkit can read "
            f"({len(MIGRATIONS)}). Upgrade evalkit to open it."
        )
    return version


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Brings the file up to date, inside the caller's transaction."""
    for migration in MIGRATIONS[version_of(connection.execute(HEADER).fetchone(), path) :]:
        for statement in migration:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def present_as_current(connection: sqlite3.Connection, version: int) -> None:
    """Shows an older format to one connection as if it were upgraded, without copying or changing the file."""
    connection.execute("PRAGMA temp_store = MEMORY")
    for view in _views(version, tuple(MIGRATIONS)):
        connection.execute(view)


@cache
def _views(version: int, migrations: tuple[tuple[str, ...], ...]) -> list[str]:
    """Temporary views, which hide tables of the same name. A later column has its default, a later table no rows."""
    old = _tables(migrations[:version])
    views = []
    for table, columns in _tables(migrations).items():
        had = old.get(table, {})
        if columns != had:
            values = [f'"{name}"' if name in had else f'{default} AS "{name}"' for name, default in columns.items()]
            source = f"FROM main.{table}" if had else "WHERE false"
            views.append(f"CREATE TEMP VIEW {table} AS SELECT {', '.join(values)} {source}")
    return views


def _tables(migrations: Sequence[Sequence[str]]) -> dict[str, dict[str, str]]:
    """The tables that these migrations make, with each column's default as SQL."""
    tables: dict[str, dict[str, str]] = {}
    with closing(sqlite3.connect(":memory:")) as connection:
        for migration in migrations:
            for statement in migration:
                connection.execute(statement)
        for table, column, default in connection.execute(
            """SELECT tables.name, columns.name, coalesce(dflt_value, 'NULL')
               FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table' AND tables.name NOT GLOB 'sqlite_*' ORDER BY cid"""
        ):
            tables.setdefault(table, {})[column] = default
    return tables
