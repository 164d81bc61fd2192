"""A cache whose entries expire, with no limit on their number.

The callers go through a project's repositories in turn. With a size limit, a project with more
submodules than the limit would miss the cache every time.
"""

import time
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

KEPT_SECONDS = 3600


class Recent(Generic[K, V]):
    """A cache in which each `put` removes the entries that have not been used for an hour."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[float, V]] = {}  # Each value, after the time of its last use.

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        _, value = entry
        self._entries[key] = (time.monotonic(), value)
        return value

    def put(self, key: K, value: V) -> None:
        now = time.monotonic()
        for other, (used_at, _) in list(self._entries.items()):
            if now - used_at > KEPT_SECONDS:
                self._entries.pop(other, None)
        self._entries[key] = (now, value)
