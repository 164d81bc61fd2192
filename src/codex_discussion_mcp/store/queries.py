"""All the SQL that reads and writes today's tables."""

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
    """What tells one discussion from another in a list."""

    branch: str | None = None
    judged_id: str | None = None
    latest: R | None = None  # The latest row of the kind that was asked for.
    is_completed: bool = False  # The turn of that row.


@dataclass(frozen=True)
class JudgesTurn:
    """A turn in which a judge came to a conclusion about another discussion."""

    thread_id: str
    turn_id: str
    is_outdated: bool  # The judged discussion has a later turn.


class Store:
    """Each method raises StoreError if the file cannot be used."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # One turn

    async def update(self, changed: Sequence[Row], removed: Sequence[Row]) -> None:
        def update(database: sqlite3.Connection) -> None:
            for row in removed:
                condition = " AND ".join(f"{column} = ?" for column in row.key_columns)
                database.execute(f"DELETE FROM {row.table} WHERE {condition}", row.key[1:])
            for row in changed:
                _put(database, row)

        await self._database.write(update)

    async def replace(self, turn: Row, others: Sequence[Row], *, is_import: bool = False) -> None:
        """Writes a turn anew. An import never takes the place of what a server has stored."""

        def write(database: sqlite3.Connection) -> None:
            if is_import and _select(database, type(turn), turn.turn):
                return
            database.execute("DELETE FROM turns WHERE turn = ?", [turn.turn])
            for row in (turn, *others):
                _put(database, row)

        await self._database.write(write)

    async def row(self, kind: type[R], turn_id: str) -> R | None:
        rows: list[R] = await self._database.read(lambda db: _select(db, kind, turn_id), [])
        return rows[0] if rows else None

    async def all_rows(self, kinds: Sequence[type[Row]], turn_id: str) -> list[Row]:
        def read(database: sqlite3.Connection) -> list[Row]:
            return [row for kind in kinds for row in _select(database, kind, turn_id)]

        return await self._database.read(read, [])

    # One thread

    async def turn_ids(self, thread_id: str) -> list[str]:
        query = "SELECT turn FROM turns WHERE thread = ? ORDER BY turn"
        return [turn for (turn,) in await self._fetch(query, thread_id)]

    async def overview(self, kind: type[R], thread_id: str) -> Overview[R]:
        def read(database: sqlite3.Connection) -> Overview[R]:
            def latest(column: str, tables: str = "turns") -> str | None:
                query = f"""SELECT {column} FROM {tables} WHERE thread = ? AND {column} IS NOT NULL
                    ORDER BY turn DESC LIMIT 1"""
                row = database.execute(query, [thread_id]).fetchone()
                return row[0] if row else None

            row, is_completed = None, False
            turn_id = latest("turn", f"turns JOIN {kind.table} USING (turn)")
            if turn_id:
                (row,) = _select(database, kind, turn_id)
                query = "SELECT 1 FROM turns WHERE turn = ? AND is_final AND status = 'completed'"
                is_completed = bool(database.execute(query, [turn_id]).fetchone())
            return Overview(latest("branch"), latest("judged_thread"), row, is_completed)

        return await self._database.read(read, Overview())

    async def is_judge(self, thread_id: str) -> bool:
        return bool(
            await self._fetch("SELECT 1 FROM turns WHERE thread = ? AND is_judge", thread_id)
        )

    async def conclusions_of(self, thread_id: str) -> list[JudgesTurn]:
        """The conclusions about a thread, newest first. The ids of turns rise with time."""
        query = """SELECT thread, turn, turn < (SELECT max(turn) FROM turns WHERE thread = ?)
            FROM turns JOIN conclusions USING (turn)
            WHERE is_judge AND judged_thread = ? ORDER BY turn DESC"""
        rows = await self._fetch(query, thread_id, thread_id)
        return [JudgesTurn(thread, turn, bool(is_outdated)) for thread, turn, is_outdated in rows]

    async def edit_latest(self, kind: type[R], thread_id: str, edit: Callable[[R], R]) -> None:
        """Changes the row of this kind in the thread's latest ended turn that has one."""

        def write(database: sqlite3.Connection) -> None:
            query = f"""SELECT turn FROM turns JOIN {kind.table} USING (turn)
                WHERE thread = ? AND is_final ORDER BY turn DESC LIMIT 1"""
            for (turn_id,) in database.execute(query, [thread_id]).fetchall():
                (row,) = _select(database, kind, turn_id)
                _put(database, edit(row))

        await self._database.write(write)

    async def remove_rows_before(self, kind: type[Row], thread_id: str, turn_id: str) -> None:
        earlier = "SELECT turn FROM turns WHERE thread = ? AND turn < ?"
        query = f"DELETE FROM {kind.table} WHERE turn IN ({earlier})"
        await self._execute(query, thread_id, turn_id)

    # All threads

    async def turns_from(self, first_id: str) -> dict[str, str]:
        """The thread of each turn whose id is `first_id` or later, by the turn's id."""
        rows = await self._fetch("SELECT turn, thread FROM turns WHERE turn >= ?", first_id)
        return {row[0]: row[1] for row in rows}

    async def unfinished_turns(self) -> dict[str, str]:
        """The thread of each turn that has no recorded end, by the turn's id."""
        rows = await self._fetch("SELECT turn, thread FROM turns WHERE NOT is_final")
        return {row[0]: row[1] for row in rows}

    # Threads that Codex no longer has

    async def threads_without_file(self) -> list[str]:
        def find(database: sqlite3.Connection) -> list[str]:
            rows = database.execute("SELECT DISTINCT thread, thread_file FROM turns")
            return [thread for thread, file in rows if file and not os.path.exists(file)]

        return await self._database.read(find, [])

    async def move_thread(self, thread_id: str, file: Path | None) -> None:
        query = "UPDATE turns SET thread_file = ? WHERE thread = ?"
        await self._execute(query, bytes(file) if file else None, thread_id)

    async def remove_thread(self, thread_id: str) -> None:
        await self._execute("DELETE FROM turns WHERE thread = ?", thread_id)

    async def _fetch(self, query: str, *values: object) -> list[tuple[str, ...]]:
        return await self._database.read(lambda db: db.execute(query, values).fetchall(), [])

    async def _execute(self, query: str, *values: object) -> None:
        await self._database.write(lambda db: db.execute(query, values))


def _select(database: sqlite3.Connection, kind: type[R], turn_id: str) -> list[R]:
    cursor = database.execute(f"SELECT * FROM {kind.table} WHERE turn = ?", [turn_id])
    columns = [description[0] for description in cursor.description]
    return [parse(kind, dict(zip(columns, values, strict=True))) for values in cursor]


def _put(database: sqlite3.Connection, row: Row) -> None:
    """INSERT OR REPLACE would delete a turn first, and with it all that refers to it."""
    columns = list(vars(row))
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    database.execute(
        f"""INSERT INTO {row.table} ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})
        ON CONFLICT ({", ".join(row.key_columns)}) DO UPDATE SET {updates}""",
        [_as_column(value) for value in vars(row).values()],
    )


def _as_column(value: object) -> object:
    if isinstance(value, str):
        return as_utf8(value)
    if value is None or isinstance(value, int | bytes):
        return value
    return encode(to_jsonable_python(value)).decode()
