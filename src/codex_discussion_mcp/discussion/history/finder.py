"""Finds turns, whichever process ran them: Codex's store has the text, and ours the rest."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import is_loaded
from codex_discussion_mcp.codex.values import StoredTurn, Thread
from codex_discussion_mcp.discussion.history.recorder import TurnRecorder
from codex_discussion_mcp.discussion.history.rows import (
    DETAIL_ROWS,
    ConclusionRow,
    PolicyRow,
    PositionRow,
    ReadingsRow,
    TurnRow,
    rows_of,
    turn_of,
)
from codex_discussion_mcp.discussion.history.thread_import import (
    import_position,
    import_turn,
    thread_that_ran,
)
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.endings import finish_after_crash
from codex_discussion_mcp.discussion.turn.state import UNRECORDED, Status, Turn
from codex_discussion_mcp.store.claims import Claims
from codex_discussion_mcp.store.database import Database, StoreError
from codex_discussion_mcp.store.queries import JudgesTurn, Overview, Store
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.ids import first_id_at
from codex_discussion_mcp.util.wire import one_line

R = TypeVar("R", bound=Row)

MAX_BOOKMARKS = 5000
MAX_CACHED_TURNS = 64
MAX_CACHED_CHARACTERS = 4_000_000
_OUTDATED = "This conclusion is outdated: the discussion went on after it. Conclude it again."


class HandlersHistory(Protocol):
    """Reads back what the handlers from above this package store with their turns."""

    @property
    def row_kinds(self) -> Sequence[type[Row]]: ...

    def finish_after_crash(self, turn: Turn) -> None:
        """Completes the result of a turn whose server died before the end was stored."""

    async def import_turn(self, codex: Codex, turn: Turn) -> None:
        """Reads what Codex's thread still tells of a turn that has no rows."""


class History:
    """Reads any turn, and records ours. Where the store cannot be used, it does without."""

    def __init__(self, pool: Pool, tasks: asyncio.TaskGroup, handlers: HandlersHistory) -> None:
        self._handlers = handlers
        self._pool = pool
        self._tasks = tasks
        self._store = Store(Database(pool.codex_home))
        self._claims = Claims(pool.codex_home)
        self._running: dict[str, tuple[TurnRecorder, asyncio.Task[None]]] = {}
        self._ended: dict[str, tuple[Turn, int]] = {}  # Each is there with its size.
        self._bookmarks: dict[str, str | None] = {}  # By the id of a turn.

    # The turns of this process

    async def begin(self, turn: Turn) -> None:
        recorder = TurnRecorder(self._store, self._claims, turn)
        self._running[turn.id] = recorder, self._tasks.create_task(recorder.run())
        self._claims.claim(turn.id)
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
            self._claims.release(turn.id)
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
        with suppress(StoreError):
            recorded = await self._recorded(turn.thread, turn.id)
            if recorded and self._claims.is_claimed(turn.id):
                return recorded[1]
        return await self.find(turn.thread.id, turn.id)

    async def turns_begun_since(self, unix_time: float) -> dict[str, str]:
        """The thread of each turn of any process, by the turn's id. Raises StoreError."""
        return await self._store.turns_from(first_id_at(unix_time))

    async def running_turns(self) -> dict[str, str]:
        """The thread of each running turn of any process, by the turn's id. Raises StoreError."""
        unfinished = await self._store.unfinished_turns()
        return {turn: unfinished[turn] for turn in unfinished if self._claims.is_claimed(turn)}

    async def newest_first(self, codex: Codex, thread: Thread) -> AsyncIterator[Turn]:
        """Every turn, with those that only the store has, because Codex could not store them."""
        ours = await self._our_ids(thread.id)
        async for stored in codex.turns(thread.id, page_size=20):
            while ours and ours[-1] >= stored.turn.id:
                turn_id = ours.pop()
                if turn_id != stored.turn.id:
                    yield await self._load(codex, thread, turn_id, None)
            yield await self._load(codex, thread, stored.turn.id, stored)

    async def oldest_first(
        self, codex: Codex, thread: Thread, first_id: str | None = None
    ) -> AsyncIterator[Turn]:
        """Every stored turn from the named one. Reading on costs the same however far in it is."""
        at = self._bookmarks.get(first_id or "")
        async for stored in codex.turns(thread.id, page_size=20, oldest_first=True, at=at):
            if first_id in (None, stored.turn.id):
                first_id = None
                self._bookmarks[stored.turn.id] = stored.bookmark
                if len(self._bookmarks) > MAX_BOOKMARKS:
                    del self._bookmarks[next(iter(self._bookmarks))]
                yield await self._load(codex, thread, stored.turn.id, stored)

    async def inheritance(self, codex: Codex, thread_id: str) -> Details:
        """What a turn takes over from the latest one that we ran.

        The turns come from Codex, since a fork has those of its source too.
        """
        async for stored in codex.turns(thread_id, page_size=3):
            with suppress(StoreError):
                row = await self._store.row(TurnRow, stored.turn.id)
                if row and not row.is_imported:
                    pinned = await self._store.row(PolicyRow, row.turn)
                    details = Details(folders=row.folders, head=row.head, is_fast=row.is_fast)
                    return replace(details, pinned=pinned.policy if pinned else None)
            cached, _ = self._ended.get(stored.turn.id, (None, 0))
            if cached and (cached.details.pinned or cached.details.folders):
                return cached.details  # The store cannot be used, and we ran this turn.
        return Details()

    async def readings(self, turn_id: str) -> dict[str, str]:
        """The files that Codex had read by the end of a turn."""
        with suppress(StoreError):
            row = await self._store.row(ReadingsRow, turn_id)
            return row.files if row else {}
        return {}

    async def overview(self, kind: type[R], thread_id: str) -> Overview[R]:
        with suppress(StoreError):
            return await self._store.overview(kind, thread_id)
        return Overview()

    async def conclusions_of(self, thread_id: str) -> list[JudgesTurn]:
        """The conclusions about a thread, newest first."""
        with suppress(StoreError):
            return await self._store.conclusions_of(thread_id)
        return []

    async def latest_judge(self, thread_id: str) -> JudgesTurn | None:
        return next(iter(await self.conclusions_of(thread_id)), None)

    async def conclusion_after(self, thread_id: str, turn_id: str) -> Conclusion | None:
        """The latest conclusion, if it is later than this turn. Ids rise with time."""
        judge = await self.latest_judge(thread_id)
        if not judge or judge.turn_id < turn_id:
            return None
        with suppress(StoreError):
            row = await self._store.row(ConclusionRow, judge.turn_id)
            return row.conclusion if row else None
        return None

    async def warn_if_outdated(self, turn: Turn) -> None:
        """Adds a warning to a judge's turn, if the judged discussion has gone on since."""
        if turn.details.judged_id:
            for judge in await self.conclusions_of(turn.details.judged_id):
                if judge.turn_id == turn.id and judge.is_outdated:
                    turn.warn(_OUTDATED)

    async def is_judge(self, codex: Codex, thread: Thread) -> bool:
        with suppress(StoreError):
            if await self._store.turn_ids(thread.id):
                return await self._store.is_judge(thread.id)
        first = await anext(self.oldest_first(codex, thread), None)
        return bool(first and first.details.is_judge)

    async def forget_rows(self, kind: type[Row], thread_id: str, before: str | None = None) -> None:
        """Removes a thread's rows of one kind: all, or those before the turn with this id."""
        with suppress(StoreError):
            await self._store.remove_rows_before(kind, thread_id, before or "~")  # After any id.

    async def status(self, codex: Codex, thread: Thread) -> Status | None:
        """The status of the thread's latest turn."""
        with suppress(DiscussionError):  # A thread whose file is gone still has its entry.
            turn_id, stored = await self._locate(codex, thread.id, None)
            with suppress(StoreError):  # This spares reading the turn's text.
                row = await self._store.row(TurnRow, turn_id)
                if row and row.final_status:
                    return row.final_status
            return (await self._load(codex, thread, turn_id, stored)).status
        return None

    async def is_behind(self, thread_id: str, latest: StoredTurn | None) -> bool:
        """Whether Codex's store lacks a turn that we saw, or its own latest turn's end."""
        if latest and not latest.turn.has_end:
            return True
        ours = await self._our_ids(thread_id)
        return bool(ours) and (not latest or ours[-1] > latest.turn.id)

    async def forget_deleted(self) -> None:
        """Removes the records of threads that Codex has deleted. A missing file is only a hint."""

        async def check(codex: Codex, thread_id: str) -> None:
            try:
                await self._store.move_thread(thread_id, (await codex.thread(thread_id)).path)
            except DiscussionError as error:
                if error.code == "DISCUSSION_NOT_FOUND":
                    await self._store.remove_thread(thread_id)

        with suppress(StoreError, DiscussionError):
            for thread_id in await self._store.threads_without_file():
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
        if ours and ours[-1] > stored.turn.id:
            return ours[-1], None
        return stored.turn.id, stored

    async def _our_ids(self, thread_id: str) -> list[str]:
        ids = set(self.known(thread_id))
        with suppress(StoreError):
            ids.update(await self._store.turn_ids(thread_id))
        return sorted(ids)

    async def _load(
        self, codex: Codex, thread: Thread, turn_id: str, stored: StoredTurn | None
    ) -> Turn:
        known = self.known(thread.id).get(turn_id)
        if known:
            return known
        # Asked before and after the reading: its server may begin or finish meanwhile.
        was_claimed, warning = self._claims.is_claimed(turn_id), None
        try:
            recorded = await self._recorded(thread, turn_id)
        except StoreError as error:
            recorded, warning = None, str(error)
        is_claimed = was_claimed or self._claims.is_claimed(turn_id)

        if recorded and recorded[0].is_final:
            row, turn = recorded
            if stored and not row.has_messages:
                turn.transcript = (await _read(codex, thread, stored)).transcript
            if row.needs_import:
                await self._finish_migration(row, turn)
            self._cache(turn)
        elif recorded and is_claimed:
            return recorded[1]
        elif recorded:
            turn = recorded[1]
            if stored:
                _take_ending_from(await _read(codex, thread, stored), turn)
            finish_after_crash(turn)
            self._handlers.finish_after_crash(turn)
            turn.settle(turn.outcome or turn.codex_end or UNRECORDED)
        else:
            turn = await _read(codex, thread, stored) if stored else Turn(thread, turn_id, None)
            turn.warn(warning)
            if is_claimed or await _runs_unrecorded(codex, turn):
                turn.progress.activity = ("thinking", "Running in another process")
                return turn
            await self._import(codex, turn, may_store=bool(stored and not warning))
        turn.close()
        return turn

    async def _import(self, codex: Codex, turn: Turn, *, may_store: bool) -> None:
        """Completes a turn that has no rows, and stores it, so that this happens only once."""
        ran_in = await thread_that_ran(codex, turn.thread, turn.id)
        await import_turn(turn, ran_in)
        await self._handlers.import_turn(codex, turn)
        has_end = bool(turn.outcome or turn.codex_end)
        turn.settle(turn.outcome or turn.codex_end or UNRECORDED)
        if may_store and has_end:
            row, others = rows_of(turn, is_final=True)
            file = bytes(ran_in.path) if ran_in.path else None
            row = replace(row, thread=ran_in.id, thread_file=file, is_imported=True)
            with suppress(StoreError):
                await self._store.replace(row, others, is_import=True)

    async def _finish_migration(self, row: TurnRow, turn: Turn) -> None:
        import_position(turn)
        changed: list[Row] = [replace(row, needs_import=False)]
        if turn.details.position is not None:
            changed.append(PositionRow(turn.id, turn.details.position))
        with suppress(StoreError):
            await self._store.update(changed, [])

    async def _recorded(self, thread: Thread, turn_id: str) -> tuple[TurnRow, Turn] | None:
        kinds: list[type[Row]] = [TurnRow, *DETAIL_ROWS, *self._handlers.row_kinds]
        match await self._store.all_rows(kinds, turn_id):
            case [TurnRow() as row, *others]:
                return row, turn_of(thread, row, others)
        return None

    def _cache(self, turn: Turn) -> None:
        """Drops the oldest turns to stay within both bounds, but always keeps the newest."""
        ended = self._ended
        ended[turn.id] = turn, _size_of(turn)
        while len(ended) > 1 and (
            len(ended) > MAX_CACHED_TURNS
            or sum(size for _, size in ended.values()) > MAX_CACHED_CHARACTERS
        ):
            del ended[next(iter(ended))]


def _size_of(turn: Turn) -> int:
    details = turn.details
    size = turn.transcript.size + len(details.patch or "") + len(details.position or "")
    return size + sum(row.size for row in details.handlers_rows.values())


def _take_ending_from(stored: Turn, recorded: Turn) -> None:
    """Codex may have ended the turn after its server last recorded it."""
    if stored.codex_end and stored.codex_end.status != "interrupted":
        recorded.transcript, recorded.codex_end = stored.transcript, stored.codex_end


async def _runs_unrecorded(codex: Codex, turn: Turn) -> bool:
    """Whether a process that keeps no record, such as Codex itself, is running it."""
    if turn.codex_end:
        return False
    was_loaded = is_loaded(codex.home, turn.thread.id)
    latest = (await find_stored(codex, turn.thread.id, None)).turn
    # With an end by now, the next look finds it ended.
    return latest.id == turn.id and (was_loaded or latest.has_end)


async def _read(codex: Codex, thread: Thread, stored: StoredTurn) -> Turn:
    return Turn.stored(thread, stored.turn, await codex.items(thread.id, stored))


async def find_stored(codex: Codex, thread_id: str, turn_id: str | None) -> StoredTurn:
    """The named turn in Codex's store, or else the latest."""
    async for stored in codex.turns(thread_id, page_size=100 if turn_id else 3):
        if turn_id in (None, stored.turn.id):
            return stored
    raise DiscussionError(
        "TURN_NOT_FOUND",
        f"This discussion has no turn {turn_id!r}. Read it without turnId to get the latest."
        if turn_id
        else "This discussion has no turns yet. Reply to begin one.",
    )
