"""Starts, continues, finds and cancels discussions, for the server and the terminal alike."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import DEFAULT_ARGUMENTS, Launch
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.history import History
from codex_discussion_mcp.discussion.live import LiveDiscussion
from codex_discussion_mcp.discussion.loader import Loader, Setup
from codex_discussion_mcp.discussion.selection import Catalog, Choice, Selection
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.tasks import Tasks


class Discussions:
    """Work that changes a discussion runs in a task of ours, so no caller can cancel it halfway."""

    def __init__(self, settings: Settings) -> None:
        launch = Launch(settings.codex_command, settings.codex_arg or DEFAULT_ARGUMENTS)
        self.settings = settings
        self.pool = Pool(launch, settings.idle_seconds, settings.max_children)
        self._loader = Loader(self.pool, settings.deny_read)
        self.history = History(self.pool)
        self._live: dict[str, LiveDiscussion] = {}
        self._replying: dict[str, asyncio.Task[Turn]] = {}
        self._tasks = Tasks()

    async def catalog(self) -> Catalog:
        async def fetch(codex: Codex) -> Catalog:
            config = await codex.config(self.settings.project())
            return Catalog(await codex.models(), config)

        return await self.pool.query(fetch)

    async def start(self, text: str, choice: Choice, cwd: Path | None) -> Turn:
        return await self._first_turn(self._start(text, choice, self.settings.project(cwd)))

    async def reply(self, discussion_id: str, text: str, choice: Choice) -> Turn:
        # Before any await: Codex would merge a second message into the running turn.
        self._refuse_if_busy(discussion_id)
        task = self._tasks.spawn(self._reply(discussion_id, text, choice))
        self._replying[discussion_id] = task
        task.add_done_callback(lambda _: self._replying.pop(discussion_id))
        return await asyncio.shield(task)

    async def turn(self, discussion_id: str, turn_id: str | None = None) -> Turn:
        """The named turn, or else the latest."""
        if not turn_id and (replying := self._replying.get(discussion_id)):
            await asyncio.wait([replying])  # Or the last answer would pass for the new one.
        if (live := self._live.get(discussion_id)) and live.turn:
            if turn_id in (None, live.turn.id):
                return live.turn
            if turn := self.history.recall(discussion_id).get(turn_id or ""):
                turn.thread = live.thread
                return turn
        with _about(discussion_id):
            return await self.history.find(discussion_id, turn_id)

    async def cancel(self, discussion_id: str, turn_id: str) -> Turn:
        turn = await self.turn(discussion_id, turn_id)
        if turn.is_running:
            await asyncio.shield(self._tasks.spawn(self._live[discussion_id].cancel(turn)))
        return turn

    async def open(self, choice: Choice, cwd: Path) -> tuple[LiveDiscussion, Selection]:
        """A new discussion, with no turn yet."""
        setup = await self._loader.prepare(cwd)
        selection = setup.catalog.select(choice)
        live = await self._load(
            setup, lambda c: c.start_thread(cwd, setup.isolation, selection.model, selection.effort)
        )
        return live, selection

    async def close(self) -> None:
        for live in self._live.values():
            live.interrupt()
        self._tasks.cancel()
        await self.pool.close()

    async def _first_turn(self, opening: Coroutine[Any, Any, Turn]) -> Turn:
        task = self._tasks.spawn(opening)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._tasks.spawn(self._abandon(task))
            raise

    async def _abandon(self, opening: asyncio.Task[Turn]) -> None:
        """Nobody will learn this discussion's id, so nobody else could stop its turn."""
        turn = await opening
        await self.cancel(turn.thread.id, turn.id)

    async def _start(self, text: str, choice: Choice, cwd: Path) -> Turn:
        live, selection = await self.open(choice, cwd)
        return await self._in_new_child(live, live.ask(text, selection))

    async def _reply(self, discussion_id: str, text: str, choice: Choice) -> Turn:
        with _about(discussion_id):
            if (live := self._live.get(discussion_id)) and live.slot.is_usable():
                selection = live.catalog.select(choice, _saved(live.thread))
                if selection.effort or not live.thread.reasoning_effort:
                    return await live.ask(text, selection)
                live.slot.retire()  # Only loading the thread anew takes its effort away.
            thread = await self.pool.query(lambda codex: codex.thread(discussion_id))
            setup = await self._loader.prepare(thread.cwd)
            selection = setup.catalog.select(choice, _saved(thread))
            live = await self._load(
                setup,
                lambda c: c.resume_thread(
                    thread, setup.isolation, selection.model, selection.effort
                ),
            )
            return await self._in_new_child(live, live.ask(text, selection))

    async def _load(
        self, setup: Setup, open_thread: Callable[[Codex], Awaitable[Thread]]
    ) -> LiveDiscussion:
        slot, thread = await self._loader.load(open_thread)
        live = LiveDiscussion(slot, thread, setup.catalog, self.history.remember)
        self._live[thread.id] = live
        slot.lifetime.add_done_callback(lambda _: self._unload(live))
        return live

    async def _in_new_child(self, live: LiveDiscussion, asking: Awaitable[Turn]) -> Turn:
        with _about(live.thread.id):
            turn = await asking
        self.pool.ensure_spare()  # Only now, or its start would slow the turn down.
        return turn

    def _unload(self, live: LiveDiscussion) -> None:
        if self._live.get(live.thread.id) is live:
            del self._live[live.thread.id]

    def _refuse_if_busy(self, discussion_id: str) -> None:
        live = self._live.get(discussion_id)
        turn = live.running_turn if live else None
        if turn or discussion_id in self._replying:
            raise DiscussionError(
                "DISCUSSION_BUSY",
                "A turn is running in this discussion. Wait for its end, or cancel it.",
                discussionId=discussion_id,
                **({"turnId": turn.id} if turn else {}),
            )


def _saved(thread: Thread) -> Choice:
    return Choice(thread.model, thread.reasoning_effort)


@contextmanager
def _about(discussion_id: str) -> Iterator[None]:
    try:
        yield
    except DiscussionError as error:
        raise error.about(discussion_id) from None
