"""Finished turns: the recent ones from memory, the rest from Codex's store."""

import copy
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic import ValidationError

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import is_loaded
from codex_discussion_mcp.codex.values import StoredTurn, Thread
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.turn.note import Note
from codex_discussion_mcp.turn.state import Status, Turn
from codex_discussion_mcp.wire import one_line

MAX_BOOKMARKS = 5000


class RecentTurns:
    """Drops its oldest turns to stay within both bounds, but always keeps the newest."""

    def __init__(self, max_turns: int, max_characters: int) -> None:
        self._max_turns = max_turns
        self._max_characters = max_characters
        self._sizes: dict[Turn, int] = {}

    def add(self, turn: Turn) -> None:
        self._sizes[turn] = turn.transcript.size
        while len(self._sizes) > 1 and (
            len(self._sizes) > self._max_turns or sum(self._sizes.values()) > self._max_characters
        ):
            del self._sizes[next(iter(self._sizes))]

    def of(self, thread_id: str) -> dict[str, Turn]:
        return {turn.id: turn for turn in self._sizes if turn.thread.id == thread_id}


class History:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bookmarks: dict[str, str | None] = {}  # By the id of a turn.
        self._stored = RecentTurns(max_turns=64, max_characters=4_000_000)
        # Codex does not store a half message, so these are the only copies. They stay far longer.
        self._cut_short = RecentTurns(max_turns=1000, max_characters=16_000_000)

    def remember(self, turn: Turn) -> None:
        (self._stored if turn.status == "completed" else self._cut_short).add(turn)

    def recall(self, thread_id: str) -> dict[str, Turn]:
        return self._stored.of(thread_id) | self._cut_short.of(thread_id)

    def is_behind(self, thread_id: str, latest: StoredTurn | None) -> bool:
        """Whether the store lacks a turn that we saw, or its own latest turn's end."""
        if latest and not latest.record.has_end:
            return True
        return max(self.recall(thread_id), default="") > (latest.record.id if latest else "")

    async def find(self, thread_id: str, turn_id: str | None) -> Turn:
        """The store is asked even for a turn we hold: another process may have gone on since."""
        try:
            return await self._pool.query(lambda codex: self._load(codex, thread_id, turn_id))
        except DiscussionError as error:
            known = self.recall(thread_id)
            if not (turn := known.get(turn_id or max(known, default=""))):
                raise
            if not turn_id:
                turn = copy.copy(turn)
                doubt = f"There may be a later turn: Codex's store could not be read. {error}"
                turn.warnings = [*turn.warnings, one_line(doubt, 400)]
            return turn

    async def last_round(self, codex: Codex, thread: Thread) -> Round | None:
        known = self.recall(thread.id)
        async for stored in codex.turns(thread.id, page_size=20):
            turn = known.get(stored.record.id) or await read_turn(codex, thread, stored)
            if turn.round:
                return turn.round
        return None

    async def from_start(
        self, codex: Codex, thread: Thread, first_id: str | None, live: Turn | None
    ) -> AsyncIterator[Turn]:
        """Oldest first, from the named turn on. Reading on costs the same however far in it is."""
        known = self.recall(thread.id) | ({live.id: live} if live else {})
        at = self._bookmarks.get(first_id or "")
        async for stored in codex.turns(thread.id, page_size=20, oldest_first=True, at=at):
            if first_id in (None, stored.record.id):
                first_id = None
                self._bookmarks[stored.record.id] = stored.bookmark
                if len(self._bookmarks) > MAX_BOOKMARKS:
                    del self._bookmarks[next(iter(self._bookmarks))]
                yield known.get(stored.record.id) or await read_turn(codex, thread, stored)

    async def status(self, codex: Codex, thread: Thread) -> Status | None:
        """Of the latest turn."""
        with suppress(DiscussionError):  # A thread whose file is gone still has its entry.
            stored = await find_stored(codex, thread.id, None)
            if known := self.recall(thread.id).get(stored.record.id):
                return known.status
            if stored.record.has_end:
                return stored.record.status
            return "inProgress" if is_loaded(codex.home, thread.id) else "connectionLost"
        return None

    async def _load(self, codex: Codex, thread_id: str, turn_id: str | None) -> Turn:
        thread = await codex.thread(thread_id)
        known = self.recall(thread_id)
        was_loaded = is_loaded(codex.home, thread.id)  # Its holder may end the turn, and leave.
        stored = await find_stored(codex, thread_id, turn_id)
        # Ids rise with time. Ours is the newer if its child died before storing it.
        turn = known.get(turn_id or max([stored.record.id, *known]))
        if turn is None:
            turn = await read_turn(codex, thread, stored, was_loaded)
            if turn.status not in ("inProgress", "connectionLost"):
                self._stored.add(turn)
        turn.thread = thread
        return turn


async def read_turn(
    codex: Codex, thread: Thread, stored: StoredTurn, was_loaded: bool = False
) -> Turn:
    turn = Turn.stored(thread, stored.record, await codex.items(thread.id, stored))
    note = None
    if turn.round or turn.transcript.of_kind("command") or turn.transcript.of_kind("note"):
        with suppress(ValidationError):  # It has none, or one that a later release wrote.
            note = Note.model_validate(await codex.note(thread.id, turn.id))
    # A review's note comes last, after its proofs.
    is_open = not stored.record.has_end or (turn.round and not note)
    if is_open and (was_loaded or is_loaded(codex.home, thread.id)):
        turn.is_elsewhere = (await find_stored(codex, thread.id, None)).record.id == turn.id
    if turn.is_elsewhere:
        turn.activity = ("thinking", "Running in another process")
        turn.began_at -= time.time() - (stored.record.started_at or time.time())
    else:
        turn.close_with(note or Note())
    return turn


async def find_stored(codex: Codex, thread_id: str, turn_id: str | None) -> StoredTurn:
    """The named turn, or else the latest."""
    async for stored in codex.turns(thread_id, page_size=100 if turn_id else 3):
        if turn_id in (None, stored.record.id):
            return stored
    raise DiscussionError(
        "TURN_NOT_FOUND",
        f"This discussion has no turn {turn_id!r}. Read it without turnId to get the latest."
        if turn_id
        else "This discussion has no turns yet. Reply to begin one.",
    )
