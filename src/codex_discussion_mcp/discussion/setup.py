"""What the user's Codex offers in one project, and what must be kept from it there."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp import prompts
from codex_discussion_mcp.access.denials import Denials
from codex_discussion_mcp.access.reach import Reach
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.values import Config, Mode
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.turn.selection import Catalog


@dataclass(frozen=True)
class Setup:
    config: Config
    catalog: Catalog
    reach: Reach

    def isolation(self) -> Isolation:
        text_only = self.reach.mode is Mode.TEXT_ONLY
        instructions = f"{prompts.ROLE}\n{prompts.TEXT_ONLY}" if text_only else prompts.ROLE
        return Isolation(self.config, self.reach.mode, self.reach.filesystem(), instructions)


class Inspector:
    """Refuses whatever can be refused before a thread exists."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sandbox_works = False
        self._probing = asyncio.Lock()  # One probe serves a whole panel.

    async def inspect(self, codex: Codex, project: Path, mode: Mode) -> Setup:
        if not project.is_dir():
            raise invalid(
                f"The project folder {str(project)!r} no longer exists. Restore it, or start a "
                "new discussion in another cwd.",
            )
        config = await codex.config(project)  # First: a broken config also looks logged out.
        await codex.require_login()
        reach = self.reach(project, mode, codex.home)
        if mode is Mode.COMMANDS:
            reach.denials.require_support(codex.version)
            await self._require_sandbox(codex, project)
        return Setup(config, Catalog(await codex.models(), config), reach)

    def reach(self, project: Path, mode: Mode, codex_home: Path) -> Reach:
        return Reach(project, mode, Denials(self._settings.deny_read, project, codex_home))

    async def _require_sandbox(self, codex: Codex, project: Path) -> None:
        async with self._probing:
            if not self._sandbox_works:
                await codex.require_sandbox(project)
                self._sandbox_works = True
