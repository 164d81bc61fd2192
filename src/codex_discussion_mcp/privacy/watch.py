"""Finds the secrets that appear while a Codex thread is loaded.

A thread's sandbox profile is fixed when the thread is loaded, but the user may create a `.env` or
make a commit at any time after that.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.repository import read_repository
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.privacy.file_values import template_values, values_in_files
from codex_discussion_mcp.privacy.git_secrets import secrets_in
from codex_discussion_mcp.privacy.git_wrapper import GitWrapper
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.errors import DiscussionError


class SecretWatch:
    """Keeps one thread's hidden paths, masker and git wrapper up to date with the disk.

    Call `look` before any text goes to the model, and `before_command` before Codex runs a command
    or reads a file.
    """

    def __init__(self, access: ReadAccess, masker: Masker, git_wrapper: GitWrapper | None) -> None:
        self._initial_access = access
        self._access = access
        self._masker = masker
        self._git_wrapper = git_wrapper
        self._looking = asyncio.Lock()

    async def look(self) -> ReadAccess:
        """Scan for secret files, add their values to the masker, and return the updated access."""
        async with self._looking:
            hidden = await self._access.finder.find()
            access = self._access.with_hidden(hidden)
            files = hidden.with_values | access.masked_settings | access.private_settings
            values = await asyncio.to_thread(values_in_files, files)
            for root in access.checkouts:
                # If a repository cannot be read, the git wrapper refuses to work in it too.
                with suppress(DiscussionError):
                    repository = await read_repository(root)
                    git_secrets = await secrets_in(repository, access)
                    values |= git_secrets.values
            if values:
                folders = {path.parent for path in hidden.with_values}
                folders.update(access.checkouts)
                self._masker.values.add(values - template_values(folders))
            self._access = access
            return access

    async def before_command(self) -> list[Path]:
        """Scan, refresh the git wrapper, and return the paths hidden since the thread loaded."""
        access = await self.look()
        if self._git_wrapper:
            await self._git_wrapper.refresh(access)
        return sorted(access.hidden - self._initial_access.hidden)
