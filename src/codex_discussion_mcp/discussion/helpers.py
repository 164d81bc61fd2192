"""Runs helper threads: temporary threads that each take one turn for a discussion's running turn.

A review uses them, for example, to read the parts of a large diff in parallel. Helpers are loaded
in the discussion's own Codex process, with the discussion's settings. They therefore need no
further process, share one login, and end when the turn is cancelled or the server stops.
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
_NOT_STARTED = "The thread was not started, because the usage limit was reached."

Preparing = AbstractAsyncContextManager[tuple[PreparedTurn, AnswerTool]]
"""A context manager that yields a helper's turn and the callback that answers its tool calls.

The context is entered when the helper can start, and exited when the helper has ended.
"""


@dataclass(frozen=True)
class ThreadAnswer:
    """What a thread answered, or why it did not."""

    text: str = ""
    failure: str | None = None
    was_compacted: bool = False  # Codex summarised its context after it got the message.
    lacked_commands: bool = False  # The thread was meant to run commands, and they did not start.

    @classmethod
    def of(cls, turn: Turn) -> "ThreadAnswer":
        end = turn.codex_end or End("interrupted")
        if end.status != "completed":
            failure = end.error.message if end.error else f"It was {end.status}."
            return cls(failure=failure)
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
        """Wait for Codex to end the turn in the discussion's own thread. Call this first."""

    async def ask(self, preparing: Preparing) -> ThreadAnswer:
        """Run a helper thread as soon as the limit on threads allows.

        A failure is returned in the answer, and is never retried.
        """

    async def tell(self, text: str) -> None:
        """Add a message to the discussion's own thread, without starting a turn."""


class CodexThreads:
    """Implements `Threads` for one running turn, with at most `at_once` threads at a time."""

    def __init__(
        self, session: Session, turn: Turn, follow: Callable[[], Awaitable[None]], at_once: int
    ) -> None:
        """`follow` waits for the end of Codex's turn in the discussion's own thread."""
        self._follow = follow
        self._session = session
        self._turn = turn
        self._slots = asyncio.Semaphore(at_once)
        self._is_out_of_quota = False
        self._threads_requested = 0
        self._threads_done = 0

    async def own(self) -> ThreadAnswer:
        async with self._slot():
            await self._follow()
            self._note_if_out_of_quota(self._turn)
            unfinished = self._threads_requested - self._threads_done  # This thread is among them.
            if unfinished > 1:
                self._turn.show_activity("thinking", "Waiting for the other threads")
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
        """Run one helper, and add its usage, commands and warnings to the discussion's turn."""
        load_call = await self._load_call(prepared)
        session = await Session.load(self._session.child, load_call, prepared)
        details = replace(prepared.details, is_fast=self._turn.details.is_fast)
        helper = await session.begin(replace(prepared, details=details))
        try:
            await session.follow(helper, answer_tool)
        finally:
            session.interrupt()  # Stop the helper's turn if a cancel has left it running.
            self._turn.usage.include(helper.usage)
            self._turn.transcript.adopt(helper.transcript, helper.id)
            self._turn.warn(*helper.warnings)
        self._note_if_out_of_quota(helper)
        return ThreadAnswer.of(helper)

    async def _load_call(self, prepared: PreparedTurn) -> LoadCall:
        """Return the call that creates a helper's thread.

        An empty fork is preferred, because it shares the discussion's prompt cache key, and a new
        thread does not (openai/codex#44716).
        """
        if prepared.tools:  # A fork cannot get tools that the discussion's own thread lacks.
            return LoadCall.ephemeral()
        thread_id = self._turn.thread.id
        first_turn_id = await self._session.child.codex.first_turn_id(thread_id)
        return LoadCall.empty_fork(thread_id, first_turn_id)

    def _note_if_out_of_quota(self, turn: Turn) -> None:
        if turn.codex_end and is_out_of_quota(turn.codex_end.error):
            self._is_out_of_quota = True

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """Wait until another thread may run, and count it in the turn's progress."""
        self._threads_requested += 1
        self._show_count()
        async with self._slots:
            yield
        self._threads_done += 1
        self._show_count()

    def _show_count(self) -> None:
        if self._threads_requested > 1:
            self._turn.progress.threads = (
                f"{self._threads_done} of {self._threads_requested} threads done"
            )
            self._turn.announce()
