"""Finds any turn, whichever process ran it, by joining Codex's store with the server's store.

Codex's store has the messages. The server's store has the rest, such as the outcome, the usage and
the warnings. In this module a "stored" turn is Codex's entry, and a "recorded" turn is one that was
rebuilt from the server's rows. Turn ids sort by time, so comparing two tells which is later.

A process holds a claim, which is a file lock, on each turn that it runs. A turn that has neither a
recorded end nor a claim has lost its server.
"""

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
    """Lets `History` load turns whose handler is in a package that it may not import.

    `review/history.py` implements this for reviews.
    """

    @property
    def row_kinds(self) -> Sequence[type[Row]]:
        """The classes of the rows that the handlers store with their turns."""

    def finish_after_crash(self, turn: Turn) -> None:
        """Complete the result of a turn whose server died before it stored the turn's end."""

    async def import_turn(self, codex: Codex, turn: Turn) -> None:
        """Recover the handler's data from Codex's thread, for a turn that has no rows."""


class History:
    """Records the turns that this process runs, and reads the turns of any process.

    If the server's store cannot be used, the methods fall back on memory and Codex's store, unless
    they say that they raise StoreError.
    """

    def __init__(self, pool: Pool, tasks: asyncio.TaskGroup, handlers: HandlersHistory) -> None:
        self._handlers = handlers
        self._pool = pool
        self._tasks = tasks
        self._store = Store(Database(pool.codex_home))
        self._claims = Claims(pool.codex_home)
        # The key of each of these dictionaries is a turn's id.
        self._running: dict[str, tuple[TurnRecorder, asyncio.Task[None]]] = {}
        self._ended: dict[str, tuple[Turn, int]] = {}  # A cache of turns, with their sizes.
        self._bookmarks: dict[str, str | None] = {}  # Codex's cursor for the page with the turn.

    # The turns of this process

    async def begin(self, turn: Turn) -> None:
        """Claim a new turn for this process, save it, and keep saving it as it changes."""
        recorder = TurnRecorder(self._store, self._claims, turn)
        self._running[turn.id] = recorder, self._tasks.create_task(recorder.run())
        self._claims.claim(turn.id)
        await recorder.save()

    async def save(self, turn: Turn) -> None:
        """Save a running turn at once, so that its current state would survive a crash."""
        recorder, _ = self._running[turn.id]
        await recorder.save()

    async def close(self, turn: Turn) -> None:
        """Save a turn's final state, and only then show callers that the turn has ended."""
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
        """Return the thread's running and cached turns by id, without reading any store."""
        turns = [turn for turn, _ in self._ended.values()]
        turns += [recorder.turn for recorder, _ in self._running.values()]
        return {turn.id: turn for turn in turns if turn.thread.id == thread_id}

    def is_elsewhere(self, turn: Turn) -> bool:
        """Return whether another process is running the turn.

        Such a `Turn` gets no events, so poll it with `refresh`.
        """
        return turn.is_running and turn.id not in self._running

    # Any turn

    async def find(self, thread_id: str, turn_id: str | None) -> Turn:
        """Return the named turn, or else the thread's latest, whichever process ran it.

        If Codex cannot be asked, fall back on the turns in memory.
        """
        if turn_id in self._running:
            running_turn = self.known(thread_id).get(turn_id or "")
            if running_turn:
                return running_turn
        try:
            return await self._pool.query(lambda codex: self._find(codex, thread_id, turn_id))
        except DiscussionError as error:
            known = self.known(thread_id)
            latest_id = max(known, default="")
            turn = known.get(turn_id or latest_id)
            if not turn:
                raise
            if not turn_id:
                turn = copy.copy(turn)  # The warning must not stay on the cached turn.
                warning = f"There may be a later turn: Codex's history could not be read. {error}"
                turn.warnings = [*turn.warnings, one_line(warning, 400)]
            return turn

    async def refresh(self, turn: Turn) -> Turn:
        """Return the current state of a turn that another process was running.

        As long as that process runs and records the turn, only the server's store is read.
        """
        with suppress(StoreError):
            _, recorded = await self._read_recorded(turn.thread, turn.id)
            if recorded and self._claims.is_claimed(turn.id):
                return recorded
        return await self.find(turn.thread.id, turn.id)

    async def turns_begun_since(self, unix_time: float) -> dict[str, str]:
        """Return the thread id of each turn that any process began since `unix_time`, by turn id.

        Raise StoreError if the server's store cannot be read.
        """
        return await self._store.turns_from(first_id_at(unix_time))

    async def running_turns(self) -> dict[str, str]:
        """Return the thread id of each turn that any process is running, by turn id.

        Raise StoreError if the server's store cannot be read.
        """
        unfinished = await self._store.unfinished_turns()
        return {
            turn_id: thread_id
            for turn_id, thread_id in unfinished.items()
            if self._claims.is_claimed(turn_id)
        }

    async def newest_first(self, codex: Codex, thread: Thread) -> AsyncIterator[Turn]:
        """Yield a thread's turns, including recorded ones that Codex failed to store."""
        recorded_ids = await self._recorded_ids(thread.id)
        async for stored in codex.turns(thread.id, page_size=20):
            while recorded_ids and recorded_ids[-1] >= stored.turn.id:
                turn_id = recorded_ids.pop()
                if turn_id != stored.turn.id:
                    yield await self._load(codex, thread, turn_id, None)
            yield await self._load(codex, thread, stored.turn.id, stored)

    async def oldest_first(
        self, codex: Codex, thread: Thread, first_id: str | None = None
    ) -> AsyncIterator[Turn]:
        """Yield the turns in Codex's store, starting at the turn `first_id` if it is given.

        Codex's cursor is remembered for each turn, so that a later call can start there without
        paging through all earlier turns.
        """
        bookmark = self._bookmarks.get(first_id or "")
        has_reached_first = first_id is None
        async for stored in codex.turns(thread.id, page_size=20, oldest_first=True, at=bookmark):
            if stored.turn.id == first_id:
                has_reached_first = True
            if not has_reached_first:
                continue
            self._bookmarks[stored.turn.id] = stored.bookmark
            if len(self._bookmarks) > MAX_BOOKMARKS:
                oldest_id = next(iter(self._bookmarks))
                del self._bookmarks[oldest_id]
            yield await self._load(codex, thread, stored.turn.id, stored)

    async def inheritance(self, codex: Codex, thread_id: str) -> Details:
        """Return the details that a new turn inherits from the last turn that a server recorded.

        These are `folders`, `head`, `is_fast` and `pinned`. The list of turns comes from Codex,
        because for a fork it includes the turns of the source thread.
        """
        async for stored in codex.turns(thread_id, page_size=3):
            with suppress(StoreError):
                row = await self._store.row(TurnRow, stored.turn.id)
                if row and not row.is_imported:
                    policy_row = await self._store.row(PolicyRow, row.turn)
                    details = Details(folders=row.folders, head=row.head, is_fast=row.is_fast)
                    if policy_row:
                        details.pinned = policy_row.policy
                    return details
            # If the store cannot be used, a turn that this process ran may still be cached.
            cached, _ = self._ended.get(stored.turn.id, (None, 0))
            if cached and (cached.details.pinned or cached.details.folders):
                return cached.details
        return Details()

    async def what_codex_saw(self, turn_id: str, inherited: Details) -> Details:
        """Return `inherited` with the given turn's HEAD commit and its record of files read.

        A fork may end before its source's latest turn, from which the other details come.
        """
        with suppress(StoreError):
            turn_row = await self._store.row(TurnRow, turn_id)
            readings_row = await self._store.row(ReadingsRow, turn_id)
            if turn_row and turn_row.head:
                inherited = replace(inherited, head=turn_row.head)
            if readings_row:
                inherited = replace(inherited, readings=readings_row.files)
        return inherited

    async def overview(self, kind: type[R], thread_id: str) -> Overview[R]:
        """Return what a listing shows of a thread, with its latest row of the given kind."""
        with suppress(StoreError):
            return await self._store.overview(kind, thread_id)
        return Overview()

    async def conclusions_of(self, thread_id: str) -> list[JudgesTurn]:
        """Return the turns in which a judge concluded this thread, newest first."""
        with suppress(StoreError):
            return await self._store.conclusions_of(thread_id)
        return []

    async def latest_judge(self, thread_id: str) -> JudgesTurn | None:
        """Return the latest turn in which a judge concluded this thread, if there is one."""
        judges = await self.conclusions_of(thread_id)
        return judges[0] if judges else None

    async def conclusion_after(self, thread_id: str, turn_id: str) -> Conclusion | None:
        """Return the latest conclusion about a thread, if it was reached after the given turn."""
        judge = await self.latest_judge(thread_id)
        if not judge or judge.turn_id < turn_id:
            return None
        with suppress(StoreError):
            row = await self._store.row(ConclusionRow, judge.turn_id)
            return row.conclusion if row else None
        return None

    async def warn_if_outdated(self, turn: Turn) -> None:
        """Add a warning to a judge's turn if the judged discussion has gone on since."""
        if turn.details.judged_id:
            for judge in await self.conclusions_of(turn.details.judged_id):
                if judge.turn_id == turn.id and judge.is_outdated:
                    turn.warn(_OUTDATED)

    async def is_judge(self, codex: Codex, thread: Thread) -> bool:
        """Return whether the thread was started to judge another discussion."""
        with suppress(StoreError):
            if await self._store.turn_ids(thread.id):
                return await self._store.is_judge(thread.id)
        first = await anext(self.oldest_first(codex, thread), None)
        return bool(first and first.details.is_judge)

    async def forget_rows(self, kind: type[Row], thread_id: str, before: str | None = None) -> None:
        """Remove a thread's rows of one kind: all, or those of the turns earlier than `before`."""
        end_id = before or "~"  # "~" sorts after every id.
        with suppress(StoreError):
            await self._store.remove_rows_before(kind, thread_id, end_id)

    async def status(self, codex: Codex, thread: Thread) -> Status | None:
        """Return the status of the thread's latest turn, or None if no turn can be read."""
        with suppress(DiscussionError):  # Codex still lists a thread whose file is gone.
            turn_id, stored = await self._locate(codex, thread.id, None)
            with suppress(StoreError):  # Try the row first, to avoid reading the messages.
                row = await self._store.row(TurnRow, turn_id)
                if row and row.final_status:
                    return row.final_status
            turn = await self._load(codex, thread, turn_id, stored)
            return turn.status
        return None

    async def is_behind(self, thread_id: str, latest: StoredTurn | None) -> bool:
        """Return whether Codex's store lacks the thread's last turn, or that turn's end.

        `latest` is the last turn that Codex's store has.
        """
        if latest and not latest.turn.has_end:
            return True
        recorded_ids = await self._recorded_ids(thread_id)
        if not recorded_ids:
            return False
        return not latest or recorded_ids[-1] > latest.turn.id

    async def forget_deleted(self) -> None:
        """Remove the rows of threads that Codex has deleted.

        A thread's file may be missing because it has moved, so Codex is asked about each such
        thread. If the thread still exists, its new path is stored.
        """

        async def check(codex: Codex, thread_id: str) -> None:
            try:
                thread = await codex.thread(thread_id)
                await self._store.move_thread(thread_id, thread.path)
            except DiscussionError as error:
                if error.code == "DISCUSSION_NOT_FOUND":
                    await self._store.remove_thread(thread_id)

        with suppress(StoreError, DiscussionError):
            for thread_id in await self._store.threads_without_file():
                await self._pool.query(partial(check, thread_id=thread_id))

    async def _find(self, codex: Codex, thread_id: str, turn_id: str | None) -> Turn:
        thread = await codex.thread(thread_id)
        turn_id, stored = await self._locate(codex, thread_id, turn_id)
        turn = await self._load(codex, thread, turn_id, stored)
        if not turn.is_running:
            turn.thread = thread  # A cached turn's copy of the thread may be out of date.
        return turn

    async def _locate(
        self, codex: Codex, thread_id: str, turn_id: str | None
    ) -> tuple[str, StoredTurn | None]:
        """Return the id of the named or the latest turn, and Codex's entry for it.

        The entry is None if only the server recorded the turn, as when Codex died before it could
        store the turn.
        """
        recorded_ids = await self._recorded_ids(thread_id)
        if turn_id is not None:
            recorded_ids = [turn_id] if turn_id in recorded_ids else []
        try:
            stored = await find_stored(codex, thread_id, turn_id)
        except DiscussionError as error:
            if error.code != "TURN_NOT_FOUND" or not recorded_ids:
                raise
            return recorded_ids[-1], None
        if recorded_ids and recorded_ids[-1] > stored.turn.id:
            return recorded_ids[-1], None
        return stored.turn.id, stored

    async def _recorded_ids(self, thread_id: str) -> list[str]:
        """Return the ids of the thread's turns in memory or in the server's store, oldest first."""
        ids = set(self.known(thread_id))
        with suppress(StoreError):
            ids.update(await self._store.turn_ids(thread_id))
        return sorted(ids)

    async def _load(
        self, codex: Codex, thread: Thread, turn_id: str, stored: StoredTurn | None
    ) -> Turn:
        """Return a turn from memory, or else build it from whichever of the two stores has it."""
        known = self.known(thread.id).get(turn_id)
        if known:
            return known

        # Check the claim both before and after reading the rows, because another server may begin
        # or finish the turn meanwhile. With one check, the turn could seem to have crashed.
        was_claimed = self._claims.is_claimed(turn_id)
        row = None
        turn = None
        store_warning = None
        try:
            row, turn = await self._read_recorded(thread, turn_id)
        except StoreError as error:
            store_warning = str(error)
        is_claimed = was_claimed or self._claims.is_claimed(turn_id)

        if turn and row and row.is_final:
            # The turn's end was recorded.
            if stored and not row.has_messages:
                stored_turn = await _read_stored(codex, thread, stored)
                turn.transcript = stored_turn.transcript
            if row.needs_import:
                await self._finish_migration(row, turn)
            self._cache(turn)
        elif turn and is_claimed:
            # Another server is running the turn.
            return turn
        elif turn:
            # The turn's server died.
            if stored:
                stored_turn = await _read_stored(codex, thread, stored)
                _take_ending_from(stored_turn, turn)
            finish_after_crash(turn)
            self._handlers.finish_after_crash(turn)
            turn.settle(turn.outcome or turn.codex_end or UNRECORDED)
        else:
            # The server's store lacks the turn, or cannot be read.
            if stored:
                turn = await _read_stored(codex, thread, stored)
            else:
                turn = Turn(thread, turn_id, None)
            turn.warn(store_warning)
            if is_claimed or await _runs_unrecorded(codex, turn):
                turn.progress.activity = ("thinking", "Running in another process")
                return turn
            await self._import(codex, turn, may_store=bool(stored and not store_warning))
        turn.close()
        return turn

    async def _import(self, codex: Codex, turn: Turn, *, may_store: bool) -> None:
        """Recover and settle a turn that has no rows, and store it so that this happens once."""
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
        """Add the caller's position to a turn that came from the store of release 0.3 or 0.4.

        The position is taken from the text of the turn's first message.
        """
        import_position(turn)
        changed: list[Row] = [replace(row, needs_import=False)]
        if turn.details.position is not None:
            changed.append(PositionRow(turn.id, turn.details.position))
        with suppress(StoreError):
            await self._store.update(changed, [])

    async def _read_recorded(
        self, thread: Thread, turn_id: str
    ) -> tuple[TurnRow, Turn] | tuple[None, None]:
        """Return a turn's main row and the turn that its rows describe, or two Nones.

        Raise StoreError if the server's store cannot be read.
        """
        kinds: list[type[Row]] = [TurnRow, *DETAIL_ROWS, *self._handlers.row_kinds]
        match await self._store.all_rows(kinds, turn_id):
            case [TurnRow() as row, *others]:
                return row, turn_of(thread, row, others)
        return None, None

    def _cache(self, turn: Turn) -> None:
        """Cache an ended turn. Evict the oldest turns while over a limit, but always keep one."""
        self._ended[turn.id] = turn, _size_of(turn)
        while len(self._ended) > 1 and self._is_cache_too_large():
            oldest_id = next(iter(self._ended))
            del self._ended[oldest_id]

    def _is_cache_too_large(self) -> bool:
        if len(self._ended) > MAX_CACHED_TURNS:
            return True
        return sum(size for _, size in self._ended.values()) > MAX_CACHED_CHARACTERS


def _size_of(turn: Turn) -> int:
    """Return roughly how many characters a turn holds in memory."""
    details = turn.details
    size = turn.transcript.size + len(details.patch or "") + len(details.position or "")
    return size + sum(row.size for row in details.handler_rows.values())


def _take_ending_from(stored: Turn, recorded: Turn) -> None:
    """Copy Codex's transcript and end to the recorded turn, if Codex completed or failed the turn.

    Codex may have finished the turn after the server last saved it.
    """
    if stored.codex_end and stored.codex_end.status != "interrupted":
        recorded.transcript = stored.transcript
        recorded.codex_end = stored.codex_end


async def _runs_unrecorded(codex: Codex, turn: Turn) -> bool:
    """Return whether a process that writes no rows, such as Codex's own CLI, runs the turn."""
    if turn.codex_end:
        return False
    was_loaded = is_loaded(codex.home, turn.thread.id)
    latest = await find_stored(codex, turn.thread.id, None)
    if latest.turn.id != turn.id:
        return False
    # A turn that has ended since `turn` was read still counts as running. Otherwise it would be
    # reported as crashed. The next read finds its end.
    return was_loaded or latest.turn.has_end


async def _read_stored(codex: Codex, thread: Thread, stored: StoredTurn) -> Turn:
    """Fetch a stored turn's items from Codex, and build a `Turn` from them."""
    items = await codex.items(thread.id, stored)
    return Turn.stored(thread, stored.turn, items)


async def find_stored(codex: Codex, thread_id: str, turn_id: str | None) -> StoredTurn:
    """Return the named turn from Codex's store, or else the latest.

    Raise TURN_NOT_FOUND if there is no such turn.
    """
    page_size = 100 if turn_id else 3
    async for stored in codex.turns(thread_id, page_size=page_size):
        if turn_id in (None, stored.turn.id):
            return stored
    if turn_id:
        message = (
            f"This discussion has no turn {turn_id!r}. Read it without turnId to get the latest."
        )
    else:
        message = "This discussion has no turns yet. Reply to begin one."
    raise DiscussionError("TURN_NOT_FOUND", message)
