"""A discussion while a child has it loaded: runs its turns, one at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from codex_discussion_mcp.codex.events import Notice
from codex_discussion_mcp.codex.requests import Prompt, ReviewTarget
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.images import with_checked_images
from codex_discussion_mcp.discussion.listing import TITLE_BYTES
from codex_discussion_mcp.discussion.loader import Setup
from codex_discussion_mcp.discussion.selection import Choice, Selection
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.discussion.waiting import until
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.slot import Slot
from codex_discussion_mcp.wire import brief

RECORD_SECONDS = 2  # Codex stores a question in about 50 ms, unless it compacts the history first.
INTERRUPT_SECONDS = 3  # After this the child is retired anyway, which ends the turn too.


class LiveDiscussion:
    def __init__(
        self, slot: Slot, thread: Thread, setup: Setup, on_turn_end: Callable[[Turn], None]
    ) -> None:
        self.slot = slot
        self.thread = thread
        self.setup = setup
        self.turn: Turn | None = None
        self._codex = slot.child.codex
        self._on_turn_end = on_turn_end
        self._interrupted: Turn | None = None

    @property
    def running_turn(self) -> Turn | None:
        return self.turn if self.turn and self.turn.is_running else None

    async def ask(self, prompt: Prompt, selection: Selection) -> Turn:
        sent = self._codex.start_turn(self.thread.id, prompt, selection.model, selection.effort)
        return await self._run(sent, selection, prompt.text)

    async def review(self, target: ReviewTarget, selection: Selection) -> Turn:
        sent = self._codex.start_review(self.thread.id, target)
        return await self._run(sent, selection, target.title)

    async def steer(self, turn: Turn, prompt: Prompt, choice: Choice) -> bool:
        """Whether the turn took it. If not, the turn is over."""
        selection = self.setup.catalog.select(choice, Choice.saved_in(self.thread))
        if selection != turn.selection or prompt.answer_schema is not None:
            raise DiscussionError(
                "INVALID_ARGUMENT",
                "A running turn cannot change its model, effort or answerSchema. Leave them out, "
                "or wait for its end and then reply.",
            )
        prompt = with_checked_images(prompt, self.setup)
        if not turn.cancel_requested and await self._codex.steer(self.thread.id, turn.id, prompt):
            return True
        await until([turn], lambda: not turn.is_running, RECORD_SECONDS + INTERRUPT_SECONDS)
        return False

    async def name(self, title: str) -> None:
        with suppress(DiscussionError):  # The turn runs, and its caller must learn its id.
            await self._codex.name_thread(self.thread.id, brief(title, TITLE_BYTES))

    async def cancel(self, turn: Turn) -> None:
        turn.cancel_requested = True
        await until([turn], lambda: turn.active_id or not turn.is_running, RECORD_SECONDS)
        self.interrupt()
        await until([turn], lambda: not turn.is_running, INTERRUPT_SECONDS)
        self.slot.retire()
        await asyncio.wait([self.slot.lifetime])

    def interrupt(self) -> None:
        if turn := self.running_turn:
            turn.cancel_requested = True
            if turn.active_id and turn is not self._interrupted:
                self._interrupted = turn
                self._codex.interrupt(self.thread.id, turn.active_id)

    async def _run(self, sent: Awaitable[str], selection: Selection, question: str) -> Turn:
        early: list[Notice] = []  # Events can overtake the answer that names their turn.
        self.slot.child.listener = early.append
        self.slot.hold()
        try:
            turn_id = await sent
        except BaseException:
            self.slot.retire()  # The turn may have begun, and nobody could see it.
            raise
        self.thread = self.thread.model_copy(
            update={"model": selection.model, "reasoning_effort": selection.effort}
        )
        turn = self.turn = Turn(self.thread, turn_id, selection, question)
        self.slot.child.listener = self._hear
        for notice in early:
            self._hear(notice)
        # Until Codex has stored the question, a crash or a cancel would lose it.
        await until([turn], lambda: turn.is_recorded or not turn.is_running, RECORD_SECONDS)
        return turn

    def _hear(self, notice: Notice) -> None:
        turn = self.running_turn
        if not turn or notice.thread_id not in (None, self.thread.id):
            return
        if notice.turn_id in (None, turn.id):
            turn.apply(notice.event)
        if not turn.is_running:
            self._on_turn_end(turn)
            self.slot.release()
            if turn.cancel_requested:
                self.slot.retire()  # Commands outlive an interrupt, but not their Codex.
