"""Makes throw-away copies of a project from a `State` that was read earlier.

A copy has the state's files, a git folder of its own, and links to the installed dependencies. It
lacks the hidden files, which are those that the user's policy keeps from Codex.
"""

import asyncio
import itertools
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.repository import Repository, read_repository
from codex_discussion_mcp.git.sanitised import write_git_folder
from codex_discussion_mcp.git.state import State, StateReader, is_within
from codex_discussion_mcp.git.store import (
    Files,
    ObjectStore,
    as_pattern,
    mask,
    read_tree,
    skip_in_worktree,
    write_index,
)
from codex_discussion_mcp.privacy.git_secrets import secrets_in
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.dependencies import DependencyLinker
from codex_discussion_mcp.sandbox.files import FileWriter
from codex_discussion_mcp.supervisor.tempfolders import in_thread, remove
from codex_discussion_mcp.util.ecosystems import BUILD_OUTPUT
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import copies_folder

MAX_COPIED_IGNORED_BYTES = 2**20  # A larger ignored file is linked.
# A replacement for the user's git config. Many tests make a commit, which needs a name and address.
GIT_IDENTITY = "[user]\nname = scratch\nemail = scratch@example.invalid\n"


@dataclass
class Ignored:
    """The files and folders that git ignores, except for hidden ones, by path from the root."""

    small_files: list[str] = field(default_factory=list)  # Such as a generated _version.py.
    dependencies: list[str] = field(default_factory=list)  # Other folders, and large files.
    build_output: list[str] = field(default_factory=list)


async def find_ignored(git: Git, disk: State, access: ReadAccess) -> Ignored:
    """List and classify what git ignores in the project and its submodules.

    `disk` is the state of the working tree. Its untracked dependency folders count as ignored.
    """
    words = ["ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory"]
    names = set(await git.paths(*words)) | disk.dependency_folders
    for folder in disk.submodules.keys() - disk.unlisted:
        in_submodule = await Git(git.root / folder).paths(*words)
        names |= {f"{folder}/{name}" for name in in_submodule}
    names = {name.rstrip("/") for name in names}
    return await asyncio.to_thread(_classify_ignored, names, access)


def _classify_ignored(names: set[str], access: ReadAccess) -> Ignored:
    ignored = Ignored()
    for name in sorted(names):
        path = access.root / name
        if is_within(name, names) or access.hides_name(str(path)):
            continue
        is_built = BUILD_OUTPUT.fullmatch(path.name) or os.path.isfile(path / "CACHEDIR.TAG")
        if is_built and not os.path.isfile(path / "pyvenv.cfg"):
            ignored.build_output.append(name)
        elif os.path.isfile(path) and path.stat().st_size <= MAX_COPIED_IGNORED_BYTES:
            ignored.small_files.append(name)
        else:
            ignored.dependencies.append(name)
    return ignored


@dataclass(frozen=True)
class Copy:
    """One copy of the repository, and the settings for running commands in it."""

    folder: Path  # Holds all that commands may write: `root`, and a temporary folder beside it.
    project: Path  # The folder in which commands start, as they see it.
    variables: dict[str, str]  # Environment variables, on top of those that the policy passes.
    layers: Sequence[Path] = ()  # An overlay's lower layers, if any. `root` is then its upper one.
    denied: Sequence[Path] = ()  # The user's real files that a command must not load.

    @property
    def root(self) -> Path:
        return self.folder / "project"


@dataclass(frozen=True)
class CopyFactory:
    """Makes copies of one project, each in a numbered folder beside the reader's object store."""

    access: ReadAccess
    reader: StateReader
    disk: State  # The working tree.
    ignored: Ignored
    repository: Repository | None = None  # None if the project is not in a git repository.
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    async def open(cls, access: ReadAccess, reader: StateReader, disk: State) -> Self:
        """Return a factory for the project, whose working tree has the state `disk`.

        The ignored files are listed once here, and the list serves all copies.
        """
        if copies_folder().is_relative_to(access.root):
            raise invalid(
                f"The folder for temporary copies, {str(copies_folder())!r}, is inside this "
                "project. Set XDG_CACHE_HOME to a folder outside the project."
            )
        repository = await read_repository(access.root) if root_of(access.root) else None
        ignored = await find_ignored(reader.git, disk, access)
        return cls(access, reader, disk, ignored, repository)

    @property
    def store(self) -> ObjectStore:
        return self.reader.store

    @property
    def folder(self) -> Path:
        return self.store.folder.parent

    def objects_in_a_replay(self, source: Path) -> Path:
        """Return the path at which bubblewrap mounts the git object folder `source`.

        The real path cannot be used, because the copy is mounted over the user's git folder.
        """
        sources = [self.store.objects, *self.store.borrowed]
        return Path(f"/run/objects/{sources.index(source)}")

    def next_folder(self) -> Path:
        """Create a numbered folder, which lasts as long as the object store does."""
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    @asynccontextmanager
    async def new_folder(self) -> AsyncIterator[Path]:
        """Create a numbered folder, and remove it when the block ends."""
        folder = self.next_folder()
        try:
            yield folder
        finally:
            await remove(folder)

    @asynccontextmanager
    async def copy(self, state: State, *, with_git: bool = True) -> AsyncIterator[Copy]:
        """Make a copy of `state` that commands use at its own path, and remove it afterwards."""
        async with self.new_folder() as folder:
            root = folder / "project"
            files = await self.files_of(state)
            await self.write(files, self.ignored.small_files, root, seen_at=root)
            if with_git:
                await self.add_git(root, state.head, state.files)
            yield await self.with_dependencies(folder)

    async def with_dependencies(self, folder: Path) -> Copy:
        """Link the project's dependencies into the copy in `folder`, and return the `Copy`."""
        root = folder / "project"
        linker = DependencyLinker(self.access, root)
        variables = await in_thread(lambda _: linker.link(self.ignored.dependencies, folder))
        project = root / self.access.project.relative_to(self.access.root)
        return Copy(folder, project, variables)

    async def files_of(self, state: State) -> Files:
        """Return the state's files that belong in a copy: all but hidden ones and unsafe names."""

        def select() -> Files:
            # If a submodule lacks the state's commit, its checked-out files are used instead.
            checked_out = {}
            for name, entry in self.disk.files.items():
                if is_within(name, state.unlisted):
                    checked_out[name] = entry
            selected = {}
            for name, entry in (checked_out | state.files).items():
                if is_safe(name) and not self.access.hides_versions_of(name):
                    selected[name] = entry
            return selected

        return await asyncio.to_thread(select)

    async def write(self, files: Files, extra: list[str], root: Path, seen_at: Path) -> None:
        """Write `files` and the ignored files `extra` to `root`, and make a tmp folder beside it.

        `seen_at` is the path at which commands will see `root`.
        """
        (root.parent / "tmp").mkdir()
        (root.parent / "tmp/gitconfig").write_text(GIT_IDENTITY)
        writer = FileWriter(self.access.root, self.store, self.disk)
        await writer.write(files, extra, root, seen_at)

    async def _secret_replacements(self) -> dict[str, bytes]:
        """Return the content that the copy's git shows in place of each secret blob, by its id."""
        # The user's own tests may see secrets, because their output never goes to Codex.
        if not self.repository or self.access.is_for_users_tests:
            return {}
        secrets = await secrets_in(self.repository, self.access)
        return secrets.replacements

    async def add_git(
        self, root: Path, head: str | None, index: Files, seen_at: Callable[[Path], Path] = Path
    ) -> None:
        """Give the copy at `root` a git folder with the project's history, but not its config.

        `seen_at` maps an object folder to the path at which commands will see it.
        """
        folder = root / ".git"
        self.copy_settings(folder, seen_at)
        if self.repository:
            sources = [seen_at(source) for source in (self.store.objects, *self.store.borrowed)]
            replacements = await self._secret_replacements()
            write_git_folder(folder, self.repository, sources, replacements)
        if head:
            (folder / "HEAD").write_text(f"{head}\n")
        committed = await read_tree(self.store.git, head) if head else {}
        git = self.store.git.with_variables(GIT_INDEX_FILE=folder / "index")

        def find_hidden() -> list[str]:
            return [name for name in index | committed if self.access.hides_versions_of(name)]

        hidden = await asyncio.to_thread(find_hidden)
        index = await asyncio.to_thread(_without_placeholders, index)
        await write_index(git, index)
        # The copy lacks the files that the user's sparse checkout lacks, unless they differ.
        sparse = self.disk.sparse & index.keys()
        left_out = [name for name in sparse if index[name] == self.disk.files.get(name)]
        await skip_in_worktree(git, left_out)
        await mask(git, hidden, committed)

    def copy_settings(self, folder: Path, seen_at: Callable[[Path], Path] = Path) -> None:
        """Create a git folder with the store's config, the project's ignore rules and no index."""
        for name in ("refs", "info", "objects/info"):
            (folder / name).mkdir(parents=True)
        for name in ("config", "HEAD", "info/attributes"):
            shutil.copyfile(self.store.folder / name, folder / name)
        sources = [self.store.objects, *self.store.borrowed]
        alternates = "".join(f"{seen_at(source)}\n" for source in sources)
        (folder / "objects/info/alternates").write_bytes(os.fsencode(alternates))
        names = [*self.ignored.dependencies, *self.ignored.small_files]
        ours = os.fsencode("".join(f"/{as_pattern(name)}\n" for name in names))
        users = self.repository.excludes if self.repository else b""
        (folder / "info/exclude").write_bytes(users + ours)


def without_copies(text: str, part: Literal["project", "tmp"], instead: str) -> str:
    """Replace each path in `text` of any copy's "project" or "tmp" folder with `instead`."""
    # Matches, for example, "<copies folder>/k3x9a_1b/2/project".
    pattern = rf"{re.escape(str(copies_folder()))}/\w+/\d+/{part}"
    return re.sub(pattern, lambda _: instead, text)


def is_safe(name: str) -> bool:
    """Return whether a path stays inside a copy and out of `.git`. A forged tree can have "../"."""
    return {"..", ".git", ""}.isdisjoint(name.casefold().split("/"))


def _without_placeholders(files: Mapping[str, str]) -> Files:
    """Drop the entries of files that were not hashed, which have "?" in place of an object id."""
    return {name: entry for name, entry in files.items() if "?" not in entry}


async def open_reader(access: ReadAccess, folder: Path, git: Git | None = None) -> StateReader:
    """Return a reader of the project's states, whose store in `folder` gets no hidden file."""

    def may_store(name: str) -> bool:
        return not access.hides_versions_of(name)

    return await StateReader.open(access.root, folder / "git", may_store, git)
