"""Adds two columns to `turns`: git's HEAD commit, and whether the turn used the fast service tier.

A reply needs both facts about the turn before it.
"""

import sqlite3


def migrate(database: sqlite3.Connection) -> None:
    database.execute("ALTER TABLE turns ADD COLUMN head TEXT")
    database.execute("ALTER TABLE turns ADD COLUMN is_fast INTEGER")
