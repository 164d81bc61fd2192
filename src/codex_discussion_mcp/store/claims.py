"""Tells a turn that is running from one whose server has died.

The process that runs a turn claims it, by locking one byte of a shared file. The operating system
frees that lock however the process ends.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.store.database import create_private
from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import store_folder


class Claims:
    """Claims the turns that this process runs, and checks the claims of other processes."""

    def __init__(self, codex_home: Callable[[], Path]) -> None:
        self._codex_home = codex_home
        # The lock file's descriptor stays open, since closing it would free all our locks.
        self._file: int | None = None
        self._ours: set[str] = set()  # The ids of the turns that this process has claimed.

    def claim(self, turn_id: str) -> None:
        """Mark a turn as running in this process, until `release` is called or the process ends."""
        self._ours.add(turn_id)
        # If the lock file cannot be written, neither can the store, and the user is warned of that.
        with suppress(OSError):
            self._lock(turn_id, fcntl.LOCK_EX)

    def release(self, turn_id: str) -> None:
        self._ours.discard(turn_id)
        with suppress(OSError):
            self._lock(turn_id, fcntl.LOCK_UN)

    def renew(self) -> None:
        """Claim our turns again in a new lock file, if the user has deleted the old one."""
        if self._file is None:
            return
        is_deleted = os.fstat(self._file).st_nlink == 0
        if is_deleted:
            os.close(self._file)
            self._file = None
            for turn_id in self._ours:
                self.claim(turn_id)

    def is_claimed(self, turn_id: str) -> bool:
        """Return whether this or any other process is running the turn."""
        if turn_id in self._ours:
            return True
        self.renew()
        try:
            self._lock(turn_id, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self._lock(turn_id, fcntl.LOCK_UN)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def _lock(self, turn_id: str, operation: int) -> None:
        """Apply a `lockf` operation to the byte that stands for the turn."""
        if self._file is None:
            self._file = create_private(store_folder(self._codex_home()) / "running.lock")
        # The offset is a 56-bit hash of the id. A lock may lie beyond the end of the empty file.
        offset = int(short_digest(turn_id)[:14], 16)
        fcntl.lockf(self._file, operation, 1, offset)
