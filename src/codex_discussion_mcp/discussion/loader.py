"""Loads a discussion into a child. Whatever can be refused is refused before a thread exists."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.denials import Denials
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.selection import Catalog
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.pool import Pool, once_more_if_lost
from codex_discussion_mcp.supervisor.slot import Slot


@dataclass(frozen=True)
class Setup:
    """What the user's Codex offers in one project, and what must be kept from it there."""

    catalog: Catalog
    isolation: Isolation


class Loader:
    def __init__(self, pool: Pool, deny_read: Sequence[str]) -> None:
        self._pool = pool
        self._deny_read = deny_read
        self._sandbox_works = False

    async def prepare(self, cwd: Path) -> Setup:
        if not cwd.is_dir():
            raise DiscussionError(
                "INVALID_ARGUMENT",
                f"The project folder {str(cwd)!r} no longer exists. Restore it, or start a new "
                "discussion in another cwd.",
            )

        async def inspect(codex: Codex) -> Setup:
            config = await codex.config(cwd)  # First: a broken config also looks logged out.
            await codex.require_login()
            if not self._sandbox_works:
                await codex.require_sandbox(cwd)
                self._sandbox_works = True
            denials = Denials(self._deny_read, cwd, codex.home)
            denials.require_support(codex.version)
            return Setup(Catalog(await codex.models(), config), Isolation(config, denials))

        return await self._pool.query(inspect)

    async def load(self, open_thread: Callable[[Codex], Awaitable[Thread]]) -> tuple[Slot, Thread]:
        """The slot may retire at the next await, unless a turn holds it by then."""

        async def attempt() -> tuple[Slot, Thread]:
            slot = await self._pool.lease()
            try:
                return slot, await open_thread(slot.child.codex)
            except BaseException:
                slot.retire()
                raise
            finally:
                slot.release()

        return await once_more_if_lost(attempt)
