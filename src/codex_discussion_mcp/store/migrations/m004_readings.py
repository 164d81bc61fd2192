"""Adds a table for the files that Codex has read up to each turn."""

import sqlite3


def migrate(database: sqlite3.Connection) -> None:
    database.execute(
        """CREATE TABLE readings (
            turn TEXT PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
            files JSON TEXT NOT NULL
        )"""
    )
