"""Room in a result."""

import bisect
import itertools
from collections.abc import Iterable
from typing import TypeVar

from codex_discussion_mcp.api.results import Result
from codex_discussion_mcp.wire import encode

T = TypeVar("T")

RESULT_CHARACTERS = 64_000
CURSOR_ROOM = "." * 48


def _encode(value: object) -> bytes:
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(_encode, value))
    return encode(value.as_json() if isinstance(value, Result) else value)


class Budget:
    """What is left of one result, in bytes and in characters of JSON."""

    def __init__(self, page_bytes: int, characters: int = RESULT_CHARACTERS) -> None:
        self._bytes = page_bytes
        self._characters = characters

    def fits(self, value: object) -> bool:
        encoded = _encode(value)
        return len(encoded) <= self._bytes and len(encoded.decode()) <= self._characters

    def spend(self, value: object, times: int = 1) -> None:
        encoded = _encode(value) + b","
        self._bytes -= len(encoded) * times
        self._characters -= len(encoded.decode()) * times

    def refund(self, value: object) -> None:
        self.spend(value, times=-1)

    def share(self, parts: float) -> "Budget":
        return Budget(int(self._bytes // parts), int(self._characters // parts))

    def take(self, values: Iterable[T]) -> list[T]:
        """Spend on the first of `values`, for as long as they fit."""
        taken = []
        for value in itertools.takewhile(self.fits, values):
            self.spend(value)
            taken.append(value)
        return taken

    def prefix(self, text: str) -> str:
        """As much of `text` as fits."""
        text = text[:RESULT_CHARACTERS]
        if self.fits(text):
            return text
        too_long = bisect.bisect(range(len(text)), False, key=lambda n: not self.fits(text[:n]))
        return text[: max(too_long - 1, 0)]
