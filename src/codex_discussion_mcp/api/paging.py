"""Cuts a turn into results of a bounded size."""

import bisect
import hmac
import itertools
import secrets
from collections.abc import Iterable, Iterator
from typing import TypeVar

from codex_discussion_mcp.api.results import Chunk, Page, Result
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.turn.transcript import Message
from codex_discussion_mcp.wire import encode

T = TypeVar("T")

CHUNK_CHARACTERS = 8_000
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


class Pager:
    """A cursor is signed, so it needs no memory and means nothing to any other process or turn."""

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self._key = secrets.token_bytes(16)

    def read(self, turn: Turn, cursor: str | None, limit: int) -> Page:
        page = Page.of(turn, messages=[], next_cursor=None)
        budget = Budget(self.page_bytes)
        budget.spend(page.but(next_cursor=CURSOR_ROOM))
        for message, offset in self._chunk_starts(turn, cursor):
            whole = message.text[offset : offset + CHUNK_CHARACTERS]
            budget.spend(chunk_of(turn, message, "", offset))
            text = budget.prefix(whole) if len(page.messages) < limit else ""
            if not page.messages:
                text = text or whole[0]  # Every page must move on.
            if text:
                budget.spend(text)
                page.messages.append(chunk_of(turn, message, text, offset))
            if text != whole:
                return page.but(next_cursor=self.cursor(turn, message, offset + len(text)))
        return page

    def cursor(self, turn: Turn, message: Message, offset: int) -> str:
        signature = hmac.digest(self._key, encode([turn.thread.id, turn.id, message.id]), "sha256")
        return f"{signature[:8].hex()}.{offset}"

    def _chunk_starts(self, turn: Turn, cursor: str | None) -> Iterator[tuple[Message, int]]:
        messages, start = self._locate(turn, cursor) if cursor else (turn.transcript.messages, 0)
        for message in messages:
            for offset in range(start, len(message.text), CHUNK_CHARACTERS):
                yield message, offset
            start = 0

    def _locate(self, turn: Turn, cursor: str) -> tuple[list[Message], int]:
        """The messages from the cursor on, and the offset in the first."""
        digits = cursor.rpartition(".")[2]
        offset = int(digits) if digits.isdecimal() else -1
        apart = [[message] for message in (turn.transcript.answer, turn.patch_message) if message]
        for messages in [turn.transcript.messages, *apart]:
            for index, message in enumerate(messages):
                if self.cursor(turn, message, offset) == cursor and 0 <= offset < len(message.text):
                    return messages[index:], offset
        raise DiscussionError(
            "INVALID_CURSOR",
            "This cursor is from another server process, discussion or turn, or Codex has "
            "withdrawn its message. Give the turnId that came with it, or read without it.",
        )


def chunk_of(turn: Turn, message: Message, text: str, offset: int = 0) -> Chunk:
    return Chunk(
        id=message.id,
        turn_id=turn.id,
        role=message.role,
        text=text,
        text_offset=offset,
        complete=message.complete,
    )
