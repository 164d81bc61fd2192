"""What a replay needs of a sandbox. There are two, and `opening.py` chooses between them."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, Self

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.supervisor.program import Finished


class Sandbox(Protocol):
    @property
    def copies(self) -> CopyFactory: ...

    @property
    def no_sockets(self) -> str | None:
        """Why a command can open no socket here. None if it can."""

    @property
    def left_out(self) -> str | None:
        """A sentence about the file systems that commands do not see, if there are any."""

    @property
    def shows_build_output(self) -> bool: ...

    def with_access(self, access: ReadAccess) -> Self: ...

    def without_overlay(self) -> Self | None:
        """The same with a whole copy for each run. None if the project is no overlay as it is."""

    def copy(self, state: State) -> AbstractAsyncContextManager[Copy]:
        """The state's files, for one run. Nothing that an earlier run wrote is in them."""

    async def originals_to_deny(self, state: State, edited: Collection[str]) -> list[Path]:
        """The user's own files that a run could load in place of those of `state` or `edited`."""

    def seen_root(self, copy: Copy) -> Path:
        """Where commands see the copy."""

    async def run(self, words: list[str], copy: Copy, seconds: float) -> Finished: ...
