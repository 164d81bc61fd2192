"""The one way to open the sandboxes for a project."""

from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.git.state import WORKING_TREE, State, StateReader
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.bubblewrap import Bubblewrap, UnavailableError
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.copies import CopyFactory, Ignored, open_reader
from codex_discussion_mcp.sandbox.protocol import Sandbox


@dataclass(frozen=True)
class SandboxOpener:
    """Opens sandboxes with the user's own Codex, under one policy."""

    access: ReadAccess
    launch: Launch
    codex: Codex

    async def for_the_model(self, reader: StateReader, disk: State | None = None) -> CodexSandbox:
        """Codex's sandbox, on copies of the project. `disk` is the working tree, if it was read."""
        disk = disk or await reader.read(WORKING_TREE)
        return self._on(await CopyFactory.open(self.access, reader, disk))

    async def for_replays(self, fallback: CodexSandbox) -> Sandbox:
        """Bubblewrap where it starts, since tests need sockets. Otherwise Codex's own sandbox."""
        try:
            return await Bubblewrap.open(fallback.copies, self.codex.programs)
        except UnavailableError as error:
            return replace(fallback, no_sockets=str(error))

    async def for_a_trial(self, folder: Path) -> CodexSandbox:
        """Codex's sandbox, on copies in `folder` that have none of the project's files."""
        reader = await open_reader(self.access, folder)
        return self._on(CopyFactory(self.access, reader, State(), Ignored()))

    def _on(self, copies: CopyFactory) -> CodexSandbox:
        return CodexSandbox(copies, self.launch, self.codex.version)
