"""Each session's private folder, and its locks."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import hooks_folder


def digest(value: object) -> str:
    return short_digest(json.dumps(value))


def session_folder(session_id: str) -> Path:
    return hooks_folder() / digest(session_id)


def writers_folder() -> Path:
    """For each file that an editing tool wrote, this folder has a note of the session."""
    return hooks_folder() / "writers"


@contextmanager
def locked(folder: Path, *, waits: bool = True) -> Iterator[bool]:
    """Lends a session's folder to one hook at a time. Yields whether it got the lock."""
    hooks_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder.with_suffix(".memory.lock"), "wb") as lock:
        is_locked = _lock(lock, waits=waits)
        folder.mkdir(mode=0o700, exist_ok=True)
        yield is_locked


def try_review_lock(folder: Path) -> IO[bytes] | None:
    """Returns an open file that holds the lock. None means that a review is running."""
    lock = open(folder.with_suffix(".review.lock"), "wb")  # noqa: SIM115
    if _lock(lock, waits=False):
        return lock
    lock.close()
    return None


def _lock(file: IO[bytes], *, waits: bool) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
