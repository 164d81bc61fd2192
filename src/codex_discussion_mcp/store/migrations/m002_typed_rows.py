"""Creates the store's first tables: `turns`, and one for each kind of data that a turn can have.

Any value that can be large has a table of its own, since SQLite writes a whole row to change one
column.
"""

import sqlite3

# The key column of a table that has at most one row for each turn.
_TURN_KEY = "turn TEXT PRIMARY KEY REFERENCES turns ON DELETE CASCADE"

# In the type "JSON TEXT", the first word selects the converter that `database.py` registers. The
# second makes SQLite keep the value as text.
_SCHEMA = f"""
CREATE TABLE turns (
    turn TEXT PRIMARY KEY,
    thread TEXT NOT NULL,
    thread_file BLOB,
    is_final INTEGER NOT NULL,
    is_imported INTEGER NOT NULL DEFAULT 0,
    needs_import INTEGER NOT NULL DEFAULT 0,
    model TEXT,
    effort TEXT,
    status TEXT,
    error JSON TEXT,
    warnings JSON TEXT NOT NULL,
    cancel_requested INTEGER NOT NULL,
    tokens JSON TEXT NOT NULL,
    limits JSON TEXT NOT NULL,
    progress JSON TEXT NOT NULL,
    interim_count INTEGER NOT NULL,
    has_messages INTEGER NOT NULL,
    branch TEXT,
    citations JSON TEXT,
    folders JSON TEXT NOT NULL,
    position_state TEXT,
    second_turn TEXT,
    first_turn TEXT,
    has_copy INTEGER NOT NULL,
    is_judge INTEGER NOT NULL,
    judged_thread TEXT
);
CREATE INDEX turns_by_thread ON turns (thread, turn);
CREATE INDEX judges ON turns (judged_thread, turn) WHERE is_judge;
CREATE TABLE messages (
    turn TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    id TEXT NOT NULL,
    number INTEGER NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    is_finished INTEGER NOT NULL,
    is_compaction INTEGER NOT NULL,
    files_read JSON TEXT NOT NULL,
    command TEXT,
    exit_code INTEGER,
    PRIMARY KEY (turn, id)
);
CREATE TABLE policies ({_TURN_KEY}, policy JSON TEXT NOT NULL);
CREATE TABLE positions ({_TURN_KEY}, text TEXT NOT NULL);
CREATE TABLE patches ({_TURN_KEY}, text TEXT NOT NULL);
CREATE TABLE reviews ({_TURN_KEY}, round JSON TEXT NOT NULL);
CREATE TABLE baselines ({_TURN_KEY}, plan TEXT, commit_id TEXT, files BLOB, pack BLOB);
CREATE TABLE conclusions ({_TURN_KEY}, conclusion JSON TEXT NOT NULL)
"""


def migrate(database: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";"):  # `executescript` would commit the open transaction.
        database.execute(statement)
