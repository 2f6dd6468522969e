"""One SQLite file per lab: its schema, migrations and queries."""
