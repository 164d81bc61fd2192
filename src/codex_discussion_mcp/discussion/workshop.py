"""A turn's scratch work: its copy, the patch, and the replays of its proofs."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Self

from codex_discussion_mcp import prompts
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.isolation import Sandbox
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.discussion.setup import Setup, SetupChecker
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.review.round import Replay
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory, open_copies
from codex_discussion_mcp.scratch.patch import patch_of
from codex_discussion_mcp.scratch.replay import Replayer
from codex_discussion_mcp.scratch.space import watching_disk
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import one_line


@dataclass(frozen=True)
class Workshop:
    copies: CopyFactory
    copy: Copy

    @classmethod
    async def open(cls, setup: Setup, state: str, cleanup: AsyncExitStack) -> Self:
        copies = await cleanup.enter_async_context(open_copies(setup.access, state))
        return cls(copies, await copies.new_copy())

    def sandbox(self, codex: Codex) -> Sandbox:
        return self.copy.sandbox(self.copies.access, codex.version)

    def announce(self, prompt: Prompt) -> Prompt:
        built = (name for name in self.copies.inventory.left_out if "cache" not in name)
        left_out = one_line(", ".join(built), 500) or "none"
        text = prompts.SCRATCH.format(
            root=self.copy.root, project=self.copy.project, left_out=left_out
        )
        return replace(prompt, context=text)

    async def collect_patch(self, turn: Turn) -> None:
        try:
            patch = await patch_of(self.copies, self.copy)
        except (OSError, DiscussionError) as error:  # The answer is still good.
            turn.warn(f"There is no patch, because the copy could not be read. {error}")
            return
        turn.patch = patch.text
        if patch.left_out:
            turn.warn(f"The patch lacks what is too large: {', '.join(patch.left_out)}")


async def replay_proofs(
    turn: Turn, codex: Codex, checker: SetupChecker, copies: CopyFactory | None
) -> None:
    """New proofs in full. For a finding that was proven before, whether its command still fails."""
    if not ((review := turn.round) and turn.access and review.report and review.report.reviewed):
        return
    earlier = review.brief.ledger.proven
    proofs = {
        name: finding.proof
        for name, finding in review.ledger.standing.items()
        if finding.proof and (review.brief.prove or name in earlier)
    }
    async with AsyncExitStack() as cleanup:
        for number, (name, proof) in enumerate(proofs.items(), 1):
            turn.activity = ("proving", f"Replaying {name} ({number} of {len(proofs)})")
            try:
                if not copies:
                    await checker.require_scratch(codex, turn.access)
                    opening = open_copies(turn.access, review.brief.change.new)
                    copies = await cleanup.enter_async_context(opening)
                replayer = Replayer(copies, checker.launch, codex.version)
                async with watching_disk(copies.folder):
                    replay = await (replayer.recheck if name in earlier else replayer.prove)(proof)
            except (OSError, DiscussionError) as error:
                replay = Replay(status="inconclusive", reason=reportable(error).message)
            review.seen = review.seen.but(replays=review.seen.replays | {name: replay})
