"""Helper threads: fresh ones that each take one turn for a discussion's running turn.

They are loaded in the discussion's own Codex process, under its set-up. So they need no further
child, share its one login, and end with it when the turn is cancelled or the server stops.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from codex_discussion_mcp.codex.refusals import is_out_of_quota
from codex_discussion_mcp.codex.values import LoadCall
from codex_discussion_mcp.discussion.session import AnswerTool, PreparedTurn, Session
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.util.errors import DiscussionError, reportable

MAX_THREADS_AT_ONCE = 8
_NOT_STARTED = "It was not started, because the usage limit was reached."

Preparing = AbstractAsyncContextManager[tuple[PreparedTurn, AnswerTool]]
"""Gives a helper's turn once it can start, and holds what it needs until it has ended."""


@dataclass(frozen=True)
class ThreadAnswer:
    """What a thread answered, or why it did not."""

    text: str = ""
    failure: str | None = None
    was_compacted: bool = False  # Codex compacted the thread after it had taken the message.
    lacked_commands: bool = False  # The thread was meant to run commands, and they did not start.

    @classmethod
    def of(cls, turn: Turn) -> "ThreadAnswer":
        end = turn.codex_end or End("interrupted")
        if end.status != "completed":
            return cls(failure=end.error.message if end.error else f"It was {end.status}.")
        answer = turn.transcript.answer
        was_compacted = turn.transcript.was_question_compacted
        return cls(
            answer.text if answer else "",
            was_compacted=was_compacted,
            lacked_commands=bool(turn.commands_fault),
        )


class Threads(Protocol):
    """All that a turn's handler can ask of Codex while the turn runs."""

    async def own(self) -> ThreadAnswer:
        """Follows the discussion's own thread to the end of its turn. Call this first."""

    async def ask(self, preparing: Preparing) -> ThreadAnswer:
        """Runs a helper when one may start. A failure is in the answer, and is never retried."""

    async def tell(self, text: str) -> None:
        """Adds a message to the discussion's own thread, with no turn."""


class CodexThreads:
    def __init__(
        self, session: Session, turn: Turn, follow: Callable[[], Awaitable[None]], at_once: int
    ) -> None:
        """`follow` waits for the end of Codex's turn in the discussion's own thread."""
        self._follow = follow
        self._session = session
        self._turn = turn
        self._slots = asyncio.Semaphore(at_once)
        self._is_out_of_quota = False
        self._asked = self._done = 0

    async def own(self) -> ThreadAnswer:
        async with self._slot():
            await self._follow()
            self._note_end(self._turn)
            if self._done + 1 < self._asked:
                self._turn.show_activity("thinking", "Waiting for the others")
        return ThreadAnswer.of(self._turn)

    async def ask(self, preparing: Preparing) -> ThreadAnswer:
        async with self._slot():
            if self._is_out_of_quota:
                return ThreadAnswer(failure=_NOT_STARTED)
            try:
                async with preparing as (prepared, answer_tool):
                    settings = self._session.settings.for_a_helper()
                    return await self._run(replace(prepared, settings=settings), answer_tool)
            except (OSError, DiscussionError) as error:
                return ThreadAnswer(failure=reportable(error).message)

    async def tell(self, text: str) -> None:
        await self._session.child.codex.add_message(self._turn.thread.id, "user", text)

    async def _run(self, prepared: PreparedTurn, answer_tool: AnswerTool) -> ThreadAnswer:
        session = await Session.load(self._session.child, await self._load_call(prepared), prepared)
        details = replace(prepared.details, is_fast=self._turn.details.is_fast)
        helper = await session.begin(replace(prepared, details=details))
        try:
            await session.follow(helper, answer_tool)
        finally:
            session.interrupt()  # If we were cancelled.
            self._turn.usage.include(helper.usage)
            self._turn.transcript.adopt(helper.transcript, helper.id)
            self._turn.warn(*helper.warnings)
        self._note_end(helper)
        return ThreadAnswer.of(helper)

    async def _load_call(self, prepared: PreparedTurn) -> LoadCall:
        if prepared.tools:  # A fork cannot get tools that the discussion's own thread lacks.
            return LoadCall.ephemeral()
        thread_id = self._turn.thread.id
        first_turn_id = await self._session.child.codex.first_turn_id(thread_id)
        return LoadCall.empty_fork(thread_id, first_turn_id)

    def _note_end(self, turn: Turn) -> None:
        self._is_out_of_quota |= bool(turn.codex_end and is_out_of_quota(turn.codex_end.error))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        self._asked += 1
        self._show_count()
        async with self._slots:
            yield
        self._done += 1
        self._show_count()

    def _show_count(self) -> None:
        if self._asked > 1:
            self._turn.progress.threads = f"{self._done} of {self._asked} threads done"
            self._turn.announce()
