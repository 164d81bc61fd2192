"""A `TurnHandler` knows all that is particular to one kind of turn. The runner knows none of it."""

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
from codex_discussion_mcp.discussion.turn.citations import Checked
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess


@dataclass(frozen=True)
class TurnContext:
    """What a handler may use before its turn is sent."""

    codex: Codex
    services: Services
    is_new_thread: bool
    earlier_turns: Callable[[], AsyncIterator[Turn]]  # Newest first.
    cleanup: AsyncExitStack  # Closed before the turn's end is shown, and after Codex is gone.


class TurnHandler:
    """The handler of a plain turn, and the base of all others. Each serves one request."""

    needs_copy = False
    pins_policy = False  # It works out the `PinnedPolicy` anew, and takes none from earlier turns.
    needs_own_session = False  # The thread is loaded for this turn alone, with its own settings.

    def default_model(self, config: Config) -> str | None:
        """The model of a new discussion that names none."""
        return None

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        """Completes the turn, or refuses it. Called only where the thread is being loaded."""
        return draft

    async def run(self, turn: Turn, threads: Threads) -> None:
        """Does the turn's work, of which `threads.own` is Codex's part. A cancel can stop it."""
        await threads.own()

    async def answer_tool(self, call: ToolCalled) -> str | None:
        """Answers one of the handler's own tools. None if it is not one of them."""
        return None

    def finish(self, turn: Turn) -> None:
        """Completes the result of a settled turn, however it ended."""

    async def check_citations(self, turn: Turn, access: ReadAccess) -> Checked:
        answer = turn.transcript.answer
        return await check_citations(answer.text if answer else "", access)
