"""Keeps a loaded thread's protection up to date while the user goes on working."""

import asyncio
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.repository import read_repository
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.privacy.file_values import sample_values, values_in_files
from codex_discussion_mcp.privacy.git_secrets import secrets_in
from codex_discussion_mcp.privacy.git_wrapper import GitWrapper
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.errors import DiscussionError


class SecretWatch:
    """Call `look` before any text goes to the model, and `before_command` before it reads."""

    def __init__(self, access: ReadAccess, masker: Masker, git_wrapper: GitWrapper | None) -> None:
        self._at_start = access
        self._access = access
        self._masker = masker
        self._git_wrapper = git_wrapper
        self._looking = asyncio.Lock()

    async def look(self) -> ReadAccess:
        """Teaches the masker the secrets that exist now. Returns the access that hides them."""
        async with self._looking:
            hidden = await self._access.finder.find()
            access = self._access.with_hidden(hidden)
            files = hidden.with_values | access.masked_settings | access.private_settings
            values = await asyncio.to_thread(values_in_files, files)
            for root in access.checkouts:
                with suppress(DiscussionError):  # Codex's git refuses such a repository too.
                    values |= (await secrets_in(await read_repository(root), access)).values
            if values:
                folders = {*access.checkouts, *(path.parent for path in hidden.with_values)}
                self._masker.values.add(values - sample_values(folders))
            self._access = access
            return access

    async def before_command(self) -> list[Path]:
        """Updates Codex's git. Returns the hidden paths that the thread's profile lacks."""
        access = await self.look()
        if self._git_wrapper:
            await self._git_wrapper.refresh(access)
        return sorted(access.hidden - self._at_start.hidden)
