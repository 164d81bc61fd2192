"""Adds what a reply needs of the turn before it: the commit of HEAD, and the service tier."""

import sqlite3


def migrate(database: sqlite3.Connection) -> None:
    database.execute("ALTER TABLE turns ADD COLUMN head TEXT")
    database.execute("ALTER TABLE turns ADD COLUMN is_fast INTEGER")
