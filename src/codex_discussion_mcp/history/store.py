"""Finds turns, whichever process ran them: Codex's store has the text, and our record the rest."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.values import parse_json
from codex_discussion_mcp.base.wire import one_line
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import is_loaded
from codex_discussion_mcp.codex.values import StoredTurn, Thread
from codex_discussion_mcp.history.record import Record, RecordError
from codex_discussion_mcp.history.saved import HEADER, Header, TurnRecorder, fact_row, facts_in
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.turn.facts import Fact
from codex_discussion_mcp.turn.state import UNRECORDED, Status, Turn

T = TypeVar("T")

MAX_BOOKMARKS = 5000
MAX_CACHED_TURNS = 64
MAX_CACHED_CHARACTERS = 4_000_000

Restore = Callable[[Codex, Turn], Awaitable[None]]
"""Lets a turn's owner complete one whose record is unfinished or missing. It may set `outcome`."""


class History:
    """Reads any turn, and records ours. A turn with a damaged fact of `kinds` has no record."""

    def __init__(
        self, pool: Pool, tasks: asyncio.TaskGroup, restore: Restore, kinds: Sequence[Fact[Any]]
    ) -> None:
        self._kinds = kinds
        self._pool = pool
        self._tasks = tasks
        self._restore = restore
        self._record = Record(pool.codex_home)
        self._running: dict[str, tuple[TurnRecorder, asyncio.Task[None]]] = {}
        self._ended: dict[str, tuple[Turn, int]] = {}  # With their sizes. These never change.
        self._bookmarks: dict[str, str | None] = {}  # By the id of a turn.

    # The turns of this process

    async def begin(self, turn: Turn) -> None:
        recorder = TurnRecorder(self._record, turn)
        self._running[turn.id] = recorder, self._tasks.create_task(recorder.run())
        self._record.claim(turn.id)
        await recorder.save()

    async def save(self, turn: Turn) -> None:
        """Returns once what a running turn has by now would outlive a crash."""
        await self._running[turn.id][0].save()

    async def close(self, turn: Turn) -> None:
        """Records a settled turn, and only then shows callers that it has ended."""
        recorder, task = self._running[turn.id]
        task.cancel()
        try:
            await recorder.save(is_final=True)
        finally:
            del self._running[turn.id]
            self._record.release(turn.id)
            self._cache(turn)
            turn.close()

    def known(self, thread_id: str) -> dict[str, Turn]:
        """The thread's turns that are in memory."""
        running = (recorder.turn for recorder, _ in self._running.values())
        turns = (*(turn for turn, _ in self._ended.values()), *running)
        return {turn.id: turn for turn in turns if turn.thread.id == thread_id}

    def is_elsewhere(self, turn: Turn) -> bool:
        """Whether another process runs it. No event then updates it, so use `refresh`."""
        return turn.is_running and turn.id not in self._running

    # Any turn

    async def find(self, thread_id: str, turn_id: str | None) -> Turn:
        """The named turn, or else the latest, which another process may have run."""
        if turn_id in self._running and (live := self.known(thread_id).get(turn_id or "")):
            return live
        try:
            return await self._pool.query(lambda codex: self._find(codex, thread_id, turn_id))
        except DiscussionError as error:
            known = self.known(thread_id)
            turn = known.get(turn_id or max(known, default=""))
            if not turn:
                raise
            if not turn_id:
                turn = copy.copy(turn)
                doubt = f"There may be a later turn: Codex's store could not be read. {error}"
                turn.warnings = [*turn.warnings, one_line(doubt, 400)]
            return turn

    async def refresh(self, turn: Turn) -> Turn:
        """A turn of another process, as it is now. While it runs, this needs no Codex."""
        with suppress(RecordError):
            recorded = await self._recorded(turn.thread, turn.id)
            if recorded and self._record.is_claimed(turn.id):
                return recorded[1]
        return await self.find(turn.thread.id, turn.id)

    async def newest_first(self, codex: Codex, thread: Thread) -> AsyncIterator[Turn]:
        """Every turn, with those that only the record has, because Codex could not store them."""
        ours = await self._our_ids(thread.id)
        async for stored in codex.turns(thread.id, page_size=20):
            while ours and ours[-1] >= stored.record.id:
                turn_id = ours.pop()
                if turn_id != stored.record.id:
                    yield await self._load(codex, thread, turn_id, None)
            yield await self._load(codex, thread, stored.record.id, stored)

    async def oldest_first(
        self, codex: Codex, thread: Thread, first_id: str | None = None
    ) -> AsyncIterator[Turn]:
        """Every stored turn from the named one. Reading on costs the same however far in it is."""
        at = self._bookmarks.get(first_id or "")
        async for stored in codex.turns(thread.id, page_size=20, oldest_first=True, at=at):
            if first_id in (None, stored.record.id):
                first_id = None
                self._bookmarks[stored.record.id] = stored.bookmark
                if len(self._bookmarks) > MAX_BOOKMARKS:
                    del self._bookmarks[next(iter(self._bookmarks))]
                yield await self._load(codex, thread, stored.record.id, stored)

    async def with_fact(self, fact: Fact[Any]) -> list[tuple[str, str]]:
        """The thread and id of each recorded turn that has this fact, newest first."""
        with suppress(RecordError):
            return await self._record.turns_with(fact_row(fact.name))
        return []

    async def latest_fact(self, codex: Codex, thread_id: str, fact: Fact[T]) -> T | None:
        """A fact of the thread's latest turn that we ran. A fork has its source's turns."""
        async for stored in codex.turns(thread_id, page_size=3):
            turn_id = stored.record.id
            if turn_id in self._ended:
                return self._ended[turn_id][0].facts.get(fact)
            with suppress(RecordError, ValueError):
                if await self._record.read(turn_id, only=HEADER):
                    return facts_in(await self._record.read(turn_id, fact_row(fact.name))).get(fact)
        return None

    async def recorded_fact(self, thread_id: str, fact: Fact[T]) -> tuple[T | None, Status | None]:
        """The thread's latest value of a fact, and how that turn ended. It asks no Codex."""
        with suppress(RecordError, ValueError, KeyError):
            turn_id = await self._record.latest_with(thread_id, fact_row(fact.name))
            if turn_id:
                rows = await self._record.read(turn_id, only=HEADER)
                header = parse_json(Header, rows[HEADER])
                value = facts_in(await self._record.read(turn_id, fact_row(fact.name))).get(fact)
                return value, header.outcome.status if header.is_final and header.outcome else None
        return None, None

    async def forget_before(self, turn: Turn, fact: Fact[Any]) -> None:
        """Removes a large fact from the record of the thread's earlier turns."""
        with suppress(RecordError):
            await self._record.remove_before(turn.thread.id, turn.id, fact_row(fact.name))

    async def status(self, codex: Codex, thread: Thread) -> Status | None:
        """The status of the thread's latest turn."""
        with suppress(DiscussionError):  # A thread whose file is gone still has its entry.
            turn_id, stored = await self._locate(codex, thread.id, None)
            with suppress(RecordError, KeyError, ValidationError):  # Spares reading its text.
                rows = await self._record.read(turn_id, only=HEADER)
                header = parse_json(Header, rows[HEADER])
                if header.is_final and header.outcome:
                    return header.outcome.status
            return (await self._load(codex, thread, turn_id, stored)).status
        return None

    async def is_behind(self, thread_id: str, latest: StoredTurn | None) -> bool:
        """Whether Codex's store lacks a turn that we saw, or its own latest turn's end."""
        if latest and not latest.record.has_end:
            return True
        return max(await self._our_ids(thread_id), default="") > (
            latest.record.id if latest else ""
        )

    async def forget_deleted(self) -> None:
        """Removes the records of threads that Codex has deleted. A missing file is only a hint."""

        async def check(codex: Codex, thread_id: str) -> None:
            try:
                await self._record.move_thread(thread_id, (await codex.thread(thread_id)).path)
            except DiscussionError as error:
                if error.code == "DISCUSSION_NOT_FOUND":
                    await self._record.remove_thread(thread_id)

        with suppress(RecordError, DiscussionError):
            for thread_id in await self._record.threads_without_file():
                await self._pool.query(partial(check, thread_id=thread_id))

    async def _find(self, codex: Codex, thread_id: str, turn_id: str | None) -> Turn:
        thread = await codex.thread(thread_id)
        turn = await self._load(codex, thread, *await self._locate(codex, thread_id, turn_id))
        if not turn.is_running:
            turn.thread = thread
        return turn

    async def _locate(
        self, codex: Codex, thread_id: str, turn_id: str | None
    ) -> tuple[str, StoredTurn | None]:
        """The id of the named or the latest turn, and Codex's entry for it.

        Ids rise with time. Ours is the newer if its Codex died before storing it.
        """
        ours = [each for each in await self._our_ids(thread_id) if turn_id in (None, each)]
        try:
            stored = await find_stored(codex, thread_id, turn_id)
        except DiscussionError as error:
            if error.code != "TURN_NOT_FOUND" or not ours:
                raise
            return ours[-1], None
        return (
            (ours[-1], None) if ours and ours[-1] > stored.record.id else (stored.record.id, stored)
        )

    async def _our_ids(self, thread_id: str) -> list[str]:
        ids = set(self.known(thread_id))
        with suppress(RecordError):
            ids.update(await self._record.turns_of(thread_id))
        return sorted(ids)

    async def _load(
        self, codex: Codex, thread: Thread, turn_id: str, stored: StoredTurn | None
    ) -> Turn:
        known = self.known(thread.id).get(turn_id)
        if known:
            return known
        # Asked before and after the reading: its server may begin or finish meanwhile.
        was_claimed, warning = self._record.is_claimed(turn_id), None
        try:
            recorded = await self._recorded(thread, turn_id)
        except RecordError as error:
            recorded, warning = None, str(error)
        is_claimed = was_claimed or self._record.is_claimed(turn_id)
        if recorded and recorded[0].is_final:
            header, turn = recorded
            if header.messages is None and stored:
                turn.transcript = (await _read(codex, thread, stored)).transcript
            self._cache(turn)
        elif recorded and is_claimed:
            return recorded[1]
        else:
            turn = await _read(codex, thread, stored) if stored else Turn(thread, turn_id, None)
            turn.warn(warning)
            if recorded:
                turn = _after_crash(recorded[1], turn)
            elif is_claimed or await _runs_unrecorded(codex, turn):
                turn.progress.activity = ("thinking", "Running in another process")
                return turn
            await self._restore(codex, turn)
            turn.settle(turn.outcome or turn.codex_end or UNRECORDED)
        turn.close()
        return turn

    async def _recorded(self, thread: Thread, turn_id: str) -> tuple[Header, Turn] | None:
        rows = await self._record.read(turn_id)
        if HEADER not in rows:
            return None
        try:
            header = parse_json(Header, rows[HEADER])
            turn = header.restored(thread, turn_id, rows)
            turn.facts.check(self._kinds)
        except ValueError:
            raise RecordError("The server's record of this turn is damaged.") from None
        return header, turn

    def _cache(self, turn: Turn) -> None:
        """Drops the oldest turns to stay within both bounds, but always keeps the newest."""
        ended = self._ended
        ended[turn.id] = turn, turn.transcript.size + sum(map(len, turn.facts.texts.values()))
        while len(ended) > 1 and (
            len(ended) > MAX_CACHED_TURNS
            or sum(size for _, size in ended.values()) > MAX_CACHED_CHARACTERS
        ):
            del ended[next(iter(ended))]


def _after_crash(recorded: Turn, stored: Turn) -> Turn:
    """Joins what a server recorded before it died with what Codex stored."""
    if stored.codex_end and stored.codex_end.status != "interrupted":
        recorded.transcript, recorded.codex_end = stored.transcript, stored.codex_end
    return recorded


async def _runs_unrecorded(codex: Codex, turn: Turn) -> bool:
    """Whether a process that keeps no record, such as Codex itself, is running it."""
    if turn.codex_end:
        return False
    was_loaded = is_loaded(codex.home, turn.thread.id)
    latest = (await find_stored(codex, turn.thread.id, None)).record
    # With an end by now, the next look finds it ended.
    return latest.id == turn.id and (was_loaded or latest.has_end)


async def _read(codex: Codex, thread: Thread, stored: StoredTurn) -> Turn:
    return Turn.stored(thread, stored.record, await codex.items(thread.id, stored))


async def find_stored(codex: Codex, thread_id: str, turn_id: str | None) -> StoredTurn:
    """The named turn in Codex's store, or else the latest."""
    async for stored in codex.turns(thread_id, page_size=100 if turn_id else 3):
        if turn_id in (None, stored.record.id):
            return stored
    raise DiscussionError(
        "TURN_NOT_FOUND",
        f"This discussion has no turn {turn_id!r}. Read it without turnId to get the latest."
        if turn_id
        else "This discussion has no turns yet. Reply to begin one.",
    )
