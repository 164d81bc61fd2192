"""The server's own record: named facts about turns, in one SQLite file that all servers share.

A turn has one writer, the process that runs it. That process also holds a lock on one byte of a
second file, which the system frees however it dies. So a reader can tell a turn that is running
from one that lost its server.

Reads and writes each have a thread and a connection of their own, so no reader waits for a writer.
Writers take turns under a lock of ours. SQLite before 3.51.3 can lose a transaction when one
process writes while another makes a checkpoint (the "WAL-reset bug"), and checkpoints are made in
commits.
"""

import asyncio
import fcntl
import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp.base import timing
from codex_discussion_mcp.base.paths import record_folder

T = TypeVar("T")

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS turns (id TEXT PRIMARY KEY, thread TEXT NOT NULL, thread_file BLOB);
CREATE INDEX IF NOT EXISTS turns_by_thread ON turns (thread, id);
CREATE TABLE IF NOT EXISTS facts (
    turn TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (turn, name)
);
CREATE INDEX IF NOT EXISTS facts_by_name ON facts (name, turn);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class RecordError(Exception):
    """The record cannot be used. The message is a warning for the caller."""


class Record:
    """Named texts for each turn, and the knowledge of which turns are running."""

    def __init__(self, codex_home: Callable[[], Path]) -> None:
        self._codex_home = codex_home
        self._reader, self._writer = _Connection(), _Connection()
        self._locks: int | None = None  # Never closed: that would free all our locks on the file.
        self._claimed: set[str] = set()

    @property
    def file(self) -> Path:
        return record_folder(self._codex_home()) / "record.sqlite"

    # Facts

    async def write(
        self, turn: str, thread: str, thread_file: Path | None, facts: Mapping[str, str | None]
    ) -> None:
        """Stores all of `facts` or none. A value of None removes that fact."""

        def write(database: sqlite3.Connection) -> None:
            row = turn, thread, thread_file and bytes(thread_file)
            database.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?)", row)
            for name, value in facts.items():
                if value is None:
                    database.execute("DELETE FROM facts WHERE turn = ? AND name = ?", (turn, name))
                else:
                    fact = turn, name, value.encode(errors="replace")
                    database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", fact)

        await self._write(write)

    async def read(self, turn: str, only: str | None = None) -> dict[str, str]:
        def read(database: sqlite3.Connection) -> dict[str, str]:
            query = "SELECT name, value FROM facts WHERE turn = ? AND name = ifnull(?, name)"
            return {name: value.decode() for name, value in database.execute(query, (turn, only))}

        return await self._read(read, {})

    async def turns_of(self, thread: str) -> list[str]:
        """The ids of a thread's turns, oldest first."""
        query = "SELECT id FROM turns WHERE thread = ? ORDER BY id"
        return await self._read(lambda db: [turn for (turn,) in db.execute(query, (thread,))], [])

    async def turns_with(self, name: str) -> list[tuple[str, str]]:
        """The thread and id of each turn that has this fact, newest first."""
        query = "SELECT thread, id FROM facts JOIN turns ON turn = id WHERE name = ?"
        return await self._read(lambda db: [*db.execute(f"{query} ORDER BY id DESC", (name,))], [])

    async def latest_with(self, thread: str, name: str) -> str | None:
        """The id of the thread's latest turn that has this fact."""
        query = "SELECT max(id) FROM turns JOIN facts ON turn = id WHERE thread = ? AND name = ?"
        return await self._read(lambda db: db.execute(query, (thread, name)).fetchone()[0], None)

    async def remove_before(self, thread: str, turn: str, name: str) -> None:
        turns = "SELECT id FROM turns WHERE thread = ? AND id < ?"
        query = f"DELETE FROM facts WHERE name = ? AND turn IN ({turns})"
        await self._write(lambda db: db.execute(query, (name, thread, turn)))

    # Threads that Codex no longer has

    async def threads_without_file(self) -> list[str]:
        def find(database: sqlite3.Connection) -> list[str]:
            rows = database.execute("SELECT DISTINCT thread, thread_file FROM turns")
            return [thread for thread, file in rows if file and not os.path.exists(file)]

        return await self._read(find, [])

    async def move_thread(self, thread: str, file: Path | None) -> None:
        query = "UPDATE turns SET thread_file = ? WHERE thread = ?"
        await self._write(lambda db: db.execute(query, (file and bytes(file), thread)))

    async def remove_thread(self, thread: str) -> None:
        query = "DELETE FROM turns WHERE thread = ?"
        await self._write(lambda db: db.execute(query, (thread,)))

    # Which turns are running

    def claim(self, turn: str) -> None:
        self._claimed.add(turn)
        with suppress(OSError):  # Then the record cannot be written either, which gives a warning.
            self._lock(turn, fcntl.LOCK_EX)

    def release(self, turn: str) -> None:
        self._claimed.discard(turn)
        with suppress(OSError):
            self._lock(turn, fcntl.LOCK_UN)

    def is_claimed(self, turn: str) -> bool:
        if turn in self._claimed:
            return True
        try:
            self._lock(turn, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self._lock(turn, fcntl.LOCK_UN)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def _lock(self, turn: str, operation: int) -> None:
        if self._locks is None:
            self._locks = _create(self.file.with_name("running.lock"))
        byte = int.from_bytes(hashlib.sha256(turn.encode()).digest()[:7])
        fcntl.lockf(self._locks, operation, 1, byte)

    # The file

    async def _read(self, work: Callable[[sqlite3.Connection], T], default: T) -> T:
        """Gives `default` while there is no record yet."""

        def read() -> T:
            if not self.file.exists():
                return default
            database = self._reader.to(self.file)
            return work(database) if self._format_of(database) else default

        return await self._in_thread(self._reader, read)

    async def _write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Runs `work` as one transaction."""

        def write() -> None:
            with _writers_lock(self.file.with_name("writing.lock")):
                if not self.file.exists():
                    self._begin_new_file()
                database = self._writer.to(self.file)
                if not self._format_of(database):
                    _use_write_ahead_log(database)
                    database.executescript(_SCHEMA)
                with database:
                    work(database)

        await self._in_thread(self._writer, write)

    def _begin_new_file(self) -> None:
        """Creates an empty record.

        If the user has moved the last one away, its log is still here, and must not be read.
        """
        self._writer.close(with_checkpoint=True)
        for suffix in ("-wal", "-shm"):
            self.file.with_name(self.file.name + suffix).unlink(missing_ok=True)
        os.close(_create(self.file))

    def _format_of(self, database: sqlite3.Connection) -> int:
        """0 for a file that has no tables yet."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise RecordError(
                "The server's record is from a later release, so it is not used. Update "
                f"this server. ({self.file})"
            )
        return int(version)

    async def _in_thread(self, connection: "_Connection", work: Callable[[], T]) -> T:
        def run() -> T:
            try:
                return work()
            except (sqlite3.Error, OSError, UnicodeError) as error:
                connection.close()
                raise self._unusable(error) from None

        return await asyncio.get_running_loop().run_in_executor(connection.thread, run)

    def _unusable(self, error: Exception) -> RecordError:
        is_damaged = type(error) in (sqlite3.DatabaseError, UnicodeDecodeError)
        cure = "Move it away to start a new one" if is_damaged else "Check its disk and permissions"
        return RecordError(
            f"The server's record cannot be used ({error}), so other processes may know less of "
            f"this turn. {cure}: {self.file}"
        )


class _Connection:
    """A connection that follows the record's path, and the one thread that uses it."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1)
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    def to(self, file: Path) -> sqlite3.Connection:
        inode = file.stat().st_ino
        if inode != self._inode:  # The user has replaced it.
            self.close()
        if not self._database:
            self._inode = inode
            self._database = sqlite3.connect(
                file, timeout=timing.RECORD_LOCK, check_same_thread=False
            )
            for setting in ("synchronous = NORMAL", "foreign_keys = ON", "secure_delete = ON"):
                self._database.execute(f"PRAGMA {setting}")
        return self._database

    def close(self, *, with_checkpoint: bool = False) -> None:
        if self._database:
            if with_checkpoint:
                with suppress(sqlite3.Error):
                    self._database.execute("PRAGMA wal_checkpoint")
            self._database.close()
        self._database = None


def _create(path: Path) -> int:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


@contextmanager
def _writers_lock(path: Path) -> Iterator[None]:
    deadline = time.monotonic() + timing.RECORD_LOCK
    with open(_create(path), "rb") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError("another process is writing to it") from None
                time.sleep(0.002)
        yield


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """Switches a new record to WAL mode.

    SQLite does not wait for the lock that this needs, and servers may start together.
    """
    deadline = time.monotonic() + timing.RECORD_LOCK
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
