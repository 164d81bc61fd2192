"""A snapshot, and the fresh copies that are made from it."""

import itertools
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.isolation import Sandbox
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.conditions import together
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.folders import copies_folder
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.scratch.dependencies import Overlay
from codex_discussion_mcp.scratch.files import Files
from codex_discussion_mcp.scratch.history import lend_history, make_empty
from codex_discussion_mcp.scratch.inventory import Inventory, take_inventory
from codex_discussion_mcp.scratch.snapshot import Snapshot
from codex_discussion_mcp.scratch.space import in_thread, own_folder, remove, require_room


@dataclass(frozen=True)
class Copy:
    folder: Path  # All that is writable: the copy, and a temporary folder beside it.
    root: Path
    project: Path
    variables: dict[str, str]  # Beyond the policy's.

    def sandbox(self, access: ReadAccess, version: Version) -> Sandbox:
        variables = {k: v for k, v in access.variables.items() if k != "GIT_INDEX_FILE"}
        filesystem = access.filesystem(version) | {str(self.folder): "write"}
        return Sandbox(filesystem, variables | self.variables, self.folder)


@dataclass(frozen=True)
class CopyFactory:
    access: ReadAccess
    folder: Path
    git: Git  # On the original.
    inventory: Inventory
    snapshot: Snapshot
    files: Files
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    async def new_copy(self) -> Copy:
        """It replaces the one before, in which nothing may be running any more."""
        require_room(self.folder, self.inventory.size)
        number, spent = next(self._numbers), self.folder / "spent"
        with suppress(FileNotFoundError):
            (self.folder / str(number - 1)).rename(spent)  # To where no sandbox may write.
        folder = self.folder / str(number)
        try:
            (folder / "tmp").mkdir(parents=True)
            await self.files.write(folder / "project", spent)
            return await in_thread(lambda _: self._add_dependencies(folder))
        finally:
            if number:
                await remove(spent)

    def _add_dependencies(self, folder: Path) -> Copy:
        access, root = self.access, folder / "project"
        shutil.copytree(self.folder / "git", root / ".git")
        overlay = Overlay(access, root)
        for name in self.inventory.borrowed:
            overlay.borrow(name)
        project = root / access.project.relative_to(access.root)
        return Copy(folder, root, project, overlay.variables(folder / "tmp"))


@asynccontextmanager
async def open_copies(access: ReadAccess, state: str) -> AsyncIterator[CopyFactory]:
    """`state` is a commit, the index or the working tree."""
    if copies_folder().is_relative_to(access.root):
        raise invalid(
            f"Copies are made in {str(copies_folder())!r}, which is inside this project. Choose a "
            "smaller project, or set XDG_CACHE_HOME."
        )
    async with own_folder() as folder:
        if root_of(access.root):
            git = await Git.at(access.root)
        else:  # Git still knows best what a plain folder's .gitignore means.
            await make_empty(folder / "git")
            git = await Git.at(access.root, folder / "git")
        inventory = await take_inventory(git, state, access)
        require_room(folder, 2 * inventory.size)
        with (folder / "snapshot").open("w+b", buffering=2**20) as archive:
            snapshot = Snapshot(git.root, archive, {})
            history = lend_history(git, folder / "git", state, inventory)
            await together(snapshot.take(git, inventory), history)
            yield CopyFactory(access, folder, git, inventory, snapshot, Files(snapshot))
