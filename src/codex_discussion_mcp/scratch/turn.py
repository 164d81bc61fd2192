"""The owner of a scratch turn: Codex gets a writable copy, and the caller its patch."""

from collections.abc import Awaitable, Callable

from codex_discussion_mcp import prompts
from codex_discussion_mcp.discussion.owner import Preparation, TurnOwner
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.scratch.copies import CopyFactory, open_reader
from codex_discussion_mcp.scratch.sandbox import CodexSandbox
from codex_discussion_mcp.scratch.workspace import Workspace, open_workspace
from codex_discussion_mcp.tempfolders import own_folder, watching_disk
from codex_discussion_mcp.turn.state import Turn

PATCH = "patch"  # The name of a turn's fact.


class ScratchTurn(TurnOwner):
    needs_copy = needs_own_session = True
    _workspace: Workspace

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        access, enter = draft.setup.access, preparation.cleanup.enter_async_context
        reader = await open_reader(access, await enter(own_folder()))
        state = await reader.read(WORKING_TREE)
        copies = await CopyFactory.open(access, reader, state)
        sandbox = CodexSandbox(
            copies, preparation.services.checker.launch, preparation.codex.version
        )
        self._workspace = await enter(open_workspace(sandbox, state, commits_state=False))
        return self._workspace.offered_in(draft, prompts.PATCH)

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        async with watching_disk(self._workspace.copy.folder):
            await codex_turn()
        try:
            edits = await self._workspace.edits()
        except (OSError, DiscussionError) as error:  # The answer is still good.
            turn.warn(f"The copy could not be read. {error}")
            return
        turn.facts[PATCH] = edits.diff
        if edits.too_large:
            turn.warn(f"The patch lacks what is too large: {', '.join(edits.too_large)}")

    def finish(self, turn: Turn) -> None:
        if PATCH not in turn.facts:
            turn.warn("There is no patch, because the server could not take it.")
