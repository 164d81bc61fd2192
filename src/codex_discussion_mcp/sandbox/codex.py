"""Runs the server's own commands through `codex sandbox`, which involves no model."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.codex.isolation import Permissions
from codex_discussion_mcp.codex.launch import Launch, Version, environment
from codex_discussion_mcp.codex.refusals import without_noise
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import NO_CONFIG
from codex_discussion_mcp.privacy.profile import filesystem_of
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.sandbox.originals import differing_originals
from codex_discussion_mcp.sandbox.reuse import ReusedCopy
from codex_discussion_mcp.supervisor.program import Finished, run_program
from codex_discussion_mcp.supervisor.tree import ProcessTree
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line

MAX_OUTPUT_BYTES = 64 * 2**20
_STARTED = b"started\n"
# This script runs inside either sandbox, with the working folder as $0 and the command as "$@".
# - It prints "started", so that we can tell a failure of the command from one of the sandbox.
# - It asks Linux to kill the command before the user's programs if memory runs out.
# - It waits in the background for our end of stdin to close, and then kills its process group.
#   Otherwise the command would keep running if this server were killed.
_WRAPPER = """
echo started
{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
exec 3<&0 </dev/null
{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
cd "$0" || exit 127
"$@" 3<&-
"""


class NotStartedError(DiscussionError):
    """The sandbox itself failed to start, so the command never ran."""

    def __init__(self, reason: str) -> None:
        message = f"The sandbox did not start: {one_line(reason, 300)}"
        super().__init__("SANDBOX_UNAVAILABLE", message)


@dataclass(frozen=True)
class CodexSandbox:
    """A `Sandbox` that uses Codex's own. Commands see a copy at the path where it was made."""

    copies: CopyFactory
    launch: Launch
    version: Version
    no_sockets: str = "Codex's sandbox allows none"
    left_out = None
    shows_build_output = False

    def profile(self, copy: Copy, *also_writable: Path) -> Permissions:
        """Return the permissions to read what the user's policy allows, and to write this copy."""
        access = self.copies.access
        filesystem = filesystem_of(access, self.version, [self.copies.store.objects], copy.denied)
        filesystem |= {str(folder): "write" for folder in (copy.folder, *also_writable)}
        return Permissions(filesystem, own_variables(access) | copy.variables, copy.folder)

    def with_access(self, access: ReadAccess) -> Self:
        return replace(self, copies=replace(self.copies, access=access))

    def without_overlay(self) -> None:
        return None

    @cached_property
    def _reused(self) -> ReusedCopy:
        return ReusedCopy(self.copies)

    def copy(self, state: State) -> AbstractAsyncContextManager[Copy]:
        return self._reused.of(state)

    async def originals_to_deny(self, state: State, edited: Collection[str]) -> list[Path]:
        return await asyncio.to_thread(differing_originals, self.copies, state, edited)

    def seen_root(self, copy: Copy) -> Path:
        return copy.root

    async def run(self, words: list[str], copy: Copy, seconds: float) -> Finished:
        return await self._run(words, copy.project, self.profile(copy), copy.variables, seconds)

    async def git(self, script: str, copy: Copy, git_folder: Path, *arguments: str) -> Finished:
        """Run a shell script of git commands on a copy that the model may have changed.

        Git uses our `git_folder`, because the model can write to the one inside the copy.
        """
        variables = NO_CONFIG | {"GIT_DIR": str(git_folder), "GIT_WORK_TREE": str(copy.root)}
        profile = self.profile(copy, git_folder)
        # The copy's variables are left out: its PATH leads to programs that the model can write.
        git_variables = own_variables(self.copies.access) | variables
        profile = Permissions(profile.filesystem, git_variables, git_folder)
        words = ["/bin/sh", "-ec", script, "sh", *arguments]
        return await self._run(words, copy.root, profile, variables, timing.GIT)

    async def _run(
        self,
        words: list[str],
        cwd: Path,
        profile: Permissions,
        inner_variables: Mapping[str, str],
        seconds: float,
    ) -> Finished:
        """Run `words` under `profile`. `inner_variables` are set only inside the sandbox."""
        # Codex and its launcher run outside the sandbox, so `env` must not point into the copy.
        env = self.copies.access.variables | environment()
        with profile.as_arguments(inner_variables) as arguments:
            return await run_wrapped([*self.launch.words(), *arguments], words, cwd, env, seconds)


def own_variables(access: ReadAccess) -> dict[str, str]:
    """Return the variables that commands may get, without the path of the user's git index."""
    return {name: value for name, value in access.variables.items() if name != "GIT_INDEX_FILE"}


async def run_wrapped(
    launcher: Sequence[str], words: Sequence[str], cwd: Path, env: Mapping[str, str], seconds: float
) -> Finished:
    """Run the command `words` in the sandbox that the command line `launcher` starts.

    Raise NotStartedError if the sandbox fails before the command runs.
    """
    tree = ProcessTree()
    # Every process that inherits this variable is killed at the end, even one that has detached.
    marked = ["/usr/bin/env", f"{MARKER_VARIABLE}={tree.new_marker()}"]
    done = await run_program(
        [*launcher, *marked, "/bin/sh", "-c", _WRAPPER, str(cwd), *words],
        cwd=Path("/"),
        env=env,
        seconds=seconds,
        stdin=None,
        max_bytes=MAX_OUTPUT_BYTES,
        tree=tree,
    )
    errors = without_noise(os.fsdecode(done.errors))
    _, started, output = done.output.partition(_STARTED)
    if not started:
        raise NotStartedError(errors or "it gave no reason")
    exceeded = done.exceeded
    if len(done.output) == MAX_OUTPUT_BYTES:
        exceeded = f"The command printed more than {MAX_OUTPUT_BYTES // 2**20} MiB."
    return Finished(done.status, output, os.fsencode(errors), exceeded)
