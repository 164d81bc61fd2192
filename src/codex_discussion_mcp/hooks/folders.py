"""The folders in which the hooks keep their state, and the two locks of each session.

Several hook processes of one session can run at once. The state lock guards the session's folder,
and is never held during a review. The review lock is held while the agent's work is reviewed.
"""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import hooks_folder


def digest(value: object) -> str:
    """Return a short hash of any JSON value. The hash is safe to use as a file name."""
    return short_digest(json.dumps(value))


def session_folder(session_id: str) -> Path:
    return hooks_folder() / digest(session_id)


def writers_folder() -> Path:
    """Return the folder that records which session last wrote each file with an editing tool."""
    return hooks_folder() / "writers"


@contextmanager
def locked(folder: Path, *, waits: bool = True) -> Iterator[bool]:
    """Hold the state lock of a session's folder, and create the folder if it is missing.

    Yield whether the lock was taken, which can be false only if `waits` is false.
    """
    hooks_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder.with_suffix(".memory.lock"), "wb") as lock:
        is_locked = _lock(lock, waits=waits)
        folder.mkdir(mode=0o700, exist_ok=True)
        yield is_locked


def try_review_lock(folder: Path) -> IO[bytes] | None:
    """Take a session's review lock, and return the open file whose closing releases it.

    Return None if a running review holds the lock.
    """
    lock = open(folder.with_suffix(".review.lock"), "wb")  # noqa: SIM115
    if _lock(lock, waits=False):
        return lock
    lock.close()
    return None


def _lock(file: IO[bytes], *, waits: bool) -> bool:
    """Lock a file exclusively, and return whether that succeeded."""
    operation = fcntl.LOCK_EX
    if not waits:
        operation |= fcntl.LOCK_NB
    try:
        fcntl.flock(file, operation)
    except BlockingIOError:
        return False
    return True
