"""Gives a round its sandboxes, and runs code in them.

A round needs sandboxes for three things: the scratch copies in which Codex writes proofs, the
server's own runs of those proofs (replays), and the project's tests.
"""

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
    """The sandboxes in which one round's commands run."""

    replayer: Replayer  # Runs the server's own commands.
    # Opens a scratch copy of the reviewed files for the model to edit.
    open_copy: Callable[[], AbstractAsyncContextManager[Workspace]]
    folder: Path  # The folder that holds all copies.


OpenSandboxes = Callable[[Snapshot, TurnContext], Awaitable[Sandboxes]]


async def open_sandboxes(snapshot: Snapshot, context: TurnContext) -> Sandboxes:
    """Set up the real sandboxes for a change. Raise if scratch copies cannot be used here."""
    checker = context.services.checker
    await checker.require_scratch(context.codex, snapshot.access)
    opener = SandboxOpener(snapshot.access, checker.launch, context.codex)
    disk = snapshot.new if snapshot.new_name == WORKING_TREE else None
    sandbox = await opener.for_the_model(snapshot.reader, disk)
    changed = await asyncio.to_thread(changed_names, snapshot.old.files, snapshot.new.files)
    replay_sandbox = await opener.for_replays(sandbox)
    replayer = SandboxReplayer(replay_sandbox, changed)
    open_copy = partial(open_workspace, sandbox, snapshot.new, commits_state=True)
    return Sandboxes(replayer, open_copy, sandbox.copies.folder)


class Workbench:
    """Gives threads their scratch copies, and runs proofs and tests.

    The sandboxes are opened on first use, so a round that runs no code needs none.
    """

    def __init__(
        self,
        snapshot: Snapshot | None,
        open_sandboxes: Callable[[Snapshot], Awaitable[Sandboxes]],
        flakiness: FlakinessHistory,
    ) -> None:
        self._snapshot_or_none = snapshot  # None for a plan, which has no code to run.
        self._open_sandboxes = open_sandboxes
        self._flakiness = flakiness
        self._sandboxes: Sandboxes | None = None
        self._suites: dict[str, Suite] = {}
        self._opening = asyncio.Lock()
        # Proofs run one at a time. Side by side, they could slow each other into a timeout.
        self._replaying = asyncio.Lock()
        self._testing = asyncio.Lock()  # Held while the project's tests run.

    @asynccontextmanager
    async def with_copy(
        self, draft: PreparedTurn, keep: Callable[[Captured], Awaitable[str]], purpose: str = ""
    ) -> AsyncIterator[tuple[PreparedTurn, Capture]]:
        """Open a scratch copy of the reviewed files for one thread.

        Yield the thread's turn with access to the copy, and the `Capture` that answers its calls
        of the proof tools. `keep` stores a proof and returns its name. `purpose` tells the model
        what the copy is for. By default, it describes how proofs are replayed.
        """
        sandboxes = await self._open()
        async with sandboxes.open_copy() as workspace:
            if not purpose:
                has_sockets = not sandboxes.replayer.hints.no_sockets
                purpose = prompts.REPLAY if has_sockets else prompts.REPLAY_IN_COPY
            draft = workspace.offered_in(draft, purpose)
            prover = await self._prover()
            yield draft, Capture(prover, workspace, keep)

    async def answer_tool(self, capture: Capture | None, call: ToolCalled) -> str | None:
        """Answer a call of a proof tool. Return None for any other tool."""
        if call.name not in TOOL_NAMES:
            return None
        if not capture:
            raise invalid("This turn asks for no proofs, and has no copy. Go on without them.")
        async with self._replaying:
            return await capture.answer(call)

    def watching_disk(self) -> AbstractAsyncContextManager[None]:
        """Return a context that raises DISK_FULL if the model's commands nearly fill the disk.

        The watch pauses while a proof or the tests run. Such a run stops by itself if it fills the
        disk, and must not end the whole round.
        """
        if not self._sandboxes:
            return nullcontext()
        folder = self._sandboxes.folder
        return watching_disk(folder, lambda: self._replaying.locked() or self._testing.locked())

    async def run_tests(self, command: str) -> tuple[SuiteResult, Replay | None]:
        """Run the project's tests, and compare any failure with the code before the change.

        If the change breaks them, also return a `Replay`, the evidence for the finding about that.
        """
        try:
            async with self._testing:
                suite = await self._suite(command)
                tests = await suite.compare(self._snapshot.old_for_tests)
                if tests.status != "broken":
                    return tests, None
                return tests, await suite.as_replay(tests)
        except (OSError, DiscussionError) as error:
            reason = reportable(error).message
            return SuiteResult(command=command, status="notRun", reason=reason), None

    async def caveat_if_fix_breaks_tests(self, command: str, proof: Proof) -> str | None:
        """Return a caveat if the project's tests do not pass with the proof's diffs applied."""
        suite = await self._suite(command)
        return await suite.caveat_if_fix_breaks_tests(proof)

    async def replay(self, finding: Finding) -> Replay:
        """Run a proven finding's command on this round's code, and return its updated `Replay`.

        The finding stays proven unless the command clearly passes.
        """
        proof = finding.proof
        earlier = finding.replay
        assert proof and earlier  # noqa: PT018
        try:
            if finding.broken_command:
                suite = await self._suite(finding.broken_command)
                recheck = await suite.recheck(finding)
            else:
                prover = await self._prover()
                recheck = await prover.recheck(proof, earlier)
        except (OSError, DiscussionError) as error:
            return _still_proven(earlier, reportable(error).message)
        if recheck.status == "inconclusive":
            return _still_proven(earlier, recheck.reason)
        if recheck.status == "passes":
            passed = replace(earlier, status="notReproduced", was_proven=True)
            return replace(passed, reason=None, output=recheck.output)
        return replace(earlier, reason=None, output=recheck.output)

    @property
    def _snapshot(self) -> Snapshot:
        assert self._snapshot_or_none, "only a change has proofs and tests"
        return self._snapshot_or_none

    async def _prover(self) -> Prover:
        sandboxes = await self._open()
        return Prover(sandboxes.replayer, self._snapshot.new, self._snapshot.old, self._flakiness)

    async def _suite(self, command: str) -> Suite:
        """Return the `Suite` for a test command. It is cached, so that its runs are reused."""
        sandboxes = await self._open()
        replayer = sandboxes.replayer.for_users_tests()
        return self._suites.setdefault(command, Suite(replayer, self._snapshot.new, command))

    async def _open(self) -> Sandboxes:
        async with self._opening:
            if not self._sandboxes:
                self._sandboxes = await self._open_sandboxes(self._snapshot)
        return self._sandboxes


def _still_proven(earlier: Replay, reason: str | None) -> Replay:
    """Return the earlier result, with the reason why this round could not check it."""
    return replace(
        earlier, reason=f"It was proven before, and could not be checked in this round. {reason}"
    )
