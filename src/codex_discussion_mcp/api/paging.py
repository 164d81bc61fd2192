"""Cuts turns into results of a bounded size."""

import hmac
import itertools
import secrets
from collections.abc import AsyncIterator

from codex_discussion_mcp.api.budget import CURSOR_ROOM, Budget
from codex_discussion_mcp.api.documents import documents, patch_document
from codex_discussion_mcp.api.results import Chunk, Summary, TurnPage
from codex_discussion_mcp.codex.items import Item
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.turn.transcript import Message
from codex_discussion_mcp.wire import encode

CHUNK_CHARACTERS = 8_000


class Pager:
    """Makes pages and their cursors, which are signed: no other process or turn takes them."""

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self._key = secrets.token_bytes(16)

    def read(self, turn: Turn, cursor: str | None, limit: int) -> TurnPage:
        patch = patch_document(turn)
        patch_cursor = self.cursor(turn, patch, 0) if patch else None
        builder = _PageBuilder(turn, self.page_bytes, limit, patch_cursor)
        return builder.page(self._fill(builder, turn, cursor, turn.transcript.messages))

    async def read_all(
        self, latest: Turn, turns: AsyncIterator[Turn], cursor: str | None, limit: int
    ) -> TurnPage:
        """A page of several turns. `turns` begin at the one that `cursor` names."""
        builder, within = (
            _PageBuilder(latest, self.page_bytes, limit),
            cursor and cursor.partition("/")[2],
        )
        async for turn in turns:
            messages = turn.transcript.messages
            if turn.status not in ("completed", "inProgress"):  # The summary is only the latest's.
                ending = Item(f"{turn.id}:end", "note", Summary.of(turn).ending)
                messages.append(Message(ending, complete=True))
            if rest := self._fill(builder, turn, within, messages):
                return builder.page(f"{turn.id}/{rest}")
            within = None
        if within:
            raise _unknown_cursor()
        return builder.page(None)

    def cursor(self, turn: Turn, message: Message, offset: int) -> str:
        signature = hmac.digest(self._key, encode([turn.thread.id, turn.id, message.id]), "sha256")
        return f"{signature[:8].hex()}.{offset}"

    def _fill(
        self, builder: "_PageBuilder", turn: Turn, cursor: str | None, messages: list[Message]
    ) -> str | None:
        """Adds messages to the page. Returns the cursor of what did not fit."""
        messages, start = self._locate(turn, cursor, messages) if cursor else (messages, 0)
        for message in messages:
            for offset in range(start, len(message.text), CHUNK_CHARACTERS):
                if (end := builder.add(turn, message, offset)) is not None:
                    return self.cursor(turn, message, end)
            start = 0
        return None

    def _locate(self, turn: Turn, cursor: str, listed: list[Message]) -> tuple[list[Message], int]:
        """The messages from the cursor on, and the offset in the first."""
        digits = cursor.rpartition(".")[2]
        offset = int(digits) if digits.isdecimal() else -1
        for messages in itertools.chain([listed], ([each] for each in documents(turn))):
            for index, message in enumerate(messages):
                if self.cursor(turn, message, offset) == cursor and 0 <= offset < len(message.text):
                    return messages[index:], offset
        raise _unknown_cursor()


class _PageBuilder:
    """A page while it is being filled."""

    def __init__(
        self, summarised: Turn, page_bytes: int, limit: int, patch_cursor: str | None = None
    ) -> None:
        self._page = TurnPage.of(
            summarised, messages=[], next_cursor=None, patch_cursor=patch_cursor
        )
        self._limit = limit
        self._budget = Budget(page_bytes)
        self._budget.spend(self._page.but(next_cursor=f"{summarised.id}/{CURSOR_ROOM}"))

    def add(self, turn: Turn, message: Message, offset: int) -> int | None:
        """Adds one chunk. If it does not fit whole, gives the offset at which it was cut."""
        chunks, whole = self._page.messages, message.text[offset : offset + CHUNK_CHARACTERS]
        self._budget.spend(chunk_of(turn, message, "", offset))
        text = self._budget.prefix(whole) if len(chunks) < self._limit else ""
        if not chunks:
            text = text or whole[0]  # Every page must move on.
        if text:
            self._budget.spend(text)
            chunks.append(chunk_of(turn, message, text, offset))
        return None if text == whole else offset + len(text)

    def page(self, cursor: str | None) -> TurnPage:
        return self._page.but(next_cursor=cursor)


def _unknown_cursor() -> DiscussionError:
    return DiscussionError(
        "INVALID_CURSOR",
        "This cursor is from another server process, discussion or turn, or Codex has withdrawn "
        "its message. Give the turnId or allTurns that came with it, or read without it.",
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
