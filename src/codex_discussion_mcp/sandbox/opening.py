"""Chooses and opens the sandboxes for a project. Other packages get them only from here."""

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
    """Opens sandboxes that use the user's Codex installation, and can read what `access` allows."""

    access: ReadAccess
    launch: Launch
    codex: Codex

    async def for_the_model(self, reader: StateReader, disk: State | None = None) -> CodexSandbox:
        """Open Codex's sandbox for copies of the project.

        Pass the state of the working tree as `disk` if it has already been read.
        """
        disk = disk or await reader.read(WORKING_TREE)
        copies = await CopyFactory.open(self.access, reader, disk)
        return self._codex_sandbox(copies)

    async def for_replays(self, fallback: CodexSandbox) -> Sandbox:
        """Open the sandbox for the server's own runs: bubblewrap if it starts, or else `fallback`.

        Bubblewrap is preferred because many tests need sockets, which Codex's sandbox refuses.
        """
        try:
            return await Bubblewrap.open(fallback.copies, self.codex.programs)
        except UnavailableError as error:
            return replace(fallback, no_sockets=str(error))

    async def for_a_trial(self, folder: Path) -> CodexSandbox:
        """Open Codex's sandbox for a self-test, with empty copies that are made in `folder`."""
        reader = await open_reader(self.access, folder)
        return self._codex_sandbox(CopyFactory(self.access, reader, State(), Ignored()))

    def _codex_sandbox(self, copies: CopyFactory) -> CodexSandbox:
        return CodexSandbox(copies, self.launch, self.codex.version)
