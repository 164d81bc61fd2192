"""The connections to the SQLite file that all servers share, with its transactions and upgrades.

Reads and writes each have a thread and a connection of their own, so no reader waits for a writer.

Writers take turns under a file lock of ours, in addition to SQLite's. Before 3.51.3, SQLite can
lose a transaction when one process writes while another makes a checkpoint, which any commit may
do. See https://sqlite.org/wal.html#walresetbug.
"""

import asyncio
import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp.store.migrations import FORMAT, format_of, migrate
from codex_discussion_mcp.store.migrations.record_import import import_record, remove_record
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.paths import store_folder

T = TypeVar("T")

# Decode each column whose declared type begins with the word JSON as it is read.
sqlite3.register_converter("JSON", json.loads)


class StoreError(Exception):
    """The store cannot be used. The message is a warning for the caller."""


class Database:
    """Runs transactions on the store's file, which it creates or upgrades when needed.

    `codex_home` is a callback, because the folder can change once Codex has reported its own.
    """

    def __init__(self, codex_home: Callable[[], Path]) -> None:
        self._codex_home = codex_home
        self._reader = _Connection()
        self._writer = _Connection()

    @property
    def file(self) -> Path:
        return store_folder(self._codex_home()) / "store.sqlite"

    async def read(self, work: Callable[[sqlite3.Connection], T], default: T) -> T:
        """Run `work` in a read transaction, and return its result.

        Return `default` if there is no store yet. Raise StoreError if the store cannot be used.
        """

        def read() -> T:
            if not (self.file.exists() or self._old_record.exists()):
                return default
            if self._needs_upgrade(self._reader):
                with self._writers_lock():
                    self._upgrade(self._reader)
            with _transaction(self._reader.to(self.file), "DEFERRED") as database:
                return work(database)

        return await self._in_thread(self._reader, read)

    async def write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Run `work` in a write transaction. Raise StoreError if the store cannot be used."""

        def write() -> None:
            with self._writers_lock():
                if self._needs_upgrade(self._writer):
                    self._upgrade(self._writer)
                with _transaction(self._writer.to(self.file), "IMMEDIATE") as database:
                    work(database)

        await self._in_thread(self._writer, write)

    @property
    def _old_record(self) -> Path:
        """The file that releases 0.3 and 0.4 used as their store."""
        return self.file.with_name("record.sqlite")

    def _needs_upgrade(self, connection: "_Connection") -> bool:
        """Return whether `_upgrade` has work to do. Raise StoreError if the format is too new."""
        version = 0
        if self.file.exists():
            version = format_of(connection.to(self.file))
        if version > FORMAT:
            raise StoreError(
                "The server's store (its database of results) is from a later release, so it is "
                f"not used. Update this server. ({self.file})"
            )
        return version < FORMAT or self._old_record.exists()

    def _upgrade(self, connection: "_Connection") -> None:
        """Create or migrate the file, and import the file of an earlier release if there is one.

        Call this under the writers' lock. It is safe to call if another process has done the work
        while we waited for that lock.
        """
        if not self.file.exists():
            self._begin_new_file(connection)
        database = connection.to(self.file)
        old_record = self._old_record
        _use_write_ahead_log(database)
        has_old_record = old_record.exists()
        # An import's commit must survive a power cut, since the old file is removed next.
        synchronous = "FULL" if has_old_record else "NORMAL"
        database.execute(f"PRAGMA synchronous = {synchronous}")
        with _transaction(database, "IMMEDIATE"):
            migrate(database)
            if has_old_record:
                import_record(old_record, database)
        database.execute("PRAGMA synchronous = NORMAL")
        if has_old_record:
            remove_record(old_record)

    def _begin_new_file(self, connection: "_Connection") -> None:
        """Create an empty file for the store.

        If the user has moved an earlier file away, its write-ahead log is still here. That log is
        removed first, or SQLite would read it as part of the new file.
        """
        connection.close(with_checkpoint=True)
        for suffix in ("-wal", "-shm"):
            self.file.with_name(self.file.name + suffix).unlink(missing_ok=True)
        os.close(create_private(self.file))

    @contextmanager
    def _writers_lock(self) -> Iterator[None]:
        """Hold the lock that all writers share. Raise TimeoutError if the wait is too long."""
        deadline = time.monotonic() + timing.STORE_LOCK
        with open(create_private(self.file.with_name("writing.lock")), "rb") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise TimeoutError("another process is writing to it") from None
                    time.sleep(0.002)
            yield

    async def _in_thread(self, connection: "_Connection", work: Callable[[], T]) -> T:
        """Run `work` in the connection's thread, and turn its failures into a StoreError."""

        def run() -> T:
            try:
                return work()
            except (sqlite3.Error, OSError) as error:
                connection.close()
                raise self._unusable(error) from None
            except ValueError:
                raise StoreError(
                    "The server's store (its database of results) has damaged rows for this turn, "
                    "so some details may be missing."
                ) from None

        return await asyncio.get_running_loop().run_in_executor(connection.thread, run)

    def _unusable(self, error: Exception) -> StoreError:
        advice = "Check its disk and permissions"
        # For a damaged file, sqlite3 raises this class itself, and none of its subclasses.
        if type(error) is sqlite3.DatabaseError:
            advice = "Move this folder away, and a new store is made"
        return StoreError(
            f"The server's store (its database of results) cannot be used ({error}), so some "
            f"details may be missing. {advice}: {self.file.parent}"
        )


@contextmanager
def _transaction(database: sqlite3.Connection, kind: str) -> Iterator[sqlite3.Connection]:
    database.execute(f"BEGIN {kind}")
    with database:  # The connection commits after the block, or rolls back on an exception.
        yield database


class _Connection:
    """An SQLite connection that is opened on demand, and the one thread that uses it."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1)
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    def to(self, file: Path) -> sqlite3.Connection:
        """Return a connection to `file`. Open a new one if the file has been replaced."""
        inode = file.stat().st_ino
        if inode != self._inode:
            self.close()
        if not self._database:
            self._inode = inode
            self._database = sqlite3.connect(
                file,
                timeout=timing.STORE_LOCK,
                check_same_thread=False,
                isolation_level=None,
                detect_types=sqlite3.PARSE_DECLTYPES,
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


def create_private(path: Path) -> int:
    """Open a file, and return its descriptor. A missing file or folder is created as private."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """Switch the file to WAL mode, and retry while it is busy.

    SQLite does not wait for the lock that the switch needs, and several servers may start together.
    """
    deadline = time.monotonic() + timing.STORE_LOCK
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
