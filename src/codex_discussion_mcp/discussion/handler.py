"""Defines `TurnHandler`, which adapts the `Runner` to one kind of turn, such as a review.

The runner calls a handler's methods at fixed points, and so needs to know nothing of the kinds.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.discussion.citations import check_citations
from codex_discussion_mcp.discussion.helpers import Threads
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess


@dataclass(frozen=True)
class TurnContext:
    """What a handler can use in `prepare`, before its turn is sent."""

    codex: Codex
    services: Services
    is_new_thread: bool
    earlier_turns: Callable[[], AsyncIterator[Turn]]  # Yields the thread's turns, newest first.
    # Holds resources for the turn. If the handler sets `needs_own_session`, the stack is closed
    # after Codex's process has exited, and before callers see that the turn has ended.
    cleanup: AsyncExitStack


class TurnHandler:
    """Handles a plain turn, and is the base class for other kinds. Each serves one request."""

    needs_copy = False  # The turn needs a scratch copy: a writable, throw-away copy of the project.
    pins_policy = False  # The handler makes a new `PinnedPolicy`, instead of inheriting one.
    needs_own_session = False  # The thread is loaded for this turn alone, with its own settings.

    def default_model(self, config: Config) -> str | None:
        """Return the model for a new discussion that names none, or None for Codex's default."""
        return None

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        """Return the turn to send, based on `draft`, or raise to refuse the request.

        This is not called if the thread is already loaded. A handler that relies on it for a reply
        must set `needs_own_session`.
        """
        return draft

    async def run(self, turn: Turn, threads: Threads) -> None:
        """Do the turn's work, which must include awaiting `threads.own()`.

        The runner cancels this method at the deadline, or when the caller cancels the turn.
        """
        await threads.own()

    async def answer_tool(self, call: ToolCalled) -> str | None:
        """Return the result of a call to one of the handler's tools, or None for other tools."""
        return None

    def finish(self, turn: Turn) -> None:
        """Complete the turn's result once its outcome is set, whether or not it succeeded."""

    async def check_citations(self, turn: Turn, access: ReadAccess) -> CitationReport:
        """Check that the files and lines that the turn's answer cites exist."""
        answer = turn.transcript.answer
        return await check_citations(answer.text if answer else "", access)
