"""The interface of a sandbox for replays, in which the server runs a command on a copy.

`Bubblewrap` and `CodexSandbox` implement it, and `opening.py` chooses between them.
"""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, Self

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.supervisor.program import Finished


class Sandbox(Protocol):
    """Makes fresh copies of the project, and runs commands in them with no network."""

    @property
    def copies(self) -> CopyFactory: ...

    @property
    def no_sockets(self) -> str | None:
        """The reason why commands cannot open sockets here, or None if they can."""

    @property
    def left_out(self) -> str | None:
        """A sentence about the file systems that commands do not see, if there are any."""

    @property
    def shows_build_output(self) -> bool:
        """Whether a copy includes the build output that git ignores in the user's project."""

    def with_access(self, access: ReadAccess) -> Self:
        """Return this sandbox with other rules for what commands may read."""

    def without_overlay(self) -> Self | None:
        """Return a variant that copies the whole project for each run, instead of an overlay.

        Return None if this sandbox already uses no overlay for the project.
        """

    def copy(self, state: State) -> AbstractAsyncContextManager[Copy]:
        """Provide a copy of `state` for one run. Nothing that an earlier run wrote is in it."""

    async def originals_to_deny(self, state: State, edited: Collection[str]) -> list[Path]:
        """Return the user's real files that a run could load by mistake instead of the copy's.

        `edited` names the files that the run changes in its copy of `state`.
        """

    def seen_root(self, copy: Copy) -> Path:
        """Return the path at which commands see the root of the copy."""

    async def run(self, words: list[str], copy: Copy, seconds: float) -> Finished:
        """Run the command `words` in the copy, and stop it after `seconds`."""
