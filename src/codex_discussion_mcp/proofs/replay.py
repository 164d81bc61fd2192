"""Runs a finding's proof, and reports only what was seen. Each run gets a fresh copy."""

import os
import re
import shutil
from dataclasses import dataclass
from typing import Literal

from codex_discussion_mcp import timing
from codex_discussion_mcp.codex.launch import Launch, environment
from codex_discussion_mcp.codex.refusals import without_noise
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.folders import copies_folder
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.proofs.values import Proof, Replay
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.wire import one_line

OUTPUT_CHARACTERS = 2000
_STARTED = b"started\n"
# The first line tells the command's failure from the sandbox's. The third ends it if we are killed.
_SCRIPT = """
echo started
exec 3<&0 </dev/null >&2
{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
cd "$0" || exit 127
"$1" -c "$2" 3<&-
"""
_NOT_RUN = (126, 127)
_TEST_FILE = re.compile(r"(^|[/_.-])(tests?|specs?)([/_.-]|$)|conftest")


class InconclusiveError(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        self.replay = Replay(status="inconclusive", reason=reason, output=output)


@dataclass(frozen=True)
class Run:
    passed: bool
    output: str


@dataclass(frozen=True)
class Replayer:
    copies: CopyFactory
    launch: Launch
    version: Version

    async def prove(self, proof: Proof) -> Replay:
        failing = ""
        try:
            before = await self._run(proof, "without")
            if before.passed:
                return Replay(status="notReproduced")
            failing = before.output
            if not proof.fix.strip():
                raise InconclusiveError("The command fails, but there is no fix to try.")
            if not (after := await self._run(proof, "with")).passed:
                raise InconclusiveError("The command fails with the fix too.", after.output)
            return Replay(status="proven", output=failing)
        except InconclusiveError as error:
            return error.replay.but(output=error.replay.output or failing)

    async def recheck(self, proof: Proof) -> Replay:
        """`proven` if the command still fails, and `notReproduced` if it passes."""
        try:
            run = await self._run(proof, "without")
        except InconclusiveError as error:
            return error.replay
        return Replay(status="notReproduced" if run.passed else "proven", output=run.output)

    async def _run(self, proof: Proof, fix: Literal["with", "without"]) -> Run:
        if not proof.command.strip() or "\0" in proof.command:
            raise InconclusiveError("The command is empty, or has a NUL.")
        copy = await self.copies.new_copy()
        git = Git(copy.root, self.copies.git.filters, self.copies.folder / "git")
        if not await _is_applied(git, proof.test):
            await _apply(git, proof.test, "test")
        if fix == "with":
            named = (os.path.relpath(copy.project / w, copy.root) for w in _words(proof.command))
            tests = {*await _files_of(git, proof.test), *filter(_TEST_FILE.search, named)}
            if edited := tests & await _files_of(git, proof.fix):
                raise InconclusiveError(f"The fix edits a file of the test: {min(edited)}")
            await _apply(git, proof.fix, "fix")
        return await self._execute(proof.command, copy)

    async def _execute(self, command: str, copy: Copy) -> Run:
        # Codex may have spelled out the path of the copy in which it tried the command.
        any_copy = rf"{re.escape(str(copies_folder()))}/\w+/\d+"
        command = re.sub(any_copy, lambda _: str(copy.folder), command)
        sandbox = copy.sandbox(self.copies.access, self.version)
        shell = shutil.which("bash", path=sandbox.variables["PATH"]) or "/bin/sh"
        done = await run_program(
            [
                *(*self.launch.words(), *sandbox.as_arguments(copy.variables)),
                *("/bin/sh", "-c", _SCRIPT, str(copy.project), shell, command),
            ],
            cwd=copy.folder,
            # Codex and its launcher run outside the sandbox, so nothing here may lead to the copy.
            env=self.copies.access.variables | environment(),
            seconds=timing.REPLAY,
            stdin=None,
        )
        output = without_noise(done.errors.decode(errors="replace"))
        output = output.replace(f"{copy.root}/", "")[-OUTPUT_CHARACTERS:]
        if done.status is None:
            raise InconclusiveError(f"The command timed out after {timing.REPLAY} s.", output)
        if not done.output.endswith(_STARTED):
            raise InconclusiveError("The sandbox did not start.", output)
        if done.status in _NOT_RUN:
            raise InconclusiveError("The command was not found, or cannot be run.", output)
        return Run(done.status == 0, output)


async def _is_applied(git: Git, diff: str) -> bool:
    return not diff.strip() or not await _try(git, diff, "--reverse", "--check")


async def _apply(git: Git, diff: str, name: str) -> None:
    if complaint := await _try(git, diff):
        raise InconclusiveError(f"The {name} does not apply: {one_line(complaint, 300)}")


async def _try(git: Git, diff: str, *flags: str) -> str:
    """Git's complaint, if any. It keeps a diff inside the copy, and out of its .git."""
    complaints = []
    for recount in ([], ["--recount"]):  # Models often miscount a hunk's lines.
        done = await git.run("apply", "--whitespace=nowarn", *flags, *recount, stdin=_bytes(diff))
        if done.status == 0:
            return ""
        complaints.append(done.errors.decode(errors="replace"))
    return complaints[0] or "git gave no reason"


async def _files_of(git: Git, diff: str) -> set[str]:
    """Reversed too, since git names only one side of a rename."""
    names = set()
    for flags in (
        ([], ["--reverse"], ["--recount"], ["--recount", "--reverse"]) if diff.strip() else []
    ):
        done = await git.run("apply", "--numstat", "-z", *flags, stdin=_bytes(diff))
        names |= {line.split("\t", 2)[-1] for line in os.fsdecode(done.output).split("\0")[:-1]}
    return names


def _bytes(diff: str) -> bytes:
    return (diff if diff.endswith("\n") else f"{diff}\n").encode()


def _words(command: str) -> list[str]:
    return re.findall(r"[^\s'\";&|:=]+", command)
