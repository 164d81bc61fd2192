"""The owner of a scratch turn: Codex gets a writable copy, and the caller its patch."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from codex_discussion_mcp import prompts
from codex_discussion_mcp.discussion.owner import Preparation, TurnOwner
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory, open_copies
from codex_discussion_mcp.scratch.patch import patch_of
from codex_discussion_mcp.scratch.space import watching_disk
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import one_line

# The names of facts
HAS_COPY = "copy"
PATCH = "patch"


class ScratchTurn(TurnOwner):
    needs_copy = needs_own_session = True
    _copies: CopyFactory
    _copy: Copy

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        opening = open_copies(draft.setup.access, WORKING_TREE)
        self._copies = await preparation.cleanup.enter_async_context(opening)
        self._copy = await self._copies.new_copy()
        return with_copy(draft, self._copies, self._copy, preparation)

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        async with watching_disk(self._copies.folder):
            await codex_turn()
        try:
            patch = await patch_of(self._copies, self._copy)
        except (OSError, DiscussionError) as error:  # The answer is still good.
            turn.warn(f"The copy could not be read. {error}")
            return
        turn.facts[PATCH] = patch.text
        if patch.left_out:
            turn.warn(f"The patch lacks what is too large: {', '.join(patch.left_out)}")

    def finish(self, turn: Turn) -> None:
        if PATCH not in turn.facts:
            turn.warn("There is no patch, because the server could not take it.")


def with_copy(
    draft: PreparedTurn, copies: CopyFactory, copy: Copy, preparation: Preparation
) -> PreparedTurn:
    built = (name for name in copies.inventory.left_out if "cache" not in name)
    left_out = one_line(", ".join(built), 500) or "none"
    text = prompts.SCRATCH.format(root=copy.root, project=copy.project, left_out=left_out)
    return replace(
        draft,
        prompt=replace(draft.prompt, context=text),
        sandbox=copy.sandbox(copies.access, preparation.codex.version),
        facts={**draft.facts, HAS_COPY: ""},
    )
