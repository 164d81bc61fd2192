"""Tells a turn that is running from one whose server has died.

The process that runs a turn holds a lock on one byte of a file, which the system frees however
that process ends.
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
    def __init__(self, codex_home: Callable[[], Path]) -> None:
        self._codex_home = codex_home
        self._file: int | None = None  # Closing it would free all our locks.
        self._ours: set[str] = set()

    def claim(self, turn_id: str) -> None:
        self._ours.add(turn_id)
        with suppress(OSError):  # Then the store cannot be written either, which gives a warning.
            self._lock(turn_id, fcntl.LOCK_EX)

    def release(self, turn_id: str) -> None:
        self._ours.discard(turn_id)
        with suppress(OSError):
            self._lock(turn_id, fcntl.LOCK_UN)

    def renew(self) -> None:
        """Locks our turns in a new file, if the user has deleted the old one."""
        if self._file is not None and not os.fstat(self._file).st_nlink:
            os.close(self._file)
            self._file = None
            for turn_id in self._ours:
                self.claim(turn_id)

    def is_claimed(self, turn_id: str) -> bool:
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
        if self._file is None:
            self._file = create_private(store_folder(self._codex_home()) / "running.lock")
        byte = int(short_digest(turn_id)[:14], 16)
        fcntl.lockf(self._file, operation, 1, byte)
