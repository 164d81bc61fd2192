"""Loads a discussion into a child. Whatever can be refused is refused before a thread exists."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.denials import Denials
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.requests import Origin
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.selection import Catalog, Selection
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.pool import Pool, once_more_if_lost
from codex_discussion_mcp.supervisor.slot import Slot


@dataclass(frozen=True)
class Setup:
    """What the user's Codex offers in one project, and what must be kept from it there."""

    project: Path
    catalog: Catalog
    isolation: Isolation


class Loader:
    def __init__(self, pool: Pool, deny_read: Sequence[str]) -> None:
        self._pool = pool
        self._deny_read = deny_read
        self._sandbox_works = False
        self._probing = asyncio.Lock()  # One probe serves a whole panel.

    async def prepare(self, project: Path, *, text_only: bool = False) -> Setup:
        if not project.is_dir():
            raise DiscussionError(
                "INVALID_ARGUMENT",
                f"The project folder {str(project)!r} no longer exists. Restore it, or start a "
                "new discussion in another cwd.",
            )

        async def inspect(codex: Codex) -> Setup:
            config = await codex.config(project)  # First: a broken config also looks logged out.
            await codex.require_login()
            denials = self.denials(project)
            if not text_only:
                denials.require_support(codex.version)
                await self._require_sandbox(codex, project)
            catalog = Catalog(await codex.models(), config)
            return Setup(project, catalog, Isolation(config, denials, text_only))

        return await self._pool.query(inspect)

    def denials(self, project: Path) -> Denials:
        return Denials(self._deny_read, project, self._pool.codex_home)

    async def load(self, origin: Origin, setup: Setup, selection: Selection) -> tuple[Slot, Thread]:
        """The slot may retire at the next await, unless a turn holds it by then."""

        async def attempt() -> tuple[Slot, Thread]:
            slot = await self._pool.lease()
            try:
                return slot, await slot.child.codex.load_thread(
                    origin, setup.project, setup.isolation, selection.model, selection.effort
                )
            except BaseException:
                slot.retire()
                raise
            finally:
                slot.release()

        return await once_more_if_lost(attempt)

    async def _require_sandbox(self, codex: Codex, project: Path) -> None:
        async with self._probing:
            if not self._sandbox_works:
                await codex.require_sandbox(project)
                self._sandbox_works = True
