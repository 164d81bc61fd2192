"""The SQL that reads and writes the tables of the current format.

A thread is one discussion, and a turn is one message with its answer. The ids of turns rise with
time, so the queries sort by id to find the latest turn.

A judge is a thread that reads another discussion, and writes a conclusion about it.
"""

import os
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic_core import to_jsonable_python

from codex_discussion_mcp.store.database import Database
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import as_utf8, encode

R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class Overview(Generic[R]):
    """The facts about a thread that a list of discussions shows."""

    branch: str | None = None  # The latest git branch that a turn has recorded.
    judged_id: str | None = None  # If the thread is a judge, the id of the thread that it judges.
    latest: R | None = None  # The latest row of the kind that was asked for.
    is_completed: bool = False  # Whether the turn of `latest` has ended as "completed".


@dataclass(frozen=True)
class JudgesTurn:
    """A turn in which a judge came to a conclusion about another discussion."""

    thread_id: str
    turn_id: str
    is_outdated: bool  # The judged discussion has a later turn.


class Store:
    """Reads and writes rows. Each method raises StoreError if the file cannot be used.

    A parameter called `kind` is a subclass of `Row`, and selects that class's table.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    # One turn

    async def update(self, changed: Sequence[Row], removed: Sequence[Row]) -> None:
        """Delete the `removed` rows, and insert or update the `changed`, in one transaction."""

        def update(database: sqlite3.Connection) -> None:
            for row in removed:
                condition = " AND ".join(f"{column} = ?" for column in row.key_columns)
                key_values = row.key[1:]  # The key begins with the table's name.
                database.execute(f"DELETE FROM {row.table} WHERE {condition}", key_values)
            for row in changed:
                _upsert(database, row)

        await self._database.write(update)

    async def replace(self, turn: Row, others: Sequence[Row], *, is_import: bool = False) -> None:
        """Replace all rows of a turn by `turn`, its row in the table `turns`, and by `others`.

        With `is_import`, do nothing if the turn is already stored. A turn that is imported from
        Codex's history must not overwrite what a server has recorded.
        """

        def write(database: sqlite3.Connection) -> None:
            if is_import and _select(database, type(turn), turn.turn):
                return
            database.execute("DELETE FROM turns WHERE turn = ?", [turn.turn])
            for row in (turn, *others):
                _upsert(database, row)

        await self._database.write(write)

    async def row(self, kind: type[R], turn_id: str) -> R | None:
        """Return the turn's row of this kind, or None."""
        rows: list[R] = await self._database.read(lambda db: _select(db, kind, turn_id), [])
        return rows[0] if rows else None

    async def all_rows(self, kinds: Sequence[type[Row]], turn_id: str) -> list[Row]:
        """Return the turn's rows of all these kinds, read in one transaction."""

        def read(database: sqlite3.Connection) -> list[Row]:
            rows = []
            for kind in kinds:
                rows += _select(database, kind, turn_id)
            return rows

        return await self._database.read(read, [])

    # One thread

    async def turn_ids(self, thread_id: str) -> list[str]:
        """Return the ids of the thread's stored turns, oldest first."""
        query = "SELECT turn FROM turns WHERE thread = ? ORDER BY turn"
        return [turn for (turn,) in await self._fetch(query, thread_id)]

    async def overview(self, kind: type[R], thread_id: str) -> Overview[R]:
        """Return the overview of a thread, with the thread's latest row of this kind."""

        def read(database: sqlite3.Connection) -> Overview[R]:
            row = None
            is_completed = False
            turns_with_such_a_row = f"turns JOIN {kind.table} USING (turn)"
            turn_id = _latest_value(database, thread_id, "turn", turns_with_such_a_row)
            if turn_id:
                (row,) = _select(database, kind, turn_id)
                query = "SELECT 1 FROM turns WHERE turn = ? AND is_final AND status = 'completed'"
                is_completed = bool(database.execute(query, [turn_id]).fetchone())
            branch = _latest_value(database, thread_id, "branch")
            judged_id = _latest_value(database, thread_id, "judged_thread")
            return Overview(branch, judged_id, row, is_completed)

        return await self._database.read(read, Overview())

    async def is_judge(self, thread_id: str) -> bool:
        rows = await self._fetch("SELECT 1 FROM turns WHERE thread = ? AND is_judge", thread_id)
        return bool(rows)

    async def conclusions_of(self, thread_id: str) -> list[JudgesTurn]:
        """Return the turns in which judges have concluded this thread, newest first."""
        query = """SELECT thread, turn, turn < (SELECT max(turn) FROM turns WHERE thread = ?)
            FROM turns JOIN conclusions USING (turn)
            WHERE is_judge AND judged_thread = ? ORDER BY turn DESC"""
        rows = await self._fetch(query, thread_id, thread_id)
        return [JudgesTurn(thread, turn, bool(is_outdated)) for thread, turn, is_outdated in rows]

    async def edit_latest(self, kind: type[R], thread_id: str, edit: Callable[[R], R]) -> None:
        """Apply `edit` to the row of this kind in the thread's latest ended turn that has one."""

        def write(database: sqlite3.Connection) -> None:
            query = f"""SELECT turn FROM turns JOIN {kind.table} USING (turn)
                WHERE thread = ? AND is_final ORDER BY turn DESC LIMIT 1"""
            for (turn_id,) in database.execute(query, [thread_id]).fetchall():
                (row,) = _select(database, kind, turn_id)
                _upsert(database, edit(row))

        await self._database.write(write)

    async def remove_rows_before(self, kind: type[Row], thread_id: str, turn_id: str) -> None:
        """Delete the rows of this kind from the thread's turns before `turn_id`."""
        earlier = "SELECT turn FROM turns WHERE thread = ? AND turn < ?"
        query = f"DELETE FROM {kind.table} WHERE turn IN ({earlier})"
        await self._execute(query, thread_id, turn_id)

    # All threads

    async def turns_from(self, first_id: str) -> dict[str, str]:
        """Map the id of each turn from `first_id` on to the id of its thread."""
        rows = await self._fetch("SELECT turn, thread FROM turns WHERE turn >= ?", first_id)
        return {row[0]: row[1] for row in rows}

    async def unfinished_turns(self) -> dict[str, str]:
        """Map the id of each turn that has no recorded end to the id of its thread."""
        rows = await self._fetch("SELECT turn, thread FROM turns WHERE NOT is_final")
        return {row[0]: row[1] for row in rows}

    # Threads that Codex no longer has

    async def threads_without_file(self) -> list[str]:
        """Return the ids of the threads whose file in Codex's home is not at its recorded path."""

        def find(database: sqlite3.Connection) -> list[str]:
            rows = database.execute("SELECT DISTINCT thread, thread_file FROM turns")
            return [thread for thread, file in rows if file and not os.path.exists(file)]

        return await self._database.read(find, [])

    async def move_thread(self, thread_id: str, file: Path | None) -> None:
        """Record the new path of the file in which Codex keeps a thread."""
        query = "UPDATE turns SET thread_file = ? WHERE thread = ?"
        path = bytes(file) if file else None
        await self._execute(query, path, thread_id)

    async def remove_thread(self, thread_id: str) -> None:
        await self._execute("DELETE FROM turns WHERE thread = ?", thread_id)

    async def _fetch(self, query: str, *values: object) -> list[tuple[str, ...]]:
        return await self._database.read(lambda db: db.execute(query, values).fetchall(), [])

    async def _execute(self, query: str, *values: object) -> None:
        await self._database.write(lambda db: db.execute(query, values))


def _latest_value(
    database: sqlite3.Connection, thread_id: str, column: str, tables: str = "turns"
) -> str | None:
    """Return the column's value in the thread's latest turn in which it is not NULL."""
    query = f"""SELECT {column} FROM {tables} WHERE thread = ? AND {column} IS NOT NULL
        ORDER BY turn DESC LIMIT 1"""
    row = database.execute(query, [thread_id]).fetchone()
    return row[0] if row else None


def _select(database: sqlite3.Connection, kind: type[R], turn_id: str) -> list[R]:
    cursor = database.execute(f"SELECT * FROM {kind.table} WHERE turn = ?", [turn_id])
    columns = [description[0] for description in cursor.description]
    rows = []
    for values in cursor:
        fields = dict(zip(columns, values, strict=True))
        rows.append(parse(kind, fields))
    return rows


def _upsert(database: sqlite3.Connection, row: Row) -> None:
    """Insert a row, or update the row that has the same key.

    INSERT OR REPLACE would first delete the old row. For a turn, that would cascade to all rows
    that refer to it.
    """
    columns = list(vars(row))
    column_list = ", ".join(columns)
    placeholders = ", ".join("?" for _ in columns)
    key_list = ", ".join(row.key_columns)
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    values = [_as_column(value) for value in vars(row).values()]
    database.execute(
        f"""INSERT INTO {row.table} ({column_list}) VALUES ({placeholders})
        ON CONFLICT ({key_list}) DO UPDATE SET {updates}""",
        values,
    )


def _as_column(value: object) -> object:
    """Convert a field to a value that SQLite can store, which for a structure is JSON text."""
    if isinstance(value, str):
        return as_utf8(value)
    if value is None or isinstance(value, int | bytes):
        return value
    return encode(to_jsonable_python(value)).decode()
