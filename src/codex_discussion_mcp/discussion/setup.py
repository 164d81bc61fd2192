"""What the user's Codex offers in one project, and what must be kept from it there."""

import asyncio
import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp import prompts
from codex_discussion_mcp.access.denials import Denials
from codex_discussion_mcp.access.reach import Reach
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.home import project_settings_files
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.managed import Managed
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.stamps import Stamp
from codex_discussion_mcp.turn.selection import Catalog


@dataclass(frozen=True)
class Setup:
    config: Config
    managed: Managed
    catalog: Catalog
    reach: Reach
    stamp: Stamp  # Of the project's own Codex config.

    @cached_property
    def instructions(self) -> str:
        text_only = self.reach.mode is Mode.TEXT_ONLY
        parts = [self.config.developer_instructions, prompts.ROLE, prompts.TEXT_ONLY * text_only]
        return "\n\n".join(filter(None, parts))

    @property
    def mark(self) -> str:
        """Stored with each turn, so that a later session can tell what the model has been told."""
        return hashlib.sha256(self.instructions.encode()).hexdigest()[:16]

    def isolation(self) -> Isolation:
        reach = self.reach
        return Isolation(
            self.config, self.managed, reach.mode, reach.filesystem(), self.instructions
        )


class Inspector:
    """Refuses whatever can be refused before a thread exists."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sandbox_works = False
        self._probing = asyncio.Lock()  # One probe serves a whole panel.

    async def inspect(self, codex: Codex, project: Path, mode: Mode) -> Setup:
        stamp = Stamp.of(project_settings_files(project))
        config = await codex.config(project)  # First: a broken config also looks logged out.
        await codex.require_login()
        reach = self.reach(project, mode, codex.home)
        if mode is Mode.COMMANDS:
            reach.denials.require_support(codex.version)
            await self._require_sandbox(codex, project)
        managed = Managed(await codex.requirements(), config)
        return Setup(config, managed, Catalog(await codex.models(), config), reach, stamp)

    async def is_current(self, codex: Codex, setup: Setup) -> bool:
        project = setup.reach.project
        return (
            os.path.realpath(project) == str(project) and project.is_dir() and setup.stamp.holds()
        )

    def reach(self, project: Path, mode: Mode, codex_home: Path) -> Reach:
        return Reach(project, mode, Denials(self._settings.deny_read, project, codex_home))

    async def _require_sandbox(self, codex: Codex, project: Path) -> None:
        async with self._probing:
            if not self._sandbox_works:
                await codex.require_sandbox(project)
                self._sandbox_works = True
