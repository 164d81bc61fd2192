"""Replays proofs, and reports only what was seen. Each run has a copy of its own."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.folders import copies_folder
from codex_discussion_mcp.git.state import WORKING_TREE, State
from codex_discussion_mcp.proofs.values import Proof, Recheck, Replay
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory, open_reader
from codex_discussion_mcp.scratch.sandbox import CodexSandbox
from codex_discussion_mcp.tempfolders import watching_disk
from codex_discussion_mcp.wire import one_line

OUTPUT_CHARACTERS = 2000
_NOT_RUN = (126, 127)
_TEST_FILE = re.compile(r"(^|[/_.-])(tests?|specs?)([/_.-]|$)|conftest")
_APPLY = (
    'git apply --reverse --check "$1" 2>/dev/null || git apply "$1" || git apply --recount "$1"'
)


class InconclusiveError(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        self.reason, self.output = reason, output


@dataclass(frozen=True)
class Run:
    passed: bool
    output: str


@dataclass(frozen=True)
class ProofService:
    sandbox: CodexSandbox
    state: State

    async def prove(self, proof: Proof) -> Replay:
        failing = ""
        try:
            before = await self._run(proof.command, test=proof.test)
            if before.passed:
                return Replay(status="notReproduced")
            failing = before.output
            if not proof.fix.strip():
                raise InconclusiveError("The command fails, but there is no fix to try.")
            tests = {*_files_of(proof.test), *filter(_TEST_FILE.search, proof.command.split())}
            if edited := tests & _files_of(proof.fix):
                raise InconclusiveError(f"The fix edits a file of the test: {min(edited)}")
            if not (after := await self._run(proof.command, test=proof.test, fix=proof.fix)).passed:
                raise InconclusiveError("The command fails with the fix too.", after.output)
            return Replay(status="proven", output=failing)
        except InconclusiveError as error:
            return Replay(
                status="inconclusive", reason=error.reason, output=error.output or failing
            )

    async def recheck(self, proof: Proof) -> Recheck:
        try:
            run = await self._run(proof.command, test=proof.test)
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        return Recheck(status="passes" if run.passed else "stillFails", output=run.output)

    async def _run(self, command: str, **diffs: str) -> Run:
        if not command.strip() or "\0" in command:
            raise InconclusiveError("The command is empty, or has a NUL.")
        copies = self.sandbox.copies
        try:
            async with copies.copy(self.state) as copy, watching_disk(copy.folder):
                for name, diff in diffs.items():
                    await self._apply(name, diff, copy)
                # Codex may have spelled out the path of the copy in which it tried the command.
                any_copy = rf"{re.escape(str(copies_folder()))}/\w+/\d+"
                command = re.sub(any_copy, lambda _: str(copy.folder), command)
                done = await self.sandbox.shell(command, copy, timing.REPLAY)
        except (OSError, DiscussionError) as error:
            raise InconclusiveError(reportable(error).message) from None
        output = done.errors.decode(errors="replace").replace(f"{copy.root}/", "")
        output = output[-OUTPUT_CHARACTERS:]
        if done.status is None:
            raise InconclusiveError(f"The command timed out after {timing.REPLAY} s.", output)
        if done.status in _NOT_RUN:
            raise InconclusiveError("The command was not found, or cannot be run.", output)
        return Run(done.status == 0, output)

    async def _apply(self, name: str, diff: str, copy: Copy) -> None:
        if diff.strip():
            (file := copy.folder / "tmp/diff").write_text(diff.removesuffix("\n") + "\n")
            done = await self.sandbox.git(_APPLY, copy, copy.root / ".git", str(file))
            if done.status != 0:
                said = one_line(os.fsdecode(done.errors), 300)
                raise InconclusiveError(f"The {name} does not apply: {said}")


def _files_of(diff: str) -> set[str]:
    return set(re.findall(r"^(?:---|\+\+\+) [ab]/(.*)", diff, re.MULTILINE))


async def open_service(
    access: ReadAccess, which: str, folder: Path, launch: Launch, version: Version
) -> ProofService:
    reader = await open_reader(access, folder)
    disk = await reader.read(WORKING_TREE)
    state = disk if which == WORKING_TREE else await reader.read(which)
    return ProofService(
        CodexSandbox(await CopyFactory.open(access, reader, disk), launch, version), state
    )
