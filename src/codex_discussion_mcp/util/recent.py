"""A cache that is bounded by time.

With a bound on the number of entries, a project with one submodule too many would miss every time.
"""

import time
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

KEPT_SECONDS = 3600


class Recent(Generic[K, V]):
    """Forgets an entry that has not been used for an hour."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[float, V]] = {}

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries[key] = (time.monotonic(), entry[1])
        return entry[1]

    def put(self, key: K, value: V) -> None:
        now = time.monotonic()
        for other, (used_at, _) in list(self._entries.items()):
            if now - used_at > KEPT_SECONDS:
                self._entries.pop(other, None)
        self._entries[key] = (now, value)
