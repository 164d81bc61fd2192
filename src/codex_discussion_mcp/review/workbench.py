"""All that one round runs: the copies in which Codex makes proofs, their replays, the tests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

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
from codex_discussion_mcp.review.proofs.prover import Prover
from codex_discussion_mcp.review.runs.interface import Replayer
from codex_discussion_mcp.review.runs.replayer import SandboxReplayer
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from codex_discussion_mcp.sandbox.workspace import Workspace, open_workspace
from codex_discussion_mcp.supervisor.tempfolders import watching_disk
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable


@dataclass(frozen=True)
class Sandboxes:
    """Where one round's commands run."""

    replayer: Replayer
    open_copy: Callable[[], AbstractAsyncContextManager[Workspace]]  # For the model to edit.
    folder: Path  # Holds all copies.


OpenSandboxes = Callable[[Snapshot, TurnContext], Awaitable[Sandboxes]]


async def open_sandboxes(snapshot: Snapshot, context: TurnContext) -> Sandboxes:
    checker = context.services.checker
    await checker.require_scratch(context.codex, snapshot.access)
    opener = SandboxOpener(snapshot.access, checker.launch, context.codex)
    disk = snapshot.new if snapshot.new_name == WORKING_TREE else None
    sandbox = await opener.for_the_model(snapshot.reader, disk)
    changed = await asyncio.to_thread(changed_names, snapshot.old.files, snapshot.new.files)
    replayer = SandboxReplayer(await opener.for_replays(sandbox), changed)
    open_copy = partial(open_workspace, sandbox, snapshot.new, commits_state=True)
    return Sandboxes(replayer, open_copy, sandbox.copies.folder)


class Workbench:
    """Lends threads their copies, and runs proofs and tests. The sandboxes open on first use."""

    def __init__(
        self,
        snapshot: Snapshot | None,
        open_sandboxes: Callable[[Snapshot], Awaitable[Sandboxes]],
        flakiness: FlakinessHistory,
    ) -> None:
        self._change = snapshot  # A plan has none, and runs nothing.
        self._open_sandboxes = open_sandboxes
        self._flakiness = flakiness
        self._sandboxes: Sandboxes | None = None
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
        sandboxes = await self._open()
        async with sandboxes.open_copy() as workspace:
            has_sockets = not sandboxes.replayer.hints.no_sockets
            purpose = purpose or (prompts.REPLAY if has_sockets else prompts.REPLAY_IN_COPY)
            draft = workspace.offered_in(draft, purpose)
            yield draft, Capture(await self._prover(), workspace, keep)

    async def answer_tool(self, capture: Capture | None, call: ToolCalled) -> str | None:
        if call.name not in TOOL_NAMES:
            return None
        if not capture:
            raise invalid("This turn asks for no proofs, and has no copy. Go on without them.")
        async with self._replaying:
            return await capture.answer(call)

    def watching_disk(self) -> AbstractAsyncContextManager[None]:
        """Guards the model's own commands. A replay that fills the disk stops only itself."""
        if not self._sandboxes:
            return nullcontext()
        folder = self._sandboxes.folder
        return watching_disk(folder, lambda: self._replaying.locked() or self._testing.locked())

    async def run_tests(self, command: str) -> tuple[SuiteResult, Replay | None]:
        """Compares the tests on both sides. If they are broken, that comes with its replay."""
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
                again = await (await self._prover()).recheck(proof, earlier)
        except (OSError, DiscussionError) as error:
            return _unchecked(earlier, reportable(error).message)
        if again.status == "inconclusive":
            return _unchecked(earlier, again.reason)
        if again.status == "passes":
            passed = replace(earlier, status="notReproduced", was_proven=True)
            return replace(passed, reason=None, output=again.output)
        return replace(earlier, reason=None, output=again.output)

    @property
    def _snapshot(self) -> Snapshot:
        assert self._change, "only a change has proofs and tests"
        return self._change

    async def _prover(self) -> Prover:
        replayer = (await self._open()).replayer
        return Prover(replayer, self._snapshot.new, self._snapshot.old, self._flakiness)

    async def _suite(self, command: str) -> Suite:
        """A suite is kept, and with it its runs and its frozen copy."""
        replayer = (await self._open()).replayer.for_users_tests()
        return self._suites.setdefault(command, Suite(replayer, self._snapshot.new, command))

    async def _open(self) -> Sandboxes:
        async with self._opening:
            self._sandboxes = self._sandboxes or await self._open_sandboxes(self._snapshot)
        return self._sandboxes


def _unchecked(earlier: Replay, reason: str | None) -> Replay:
    return replace(
        earlier, reason=f"It was proven before, and could not be checked in this round. {reason}"
    )
