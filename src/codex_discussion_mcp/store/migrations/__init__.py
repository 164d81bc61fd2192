"""Converts what earlier releases have stored to the current format.

To change a stored class or a table, add a numbered function to MIGRATIONS. That function must use
only plain dictionaries and SQL, since the classes may have changed again by the time that it runs.

`record_import.py` imports the file of releases 0.3 and 0.4. A turn that has no rows at all is
rebuilt from Codex's history, by `discussion/history/thread_import.py` and `review/old_threads.py`.
"""

import sqlite3
from collections.abc import Callable

from codex_discussion_mcp.store.migrations import (
    m002_typed_rows,
    m003_head_and_speed,
    m004_readings,
)

# Each key is the format that the migration produces. Format 1 is a separate file, record.sqlite.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {
    2: m002_typed_rows.migrate,
    3: m003_head_and_speed.migrate,
    4: m004_readings.migrate,
}
FORMAT = max(MIGRATIONS)


def format_of(database: sqlite3.Connection) -> int:
    """Return the file's format number, which is 0 if the file has no tables yet."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    """Run each migration that the file has not had yet.

    Call this inside a transaction, so that a failure at any step changes nothing.
    """
    for number, migration in MIGRATIONS.items():
        if number > format_of(database):
            migration(database)
            database.execute(f"PRAGMA user_version = {number}")
