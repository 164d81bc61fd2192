"""All that one round runs: the copies in which Codex makes proofs, their replays, the tests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace

from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.discussion.handler import TurnContext
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.git.state import WORKING_TREE, changed_names
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.review.evidence import Captured, Proof, Replay, SuiteResult
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.project_tests.suite import Suite
from codex_discussion_mcp.review.proofs.capture import TOOL_NAMES, Capture
from codex_discussion_mcp.review.proofs.flakiness import FlakinessHistory
from codex_discussion_mcp.review.proofs.prover import ProofService
from codex_discussion_mcp.review.runs.replayer import Replayer
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.protocol import best_sandbox
from codex_discussion_mcp.sandbox.workspace import open_workspace
from codex_discussion_mcp.supervisor.tempfolders import watching_disk
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable


class Prover:
    """Gives threads their copies, and replays proofs."""

    _models_sandbox: CodexSandbox  # Set with the service.

    def __init__(
        self,
        snapshot: Snapshot | None,
        context: TurnContext,
        flakiness: FlakinessHistory,
    ) -> None:
        self._snapshot = snapshot
        self._context = context
        self._flakiness = flakiness
        self._service: ProofService | None = None
        self._suites: dict[str, Suite] = {}
        self._opening = asyncio.Lock()
        self._replaying = asyncio.Lock()  # One at a time: tests are heavy, and have a time limit.
        self._testing = asyncio.Lock()

    @asynccontextmanager
    async def with_copy(
        self, draft: PreparedTurn, keep: Callable[[Captured], Awaitable[str]], purpose: str = ""
    ) -> AsyncIterator[tuple[PreparedTurn, Capture]]:
        """A thread's turn with a copy of the reviewed state, and what answers its tools.

        `keep` stores a proof, and returns its name.
        """
        service = await self._open()
        sandbox = self._models_sandbox
        async with open_workspace(sandbox, service.state, commits_state=True) as workspace:
            has_sockets = not service.replayer.sandbox.no_sockets
            purpose = purpose or (prompts.REPLAY if has_sockets else prompts.REPLAY_IN_COPY)
            draft = workspace.offered_in(draft, purpose)
            yield draft, Capture(service, workspace, keep)

    async def answer_tool(self, capture: Capture | None, call: ToolCalled) -> str | None:
        if call.name not in TOOL_NAMES:
            return None
        if not capture:
            raise invalid("This turn asks for no proofs, and has no copy. Go on without them.")
        async with self._replaying:
            return await capture.answer(call)

    def watching_disk(self) -> AbstractAsyncContextManager[None]:
        """Guards the model's own commands. A replay that fills the disk stops only itself."""
        if not self._service:
            return nullcontext()
        folder = self._models_sandbox.copies.folder
        return watching_disk(folder, lambda: self._replaying.locked() or self._testing.locked())

    async def run_tests(self, command: str) -> tuple[SuiteResult, Replay | None]:
        """Compares the tests on both sides. If they are broken, that comes with its replay."""
        assert self._snapshot, "only a change has tests"
        try:
            async with self._testing:
                suite = await self._suite(command)
                tests = await suite.compare(self._snapshot.old_for_tests)
                return tests, await suite.as_replay(tests) if tests.status == "broken" else None
        except (OSError, DiscussionError) as error:
            reason = reportable(error).message
            return SuiteResult(command=command, status="notRun", reason=reason), None

    async def harm_of_fix(self, command: str, proof: Proof) -> str | None:
        return await (await self._suite(command)).harm_of_fix(proof)

    async def replay(self, finding: Finding) -> Replay:
        """Runs the command of a proven finding on the state that is reviewed now."""
        proof, earlier = finding.proof, finding.replay
        assert proof and earlier  # noqa: PT018
        try:
            if finding.broken_command:
                again = await (await self._suite(finding.broken_command)).recheck(finding)
            else:
                again = await (await self._open()).recheck(proof, earlier)
        except (OSError, DiscussionError) as error:
            return _unchecked(earlier, reportable(error).message)
        if again.status == "inconclusive":
            return _unchecked(earlier, again.reason)
        if again.status == "passes":
            passed = replace(earlier, status="notReproduced", was_proven=True)
            return replace(passed, reason=None, output=again.output)
        return replace(earlier, reason=None, output=again.output)

    async def _suite(self, command: str) -> Suite:
        return self._suites.setdefault(command, Suite(await self._open(), command))

    async def _open(self) -> ProofService:
        async with self._opening:
            self._service = self._service or await self._new_service()
        return self._service

    async def _new_service(self) -> ProofService:
        snapshot, codex = self._snapshot, self._context.codex
        assert snapshot, "only a change has proofs"
        checker = self._context.services.checker
        await checker.require_scratch(codex, snapshot.access)
        disk = snapshot.new if snapshot.new_name == WORKING_TREE else None
        sandbox = self._models_sandbox = await CodexSandbox.open(
            snapshot.access, snapshot.reader, checker.launch, codex.version, disk
        )
        changed = await asyncio.to_thread(changed_names, snapshot.old.files, snapshot.new.files)
        replayer = Replayer(await best_sandbox(sandbox, codex.programs), changed)
        return ProofService(
            replayer, snapshot.reader.store, snapshot.new, snapshot.old, self._flakiness
        )


def _unchecked(earlier: Replay, reason: str | None) -> Replay:
    return replace(
        earlier, reason=f"It was proven before, and could not be checked in this round. {reason}"
    )
