"""Starts, continues, finds and cancels discussions, for the server and the terminal alike."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import DEFAULT_ARGUMENTS, Launch
from codex_discussion_mcp.codex.requests import Prompt, ReviewTarget
from codex_discussion_mcp.discussion.history import History
from codex_discussion_mcp.discussion.images import with_checked_images
from codex_discussion_mcp.discussion.live import LiveDiscussion
from codex_discussion_mcp.discussion.loader import Loader
from codex_discussion_mcp.discussion.opening import Fork, Opening, Openings
from codex_discussion_mcp.discussion.selection import Catalog, Choice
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
        self.loader = Loader(self.pool, settings.deny_read)
        self._openings = Openings(self.pool, self.loader)
        self.history = History(self.pool)
        self._live: dict[str, LiveDiscussion] = {}
        self._replying: dict[str, asyncio.Task[Turn]] = {}
        self._tasks = Tasks()

    async def catalog(self) -> Catalog:
        async def fetch(codex: Codex) -> Catalog:
            config = await codex.config(self.settings.project())
            return Catalog(await codex.models(), config)

        return await self.pool.query(fetch)

    async def start(
        self, prompt: Prompt, choice: Choice, cwd: Path | None, text_only: bool
    ) -> Turn:
        project = self.settings.project(cwd)
        return await self._first_turn(await self._openings.new(prompt, choice, project, text_only))

    async def fork(self, prompt: Prompt, choice: Choice, fork: Fork) -> Turn:
        with _about(fork.source_id):
            opening = await self._openings.forked(prompt, choice, fork)
        return await self._first_turn(opening)

    async def review(self, target: ReviewTarget, choice: Choice, cwd: Path | None) -> Turn:
        project = self.settings.project(cwd)
        return await self._first_turn(await self._openings.review(target, choice, project))

    async def steer(self, discussion_id: str, prompt: Prompt, choice: Choice) -> Turn:
        """Adds to the running turn, or else replies."""
        await self._await_pending_reply(discussion_id)
        if (live := self._live.get(discussion_id)) and (turn := live.running_turn):
            with _about(discussion_id):
                if await live.steer(turn, prompt, choice):
                    return turn
        return await self.reply(discussion_id, prompt, choice)

    async def reply(self, discussion_id: str, prompt: Prompt, choice: Choice) -> Turn:
        # Before any await: Codex would merge a second message into the running turn.
        self._refuse_if_busy(discussion_id)
        task = self._tasks.spawn(self._reply(discussion_id, prompt, choice))
        self._replying[discussion_id] = task
        task.add_done_callback(lambda _: self._replying.pop(discussion_id))
        return await asyncio.shield(task)

    async def turn(self, discussion_id: str, turn_id: str | None = None) -> Turn:
        """The named turn, or else the latest."""
        if not turn_id:
            await self._await_pending_reply(discussion_id)  # Or the last answer would pass for it.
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

    async def close(self) -> None:
        def interrupt_all() -> None:
            for live in self._live.values():
                live.interrupt()

        self._tasks.cancel()
        await self.pool.close(interrupt_all)

    async def _first_turn(self, opening: Opening) -> Turn:
        task = self._tasks.spawn(self._open(opening))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._tasks.spawn(self._abandon(task))
            raise

    async def _abandon(self, opening: asyncio.Task[Turn]) -> None:
        """Nobody will learn this discussion's id, so nobody else could stop its turn."""
        turn = await opening
        await self.cancel(turn.thread.id, turn.id)

    async def _reply(self, discussion_id: str, prompt: Prompt, choice: Choice) -> Turn:
        with _about(discussion_id):
            if (live := self._live.get(discussion_id)) and live.slot.is_usable():
                selection = live.setup.catalog.select(choice, Choice.saved_in(live.thread))
                if selection.effort or not live.thread.reasoning_effort:
                    return await live.ask(with_checked_images(prompt, live.setup), selection)
                live.slot.retire()  # Only loading the thread anew takes its effort away.
            return await self._open(await self._openings.resumed(prompt, choice, discussion_id))

    async def _open(self, opening: Opening) -> Turn:
        slot, thread = await self.loader.load(opening.origin, opening.setup, opening.selection)
        live = LiveDiscussion(slot, thread, opening.setup, self.history.remember)
        self._live[thread.id] = live
        slot.lifetime.add_done_callback(lambda _: self._unload(live))
        with _about(thread.id), slot.held():
            turn = await opening.begin(live)
            if opening.title:
                await live.name(opening.title)
        self.pool.ensure_spare()  # Only now, or its start would slow the turn down.
        return turn

    async def _await_pending_reply(self, discussion_id: str) -> None:
        if replying := self._replying.get(discussion_id):
            await asyncio.wait([replying])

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


@contextmanager
def _about(discussion_id: str) -> Iterator[None]:
    try:
        yield
    except DiscussionError as error:
        raise error.about(discussion_id) from None
