"""The proofs of one round: the copy in which Codex makes them, and their replays."""

from contextlib import AbstractAsyncContextManager, nullcontext

from codex_discussion_mcp.discussion.owner import Preparation
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.proofs.service import ProofService
from codex_discussion_mcp.proofs.values import Replay
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.snapshot import Snapshot
from codex_discussion_mcp.scratch.copies import CopyFactory
from codex_discussion_mcp.scratch.sandbox import CodexSandbox
from codex_discussion_mcp.scratch.workspace import open_workspace
from codex_discussion_mcp.tempfolders import watching_disk


class Prover:
    """It sets nothing up until a copy is needed."""

    def __init__(self, snapshot: Snapshot, preparation: Preparation) -> None:
        self._snapshot = snapshot
        self._preparation = preparation
        self._service: ProofService | None = None

    async def offer_copy(self, draft: PreparedTurn) -> PreparedTurn:
        opening = open_workspace(
            (await self._open()).sandbox, self._snapshot.new, commits_state=True
        )
        return (await self._preparation.cleanup.enter_async_context(opening)).offered_in(draft)

    def watching_disk(self) -> AbstractAsyncContextManager[None]:
        return watching_disk(self._snapshot.store.folder) if self._service else nullcontext()

    async def replay(self, finding: Finding) -> Replay:
        """Replays a new proof. One that was proven stays so until its command passes."""
        assert finding.proof
        earlier = finding.replay if finding.is_proven else None
        try:
            service = await self._open()
            if not earlier:
                return await service.prove(finding.proof)
            again = await service.recheck(finding.proof)
        except (OSError, DiscussionError) as error:
            reason = reportable(error).message
            return (
                _unchecked(earlier, reason)
                if earlier
                else Replay(status="inconclusive", reason=reason)
            )
        if again.status == "inconclusive":
            return _unchecked(earlier, again.reason)
        status = "proven" if again.status == "stillFails" else "notReproduced"
        return earlier.but(status=status, reason=None, output=again.output)

    async def _open(self) -> ProofService:
        if not self._service:
            snapshot, codex = self._snapshot, self._preparation.codex
            checker = self._preparation.services.checker
            await checker.require_scratch(codex, snapshot.access)
            is_on_disk = snapshot.new_name == WORKING_TREE
            disk = snapshot.new if is_on_disk else await snapshot.reader.read(WORKING_TREE)
            copies = await CopyFactory.open(snapshot.access, snapshot.reader, disk)
            self._service = ProofService(
                CodexSandbox(copies, checker.launch, codex.version), snapshot.new
            )
        return self._service


def _unchecked(earlier: Replay, reason: str | None) -> Replay:
    return earlier.but(reason=f"It was proven before, and could not be run in this round. {reason}")
